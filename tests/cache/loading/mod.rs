//! Serving while the source is slow or down, and what a loader may decide about its entry.

mod basics;
mod control;
mod expiry;
mod gate;
mod guards;
mod overtaken;
mod processes;
mod refresh;
mod stale;
mod threads;
mod timeouts;

use std::time::Duration;

use crate::support::setups::Setup;
use crate::support::{PATIENCE, seconds};
use hostcache::{Answer, Cache, CacheBuilder, Entry, LoadError, Options, TestClock};

const TTL: Duration = seconds(100);
const STALE_WINDOW: Duration = seconds(1000);

type Loaded = Result<String, &'static str>;

/// A cache whose values are fresh for [`TTL`], and then fallbacks for [`STALE_WINDOW`].
fn builder(setup: &Setup, clock: &TestClock) -> CacheBuilder<String> {
    setup.builder_at(clock).ttl(TTL).stale_if_error(STALE_WINDOW).wait(PATIENCE)
}

/// A new handle that shares no memory with any other.
fn open(setup: &Setup, clock: &TestClock) -> Cache<String> {
    builder(setup, clock).build().unwrap()
}

/// A cache in which `key` holds `old`, and is `age` old.
fn aged(setup: &Setup, age: Duration, options: Options) -> (Cache<String>, TestClock) {
    let clock = TestClock::new();
    let cache = open(setup, &clock).with(options);
    assert_eq!(told(cache.fetch("key", gives("old"))), "old");
    clock.advance(age);
    (cache, clock)
}

fn gives(value: &'static str) -> impl FnOnce(&mut Entry<String>) -> Loaded + Send {
    move |_| Ok(value.to_owned())
}

fn fails(_: &mut Entry<String>) -> Loaded {
    Err("down")
}

/// The cache contains this panic on a background thread, so there check `stats().loads` too.
fn never(_: &mut Entry<String>) -> Loaded {
    panic!("this loader must not run")
}

fn panics(_: &mut Entry<String>) -> Loaded {
    std::panic::resume_unwind(Box::new(()))
}

/// A result in words: the value, `stale` and the value, the loader's error, or the error's kind.
fn told(result: Result<Answer<String>, LoadError<&'static str>>) -> String {
    match result {
        Ok(Answer::Fresh(value)) => value,
        Ok(Answer::Stale(value)) => format!("stale {value}"),
        Err(LoadError::Loader(error)) => error.to_owned(),
        Err(LoadError::Cache(error)) => format!("{:?}", error.kind()),
    }
}

/// What `get_stale` finds for `key`, or `miss`.
fn held(cache: &Cache<String>) -> String {
    cache.get_stale("key").unwrap().map_or("miss".into(), |answer| told(Ok(answer)))
}

#[track_caller]
fn settle(cache: &Cache<String>) {
    assert!(cache.wait_for_background(PATIENCE), "the background loads did not end");
}
