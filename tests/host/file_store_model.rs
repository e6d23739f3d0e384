//! The file store against a map, under random calls of every size.

use std::collections::HashMap;

use hostcache::{Expiry, FileStore, Store, TestClock};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use crate::support::shards::{STORE_ALLOWANCE, disk_used};
use crate::support::{Sandbox, scaled, seconds};

const ROOM_TO_SPARE: u64 = 1 << 30;

/// Each thread has keys of its own, and a handle of its own.
fn run(limit: u64, threads: u64) {
    let (sandbox, clock) = (Sandbox::new(), TestClock::new());
    let work = |thread: u64| {
        let builder = FileStore::builder(&sandbox.directory(), "pages").clock(&clock);
        let (store, mut random) =
            (builder.max_bytes(limit).build().unwrap(), StdRng::seed_from_u64(thread));
        let mut model = HashMap::new();
        for step in 0..scaled(30_000, 1_000_000) / threads {
            let number = random.random_range(0..3000_usize);
            let key = format!(
                "{thread} {number:0>width$}",
                width = if number == 0 { 20_000 } else { number % 40 }
            );
            // The usual size drifts, so that shards must grow and shrink.
            let longest =
                [30, 3000, 200, 40_000][(step * threads / 5000 % 4) as usize].min(limit / 4);
            match random.random_range(0..10) {
                0 => {
                    store.remove(&key).unwrap();
                    model.remove(&key);
                }
                1..5 => {
                    let value = vec![step as u8; random.random_range(0..longest) as usize];
                    let expiry =
                        [Expiry::never(), Expiry::never().sliding(seconds(60))][number % 2];
                    store.set(&key, &value, expiry).unwrap();
                    assert!(
                        threads > 1 || store.get(&key).unwrap().as_ref() == Some(&value),
                        "step {step}"
                    );
                    model.insert(key, value);
                }
                _ => match store.get(&key).unwrap() {
                    None if limit < ROOM_TO_SPARE => drop(model.remove(&key)),
                    found => assert!(found.as_ref() == model.get(&key), "step {step}"),
                },
            }
            if threads == 1 && step.is_multiple_of(500) {
                let used = disk_used(sandbox.path("root/stores"));
                assert!(used <= limit + STORE_ALLOWANCE, "{used} bytes at step {step}");
            }
        }
    };
    std::thread::scope(|scope| {
        (0..threads).for_each(|thread| drop(scope.spawn(move || work(thread))))
    });
}

#[test]
fn with_room_to_spare_nothing_is_lost() {
    [1, 4].into_iter().for_each(|threads| run(ROOM_TO_SPARE, threads));
}

#[test]
fn at_the_limit_a_value_is_the_latest_or_absent() {
    for limit in [128 << 10, 1 << 20, 8 << 20] {
        [1, 4].into_iter().for_each(|threads| run(limit, threads));
    }
}
