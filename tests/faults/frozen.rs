//! A process is stopped while the others go on.

use std::path::Path;

use hostcache::{Cache, FileBackplane, FileStore, Options};

use crate::support::setups::{Kind, NAME, Setup, Stage};
use crate::support::shards::{LOCK_OFFSET, find_bytes, overwrite, shard_files};
use crate::support::{Child, eventually, files_below, millis, scaled};
use crate::{MISS, load, read, set, setup_of};

/// More than Linux queues for a watcher by default.
const INVALIDATIONS: usize = 20_000;

fn open(setup: &Setup) -> Cache<String> {
    if setup.kind == Kind::Directory {
        return setup.open();
    }
    let directory = setup.directory();
    let backplane = FileBackplane::builder(&directory, NAME).message_ttl(millis(200));
    let builder = Cache::builder(NAME).store(FileStore::new(&directory, NAME).unwrap());
    builder.backplane(backplane.build().unwrap()).build().unwrap()
}

/// A reader that held "v1" of "key", and was stopped until all word of "v2" had gone.
fn overtaken_reader(setup: &Setup) -> Child {
    let writer = open(setup);
    let mut reader = Child::spawn(&[&setup.to_string()], |parent| {
        let cache = open(&setup_of(parent));
        set(&cache, "key", "v1");
        while let Some(line) = parent.hear() {
            match line.as_str() {
                "gaps" => parent.say(cache.stats().gaps),
                key => parent.say(read(&cache, key)),
            }
        }
    });
    assert_eq!(reader.ask("key"), "v1");
    assert_eq!(reader.ask("gaps"), "0");
    reader.stop();
    (0..INVALIDATIONS).for_each(|_| writer.remove("other").unwrap());
    set(&writer, "key", "v2");
    eventually("the messages are deleted", || {
        let files = files_below(Path::new(&setup.root).join("channels"));
        files.iter().all(|file| file.extension().is_none_or(|extension| extension != "msg"))
    });
    reader
}

#[test]
fn with_a_table_a_stopped_readers_first_answer_is_current() {
    let stage = Stage::new(Kind::Directory);
    let mut reader = overtaken_reader(&stage);
    reader.say("key");
    reader.resume();
    reader.expect("v2");
}

#[test]
fn on_the_mailbox_alone_a_stopped_reader_notices_the_gap_and_drops_memory() {
    let stage = Stage::new(Kind::FileParts);
    let mut reader = overtaken_reader(&stage);
    reader.resume();
    eventually("the reader catches up", || reader.ask("key") == "v2");
    eventually("the gap is counted", || reader.ask("gaps") != "0");
}

#[test]
fn a_lock_that_is_never_released_holds_up_one_write_and_loses_nothing() {
    let stage = Stage::new(Kind::Directory);
    let (cache, keys) = (stage.open(), (0..500).map(|key| key.to_string()));
    keys.clone().for_each(|key| set(&cache, &key, &key));
    set(&cache, "key", "stuck");
    let (stuck, _) = find_bytes(&stage.root, "stuck").unwrap();
    overwrite(&stuck, LOCK_OFFSET, &1_u64.to_ne_bytes());

    assert_eq!(read(&stage.open(), "key"), "stuck");
    assert!(stuck.exists(), "a read needs no lock");
    cache.remove("key").unwrap();
    let (other, mended) = (stage.open(), shard_files(&stage.root));
    assert!(!mended.contains(&stuck));
    assert_eq!(load(&other, "key", "loaded"), "loaded");
    assert_eq!(shard_files(&stage.root), mended, "no later write finds the lock stuck");
    assert!(keys.into_iter().all(|key| read(&other, &key) == key));
}

/// Writes rising numbers to "key", and removes it and its tag in between.
fn busy_writer(setup: &Setup) -> Child {
    let child = Child::spawn(&[&setup.to_string()], |parent| {
        let cache = setup_of(parent).open().with(Options::new().tag("tag"));
        parent.say("writing");
        for number in 0_u64.. {
            match number % 8 {
                2 => cache.remove("key").unwrap(),
                5 => cache.remove_by_tag("tag").unwrap(),
                _ => set(&cache, "key", &number.to_string()),
            }
        }
    });
    child.expect("writing");
    child
}

#[test]
fn a_running_reader_and_a_new_one_agree_after_a_writer_is_killed() {
    for round in 0..scaled(40, 1000) {
        let stage = Stage::new(Kind::Directory);
        let (reader, writer) = (stage.open(), busy_writer(&stage));
        let is_dead = std::sync::atomic::AtomicBool::new(false);
        std::thread::scope(|scope| {
            scope.spawn(|| {
                while !is_dead.load(std::sync::atomic::Ordering::SeqCst) {
                    read(&reader, "key");
                }
            });
            eventually("the writer is busy", || read(&reader, "key") != MISS);
            writer.kill();
            is_dead.store(true, std::sync::atomic::Ordering::SeqCst);
        });
        assert_eq!(read(&reader, "key"), read(&stage.open(), "key"), "round {round}");
    }
}

#[test]
fn writes_and_loads_go_on_while_a_writer_is_frozen_and_it_goes_on_afterwards() {
    let stage = Stage::new(Kind::Directory);
    let (cache, writer) = (stage.open(), busy_writer(&stage));
    for _ in 0..scaled(30, 1000) {
        writer.stop();
        cache.remove_by_tag("tag").unwrap();
        set(&cache, "key", "ours");
        assert_eq!(read(&stage.open(), "key"), "ours");
        cache.remove("key").unwrap();
        assert_eq!([load(&cache, "key", "loaded"), read(&stage.open(), "key")], ["loaded"; 2]);
        writer.resume();
        eventually("the writer goes on", || read(&cache, "key").parse::<u64>().is_ok());
    }
    assert_eq!(cache.stats().store_errors, 0);
}

#[test]
fn with_no_store_a_frozen_loader_is_waited_for_once() {
    let stage = Stage::new(Kind::MemoryWithDirectory);
    let frozen = Child::spawn(&[&stage.to_string()], |parent| {
        let _guard = setup_of(parent).open().begin_load("key");
        parent.say("loading");
        parent.hear();
    });
    frozen.expect("loading");
    let clock = hostcache::TestClock::new();
    let cache = stage.builder_at(&clock).ttl(millis(1000)).wait(millis(20)).build().unwrap();
    for value in ["v1", "v2", "v3"] {
        assert_eq!(load(&cache, "key", value), value);
        clock.advance(millis(1000));
    }
    assert_eq!(cache.stats().wait_timeouts, 1);
}
