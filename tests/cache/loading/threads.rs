//! The threads that run loads in the background.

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

#[test]
fn a_caller_whose_fallback_is_removed_does_not_wait_for_a_busy_thread() {
    let clock = TestClock::new();
    let cache = Cache::builder("slow").clock(&clock).ttl(TTL).stale_if_error(STALE_WINDOW);
    let cache = cache.background_threads(1).build().unwrap();
    let (gate, loader) = gated();
    let hurried = cache.with(Options::new().hard_timeout(Duration::ZERO));
    assert_eq!(told(hurried.fetch_detached("first", loader)), "Timeout");
    gate.await_loader();
    let soft = cache.with(Options::new().soft_timeout(crate::support::millis(200)));
    // Tries again unless the removal came while the call was waiting.
    let mut keys = (0..).map(|key: u32| key.to_string());
    crate::support::eventually("the caller loads for itself", || {
        let key = keys.next().unwrap();
        cache.set(&key, "old".into()).unwrap();
        clock.advance(TTL);
        let misses = cache.stats().misses;
        std::thread::scope(|scope| {
            let caller = scope.spawn(|| told(soft.fetch_detached(&key, gives("new"))));
            crate::support::eventually("the caller has looked", || cache.stats().misses > misses);
            cache.remove(&key).unwrap();
            caller.join().unwrap() == "new"
        })
    });
    gate.give("first");
    settle(&cache);
    assert_eq!(cache.get("first").unwrap().as_deref(), Some("first"));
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
