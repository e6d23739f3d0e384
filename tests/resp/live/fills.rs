//! Building a value once, with leases.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc;
use std::thread;

use hostcache::Client;

use super::recorder::Recorder;
use super::site::{Site, patient};
use super::*;
use crate::support::server::patient_client;
use crate::support::{Child, PATIENCE, Parent, eventually, millis, seconds};

/// Fills `key` when told to. Says `building` or `waiting`, then its value, then its commands.
fn filler(parent: &Parent) {
    let sent = Recorder::new(&patient_client(parent.argument(0)));
    let fill_timeout = seconds(parent.argument(2).parse().unwrap());
    let store = patient(&sent, parent.argument(1)).fill_timeout(fill_timeout).build().unwrap();
    parent.hear();
    let value = thread::scope(|scope| {
        let filling = scope.spawn(|| {
            fill(&store, "key", || {
                parent.say("building");
                parent.hear().unwrap()
            })
        });
        eventually("it waits or ends", || sent.names().contains("XREAD") || filling.is_finished());
        if sent.names().contains("XREAD") {
            parent.say("waiting");
        }
        filling.join().unwrap()
    });
    parent.say(value);
    parent.say(sent.names());
}

#[test]
#[ignore = "needs a server"]
fn twenty_processes_build_once_and_none_polls() {
    let site = Site::new();
    let spawn = |_| Child::spawn(&[&site.url, &site.instance, "180"], filler);
    let mut waiters: Vec<_> = (0..20).map(spawn).collect();
    waiters.iter_mut().for_each(|child| child.say("go"));
    let states: Vec<_> = waiters.iter().map(Child::hear).collect();
    assert_eq!(states.iter().filter(|state| *state == "waiting").count(), 19, "{states:?}");
    let mut builder = waiters.remove(states.iter().position(|it| it == "building").unwrap());
    // Time in which a waiter that polled would show it.
    thread::sleep(millis(500));
    assert_eq!(builder.ask("built"), "built");
    builder.expect("GET EVAL GET EVAL");
    for waiter in waiters {
        waiter.expect("built");
        // On Ruvio 0.2 each waiter wakes the next.
        let commands = waiter.hear();
        assert!(
            ["GET EVAL XREAD GET", "GET EVAL XREAD EVAL GET"].contains(&&*commands),
            "{commands}"
        );
    }
}

/// Starts eight callers of `key`, runs `release` once all wait, and checks what they get.
fn waiters_get(site: &Site, release: impl FnOnce(), expected: &str, expected_builds: usize) {
    let ((store, sent), builds) = (site.recorded(), AtomicUsize::new(0));
    let (answer, answers) = mpsc::channel();
    let build = || format!("build {}", builds.fetch_add(1, Ordering::SeqCst) + 1);
    thread::scope(|scope| {
        (0..8).for_each(|_| _ = scope.spawn(|| answer.send(fill(&store, "key", build))));
        sent.await_waiters(8);
        release();
        // Shorter than the lease and the callers' patience, so only a wake-up gets them here.
        (0..8).for_each(|_| assert_eq!(answers.recv_timeout(PATIENCE).unwrap(), expected));
    });
    assert_eq!((builds.into_inner(), &*read(&store, "key")), (expected_builds, expected));
}

type Ending = Box<dyn FnOnce() -> Result<Vec<u8>, ()> + Send>;

/// A caller that is building `key` on a thread, until it is told how to end.
struct Builder(mpsc::Sender<Ending>, thread::JoinHandle<Option<Vec<u8>>>);

impl Builder {
    fn begin(store: RespStore) -> Self {
        let ((ending, endings), (begun, has_begun)) = (mpsc::channel::<Ending>(), mpsc::channel());
        let create = move || begun.send(()).map_err(drop).and_then(|()| endings.recv().unwrap()());
        let call = move || store.get_or_create("key", Expiry::never(), create).ok();
        let thread = thread::spawn(|| catch_unwind(AssertUnwindSafe(call)).ok().flatten());
        has_begun.recv_timeout(PATIENCE).unwrap();
        Self(ending, thread)
    }

    fn end(self, ending: Ending) -> Option<Vec<u8>> {
        self.0.send(ending).unwrap();
        self.1.join().unwrap()
    }

    #[track_caller]
    fn finish(self, value: &'static str) {
        assert_eq!(self.end(Box::new(move || Ok(value.into()))).unwrap(), value.as_bytes());
    }
}

#[test]
#[ignore = "needs a server"]
fn one_waiter_takes_over_from_a_builder_that_fails_or_panics() {
    let endings: [Ending; 2] =
        [Box::new(|| Err(())), Box::new(|| std::panic::resume_unwind(Box::new(())))];
    for ending in endings {
        let site = Site::new();
        let builder = Builder::begin(site.store());
        waiters_get(&site, || assert_eq!(builder.end(ending), None), "build 1", 1);
    }
}

#[test]
#[ignore = "needs a server"]
fn one_waiter_takes_over_when_a_killed_builders_lease_lapses() {
    let site = Site::new();
    let mut builder = Child::spawn(&[&site.url, &site.instance, "3"], filler);
    assert_eq!(builder.ask("go"), "building");
    waiters_get(&site, || builder.kill(), "build 1", 1);
}

#[test]
#[ignore = "needs a server"]
fn a_set_defeats_a_fill_and_its_waiters_get_the_new_value() {
    let site = Site::new();
    let builder = Builder::begin(site.store());
    waiters_get(&site, || site.store().set("key", b"set", Expiry::never()).unwrap(), "set", 0);
    builder.finish("late");
    assert_eq!(read(&site.store(), "key"), "set");
}

#[test]
#[ignore = "needs a server"]
fn a_remove_defeats_a_fill_and_one_of_its_waiters_builds() {
    let site = Site::new();
    let builder = Builder::begin(site.store());
    waiters_get(&site, || site.store().remove("key").unwrap(), "build 1", 1);
    site.store().remove("key").unwrap();
    builder.finish("late");
    assert_eq!(site.stored("key"), None);
}

#[test]
#[ignore = "needs a server"]
fn a_fill_never_overwrites_another_clients_set() {
    let site = Site::new();
    let builder = Builder::begin(site.store());
    let release = || {
        site.plant("key", &["RDC1\n0\n0\ntheirs"]);
        builder.finish("ours");
    };
    waiters_get(&site, release, "theirs", 0);
}

#[test]
#[ignore = "needs a server"]
fn a_commit_that_comes_before_the_waiter_blocks_is_not_missed() {
    let site = Site::new();
    let ((store, sent), builder) = (site.recorded(), Builder::begin(site.store()));
    sent.before("XREAD", || builder.finish("built"));
    let waiter = thread::spawn(move || fill(&store, "key", never));
    eventually("the waiter returns", || waiter.is_finished());
    assert_eq!((&*waiter.join().unwrap(), sent.names().matches("XREAD").count()), ("built", 1));
}

#[test]
#[ignore = "needs a server"]
fn a_waiter_that_times_out_builds_and_stores_for_itself() {
    let site = Site::new();
    let builder = Builder::begin(site.store());
    let impatient = site.builder().fill_wait(millis(20)).build().unwrap();
    waiters_get(&site, || assert_eq!(fill(&impatient, "key", || "own"), "own"), "own", 0);
    builder.finish("late");
    assert_eq!(read(&impatient, "key"), "own");
}

#[test]
#[ignore = "needs a server"]
fn a_remove_also_defeats_a_waiter_that_timed_out() {
    let site = Site::new();
    let first = Builder::begin(site.store());
    let impatient = Builder::begin(site.builder().fill_wait(millis(20)).build().unwrap());
    site.store().remove("key").unwrap();
    impatient.finish("late");
    first.finish("later");
    assert_eq!(site.stored("key"), None);
}

#[test]
#[ignore = "needs a server"]
fn a_late_commit_is_refused_and_leaves_the_next_builders_lease() {
    let site = Site::new();
    let late = Builder::begin(site.builder().fill_timeout(millis(20)).build().unwrap());
    let next = Builder::begin(site.store());
    late.finish("late");
    assert_eq!(site.stored("key"), None);
    waiters_get(&site, || next.finish("next"), "next", 0);
}

#[test]
#[ignore = "needs a server"]
fn waiters_never_starve_the_commit_on_a_pool_of_one() {
    for waiting_connections in [0, 1, 32] {
        let mut site = Site::new();
        let pool = Client::builder(&site.url).timeout(PATIENCE).max_connections(1);
        site.client = pool.max_waiting_connections(waiting_connections).build().unwrap();
        let builder = Builder::begin(site.store());
        let release = || {
            assert_eq!(read(&site.store(), "other"), "miss");
            builder.finish("built");
        };
        waiters_get(&site, release, "built", 0);
    }
}
