//! The conversion of a store from formats 1 and 2.

use std::fs;

use hostcache::{Cache, Expiry, FileStore, Inspector, Store};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed, xxh3_128};

use crate::contents::{CACHE, Product, large, product};
use crate::released::{copy_of, fixture};
use crate::support::{Child, Sandbox, eventually, files_below, private_directory, scaled};

const ENTRIES: usize = 3000;

fn value_of(key: usize) -> Vec<u8> {
    key.to_string().repeat(if key.is_multiple_of(500) { 20_000 } else { 30 }).into_bytes()
}

/// Release 0.1's fixture, with many more entries in its file store.
fn old_directory() -> Sandbox {
    let sandbox = copy_of(&fixture("release-0.1").join("directory"));
    for key in 0..ENTRIES {
        let (full_key, value) =
            (format!("\0\0\0\0\x05\0\0\0entry{key}").into_bytes(), value_of(key));
        let mut file = [*b"HCE\x01", (full_key.len() as u32).to_le_bytes()].concat();
        let checksum = xxh3_64_with_seed(&value, xxh3_64(&full_key));
        file.extend([value.len() as u64, 0, 0, u64::MAX, checksum].map(u64::to_le_bytes).concat());
        file.extend([xxh3_64(&file), 0].map(u64::to_le_bytes).concat());
        let name = format!("{:032x}", xxh3_128(&full_key));
        let folder = sandbox.path("root/stores/pages").join(&name[..2]);
        fs::create_dir_all(&folder).unwrap();
        fs::write(folder.join(name), [file, full_key, value].concat()).unwrap();
    }
    sandbox
}

fn open(root: &str) -> FileStore {
    FileStore::new(&private_directory(root), "pages").unwrap()
}

#[track_caller]
fn assert_whole(sandbox: &Sandbox) {
    let store = open(&sandbox.root);
    assert!((0..ENTRIES).all(|key| store.get(&key.to_string()).unwrap() == Some(value_of(key))));
    assert_no_old_files(sandbox);
}

#[track_caller]
fn assert_no_old_files(sandbox: &Sandbox) {
    let is_old = |file: &std::path::PathBuf| [2, 32].contains(&file.file_name().unwrap().len());
    assert!(!files_below(sandbox.path("root/stores")).iter().any(is_old));
}

#[test]
fn a_conversion_that_is_killed_goes_on_at_the_next_start() {
    for _ in 0..scaled(1, 30) {
        let sandbox = old_directory();
        for folder in ["00", "20", "50", "90"] {
            let converter = Child::spawn(&[&sandbox.root], |parent| drop(open(parent.argument(0))));
            let old = sandbox.path("root/stores/pages").join(folder);
            eventually("the conversion gets on", || !old.exists());
            converter.kill();
        }
        assert_whole(&sandbox);
    }
}

#[test]
fn processes_that_start_at_once_convert_once_and_keep_their_writes() {
    let sandbox = old_directory();
    let mut children = [(); 4].map(|()| {
        Child::spawn(&[&sandbox.root], |parent| {
            let key = parent.hear().unwrap();
            open(parent.argument(0)).set(&key, b"newer", Expiry::never()).unwrap();
        })
    });
    let keys = ["", "large", "sliding", "new"];
    children.iter_mut().zip(keys).for_each(|(child, key)| child.say(key));
    children.into_iter().for_each(Child::finish);
    assert_whole(&sandbox);
    keys.iter()
        .for_each(|key| assert_eq!(open(&sandbox.root).get(key).unwrap().unwrap(), b"newer"));
}

#[test]
fn an_inspector_converts_an_old_cache_and_reads_it() {
    for release in ["release-0.1", "release-0.2"] {
        let sandbox = copy_of(&fixture(release).join("directory"));
        let entry = Inspector::directory(&sandbox.directory()).entry(CACHE, "for ever").unwrap();
        assert_eq!(
            rmp_serde::from_slice::<Product>(entry.unwrap().value()).unwrap(),
            product("for ever")
        );
    }
}

#[test]
fn the_files_that_only_earlier_releases_needed_are_deleted() {
    let sandbox = copy_of(&fixture("release-0.2").join("directory"));
    fs::write(sandbox.path("root/stores/pages/7f"), "").unwrap();
    assert_eq!(open(&sandbox.root).get("large").unwrap(), Some(large()));
    assert_no_old_files(&sandbox);

    let sandbox = copy_of(&fixture("release-0.2").join("programs"));
    let versions = sandbox.path("root/caches/memory/versions");
    assert!(versions.exists());
    Inspector::directory(&sandbox.directory()).open("memory").unwrap();
    assert!(!versions.exists());
}

#[test]
fn handles_that_convert_a_change_log_at_once_end_up_on_the_same_one() {
    for _ in 0..scaled(10, 300) {
        let sandbox = copy_of(&fixture("release-0.2").join("programs"));
        let open = || Cache::builder("limited").directory(&sandbox.directory()).build().unwrap();
        let caches: [Cache<u8>; 4] = std::thread::scope(|threads| {
            [(); 4].map(|()| threads.spawn(open)).map(|thread| thread.join().unwrap())
        });
        for (writer, old) in caches.iter().zip(1..) {
            caches.iter().for_each(|cache| assert_eq!(cache.get("key").unwrap(), Some(old)));
            writer.set("key", old + 1).unwrap();
        }
    }
}
