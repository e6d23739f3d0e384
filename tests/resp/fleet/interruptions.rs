//! Subscriptions that are cut, fall silent or cannot start.

use hostcache::{Action, Backplane, ErrorKind, RespBackplane};

use super::*;
use crate::support::proxy::{Link, Proxy};
use crate::support::{eventually, millis};

fn backplane(proxy: &Proxy, fault: Link) -> RespBackplane {
    // A cut must be noticed without the heartbeat's help.
    let heartbeat = if fault == Link::Frozen { millis(500) } else { PATIENCE * 10 };
    RespBackplane::builder(&proxy.client(), CHANNEL).heartbeat(heartbeat).build().unwrap()
}

#[test]
#[ignore = "needs a server"]
fn a_cut_or_frozen_subscription_gives_a_gap_and_reconnects() {
    for fault in [Link::Cut, Link::Frozen] {
        let server = Server::start();
        let proxy = Proxy::before(&server);
        let subscription = backplane(&proxy, fault).subscribe().unwrap();
        let publisher = RespBackplane::new(&server.client(), CHANNEL).unwrap();
        proxy.set_link(fault);
        publisher.publish(Action::Set, "lost").unwrap();
        assert_eq!(next(&subscription), "gap");
        proxy.set_link(Link::Open);
        assert_eq!(next(&subscription), "gap", "for what was sent meanwhile");
        publisher.publish(Action::Set, "heard").unwrap();
        assert_eq!(next(&subscription), "heard");
    }
}

#[test]
#[ignore = "needs a server"]
fn memory_is_not_trusted_while_the_subscription_is_down() {
    for fault in [Link::Cut, Link::Frozen] {
        let server = Server::start();
        let (proxy, writer) = (Proxy::before(&server), open(&server.client()));
        ["key", "unread"].iter().for_each(|key| set(&writer, key, "old"));
        let reader = Cache::builder(NAME).server(&proxy.client());
        let reader = reader.backplane(backplane(&proxy, fault)).build().unwrap();
        ["key", "unread"].iter().for_each(|key| await_memory_hit(&reader, key));
        proxy.set_link(fault);
        ["key", "unread"].iter().for_each(|key| set(&writer, key, "new"));
        eventually("the fault is noticed", || read(&reader, "key") == "new");
        for value in ["newer", "newest"] {
            set(&writer, "key", value);
            assert_eq!(read(&reader, "key"), value, "{fault:?}");
        }
        set(&writer, "key", "last unheard");
        proxy.set_link(Link::Open);
        await_memory_hit(&reader, "key");
        assert_eq!([read(&reader, "key"), read(&reader, "unread")], ["last unheard", "new"]);
        set(&writer, "key", "heard");
        eventually("messages arrive again", || read(&reader, "key") == "heard");
    }
}

#[test]
#[ignore = "needs a server"]
fn a_cache_that_is_built_during_an_outage_loads_and_later_joins_in() {
    let mut server = Server::start();
    server.kill();
    let alone = RespBackplane::new(&server.client(), CHANNEL).unwrap();
    assert_eq!(alone.subscribe().unwrap_err().kind(), ErrorKind::Unavailable);
    let cache = open(&server.client());
    assert_eq!([load(&cache, "key", "first"), load(&cache, "key", "second")], ["first", "second"]);
    server.restart();
    let writer = open(&server.client());
    set(&writer, "key", "shared");
    await_memory_hit(&cache, "key");
    assert_eq!(read(&cache, "key"), "shared");
    writer.remove("key").unwrap();
    eventually("the removal is heard", || read(&cache, "key") == "miss");
}
