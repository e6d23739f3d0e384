//! No stale read, and no late load that wins.

use hostcache::{Cache, Directory, FileBackplane};

use super::worker::{Worker, worker};
use super::*;
use crate::support::setups::{Kind, Setup, Stage, per_setup};
use crate::support::{Child, eventually, scaled};

per_setup!(shared:
    a_late_load_goes_to_its_own_caller_alone,
    a_load_from_before_a_write_loses_although_it_ran_out_of_patience,
    every_kind_of_write_reaches_another_process,
    any_key_is_invalidated_like_any_other,
    processes_that_set_one_key_at_once_agree_afterwards,
    writes_to_other_keys_discard_no_load,
);
per_setup!(all: a_write_from_inside_the_loader_defeats_it);

fn a_late_load_goes_to_its_own_caller_alone(setup: &Setup) {
    for (key, write) in [
        ("a", "remove a"),
        ("b", "set b v2"),
        ("c", "expire c"),
        ("d", "untag loaded"),
        ("e", "clear"),
    ] {
        let [mut late, mut writer, mut waiter] = [(); 3].map(|()| worker(setup));
        late.run(&format!("load {key}")).reach("loading after none");
        waiter.run(&format!("load {key}")).reach("waiting");
        writer.run(write);
        late.run("return v1").reach("got v1");
        if key != "b" {
            assert_eq!(late.ask(format!("get {key}")), "miss", "{write}");
            waiter.reach("loading after none").run("return v2");
        }
        waiter.reach("got v2");
        for reader in [&mut late, &mut writer, &mut waiter] {
            assert_eq!(reader.ask(format!("get {key}")), "v2", "{write}");
        }
    }
}

fn a_load_from_before_a_write_loses_although_it_ran_out_of_patience(setup: &Setup) {
    let [mut holder, mut impatient] = [(); 2].map(|()| worker(setup));
    holder.run("load key").reach("loading after none");
    impatient.run("load-impatiently key").reach("loading after none");
    let cache = setup.open();
    cache.remove("key").unwrap();
    for late in [&mut impatient, &mut holder] {
        assert_eq!(late.run("return v1").reach("got v1").ask("get key"), "miss");
    }
    assert_eq!(read(&cache, "key"), "miss");
}

fn a_write_from_inside_the_loader_defeats_it(setup: &Setup) {
    let cache = setup.open();
    let writes: [(&dyn Fn() -> hostcache::Result<()>, &str); 4] = [
        (&|| cache.remove("key"), "miss"),
        (&|| cache.expire("key"), "miss"),
        (&|| cache.clear(), "miss"),
        (&|| cache.set("key", "v2".into()), "v2"),
    ];
    for (write, afterwards) in writes {
        assert_eq!(cache.get_or_load("key", || write().map(|()| "v1".into())).unwrap(), "v1");
        assert_eq!(read(&cache, "key"), afterwards);
    }
    assert_eq!(cache.stats().discarded_loads, 4);
}

/// Reads until the value comes from memory, since a notification may still be on its way.
fn warm(cache: &Cache<String>, key: &str, value: &str) {
    eventually("memory holds the value", || {
        let hits = cache.stats().l1_hits;
        read(cache, key) == value && cache.stats().l1_hits > hits
    });
}

fn every_kind_of_write_reaches_another_process(setup: &Setup) {
    let (cache, mut writer) = (setup.open(), worker(setup));
    for write in ["remove key", "expire key", "untag loaded", "clear", "set key v2"] {
        writer.run("load key");
        sole_load(&mut writer, "v1");
        warm(&cache, "key", "v1");
        writer.run(write);
        let expected = if write == "set key v2" { "v2" } else { "miss" };
        setup.expect_visible(write, || read(&cache, "key") == expected);
    }
}

fn sole_load(worker: &mut Child, value: &str) {
    worker.run(&format!("return {value}")).reach(&format!("got {value}"));
}

fn any_key_is_invalidated_like_any_other(setup: &Setup) {
    let (reader, writer, longest) = (setup.open(), setup.open(), "k".repeat(128 << 10));
    // The last three are what the message format uses for tags and for clearing.
    for key in ["", "../../..", "\0\n", "ключ", &longest, "__fc:t:x", "__fc:t:*", "__fc:t:!"] {
        assert_eq!(reader.get_or_load(key, || ok("v1")).unwrap(), "v1");
        warm(&reader, key, "v1");
        set(&writer, key, "v2");
        setup.expect_visible(&format!("{key:.20} is set"), || read(&reader, key) == "v2");
        writer.remove(key).unwrap();
        setup.expect_visible(&format!("{key:.20} is removed"), || read(&reader, key) == "miss");
    }
    for stats in [reader.stats(), writer.stats()] {
        assert_eq!((stats.store_errors, stats.locker_errors, stats.backplane_errors), (0, 0, 0));
    }
}

#[test]
fn a_read_right_after_another_process_wrote_is_never_stale() {
    for kind in [Kind::Directory, Kind::OwnStore] {
        let stage = Stage::new(kind);
        let (cache, mut reader) = (stage.open(), worker(&stage));
        for round in 0..scaled(500, 10_000) {
            set(&cache, "key", &round.to_string());
            assert_eq!(reader.ask("get key"), round.to_string());
        }
    }
}

#[test]
fn without_a_store_another_process_only_invalidates() {
    let stage = Stage::new(Kind::MemoryWithDirectory);
    let (cache, mut other) = (stage.open(), worker(&stage));
    for write in ["set key v2", "remove key", "expire key", "clear"] {
        set(&cache, "key", "v1");
        sole_load(other.run("load key"), "theirs");
        assert_eq!(read(&cache, "key"), "v1");
        other.run(write);
        assert_eq!(read(&cache, "key"), "miss");
        other.run("remove key");
    }
}

#[test]
fn two_hundred_caches_open_and_none_is_stale() {
    fn open_all(dir: &Directory) -> Vec<Cache<u32>> {
        (0..200).map(|n| Cache::builder(&format!("c{n}")).directory(dir).build().unwrap()).collect()
    }
    let stage = Stage::new(Kind::Directory);
    let caches = open_all(&stage.directory());
    caches.iter().for_each(|cache| cache.set("key", 0).unwrap());
    Child::spawn(&[&stage.root], |parent| {
        let caches = open_all(&crate::support::private_directory(parent.argument(0)));
        caches.iter().zip(1..).for_each(|(cache, value)| cache.set("key", value).unwrap());
    })
    .finish();
    caches.iter().zip(1..).for_each(|(it, value)| assert_eq!(it.get("key").unwrap(), Some(value)));
}

#[test]
fn a_silent_watcher_causes_no_stale_read() {
    let stage = Stage::new(Kind::Directory);
    let silent = FileBackplane::new(&stage.directory(), "another channel").unwrap();
    let cache = stage.builder().backplane(silent).build().unwrap();
    set(&cache, "key", "v1");
    worker(&stage).run("set key v2");
    assert_eq!(read(&cache, "key"), "v2");
}

fn processes_that_set_one_key_at_once_agree_afterwards(setup: &Setup) {
    let mut writers = [(); 2].map(|()| worker(setup));
    for round in 0..scaled(100, 5000) {
        writers.iter_mut().for_each(|it| it.say(format!("set key {round}-{}", it.id())));
        writers.iter().for_each(|writer| writer.expect("done"));
        setup.expect_visible("both read one value", || {
            let [first, second] = writers.each_mut().map(|writer| writer.ask("get key"));
            first == second && first.starts_with(&format!("{round}-"))
        });
    }
}

fn writes_to_other_keys_discard_no_load(setup: &Setup) {
    let (cache, mut loader) = (setup.open(), worker(setup));
    loader.run("load key").reach("loading after none");
    // On a directory, enough keys that some share the loaded key's counter.
    let count = if setup.kind == Kind::Directory { scaled(40_000, 200_000) } else { 200 };
    (0..count).for_each(|other| cache.remove(&other.to_string()).unwrap());
    set(&cache, "other", "v1");
    cache.remove_by_tag("other").unwrap();
    loader.run("remove other").run("return v1").reach("got v1");
    assert_eq!(read(&cache, "key"), "v1");
}

#[cfg(unix)]
#[test]
fn a_wiped_directory_is_rejoined_and_a_load_from_before_loses() {
    let stage = Stage::new(Kind::Directory);
    let (cache, mut late) = (stage.open(), worker(&stage));
    set(&cache, "key", "v1");
    late.run("load loaded").reach("loading after none");
    std::fs::rename(&stage.root, stage.sandbox.path("wiped")).unwrap();
    worker(&stage).run("set key v2").run("set loaded v2");
    late.run("return v1").reach("got v1");
    eventually("the reader rejoins", || read(&cache, "key") == "v2");
    eventually("the loader rejoins", || late.ask("get loaded") == "v2");
    assert_eq!(read(&cache, "loaded"), "v2");
}

#[test]
fn one_path_reaches_one_cache_whatever_the_environment() {
    let stage = Stage::new(Kind::Directory);
    let elsewhere = |command: &mut std::process::Command| {
        command.env("HOME", &stage.store).env("TMPDIR", &stage.store).current_dir(&stage.store);
    };
    Child::spawn_with(&[&stage.to_string(), ""], elsewhere, super::worker::serve).run("set key v1");
    assert_eq!(read(&stage.open(), "key"), "v1");
}
