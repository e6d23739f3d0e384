//! What single calls of a cache cost.

use std::cell::Cell;

use hostcache::{Cache, Expiry, FileStore, RawBytes, Store};
use rand::{RngExt, seq::SliceRandom};
use redis::Commands;
use rustix::time::{ClockId, clock_gettime};

use crate::parts::connect;
use crate::support::*;

const ENTRIES: usize = 10_000;

/// A fixed stride would favour a cache whose entries lie in the order of insertion.
fn shuffled<T>(keys: impl Iterator<Item = T>) -> Vec<T> {
    let mut keys = Vec::from_iter(keys);
    keys.shuffle(&mut seeded(1));
    keys
}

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
        let order = shuffled((0..16_384).map(|index| keys[index % distinct].as_str()));
        let key = |index: usize| order[index % 16_384];
        race(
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
    };
    [
        ("10,000 keys, 1 thread", 1, ENTRIES),
        ("10,000 keys, 2 threads", 2, ENTRIES),
        ("one hot key, 2 threads", 2, 1),
    ]
    .into_iter()
    .for_each(compare);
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
    let order: Vec<_> = shuffled(keys.iter()).into_iter().cloned().collect();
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
    let store = FileStore::new(&scratch.directory, "bench").unwrap();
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
            ("FileStore::set alone", &mut || {
                micros_each(COUNT, |_| store.set(&new_key(), &[1; 8], Expiry::after(HOUR)).unwrap())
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

/// The thread's own processor time, so that other programs do not count.
pub fn stalls() {
    const MANY: usize = 2_000_000;
    let cpu_millis = || {
        let time = clock_gettime(ClockId::ThreadCPUTime);
        time.tv_sec as f64 * 1e3 + time.tv_nsec as f64 / 1e6
    };
    let cache = Cache::<u64>::builder("bench").ttl(HOUR).capacity(MANY as u64).build().unwrap();
    let slowest_set = |keys: std::ops::Range<usize>| {
        let time = |key: String| {
            let start = cpu_millis();
            cache.set(&key, 1).unwrap();
            cpu_millis() - start
        };
        keys.map(key).map(time).fold(0.0, f64::max)
    };
    let filling = slowest_set(0..MANY);
    (0..MANY).for_each(|number| _ = cache.get(&key(number)));
    let evicting = slowest_set(MANY..3 * MANY);
    println!("The slowest set: {filling:.2} ms up to {MANY} entries, then {evicting:.2} ms");
}

/// One handle writes, and another reads what it wrote.
pub fn bytes() {
    for len in [100, 10_000, 1_000_000] {
        let (scratch, mut value) = ([(); 2].map(|()| Scratch::new()), vec![0_u8; len]);
        seeded(1).fill(&mut value[..]);
        let [default, raw] = [0, 1].map(|which| {
            [(); 2].map(|()| {
                let builder = [Cache::builder("bench"), Cache::with_codec("bench", RawBytes)];
                let builder = builder.into_iter().nth(which).unwrap();
                builder.directory(&scratch[which].directory).build().unwrap()
            })
        });
        let time = |[writer, reader]: &[Cache<Vec<u8>>; 2]| {
            micros_each((20_000_000 / len).min(5000), |_| {
                writer.set("key", value.clone()).unwrap();
                reader.get("key").unwrap().unwrap()
            })
        };
        race(
            &format!("Set and get a Vec<u8> of {len} B"),
            "us",
            11,
            &mut [("RawBytes", &mut || time(&raw)), ("default codec", &mut || time(&default))],
        );
        let entry = hostcache::Inspector::directory(&scratch[0].directory).entry("bench", "key");
        println!("  The default codec stores {} B", entry.unwrap().unwrap().size());
    }
}
