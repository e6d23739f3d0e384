//! What `build` refuses, and what keeps caches apart.

use std::time::Duration;

use hostcache::{CacheBuilder, ErrorKind, FileStore};

use super::*;
use crate::support::setups::{Kind, NAME, Setup, Stage, per_setup};
use crate::support::{MemoryStore, Sandbox, seconds};

per_setup!(shared: caches_of_different_names_are_apart);

fn builder() -> CacheBuilder<String> {
    Cache::builder(NAME)
}

#[track_caller]
fn refusal(builder: CacheBuilder<String>) -> String {
    let error = builder.build().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Config, "{error}");
    error.to_string()
}

#[test]
fn build_names_each_bad_setting() {
    let (private, public) = (Stage::new(Kind::Directory), Stage::new(Kind::Everyone));
    for (setting, builder) in [
        ("ttl", builder().ttl(Duration::ZERO)),
        ("ttl", builder().ttl(Duration::from_nanos(1))),
        ("sliding", builder().sliding(Duration::ZERO)),
        ("capacity", builder().capacity(0)),
        ("max_weight", builder().max_weight(0, |_, _| 1)),
        ("capacity and max_weight", builder().capacity(1).max_weight(1, |_, _| 1)),
        ("memory_ttl", builder().memory_ttl(seconds(1))),
        ("max_disk_bytes", builder().max_disk_bytes(1 << 20)),
        ("max_disk_bytes", private.builder().max_disk_bytes(1)),
        ("store and memory_only", builder().store(MemoryStore::new()).memory_only()),
        ("Access::Group", builder().directory(&public.directory())),
        ("name", Cache::builder(&"n".repeat(1025))),
    ] {
        let message = refusal(builder);
        assert!(message.contains(setting), "{message}");
    }
}

#[test]
fn a_directory_allows_one_store_per_cache_and_says_how_to_switch() {
    let choices: [fn(&Setup) -> CacheBuilder<String>; 5] = [
        |setup| setup.builder(),
        |setup| setup.builder().memory_only(),
        |setup| setup.builder().store(MemoryStore::new()),
        |setup| setup.builder().store(FileStore::new(&setup.directory(), "a").unwrap()),
        |setup| setup.builder().store(FileStore::new(&setup.directory(), "b").unwrap()),
    ];
    for (first, choose) in choices.iter().enumerate() {
        let stage = Stage::new(Kind::Directory);
        choose(&stage).build().unwrap();
        choose(&stage).build().unwrap();
        let other = |step: usize| choices[(first + step) % choices.len()](&stage);
        let messages: Vec<_> = (1..choices.len()).map(|step| refusal(other(step))).collect();
        std::fs::remove_dir_all(messages[0].split_once(" and delete ").unwrap().1).unwrap();
        other(1).build().unwrap();
    }
}

fn caches_of_different_names_are_apart(setup: &Setup) {
    // A server refuses a blank name.
    let shortest =
        if matches!(setup.kind, Kind::Server | Kind::ServerWithDirectory) { ":" } else { "" };
    let names = [shortest, "a", "A", "../../a", "a:entry:"];
    let open = |name| setup.wire(Cache::builder(name), None).build().unwrap();
    names.iter().for_each(|name| set(&open(name), "key", name));
    open("cleared").clear().unwrap();
    assert_eq!(names.map(|name| read(&open(name), "key")), names);
}

#[test]
fn a_cache_with_an_empty_name_leaves_a_file_stores_own_keys_alone() {
    use hostcache::{Expiry, Store};
    let sandbox = Sandbox::new();
    let store = FileStore::new(&sandbox.directory(), "shared").unwrap();
    store.set("key", b"the store's", Expiry::never()).unwrap();
    Cache::<u8>::builder("").store(store.clone()).build().unwrap().set("key", 1).unwrap();
    assert_eq!(store.get("key").unwrap().unwrap(), b"the store's");
}
