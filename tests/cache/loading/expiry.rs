//! Jitter, sliding expiry, and the lifetime of copies in memory.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use hostcache::{Expiry, Store};

use super::*;
use crate::support::setups::per_setup;
use crate::support::{MemoryStore, millis};

per_setup!(all: jitter_spreads_expiry_within_its_limit, a_lifetime_of_zero_removes_the_key);
per_setup!(shared:
    handles_agree_on_a_jittered_expiry,
    memory_ttl_sends_reads_to_the_store_and_not_to_the_loader,
    hits_keep_a_sliding_value_alive_but_not_past_its_ttl,
);

fn jittered(setup: &Setup) -> (Cache<String>, TestClock) {
    let clock = TestClock::new();
    let cache = builder(setup, &clock).jitter(seconds(100)).build().unwrap();
    (0..40).for_each(|key| cache.set(&key.to_string(), String::new()).unwrap());
    (cache, clock)
}

fn fresh_keys(cache: &Cache<String>) -> Vec<u8> {
    (0..40).filter(|key: &u8| cache.get(&key.to_string()).unwrap().is_some()).collect()
}

fn jitter_spreads_expiry_within_its_limit(setup: &Setup) {
    let (cache, clock) = jittered(setup);
    clock.advance(TTL - millis(1));
    assert_eq!(fresh_keys(&cache).len(), 40);
    clock.advance(seconds(50));
    // By chance, this fails once in 2^39 runs.
    assert!((1..40).contains(&fresh_keys(&cache).len()));
    clock.advance(seconds(50) + millis(1));
    assert_eq!(fresh_keys(&cache).len(), 0);
}

fn handles_agree_on_a_jittered_expiry(setup: &Setup) {
    let (cache, clock) = jittered(setup);
    clock.advance(TTL + seconds(50));
    assert_eq!(fresh_keys(&cache), fresh_keys(&open(setup, &clock)));
}

fn a_lifetime_of_zero_removes_the_key(setup: &Setup) {
    let (cache, _clock) =
        aged(setup, Duration::ZERO, Options::new().stale_if_error(Duration::ZERO));
    cache.with(Options::new().ttl(Duration::ZERO).jitter(TTL)).set("key", "new".into()).unwrap();
    assert_eq!(held(&cache), "miss");
}

fn memory_ttl_sends_reads_to_the_store_and_not_to_the_loader(setup: &Setup) {
    let (_writer, clock) = aged(setup, Duration::ZERO, Options::new());
    let cache = builder(setup, &clock).memory_ttl(seconds(1)).build().unwrap();
    for (step, store_hits) in [(0, 1), (999, 1), (1, 2), (999, 2)] {
        clock.advance(millis(step));
        assert_eq!(told(cache.fetch("key", never)), "old");
        assert_eq!(cache.stats().l2_hits, store_hits);
    }
    clock.advance(TTL);
    assert_eq!(held(&cache), "stale old");
}

fn hits_keep_a_sliding_value_alive_but_not_past_its_ttl(setup: &Setup) {
    let (cache, clock) = aged(setup, Duration::ZERO, Options::new().sliding(seconds(10)));
    for _ in 0..11 {
        clock.advance(seconds(9));
        assert_eq!(held(&cache), "old");
    }
    assert_eq!(held(&open(setup, &clock)), "old");
    clock.advance(seconds(1));
    assert_eq!(held(&cache), "stale old");
}

struct CountingStore(MemoryStore, Arc<AtomicUsize>);

impl Store for CountingStore {
    fn get(&self, key: &str) -> hostcache::Result<Option<Vec<u8>>> {
        self.0.get(key)
    }

    fn set(&self, key: &str, value: &[u8], expiry: Expiry) -> hostcache::Result<()> {
        self.1.fetch_add(1, Ordering::SeqCst);
        self.0.set(key, value, expiry)
    }

    fn remove(&self, key: &str) -> hostcache::Result<()> {
        self.0.remove(key)
    }
}

#[test]
fn a_window_of_hits_on_a_sliding_value_costs_sixteen_writes() {
    let (clock, writes) = (TestClock::new(), Arc::new(AtomicUsize::new(0)));
    let store = CountingStore(MemoryStore::with_clock(&clock), writes.clone());
    let cache = Cache::builder("sessions").clock(&clock).store(store).sliding(seconds(16));
    let cache = cache.build().unwrap();
    cache.set("key", "old".to_owned()).unwrap();
    writes.store(0, Ordering::SeqCst);
    for _ in 0..1600 {
        clock.advance(millis(10));
        assert_eq!(held(&cache), "old");
    }
    assert_eq!(writes.load(Ordering::SeqCst), 16);
}
