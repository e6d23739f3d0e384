//! Conditional writes on a server that fails, and what each kind of call costs in round trips.

use hostcache::{Cache, Client, Error, LoadError, Outcome, Result};

use super::{administer, text};
use crate::support::proxy::{Link, Proxy};
use crate::support::server::{Server, patient_client};
use crate::support::{PATIENCE, eventually, millis};

fn open(client: &Client) -> Cache<u32> {
    Cache::builder("counts").server(client).circuit_breaker(millis(0)).build().unwrap()
}

fn add_one(cache: &Cache<u32>) -> Result<u32> {
    cache.update("count", |old| Ok(old.unwrap_or(0) + 1)).map_err(LoadError::into_inner)
}

#[test]
#[ignore = "needs a server"]
fn an_outage_neither_resets_nor_removes_a_count() {
    let server = Server::start();
    let proxy = Proxy::before(&server);
    let cache = open(&proxy.client());
    cache.set("count", 5).unwrap();

    let cut_off = cache.update("count", |_| {
        proxy.set_link(Link::Severed);
        Ok::<_, Error>(100)
    });
    assert_eq!(cut_off.unwrap_err().into_inner().outcome(), Outcome::NotApplied);
    cache.update::<()>("count", |old| panic!("a failed read gave {old:?}")).unwrap_err();
    cache.remove_if("count", |_| true).unwrap_err();

    proxy.set_link(Link::Open);
    assert!(cache.wait_for_background(PATIENCE));
    eventually("the server answers", || cache.remove_if("count", |_| false).is_ok());
    assert_eq!(add_one(&cache).unwrap(), 6);
}

#[test]
#[ignore = "needs a server"]
fn a_full_server_keeps_the_count_and_takes_a_conditional_removal() {
    let server = Server::start();
    let cache = open(&patient_client(&server.url()));
    cache.set("count", 5).unwrap();
    administer(&server, &["CONFIG", "SET", "maxmemory", "1"]);
    assert_eq!(add_one(&cache).unwrap_err().outcome(), Outcome::NotApplied);
    assert!(cache.wait_for_background(PATIENCE));
    assert!(cache.remove_if("count", |count| *count == 5).unwrap());
    assert_eq!(cache.get("count").unwrap(), None);
}

#[test]
#[ignore = "needs a server"]
fn an_update_of_a_strict_cache_is_seen_at_once_on_another_host() {
    let server = Server::start();
    let [writer, reader] = [(); 2].map(|()| {
        let builder = Cache::builder("counts").server(&patient_client(&server.url()));
        builder.strict(millis(300)).build().unwrap()
    });
    for count in 1..=50 {
        assert_eq!([add_one(&writer).ok(), reader.get("count").unwrap()], [Some(count); 2]);
    }
    writer.set_many([("count", 0), ("other", 0)]).unwrap();
    assert_eq!(reader.get("count").unwrap(), Some(0));
}

#[test]
#[ignore = "needs a server"]
fn batches_of_writes_are_pipelined() {
    let server = Server::start();
    let cache = open(&patient_client(&server.url()));
    let keys: Vec<_> = (0..1000).map(|number| number.to_string()).collect();
    let socket_reads = || {
        let info = text(&server.call(&["INFO", "stats"]));
        let count = info.lines().find_map(|line| line.strip_prefix("total_reads_processed:"));
        count.unwrap().parse::<usize>().unwrap()
    };
    let before = socket_reads();
    cache.set_many(keys.iter().zip(0..)).unwrap();
    cache.remove_many(&keys).unwrap();
    // One at a time, they would take 7,000.
    let reads = socket_reads() - before;
    assert!(reads < keys.len(), "the server read its sockets {reads} times");
}

#[test]
#[cfg(unix)]
#[ignore = "needs a server"]
fn an_update_whose_reply_is_lost_during_a_wipe_counts_once() {
    let (server, sandbox) = (Server::start(), crate::support::Sandbox::new());
    let proxy = Proxy::before(&server);
    let client = Client::builder(&proxy.url()).timeout(crate::support::seconds(1)).build().unwrap();
    let builder = Cache::builder("counts").server(&client).directory(&sandbox.directory());
    let cache = builder.circuit_breaker(millis(0)).build().unwrap();
    cache.set("count", 5).unwrap();
    let mut runs = 0;
    let updated = cache.update("count", |old| {
        runs += 1;
        if runs == 1 {
            std::fs::remove_dir_all(&sandbox.root).unwrap();
            // The reply to the write, and to the wake-up behind it.
            proxy.hold_next_with(":1\r\n$-1\r\n");
        }
        Ok::<_, Error>(old.unwrap_or(0) + 1)
    });
    assert_eq!((updated.unwrap_err().into_inner().outcome(), runs), (Outcome::Uncertain, 1));
    assert_eq!(open(&patient_client(&server.url())).get("count").unwrap(), Some(6));
}
