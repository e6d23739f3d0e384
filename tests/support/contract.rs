//! What every [`Store`] must do, as tests to stamp out for each one.
//!
//! ```ignore
//! store_contract!(Fixture::new(store, Time::Test(clock)));
//! built_in_store_contract!(#[ignore = "needs a server"] fixture_with_a_server());
//! ```
//!
//! The expression is evaluated once per test, and must give an empty store.

use std::any::Any;
use std::sync::Barrier;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use hostcache::{ErrorKind, Expiry, LoadError, Outcome, Store, TestClock};

use super::{scaled, seconds};

/// How time passes for a store.
pub enum Time {
    Test(TestClock),
    /// Real time, in ticks of this length. A test fails if it is held up for five ticks.
    Real(Duration),
}

pub struct Fixture {
    store: Box<dyn Store>,
    time: Time,
    kept: Vec<Box<dyn Any>>,
}

impl Fixture {
    pub fn new(store: impl Store + 'static, time: Time) -> Self {
        Self { store: Box::new(store), time, kept: Vec::new() }
    }

    /// Keeps the store's folder or server alive until the test ends.
    pub fn keeping(mut self, resource: impl Any) -> Self {
        self.kept.push(Box::new(resource));
        self
    }

    fn ticks(&self, count: u32) -> Duration {
        match self.time {
            Time::Test(_) => seconds(1) * count,
            Time::Real(tick) => tick * count,
        }
    }

    fn in_ticks(&self, count: u32) -> SystemTime {
        match &self.time {
            Time::Test(clock) => clock.now() + self.ticks(count),
            Time::Real(_) => SystemTime::now() + self.ticks(count),
        }
    }

    fn pass(&self, count: u32) {
        match &self.time {
            Time::Test(clock) => clock.advance(self.ticks(count)),
            // A server rounds to milliseconds, so go a little further.
            Time::Real(_) => thread::sleep(self.ticks(count) + Duration::from_millis(2)),
        }
    }

    #[track_caller]
    fn set(&self, key: &str, value: &str, expiry: Expiry) {
        self.store.set(key, value.as_bytes(), expiry).unwrap();
    }

    #[track_caller]
    fn expect(&self, key: &str, value: Option<&str>) {
        assert_eq!(self.store.get(key).unwrap().as_deref(), value.map(str::as_bytes), "{key:?}");
    }

    #[track_caller]
    fn get_or_create(&self, key: &str, expiry: Expiry, create: impl FnOnce() -> String) -> String {
        let value = self.store.get_or_create(key, expiry, || Ok::<_, ()>(create().into_bytes()));
        String::from_utf8(value.unwrap()).unwrap()
    }
}

macro_rules! stamp_tests {
    (@one [$(#[$attribute:meta])*] $fixture:expr; $name:ident) => {
        #[test]
        $(#[$attribute])*
        fn $name() {
            $crate::support::contract::$name(&$fixture);
        }
    };
    ($attributes:tt $fixture:expr; $($name:ident)*) => {
        $($crate::support::contract::stamp_tests!(@one $attributes $fixture; $name);)*
    };
}

/// The tests that any store passes.
macro_rules! store_contract {
    (@with $attributes:tt $fixture:expr) => {
        $crate::support::contract::stamp_tests! { $attributes $fixture;
            an_absent_key_is_a_miss_that_can_be_removed_and_refreshed
            values_are_any_bytes
            an_empty_key_and_an_empty_value_are_valid
            keys_are_arbitrary_text_and_stay_distinct
            remove_takes_only_its_key
            set_replaces_the_value_and_its_expiry
            reads_do_not_extend_a_relative_or_absolute_deadline
            the_sooner_of_two_deadlines_applies
            get_and_refresh_renew_a_sliding_window
            sliding_never_passes_the_deadline
            a_read_never_revives_an_expired_entry
            get_or_create_creates_only_on_a_miss
            get_or_create_renews_a_sliding_window
            a_failed_creation_returns_its_error_and_stores_nothing
            a_panicking_creation_leaves_the_key_usable
            threads_never_see_a_mixed_value
        }
    };
    (#[$attribute:meta] $fixture:expr) => {
        $crate::support::contract::store_contract!(@with [#[$attribute]] $fixture);
    };
    ($fixture:expr) => {
        $crate::support::contract::store_contract!(@with [] $fixture);
    };
}

/// The tests of [`store_contract`], and those of what this crate's own stores promise besides.
macro_rules! built_in_store_contract {
    (@with $attributes:tt $fixture:expr) => {
        $crate::support::contract::store_contract!(@with $attributes $fixture);
        $crate::support::contract::stamp_tests! { $attributes $fixture;
            a_bad_expiry_is_refused_and_changes_nothing
            an_oversized_key_is_refused_without_being_quoted
            threads_create_a_value_once
            a_set_defeats_a_creation_in_progress
            a_remove_defeats_a_creation_in_progress
        }
    };
    (#[$attribute:meta] $fixture:expr) => {
        $crate::support::contract::built_in_store_contract!(@with [#[$attribute]] $fixture);
    };
    ($fixture:expr) => {
        $crate::support::contract::built_in_store_contract!(@with [] $fixture);
    };
}

pub(crate) use {built_in_store_contract, stamp_tests, store_contract};

/// Distinct names that a filesystem or a protocol might interpret or confuse.
pub fn hostile_names() -> Vec<String> {
    let short = "|.|..|../../escaped|/absolute|a/b|a\\b|a%2fb|%|a|A|a.|a |a\0|a\r\nb|nul|c:|*|\
        \u{e9}|e\u{301}|\u{1f980}|.tmp-0|.sweep|a.lock";
    let long = ["1", "2"].map(|end| "long/".repeat(200) + end);
    short.split('|').map(str::to_owned).chain(long).collect()
}

pub fn an_absent_key_is_a_miss_that_can_be_removed_and_refreshed(fixture: &Fixture) {
    fixture.expect("key", None);
    fixture.store.remove("key").unwrap();
    fixture.store.refresh("key").unwrap();
    fixture.expect("key", None);
}

pub fn values_are_any_bytes(fixture: &Fixture) {
    for length in [1, 256, 4095, 4096, 4097, 1 << 20, 2] {
        let value: Vec<u8> = (0..=255).cycle().take(length).collect();
        fixture.store.set("key", &value, Expiry::never()).unwrap();
        assert!(fixture.store.get("key").unwrap() == Some(value), "{length} bytes");
    }
}

pub fn an_empty_key_and_an_empty_value_are_valid(fixture: &Fixture) {
    fixture.set("", "", Expiry::never());
    fixture.expect("", Some(""));
    assert_eq!(fixture.get_or_create("", Expiry::never(), || "created".into()), "");
    fixture.store.remove("").unwrap();
    fixture.expect("", None);
}

pub fn keys_are_arbitrary_text_and_stay_distinct(fixture: &Fixture) {
    let keys = hostile_names();
    keys.iter().for_each(|key| fixture.set(key, key, Expiry::never()));
    keys.iter().for_each(|key| fixture.expect(key, Some(key)));
}

pub fn remove_takes_only_its_key(fixture: &Fixture) {
    fixture.set("key", "gone", Expiry::never());
    fixture.set("key:2", "kept", Expiry::never());
    fixture.store.remove("key").unwrap();
    fixture.expect("key", None);
    fixture.expect("key:2", Some("kept"));
}

pub fn set_replaces_the_value_and_its_expiry(fixture: &Fixture) {
    let brief = Expiry::after(fixture.ticks(5)).sliding(fixture.ticks(5));
    fixture.set("lengthened", "old", brief);
    fixture.set("lengthened", "new", Expiry::never());
    fixture.set("shortened", "old", Expiry::never());
    fixture.set("shortened", "new", brief);
    fixture.expect("lengthened", Some("new"));
    fixture.pass(5);
    fixture.expect("lengthened", Some("new"));
    fixture.expect("shortened", None);
}

fn all_end_after_ten_ticks(fixture: &Fixture, expiries: &[(&str, Expiry)]) {
    expiries.iter().for_each(|(key, expiry)| fixture.set(key, "value", *expiry));
    fixture.pass(5);
    for (key, _) in expiries {
        fixture.store.refresh(key).unwrap();
        fixture.expect(key, Some("value"));
    }
    fixture.pass(5);
    expiries.iter().for_each(|(key, _)| fixture.expect(key, None));
}

pub fn reads_do_not_extend_a_relative_or_absolute_deadline(fixture: &Fixture) {
    let (relative, absolute) = (Expiry::after(fixture.ticks(10)), Expiry::at(fixture.in_ticks(10)));
    all_end_after_ten_ticks(fixture, &[("relative", relative), ("absolute", absolute)]);
}

pub fn the_sooner_of_two_deadlines_applies(fixture: &Fixture) {
    let (soon, late) = (fixture.in_ticks(10), fixture.in_ticks(1000));
    let expiries = [
        ("relative", Expiry::after(fixture.ticks(10)).not_after(late)),
        ("absolute", Expiry::after(fixture.ticks(1000)).not_after(soon)),
        ("first", Expiry::at(soon).not_after(late)),
        ("second", Expiry::at(late).not_after(soon)),
    ];
    all_end_after_ten_ticks(fixture, &expiries);
}

pub fn get_and_refresh_renew_a_sliding_window(fixture: &Fixture) {
    for key in ["read", "refreshed", "idle"] {
        fixture.set(key, "value", Expiry::never().sliding(fixture.ticks(10)));
    }
    for _ in 0..3 {
        fixture.pass(5);
        fixture.expect("read", Some("value"));
        fixture.store.refresh("refreshed").unwrap();
    }
    fixture.expect("refreshed", Some("value"));
    fixture.expect("idle", None);
    fixture.pass(10);
    fixture.expect("read", None);
    fixture.expect("refreshed", None);
}

pub fn sliding_never_passes_the_deadline(fixture: &Fixture) {
    let expiries = [
        ("relative", Expiry::after(fixture.ticks(10)).sliding(fixture.ticks(10))),
        ("absolute", Expiry::at(fixture.in_ticks(10)).sliding(fixture.ticks(10))),
        ("long window", Expiry::after(fixture.ticks(10)).sliding(fixture.ticks(1000))),
    ];
    all_end_after_ten_ticks(fixture, &expiries);
}

pub fn a_read_never_revives_an_expired_entry(fixture: &Fixture) {
    fixture.set("key", "value", Expiry::after(fixture.ticks(1000)).sliding(fixture.ticks(2)));
    fixture.pass(2);
    fixture.store.refresh("key").unwrap();
    fixture.expect("key", None);
    fixture.expect("key", None);
}

pub fn get_or_create_creates_only_on_a_miss(fixture: &Fixture) {
    let expiry = Expiry::after(fixture.ticks(5));
    assert_eq!(fixture.get_or_create("key", expiry, || "first".into()), "first");
    assert_eq!(fixture.get_or_create("key", expiry, || unreachable!("it is stored")), "first");
    fixture.pass(5);
    assert_eq!(fixture.get_or_create("key", Expiry::never(), || "second".into()), "second");
    fixture.expect("key", Some("second"));
}

pub fn get_or_create_renews_a_sliding_window(fixture: &Fixture) {
    let expiry = Expiry::never().sliding(fixture.ticks(10));
    fixture.get_or_create("key", expiry, || "first".into());
    for _ in 0..3 {
        fixture.pass(5);
        assert_eq!(fixture.get_or_create("key", expiry, || "second".into()), "first");
    }
}

pub fn a_failed_creation_returns_its_error_and_stores_nothing(fixture: &Fixture) {
    let failed = fixture.store.get_or_create("key", Expiry::never(), || Err("no luck"));
    assert!(matches!(failed, Err(LoadError::Loader("no luck"))), "{failed:?}");
    fixture.expect("key", None);
    assert_eq!(fixture.get_or_create("key", Expiry::never(), || "value".into()), "value");
    fixture.expect("key", Some("value"));
}

pub fn a_panicking_creation_leaves_the_key_usable(fixture: &Fixture) {
    let create = || fixture.get_or_create("key", Expiry::never(), || panic!("on purpose"));
    assert!(std::panic::catch_unwind(std::panic::AssertUnwindSafe(create)).is_err());
    assert_eq!(fixture.get_or_create("key", Expiry::never(), || "value".into()), "value");
    fixture.expect("key", Some("value"));
}

pub fn threads_never_see_a_mixed_value(fixture: &Fixture) {
    let store = &fixture.store;
    let value_of = |writer: u8| vec![writer; 3000 * usize::from(writer)];
    thread::scope(|scope| {
        for writer in 1..=4 {
            scope.spawn(move || {
                for _ in 0..scaled(100, 5000) {
                    store.set("key", &value_of(writer), Expiry::never()).unwrap();
                    let read = store.get("key").unwrap().expect("nobody removes it");
                    assert!(read == value_of(read[0]));
                }
            });
        }
    });
}

pub fn a_bad_expiry_is_refused_and_changes_nothing(fixture: &Fixture) {
    fixture.set("key", "old", Expiry::never());
    for expiry in [
        Expiry::after(Duration::ZERO),
        Expiry::after(Duration::from_micros(999)),
        Expiry::after(Duration::MAX),
        Expiry::at(UNIX_EPOCH),
        Expiry::at(fixture.in_ticks(0)),
        Expiry::never().sliding(Duration::ZERO),
        Expiry::never().sliding(Duration::MAX),
    ] {
        let error = fixture.store.set("key", b"new", expiry).unwrap_err();
        assert_eq!((error.kind(), error.outcome()), (ErrorKind::InvalidInput, Outcome::NotApplied));
        fixture.expect("key", Some("old"));
    }
}

pub fn an_oversized_key_is_refused_without_being_quoted(fixture: &Fixture) {
    let (store, key) = (&fixture.store, "secret".repeat(1 << 18));
    for result in [
        store.get(&key).map(drop),
        store.set(&key, b"value", Expiry::never()),
        store.refresh(&key),
        store.remove(&key),
    ] {
        let error = result.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidInput);
        assert!(!error.to_string().contains("secret"));
    }
}

pub fn threads_create_a_value_once(fixture: &Fixture) {
    let (store, start, creations) = (&fixture.store, Barrier::new(8), AtomicUsize::new(0));
    let create = || {
        let earlier = creations.fetch_add(1, Ordering::SeqCst);
        // Gives the others time to miss as well.
        thread::sleep(Duration::from_millis(30));
        Ok::<_, ()>(vec![earlier as u8])
    };
    thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| {
                start.wait();
                assert_eq!(store.get_or_create("key", Expiry::never(), create).unwrap(), [0]);
            });
        }
    });
    assert_eq!(creations.into_inner(), 1);
}

pub fn a_set_defeats_a_creation_in_progress(fixture: &Fixture) {
    fixture.get_or_create("key", Expiry::never(), || {
        fixture.set("key", "newer", Expiry::never());
        "older".into()
    });
    fixture.expect("key", Some("newer"));
}

pub fn a_remove_defeats_a_creation_in_progress(fixture: &Fixture) {
    let created = fixture.get_or_create("key", Expiry::never(), || {
        fixture.store.remove("key").unwrap();
        "older".into()
    });
    assert_eq!(created, "older");
    fixture.expect("key", None);
}
