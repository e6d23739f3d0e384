//! The write log and strict caches, on a cluster and under a sentinel.

use super::*;
use crate::support::cluster::{Cluster, Watched, await_replication, order, text};
use crate::support::server::patient_client;
use crate::support::{eventually, millis};

fn strict(url: &str, name: &str) -> Cache<String> {
    let client = Client::builder(url).timeout(seconds(2)).build().unwrap();
    Cache::builder(name).server(&client).strict(millis(400)).ttl(seconds(3600)).build().unwrap()
}

fn is_memory_hit(cache: &Cache<String>, key: &str) -> bool {
    cache.get(key).unwrap();
    cache.peek(key).is_some()
}

fn expect_no_stale_read(writer: &Cache<String>, reader: &Cache<String>, key: &str) {
    for round in 0..20 {
        writer.set(key, round.to_string()).unwrap();
        assert_eq!(reader.get(key).unwrap(), Some(round.to_string()));
        eventually("memory is trusted", || is_memory_hit(reader, key));
    }
}

#[test]
#[ignore = "needs a server"]
fn a_strict_cache_has_no_stale_read_on_any_node() {
    let cluster = Cluster::start();
    let [writer, reader] = [(); 2].map(|()| strict(&cluster.url(), NAME));
    for node in 0..3 {
        expect_no_stale_read(&writer, &reader, &cluster.key_on(node, NAME, "key"));
    }
}

#[test]
#[ignore = "needs a server"]
fn a_strict_cache_has_no_stale_read_before_or_after_a_failover() {
    let mut servers = Watched::start();
    let [writer, reader] = [(); 2].map(|()| strict(&servers.url(), NAME));
    expect_no_stale_read(&writer, &reader, "key");
    await_replication(&servers.primary, &servers.replica);
    servers.primary.kill();
    for cache in [&writer, &reader] {
        eventually("a write succeeds", || cache.set("spare", "value".into()).is_ok());
    }
    expect_no_stale_read(&writer, &reader, "key");
}

/// The commands are those of `redis-cli --cluster del-node`.
#[test]
#[ignore = "needs a server"]
fn a_subscription_on_a_node_that_has_left_the_cluster_does_not_keep_a_value_stale() {
    let cluster = Cluster::with_replica();
    let leaver = &cluster.nodes[3];
    // A client subscribes on any node, so more are opened until one has chosen this.
    let has_subscriber = || text(leaver.call(&["CLIENT", "LIST"])).contains("sub=1");
    let readers: Vec<_> = std::iter::repeat_with(|| open(&patient_client(&leaver.url()), NAME))
        .scan(false, |was_there, reader| {
            (!std::mem::replace(was_there, has_subscriber())).then_some(reader)
        })
        .take(20)
        .collect();
    assert!(has_subscriber());
    let writer = || {
        open(&Client::builder(&cluster.nodes[0].url()).timeout(seconds(2)).build().unwrap(), NAME)
    };
    writer().set("key", "old".into()).unwrap();
    readers.iter().for_each(|reader| eventually("a hit", || is_memory_hit(reader, "key")));

    let id = text(leaver.call(&["CLUSTER", "MYID"]));
    cluster.nodes[..3].iter().for_each(|node| order(node, &["CLUSTER", "FORGET", &id]));
    order(leaver, &["CLUSTER", "RESET", "SOFT"]);
    writer().set("key", "new".into()).unwrap();
    for reader in &readers {
        eventually("the write is found", || reader.get("key").unwrap().as_deref() == Some("new"));
    }
}

#[cfg(unix)]
#[test]
#[ignore = "needs a server"]
fn a_silent_node_does_not_keep_other_caches_from_renewing_their_leases() {
    use hostcache::{Command, Executor};

    let cluster = Cluster::start();
    let client = Client::builder(&cluster.url()).timeout(seconds(2)).build().unwrap();
    let node_of_log = |name: &String| {
        let epoch = format!("{name}:hostcache:epoch:v1:");
        let slot = client.execute(&[Command::new("CLUSTER").arg("KEYSLOT").arg(&epoch)]).unwrap();
        let hostcache::Reply::Integer(slot) = slot[0] else { panic!("{slot:?}") };
        Cluster::first_owner(slot as usize)
    };
    let [silenced, healthy] = [1, 0].map(|node| {
        let name = (0..).map(|it| format!("cache{it}")).find(|it| node_of_log(it) == node).unwrap();
        let cache = Cache::<String>::builder(&name).server(&client).strict(millis(400));
        (cache.build().unwrap(), cluster.key_on(node, &name, "key"))
    });
    for (cache, key) in [&silenced, &healthy] {
        cache.set(key, "value".into()).unwrap();
        eventually("a hit", || is_memory_hit(cache, key));
    }
    cluster.nodes[1].freeze();
    eventually("the silence is noticed", || silenced.0.peek(&silenced.1).is_none());
    // Each round of renewals would otherwise wait out a time-out, which is longer than the lease.
    let mut trusted_since = std::time::Instant::now();
    eventually("trust lasts for several leases", || {
        if !is_memory_hit(&healthy.0, &healthy.1) {
            trusted_since = std::time::Instant::now();
        }
        trusted_since.elapsed() > millis(1200)
    });
    cluster.nodes[1].thaw();
    eventually("the other is renewed again", || is_memory_hit(&silenced.0, &silenced.1));
}
