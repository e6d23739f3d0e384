//! One flipped bit in a store's `usage` table costs nothing lasting.

use std::fs;

use hostcache::{Expiry, FileStore, Store};

use crate::support::shards::overwrite;
use crate::support::{Sandbox, scaled, seconds};

const LIMIT: usize = 1 << 20;
const KEYS: usize = 12;

fn open(sandbox: &Sandbox) -> FileStore {
    FileStore::new(&sandbox.directory(), "pages").unwrap()
}

fn set(store: &FileStore, key: &str, value: &[u8]) -> hostcache::Result<()> {
    store.set(key, value, Expiry::after(seconds(3600)))
}

/// Most shards stay without a file.
fn filled() -> Sandbox {
    let sandbox = Sandbox::new();
    let store =
        FileStore::builder(&sandbox.directory(), "pages").max_bytes(LIMIT as u64).build().unwrap();
    (0..KEYS).for_each(|key| set(&store, &key.to_string(), &[7; 5000]).unwrap());
    sandbox
}

fn flip(sandbox: &Sandbox, word: usize, bit: usize) {
    let (table, at) = (sandbox.path("root/stores/pages/usage"), word * 8 + bit / 8);
    overwrite(&table, at, &[fs::read(&table).unwrap()[at] ^ 1 << (bit % 8)]);
}

#[track_caller]
fn assert_whole(store: &FileStore, damage: (usize, usize)) {
    set(store, "new", &[8; 5000]).unwrap_or_else(|error| panic!("{damage:?}: {error}"));
    for key in (0..KEYS).map(|key| key.to_string()).chain(["new".to_owned()]) {
        assert!(store.get(&key).unwrap().is_some(), "{damage:?} lost {key}");
    }
}

#[test]
fn a_flipped_bit_loses_no_entry_and_leaves_the_limit_as_it_was() {
    let (sandbox, too_large) = (filled(), vec![0; LIMIT]);
    let running = open(&sandbox);
    let header = (1..9).flat_map(|word| (0..64).map(move |bit| (word, bit)));
    let bits = scaled(vec![0, 20, 63], (0..64).collect());
    let of_shards = (64..192).flat_map(|word| bits.iter().map(move |bit| (word, *bit)));
    for (word, bit) in header.chain(of_shards) {
        flip(&sandbox, word, bit);
        for store in [&running, &open(&sandbox)] {
            assert_whole(store, (word, bit));
            let refusal = set(store, "large", &too_large).unwrap_err().to_string();
            assert!(refusal.ends_with(&format!("limit is {LIMIT}")), "{word}, {bit}: {refusal}");
        }
        if word == 2 {
            flip(&sandbox, word, bit);
        }
    }
}

#[test]
fn a_flipped_bit_in_the_letters_or_the_version_is_not_taken_for_a_newer_release() {
    let sandbox = filled();
    // Bit 57 gives the version of release 0.1, beside which shards are outdated.
    for bit in (0..64).filter(|bit| *bit != 57) {
        flip(&sandbox, 0, bit);
        assert_whole(&open(&sandbox), (0, bit));
    }
    flip(&sandbox, 0, 57);
    let store = open(&sandbox);
    set(&store, "new", b"value").unwrap();
    assert_eq!(store.get("new").unwrap().unwrap(), b"value");
}

#[test]
fn a_flipped_count_of_writes_costs_one_shard_once() {
    let sandbox = filled();
    let running = open(&sandbox);
    for bit in [0, 20, 63] {
        (192..256).for_each(|word| flip(&sandbox, word, bit));
        (0..KEYS).for_each(|key| set(&running, &key.to_string(), b"again").unwrap());
        [&running, &open(&sandbox)].iter().for_each(|store| assert_whole(store, (192, bit)));
    }
}

#[test]
fn the_limit_of_format_2_is_kept() {
    let sandbox = filled();
    let table = sandbox.path("root/stores/pages/usage");
    flip(&sandbox, 0, 56);
    let refusal = set(&open(&sandbox), "large", &vec![0; LIMIT]).unwrap_err().to_string();
    assert!(refusal.ends_with(&format!("limit is {LIMIT}")), "it only seemed to be: {refusal}");
    overwrite(&table, 7, &[2]);
    overwrite(&table, 16, &(1_u64 << 19).to_ne_bytes());
    let refusal = set(&open(&sandbox), "large", &vec![0; LIMIT]).unwrap_err().to_string();
    assert!(refusal.ends_with("limit is 524288"), "{refusal}");
}
