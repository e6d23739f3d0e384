//! Strict caches: what a write waits for, and what `build` refuses.

use std::time::Duration;

use hostcache::{ErrorKind, Inspector};

use super::*;
use crate::support::proxy::{Link, Proxy};
use crate::support::server::{documented_acl, patient_client};
use crate::support::{Child, Parent, eventually, millis, seconds};

const LEASE: Duration = millis(400);

fn strict(client: &Client) -> Cache<String> {
    Cache::builder(NAME).server(client).strict(LEASE).build().unwrap()
}

/// How many processes hold a lease, or held one that no writer has seen end.
fn members(server: &Server) -> usize {
    let table = &keys(server, "*:members:*")[0];
    let Reply::Array(fields) = server.call(&["HKEYS", table]) else { panic!("HKEYS failed") };
    fields.iter().filter(|field| text(field).starts_with('m')).count()
}

fn member(parent: &Parent) {
    let cache = strict(&patient_client(parent.argument(0)));
    await_memory_hit(&cache, "key");
    parent.say("ready");
    while let Some(line) = parent.hear() {
        if line == "exit" {
            std::process::exit(0);
        }
        parent.say(read(&cache, "key"));
    }
}

fn start_member(url: &str) -> Child {
    let child = Child::spawn(&[url], member);
    child.expect("ready");
    child
}

#[test]
#[ignore = "needs a server"]
fn no_read_is_stale_once_a_write_has_returned() {
    let server = Server::start();
    let (writer, reader) = (tagged(&strict(&server.client()), "tag"), strict(&server.client()));
    for round in 0..200 {
        set(&writer, "key", &round.to_string());
        assert_eq!(read(&reader, "key"), round.to_string());
        await_memory_hit(&reader, "key");
        match round % 8 {
            0 => writer.remove("key"),
            2 => writer.expire("key"),
            4 => writer.remove_by_tag("tag"),
            6 => writer.clear(),
            _ => continue,
        }
        .unwrap();
        assert_eq!(read(&reader, "key"), "miss", "round {round}");
    }
}

#[test]
#[ignore = "needs a server"]
fn a_member_that_is_cut_off_or_deaf_serves_nothing_stale() {
    for fault in [Link::Frozen, Link::Severed] {
        let server = Server::start();
        let proxy = Proxy::before(&server);
        let (writer, reader) = (strict(&server.client()), strict(&proxy.client()));
        set(&writer, "key", "old");
        await_memory_hit(&reader, "key");
        proxy.set_link(fault);
        set(&writer, "key", "new");
        assert_ne!(read(&reader, "key"), "old", "{fault:?}");
        proxy.set_link(Link::Open);
        eventually("it is back", || read(&reader, "key") == "new");
    }
}

#[cfg(unix)]
#[test]
#[ignore = "needs a server"]
fn a_frozen_member_is_waited_for_once_even_if_the_server_has_forgotten_it() {
    for before_the_write in ["PING", "FLUSHALL"] {
        let server = Server::start();
        let writer = strict(&server.client());
        set(&writer, "key", "old");
        let mut member = start_member(&server.url());
        member.stop();
        // It is asked before it wakes, so that the read races with its renewal.
        member.say("read");
        administer(&server, &[before_the_write]);
        set(&writer, "key", "new");
        set(&writer, "other", "value");
        assert_eq!(members(&server), 0);
        member.resume();
        member.expect("new");
    }
}

#[test]
#[ignore = "needs a server"]
fn a_member_that_a_snapshot_does_not_list_is_waited_for() {
    let mut server = Server::start();
    // Long enough to outlast the restart.
    let strict = |client| Cache::builder(NAME).server(&client).strict(seconds(2)).build().unwrap();
    set(&strict(server.client()), "key", "old");
    administer(&server, &["SAVE"]);
    let proxy = Proxy::before(&server);
    let member = strict(proxy.client());
    await_memory_hit(&member, "key");
    proxy.set_link(Link::Stalled);
    server.restart();
    eventually("the snapshot is loaded", || server.log().contains("DB loaded from disk"));
    set(&strict(server.client()), "key", "new");
    let served = member.peek("key");
    proxy.set_link(Link::Open);
    assert_eq!(served, None);
}

#[test]
#[ignore = "needs a server"]
fn a_server_whose_clock_was_set_back_holds_writers_up_only_once() {
    let server = Server::start();
    let writer = strict(&server.client());
    set(&writer, "key", "old");
    // What a dead member and a quiet period look like after the step.
    let (table, far_off) = (&keys(&server, "*:members:*")[0], "99999999999999");
    let row = format!("{far_off} 1-0");
    administer(&server, &["HSET", table, "m1 1 host", &row, "quiet", far_off]);
    set(&writer, "key", "new");
    set(&writer, "key", "newer");
    assert_eq!(members(&server), 0);
    assert_ne!(text(&server.call(&["HGET", table, "quiet"])), far_off);
}

#[test]
#[ignore = "needs a server"]
fn a_member_that_ends_cleanly_gives_its_lease_back() {
    let server = Server::start();
    set(&strict(&server.client()), "key", "value");
    let (returns, mut exits) = (start_member(&server.url()), start_member(&server.url()));
    assert_eq!(members(&server), 2);
    returns.finish();
    assert_eq!(members(&server), 1);
    exits.say("exit");
    assert!(exits.wait().success());
    assert_eq!(members(&server), 0);
}

#[test]
#[ignore = "needs a server"]
fn an_inspector_recognises_a_strict_cache() {
    let server = Server::start();
    let proxy = Proxy::before(&server);
    let (writer, reader) = (strict(&server.client()), strict(&proxy.client()));
    set(&writer, "key", "old");
    await_memory_hit(&reader, "key");
    proxy.set_link(Link::Frozen);
    Inspector::server(&server.client()).open(NAME).unwrap().remove("key").unwrap();
    assert_eq!(read(&reader, "key"), "miss");
}

#[test]
#[ignore = "needs a server"]
fn settings_that_cannot_keep_the_promise_are_refused() {
    let server = Server::start();
    let _first = strict(&server.client());
    let on_server = || Cache::<String>::builder(NAME).server(&server.client());
    for (builder, cause) in [
        (Cache::builder(NAME).strict(LEASE), "server"),
        (on_server().strict(millis(10)), "lease"),
        (on_server().strict(seconds(3600)), "lease"),
        (on_server().strict(LEASE).outage_ttl(seconds(1)), "outage_ttl"),
        (on_server().strict(LEASE * 2), "400 ms"),
    ] {
        let error = builder.build().unwrap_err();
        assert!(error.kind() == ErrorKind::Config && error.to_string().contains(cause), "{error}");
    }
}

#[test]
#[ignore = "needs a server"]
fn the_documented_commands_are_enough() {
    let server = Server::start();
    let url = server.url().replace("//", "//app:secret@");
    administer(&server, &documented_acl());
    let builder = Cache::<String>::builder(NAME).server(&patient_client(&url));
    let error = builder.strict(LEASE).build().unwrap_err();
    assert!(error.to_string().contains("strict"), "{error}");

    let page = include_str!("../../../docs/deployment.md");
    let row = page.lines().find(|line| line.starts_with("| A strict cache |")).unwrap();
    for command in row.split('`').nth(1).unwrap().split(' ') {
        administer(&server, &["ACL", "SETUSER", "app", command]);
    }
    let (writer, reader) = (strict(&patient_client(&url)), strict(&patient_client(&url)));
    for value in ["old", "new"] {
        set(&writer, "key", value);
        assert_eq!(read(&reader, "key"), value);
        await_memory_hit(&reader, "key");
    }
    drop(reader);
    assert_eq!(members(&server), 0);
}

#[test]
#[ignore = "needs a server"]
fn a_member_that_has_lost_its_place_in_the_log_drops_its_memory() {
    let server = Server::start();
    let reader = strict(&server.client());
    set(&reader, "key", "old");
    await_memory_hit(&reader, "key");
    // As if the write's entries had been trimmed away before the member came to read them.
    let log = &keys(&server, "*:log:*")[0];
    administer(&server, &["DEL", "products:ruvio:cache:v1:key", log]);
    eventually("memory is dropped", || read(&reader, "key") == "miss");
}
