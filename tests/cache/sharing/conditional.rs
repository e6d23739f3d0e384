//! `expire_if` and `remove_if`.

use hostcache::{Answer, Cache, LoadGuard, Lookup, Options, Result};

use super::{read, set};
use crate::support::seconds;
use crate::support::setups::{Setup, per_setup};

per_setup!(all:
    only_a_fresh_value_that_matches_is_invalidated,
    without_a_match_a_load_in_flight_goes_on,
    a_write_during_the_check_is_checked_too,
);
per_setup!(shared: the_slower_of_two_workers_leaves_the_refresh_alone);

type Invalidation = fn(&Cache<String>, &mut dyn FnMut(&String) -> bool) -> Result<bool>;

const BOTH: [Invalidation; 2] = [
    |cache, matches| cache.expire_if("key", matches),
    |cache, matches| cache.remove_if("key", matches),
];

#[track_caller]
fn begin_load(cache: &Cache<String>) -> LoadGuard<String> {
    match cache.begin_load("key").unwrap() {
        Lookup::Miss(guard) => guard,
        Lookup::Hit(value) => panic!("the key has the value {value}"),
    }
}

fn only_a_fresh_value_that_matches_is_invalidated(setup: &Setup) {
    let cache = setup.open().with(Options::new().stale_if_error(seconds(60)));
    for (invalidate, fallback) in BOTH.into_iter().zip([Some(Answer::Stale("old".into())), None]) {
        set(&cache, "key", "old");
        assert!(!invalidate(&cache, &mut |value| value == "other").unwrap());
        assert_eq!(read(&cache, "key"), "old");
        assert!(invalidate(&cache, &mut |value| value == "old").unwrap());
        assert!(!invalidate(&cache, &mut |_| panic!("no value is fresh")).unwrap());
        assert_eq!(cache.get_stale("key").unwrap(), fallback);
    }
    assert_eq!((cache.stats().expirations, cache.stats().removals), (1, 1));
}

fn without_a_match_a_load_in_flight_goes_on(setup: &Setup) {
    let cache = setup.open();
    for invalidate in BOTH {
        set(&cache, "key", "rejected");
        cache.expire("key").unwrap();
        let mut guard = begin_load(&cache);
        assert_eq!(guard.entry().previous().unwrap(), "rejected");
        assert!(!invalidate(&cache, &mut |_| true).unwrap());
        assert!(cache.try_begin_load("key").unwrap().is_none());
        guard.commit("refreshed".into()).unwrap();
        assert_eq!(read(&cache, "key"), "refreshed");
    }
}

fn a_write_during_the_check_is_checked_too(setup: &Setup) {
    let cache = setup.open();
    for invalidate in BOTH {
        set(&cache, "key", "old");
        let mut seen = Vec::new();
        let mut matches = |value: &String| {
            seen.push(value.clone());
            value == "old" && cache.set("key", "new".into()).is_ok()
        };
        assert!(!invalidate(&cache, &mut matches).unwrap());
        assert_eq!(seen, ["old", "new"]);
        assert_eq!(read(&cache, "key"), "new");
    }
}

/// Both have found the rejected token fresh before either expires it.
fn the_slower_of_two_workers_leaves_the_refresh_alone(setup: &Setup) {
    let (fast, slow) = (setup.open(), setup.open());
    for invalidate in BOTH {
        set(&fast, "key", "rejected");
        let mut refresh = None;
        let mut overtaken = |_: &String| {
            assert!(invalidate(&fast, &mut |_| true).unwrap());
            refresh = Some(begin_load(&fast));
            true
        };
        assert!(!invalidate(&slow, &mut overtaken).unwrap());
        assert!(slow.try_begin_load("key").unwrap().is_none());
        refresh.unwrap().commit("refreshed".into()).unwrap();
        assert_eq!(read(&slow, "key"), "refreshed");
    }
}
