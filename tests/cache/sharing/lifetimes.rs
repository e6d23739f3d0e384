//! Expiry in memory and in the store, on the test clock.

use std::time::Duration;

use hostcache::{Answer, Options, TestClock};

use super::*;
use crate::support::setups::{Setup, per_setup};
use crate::support::{millis, seconds};

per_setup!(shared:
    a_reader_keeps_the_writers_expiry,
    reads_in_one_handle_slide_the_expiry_for_another,
);
per_setup!(all:
    nothing_passes_a_hard_expiry,
    a_stale_window_ends,
    a_loader_sees_the_previous_value_unless_it_was_removed,
    options_apply_to_their_own_calls_only,
    no_duration_causes_a_panic,
);

fn a_reader_keeps_the_writers_expiry(setup: &Setup) {
    let clock = TestClock::new();
    let [writer, reader] =
        [60, 3600].map(|ttl| setup.builder_at(&clock).ttl(seconds(ttl)).build().unwrap());
    set(&writer, "key", "v1");
    clock.advance(seconds(59));
    assert_eq!(read(&reader, "key"), "v1");
    clock.advance(seconds(1));
    assert_eq!([read(&reader, "key"), read(&writer, "key")], ["miss"; 2]);
}

fn reads_in_one_handle_slide_the_expiry_for_another(setup: &Setup) {
    let clock = TestClock::new();
    let [idle, busy] = [(); 2].map(|()| setup.builder_at(&clock).build().unwrap());
    set(&idle.with(Options::new().sliding(seconds(10))), "key", "v1");
    for _ in 0..5 {
        clock.advance(seconds(9));
        assert_eq!(read(&busy, "key"), "v1");
    }
    assert_eq!(read(&idle, "key"), "v1");
    clock.advance(seconds(10));
    assert_eq!([read(&idle, "key"), read(&busy, "key")], ["miss"; 2]);
}

fn nothing_passes_a_hard_expiry(setup: &Setup) {
    let (clock, hour) = (TestClock::new(), seconds(3600));
    let builder = setup.builder_at(&clock).sliding(seconds(30)).jitter(hour).stale_if_error(hour);
    let cache = builder.build().unwrap();
    let loaded = cache.get_or_load_with("key", |entry| {
        entry.ttl(seconds(60));
        ok("v1")
    });
    assert_eq!(loaded.unwrap(), "v1");
    for step in [20_000, 20_000, 19_999] {
        clock.advance(millis(step));
        assert_eq!(read(&cache, "key"), "v1");
    }
    clock.advance(millis(1));
    assert_eq!(cache.get_stale("key").unwrap(), None);
    assert!(cache.get_or_load("key", || Err("down")).is_err());
}

fn a_stale_window_ends(setup: &Setup) {
    let clock = TestClock::new();
    let builder = setup.builder_at(&clock).ttl(seconds(10)).stale_if_error(seconds(20));
    let cache = builder.build().unwrap();
    set(&cache, "key", "v1");
    clock.advance(seconds(29));
    assert_eq!(read(&cache, "key"), "miss");
    assert_eq!(cache.fetch("key", |_| Err("down")).unwrap(), Answer::Stale("v1".into()));
    clock.advance(seconds(1));
    assert!(cache.fetch("key", |_| Err("down")).is_err());
}

fn a_loader_sees_the_previous_value_unless_it_was_removed(setup: &Setup) {
    let clock = TestClock::new();
    let cache = setup.builder_at(&clock).ttl(seconds(10)).build().unwrap();
    let extend = || {
        let loader = |entry: &mut hostcache::Entry<String>| {
            ok(&format!("{}+", entry.previous().map_or("", |it| it)))
        };
        cache.get_or_load_with("key", loader).unwrap()
    };
    assert_eq!(extend(), "+");
    clock.advance(seconds(10));
    assert_eq!(extend(), "++");
    cache.expire("key").unwrap();
    assert_eq!(extend(), "+++");
    cache.remove("key").unwrap();
    assert_eq!(extend(), "+");
    cache.clear().unwrap();
    assert_eq!(extend(), "+");
    clock.advance(seconds(20));
    assert_eq!(extend(), "+");
}

fn options_apply_to_their_own_calls_only(setup: &Setup) {
    let clock = TestClock::new();
    let cache = setup.builder_at(&clock).ttl(seconds(60)).build().unwrap();
    let brief = cache.with(Options::new().ttl(seconds(5)));
    set(&brief, "set", "v1");
    brief.get_or_load("loaded", || ok("v1")).unwrap();
    set(&cache, "usual", "v1");
    set(&cache, "replaced", "v1");
    set(&cache.with(Options::new().ttl(Duration::ZERO)), "replaced", "v2");
    let read_all = || ["set", "loaded", "usual", "replaced"].map(|key| read(&cache, key));
    assert_eq!(read_all(), ["v1", "v1", "v1", "miss"]);
    clock.advance(seconds(5));
    assert_eq!(read_all(), ["miss", "miss", "v1", "miss"]);
}

fn no_duration_causes_a_panic(setup: &Setup) {
    let settings = [
        Options::ttl,
        Options::sliding,
        Options::jitter,
        Options::stale_if_error,
        Options::retry_after,
        Options::share_failures,
        Options::keep_previous,
        Options::wait,
    ];
    let clock = TestClock::new();
    let cache = setup.builder_at(&clock).build().unwrap();
    let huge = [seconds(1 << 38), millis(u64::MAX / 2), millis(u64::MAX), Duration::MAX];
    for duration in [Duration::ZERO, Duration::from_nanos(1), millis(1)].into_iter().chain(huge) {
        let all = settings.iter().fold(Options::new(), |options, set| set(options, duration));
        for options in settings.iter().map(|set| set(Options::new(), duration)).chain([all]) {
            let cache = cache.with(options.clone().tag("tag"));
            set(&cache, "key", "v1");
            clock.advance(millis(1));
            assert!(read(&cache, "key") == "v1" || duration <= millis(1), "{options:?}");
            cache.expire("key").unwrap();
            cache.get_or_load("key", || Err("down")).ok();
            cache.remove("key").unwrap();
            let loaded = cache.get_or_load_with("key", |entry| {
                entry.ttl(duration).fresh_for(duration).stale_if_error(duration);
                ok("v2")
            });
            assert_eq!(loaded.unwrap(), "v2");
            assert_eq!(cache.stats().store_errors, 0, "{options:?}");
        }
    }
    clock.advance(Duration::MAX);
    assert_eq!(cache.get_or_load("last", || ok("v1")).unwrap(), "v1");
}

#[test]
fn a_value_that_arrives_expired_is_kept_for_the_next_loader_only_on_request() {
    let previous_after_an_expired_load = |cache: Cache<String>| {
        let expired = |entry: &mut hostcache::Entry<String>| {
            entry.ttl(Duration::ZERO);
            ok("spent")
        };
        cache.get_or_load_with("key", expired).unwrap();
        assert_eq!(read(&cache, "key"), "miss");
        cache.get_or_load_with("key", |entry| ok(entry.previous().map_or("none", |it| it))).unwrap()
    };
    let builder = || Cache::builder("tokens").stale_if_error(seconds(60));
    assert_eq!(previous_after_an_expired_load(builder().build().unwrap()), "none");
    assert_eq!(
        previous_after_an_expired_load(builder().keep_previous(seconds(60)).build().unwrap()),
        "spent"
    );
}
