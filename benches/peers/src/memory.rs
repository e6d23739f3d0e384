//! Hits in memory, and how often there are any.

use std::cell::Cell;
use std::convert::Infallible;

use hostcache::Cache;
use redis::Commands;

use crate::parts::connect;
use crate::support::*;

const ENTRIES: usize = 10_000;

pub fn hits() {
    let (scratch, keys) = (Scratch::new(), keys(ENTRIES));
    // Twice the room, because the sharded peers would otherwise evict some keys.
    let room = 2 * ENTRIES;
    let ours = Cache::<u64>::builder("bench")
        .directory(&scratch.directory)
        .ttl(HOUR)
        .capacity(room as u64)
        .build()
        .unwrap();
    let moka = moka::sync::Cache::<String, u64>::builder()
        .max_capacity(room as u64)
        .time_to_live(HOUR)
        .build();
    let amalgam = amalgam::BlockingCache::<u64>::new().unwrap();
    let quick = quick_cache::sync::Cache::<String, u64>::new(room);
    for key in &keys {
        ours.set(key, 1).unwrap();
        moka.insert(key.clone(), 1);
        amalgam.set(key, 1).options(|options| options.with_duration(HOUR)).execute().unwrap();
        quick.insert(key.clone(), 1);
    }
    let names = [
        "hostcache, in a directory",
        "moka, with a TTL",
        "amalgam-cache, blocking",
        "quick_cache, no expiry",
    ];
    let compare = |(work, threads, distinct): (&str, usize, usize)| {
        // In an order that is not the order of insertion.
        let order: Vec<_> =
            (0..16_384).map(|index| keys[index * 7919 % distinct].as_str()).collect();
        let key = |index: usize| order[index % 16_384];
        let medians = race(
            &format!("Hit: {work}"),
            "ns",
            41,
            &mut [
                (names[0], &mut || {
                    nanos_each_on(threads, 400_000, |index| ours.get(key(index)).unwrap().unwrap())
                }),
                (names[1], &mut || {
                    nanos_each_on(threads, 100_000, |index| moka.get(key(index)).unwrap())
                }),
                (names[2], &mut || {
                    nanos_each_on(threads, 200_000, |index| {
                        amalgam.try_get(key(index)).execute().unwrap().unwrap()
                    })
                }),
                (names[3], &mut || {
                    nanos_each_on(threads, 400_000, |index| quick.get(key(index)).unwrap())
                }),
            ],
        );
        (work.to_owned(), medians)
    };
    let groups = [
        ("10,000 keys, 1 thread", 1, ENTRIES),
        ("10,000 keys, 2 threads", 2, ENTRIES),
        ("one hot key, 2 threads", 2, 1),
    ]
    .map(compare);
    crate::chart::draw("Nanoseconds per hit (lower is better)", &names, &groups);
}

pub fn million() {
    const MANY: usize = 1_000_000;
    let (scratch, keys) = (Scratch::new(), keys(MANY));
    let ours = Cache::<u64>::builder("bench").directory(&scratch.directory).ttl(HOUR);
    let ours = ours.capacity(2 * MANY as u64).build().unwrap();
    let quick = quick_cache::sync::Cache::<String, u64>::new(2 * MANY);
    keys.iter().for_each(|key| ours.set(key, 1).unwrap());
    keys.iter().for_each(|key| quick.insert(key.clone(), 1));
    // Copied, so that it is the caches and not the list of keys that miss the processor's cache.
    let order: Vec<_> = (0..MANY).map(|index| keys[index * 7919 % MANY].clone()).collect();
    race(
        "Hit: 1,000,000 keys, 1 thread",
        "ns",
        9,
        &mut [
            ("hostcache, in a directory", &mut || {
                nanos_each(MANY, |at| ours.get(&order[at]).unwrap().unwrap())
            }),
            ("quick_cache, no expiry", &mut || {
                nanos_each(MANY, |at| quick.get(&order[at]).unwrap())
            }),
        ],
    );
}

/// The loader costs nothing, so this is the price of loading once for all, and storing the value.
pub fn misses() {
    const COUNT: usize = 2000;
    let (scratch, server) = (Scratch::new(), Server::start());
    let ours = Cache::<u64>::builder("bench").directory(&scratch.directory).build().unwrap();
    let (mut redis, next) = (connect(&server.url), Cell::new(0));
    let new_key = || key(next.replace(next.get() + 1));
    race(
        "A whole miss, which loads and stores",
        "us",
        15,
        &mut [
            ("hostcache, in a directory", &mut || {
                micros_each(COUNT, |_| ours.get_or_compute(&new_key(), || 1).unwrap())
            }),
            ("Redis GET and SET, with no lock", &mut || {
                micros_each(COUNT, |_| {
                    let key = new_key();
                    assert_eq!(redis.get::<_, Option<u64>>(&key).unwrap(), None);
                    redis.set_ex::<_, _, ()>(&key, 1, 3600).unwrap()
                })
            }),
        ],
    );
}

pub fn ratios() {
    const READS: usize = 1_000_000;
    let popular = || zipf(10 * ENTRIES, 0.9, READS, 1);
    // A third of the time goes to runs of keys that never come back.
    let scan = |(turn, draw): (usize, usize)| {
        if turn % 60_000 < 20_000 { 10 * ENTRIES + turn } else { draw }
    };
    let shift = |(turn, draw): (usize, usize)| draw + turn / 200_000 * 10 * ENTRIES;
    let workloads: [(&str, Vec<usize>); 7] = [
        ("Zipf 0.7", zipf(10 * ENTRIES, 0.7, READS, 1)),
        ("Zipf 0.9", popular()),
        ("Zipf 1.1", zipf(100 * ENTRIES, 1.1, READS, 1)),
        ("Zipf 0.9 with scans", popular().into_iter().enumerate().map(scan).collect()),
        ("Zipf 0.9, keys change 4 times", popular().into_iter().enumerate().map(shift).collect()),
        ("loop of 1.2x capacity", (0..READS).map(|turn| turn % (ENTRIES * 6 / 5)).collect()),
        ("loop of 3x capacity", (0..READS).map(|turn| turn % (ENTRIES * 3)).collect()),
    ];
    println!(
        "{:<34}{:>10}{:>10}{:>12}",
        "Hit ratio, % (10,000 entries)", "hostcache", "moka", "quick_cache"
    );
    for (name, draws) in workloads {
        let ratio = |read: &dyn Fn(String, &mut dyn FnMut())| {
            let mut misses = 0;
            draws.iter().for_each(|draw| read(key(*draw), &mut || misses += 1));
            100.0 - 100.0 * f64::from(misses) / READS as f64
        };
        let ours =
            Cache::<()>::builder("bench").ttl(HOUR).capacity(ENTRIES as u64).build().unwrap();
        let moka = moka::sync::Cache::<String, ()>::new(ENTRIES as u64);
        let quick = quick_cache::sync::Cache::<String, ()>::new(ENTRIES);
        let fallible = |miss: &mut dyn FnMut()| {
            miss();
            Ok::<_, Infallible>(())
        };
        let ours = ratio(&|key, miss| ours.get_or_load(&key, || fallible(miss)).unwrap());
        let moka = ratio(&|key, miss| moka.get_with(key, miss));
        let quick = ratio(&|key, miss| quick.get_or_insert_with(&key, || fallible(miss)).unwrap());
        println!("  {name:<32}{ours:>10.1}{moka:>10.1}{quick:>12.1}");
    }
}
