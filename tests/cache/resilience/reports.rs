//! `stats` and `events`.

use std::thread;

use hostcache::EventKind::*;
use hostcache::{Notification, TestClock};

use super::parts::Rig;
use super::*;
use crate::support::seconds;
use crate::support::setups::{Setup, per_setup};

per_setup!(all: each_call_is_told_and_counted_once);
per_setup!(shared: a_value_from_the_store_is_one_hit_there_and_then_in_memory);

fn each_call_is_told_and_counted_once(setup: &Setup) {
    let clock = TestClock::new();
    let cache = setup.builder_at(&clock).ttl(seconds(10)).stale_if_error(seconds(100));
    let cache = cache.build().unwrap();
    let events = cache.events();
    let told = |key| -> Vec<_> {
        events.try_iter().inspect(|it| assert_eq!(it.key(), key)).map(|it| it.kind()).collect()
    };
    cache.get_or_load("key", || ok("value")).unwrap();
    assert_eq!(told(Some("key")), [Miss, Load]);
    cache.get_or_load("key", never).unwrap();
    assert_eq!(told(None), []);
    clock.advance(seconds(10));
    cache.get_or_load("key", fail).unwrap();
    assert_eq!(told(Some("key")), [Miss, Load, LoadFailure, StaleAnswer]);
    set(&cache, "key", "value");
    cache.expire("key").unwrap();
    (0..2).for_each(|_| cache.remove("key").unwrap());
    read(&cache, "key");
    assert_eq!(told(Some("key")), [Set, Expire, Remove, Remove, Miss]);
    cache.remove_by_tag("x").unwrap();
    assert_eq!(told(Some("x")), [RemoveByTag]);
    cache.clear().unwrap();
    assert_eq!(told(None), [Clear]);
    let it = cache.stats();
    assert_eq!([it.l1_hits, it.misses, it.loads, it.load_failures], [1, 3, 2, 1]);
    assert_eq!([it.stale_answers, it.sets, it.expirations, it.removals], [1, 1, 1, 2]);
    assert_eq!([it.tag_removals, it.clears, it.store_errors], [1, 1, 0]);
}

fn a_value_from_the_store_is_one_hit_there_and_then_in_memory(setup: &Setup) {
    setup.open().get_or_load("key", || ok("value")).unwrap();
    let cache = setup.open();
    (0..3).for_each(|_| assert_eq!(read(&cache, "key"), "value"));
    let it = cache.stats();
    assert_eq!([it.l2_hits, it.l1_hits, it.misses, it.l1_entries], [1, 2, 0, 1]);
}

#[test]
fn hits_of_threads_that_have_ended_still_count() {
    let cache = Cache::builder("hits").build().unwrap();
    set(&cache, "key", "value");
    for _ in 0..3 {
        thread::scope(|scope| {
            (0..4).for_each(|_| _ = scope.spawn(|| (0..100).for_each(|_| _ = read(&cache, "key"))));
        });
    }
    assert_eq!(cache.stats().l1_hits, 1200);
}

#[test]
fn a_slow_or_departed_listener_holds_up_nobody() {
    let cache = Cache::builder("events").build().unwrap();
    let slow = cache.events();
    drop(cache.events());
    (0..1030).for_each(|_| set(&cache, "key", "value"));
    assert_eq!((slow.len(), cache.stats().dropped_events, cache.stats().sets), (1024, 6, 1030));
}

#[test]
fn every_eviction_is_counted() {
    let cache = Cache::builder("small").capacity(10).build().unwrap();
    numbered(100).iter().for_each(|key| set(&cache, key, "value"));
    let stats = cache.stats();
    assert!(stats.l1_entries <= 10);
    assert_eq!(stats.l1_entries + stats.evictions, 100);
}

#[test]
fn an_outage_is_told_with_its_errors() {
    let rig = Rig::new();
    let cache = rig.flaky().build().unwrap();
    let events = cache.events();
    rig.store.switch.cut();
    read(&cache, "key");
    cache.remove("key").unwrap_err();
    let told: Vec<_> = events.try_iter().map(|it| (it.kind(), it.error().is_some())).collect();
    let expected =
        [(BreakerOpened, true), (StoreError, true), (Miss, false), (InvalidationQueued, true)];
    assert_eq!(told, expected);
}

#[test]
fn a_gap_is_counted_and_reveals_a_clear_that_went_unheard() {
    let rig = Rig::new();
    let backplane = rig.flaky_backplane();
    let cache = rig.sound().backplane(backplane.clone()).build().unwrap();
    set(&cache, "key", "old");
    rig.sound().build().unwrap().clear().unwrap();
    assert_eq!(read(&cache, "key"), "old");
    backplane.notifier().send(Notification::Gap);
    assert_eq!((read(&cache, "key"), cache.stats().gaps), ("miss".into(), 1));
}
