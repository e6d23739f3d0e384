//! Wall time is stepped while no time passes.

use std::time::Duration;

use hostcache::{Cache, Options, TestClock};

use crate::support::seconds;
use crate::support::setups::{Kind, Setup, Stage, per_setup};
use crate::{MISS, load, read, set};

const HOUR: Duration = seconds(3600);

per_setup!(all: a_step_forward_expires_values, a_step_back_drops_what_is_now_from_the_future);
per_setup!(shared: invalidations_apply_between_clocks_that_disagree);

fn open(setup: &Setup, clock: &TestClock) -> Cache<String> {
    setup.builder_at(clock).ttl(HOUR).build().unwrap()
}

fn a_step_forward_expires_values(setup: &Setup) {
    let clock = TestClock::new();
    let cache = open(setup, &clock);
    set(&cache, "token", "v1");
    clock.set(clock.now() + HOUR / 2);
    assert_eq!(read(&cache, "token"), "v1");
    clock.set(clock.now() + 2 * HOUR);
    assert_eq!(read(&cache, "token"), MISS);
}

fn a_step_back_drops_what_is_now_from_the_future(setup: &Setup) {
    let clock = TestClock::new();
    let cache = open(setup, &clock);
    set(&cache, "token", "v1");
    assert_eq!(read(&cache, "token"), "v1");
    clock.set(clock.now() - 2 * HOUR);
    assert_eq!(read(&cache, "token"), MISS);
    assert_eq!(load(&cache, "token", "v2"), "v2");
    assert_eq!(read(&cache, "token"), "v2");
    clock.advance(HOUR);
    assert_eq!(read(&cache, "token"), MISS);
}

#[test]
fn after_a_step_back_an_older_record_comes_from_the_store_and_lives_longer() {
    let (stage, clock) = (Stage::new(Kind::Directory), TestClock::new());
    let cache = open(&stage, &clock);
    set(&cache, "token", "v1");
    clock.advance(HOUR / 2);
    assert_eq!(read(&cache, "token"), "v1");
    clock.set(clock.now() - HOUR / 4);
    assert_eq!((read(&cache, "token").as_str(), cache.stats().l2_hits), ("v1", 1));
    clock.advance(HOUR / 2);
    assert_eq!(read(&cache, "token"), "v1");
    clock.advance(HOUR / 4);
    assert_eq!(read(&cache, "token"), MISS);
}

fn invalidations_apply_between_clocks_that_disagree(setup: &Setup) {
    let (clock, behind) = (TestClock::new(), TestClock::new());
    behind.set(behind.now() - 2 * HOUR);
    let (reader, writer) = (open(setup, &clock), open(setup, &behind));
    let check = |key: &str, write: &dyn Fn() -> hostcache::Result<()>| {
        set(&reader.with(Options::new().tag(key)), key, "v1");
        assert_eq!(read(&reader, key), "v1");
        write().unwrap();
        setup.expect_visible(key, || read(&reader, key) == MISS);
    };
    check("removed", &|| writer.remove("removed"));
    check("expired", &|| writer.expire("expired"));
    check("tagged", &|| writer.remove_by_tag("tagged"));
    check("cleared", &|| writer.clear());
}
