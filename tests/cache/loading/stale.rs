//! Stale values in place of errors, and the pauses after a failure.

use super::gate::gated;
use super::*;
use crate::support::setups::per_setup;
use crate::support::{eventually, millis};

per_setup!(all:
    a_failure_is_covered_and_the_source_is_left_alone_for_a_while,
    the_pause_does_not_extend_the_stale_window,
    a_call_that_refuses_stale_values_gets_the_error_or_a_new_value,
    a_stale_read_starts_no_pause,
    expire_keeps_the_fallback_and_ends_the_pause,
    the_stale_window_counts_from_expire_whatever_the_lifetime,
    remove_and_clear_end_the_fallback_even_during_the_failing_load,
    a_value_stored_without_a_stale_window_is_no_fallback,
    a_short_stale_window_does_not_shorten_freshness,
    each_waiter_tries_for_itself_unless_failures_are_shared,
    a_write_ends_a_shared_failure,
);
per_setup!(shared:
    the_pause_and_the_fallback_reach_other_handles,
    the_fallback_is_the_latest_stored_value,
);

fn a_failure_is_covered_and_the_source_is_left_alone_for_a_while(setup: &Setup) {
    let (cache, clock) = aged(setup, TTL, Options::new());
    assert_eq!(told(cache.fetch("key", fails)), "stale old");
    clock.advance(seconds(30) - millis(1));
    assert_eq!(told(cache.fetch("key", never)), "stale old");
    assert_eq!(cache.get_or_load_with("key", never).unwrap(), "old");
    assert_eq!(cache.get("key").unwrap(), None);
    clock.advance(millis(1));
    assert_eq!(told(cache.fetch("key", gives("new"))), "new");
    assert_eq!((cache.stats().load_failures, cache.stats().stale_answers), (1, 3));
}

fn the_pause_does_not_extend_the_stale_window(setup: &Setup) {
    let (cache, clock) = aged(setup, STALE_WINDOW, Options::new().retry_after(TTL * 2));
    assert_eq!(told(cache.fetch("key", fails)), "stale old");
    clock.advance(TTL);
    assert_eq!([told(cache.fetch("key", fails)), held(&cache)], ["down", "miss"]);
}

fn a_call_that_refuses_stale_values_gets_the_error_or_a_new_value(setup: &Setup) {
    let (cache, _clock) = aged(setup, TTL, Options::new());
    let strict = cache.with(Options::new().stale_if_error(Duration::ZERO));
    assert_eq!(told(strict.fetch("key", fails)), "down");
    assert_eq!(told(cache.fetch("key", fails)), "stale old");
    assert_eq!(told(strict.fetch("key", gives("new"))), "new");
    assert_eq!(told(cache.fetch("key", never)), "new");
}

fn a_stale_read_starts_no_pause(setup: &Setup) {
    let (cache, _clock) = aged(setup, TTL, Options::new());
    assert_eq!(cache.get("key").unwrap(), None);
    let answer = cache.get_stale("key").unwrap().unwrap();
    assert!(answer.is_stale());
    assert_eq!(answer.into_value(), "old");
    assert!(!cache.fetch("key", gives("new")).unwrap().is_stale());
    assert_eq!(held(&cache), "new");
}

fn expire_keeps_the_fallback_and_ends_the_pause(setup: &Setup) {
    let (cache, _clock) = aged(setup, Duration::ZERO, Options::new());
    cache.expire("key").unwrap();
    assert_eq!(cache.get("key").unwrap(), None);
    assert_eq!(told(cache.fetch("key", fails)), "stale old");
    cache.expire("key").unwrap();
    assert_eq!(told(cache.fetch("key", gives("new"))), "new");
}

fn the_stale_window_counts_from_expire_whatever_the_lifetime(setup: &Setup) {
    for lifetime in [TTL, Duration::MAX] {
        let (cache, clock) = aged(setup, seconds(1), Options::new().ttl(lifetime));
        cache.expire("key").unwrap();
        clock.advance(STALE_WINDOW - millis(1));
        assert_eq!(held(&cache), "stale old");
        clock.advance(millis(1));
        assert_eq!(told(cache.fetch("key", fails)), "down", "{lifetime:?}");
        cache.remove("key").unwrap();
    }
}

fn remove_and_clear_end_the_fallback_even_during_the_failing_load(setup: &Setup) {
    let removals: [fn(&Cache<String>) -> _; 3] =
        [|it| it.remove("key"), Cache::clear, |it| it.remove_by_tag("tag")];
    for remove in removals {
        let (cache, _clock) = aged(setup, TTL, Options::new().tag("tag"));
        let result = cache.fetch("key", |entry| {
            remove(&cache).unwrap();
            fails(entry)
        });
        assert_eq!([told(result), held(&cache)], ["down", "miss"]);
        assert_eq!(told(cache.fetch("key", fails)), "down");
    }
}

fn a_value_stored_without_a_stale_window_is_no_fallback(setup: &Setup) {
    let (plain, _clock) = aged(setup, TTL, Options::new().stale_if_error(Duration::ZERO));
    let cache = plain.with(Options::new().stale_if_error(STALE_WINDOW));
    assert_eq!([told(cache.fetch("key", fails)), held(&cache)], ["down", "miss"]);
}

fn a_short_stale_window_does_not_shorten_freshness(setup: &Setup) {
    let (cache, _clock) = aged(setup, TTL - millis(1), Options::new().stale_if_error(seconds(1)));
    assert_eq!(told(cache.fetch("key", never)), "old");
}

fn each_waiter_tries_for_itself_unless_failures_are_shared(setup: &Setup) {
    for (window, outcome, loads) in [(0, "down", 5), (60, "LoadFailed", 1)] {
        let cache =
            builder(setup, &TestClock::new()).share_failures(seconds(window)).build().unwrap();
        let (gate, loader) = gated();
        std::thread::scope(|scope| {
            let first = scope.spawn(|| told(cache.fetch("key", loader)));
            gate.await_loader();
            let waiters = [(); 4].map(|()| scope.spawn(|| told(cache.fetch("key", fails))));
            eventually("all wait", || cache.stats().waits == 4);
            gate.fail();
            assert_eq!(first.join().unwrap(), "down");
            assert_eq!(waiters.map(|waiter| waiter.join().unwrap()), [outcome; 4]);
        });
        assert_eq!(cache.stats().loads, loads);
    }
}

fn a_write_ends_a_shared_failure(setup: &Setup) {
    let cache = builder(setup, &TestClock::new()).share_failures(seconds(60)).build().unwrap();
    for end in [Cache::remove, Cache::expire] {
        assert_eq!(told(cache.fetch("key", fails)), "down");
        assert_eq!([told(cache.fetch("key", never)), held(&cache)], ["LoadFailed", "miss"]);
        end(&cache, "key").unwrap();
    }
    assert_eq!(told(cache.fetch("key", gives("new"))), "new");
}

fn the_pause_and_the_fallback_reach_other_handles(setup: &Setup) {
    let (cache, clock) = aged(setup, Duration::ZERO, Options::new().retry_after(seconds(7)));
    let peer = open(setup, &clock);
    assert_eq!(held(&peer), "old");
    cache.expire("key").unwrap();
    setup.expect_visible("the expiry", || held(&peer) == "stale old");
    assert_eq!(told(cache.fetch("key", fails)), "stale old");
    assert_eq!(told(peer.fetch("key", never)), "stale old");
    assert_eq!(told(open(setup, &clock).fetch("key", never)), "stale old");
    clock.advance(seconds(7));
    assert_eq!(told(peer.fetch("key", gives("new"))), "new");
    assert_eq!(told(cache.fetch("key", never)), "new");
}

fn the_fallback_is_the_latest_stored_value(setup: &Setup) {
    let (cache, clock) = aged(setup, TTL, Options::new());
    assert_eq!(told(open(setup, &clock).fetch("key", gives("new"))), "new");
    clock.advance(TTL);
    assert_eq!(told(cache.fetch("key", fails)), "stale new");
}
