//! A load whose value cannot be stored lets its waiters go on together.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use hostcache::{Cache, Codec, Error};

use crate::support::setups::{NAME, Setup, per_setup};
use crate::support::{PATIENCE, eventually};

per_setup!(shared: waiters_in_other_processes_load_together);
per_setup!(all: waiters_in_the_process_load_together_if_memory_cannot_hold_it);

struct Refusing;

impl Codec<String> for Refusing {
    fn encode(&self, value: &String) -> hostcache::Result<Vec<u8>> {
        if value == "unfit" {
            Err(Error::other("it does not fit"))
        } else {
            Ok(value.clone().into())
        }
    }

    fn decode(&self, bytes: &[u8]) -> hostcache::Result<String> {
        String::from_utf8(bytes.to_vec()).map_err(Error::other)
    }
}

fn open(setup: &Setup) -> Cache<String> {
    let builder = setup.wire(Cache::with_codec(NAME, Refusing), None);
    builder.wait(PATIENCE * 2).max_weight(4, |_, value| value.len() as u64).build().unwrap()
}

/// Each waiter's loader ends only once all of them have begun.
fn load_together(first: &Cache<String>, waiters: &[Cache<String>]) {
    let begun = AtomicUsize::new(0);
    let together = || {
        begun.fetch_add(1, SeqCst);
        eventually("all load", || begun.load(SeqCst) == waiters.len());
        "unfit".to_owned()
    };
    std::thread::scope(|threads| {
        let loaded = first.get_or_compute("key", || {
            for cache in waiters {
                let before = cache.stats().waits;
                threads.spawn(move || cache.get_or_compute("key", together).unwrap());
                eventually("it waits", || cache.stats().waits > before);
            }
            "unfit".to_owned()
        });
        assert_eq!(loaded.unwrap(), "unfit");
    });
    assert!(first.stats().not_stored >= 1);
}

fn waiters_in_other_processes_load_together(setup: &Setup) {
    let first = open(setup);
    load_together(&first, &[open(setup), open(setup), open(setup)]);
    assert_eq!(first.get_or_compute("key", || "fit".to_owned()).unwrap(), "fit");
    assert_eq!(open(setup).get("key").unwrap().as_deref(), Some("fit"));
}

fn waiters_in_the_process_load_together_if_memory_cannot_hold_it(setup: &Setup) {
    let cache = open(setup);
    load_together(&cache, &[cache.clone(), cache.clone(), cache.clone()]);
}
