//! Runs a real cache, with memory as its only level, under many schedules of its threads.
//!
//! Threads switch at the locks in [`crate::cache::memory::sync`] and inside loaders, but not between two atomic
//! operations. The tests' own atomics are the standard ones, so they add no switches.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};
use std::time::Duration;

use shuttle::scheduler::{PctScheduler, RandomScheduler};
use shuttle::thread::{self, JoinHandle};
use shuttle::{Config, Runner};

use crate::{Cache, Options, Result};

/// For each of two schedulers.
const SCHEDULES: usize = 250;

const OLD: u32 = 1;
const NEW: u32 = 2;

struct Scene {
    cache: Cache<u32>,
    loads: [AtomicU32; 3],
    has_written: AtomicBool,
}

impl Scene {
    fn spawn<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Self) -> T + Send + 'static,
    ) -> JoinHandle<T> {
        let scene = self.clone();
        thread::spawn(move || work(&scene))
    }

    /// Returns how many loads of `key` began before this one.
    fn load(&self, key: usize) -> u32 {
        let earlier = self.loads[key].fetch_add(1, SeqCst);
        thread::sleep(Duration::ZERO);
        earlier
    }
}

fn explore(test: impl Fn(Arc<Scene>) + Copy + Send + Sync + 'static) {
    let run = move || {
        let cache = Cache::builder("model").wait(Duration::from_secs(3600)).build().unwrap();
        let cache = cache.with(Options::new().tag("tag"));
        test(Arc::new(Scene { cache, loads: Default::default(), has_written: false.into() }));
    };
    let mut config = Config::new();
    config.stack_size = 1 << 20;
    Runner::new(RandomScheduler::new(SCHEDULES), config.clone()).run(run);
    Runner::new(PctScheduler::new(3, SCHEDULES), config).run(run);
}

fn join<T, const N: usize>(threads: [JoinHandle<T>; N]) -> [T; N] {
    threads.map(|thread| thread.join().unwrap())
}

#[test]
fn racing_callers_share_one_load() {
    explore(|scene| {
        let call = |it: &Scene| it.cache.get_or_load("0", || Ok::<_, ()>(it.load(0))).unwrap();
        assert_eq!(join([(); 3].map(|()| scene.spawn(call))), [0; 3]);
        assert_eq!(scene.loads[0].load(SeqCst), 1);
    });
}

#[test]
fn one_waiter_takes_over_from_a_failed_loader() {
    explore(|scene| {
        let call = |it: &Scene| {
            it.cache.get_or_load("0", || Some(it.load(0)).filter(|n| *n > 0).ok_or(())).ok()
        };
        let mut answers = join([(); 3].map(|()| scene.spawn(call)));
        answers.sort();
        assert_eq!(answers, [None, Some(1), Some(1)]);
        assert_eq!(scene.loads[0].load(SeqCst), 2);
    });
}

/// Two callers load from a source that changes just before `write`.
fn beats_a_late_load(write: fn(&Cache<u32>) -> Result<()>) {
    explore(move |scene| {
        let call = |it: &Scene| {
            let loader = || {
                let read = if it.has_written.load(SeqCst) { NEW } else { OLD };
                it.load(0);
                Ok::<_, ()>(read)
            };
            it.cache.get_or_load("0", loader).unwrap()
        };
        let callers = [(); 2].map(|()| scene.spawn(call));
        let writer = scene.spawn(move |it| {
            it.has_written.store(true, SeqCst);
            write(&it.cache).unwrap();
            call(it)
        });
        assert_eq!(writer.join().unwrap(), NEW);
        join(callers);
        assert_eq!(call(&scene), NEW);
    });
}

#[test]
fn a_set_beats_a_late_load() {
    beats_a_late_load(|cache| cache.set("0", NEW));
}

#[test]
fn a_removal_beats_a_late_load() {
    beats_a_late_load(|cache| cache.remove("0"));
}

#[test]
fn an_expiry_beats_a_late_load() {
    beats_a_late_load(|cache| cache.expire("0"));
}

#[test]
fn a_tag_removal_beats_a_late_load() {
    beats_a_late_load(|cache| cache.remove_by_tag("tag"));
}

#[test]
fn a_clear_beats_a_late_load() {
    beats_a_late_load(Cache::clear);
}

#[test]
fn overlapping_batches_load_each_key_once_without_deadlock() {
    explore(|scene| {
        let batch = |keys: [&'static str; 2]| {
            scene.spawn(move |it| {
                let load = |key: &&str| (key.to_string(), it.load(key.parse().unwrap()));
                let loader =
                    |missing: &[&str]| Ok::<Vec<_>, ()>(missing.iter().map(load).collect());
                assert_eq!(it.cache.get_or_load_many(&keys, loader).unwrap(), [Some(0); 2]);
            })
        };
        join([["0", "1"], ["1", "2"], ["2", "0"]].map(batch));
        assert_eq!(scene.loads.each_ref().map(|loads| loads.load(SeqCst)), [1; 3]);
    });
}
