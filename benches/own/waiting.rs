//! How late a waiter resumes after another process has held a lock or loaded a key for 50 ms.

use std::cell::RefCell;
use std::convert::Infallible;
use std::time::Duration;

use hostcache::{Cache, Directory, FileLocker, Locker};
use rand::RngExt;

use crate::support::*;

fn parts(directory: &Directory) -> (FileLocker, Cache<u64>) {
    (
        FileLocker::new(directory, "bench").unwrap(),
        Cache::builder("bench").directory(directory).build().unwrap(),
    )
}

pub fn waiting() {
    let scratch = Scratch::new();
    let (locker, cache) = parts(&scratch.directory);
    let holder = RefCell::new(Process::playing("holder", &[scratch.path()]));
    let lateness = |order: &str, wait: &dyn Fn()| {
        let mut holder = holder.borrow_mut();
        holder.say(order);
        holder.hear();
        wait();
        let resumed = now();
        resumed.saturating_sub(holder.hear().parse().unwrap()) as f64 / 1e6
    };
    let back_off = || {
        let mut pause = Duration::from_millis(2);
        while locker.acquire("lock", Duration::ZERO).unwrap().is_none() {
            std::thread::sleep(pause.mul_f64(rand::rng().random_range(0.5..1.0)));
            pause = (pause * 2).min(Duration::from_millis(50));
        }
    };
    race(
        "A waiter's lateness after a 50 ms hold",
        "ms",
        41,
        &mut [
            ("FileLocker", &mut || {
                lateness("lock", &|| drop(locker.acquire("lock", HOUR).unwrap()))
            }),
            ("Cache::get_or_load", &mut || {
                lateness("load", &|| _ = cache.get_or_load("key", || Err("loaded twice")).unwrap())
            }),
            ("backoff to 50 ms", &mut || lateness("lock", &back_off)),
        ],
    );
}

pub fn holder(arguments: &[String]) {
    let (locker, cache) = parts(&open(&arguments[0]));
    let hold = || {
        println!("holding");
        std::thread::sleep(Duration::from_millis(50));
        now()
    };
    for order in orders() {
        let ended = if order == "lock" {
            let _guard = locker.acquire("lock", HOUR).unwrap();
            hold()
        } else {
            cache.remove("key").unwrap();
            cache.get_or_load("key", || Ok::<_, Infallible>(hold())).unwrap()
        };
        println!("{ended}");
    }
}
