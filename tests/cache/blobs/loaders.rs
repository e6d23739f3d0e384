//! One process loads for all.

use std::sync::Mutex;
use std::time::Instant;

use hostcache::{ErrorKind, LoadError, OnWaitTimeout};

use super::*;
use crate::support::{Child, PATIENCE, Parent, Sandbox, eventually, millis};

/// Its loader writes each line that it hears, until `end` or `fail`.
fn download(parent: &Parent) {
    let blobs = builder(parent.argument(0)).wait(PATIENCE).build().unwrap();
    let loaded = blobs.get_or_load("key", |out| {
        out.expect_len(100);
        loop {
            parent.say("loading");
            match parent.hear().as_deref() {
                Some("end") => return Ok(()),
                Some("fail") | None => return Err(io::Error::other("it failed")),
                Some(text) => out.write_all(text.as_bytes())?,
            }
        }
    });
    parent.say(loaded.map_or("failed".into(), |blob| String::from_utf8(contents(blob)).unwrap()));
}

fn loader(sandbox: &Sandbox) -> Child {
    let mut loader = Child::spawn(&[&sandbox.root], download);
    loader.expect("loading");
    assert_eq!(loader.ask("part"), "loading");
    loader
}

#[test]
fn waiters_see_the_progress_and_get_the_blob() {
    static SEEN: Mutex<Vec<(u64, Option<u64>)>> = Mutex::new(Vec::new());
    let sandbox = Sandbox::new();
    let (mut loader, blobs) = (loader(&sandbox), builder(&sandbox.root).wait(PATIENCE));
    let blobs = blobs.build().unwrap();
    let blobs = blobs.on_progress(|it| SEEN.lock().unwrap().push((it.written, it.expected)));
    let seen_by_both = |written| {
        let count =
            || SEEN.lock().unwrap().iter().filter(|it| **it == (written, Some(100))).count();
        eventually("both waiters report it", || count() >= 2);
    };
    std::thread::scope(|threads| {
        for _ in 0..2 {
            threads
                .spawn(|| assert_eq!(contents(blobs.get_or_load("key", never).unwrap()), b"parts"));
        }
        seen_by_both(4);
        loader.ask("s");
        seen_by_both(5);
        assert_eq!(loader.ask("end"), "parts");
    });
}

#[test]
fn the_wait_bounds_only_a_pause() {
    let (sandbox, wait) = (Sandbox::new(), millis(100));
    let loader = Mutex::new(loader(&sandbox));
    let blobs = builder(&sandbox.root).wait(wait).on_wait_timeout(OnWaitTimeout::Fail);
    let start = Instant::now();
    // The waiter itself keeps the loader writing, so that a busy machine causes no pause.
    let blobs = blobs.build().unwrap().on_progress(move |_| {
        if start.elapsed() < wait * 4 {
            loader.lock().unwrap().ask("more");
        }
    });
    let Err(LoadError::Cache(error)) = blobs.get_or_load("key", never) else { panic!("no error") };
    assert!(error.kind() == ErrorKind::Timeout && start.elapsed() >= wait * 4);
}

#[test]
fn a_waiter_takes_over_and_the_part_is_deleted() {
    let endings: [fn(Child); 2] = [Child::kill, |mut it| assert_eq!(it.ask("fail"), "failed")];
    for end in endings {
        let sandbox = Sandbox::new();
        let (loader, blobs) = (loader(&sandbox), builder(&sandbox.root).wait(PATIENCE));
        let blobs = blobs.build().unwrap();
        std::thread::scope(|threads| {
            for _ in 0..3 {
                threads.spawn(|| assert_eq!(contents(load(&blobs, "key", "v2")), b"v2"));
            }
            eventually("all wait", || blobs.stats().waits == 3);
            end(loader);
        });
        assert_eq!((blobs.stats().loads, blob_bytes(&sandbox.root)), (1, 2));
    }
}

#[test]
fn the_waiters_for_a_blob_past_the_limit_go_on_together() {
    let sandbox = Sandbox::new();
    let limited = || builder(&sandbox.root).max_disk_bytes(MIB as u64).wait(PATIENCE * 2).build();
    let waiters = [limited().unwrap(), limited().unwrap(), limited().unwrap()];
    let together = |out: &mut BlobWriter| {
        eventually("all load", || waiters.iter().all(|it| it.stats().loads == 1));
        out.write_all(&pattern(2 * MIB))
    };
    std::thread::scope(|threads| {
        let first = limited().unwrap().get_or_load("key", |out| {
            for blobs in &waiters {
                threads.spawn(move || blobs.get_or_load("key", together).unwrap());
                eventually("it waits", || blobs.stats().waits == 1);
            }
            out.write_all(&pattern(2 * MIB))
        });
        first.unwrap();
    });
    assert_eq!(blob_bytes(&sandbox.root), 0);
}
