//! The threads that run loads in the background.

use std::cell::Cell;
use std::convert::Infallible;
use std::sync::mpsc;

use super::gate::gated;
use super::*;

fn impatient(threads: usize) -> Cache<String> {
    Cache::builder("slow").background_threads(threads).hard_timeout(Duration::ZERO).build().unwrap()
}

#[test]
fn a_full_queue_refuses_loads_and_then_drains() {
    let cache = impatient(1);
    let (gate, loader) = gated();
    assert_eq!(told(cache.fetch_detached("first", loader)), "Timeout");
    gate.await_loader();
    for key in 0..1024 {
        assert_eq!(told(cache.fetch_detached(&key.to_string(), gives("queued"))), "Timeout");
    }
    assert_eq!(told(cache.fetch_detached("key", never)), "Unavailable");
    assert_eq!((cache.stats().loads, cache.stats().background_refusals), (1, 1));
    gate.give("first");
    settle(&cache);
    assert_eq!(cache.stats().loads, 1025);
    let patient = cache.with(Options::new().hard_timeout(PATIENCE));
    assert_eq!(told(patient.fetch_detached("key", gives("new"))), "new");
}

/// A value that lets a test act while the cache is reading it.
#[derive(Debug, PartialEq, serde::Serialize, serde::Deserialize)]
struct Watched(u8);

thread_local! {
    static ON_NEXT_CLONE: Cell<Option<Box<dyn FnOnce()>>> = const { Cell::new(None) };
}

impl Clone for Watched {
    fn clone(&self) -> Self {
        ON_NEXT_CLONE.take().into_iter().for_each(|act| act());
        Self(self.0)
    }
}

#[test]
fn a_caller_whose_fallback_is_removed_does_not_wait_for_a_busy_thread() {
    let clock = TestClock::new();
    let cache = Cache::builder("slow").clock(&clock).ttl(TTL).stale_if_error(STALE_WINDOW);
    let cache = cache.soft_timeout(Duration::ZERO).background_threads(1).build().unwrap();
    cache.set_many([("first", Watched(0)), ("second", Watched(0))]).unwrap();
    clock.advance(TTL);
    let (give, given) = mpsc::channel();
    let first = cache.fetch_detached("first", move |_| given.recv_timeout(PATIENCE));
    assert_eq!(first.unwrap(), Answer::Stale(Watched(0)));

    let writer = cache.clone();
    let remove = move || writer.remove("second").unwrap();
    ON_NEXT_CLONE.set(Some(Box::new(|| std::thread::spawn(remove).join().unwrap())));
    let second = cache.fetch_detached("second", |_| Ok::<_, Infallible>(Watched(2)));
    assert_eq!(second.unwrap(), Answer::Fresh(Watched(2)));

    give.send(Watched(1)).expect("the first load is still running");
    assert!(cache.wait_for_background(PATIENCE));
    assert_eq!(cache.get("first").unwrap(), Some(Watched(1)));
}

#[test]
fn a_load_finishes_after_its_cache_is_dropped() {
    let stage = crate::support::setups::Stage::new(crate::support::setups::Kind::Directory);
    let (cache, clock) = aged(&stage, TTL, Options::new().soft_timeout(Duration::ZERO));
    let (gate, loader) = gated();
    assert_eq!(told(cache.fetch_detached("key", loader)), "stale old");
    gate.await_loader();
    drop(cache);
    gate.give("new");
    assert_eq!(told(open(&stage, &clock).fetch("key", never)), "new");
}

#[cfg(target_os = "linux")]
#[test]
fn threads_start_on_demand_up_to_the_limit_and_end_with_their_work() {
    crate::support::Child::spawn(&[], |_| {
        let threads = || std::fs::read_dir("/proc/self/task").unwrap().count();
        let before = threads();
        let cache = impatient(3);
        settle(&cache);
        assert_eq!(threads(), before);
        let start = |key: usize| {
            let (gate, loader) = gated();
            assert_eq!(told(cache.fetch_detached(&key.to_string(), loader)), "Timeout");
            assert_eq!(threads(), before + key.min(3));
            gate
        };
        let gates: Vec<_> = (1..=10).map(start).collect();
        gates.iter().for_each(|gate| gate.give("value"));
        settle(&cache);
        assert_eq!(cache.stats().loads, 10);
        crate::support::eventually("the threads end", || threads() == before);
    })
    .finish();
}
