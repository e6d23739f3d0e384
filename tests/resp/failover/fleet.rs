//! Processes that share one cache, and keep it busy while something happens to its servers.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, Instant};

use hostcache::{Cache, Client, Expiry, RespStore, Store};

use super::{NAME, ok, open, store};
use crate::support::server::patient_client;
use crate::support::{Child, PATIENCE, Parent, eventually, millis, seconds};

/// Many times what a call's few time-outs add up to.
const CALL_LIMIT: Duration = seconds(30);

pub fn busy_keys() -> Vec<String> {
    (0..12).map(|number| format!("busy:{number}")).collect()
}

pub struct Fleet {
    url: String,
    workers: Vec<Child>,
}

impl Fleet {
    pub fn start(url: &str) -> Self {
        let workers: Vec<_> = (0..3).map(|_| Child::spawn(&[url], work)).collect();
        workers.iter().for_each(|worker| worker.expect("ready"));
        Self { url: url.to_owned(), workers }
    }

    /// Writes in one process, and waits until all have the value in memory.
    #[track_caller]
    pub fn spread(&mut self, writer: usize, key: &str, value: &str) {
        // A failed write is made good by a later removal, so an outage is waited out on another key.
        for key in ["spare", key] {
            eventually("a write succeeds", || {
                self.workers[writer].ask(format!("set {key} {value}")) == "true"
            });
        }
        self.expect_everywhere(key, value);
    }

    #[track_caller]
    pub fn expect_everywhere(&mut self, key: &str, value: &str) {
        for worker in &mut self.workers {
            let start = Instant::now();
            eventually("a value spreads", || {
                let seen = worker.ask(format!("get {key}"));
                assert!(start.elapsed() < PATIENCE / 2, "{key} is {seen}, not {value}");
                seen == value
            });
        }
    }

    /// Runs `event` under load, and returns why calls failed.
    pub fn during(&mut self, event: impl FnOnce()) -> Vec<String> {
        self.workers.iter_mut().for_each(|worker| assert_eq!(worker.ask("churn"), "busy"));
        event();
        self.workers.iter_mut().for_each(|worker| worker.say("stop"));
        let failures =
            |worker: &Child| serde_json::from_str::<Vec<String>>(&worker.hear()).unwrap();
        self.workers.iter().flat_map(failures).collect()
    }

    /// Every process comes to see what a new one sees, and then hears of the others' writes.
    #[track_caller]
    pub fn expect_convergence(mut self) {
        for writer in 0..self.workers.len() {
            self.spread(writer, "probe", &format!("from-{writer}"));
        }
        let client = patient_client(&self.url);
        for key in busy_keys() {
            let start = Instant::now();
            eventually("all agree", || {
                let stored = read(&open(&client, NAME), &key);
                let seen: Vec<_> =
                    self.workers.iter_mut().map(|it| it.ask(format!("get {key}"))).collect();
                assert!(start.elapsed() < PATIENCE / 2, "{key} is {stored}, but they see {seen:?}");
                !stored.starts_with("error") && seen.iter().all(|value| *value == stored)
            });
        }
        self.workers.into_iter().for_each(Child::finish);
    }
}

fn read(cache: &Cache<String>, key: &str) -> String {
    cache
        .get(key)
        .map_or_else(|error| format!("error: {error}"), |found| found.unwrap_or("miss".into()))
}

fn work(parent: &Parent) {
    let client = Client::builder(parent.argument(0)).timeout(seconds(5)).build().unwrap();
    let (cache, store) = (open(&client, NAME), store(&client, "plain"));
    parent.say("ready");
    while let Some(line) = parent.hear() {
        match line.split(' ').collect::<Vec<_>>()[..] {
            ["get", key] => parent.say(read(&cache, key)),
            ["set", key, value] => parent.say(cache.set(key, value.into()).is_ok()),
            ["churn"] => {
                let is_over = AtomicBool::new(false);
                let failures = std::thread::scope(|scope| {
                    let threads = [(); 2].map(|()| scope.spawn(|| churn(&cache, &store, &is_over)));
                    parent.say("busy");
                    parent.hear();
                    is_over.store(true, SeqCst);
                    threads.map(|thread| thread.join().unwrap())
                });
                parent.say(serde_json::to_string(&failures.concat()).unwrap());
            }
            _ => panic!("unknown order: {line}"),
        }
    }
}

/// Returns why calls failed. Each value starts with its key.
fn churn(cache: &Cache<String>, store: &RespStore, is_over: &AtomicBool) -> Vec<String> {
    let (keys, mut failures) = (busy_keys(), Vec::new());
    let value = |key: &str| format!("{key}={}", rand::random::<u32>());
    let check = |key: &str, value: &[u8]| {
        assert!(value.starts_with(format!("{key}=").as_bytes()), "{key} has another's value");
    };
    let check_all = |found: Vec<Option<String>>| {
        let found = keys.iter().zip(found).filter_map(|(key, value)| Some((key, value?)));
        found.for_each(|(key, value)| check(key, value.as_bytes()));
    };
    while !is_over.load(SeqCst) {
        let (key, start) = (&keys[rand::random_range(0..keys.len())], Instant::now());
        let outcome = match rand::random_range(0..8) {
            0 => cache.set(key, value(key)),
            1 => cache.remove(key),
            2 => cache.get_many(&keys).map(check_all),
            3 => {
                check(key, cache.get_or_load(key, || ok(value(key))).unwrap().as_bytes());
                Ok(())
            }
            4 => store.set(key, value(key).as_bytes(), Expiry::never()),
            5 => store.remove(key),
            6 => store.get(key).map(|found| found.iter().for_each(|value| check(key, value))),
            _ => cache.get(key).map(|found| found.iter().for_each(|it| check(key, it.as_bytes()))),
        };
        assert!(start.elapsed() < CALL_LIMIT, "a call outlasted its deadline");
        failures.extend(outcome.err().map(|error| error.to_string()));
        // Leaves the servers enough of a small machine to keep their own time-outs.
        std::thread::sleep(millis(3));
    }
    failures
}
