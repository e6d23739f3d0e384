//! What a strict cache costs beside a default one, on the same server.

use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;

use hostcache::{Cache, Client};

use crate::support::*;

const NAMES: [&str; 2] = ["default", "strict"];

fn open_both(url: &str) -> [Cache<u64>; 2] {
    let client = Client::connect(url).unwrap();
    let [default, strict] = NAMES.map(|name| Cache::builder(name).server(&client).ttl(HOUR));
    [default, strict.strict(Duration::from_secs(1))].map(|builder| builder.build().unwrap())
}

fn compare(work: &str, unit: &str, caches: &[Cache<u64>; 2], round: impl Fn(&Cache<u64>) -> f64) {
    let (mut default, mut strict) = (|| round(&caches[0]), || round(&caches[1]));
    race(work, unit, 9, &mut [(NAMES[0], &mut default), (NAMES[1], &mut strict)]);
}

pub fn strict() {
    let (server, keys) = (Server::start(), keys(1000));
    let caches = open_both(&server.url);
    for cache in &caches {
        keys.iter().for_each(|key| cache.set(key, 0).unwrap());
    }
    compare("a hit", "ns", &caches, |cache| {
        nanos_each(1_000_000, |turn| cache.get(&keys[turn % keys.len()]).unwrap())
    });
    let mut others = Vec::new();
    for members in [2, 4, 16, 64] {
        others.resize_with(members - 1, || {
            let mut member = Process::playing("member", &[&server.url]);
            member.hear();
            member
        });
        compare(&format!("a set, {members} members"), "us", &caches, |cache| {
            micros_each(100, |turn| cache.set(&keys[turn], 1).unwrap())
        });
    }
}

/// Reads now and then, since an idle member gives its lease back.
pub fn member(arguments: &[String]) {
    let (caches, (running, ended)) = (open_both(&arguments[0]), channel::<()>());
    let read = || caches.iter().for_each(|cache| _ = cache.get(&key(999)).unwrap());
    read();
    println!("ready");
    std::thread::spawn(move || (orders().next(), running));
    while ended.recv_timeout(Duration::from_secs(1)) == Err(RecvTimeoutError::Timeout) {
        read();
    }
}
