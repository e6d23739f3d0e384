//! Users with few rights.

use std::time::Duration;

use hostcache::{Error, ErrorKind, Expiry, Inspector, Locker, RespLocker, RespStore, Store};

use super::*;
use crate::support::server::{documented_acl, patient_client};
use crate::support::{eventually, seconds};

/// Makes the documented user, changed by the rules in `changes`.
fn log_in(server: &Server, changes: &[&str]) -> Client {
    administer(server, &[&documented_acl(), changes].concat());
    patient_client(&format!("redis://app:secret@{}", server.address()))
}

#[track_caller]
fn assert_denied(error: &Error, command: &str) {
    let text = error.to_string();
    assert_eq!(error.kind(), ErrorKind::PermissionDenied, "{text}");
    assert!(text.contains(command) && text.contains("ACL"), "{text}");
    assert!(!text.contains("secret") && !text.contains("private"), "{text}");
}

#[test]
#[ignore = "needs a server"]
fn the_documented_acl_allows_every_operation_and_each_command_in_it_is_used() {
    let server = Server::start();
    let client = log_in(&server, &[]);
    administer(&server, &["CONFIG", "RESETSTAT"]);
    client.ping().unwrap();
    use_a_cache(&server, &client);
    use_a_store(&client);
    use_a_locker(&server, &client);
    assert_eq!(server.call(&["ACL", "LOG"]), Reply::Array(Vec::new()));
    let used = text(&server.call(&["INFO", "commandstats"]));
    for command in documented_acl().iter().filter_map(|rule| rule.strip_prefix('+')) {
        assert!(used.contains(&format!("cmdstat_{command}:")), "{command} is not needed");
    }
}

fn use_a_cache(server: &Server, client: &Client) {
    let (cache, other) = (tagged(&open(client), "red"), open(client));
    let waiter = std::thread::scope(|scope| {
        let mut waiter = None;
        let loader = || {
            waiter = Some(scope.spawn(|| load(&other, "key", "the waiter's")));
            await_blocked_client(server);
            Ok::<_, Error>("loaded".to_owned())
        };
        cache.get_or_load("key", loader).unwrap();
        waiter.unwrap().join().unwrap()
    });
    assert_eq!(waiter, "loaded");
    assert!(cache.get_or_load("fails", || Err(std::io::Error::other("no"))).is_err());
    let echo = |keys: &[&str]| {
        Ok::<Vec<_>, Error>(keys.iter().map(|key| (key.to_string(), key.to_string())).collect())
    };
    cache.get_or_load_many(&["a", "{b}"], echo).unwrap();
    assert!(!other.get_many(&["a", "{b}"]).unwrap().contains(&None));
    type Removal = fn(&Cache<String>) -> hostcache::Result<()>;
    let removals: [Removal; 4] =
        [|it| it.remove("key"), |it| it.expire("key"), |it| it.remove_by_tag("red"), Cache::clear];
    for remove in removals {
        set(&cache, "key", "set");
        eventually("the value shows", || read(&other, "key") == "set");
        remove(&cache).unwrap();
        eventually("the value goes", || read(&other, "key") == "miss");
    }
}

fn use_a_store(client: &Client) {
    let store = RespStore::builder(client).instance_name(NAME).build().unwrap();
    store.set("sliding", b"value", Expiry::never().sliding(seconds(600))).unwrap();
    assert_eq!(store.get("sliding").unwrap().unwrap(), b"value");
    store.refresh("sliding").unwrap();
    store.remove("sliding").unwrap();
    let built = store.get_or_create("built", Expiry::never(), || Ok::<_, Error>(b"new".to_vec()));
    assert_eq!(built.unwrap(), b"new");
}

fn use_a_locker(server: &Server, client: &Client) {
    let locker = RespLocker::builder(client, NAME).lease(seconds(1)).build().unwrap();
    let guard = locker.acquire("job", Duration::ZERO).unwrap().unwrap();
    std::thread::scope(|scope| {
        let waiter = scope.spawn(|| locker.acquire("job", PATIENCE).unwrap());
        await_blocked_client(server);
        drop(guard);
        assert!(waiter.join().unwrap().is_some());
    });
}

#[test]
#[ignore = "needs a server"]
fn a_denied_command_or_key_is_a_clear_error() {
    let denials: [(&[&str], _); 4] = [
        (&["-get"], "GET"),
        (&["-set"], "EVAL"),
        (&["-publish"], "PUBLISH"),
        (&["resetkeys", "~products:hostcache:*"], "EVAL"),
    ];
    for (rules, command) in denials {
        let server = Server::start();
        let cache = open(&log_in(&server, rules));
        assert_denied(&cache.set("private key", "private value".into()).unwrap_err(), command);
        assert_eq!(load(&cache, "another", "loaded"), "loaded");
    }
}

#[test]
#[ignore = "needs a server"]
fn a_denied_channel_or_script_fails_the_build() {
    for (rule, command) in
        [("resetchannels", "SUBSCRIBE"), ("-subscribe", "SUBSCRIBE"), ("-eval", "EVAL")]
    {
        let server = Server::start();
        let built = Cache::<String>::builder(NAME).server(&log_in(&server, &[rule])).build();
        assert_denied(&built.unwrap_err(), command);
    }
}

#[test]
#[ignore = "needs a server"]
fn another_database_needs_select_and_an_inspector_needs_scan() {
    let server = Server::start();
    let url = format!("redis://app:secret@{}/1", server.address());
    log_in(&server, &[]);
    assert_denied(&patient_client(&url).ping().unwrap_err(), "SELECT");
    log_in(&server, &["+select"]);
    let client = patient_client(&url);
    set(&open(&client), "key", "value");
    assert_denied(&Inspector::server(&client).caches().unwrap_err(), "SCAN");
    log_in(&server, &["+select", "+scan"]);
    assert_eq!(Inspector::server(&client).caches().unwrap(), [NAME]);
}
