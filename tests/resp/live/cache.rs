//! A cache that has a server and no directory.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use hostcache::{Cache, Options, Reply};

use super::site::Site;
use super::*;
use crate::support::server::patient_client;
use crate::support::{Child, PATIENCE, Parent, eventually, logged, seconds};

/// A cache that shares nothing with another but the server.
fn open_at(url: &str, name: &str) -> Cache<String> {
    let cache = Cache::builder(name).server(&patient_client(url)).build().unwrap();
    cache.with(Options::new().wait(PATIENCE * 2))
}

fn open(site: &Site) -> Cache<String> {
    open_at(&site.url, &site.instance)
}

fn load(cache: &Cache<String>, key: &str, loader: impl FnOnce() -> String) -> String {
    cache.get_or_load(key, || Ok::<_, ()>(loader())).unwrap()
}

#[test]
#[ignore = "needs a server"]
fn one_loader_runs_for_all() {
    let site = Site::new();
    let (caches, loads) = ([(); 8].map(|()| open(&site)), AtomicUsize::new(0));
    let loader = || {
        let earlier = loads.fetch_add(1, Ordering::SeqCst);
        let waiting = || caches.iter().filter(|cache| cache.stats().waits > 0).count();
        eventually("the others wait", || waiting() >= 7);
        earlier.to_string()
    };
    thread::scope(|scope| {
        for cache in &caches {
            scope.spawn(move || assert_eq!(load(cache, "key", loader), "0"));
        }
    });
    assert_eq!(loads.into_inner(), 1);
}

#[test]
#[ignore = "needs a server"]
fn a_late_load_is_never_stored_over_a_write() {
    type Write = fn(&Cache<String>) -> hostcache::Result<()>;
    let writes: [(&str, Write, Option<&str>); 5] = [
        ("set", |cache| cache.set("set", "new".into()), Some("new")),
        ("remove", |cache| cache.remove("remove"), None),
        ("expire", |cache| cache.expire("expire"), None),
        ("untag", |cache| cache.remove_by_tag("tag"), None),
        ("clear", Cache::clear, None),
    ];
    let site = Site::new();
    for (key, write, after) in writes {
        let cache = open(&site).with(Options::new().tag("tag"));
        assert_eq!(
            load(&cache, key, || write(&open(&site)).map(|()| "old".into()).unwrap()),
            "old"
        );
        assert_eq!(open(&site).get(key).unwrap().as_deref(), after, "{key}, in another cache");
        assert_eq!(cache.get(key).unwrap().as_deref(), after, "{key}, in the loader's cache");
    }
}

#[test]
#[ignore = "needs a server"]
fn a_live_loaders_lease_is_renewed_past_its_three_seconds() {
    let site = Site::new();
    let (holder, waiter) = (open(&site), open(&site));
    thread::scope(|scope| {
        load(&holder, "key", || {
            scope.spawn(|| assert_eq!(load(&waiter, "key", || never().into()), "slow"));
            eventually("the other waits", || waiter.stats().waits > 0);
            thread::sleep(seconds(4));
            let lease = site.keys().into_iter().find(|name| name.contains(":lease:")).unwrap();
            assert!((1..=3000).contains(&site.ttl_of(&lease)));
            "slow".into()
        });
    });
    assert_eq!(open(&site).get("key").unwrap().unwrap(), "slow");
}

#[test]
#[ignore = "needs a server"]
fn a_killed_loader_is_replaced() {
    let site = Site::new();
    let holder = Child::spawn(&[&site.url, &site.instance], |parent: &Parent| {
        load(&open_at(parent.argument(0), parent.argument(1)), "key", || {
            parent.say("loading");
            parent.hear().unwrap()
        });
    });
    holder.expect("loading");
    let cache = open(&site);
    let heir = thread::spawn({
        let cache = cache.clone();
        move || load(&cache, "key", || "heir".into())
    });
    eventually("the heir waits", || cache.stats().waits > 0);
    holder.kill();
    eventually("the heir loads", || heir.is_finished());
    assert_eq!(open(&site).get("key").unwrap().unwrap(), heir.join().unwrap());
}

#[test]
#[ignore = "needs a server"]
fn a_store_given_to_a_cache_keeps_its_own_keys_apart() {
    let site = Site::new();
    let cache = || Cache::<String>::builder("products").store(site.store()).build().unwrap();
    site.store().set("key", b"the store's", Expiry::never()).unwrap();
    load(&cache(), "key", || "the cache's".into());
    assert_eq!(cache().get("key").unwrap().unwrap(), "the cache's");
    assert_eq!(read(&site.store(), "key"), "the store's");
}

#[test]
#[ignore = "needs a server"]
fn failures_are_logged_without_keys_or_values() {
    let site = Site::new();
    spoil(&site);
    // In a child, so that the log holds this test's lines alone.
    let child = Child::spawn(&[&site.url, &site.instance], |parent: &Parent| {
        logged();
        let cache = open_at(parent.argument(0), parent.argument(1));
        for key in ["secret-damaged", "secret-list"] {
            assert_eq!(cache.get(key).unwrap(), None);
            assert_eq!(load(&cache, key, || "secret".into()), "secret");
        }
        parent.say(format!("{:?}", logged()));
    });
    let log = child.hear();
    assert!(log.contains("WRONGTYPE") && log.contains("RDC1"), "{log}");
    assert!(!log.contains("secret"), "{log}");
}

#[test]
#[ignore = "needs a server"]
fn a_load_mends_an_entry_that_is_damaged_or_of_another_type() {
    let site = Site::new();
    spoil(&site);
    for key in ["secret-damaged", "secret-list"] {
        load(&open(&site), key, || "mended".into());
        assert_eq!(open(&site).get(key).unwrap().as_deref(), Some("mended"), "{key}");
    }
}

fn spoil(site: &Site) {
    site.plant("secret-damaged", &["secret"]);
    assert_eq!(site.call("RPUSH", &site.name("secret-list"), &["secret"]), Reply::Integer(1));
}
