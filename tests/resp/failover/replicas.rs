//! A URL that lists a primary and its replicas, with no cluster and no sentinel.

use hostcache::{Expiry, Reply, Store};

use super::*;
use crate::support::cluster::*;
use crate::support::eventually;
use crate::support::server::{Server, patient_client};

fn listing(servers: &[&Server]) -> Client {
    let addresses: Vec<_> = servers.iter().map(|server| server.address()).collect();
    patient_client(&format!("redis://{}", addresses.join(",")))
}

#[test]
#[ignore = "needs a server"]
fn the_primary_is_found_behind_a_dead_server_and_a_replica() {
    let (mut dead, primary) = (Server::start(), Server::start_with(&PROMPT_SYNC));
    let replica = replica_of(&primary);
    dead.kill();
    store(&listing(&[&dead, &replica, &primary]), NAME).set("key", b"v", Expiry::never()).unwrap();
    assert_eq!(primary.call(&["DBSIZE"]), Reply::Integer(1));
}

#[test]
#[ignore = "needs a server"]
fn caches_follow_a_promotion() {
    let mut primary = Server::start_with(&PROMPT_SYNC);
    let replica = replica_of(&primary);
    let [writer, reader] = [(); 2].map(|()| open(&listing(&[&primary, &replica]), NAME));
    writer.set("key", "old".into()).unwrap();
    assert_eq!(reader.get("key").unwrap().unwrap(), "old");
    primary.kill();
    order(&replica, &["REPLICAOF", "NO", "ONE"]);
    eventually("a write is taken", || writer.set("key", "new".into()).is_ok());
    eventually("it is read", || reader.get("key").unwrap().is_some_and(|it| it == "new"));
}

#[test]
#[ignore = "needs a server"]
fn all_return_to_the_first_of_two_primaries() {
    let (mut first, second) = (Server::start(), Server::start());
    first.kill();
    let store = store(&listing(&[&first, &second]), NAME);
    store.set("key", b"v", Expiry::never()).unwrap();
    first.restart();
    eventually("the first is used", || store.get("key").unwrap().is_none());
}
