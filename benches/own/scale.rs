//! Costs against the number of entries, their size, the number of processes, and a full disk limit.

use std::cell::Cell;
use std::sync::Arc;
use std::time::{Duration, Instant};

use hostcache::{Cache, CacheBuilder, Directory, Expiry, FileStore, RawBytes, Store};
use rand::RngExt;

use crate::support::*;

type Bytes = Arc<[u8]>;

fn builder(directory: &Directory) -> CacheBuilder<Bytes> {
    Cache::with_codec("bench", RawBytes).directory(directory).ttl(HOUR).max_disk_bytes(8 << 30)
}

/// A filled cache, and random keys of it.
struct Filled {
    cache: Cache<Bytes>,
    /// The same cache, through a handle that never trusts its memory.
    forgetful: Cache<Bytes>,
    keys: Vec<String>,
    value: Bytes,
    scratch: Scratch,
}

impl Filled {
    fn new(entries: usize, value_bytes: usize) -> Self {
        let (scratch, value) = (Scratch::new(), Bytes::from(vec![7; value_bytes]));
        let cache = builder(&scratch.directory).capacity(entries as u64).build().unwrap();
        let forgetful =
            builder(&scratch.directory).memory_ttl(Duration::ZERO).capacity(100).build().unwrap();
        (0..entries).for_each(|number| cache.set(&key(number), value.clone()).unwrap());
        let mut random = seeded(1);
        let keys = (0..200_000).map(|_| key(random.random_range(0..entries))).collect();
        Self { cache, forgetful, keys, value, scratch }
    }
}

/// Races three set-ups at hits, reads from the directory, and overwrites, in that order.
fn compare(what: &str, names: [&str; 3], filled: &[Filled; 3], counts: [usize; 3]) {
    let each = |work: &str, unit: &str, measure: &dyn Fn(&Filled, usize, usize) -> f64| {
        let [mut a, mut b, mut c] = [0, 1, 2].map(|index| {
            let mut round = 0;
            move || {
                round += 1;
                measure(&filled[index], counts[index], round * counts[index])
            }
        });
        race(
            &format!("{work}, by {what}"),
            unit,
            9,
            &mut [(names[0], &mut a), (names[1], &mut b), (names[2], &mut c)],
        );
    };
    each("Hit in memory", "ns", &|it, _, _| {
        nanos_each(it.keys.len(), |index| it.cache.get(&it.keys[index]).unwrap().unwrap())
    });
    each("Read from the directory", "us", &|it, count, first| {
        micros_each(count, |index| it.forgetful.get(&it.keys[first + index]).unwrap().unwrap())
    });
    each("Overwrite", "us", &|it, count, first| {
        micros_each(count, |index| it.cache.set(&it.keys[first + index], it.value.clone()).unwrap())
    });
}

pub fn entries() {
    let filled = [10_000, 100_000, 1_000_000].map(|entries| Filled::new(entries, 100));
    compare("entries", ["10,000", "100,000", "1,000,000"], &filled, [5000; 3]);
}

pub fn sizes() {
    let filled = [100, 1 << 10, 1 << 20].map(|bytes| Filled::new(100, bytes));
    compare("size", ["100 B", "1 KiB", "1 MiB"], &filled, [5000, 5000, 100]);
}

pub fn processes() {
    let filled = Filled::new(10_000, 100);
    let counts = [2, 16, 64].map(|count| (count, Cell::new(0.0)));
    let [mut a, mut b, mut c] = counts.each_ref().map(|(count, share)| {
        let mut workers: Vec<_> = (0..*count)
            .map(|seed| Process::playing("worker", &[filled.scratch.path(), &seed.to_string()]))
            .collect();
        move || {
            let start = Instant::now();
            workers.iter_mut().for_each(|worker| worker.say(1_280_000 / count));
            let reads: f64 = workers.iter_mut().map(|worker| worker.hear_numbers()[0]).sum();
            share.set(reads / 1_280_000.0);
            start.elapsed().as_nanos() as f64 / 1_280_000.0
        }
    });
    race(
        "Time per operation of all together (Zipf, 1 % writes), by processes",
        "ns",
        5,
        &mut [("2", &mut a), ("16", &mut b), ("64", &mut c)],
    );
    for (count, share) in &counts {
        println!("  With {count}, {:.1} % of them read the directory", 100.0 * share.get());
    }
}

pub fn worker(arguments: &[String]) {
    let (cache, keys) = (builder(&open(&arguments[0])).build().unwrap(), keys(10_000));
    let draws = zipf(keys.len(), 1.0, 100_003, arguments[1].parse().unwrap());
    let (mut draws, value) = (draws.iter().cycle().enumerate(), Bytes::from(vec![7; 100]));
    for count in orders() {
        let before = cache.stats().l2_hits;
        for (turn, draw) in draws.by_ref().take(count.parse().unwrap()) {
            if turn % 100 == 0 {
                cache.set(&keys[*draw], value.clone()).unwrap();
            } else {
                cache.get(&keys[*draw]).unwrap().unwrap();
            }
        }
        println!("{}", cache.stats().l2_hits - before);
    }
}

pub fn eviction() {
    println!("Writing a new 1 KiB entry with the disk limit reached");
    for entries in [10_000, 100_000, 1_000_000] {
        let scratch = Scratch::new();
        let store = FileStore::builder(&scratch.directory, "bench")
            .max_bytes(entries as u64 * 1024)
            .build()
            .unwrap();
        let write = |number| {
            micros_each(1, |_| store.set(&key(number), &[7; 1024], Expiry::after(HOUR)).unwrap())
        };
        let mut times: Vec<_> = (0..entries + 200_000).map(write).collect();
        let [median, p99, most] =
            [0.5, 0.99, 1.0].map(|share| quantile(&mut times[entries..], share));
        println!(
            "  {entries:>7} entries: median {median:.1} us, p99 {p99:.1} us, maximum {most:.0} us"
        );
    }
}

pub fn disk() {
    let (scratch, value) = (Scratch::new(), Bytes::from(vec![7; 100]));
    let cache = builder(&scratch.directory).build().unwrap();
    (0..1_000_000).for_each(|number| cache.set(&key(number), value.clone()).unwrap());
    let (files, bytes) = scratch.disk_use();
    println!("A cache of 1,000,000 entries of 100 B: {} MB in {files} files", bytes / 1_000_000);

    let (scratch, value) = (Scratch::new(), Bytes::from(vec![7; 1024]));
    let open = || builder(&scratch.directory).max_disk_bytes(8 << 20).build().unwrap();
    let (subscription, end) =
        (open().subscribe().unwrap(), Instant::now() + Duration::from_secs(20));
    let write = |first: usize| {
        let (cache, numbers) = (open(), (first..).step_by(2).take_while(|_| Instant::now() < end));
        numbers.map(|number| cache.set(&key(number), value.clone()).unwrap()).count()
    };
    std::thread::scope(|scope| {
        scope.spawn(|| while subscription.receiver().recv_deadline(end).is_ok() {});
        let (writers, mut peak) = ([0, 1].map(|first| scope.spawn(move || write(first))), (0, 0));
        while Instant::now() < end {
            std::thread::sleep(Duration::from_millis(50));
            let (files, bytes) = scratch.disk_use();
            peak = (peak.0.max(files), peak.1.max(bytes));
        }
        let writes: usize = writers.into_iter().map(|writer| writer.join().unwrap()).sum();
        let (files, mebibytes) = (peak.0, peak.1 as f64 / f64::from(1 << 20));
        println!("An 8 MiB cache with a subscriber, after {writes} writes in 20 s:");
        println!("  at most {mebibytes:.1} MiB and {files} files");
    });
}
