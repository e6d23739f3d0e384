//! Callers that stop waiting, and loads that go on without them.

use hostcache::OnWaitTimeout;

use super::gate::gated;
use super::*;
use crate::support::setups::per_setup;
use crate::support::{eventually, millis};

per_setup!(all:
    a_slow_load_yields_the_stale_value_and_finishes_in_the_background,
    a_late_failure_keeps_the_stale_value,
    the_soft_timeout_needs_a_fallback,
    a_caller_whose_fallback_is_removed_waits_on,
    the_hard_timeout_is_an_error_without_a_fallback,
    the_hard_timeout_yields_a_value_that_was_set_meanwhile,
    the_shorter_timeout_applies,
    a_load_within_its_time_answers_its_caller,
    a_panic_in_the_background_is_a_failure,
    a_caller_behind_a_foreground_load_gets_the_stale_value,
    an_impatient_thread_loads_for_itself,
    a_hung_background_load_is_replaced_once_the_wait_is_over,
);
per_setup!(shared: a_background_load_keeps_other_handles_from_loading);

const BRIEF: Duration = millis(10);

fn a_slow_load_yields_the_stale_value_and_finishes_in_the_background(setup: &Setup) {
    for limit in [BRIEF, Duration::ZERO] {
        let (cache, clock) = aged(setup, TTL, Options::new().soft_timeout(limit));
        let (gate, loader) = gated();
        assert_eq!(told(cache.fetch_detached("key", loader)), "stale old");
        gate.await_loader();
        clock.advance(seconds(60));
        assert_eq!(told(cache.fetch_detached("key", never)), "stale old");
        assert!(!cache.wait_for_background(BRIEF));
        gate.give("new");
        settle(&cache);
        // The lifetime counts from the end of the load.
        clock.advance(TTL - millis(1));
        assert_eq!(held(&cache), "new");
        assert_eq!((cache.stats().loads, cache.stats().load_timeouts), (2, 2));
        cache.remove("key").unwrap();
    }
}

fn a_late_failure_keeps_the_stale_value(setup: &Setup) {
    let (cache, _clock) = aged(setup, TTL, Options::new().soft_timeout(BRIEF));
    let (gate, loader) = gated();
    assert_eq!(told(cache.fetch_detached("key", loader)), "stale old");
    gate.fail();
    settle(&cache);
    assert_eq!(told(cache.fetch_detached("key", never)), "stale old");
    settle(&cache);
    assert_eq!((cache.stats().loads, cache.stats().load_failures), (2, 1));
}

fn the_soft_timeout_needs_a_fallback(setup: &Setup) {
    let cache = builder(setup, &TestClock::new()).soft_timeout(Duration::ZERO).build().unwrap();
    let caller = std::thread::current().id();
    let result = cache.fetch_detached("key", move |entry| {
        assert_eq!(std::thread::current().id(), caller);
        gives("new")(entry)
    });
    assert_eq!(told(result), "new");
}

fn a_caller_whose_fallback_is_removed_waits_on(setup: &Setup) {
    let (cache, _clock) = aged(setup, TTL, Options::new().soft_timeout(millis(100)));
    let (gate, loader) = gated();
    std::thread::scope(|scope| {
        let caller = scope.spawn(|| told(cache.fetch_detached("key", loader)));
        gate.await_loader();
        cache.remove("key").unwrap();
        assert!(!cache.wait_for_background(millis(200)));
        gate.give("late");
        // On a slow machine, the time-out may have come before the removal.
        let answer = caller.join().unwrap();
        assert_eq!(answer, if cache.stats().load_timeouts == 0 { "late" } else { "stale old" });
    });
    settle(&cache);
    assert_eq!(held(&cache), "miss");
}

fn the_hard_timeout_is_an_error_without_a_fallback(setup: &Setup) {
    let cache = builder(setup, &TestClock::new()).hard_timeout(BRIEF).build().unwrap();
    let (gate, loader) = gated();
    assert_eq!(told(cache.fetch_detached("key", loader)), "Timeout");
    assert_eq!(told(cache.fetch_detached("key", never)), "Timeout");
    gate.give("new");
    settle(&cache);
    assert_eq!((held(&cache).as_str(), cache.stats().loads), ("new", 1));
}

fn the_hard_timeout_yields_a_value_that_was_set_meanwhile(setup: &Setup) {
    let cache = setup.builder_at(&TestClock::new()).build().unwrap();
    let mut limit = BRIEF;
    // Tries again with more time if the write did not come before the time-out.
    eventually("a caller gets the value that was set", || {
        cache.remove("key").unwrap();
        limit = (limit * 2).min(seconds(2));
        let ((gate, loader), writer) = (gated(), cache.clone());
        let result =
            cache.with(Options::new().hard_timeout(limit)).fetch_detached("key", move |it| {
                writer.set("key", "set".into()).unwrap();
                loader(it)
            });
        gate.give("late");
        settle(&cache);
        told(result) == "set"
    });
}

fn the_shorter_timeout_applies(setup: &Setup) {
    for (soft, hard) in [(BRIEF, Duration::MAX), (Duration::MAX, BRIEF)] {
        let (cache, _clock) =
            aged(setup, TTL, Options::new().soft_timeout(soft).hard_timeout(hard));
        let (gate, loader) = gated();
        assert_eq!(told(cache.fetch_detached("key", loader)), "stale old");
        gate.give("new");
        settle(&cache);
        assert_eq!(held(&cache), "new");
        cache.remove("key").unwrap();
    }
}

fn a_load_within_its_time_answers_its_caller(setup: &Setup) {
    let (cache, _clock) = aged(setup, TTL, Options::new().hard_timeout(PATIENCE));
    assert_eq!(told(cache.fetch_detached("key", gives("new"))), "new");
    assert_eq!(told(cache.fetch_detached("other", fails)), "down");
    assert_eq!(cache.stats().load_timeouts, 0);
}

fn a_panic_in_the_background_is_a_failure(setup: &Setup) {
    let (cache, _clock) = aged(setup, TTL, Options::new().hard_timeout(PATIENCE));
    assert_eq!(told(cache.fetch_detached("key", panics)), "stale old");
    assert_eq!(told(cache.fetch_detached("other", panics)), "LoadFailed");
    assert_eq!(told(cache.fetch_detached("other", gives("new"))), "new");
    assert_eq!(cache.stats().load_failures, 2);
}

fn a_caller_behind_a_foreground_load_gets_the_stale_value(setup: &Setup) {
    let (cache, _clock) = aged(setup, TTL, Options::new());
    let (gate, loader) = gated();
    std::thread::scope(|scope| {
        let holder = scope.spawn(|| told(cache.fetch("key", loader)));
        gate.await_loader();
        let strict = cache.with(Options::new().wait(BRIEF).on_wait_timeout(OnWaitTimeout::Fail));
        assert_eq!(told(strict.fetch("key", never)), "stale old");
        let soft = cache.with(Options::new().soft_timeout(BRIEF));
        assert_eq!(told(soft.fetch_detached("key", never)), "stale old");
        gate.give("new");
        assert_eq!(holder.join().unwrap(), "new");
    });
    settle(&cache);
    assert_eq!((held(&cache).as_str(), cache.stats().loads), ("new", 2));
}

fn an_impatient_thread_loads_for_itself(setup: &Setup) {
    let cache = builder(setup, &TestClock::new()).hard_timeout(BRIEF).build().unwrap();
    let (gate, loader) = gated();
    assert_eq!(told(cache.fetch_detached("key", loader)), "Timeout");
    gate.await_loader();
    assert_eq!(told(cache.with(Options::new().wait(BRIEF)).fetch("key", gives("first"))), "first");
    gate.give("second");
    settle(&cache);
    assert_eq!(held(&cache), "first");
}

fn a_hung_background_load_is_replaced_once_the_wait_is_over(setup: &Setup) {
    let cache = builder(setup, &TestClock::new()).hard_timeout(BRIEF).wait(BRIEF).build().unwrap();
    let (gate, loader) = gated();
    assert_eq!(told(cache.fetch_detached("key", loader)), "Timeout");
    gate.await_loader();
    eventually("another load runs", || told(cache.fetch_detached("key", gives("new"))) == "new");
    gate.give("late");
    settle(&cache);
    assert_eq!(held(&cache), "new");
}

fn a_background_load_keeps_other_handles_from_loading(setup: &Setup) {
    let (cache, clock) = aged(setup, TTL, Options::new().soft_timeout(BRIEF));
    let peer = builder(setup, &clock).soft_timeout(BRIEF).build().unwrap();
    let (gate, loader) = gated();
    assert_eq!(told(cache.fetch_detached("key", loader)), "stale old");
    gate.await_loader();
    assert_eq!(told(peer.fetch_detached("key", never)), "stale old");
    gate.give("new");
    settle(&cache);
    settle(&peer);
    assert_eq!((held(&peer).as_str(), peer.stats().loads), ("new", 0));
}
