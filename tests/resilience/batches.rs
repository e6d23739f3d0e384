//! `get_many` and `get_or_load_many`.

use std::sync::{Barrier, Mutex};
use std::thread;

use hostcache::{ErrorKind, LoadError, TestClock};

use crate::support::setups::{Kind, Setup, per_setup};
use crate::support::{Child, PATIENCE, seconds};
use crate::*;

per_setup!(all:
    the_loader_is_called_once_with_the_missing_keys,
    duplicates_are_loaded_once_and_strays_are_ignored,
    overlapping_batches_in_opposite_order_load_each_key_once,
    a_write_during_the_load_wins_for_its_key_alone,
    stale_values_cover_a_failure_only_if_every_key_has_one,
    two_thousand_missing_keys_are_loaded_and_kept,
);

fn values(found: Vec<Option<String>>) -> Vec<String> {
    found.into_iter().map(|value| value.unwrap_or("miss".into())).collect()
}

/// A handle that shares values with `cache`, and where there is a store, nothing else.
fn peer(setup: &Setup, cache: &Cache<String>) -> Cache<String> {
    match setup.kind {
        Kind::Memory | Kind::MemoryWithDirectory | Kind::MemoryWithEveryone => cache.clone(),
        _ => setup.open(),
    }
}

fn the_loader_is_called_once_with_the_missing_keys(setup: &Setup) {
    let (cache, mut keys) = (setup.open(), numbered(100));
    let missing = keys[60..].to_vec();
    cache.get_or_load_many(&keys[..60], echo).unwrap();
    keys.reverse();
    let loaded = peer(setup, &cache).get_or_load_many(&keys, |asked| {
        assert_eq!(asked, missing);
        echo(asked)
    });
    assert_eq!(values(loaded.unwrap()), keys);
    assert_eq!(values(cache.get_many(&keys).unwrap()), keys);
    cache.get_or_load_many(&keys, |_| never().and_then(|_| echo(&[]))).unwrap();
}

fn duplicates_are_loaded_once_and_strays_are_ignored(setup: &Setup) {
    let cache = setup.open();
    let loaded = cache.get_or_load_many(&["b", "absent", "a", "b"], |asked| {
        assert_eq!(asked, ["a", "absent", "b"]);
        echo(&["b", "stray", "a"])
    });
    assert_eq!(values(loaded.unwrap()), ["b", "miss", "a", "b"]);
    let found = peer(setup, &cache).get_many(&["stray", "a", "absent", "a"]);
    assert_eq!(values(found.unwrap()), ["miss", "a", "miss", "a"]);
    assert_eq!(cache.get_or_load("absent", || ok("found")).unwrap(), "found");
    assert_eq!(cache.stats().waits, 0);
}

fn overlapping_batches_in_opposite_order_load_each_key_once(setup: &Setup) {
    let first = setup.open();
    let caches = [peer(setup, &first), first].map(|it| it.with(Options::new().wait(PATIENCE)));
    for round in 0..5 {
        let keys: Vec<_> = numbered(30).iter().map(|key| format!("{round}:{key}")).collect();
        let batches = [keys[..20].to_vec(), keys[10..].iter().rev().cloned().collect()];
        let (start, loaded) = (&Barrier::new(2), Mutex::new(Vec::new()));
        let loader = |asked: &[&str]| {
            loaded.lock().unwrap().extend(asked.iter().map(|key| key.to_string()));
            echo(asked)
        };
        thread::scope(|scope| {
            for (cache, batch) in caches.iter().zip(&batches) {
                scope.spawn(move || {
                    start.wait();
                    assert_eq!(values(cache.get_or_load_many(batch, loader).unwrap()), *batch);
                });
            }
        });
        let mut loaded = loaded.into_inner().unwrap();
        loaded.sort();
        assert_eq!(loaded, keys);
    }
    assert_eq!(caches.map(|cache| cache.stats().wait_timeouts), [0, 0]);
}

fn a_write_during_the_load_wins_for_its_key_alone(setup: &Setup) {
    let (cache, keys) = (setup.open(), ["removed", "set", "untouched"]);
    let loaded = cache.get_or_load_many(&keys, |asked| {
        let writer = peer(setup, &cache);
        writer.remove("removed").unwrap();
        set(&writer, "set", "newer");
        echo(asked)
    });
    assert_eq!(values(loaded.unwrap()), keys);
    assert_eq!(values(cache.get_many(&keys).unwrap()), ["miss", "newer", "untouched"]);
}

fn stale_values_cover_a_failure_only_if_every_key_has_one(setup: &Setup) {
    let clock = TestClock::new();
    let cache = setup.builder_at(&clock).ttl(seconds(1)).stale_if_error(seconds(100));
    let cache = cache.build().unwrap();
    let failing = |_: &[&str]| fail().and_then(|_| echo(&[]));
    cache.get_or_load_many(&["a", "b", "c"], echo).unwrap();
    clock.advance(seconds(2));
    assert_eq!(values(cache.get_or_load_many(&["a", "b"], failing).unwrap()), ["a", "b"]);
    assert!(matches!(cache.get_or_load_many(&["c", "d"], failing), Err(LoadError::Loader(_))));
}

fn two_thousand_missing_keys_are_loaded_and_kept(setup: &Setup) {
    let child = Child::spawn(&[&setup.to_string()], |parent| {
        // A common default, and fewer than the keys.
        #[cfg(unix)]
        {
            use rustix::process::{Resource, Rlimit, setrlimit};
            setrlimit(Resource::Nofile, Rlimit { current: Some(1024), maximum: Some(1024) })
                .unwrap();
        }
        let setup: Setup = parent.argument(0).parse().unwrap();
        let (cache, keys) = (setup.open(), numbered(2000));
        assert_eq!(values(cache.get_or_load_many(&keys, echo).unwrap()), keys);
        let stats = cache.stats();
        assert_eq!((stats.loads, stats.store_errors, stats.locker_errors), (2000, 0, 0));
        assert!(values(peer(&setup, &cache).get_many(&keys).unwrap()) == keys);
    });
    child.finish();
}

#[test]
fn an_empty_batch_is_fine_and_an_oversized_one_is_refused() {
    let cache = Cache::<String>::builder("batches").build().unwrap();
    let loaded = cache.get_or_load_many(&numbered(0), |_| never().and_then(|_| echo(&[])));
    assert_eq!(loaded.unwrap(), []);
    for keys in [numbered(65_537), vec!["k".repeat(1 << 20)]] {
        assert_eq!(cache.get_many(&keys).unwrap_err().kind(), ErrorKind::InvalidInput);
    }
}
