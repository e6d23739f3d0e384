//! What a loader decides about its entry.

use super::*;
use crate::support::millis;
use crate::support::setups::per_setup;

per_setup!(all:
    an_unstored_value_goes_to_its_caller_and_leaves_the_old_entry,
    a_loader_can_refuse_the_fallback,
    a_loaders_settings_apply_to_its_own_value_only,
    a_fallback_ends_at_the_hard_expiry_even_in_a_pause,
    not_modified_renews_the_value_with_its_validator_and_tags,
    a_modified_value_drops_the_old_validator,
    none_is_a_value_that_can_have_a_shorter_life,
    an_overlong_validator_is_an_error_and_frees_the_key,
);
per_setup!(shared: a_deadline_holds_for_every_handle);

fn a_deadline_holds_for_every_handle(setup: &Setup) {
    let clock = TestClock::new();
    let [cache, peer] = [(); 2].map(|()| builder(setup, &clock).jitter(TTL).build().unwrap());
    let result = cache.fetch("key", |it| gives("old")(it.expires_at(clock.now() + seconds(5))));
    assert_eq!(told(result), "old");
    clock.advance(millis(4900));
    assert_eq!([&cache, &peer].map(|it| told(it.fetch("key", never))), ["old"; 2]);
    clock.advance(millis(100));
    assert_eq!([&cache, &peer].map(|it| told(it.fetch("key", fails))), ["down"; 2]);
    let result = cache.fetch("key", |it| gives("spent")(it.expires_at(clock.now() - seconds(1))));
    assert_eq!([told(result), held(&cache), held(&peer)], ["spent", "miss", "miss"]);
}

fn an_unstored_value_goes_to_its_caller_and_leaves_the_old_entry(setup: &Setup) {
    let (cache, _clock) = aged(setup, TTL, Options::new());
    for key in ["key", "other"] {
        assert_eq!(told(cache.fetch(key, |it| gives("private")(it.do_not_store()))), "private");
    }
    assert_eq!(held(&cache), "stale old");
    assert_eq!(cache.get_stale("other").unwrap(), None);
}

fn a_loader_can_refuse_the_fallback(setup: &Setup) {
    let (cache, _clock) = aged(setup, TTL, Options::new());
    assert_eq!(told(cache.fetch("key", |it| fails(it.stale_if_error(Duration::ZERO)))), "down");
    assert_eq!(told(cache.fetch("key", fails)), "stale old");
}

fn a_loaders_settings_apply_to_its_own_value_only(setup: &Setup) {
    let clock = TestClock::new();
    let cache = open(setup, &clock);
    cache.fetch("key", |it| gives("brief")(it.fresh_for(seconds(1)).tag("tag"))).unwrap();
    clock.advance(seconds(1));
    assert_eq!(held(&cache), "stale brief");
    cache.fetch("key", gives("usual")).unwrap();
    cache.remove_by_tag("tag").unwrap();
    clock.advance(TTL - millis(1));
    assert_eq!(held(&cache), "usual");
}

fn a_fallback_ends_at_the_hard_expiry_even_in_a_pause(setup: &Setup) {
    let clock = TestClock::new();
    let cache = open(setup, &clock);
    cache.fetch("key", |it| gives("token")(it.fresh_for(TTL).ttl(TTL * 2))).unwrap();
    clock.advance(TTL);
    cache.expire("key").unwrap();
    let cache = cache.with(Options::new().retry_after(STALE_WINDOW));
    assert_eq!(told(cache.fetch("key", fails)), "stale token");
    clock.advance(TTL - millis(1));
    assert_eq!(told(cache.fetch("key", never)), "stale token");
    clock.advance(millis(1));
    assert_eq!([told(cache.fetch("key", fails)), held(&cache)], ["down", "miss"]);
}

fn not_modified_renews_the_value_with_its_validator_and_tags(setup: &Setup) {
    let clock = TestClock::new();
    let cache = open(setup, &clock);
    let first = cache.fetch("key", |entry| {
        assert_eq!((entry.not_modified(), entry.previous_validator()), (None, None));
        gives("page")(entry.validator("etag").tag("tag"))
    });
    assert_eq!(told(first), "page");
    for _ in 0..2 {
        clock.advance(TTL);
        let renewed = cache.fetch("key", |entry| {
            assert_eq!(entry.previous_validator(), Some("etag"));
            entry.not_modified().ok_or("no previous value")
        });
        assert_eq!(told(renewed), "page");
    }
    clock.advance(TTL - millis(1));
    assert_eq!(held(&cache), "page");
    cache.remove_by_tag("tag").unwrap();
    assert_eq!(held(&cache), "miss");
}

fn a_modified_value_drops_the_old_validator(setup: &Setup) {
    let clock = TestClock::new();
    let cache = open(setup, &clock);
    cache.fetch("key", |it| gives("first")(it.validator("etag"))).unwrap();
    for expected in [Some("etag"), None] {
        clock.advance(TTL);
        let result = cache.fetch("key", |entry| {
            assert_eq!(entry.previous_validator(), expected);
            gives("changed")(entry)
        });
        assert_eq!(told(result), "changed");
    }
}

fn none_is_a_value_that_can_have_a_shorter_life(setup: &Setup) {
    let clock = TestClock::new();
    let cache = setup.wire(Cache::<Option<u8>>::builder("rows"), Some(&clock)).build().unwrap();
    let load = |row: Option<u8>| {
        let loader = |entry: &mut Entry<_>| {
            if row.is_none() {
                entry.fresh_for(seconds(5));
            }
            Ok::<_, ()>(row)
        };
        cache.get_or_load_with("key", loader).unwrap()
    };
    assert_eq!([load(None), load(Some(1))], [None; 2]);
    clock.advance(seconds(5));
    assert_eq!(load(Some(1)), Some(1));
    clock.advance(seconds(5));
    assert_eq!(load(None), Some(1));
}

fn an_overlong_validator_is_an_error_and_frees_the_key(setup: &Setup) {
    let cache = open(setup, &TestClock::new());
    let result = cache.fetch("key", |it| gives("page")(it.validator("x".repeat(1025))));
    assert!(matches!(result, Err(LoadError::Cache(_))));
    assert_eq!(told(cache.fetch("key", gives("new"))), "new");
    assert_eq!(cache.stats().waits, 0);
}
