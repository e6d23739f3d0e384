//! The lease and the wake-up stream beside an entry.

use std::thread;

use super::recorder::Recorder;
use super::site::{Site, patient};
use super::*;
use crate::support::{eventually, seconds};

/// Fills `key` while a second caller waits, and runs `meanwhile`.
fn fill_with_a_waiter(store: &RespStore, sent: &Recorder, key: &str, meanwhile: impl FnOnce()) {
    thread::scope(|scope| {
        fill(store, key, || {
            sent.take();
            scope.spawn(|| assert_eq!(fill(store, key, never), "built"));
            sent.await_waiters(1);
            meanwhile();
            "built"
        });
    });
    assert_eq!(read(store, key), "built");
}

#[test]
#[ignore = "needs a server"]
fn a_fill_that_nobody_waits_for_has_only_a_lease_and_leaves_nothing() {
    let site = Site::new();
    let store = RespStore::builder(&site.client).instance_name(&site.instance);
    let store = store.fill_protocol(hostcache::FillProtocol::Leases).build().unwrap();
    let start = now_ms();
    let failed = store.get_or_create("key", Expiry::never(), || {
        let [lease] = &site.keys()[..] else { panic!("{:?}", site.keys()) };
        let left = site.ttl_of(lease);
        assert!((29_999 - (now_ms() - start)..=30_000).contains(&left), "{left}");
        Err(())
    });
    assert!(failed.is_err());
    assert_eq!(site.keys(), [""; 0]);
    fill(&store, "key", || "value");
    assert_eq!(site.keys(), [site.name("key")]);
}

#[test]
#[ignore = "needs a server"]
fn side_keys_have_lifetimes_and_vanish() {
    let site = Site::new();
    let sent = Recorder::new(&site.client);
    let store = patient(&sent, &site.instance).fill_timeout(seconds(3)).build().unwrap();
    fill_with_a_waiter(&store, &sent, "key", || {
        let [lease, stream] = &site.keys()[..] else { panic!("{:?}", site.keys()) };
        assert_eq!(*stream, lease.replace(":lease:", ":wake:"));
        assert!((1..=3000).contains(&site.ttl_of(lease)));
        assert!((3000..=8000).contains(&site.ttl_of(stream)));
    });
    eventually("only the entry is left", || site.keys() == [site.name("key")]);
}

/// Ruvio and clusters refuse a script whose keys are in different slots.
#[test]
#[ignore = "needs a server"]
fn braces_in_keys_and_instance_names_do_not_break_a_fill() {
    let site = Site::new();
    let sent = Recorder::new(&site.client);
    for suffix in ["", "{", "}", "{}", "{tag}", "}{"] {
        let store = patient(&sent, &format!("{}{suffix}", site.instance)).build().unwrap();
        for key in ["", "a{b", "a}b", "a{}b", "a{t}b", "{{}}"] {
            fill_with_a_waiter(&store, &sent, key, || {});
            store.remove(key).unwrap();
            fill(&store, key, || store.remove(key).map(|()| "late").unwrap());
            assert_eq!(read(&store, key), "miss", "{suffix} {key}");
        }
    }
}
