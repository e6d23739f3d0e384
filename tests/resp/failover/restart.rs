//! A single server that forgets everything.

use hostcache::{Expiry, Store};

use super::fleet::Fleet;
use super::*;
use crate::support::cluster::order;
use crate::support::server::Server;

#[test]
#[ignore = "needs a server"]
fn processes_converge_after_a_restart() {
    let mut server = Server::start();
    let mut fleet = Fleet::start(&server.url());
    fleet.spread(0, "key", "lost");
    fleet.during(|| server.restart());
    fleet.expect_everywhere("key", "miss");
    fleet.expect_convergence();
}

#[test]
#[ignore = "needs a server"]
fn a_creation_is_stored_after_the_scripts_are_flushed_but_not_after_a_restart() {
    let mut server = Server::start();
    let store = store(&server.client(), NAME);
    let flush = || {
        order(&server, &["SCRIPT", "FLUSH"]);
        ok(vec![1])
    };
    store.get_or_create("flushed", Expiry::never(), flush).unwrap();
    assert_eq!(store.get("flushed").unwrap(), Some(vec![1]));
    let restart = || {
        server.restart();
        ok(vec![2])
    };
    assert_eq!(store.get_or_create("restarted", Expiry::never(), restart).unwrap(), [2]);
    assert_eq!(store.get("restarted").unwrap(), None);
}
