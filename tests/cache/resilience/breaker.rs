//! A failing store or backplane is left alone for a while.

use std::time::Duration;

use hostcache::{ErrorKind, Outcome};

use super::parts::Rig;
use super::*;
use crate::support::{PATIENCE, seconds};

/// Only the test clock can end it.
const PAUSE: Duration = seconds(1000);

#[test]
fn a_failed_store_is_skipped_for_the_pause_and_then_tried_once() {
    let rig = Rig::new();
    let cache = rig.flaky().circuit_breaker(PAUSE).ttl(Duration::MAX).build().unwrap();
    let switch = &rig.store.switch;
    set(&cache, "warm", "value");
    set(&rig.sound().ttl(Duration::MAX).build().unwrap(), "cold", "value");
    switch.cut();
    switch.take_calls();
    for round in ["first", "second"] {
        for key in numbered(10).iter().map(|key| format!("{round} {key}")) {
            assert_eq!(cache.get_or_load(&key, || ok("loaded")).unwrap(), "loaded");
            assert_eq!(cache.get_or_load(&key, never).unwrap(), "loaded");
        }
        assert_eq!(read(&cache, "warm"), "value");
        assert_eq!(switch.take_calls(), 1, "{round}");
        rig.clock.advance(PAUSE);
    }
    assert_eq!(read(&cache, "cold"), "miss");
    switch.mend();
    rig.clock.advance(PAUSE - seconds(1));
    assert_eq!(read(&cache, "cold"), "miss");
    rig.clock.advance(seconds(1));
    assert_eq!(read(&cache, "cold"), "value");
    set(&cache, "warm", "newer");
    assert_eq!(cache.stats().breaker_openings, 1);
}

#[test]
fn a_write_fails_at_once_while_the_store_is_skipped_and_says_why() {
    let rig = Rig::new();
    let cache = rig.flaky().circuit_breaker(PAUSE).build().unwrap();
    rig.store.switch.cut();
    read(&cache, "key");
    let error = cache.remove("key").unwrap_err();
    assert_eq!((error.kind(), error.outcome()), (ErrorKind::Unavailable, Outcome::NotApplied));
    assert!(error.to_string().contains("skipped"), "{error}");
    assert_eq!(rig.store.switch.take_calls(), 1);
}

#[test]
fn a_pause_of_zero_skips_nothing() {
    let rig = Rig::new();
    let cache = rig.flaky().circuit_breaker(Duration::ZERO).build().unwrap();
    rig.store.switch.cut();
    assert_eq!(["a", "b", "c"].map(|key| read(&cache, key)), ["miss"; 3]);
    assert_eq!((rig.store.switch.take_calls(), cache.stats().breaker_openings), (3, 0));
}

#[test]
fn a_store_that_fails_during_a_load_costs_one_call_and_leaves_the_key_free() {
    let rig = Rig::new();
    let cache = rig.flaky().circuit_breaker(PAUSE).build().unwrap();
    let loader = || {
        rig.store.switch.cut();
        rig.store.switch.take_calls();
        ok("value")
    };
    assert_eq!(cache.get_or_load("key", loader).unwrap(), "value");
    assert_eq!(rig.store.switch.take_calls(), 1);
    rig.store.switch.mend();
    rig.clock.advance(PAUSE);
    cache.get_or_load("key", || ok("again")).unwrap();
    assert_eq!((rig.stored("key"), cache.stats().waits), ("again".into(), 0));
}

#[test]
fn a_failed_backplane_is_skipped_until_its_link_comes_back() {
    let rig = Rig::new();
    let backplane = rig.flaky_backplane();
    let cache = rig.sound().backplane(backplane.clone()).circuit_breaker(PAUSE).build().unwrap();
    backplane.switch.cut();
    numbered(5).iter().for_each(|key| assert!(cache.remove(key).is_err()));
    assert_eq!(backplane.switch.take_calls(), 1);
    backplane.notifier().interrupt();
    backplane.switch.mend();
    backplane.notifier().resume();
    assert!(cache.wait_for_background(PATIENCE));
    assert_eq!(backplane.switch.take_calls(), 5);
}
