//! A process is stopped while the others go on.

use std::fs::File;
use std::path::Path;

use hostcache::{Cache, FileBackplane, FileStore};

use crate::support::setups::{Kind, NAME, Setup, Stage};
use crate::support::{Child, eventually, files_below, millis};
use crate::{MISS, read, set, setup_of};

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
fn a_writer_frozen_with_its_lock_fails_writes_to_its_shard_alone() {
    let stage = Stage::new(Kind::Directory);
    let cache = stage.open();
    set(&cache, "key", "v1");
    let files = files_below(&stage.root);
    let entry = files.iter().find(|file| file.file_name().unwrap().len() == 32).unwrap();
    let shard = File::open(entry.parent().unwrap()).unwrap();
    shard.lock().unwrap();

    assert_eq!(read(&stage.open(), "key"), "v1");
    set(&cache, "elsewhere", "value");
    let error = cache.remove("key").unwrap_err();
    assert!(error.to_string().contains("has held the lock for 5s"), "{error}");
    shard.unlock().unwrap();
    let other = stage.open();
    eventually("the removal is retried", || read(&other, "key") == MISS);
}
