//! Settings and their limits.

use hostcache::{Cache, ErrorKind, LoadError, Outcome, RespStoreBuilder};

use super::recorder::Recorder;
use super::site::{Site, patient};
use super::*;
use crate::support::millis;

const BULK_CEILING: usize = 64 << 20;

#[test]
#[ignore = "needs a server"]
fn build_takes_each_settings_limits_names_what_is_past_them_and_sends_nothing() {
    let site = Site::new();
    let sent = Recorder::new(&site.client);
    let new = || RespStore::builder(&sent);
    let (prefix, tick) = ("default:ruvio:cache:v1:".len(), Duration::from_nanos(1));
    let longest_name = "n".repeat(1024 - ":ruvio:cache:v1:".len());
    let named = |name: &str| new().instance_name(name);
    let cases: [(&str, RespStoreBuilder, RespStoreBuilder); 11] = [
        ("instance_name", named(":"), named("")),
        ("instance_name", named(" {a} "), named(" \t\u{a0}")),
        ("instance_name", named(&longest_name), named(&format!("{longest_name}n"))),
        ("max_value_bytes", new().max_value_bytes(0), new().max_value_bytes(usize::MAX)),
        (
            "max_value_bytes",
            new().max_value_bytes(BULK_CEILING - 64),
            new().max_value_bytes(BULK_CEILING - 63),
        ),
        ("max_key_bytes", new().max_key_bytes(prefix), new().max_key_bytes(prefix - 1)),
        ("max_key_bytes", new().max_key_bytes(BULK_CEILING), new().max_key_bytes(BULK_CEILING + 1)),
        ("fill_timeout", new().fill_timeout(millis(1)), new().fill_timeout(millis(1) - tick)),
        ("fill_timeout", new().fill_timeout(HOUR), new().fill_timeout(HOUR + tick)),
        ("fill_wait", new().fill_wait(millis(1)), new().fill_wait(Duration::ZERO)),
        ("fill_wait", new().fill_wait(HOUR), new().fill_wait(Duration::MAX)),
    ];
    for (setting, good, bad) in cases {
        good.build().unwrap();
        let error = bad.build().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Config);
        assert!(error.to_string().contains(setting), "{error}");
    }
    assert_eq!(sent.names(), "");
    let blank = Cache::<u8>::builder(" ").server(&site.client).build().unwrap_err();
    assert_eq!(blank.kind(), ErrorKind::Config);
}

#[track_caller]
fn expect_refused(result: hostcache::Result<()>) {
    let error = result.unwrap_err();
    assert_eq!((error.kind(), error.outcome()), (ErrorKind::InvalidInput, Outcome::NotApplied));
}

#[test]
#[ignore = "needs a server"]
fn the_key_limit_counts_the_bytes_of_the_full_key() {
    let site = Site::new();
    let (store, sent) = site.recorded();
    let longest = "\u{e9}".to_owned() + &"k".repeat(1022 - site.name("").len());
    let too_long = format!("{longest}k");
    expect_refused(store.set(&too_long, b"", Expiry::never()));
    expect_refused(store.get(&too_long).map(drop));
    expect_refused(store.remove(&too_long));
    let filled = store.get_or_create(&too_long, Expiry::never(), || Err("it was built"));
    assert!(matches!(filled, Err(LoadError::Cache(_))), "{filled:?}");
    assert_eq!(sent.names(), "");
    assert_eq!([fill(&store, &longest, || "value"), read(&store, &longest)], ["value"; 2]);
}

#[test]
#[ignore = "needs a server"]
fn the_value_limit_counts_the_payload_and_applies_to_writes_only() {
    let site = Site::new();
    let limited = |limit| (site.builder().max_value_bytes(limit).build().unwrap(), limit);
    let sliding = Expiry::after(HOUR).sliding(HOUR);
    for (store, limit) in [limited(0), (site.store(), 1 << 20), limited(3 << 20)] {
        store.set("key", &vec![7; limit], sliding).unwrap();
        expect_refused(store.set("key", &vec![8; limit + 1], sliding));
        assert!(limited(0).0.get("key").unwrap() == Some(vec![7; limit]));
        let filled = store.get_or_create("other", sliding, || Ok::<_, ()>(vec![8; limit + 1]));
        let Err(LoadError::Cache(error)) = filled else { panic!("it was accepted") };
        expect_refused(Err(error));
        assert_eq!(site.keys(), [site.name("key")], "the lease is given up");
    }
}

#[test]
#[ignore = "needs a server"]
fn an_expiry_under_a_millisecond_or_past_the_calendar_sends_nothing() {
    let site = Site::new();
    let (store, sent) = site.recorded();
    let fraction = Duration::from_micros(999);
    for expiry in [
        Expiry::after(fraction),
        Expiry::after(HOUR).sliding(fraction),
        Expiry::at(time_at(now_ms()) + fraction),
        Expiry::after(HOUR).not_after(UNIX_EPOCH - HOUR),
        Expiry::at(time_at(253_402_300_800_000)),
    ] {
        expect_refused(store.set("key", b"value", expiry));
    }
    assert_eq!(sent.names(), "");
}

#[test]
#[ignore = "needs a server"]
fn instances_are_apart() {
    let site = Site::new();
    let other = patient(&site.client, &format!("{}:other", site.instance)).build().unwrap();
    let filled = fill(&site.store(), "key", || fill(&other, "key", || "theirs") + " and ours");
    assert_eq!([read(&site.store(), "key"), read(&other, "key")], [&filled, "theirs"]);
}
