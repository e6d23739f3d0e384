//! Reloading a value before it expires.

use super::gate::gated;
use super::*;
use crate::support::setups::per_setup;
use crate::support::{eventually, millis};

per_setup!(all:
    many_hits_near_expiry_start_one_refresh_and_wait_for_none,
    callers_wait_for_a_refresh_that_outlasts_the_value,
    a_failed_refresh_is_not_retried_before_expiry,
    only_fetch_detached_refreshes,
    a_lead_of_zero_or_the_whole_lifetime_is_off,
    a_refresh_stores_its_callers_tags_and_its_loaders_lifetime,
    reads_of_a_sliding_value_do_not_defeat_its_refresh,
);

const LEAD: Duration = seconds(20);

fn due(setup: &Setup) -> (Cache<String>, TestClock) {
    aged(setup, TTL - LEAD, Options::new().refresh_ahead(LEAD))
}

#[track_caller]
fn expect_no_refresh(cache: &Cache<String>) {
    let loads = cache.stats().loads;
    assert_eq!(told(cache.fetch_detached("key", never)), "old");
    settle(cache);
    assert_eq!(cache.stats().loads, loads);
}

fn many_hits_near_expiry_start_one_refresh_and_wait_for_none(setup: &Setup) {
    let (cache, clock) = aged(setup, TTL - LEAD - millis(1), Options::new().refresh_ahead(LEAD));
    expect_no_refresh(&cache);
    clock.advance(millis(1));
    let (gate, loader) = gated();
    assert_eq!(told(cache.fetch_detached("key", loader)), "old");
    let hit = || (0..250).for_each(|_| assert_eq!(told(cache.fetch_detached("key", never)), "old"));
    std::thread::scope(|scope| (0..4).for_each(|_| _ = scope.spawn(hit)));
    gate.give("new");
    settle(&cache);
    assert_eq!((held(&cache).as_str(), cache.stats().refreshes), ("new", 1));
}

fn callers_wait_for_a_refresh_that_outlasts_the_value(setup: &Setup) {
    for delay in [LEAD, LEAD + STALE_WINDOW] {
        let (cache, clock) = due(setup);
        let (gate, loader) = gated();
        assert_eq!(told(cache.fetch_detached("key", loader)), "old");
        gate.await_loader();
        clock.advance(delay);
        std::thread::scope(|scope| {
            let waiter = scope.spawn(|| told(cache.fetch_detached("key", gives("second"))));
            eventually("the caller waits", || cache.stats().waits == 1);
            gate.give("new");
            assert_eq!(waiter.join().unwrap(), "new", "after {delay:?}");
        });
        settle(&cache);
        cache.remove("key").unwrap();
    }
}

fn a_failed_refresh_is_not_retried_before_expiry(setup: &Setup) {
    for loader in [fails, panics] {
        let (cache, clock) = due(setup);
        assert_eq!(told(cache.fetch_detached("key", loader)), "old");
        settle(&cache);
        assert_eq!(cache.stats().load_failures, 1);
        clock.advance(LEAD - millis(1));
        expect_no_refresh(&cache);
        clock.advance(millis(1));
        assert_eq!(told(cache.fetch_detached("key", gives("new"))), "new");
        cache.remove("key").unwrap();
    }
}

fn only_fetch_detached_refreshes(setup: &Setup) {
    let (cache, _clock) = due(setup);
    assert_eq!(cache.get("key").unwrap().unwrap(), "old");
    assert_eq!([held(&cache), told(cache.fetch("key", never))], ["old"; 2]);
    settle(&cache);
    assert_eq!(cache.stats().loads, 1);
}

fn a_lead_of_zero_or_the_whole_lifetime_is_off(setup: &Setup) {
    for lead in [Duration::ZERO, TTL, Duration::MAX] {
        let (cache, _clock) = aged(setup, TTL - millis(1), Options::new().refresh_ahead(lead));
        expect_no_refresh(&cache);
        cache.remove("key").unwrap();
    }
}

fn a_refresh_stores_its_callers_tags_and_its_loaders_lifetime(setup: &Setup) {
    let (cache, clock) = due(setup);
    let result = cache.with(Options::new().tag("tag")).fetch_detached("key", |entry| {
        entry.fresh_for(TTL * 2);
        gives("new")(entry)
    });
    assert_eq!(told(result), "old");
    settle(&cache);
    clock.advance(TTL * 2 - millis(1));
    assert_eq!(held(&cache), "new");
    cache.remove_by_tag("tag").unwrap();
    assert_eq!(held(&cache), "miss");
}

fn reads_of_a_sliding_value_do_not_defeat_its_refresh(setup: &Setup) {
    let options = Options::new().sliding(seconds(40)).refresh_ahead(seconds(70));
    let (cache, clock) = aged(setup, seconds(30), options);
    expect_no_refresh(&cache);
    clock.advance(seconds(30));
    let (gate, loader) = gated();
    assert_eq!(told(cache.fetch_detached("key", loader)), "old");
    gate.await_loader();
    clock.advance(seconds(10));
    assert_eq!(held(&cache), "old");
    gate.give("new");
    settle(&cache);
    assert_eq!(held(&cache), "new");
}
