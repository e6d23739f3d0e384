//! Locks on a server.

use std::time::{Duration, Instant};

use hostcache::{LockGuard, Locker, RespLocker};

use super::*;
use crate::support::server::patient_client;
use crate::support::{Child, Sandbox, eventually, millis, seconds};

/// Longer than any test waits, so nothing is explained by a lapse.
const LONG_LEASE: Duration = seconds(3600);

fn locker(url: &str, lease: Duration) -> RespLocker {
    RespLocker::builder(&patient_client(url), "jobs").lease(lease).build().unwrap()
}

fn try_lock(locker: &RespLocker) -> Option<LockGuard> {
    locker.acquire("job", Duration::ZERO).unwrap()
}

#[test]
#[ignore = "needs a server"]
fn processes_that_count_under_a_lock_lose_no_step() {
    let (server, sandbox) = (Server::start(), Sandbox::new());
    std::fs::write(&sandbox.root, "0").unwrap();
    let mut children = [(); 4].map(|()| {
        Child::spawn(&[&server.url(), &sandbox.root], |parent| {
            let (locker, file) = (locker(parent.argument(0), LONG_LEASE), parent.argument(1));
            parent.say("ready");
            parent.hear();
            for _ in 0..100 {
                let _guard = locker.acquire("{job} }{", LONG_LEASE).unwrap().unwrap();
                let count: u32 = std::fs::read_to_string(file).unwrap().parse().unwrap();
                std::thread::yield_now();
                std::fs::write(file, (count + 1).to_string()).unwrap();
            }
        })
    });
    children.iter().for_each(|child| child.expect("ready"));
    children.iter_mut().for_each(|child| child.say("go"));
    children.into_iter().for_each(Child::finish);
    assert_eq!(std::fs::read_to_string(&sandbox.root).unwrap(), "400");
}

#[test]
#[ignore = "needs a server"]
fn a_lock_outlives_its_lease_while_its_holder_lives_and_no_longer() {
    let server = Server::start();
    let holder = Child::spawn(&[&server.url()], |parent| {
        let guard = try_lock(&locker(parent.argument(0), millis(1500))).unwrap();
        loop {
            parent.say(guard.is_held());
            let Some(_) = parent.hear() else { return };
        }
    });
    let (mut holder, rival) = (holder, locker(&server.url(), LONG_LEASE));
    holder.expect("true");
    let start = Instant::now();
    assert!(rival.acquire("job", seconds(3)).unwrap().is_none());
    assert!(start.elapsed() >= seconds(3));
    assert_eq!(holder.ask("still?"), "true");
    holder.kill();
    assert!(rival.acquire("job", PATIENCE).unwrap().is_some());
}

#[test]
#[ignore = "needs a server"]
fn a_holder_learns_of_its_loss_and_leaves_the_next_holders_lock_alone() {
    let server = Server::start();
    let first = try_lock(&locker(&server.url(), seconds(1))).unwrap();
    administer(&server, &["FLUSHALL"]);
    let rival = locker(&server.url(), LONG_LEASE);
    let second = try_lock(&rival).unwrap();
    eventually("the first holder knows", || !first.is_held());
    drop(first);
    assert!(try_lock(&rival).is_none());
    let left = server.call(&["TTL", &keys(&server, "jobs:*")[0]]);
    assert!(matches!(left, Reply::Integer(3000..)), "the loser renewed it: {left:?}");
    drop(second);
    assert!(try_lock(&rival).is_some());
}

#[test]
#[ignore = "needs a server"]
fn a_lock_that_cannot_be_renewed_is_not_held() {
    let mut server = Server::start();
    let locker = locker(&server.url(), millis(300));
    let guard = try_lock(&locker).unwrap();
    server.kill();
    eventually("the holder knows", || !guard.is_held());
    assert!(locker.acquire("job", PATIENCE).is_err());
}

#[test]
#[ignore = "needs a server"]
fn a_release_wakes_a_waiter() {
    let server = Server::start();
    let locker = locker(&server.url(), LONG_LEASE);
    let guard = try_lock(&locker).unwrap();
    let waiter = std::thread::spawn(move || locker.acquire("job", LONG_LEASE).unwrap().is_some());
    await_blocked_client(&server);
    drop(guard);
    eventually("the waiter wakes", || waiter.is_finished());
    assert!(waiter.join().unwrap());
}

#[test]
#[ignore = "needs a server"]
fn other_names_and_other_lockers_are_not_excluded() {
    let server = Server::start();
    let jobs = locker(&server.url(), LONG_LEASE);
    let _guard = try_lock(&jobs).unwrap();
    assert!(jobs.acquire("another", Duration::ZERO).unwrap().is_some());
    assert!(try_lock(&RespLocker::new(&server.client(), "reports").unwrap()).is_some());
}
