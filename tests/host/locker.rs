//! The file locker, between threads and between processes.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use hostcache::{ErrorKind, FileLocker, LockGuard, Locker};

use crate::support::contract::hostile_names;
use crate::support::{
    Child, PATIENCE, Sandbox, eventually, files_below, millis, private_directory, scaled, seconds,
};

/// Sweeps start at random, so this is a count that chance exceeds less than once in 10^13 runs.
const FEW_FILES: usize = 1000;

fn locker(root: &str) -> FileLocker {
    FileLocker::new(&private_directory(root), "jobs").unwrap()
}

fn folder(sandbox: &Sandbox) -> PathBuf {
    sandbox.path("root/locks/jobs")
}

fn try_once(locker: &FileLocker, name: &str) -> Option<LockGuard> {
    locker.acquire(name, Duration::ZERO).unwrap()
}

/// A child that waits for the lock "job", and holds it until it hears "release" or "panic". It
/// outlives both, so that its exit is not what frees the lock.
fn contender(sandbox: &Sandbox) -> Child {
    let child = Child::spawn(&[&sandbox.root], |parent| {
        let locker = locker(parent.argument(0));
        parent.say("waiting");
        let outcome = std::panic::catch_unwind(|| {
            let _guard = locker.acquire("job", Duration::MAX).unwrap().unwrap();
            parent.say("held");
            if parent.hear().as_deref() == Some("panic") {
                std::panic::resume_unwind(Box::new(()));
            }
        });
        parent.say(if outcome.is_ok() { "released" } else { "panicked" });
        parent.hear();
    });
    child.expect("waiting");
    child
}

fn holder(sandbox: &Sandbox) -> Child {
    let child = contender(sandbox);
    child.expect("held");
    child
}

#[test]
fn a_lock_is_one_locker_name_and_one_lock_name() {
    let sandbox = Sandbox::new();
    let mut holder = holder(&sandbox);
    let jobs = locker(&sandbox.root);
    assert!(try_once(&jobs, "job").is_none());
    assert!(try_once(&jobs, "other").is_some());
    assert!(try_once(&FileLocker::new(&sandbox.directory(), "other").unwrap(), "job").is_some());
    assert_eq!(holder.ask("release"), "released");
    assert!(try_once(&jobs, "job").is_some());
}

#[test]
fn a_contended_acquire_gives_none_once_its_time_is_up() {
    let sandbox = Sandbox::new();
    let _holder = holder(&sandbox);
    for pause in [millis(1), seconds(3600), Duration::MAX] {
        let locker = FileLocker::builder(&sandbox.directory(), "jobs").backoff(pause, pause);
        let start = Instant::now();
        assert!(locker.build().unwrap().acquire("job", millis(50)).unwrap().is_none());
        assert!((millis(50)..PATIENCE).contains(&start.elapsed()));
    }
}

#[test]
fn a_release_cuts_a_long_pause_short() {
    let sandbox = Sandbox::new();
    let mut holder = holder(&sandbox);
    let locker = FileLocker::builder(&sandbox.directory(), "jobs");
    let locker = locker.backoff(seconds(3600), seconds(3600)).build().unwrap();
    let waiter = thread::spawn(move || locker.acquire("job", Duration::MAX).unwrap());
    assert!(self::locker(&sandbox.root).acquire("job", millis(50)).unwrap().is_none());
    holder.say("release");
    eventually("the waiter has the lock", || waiter.is_finished());
    assert!(waiter.join().unwrap().is_some());
}

#[test]
fn a_bad_backoff_is_an_error_that_names_the_setting() {
    let sandbox = Sandbox::new();
    for (start, cap) in [(Duration::ZERO, millis(1)), (millis(2), millis(1))] {
        let built = FileLocker::builder(&sandbox.directory(), "jobs").backoff(start, cap).build();
        let error = built.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Config);
        assert!(error.to_string().contains("backoff"), "{error}");
    }
}

#[test]
fn a_wait_that_timed_out_does_not_get_in_the_way_of_the_next_try() {
    let sandbox = Sandbox::new();
    let locker = locker(&sandbox.root);
    for round in 0..scaled(200, 5000) {
        let guard = try_once(&locker, "job").unwrap_or_else(|| panic!("busy in round {round}"));
        assert!(locker.acquire("job", millis(1)).unwrap().is_none());
        drop(guard);
    }
}

fn assert_waiters_take_over_one_by_one(end: impl FnOnce(Child) -> Option<Child>) {
    let sandbox = Sandbox::new();
    let (holder, locker) = (holder(&sandbox), locker(&sandbox.root));
    let mut waiters: Vec<_> = (0..10).map(|_| contender(&sandbox)).collect();
    let _survivor = end(holder);
    while !waiters.is_empty() {
        let mut winner = None;
        eventually("a waiter takes over", || {
            winner = waiters.iter().position(|waiter| waiter.try_hear().is_some());
            winner.is_some()
        });
        let mut winner = waiters.swap_remove(winner.unwrap());
        assert!(locker.acquire("job", millis(10)).unwrap().is_none());
        assert!(waiters.iter().all(|waiter| waiter.try_hear().is_none()), "two holders");
        assert_eq!(winner.ask("release"), "released");
    }
    assert!(try_once(&locker, "job").is_some());
}

#[test]
fn one_waiter_takes_over_from_a_killed_holder() {
    assert_waiters_take_over_one_by_one(|holder| {
        holder.kill();
        None
    });
}

#[test]
fn one_waiter_takes_over_from_a_holder_that_panics() {
    assert_waiters_take_over_one_by_one(|mut holder| {
        assert_eq!(holder.ask("panic"), "panicked");
        Some(holder)
    });
}

#[test]
fn a_guard_outlives_its_locker_and_moves_between_threads() {
    let sandbox = Sandbox::new();
    let guard = try_once(&locker(&sandbox.root), "job").unwrap();
    assert!(guard.is_held());
    assert!(try_once(&locker(&sandbox.root), "job").is_none());
    thread::spawn(move || drop(guard)).join().unwrap();
    assert!(try_once(&locker(&sandbox.root), "job").is_some());
}

#[test]
fn threads_that_share_a_locker_exclude_each_other() {
    let sandbox = Sandbox::new();
    let (locker, is_occupied) = (locker(&sandbox.root), AtomicBool::new(false));
    thread::scope(|scope| {
        for _ in 0..6 {
            scope.spawn(|| {
                for _ in 0..scaled(200, 1500) {
                    let _guard = locker.acquire("job", PATIENCE).unwrap().unwrap();
                    assert!(!is_occupied.swap(true, Ordering::SeqCst), "two holders");
                    thread::yield_now();
                    is_occupied.store(false, Ordering::SeqCst);
                }
            });
        }
    });
}

#[test]
fn processes_never_hold_a_lock_together_while_its_file_is_removed_and_swept() {
    let sandbox = Sandbox::new();
    let spawn = |_| {
        Child::spawn(&[&sandbox.root], |parent| {
            let root = parent.argument(0);
            let (lasting, marker) = (locker(root), Path::new(root).with_file_name("occupied"));
            while let Some(batch) = parent.hear() {
                for round in 0..300 {
                    // New names start sweeps, and a new handle removes the file that it locks.
                    drop(
                        try_once(&lasting, &format!("{}-{batch}-{round}", std::process::id()))
                            .unwrap(),
                    );
                    let locker = if round % 4 == 0 { locker(root) } else { lasting.clone() };
                    let guard = locker.acquire("job", PATIENCE).unwrap().unwrap();
                    fs::create_dir(&marker).expect("no other holder");
                    thread::yield_now();
                    assert!(guard.is_held());
                    fs::remove_dir(&marker).unwrap();
                }
                parent.say("done");
            }
        })
    };
    let mut children: Vec<_> = (0..8).map(spawn).collect();
    for batch in 0..scaled(1, 30) {
        children.iter_mut().for_each(|child| child.say(batch));
        children.iter().for_each(|child| child.expect("done"));
    }
}

#[test]
fn lock_files_do_not_pile_up_and_a_held_lock_blocks_no_other() {
    let sandbox = Sandbox::new();
    let (_holder, locker) = (holder(&sandbox), locker(&sandbox.root));
    for index in 0..scaled(3000, 100_000) {
        // A name that is taken twice keeps its file.
        for _ in 0..2 {
            assert!(try_once(&locker, &index.to_string()).is_some());
        }
    }
    assert!(files_below(folder(&sandbox)).len() < FEW_FILES);
    assert!(try_once(&locker, "job").is_none());
}

#[test]
fn a_lock_that_is_taken_once_leaves_no_file() {
    let sandbox = Sandbox::new();
    drop(try_once(&locker(&sandbox.root), "job").unwrap());
    assert_eq!(files_below(folder(&sandbox)), [] as [PathBuf; 0]);
}

#[test]
fn the_files_of_killed_holders_are_swept() {
    let sandbox = Sandbox::new();
    holder(&sandbox).kill();
    let (locker, left) = (locker(&sandbox.root), folder(&sandbox).join("job.lock"));
    assert!(left.exists());
    (0..FEW_FILES).for_each(|index| drop(try_once(&locker, &index.to_string())));
    assert!(!left.exists());
}

#[test]
fn hostile_lock_names_stay_distinct_and_inside_the_folder() {
    let sandbox = Sandbox::new();
    let (locker, names) = (locker(&sandbox.root), hostile_names());
    let guards: Vec<_> = names.iter().map(|name| try_once(&locker, name).unwrap()).collect();
    assert!(names.iter().all(|name| try_once(&locker, name).is_none()));
    assert_eq!(crate::held_files_below(folder(&sandbox)).len(), guards.len());
    assert!(fs::read_dir(folder(&sandbox)).unwrap().all(|entry| !entry.unwrap().path().is_dir()));
}

#[cfg(unix)]
#[test]
fn a_wipe_loses_the_lock_and_the_locker_rejoins() {
    let sandbox = Sandbox::new();
    let locker = locker(&sandbox.root);
    let lost = try_once(&locker, "job").unwrap();
    fs::remove_dir_all(&sandbox.root).unwrap();
    assert!(!lost.is_held());
    let _holder = holder(&sandbox);
    drop(lost);
    assert!(try_once(&locker, "job").is_none());
}

#[cfg(unix)]
#[test]
fn a_planted_lock_file_is_replaced_and_logged() {
    let sandbox = Sandbox::new();
    let (locker, folder) = (locker(&sandbox.root), folder(&sandbox));
    crate::support::logged();
    crate::unix::make_fifo(folder.join("pipe.lock"));
    fs::create_dir(folder.join("folder.lock")).unwrap();
    std::os::unix::fs::symlink(sandbox.path("target"), folder.join("link.lock")).unwrap();
    for name in ["pipe", "folder", "link"] {
        let _guard = try_once(&locker, name).unwrap();
        assert!(try_once(&locker, name).is_none());
        let path = folder.join(format!("{name}.lock"));
        assert!(crate::support::logged().iter().any(|line| line.contains(path.to_str().unwrap())));
    }
    assert!(!sandbox.path("target").exists());
}

#[cfg(unix)]
#[test]
fn racing_to_replace_a_planted_lock_file_makes_one_holder() {
    let sandbox = Sandbox::new();
    let (locker, start) = (locker(&sandbox.root), std::sync::Barrier::new(4));
    for round in 0..scaled(500, 10_000) {
        let path = folder(&sandbox).join(format!("{round}.lock"));
        std::os::unix::fs::symlink("nowhere", path).unwrap();
        let race = || {
            start.wait();
            try_once(&locker, &round.to_string())
        };
        let guards = thread::scope(|scope| {
            [(); 4].map(|()| scope.spawn(race)).map(|racer| racer.join().unwrap())
        });
        assert_eq!(guards.iter().flatten().count(), 1, "round {round}");
    }
}

#[test]
fn lock_makes_an_error_of_a_time_out() {
    let sandbox = Sandbox::new();
    let locker: Box<dyn Locker> = Box::new(FileLocker::new(&sandbox.directory(), "jobs").unwrap());
    let guard = locker.lock("nightly", Duration::ZERO).unwrap();
    let error = locker.lock("nightly", Duration::ZERO).unwrap_err();
    assert!(error.kind() == hostcache::ErrorKind::Timeout && error.to_string().contains("nightly"));
    drop(guard);
    assert!(locker.lock("nightly", Duration::ZERO).unwrap().is_held());
}
