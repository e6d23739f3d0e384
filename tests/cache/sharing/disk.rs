//! What a cache takes of its directory.

use hostcache::{Cache, Options};

use super::*;
use crate::support::setups::{Kind, Stage};
use crate::support::shards::{STORE_ALLOWANCE, disk_used, find_bytes};
use crate::support::{files_below, scaled};

const MIB: u64 = 1 << 20;

/// The change log, the binding and the directory's layout file.
const CACHE_FILES: u64 = (128 + 64 + 8) << 10;

fn limited(stage: &Stage, limit: u64) -> Cache<String> {
    stage.builder().max_disk_bytes(limit).build().unwrap()
}

fn churn(cache: &Cache<String>, keys: std::ops::Range<usize>) {
    keys.for_each(|key| set(cache, &format!("cold {key}"), &"v".repeat(1000)));
}

#[test]
fn a_small_cache_takes_a_page_for_each_record_at_most() {
    let stage = Stage::new(Kind::Directory);
    set(&stage.open(), "key", "value");
    // The table, the epoch and the entry.
    assert_eq!(disk_used(&stage.root), CACHE_FILES + 3 * 4096);
}

#[test]
fn the_limit_covers_a_busy_cache_with_a_subscriber() {
    let stage = Stage::new(Kind::Directory);
    let (cache, _subscription) = (limited(&stage, 2 * MIB), stage.open().subscribe().unwrap());
    for round in 0..scaled(10, 500) {
        churn(&cache, round * 1000..(round + 1) * 1000);
        assert!(disk_used(&stage.root) <= 2 * MIB + 5 * MIB / 2);
        assert!(files_below(&stage.root).len() < 80);
    }
}

#[test]
fn the_limit_is_kept_with_the_cache() {
    let stage = Stage::new(Kind::Directory);
    drop(limited(&stage, MIB));
    churn(&stage.open(), 0..4000);
    assert!(disk_used(&stage.root) <= MIB + STORE_ALLOWANCE + CACHE_FILES);

    let earlier = stage.open();
    drop(limited(&stage, 16 * MIB));
    churn(&earlier, 4000..8000);
    let newcomer = stage.open();
    assert!((4000..8000).all(|key| read(&newcomer, &format!("cold {key}")) != "miss"));
}

#[test]
fn clear_gives_the_space_back() {
    let stage = Stage::new(Kind::Directory);
    let cache = stage.open();
    churn(&cache, 0..2000);
    set(&cache.with(Options::new().tag("tag")), "large", &"secret".repeat(100_000));
    cache.clear().unwrap();
    assert!(disk_used(&stage.root) <= CACHE_FILES + 2 * 4096);
    assert_eq!(find_bytes(&stage.root, "secret"), None);
}

#[test]
fn clear_leaves_the_other_users_of_a_file_store_alone() {
    use hostcache::{Expiry, FileStore, Store};
    let sandbox = crate::support::Sandbox::new();
    let store = FileStore::new(&sandbox.directory(), "shared").unwrap();
    let open = |name| Cache::<String>::builder(name).store(store.clone()).build().unwrap();
    store.set("key", b"bare", Expiry::never()).unwrap();
    ["a", "ab"].into_iter().for_each(|name| set(&open(name), "key", &format!("of {name}.")));
    open("a").clear().unwrap();
    assert_eq!(find_bytes(&sandbox.root, "of a."), None);
    assert_eq!(
        (read(&open("ab"), "key"), store.get("key").unwrap()),
        ("of ab.".into(), Some(b"bare".into()))
    );
}

#[test]
fn keys_that_are_hot_in_memory_stay_on_disk() {
    let stage = Stage::new(Kind::Directory);
    let (reader, writer) = (limited(&stage, 2 * MIB), stage.open());
    let hot: Vec<_> = (0..200).map(|key| format!("hot {key}")).collect();
    hot.iter().for_each(|key| set(&reader.with(Options::new().tag(key)), key, "value"));
    for round in 0..100 {
        churn(&writer, round * 100..(round + 1) * 100);
        hot.iter().for_each(|key| assert!(reader.peek(key).is_some()));
    }
    let newcomer = stage.open();
    assert_eq!(read(&newcomer, "cold 0"), "miss");
    let kept = hot.iter().filter(|key| read(&newcomer, key) == "value").count();
    assert!(kept >= 198, "{kept}");
}
