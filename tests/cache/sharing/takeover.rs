//! One loader at a time across processes, and what happens when it does not finish.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use hostcache::{ErrorKind, FileLocker, LoadError, LockGuard, Locker, OnWaitTimeout, Options};

use super::worker::{Worker, sole_loader, timed_worker, total_loads, worker};
use super::*;
use crate::support::setups::{Kind, NAME, Setup, Stage, per_setup};
use crate::support::{Child, scaled};

per_setup!(shared:
    many_processes_fetch_a_single_use_token_once,
    one_waiter_takes_over_from_a_loader_that_fails_panics_or_dies,
    a_write_ends_the_loaders_turn,
    the_first_of_two_loads_is_stored_when_a_waiter_loses_patience,
);

fn all_run(workers: &mut [Child], command: &str) {
    workers.iter_mut().for_each(|worker| worker.say(command));
    workers.iter().for_each(|worker| worker.expect("done"));
}

fn many_processes_fetch_a_single_use_token_once(setup: &Setup) {
    let mut workers: Vec<_> = (0..scaled(12, 50)).map(|_| timed_worker(setup)).collect();
    for (previous, token) in [("none", "t1"), ("t1", "t2"), ("t2", "t3")] {
        all_run(&mut workers, "load token");
        let loader = sole_loader(&mut workers);
        workers[loader].reach(&format!("loading after {previous}")).run(&format!("return {token}"));
        workers.iter_mut().for_each(|worker| _ = worker.reach(&format!("got {token}")));
        all_run(&mut workers, "advance 300");
    }
    assert_eq!(total_loads(&mut workers), 3);

    let (slow, strict) = workers.split_first_mut().unwrap();
    slow.run("load token").reach("loading after t3");
    all_run(strict, "load-strictly token");
    strict.iter_mut().for_each(|worker| _ = worker.reach("Timeout"));
    slow.run("return t4").reach("got t4");
    strict.iter_mut().for_each(|worker| assert_eq!(worker.ask("get token"), "t4"));
    assert_eq!(total_loads(&mut workers), 4);
}

fn one_waiter_takes_over_from_a_loader_that_fails_panics_or_dies(setup: &Setup) {
    let mut waiters: Vec<_> = (0..10).map(|_| worker(setup)).collect();
    for (ending, loads) in ["failure", "panic", "kill"].into_iter().zip(1..) {
        let (mut holder, load) = (worker(setup), format!("load {ending}"));
        holder.run(&load).reach("loading after none");
        all_run(&mut waiters, &load);
        waiters.iter_mut().for_each(|waiter| _ = waiter.reach("waiting"));
        let survivor = match ending {
            "kill" => {
                holder.kill();
                None
            }
            _ => {
                let state = if ending == "panic" { "panicked" } else { "failed" };
                holder.run(&format!("return {ending}")).reach(state);
                Some(holder)
            }
        };
        let heir = sole_loader(&mut waiters);
        waiters[heir].run("return v1");
        waiters.iter_mut().for_each(|waiter| _ = waiter.reach("got v1"));
        assert_eq!(total_loads(&mut waiters), loads);
        if let Some(mut survivor) = survivor {
            survivor.run(&load).reach("got v1");
        }
    }
}

fn a_write_ends_the_loaders_turn(setup: &Setup) {
    let [mut holder, mut waiter] = [(); 2].map(|()| worker(setup));
    holder.run("load key").reach("loading after none");
    waiter.run("load key").reach("waiting");
    setup.open().remove("key").unwrap();
    waiter.reach("loading after none").run("return v2").reach("got v2");
    assert_eq!(holder.run("return v1").reach("got v1").ask("get key"), "v2");
}

#[test]
fn a_write_ends_the_loaders_turn_where_there_is_no_store() {
    for kind in [Kind::MemoryWithDirectory, Kind::MemoryWithEveryone] {
        let stage = Stage::new(kind);
        let [mut holder, mut waiter] = [(); 2].map(|()| worker(&stage));
        holder.run("load key").reach("loading after none");
        waiter.run("load key").reach("waiting");
        stage.open().remove("key").unwrap();
        waiter.reach("loading after none").run("return v2").reach("got v2");
        assert_eq!(holder.run("return v1").reach("got v1").ask("get key"), "miss");
    }
}

fn the_first_of_two_loads_is_stored_when_a_waiter_loses_patience(setup: &Setup) {
    let [mut holder, mut impatient] = [(); 2].map(|()| worker(setup));
    holder.run("load key").reach("loading after none");
    impatient.run("load-impatiently key").run("return first").reach("got first");
    assert_eq!(holder.run("return second").reach("got second").ask("get key"), "first");
}

type Interlude = Box<dyn FnOnce() + Send>;

/// Runs something just before a caller first tries for a loader's lock.
struct PausingLocker(FileLocker, Mutex<Option<Interlude>>);

impl Locker for PausingLocker {
    fn acquire(&self, name: &str, timeout: Duration) -> hostcache::Result<Option<LockGuard>> {
        let interlude = self.1.lock().unwrap().take_if(|_| timeout.is_zero());
        interlude.into_iter().for_each(|interlude| interlude());
        self.0.acquire(name, timeout)
    }
}

fn paused_before_its_lock(setup: &Setup, interlude: Interlude) -> Cache<String> {
    let locker = FileLocker::new(&setup.directory(), NAME).unwrap();
    setup.builder().locker(PausingLocker(locker, Mutex::new(Some(interlude)))).build().unwrap()
}

#[test]
fn a_caller_paused_between_its_miss_and_its_lock_takes_the_value_filled_meanwhile() {
    let stage = Stage::new(Kind::OwnStore);
    let mut filler = worker(&stage);
    let fill = move || _ = filler.run("load key").run("return v1").reach("got v1");
    let cache = paused_before_its_lock(&stage, Box::new(fill));
    assert_eq!(cache.get_or_load("key", never).unwrap(), "v1");
}

#[test]
fn a_caller_paused_before_its_lock_does_not_load_beside_the_next_holder() {
    let stage = Stage::new(Kind::OwnStore);
    let holder = Arc::new(Mutex::new(worker(&stage)));
    holder.lock().unwrap().run("load key").reach("loading after none");
    let same_holder = holder.clone();
    let fail_and_retry = move || {
        let mut holder = same_holder.lock().unwrap();
        holder.run("return failure").reach("failed").run("load key").reach("loading after none");
    };
    let strict = Options::new().wait(Duration::ZERO).on_wait_timeout(OnWaitTimeout::Fail);
    let cache = paused_before_its_lock(&stage, Box::new(fail_and_retry)).with(strict);
    let result = cache.get_or_load("key", never);
    assert!(matches!(result, Err(LoadError::Cache(error)) if error.kind() == ErrorKind::Timeout));
}
