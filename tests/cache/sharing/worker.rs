//! A child process that holds a cache, and answers each command with one line.
//!
//! Its load runs on a thread of its own, so that a test can watch it and say when it ends.

use std::panic::AssertUnwindSafe;
use std::sync::{Arc, LazyLock, Mutex, mpsc};
use std::time::UNIX_EPOCH;

use hostcache::{Cache, LoadError, OnWaitTimeout, Options, TestClock};

use super::read;
use crate::support::setups::Setup;
use crate::support::{Child, PATIENCE, Parent, eventually, millis, seconds};

pub fn worker(setup: &Setup) -> Child {
    Child::spawn(&[&setup.to_string(), "system clock"], serve)
}

/// Workers whose test clocks agree, and move with the command `advance`.
pub fn timed_worker(setup: &Setup) -> Child {
    Child::spawn(&[&setup.to_string(), "test clock"], serve)
}

/// Opens the cache at the first command.
pub fn serve(parent: &Parent) {
    let setup: Setup = parent.argument(0).parse().unwrap();
    let clock = TestClock::new();
    clock.set(UNIX_EPOCH + seconds(2_000_000_000));
    let cache = LazyLock::new(|| match parent.argument(1) {
        "test clock" => setup.builder_at(&clock).build().unwrap(),
        _ => setup.open(),
    });
    let mut load = None;
    while let Some(command) = parent.hear() {
        let mut answer = None;
        let mut begin = |key, options| load = Some(Load::begin(cache.with(options), key));
        let mut result = Ok(());
        match command.split(' ').collect::<Vec<_>>()[..] {
            ["get", key] => answer = Some(read(&cache, key)),
            ["set", key, value] => result = cache.set(key, value.to_owned()),
            ["remove", key] => result = cache.remove(key),
            ["expire", key] => result = cache.expire(key),
            ["untag", tag] => result = cache.remove_by_tag(tag),
            ["clear"] => result = cache.clear(),
            ["advance", count] => clock.advance(seconds(count.parse().unwrap())),
            ["load", key] => begin(key, Options::new().wait(PATIENCE * 2)),
            ["load-impatiently", key] => begin(key, Options::new().wait(millis(20))),
            ["load-strictly", key] => {
                begin(key, Options::new().wait(millis(20)).on_wait_timeout(OnWaitTimeout::Fail));
            }
            ["return", value] => load.as_ref().unwrap().result.send(value.to_owned()).unwrap(),
            ["state"] => answer = Some(load.as_ref().unwrap().state(&cache)),
            ["loads"] => answer = Some(cache.stats().loads.to_string()),
            _ => unreachable!("{command}"),
        }
        parent.say(match result {
            Ok(()) => answer.unwrap_or("done".into()),
            Err(error) => format!("{error:?}"),
        });
    }
}

struct Load {
    state: Arc<Mutex<Option<String>>>,
    result: mpsc::Sender<String>,
    earlier_waits: u64,
}

impl Load {
    fn begin(cache: Cache<String>, key: &str) -> Self {
        let (result, results) = mpsc::channel::<String>();
        let load = Self { state: Arc::default(), result, earlier_waits: cache.stats().waits };
        let (state, key) = (load.state.clone(), key.to_owned());
        std::thread::spawn(move || {
            let report = |text| *state.lock().unwrap() = Some(text);
            let call = || {
                cache.get_or_load_with(&key, |entry| {
                    report(format!("loading after {}", entry.previous().map_or("none", |it| it)));
                    entry.tag("loaded");
                    match results.recv().as_deref() {
                        Ok("panic") => std::panic::resume_unwind(Box::new(())),
                        Ok("failure") | Err(_) => Err(()),
                        Ok(value) => Ok(value.to_owned()),
                    }
                })
            };
            report(match std::panic::catch_unwind(AssertUnwindSafe(call)) {
                Ok(Ok(value)) => format!("got {value}"),
                Ok(Err(LoadError::Loader(()))) => "failed".into(),
                Ok(Err(LoadError::Cache(error))) => format!("{:?}", error.kind()),
                Err(_) => "panicked".into(),
            });
        });
        load
    }

    fn state(&self, cache: &Cache<String>) -> String {
        let so_far = if cache.stats().waits > self.earlier_waits { "waiting" } else { "starting" };
        self.state.lock().unwrap().clone().unwrap_or(so_far.into())
    }
}

pub trait Worker {
    /// Gives a command that must succeed.
    fn run(&mut self, command: &str) -> &mut Self;

    /// Waits for the load to get to `state`.
    fn reach(&mut self, state: &str) -> &mut Self;
}

impl Worker for Child {
    #[track_caller]
    fn run(&mut self, command: &str) -> &mut Self {
        assert_eq!(self.ask(command), "done", "{command}");
        self
    }

    #[track_caller]
    fn reach(&mut self, state: &str) -> &mut Self {
        let mut now = String::new();
        eventually(state, || {
            now = self.ask("state");
            now == state || !["starting", "waiting", "loading"].iter().any(|it| now.starts_with(it))
        });
        assert_eq!(now, state);
        self
    }
}

/// Waits until one of the workers loads and all the others wait, and returns that one's place.
#[track_caller]
pub fn sole_loader(workers: &mut [Child]) -> usize {
    let mut loaders = Vec::new();
    eventually("one loads and the others wait", || {
        let states: Vec<_> = workers.iter_mut().map(|worker| worker.ask("state")).collect();
        loaders = (0..states.len()).filter(|at| states[*at].starts_with("loading")).collect();
        assert!(loaders.len() <= 1, "{states:?}");
        !loaders.is_empty()
            && states.iter().filter(|it| *it == "waiting").count() == states.len() - 1
    });
    loaders[0]
}

pub fn total_loads(workers: &mut [Child]) -> u64 {
    workers.iter_mut().map(|worker| worker.ask("loads").parse::<u64>().unwrap()).sum()
}
