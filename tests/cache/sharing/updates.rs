//! `update`, within a process and across several.

use std::panic::{AssertUnwindSafe, catch_unwind};

use hostcache::{
    Cache, Error, ErrorKind, LoadError, Lookup, OnWaitTimeout, Options, Result, TestClock,
};

use crate::support::setups::{Kind, Setup, Stage, per_setup};
use crate::support::{Child, MemoryStore, PATIENCE, millis, scaled, seconds};

macro_rules! wherever_atomic {
    ($($test:ident),+ $(,)?) => {
        per_setup!(shared: $($test),+);

        #[test]
        fn all_of_it_holds_in_a_cache_that_is_not_shared() {
            $($test(&Stage::new(Kind::Memory));)+
        }
    };
}

wherever_atomic!(
    threads_lose_no_update_and_run_each_closure_once,
    a_plain_write_in_between_has_the_closure_run_again,
    the_value_keeps_its_expiry_and_tags,
    an_error_or_a_panic_leaves_the_old_value,
    an_update_defeats_a_load_without_waiting_for_it,
);
per_setup!(shared: processes_lose_no_update, a_stuck_updater_is_waited_for_once);

fn open(setup: &Setup) -> Cache<u32> {
    setup.builder().wait(PATIENCE).build().unwrap()
}

fn add_one(cache: &Cache<u32>) -> Result<u32> {
    cache.update("count", |old| Ok(old.unwrap_or(0) + 1)).map_err(LoadError::into_inner)
}

/// Adds 1 as often as `rounds` says, and returns how often the closure ran.
fn count_up(cache: &Cache<u32>, rounds: u32) -> u32 {
    let mut runs = 0;
    for _ in 0..rounds {
        let add = |old: Option<u32>| {
            runs += 1;
            Ok::<_, Error>(old.unwrap_or(0) + 1)
        };
        cache.update("count", add).unwrap();
    }
    runs
}

fn processes_lose_no_update(setup: &Setup) {
    let (rounds, watcher) = (scaled(50, 500), open(setup));
    assert_eq!(add_one(&watcher).unwrap(), 1);
    let workers = [(); 4].map(|()| {
        Child::spawn(&[&setup.to_string(), &rounds.to_string()], |parent| {
            let cache = open(&parent.argument(0).parse().unwrap());
            parent.say(count_up(&cache, parent.argument(1).parse().unwrap()));
        })
    });
    assert_eq!(workers.each_ref().map(Child::hear), [(); 4].map(|()| rounds.to_string()));
    setup.expect_visible("the sum", || watcher.get("count").unwrap() == Some(1 + 4 * rounds));
}

fn threads_lose_no_update_and_run_each_closure_once(setup: &Setup) {
    let cache = open(setup);
    let runs = std::thread::scope(|scope| {
        [(); 4].map(|()| scope.spawn(|| count_up(&cache, 25))).map(|it| it.join().unwrap())
    });
    assert_eq!((runs, cache.get("count").unwrap()), ([25; 4], Some(100)));
}

fn a_plain_write_in_between_has_the_closure_run_again(setup: &Setup) {
    type Write = fn(&Cache<u32>) -> Result<()>;
    let writes: [(Write, _); 5] = [
        (|cache| cache.set("count", 10), Some(10)),
        (|cache| cache.remove("count"), None),
        (|cache| cache.expire("count"), None),
        (|cache| cache.remove_by_tag("tag"), None),
        (Cache::clear, None),
    ];
    let cache = open(setup).with(Options::new().tag("tag"));
    for (write, newer) in writes {
        cache.set("count", 5).unwrap();
        let mut seen = Vec::new();
        let updated = cache.update("count", |old| {
            seen.push(old);
            if seen.len() == 1 {
                write(&cache)?;
            }
            Ok::<_, Error>(old.unwrap_or(0) + 1)
        });
        assert_eq!(seen, [Some(5), newer]);
        assert_eq!([updated.ok(), cache.get("count").unwrap()], [Some(newer.unwrap_or(0) + 1); 2]);
    }
}

fn the_value_keeps_its_expiry_and_tags(setup: &Setup) {
    let clock = TestClock::new();
    let cache =
        setup.wire(Cache::builder("limits").ttl(seconds(60)), Some(&clock)).build().unwrap();
    let counts = [0, 30, 29, 1, 59].map(|pause| {
        clock.advance(seconds(pause));
        add_one(&cache).unwrap()
    });
    assert_eq!(counts, [1, 2, 3, 1, 2]);

    cache.with(Options::new().tag("tag")).set("count", 7).unwrap();
    assert_eq!(add_one(&cache).unwrap(), 8);
    cache.remove_by_tag("tag").unwrap();
    assert_eq!(cache.get("count").unwrap(), None);
}

fn an_error_or_a_panic_leaves_the_old_value(setup: &Setup) {
    let cache = open(setup);
    cache.set("count", 5).unwrap();
    assert!(matches!(cache.update("count", |_| Err("no")), Err(LoadError::Loader("no"))));
    let panicking = || cache.update::<()>("count", |_| std::panic::resume_unwind(Box::new(())));
    assert!(catch_unwind(AssertUnwindSafe(panicking)).is_err());
    let nested = cache.update("count", |_| add_one(&cache)).unwrap_err();
    assert_eq!(nested.into_inner().kind(), ErrorKind::Reentrant);
    assert_eq!(add_one(&cache).unwrap(), 6);
}

fn an_update_defeats_a_load_without_waiting_for_it(setup: &Setup) {
    let cache = open(setup);
    let Lookup::Miss(guard) = cache.begin_load("count").unwrap() else { panic!("a hit") };
    assert_eq!(add_one(&cache).unwrap(), 1);
    guard.commit(100).unwrap();
    assert_eq!((cache.get("count").unwrap(), cache.stats().wait_timeouts), (Some(1), 0));
}

fn a_stuck_updater_is_waited_for_once(setup: &Setup) {
    let mut stuck = Child::spawn(&[&setup.to_string()], |parent| {
        let updated = open(&parent.argument(0).parse().unwrap()).update("count", |old| {
            parent.say(format!("{old:?}"));
            parent.hear();
            Ok::<_, Error>(old.unwrap_or(0) + 100)
        });
        parent.say(updated.unwrap());
    });
    stuck.expect("None");
    let cache = open(setup).with(Options::new().wait(millis(20)));
    let refused = add_one(&cache.with(Options::new().on_wait_timeout(OnWaitTimeout::Fail)));
    assert_eq!(refused.unwrap_err().kind(), ErrorKind::Timeout);
    assert_eq!([(); 3].map(|()| add_one(&cache).unwrap()), [1, 2, 3]);
    assert_eq!(cache.stats().wait_timeouts, 2);
    assert_eq!([stuck.ask("go on"), stuck.ask("go on")], ["Some(3)", "103"]);
}

#[test]
fn a_set_up_that_cannot_be_atomic_says_so() {
    let stages = [Kind::MemoryWithDirectory, Kind::MemoryWithEveryone].map(Stage::new);
    let unlocked = Cache::builder("counts").store(MemoryStore::new()).build().unwrap();
    for cache in stages.iter().map(|stage| open(stage)).chain([unlocked]) {
        let error = add_one(&cache).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Config);
        assert!(error.to_string().contains("cannot be atomic"), "{error}");
    }
}

#[test]
fn a_value_that_cannot_be_decoded_is_an_error_and_not_a_new_count() {
    let stage = Stage::new(Kind::Directory);
    stage.open().set("count", "seven".to_owned()).unwrap();
    assert_eq!(add_one(&open(&stage)).unwrap_err().kind(), ErrorKind::Codec);
    assert_eq!(stage.open().get("count").unwrap().unwrap(), "seven");
}
