//! `get_many` and `get_or_load_many`.

use std::sync::{Barrier, Mutex};
use std::thread;

use hostcache::{ErrorKind, LoadError, TestClock};

use super::*;
use crate::support::setups::{Kind, NAME, Setup, Stage, per_setup};
use crate::support::{Child, PATIENCE, eventually, logged, scaled, seconds};

per_setup!(all:
    the_loader_is_called_once_with_the_missing_keys,
    duplicates_are_loaded_once_and_strays_are_ignored,
    overlapping_batches_in_opposite_order_load_each_key_once,
    large_batches_that_start_together_do_not_hold_each_other_off,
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

fn large_batches_that_start_together_do_not_hold_each_other_off(setup: &Setup) {
    let (first, keys) = (setup.open(), numbered(scaled(100, 3000)));
    let caches = [(); 8].map(|()| peer(setup, &first).with(Options::new().wait(PATIENCE)));
    let (start, loaded) = (&Barrier::new(caches.len()), Mutex::new(0));
    let loader = |asked: &[&str]| {
        *loaded.lock().unwrap() += asked.len();
        echo(asked)
    };
    thread::scope(|scope| {
        for (offset, cache) in caches.iter().enumerate() {
            let batch = &keys[offset..];
            scope.spawn(move || {
                start.wait();
                assert!(values(cache.get_or_load_many(batch, loader).unwrap()) == batch);
            });
        }
    });

    assert_eq!(caches.map(|cache| cache.stats().wait_timeouts), [0; 8]);
    assert_eq!(loaded.into_inner().unwrap(), keys.len());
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
        logged();
        let (cache, keys) = (setup.open(), numbered(2000));
        assert_eq!(values(cache.get_or_load_many(&keys, echo).unwrap()), keys);
        let stats = cache.stats();
        let counts = (stats.loads, stats.store_errors, stats.locker_errors);
        assert_eq!(counts, (2000, 0, 0), "{:#?}", logged());
        assert!(values(peer(&setup, &cache).get_many(&keys).unwrap()) == keys);
    });
    child.finish();
}

/// Runs `check` while a batch of 1,000 keys waits for the loader of its first.
pub fn while_a_batch_waits(holder: &Cache<String>, waiter: &Cache<String>, check: impl FnOnce()) {
    let waiter = waiter.with(Options::new().wait(PATIENCE));
    thread::scope(|scope| {
        let load = || {
            scope.spawn(|| waiter.get_or_load_many(&numbered(1000), echo).unwrap());
            eventually("the batch waits", || waiter.stats().waits == 1);
            check();
            ok("first")
        };
        holder.get_or_load(&numbered(1)[0], load).unwrap();
    });
}

#[test]
fn a_batch_that_must_wait_takes_no_further_leases_in_a_directory() {
    let stage = Stage::new(Kind::Directory);
    while_a_batch_waits(&stage.open(), &stage.open(), || {
        // Taking a lease makes its key's shard, of which there can be 64.
        let names = std::fs::read_dir(format!("{}/caches/{NAME}", stage.root)).unwrap().count();
        assert!(names < 10, "{names}");
    });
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
