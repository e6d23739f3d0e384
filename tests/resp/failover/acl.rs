//! What the documented user needs besides, on several servers.

use super::*;
use crate::support::cluster::*;
use crate::support::server::{Server, documented_acl, patient_client};

fn grant(server: &Server, additions: &[&str]) {
    order(server, &[&documented_acl(), additions].concat());
}

fn assert_shared(url: &str, key: &str, servers: &[&Server]) {
    let client = patient_client(&url.replace("://", "://app:secret@"));
    open(&client, NAME).set(key, "value".into()).unwrap();
    assert_eq!(open(&client, NAME).get(key).unwrap().unwrap(), "value");
    for server in servers {
        assert_eq!(server.call(&["ACL", "LOG"]), hostcache::Reply::Array(Vec::new()));
    }
}

#[test]
#[ignore = "needs a server"]
fn a_cluster_needs_its_map_and_asking() {
    let cluster = Cluster::start();
    cluster.nodes.iter().for_each(|node| grant(node, &["+cluster|slots", "+asking"]));
    let key = cluster.key_on(0, NAME, "moving");
    let _migration = cluster.begin_migration(cluster.slot_of(NAME, &key), 0, 1);
    assert_shared(&cluster.url(), &key, &cluster.nodes.iter().collect::<Vec<_>>());
    assert!(reports(&cluster.nodes[1], "cmdstat_asking:"));
}

#[test]
#[ignore = "needs a server"]
fn sentinels_and_a_list_of_servers_need_role() {
    let primary = Server::start_with(&PROMPT_SYNC);
    let (replica, sentinel) = (replica_of(&primary), sentinel(&primary, 60_000, ""));
    [&primary, &replica].iter().for_each(|server| grant(server, &["+role"]));
    assert_shared(&format!("redis+sentinel://{}/main", sentinel.address()), "key", &[&primary]);
    // Here `CLUSTER SLOTS` is denied, and need not be allowed.
    assert_shared(&format!("redis://{},{}", replica.address(), primary.address()), "key", &[]);
}
