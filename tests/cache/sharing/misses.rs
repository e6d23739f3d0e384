//! Each call is one hit or one miss, and each miss has a reason.

use hostcache::{Cache, Lookup, MissReasons, Options, TestClock};

use super::*;
use crate::support::setups::{Kind, Setup, Stage, per_setup};
use crate::support::{PATIENCE, eventually, seconds};

per_setup!(all: callers_that_share_a_load_count_once_each, a_miss_has_its_reason_where_that_is_known);
per_setup!(shared: a_value_of_another_version_is_the_reason);

/// In the order of the fields.
fn reasons(cache: &Cache<String>) -> [u64; 7] {
    let stats = cache.stats();
    let MissReasons {
        new, expired, evicted, invalidated, other_version, not_stored, unknown, ..
    } = stats.miss_reasons;
    let counts = [new, expired, evicted, invalidated, other_version, not_stored, unknown];
    assert_eq!(counts.iter().sum::<u64>(), stats.misses);
    counts
}

const NAMES: [&str; 7] =
    ["new", "expired", "evicted", "invalidated", "other_version", "not_stored", "unknown"];

/// The reason that most of the misses in `work` have, and its share of them.
fn main_reason(cache: &Cache<String>, work: impl FnOnce()) -> (&'static str, f64) {
    let (before, (), after) = (reasons(cache), work(), reasons(cache));
    let added = |at: &usize| after[*at] - before[*at];
    let (main, all) = ((0..7).max_by_key(added).unwrap(), (0..7).map(|at| added(&at)).sum::<u64>());
    (NAMES[main], added(&main) as f64 / all as f64)
}

fn load(cache: &Cache<String>, key: impl ToString) {
    cache.get_or_load(&key.to_string(), || ok("value")).unwrap();
}

fn callers_that_share_a_load_count_once_each(setup: &Setup) {
    let cache = setup.builder::<String>().wait(PATIENCE).build().unwrap();
    let slow = || {
        eventually("all the others wait", || cache.stats().waits == 19);
        ok("value")
    };
    std::thread::scope(|threads| {
        (0..20).for_each(|_| _ = threads.spawn(|| cache.get_or_load("key", slow).unwrap()));
    });
    let stats = cache.stats();
    assert_eq!((stats.l1_hits + stats.l2_hits, stats.misses, stats.loads), (19, 1, 1));
}

fn a_miss_has_its_reason_where_that_is_known(setup: &Setup) {
    let clock = TestClock::new();
    let cache = setup.builder_at(&clock).ttl(seconds(100)).build().unwrap();
    let remembers = !matches!(
        setup.kind,
        Kind::OwnStore | Kind::Everyone | Kind::Server | Kind::ServerWithDirectory
    );
    let if_remembered = |reason| if remembers { reason } else { "unknown" };
    let tagged = cache.with(Options::new().tag("tag"));
    let steps: [(&dyn Fn(), &str); 7] = [
        (&|| (), if_remembered("new")),
        (&|| clock.advance(seconds(150)), "expired"),
        (&|| cache.remove("key").unwrap(), if_remembered("invalidated")),
        (&|| cache.expire("key").unwrap(), "invalidated"),
        (&|| cache.remove_by_tag("tag").unwrap(), "invalidated"),
        (&|| cache.clear().unwrap(), "invalidated"),
        (&|| clock.advance(seconds(1000)), "expired"),
    ];
    for (number, (step, expected)) in steps.into_iter().enumerate() {
        step();
        let calls = || (assert_eq!(read(&cache, "key"), "miss"), load(&tagged, "key")).1;
        let (reason, share) = main_reason(&cache, calls);
        // Whether such a store still has the record is its own affair.
        let is_gone = !remembers && number == 6 && reason == "unknown";
        assert!((reason == expected || is_gone) && share == 1.0, "step {number}: {reason}");
    }
    cache.get_or_load("failing", || Err(())).unwrap_err();
    assert_eq!(main_reason(&cache, || load(&cache, "failing")).0, if_remembered("not_stored"));
}

fn a_value_of_another_version_is_the_reason(setup: &Setup) {
    let newer = setup.builder::<String>().value_version(2).build().unwrap();
    set(&setup.open(), "key", "v1");
    assert_eq!(main_reason(&newer, || load(&newer, "key")), ("other_version", 1.0));
}

#[test]
fn a_caller_with_a_time_out_is_a_hit_if_another_process_loads_for_it() {
    let stage = Stage::new(Kind::Directory);
    let waiter = stage.builder::<String>().hard_timeout(PATIENCE).wait(PATIENCE).build().unwrap();
    let Ok(Lookup::Miss(guard)) = stage.open().begin_load("key") else { panic!("no miss") };
    std::thread::scope(|threads| {
        threads.spawn(|| waiter.fetch_detached("key", |_| ok("own")).unwrap());
        eventually("it waits", || waiter.stats().waits == 1);
        guard.commit("other's".into()).unwrap();
    });
    waiter.fetch_detached("another key", |_| ok("own")).unwrap();
    let stats = waiter.stats();
    assert_eq!((stats.l1_hits + stats.l2_hits, stats.misses, stats.loads), (1, 1, 1));
}

#[test]
fn another_processs_removal_is_the_reason() {
    for kind in [Kind::Directory, Kind::MemoryWithDirectory] {
        let stage = Stage::new(kind);
        let cache = stage.open();
        load(&cache, "key");
        stage.open().remove("key").unwrap();
        assert_eq!(main_reason(&cache, || load(&cache, "key")), ("invalidated", 1.0));
    }
}

#[test]
fn the_main_reason_is_right_for_far_more_keys_than_are_remembered() {
    const KEYS: u32 = 20_000;
    let stage = Stage::new(Kind::Directory);
    for builder in [Cache::builder("small"), stage.builder().max_disk_bytes(64 << 10)] {
        let cache = builder.capacity(1000).build().unwrap();
        let lap = || (0..KEYS).for_each(|key| load(&cache, key));
        for expected in ["new", "evicted"] {
            let (reason, share) = main_reason(&cache, lap);
            assert!(reason == expected && share > 0.9, "{share} are {reason}, not {expected}");
        }
        cache.clear().unwrap();
        let (reason, share) = main_reason(&cache, lap);
        assert!(reason == "invalidated" && share > 0.9, "{share} are {reason}");
    }
}
