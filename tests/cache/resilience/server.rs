//! Round trips to a real server, and its outages.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use hostcache::{CacheBuilder, Client, Command, Executor, Reply, RespStore, Result, TestClock};

use super::*;
use crate::support::PATIENCE;
#[cfg(unix)]
use crate::support::seconds;
use crate::support::setups::{Kind, NAME, Stage};

struct Meter {
    client: Client,
    trips: AtomicUsize,
    commands: AtomicUsize,
    failures: AtomicUsize,
}

impl Meter {
    fn new(client: Client) -> Arc<Self> {
        Arc::new(Self { client, trips: 0.into(), commands: 0.into(), failures: 0.into() })
    }

    /// The round trips and commands that `work` takes.
    fn cost<T>(&self, work: impl FnOnce() -> T) -> (usize, usize) {
        let before = (self.trips.load(SeqCst), self.commands.load(SeqCst));
        work();
        (self.trips.load(SeqCst) - before.0, self.commands.load(SeqCst) - before.1)
    }
}

impl Executor for Meter {
    fn execute(&self, commands: &[Command<'_>]) -> Result<Vec<Reply>> {
        // Renewals of leases come when they will.
        if std::thread::current().name().is_none_or(|name| !name.ends_with("renew")) {
            self.trips.fetch_add(1, SeqCst);
            self.commands.fetch_add(commands.len(), SeqCst);
        }
        self.client.execute(commands).inspect_err(|_| _ = self.failures.fetch_add(1, SeqCst))
    }
}

fn builder(stage: &Stage, meter: &Arc<Meter>) -> CacheBuilder<String> {
    let store = RespStore::builder(meter).build().unwrap();
    Cache::builder(NAME).directory(&stage.directory()).store(store)
}

fn metered() -> (Stage, Arc<Meter>) {
    let stage = Stage::new(Kind::ServerWithDirectory);
    let meter = Meter::new(stage.server.as_ref().unwrap().client());
    (stage, meter)
}

#[test]
#[ignore = "needs a server"]
fn a_batch_that_must_wait_claims_only_its_first_keys() {
    let (stage, meter) = metered();
    let open = || builder(&stage, &meter).build().unwrap();
    super::batches::while_a_batch_waits(&open(), &open(), || {
        // A read of each key, and a claim and a release for a quarter of them.
        let commands = meter.commands.load(SeqCst);
        assert!(commands < 2000, "{commands}");
    });
}

#[test]
#[ignore = "needs a server"]
fn a_batch_takes_as_many_round_trips_for_two_hundred_keys_as_for_two() {
    let (stage, meter) = metered();
    let open = || tagged(&builder(&stage, &meter).build().unwrap(), &["x"]);
    open().get_or_load("makes the markers", || ok("value")).unwrap();
    let trips = [2, 200].map(|count| {
        let keys: Vec<_> = numbered(count).iter().map(|key| format!("{count}:{key}")).collect();
        let (loader, reader) = (open(), open());
        let load = meter.cost(|| loader.get_or_load_many(&keys, echo).unwrap());
        let get = meter.cost(|| assert!(!reader.get_many(&keys).unwrap().contains(&None)));
        (load.0, get.0)
    });
    assert_eq!(trips[0], trips[1]);
    assert_eq!(trips[1].1, 2, "one for the entries, and one for their tags");
}

#[test]
#[ignore = "needs a server"]
fn removals_take_as_many_commands_for_five_hundred_entries_as_for_one() {
    let (stage, meter) = metered();
    let cache = tagged(&builder(&stage, &meter).build().unwrap(), &["x"]);
    let costs = [1, 500].map(|count| {
        cache.get_or_load_many(&numbered(count), echo).unwrap();
        [meter.cost(|| cache.remove_by_tag("x").unwrap()), meter.cost(|| cache.clear().unwrap())]
    });
    assert_eq!(costs[0], costs[1]);
}

#[cfg(unix)]
#[test]
#[ignore = "needs a server"]
fn a_frozen_server_costs_one_time_out_and_a_removal_is_made_when_it_thaws() {
    for freezes_during_the_load in [false, true] {
        let (stage, clock) = (Stage::new(Kind::ServerWithDirectory), TestClock::new());
        let server = stage.server.as_ref().unwrap();
        let meter = Meter::new(Client::builder(&server.url()).timeout(seconds(2)).build().unwrap());
        let open = || builder(&stage, &meter).clock(&clock).circuit_breaker(seconds(100)).build();
        let cache = open().unwrap();
        set(&cache, "removed", "old");
        set(&cache, "kept", "old");
        if !freezes_during_the_load {
            server.freeze();
        }
        let loader = || {
            if freezes_during_the_load {
                server.freeze();
            }
            ok("loaded")
        };
        assert_eq!(cache.get_or_load("key", loader).unwrap(), "loaded");
        cache.get_or_load_many(&numbered(10), echo).unwrap();
        assert!(cache.remove("removed").is_err());
        assert_eq!([read(&cache, "removed"), read(&cache, "key")], ["miss", "loaded"]);
        assert_eq!(meter.failures.load(SeqCst), 1);
        server.thaw();
        clock.advance(seconds(100));
        assert_eq!(read(&cache, "removed"), "miss");
        assert!(cache.wait_for_background(PATIENCE));
        assert_eq!(["removed", "kept"].map(|key| read(&open().unwrap(), key)), ["miss", "old"]);
    }
}

#[test]
#[ignore = "needs a server"]
fn a_server_that_comes_back_empty_is_used_again() {
    let (mut stage, clock) = (Stage::new(Kind::ServerWithDirectory), TestClock::new());
    let cache = stage.builder_at(&clock).build().unwrap();
    set(&cache, "key", "old");
    stage.server.as_mut().unwrap().kill();
    assert!(cache.set("key", "lost".into()).is_err());
    assert_eq!(read(&cache, "key"), "miss");
    stage.server.as_mut().unwrap().restart();
    assert!(cache.wait_for_background(PATIENCE));
    cache.get_or_load("key", || ok("new")).unwrap();
    assert_eq!(read(&stage.open(), "key"), "new");
}
