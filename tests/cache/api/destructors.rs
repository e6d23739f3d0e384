//! A cache can be used while its thread is ending.

use std::cell::RefCell;

use hostcache::Cache;

use crate::support::setups::{Setup, per_setup};

per_setup!(all: a_thread_locals_destructor_can_use_the_cache);

struct Farewell(Cache<String>);

impl Drop for Farewell {
    fn drop(&mut self) {
        let loaded = self.0.get_or_compute("loaded", || "bye".to_owned()).unwrap();
        self.0.set("key", self.0.get("key").unwrap().unwrap() + &loaded).unwrap();
    }
}

fn a_thread_locals_destructor_can_use_the_cache(setup: &Setup) {
    thread_local!(static FAREWELL: RefCell<Option<Farewell>> = const { RefCell::new(None) });
    let cache = setup.open();
    let in_thread = cache.clone();
    let thread = std::thread::spawn(move || {
        // First, so that it is destroyed after the thread-locals that the cache makes.
        FAREWELL.set(Some(Farewell(in_thread.clone())));
        in_thread.set("key", "good".to_owned()).unwrap();
    });
    thread.join().unwrap();
    assert_eq!(cache.get("key").unwrap().as_deref(), Some("goodbye"));
}
