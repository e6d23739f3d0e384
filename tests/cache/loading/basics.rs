//! Ownership of values, and loading without a working locker.

use hostcache::{Error, LockGuard, Locker};

use super::*;
use crate::support::setups::per_setup;

per_setup!(all: a_miss_stores_nothing_and_a_hit_is_the_callers_own_copy);

fn a_miss_stores_nothing_and_a_hit_is_the_callers_own_copy(setup: &Setup) {
    let cache = open(setup, &TestClock::new());
    assert_eq!((held(&cache).as_str(), cache.stats().l1_entries), ("miss", 0));
    cache.get_or_load_with("key", gives("value")).unwrap().clear();
    cache.get("key").unwrap().unwrap().clear();
    assert_eq!(held(&cache), "value");
}

struct BrokenLocker;

impl Locker for BrokenLocker {
    fn acquire(&self, _: &str, _: Duration) -> hostcache::Result<Option<LockGuard>> {
        Err(Error::other("the locker is down"))
    }
}

#[test]
fn a_failing_locker_is_counted_and_the_loader_still_runs() {
    let builder = Cache::builder("products").store(crate::support::MemoryStore::new());
    let cache = builder.locker(BrokenLocker).build().unwrap();
    assert_eq!(told(cache.fetch("key", gives("new"))), "new");
    assert_eq!(held(&cache), "new");
    assert!(cache.stats().locker_errors > 0);
}
