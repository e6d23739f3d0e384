//! Loads through a guard keep the promises of those through a closure.

use std::sync::mpsc;

use hostcache::{ErrorKind, LoadGuard, Lookup};

use super::*;
use crate::support::setups::{Kind, Stage, per_setup};
use crate::support::{Child, eventually};

per_setup!(all:
    a_guard_is_committed_on_another_thread,
    a_write_beats_a_guard,
    a_dropped_guard_hands_over_to_one_waiter_and_is_no_failure,
    a_reported_failure_gives_the_fallback_and_starts_the_pause,
);
per_setup!(shared: a_guard_keeps_other_processes_out_until_its_holder_is_killed);

#[track_caller]
fn guard(cache: &Cache<String>) -> LoadGuard<String> {
    match cache.begin_load("key").unwrap() {
        Lookup::Miss(guard) => guard,
        Lookup::Hit(value) => panic!("found {value}"),
    }
}

/// What `try_begin_load` finds, in a word.
fn tried(cache: &Cache<String>) -> String {
    match cache.try_begin_load("key").unwrap() {
        Some(Lookup::Hit(value)) => value,
        Some(Lookup::Miss(_)) => "free".into(),
        None => "busy".into(),
    }
}

/// A second handle where values are shared, and otherwise the same one.
fn peer(setup: &Setup, cache: &Cache<String>, clock: &TestClock) -> Cache<String> {
    match setup.kind {
        Kind::Memory | Kind::MemoryWithDirectory | Kind::MemoryWithEveryone => cache.clone(),
        _ => open(setup, clock),
    }
}

fn a_guard_is_committed_on_another_thread(setup: &Setup) {
    let clock = TestClock::new();
    let cache = open(setup, &clock);
    let (other, mut guard) = (peer(setup, &cache, &clock), guard(&cache));
    assert_eq!([tried(&cache), tried(&other)], ["busy"; 2]);
    guard.entry().tag("tag");
    let committed = std::thread::spawn(move || guard.commit("new".into()).unwrap());
    assert_eq!(committed.join().unwrap(), "new");
    assert_eq!((cache.peek("key").unwrap(), tried(&other)), ("new".into(), "new".into()));
    assert_eq!((cache.stats().misses, cache.stats().loads), (1, 1));
    cache.remove_by_tag("tag").unwrap();
    assert_eq!(cache.peek("key"), None);
}

fn a_write_beats_a_guard(setup: &Setup) {
    let clock = TestClock::new();
    let cache = open(setup, &clock);
    for write in ["remove", "expire", "tag", "clear", "set"] {
        let (writer, mut guard) = (peer(setup, &cache, &clock), guard(&cache));
        guard.entry().tag("tag");
        match write {
            "remove" => writer.remove("key"),
            "expire" => writer.expire("key"),
            "tag" => writer.remove_by_tag("tag"),
            "clear" => writer.clear(),
            _ => writer.set("key", "set".into()),
        }
        .unwrap();
        assert_eq!(guard.commit("late".into()).unwrap(), "late");
        let expected = if write == "set" { "set" } else { "miss" };
        assert_eq!([held(&cache), held(&writer)], [expected; 2], "after {write}");
    }
    assert_eq!(cache.stats().discarded_loads, 5);
}

fn a_dropped_guard_hands_over_to_one_waiter_and_is_no_failure(setup: &Setup) {
    let (cache, _clock) = aged(setup, TTL, Options::new().share_failures(TTL));
    let (first, (sender, lookups)) = (guard(&cache), mpsc::channel());
    std::thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(|| sender.send(cache.begin_load("key").unwrap()).unwrap());
        }
        eventually("all three wait", || cache.stats().waits == 3);
        drop(first);
        let next = || lookups.recv_timeout(PATIENCE).unwrap();
        let Lookup::Miss(mut second) = next() else { panic!("the drop started a pause") };
        assert_eq!(second.entry().previous().unwrap(), "old");
        second.commit("new".into()).unwrap();
        for lookup in [next(), next()] {
            assert!(matches!(&lookup, Lookup::Hit(value) if value == "new"), "{lookup:?}");
        }
    });
    assert_eq!(cache.stats().load_failures, 0);
}

fn a_reported_failure_gives_the_fallback_and_starts_the_pause(setup: &Setup) {
    let (cache, clock) = aged(setup, TTL, Options::new().retry_after(seconds(5)));
    assert_eq!(guard(&cache).fail(), Some(Answer::Stale("old".into())));
    assert_eq!(tried(&peer(setup, &cache, &clock)), "old");
    clock.advance(seconds(5));
    cache.remove("key").unwrap();
    assert_eq!(guard(&cache).fail(), None);
    assert_eq!(cache.stats().load_failures, 2);
}

fn a_guard_keeps_other_processes_out_until_its_holder_is_killed(setup: &Setup) {
    let holder = Child::spawn(&[&setup.to_string()], |parent| {
        let _guard = guard(&parent.argument(0).parse::<Setup>().unwrap().open());
        parent.say("holding");
        parent.hear();
    });
    holder.expect("holding");
    let cache = setup.open();
    assert_eq!(tried(&cache), "busy");
    holder.kill();
    eventually("the key is free", || tried(&cache) == "free");
}

#[test]
fn peek_never_reads_the_store() {
    let stage = Stage::new(Kind::Directory);
    let cache = stage.open();
    stage.open().set("key", "stored".into()).unwrap();
    assert_eq!((cache.peek("key"), cache.stats().misses), (None, 0));
    assert_eq!(cache.get("key").unwrap(), cache.peek("key"));
    stage.open().remove("key").unwrap();
    assert_eq!(cache.peek("key"), None);
}

#[test]
fn a_loader_that_asks_for_a_guard_on_its_own_key_is_told() {
    let stage = Stage::new(Kind::Directory);
    let cache = stage.builder::<u32>().build().unwrap();
    let loaded = cache.get_or_load("key", || cache.begin_load("key").map(|_| 1));
    assert_eq!(loaded.unwrap_err().into_inner().kind(), ErrorKind::Reentrant);
}

#[test]
fn a_value_is_dropped_under_no_lock_that_a_write_needs() {
    #[derive(Clone, serde::Serialize, serde::Deserialize)]
    struct SlowToDrop(
        u8,
        #[serde(skip)] Option<(mpsc::Sender<()>, crossbeam_channel::Receiver<()>)>,
    );

    impl Drop for SlowToDrop {
        fn drop(&mut self) {
            if let Some((entered, resume)) = &self.1 {
                entered.send(()).unwrap();
                resume.recv().ok();
            }
        }
    }

    let cache = Cache::builder("drops").capacity(1).build().unwrap();
    let ((enter, entered), (resume, resumed)) = (mpsc::channel(), crossbeam_channel::bounded(0));
    cache.set("key", SlowToDrop(1, Some((enter, resumed)))).unwrap();
    let (done, has_written) = mpsc::channel();
    std::thread::scope(|scope| {
        scope.spawn(|| cache.remove("key").unwrap());
        entered.recv_timeout(PATIENCE).expect("the value is dropped");
        scope.spawn(|| done.send(cache.set("key", SlowToDrop(2, None))).unwrap());
        let written = has_written.recv_timeout(PATIENCE);
        drop(resume);
        written.expect("the write does not wait for the drop").unwrap();
    });
}
