//! Replays of traces: how often each cache hits, and how long it takes with its misses.
//!
//! A trace is a file with a key on each line, which may be compressed with xz. `FILE:1200` gives the
//! number of entries that the caches hold. The default is a tenth of its keys.

use std::collections::HashMap;
use std::convert::Infallible;
use std::path::Path;
use std::process::Command;

use hostcache::{Cache, Expiry, FileStore, Store};

use crate::policies::{belady, lru, s3_fifo};
use crate::support::*;

const NAMES: [&str; 3] = ["hostcache", "moka", "quick_cache"];

struct Trace {
    name: String,
    /// Keys are numbered from zero.
    reads: Vec<usize>,
    keys: Vec<String>,
    capacity: usize,
}

impl Trace {
    fn new(name: &str, reads: Vec<usize>, capacity: usize) -> Self {
        let keys = keys(reads.iter().max().expect("a trace is not empty") + 1);
        Self { name: name.to_owned(), reads, keys, capacity }
    }

    fn read(argument: &str) -> Self {
        let split = argument.rsplit_once(':').and_then(|(path, it)| Some((path, it.parse().ok()?)));
        let (path, capacity) = split.map_or((argument, None), |(path, it)| (path, Some(it)));
        let text = Command::new("xz").args(["-dcf", "--", path]).output().expect("xz").stdout;
        assert!(!text.is_empty(), "{path} is neither a benchmark nor a trace");
        let (text, mut numbers) = (String::from_utf8_lossy(&text), HashMap::new());
        let number = |key| {
            let next = numbers.len();
            *numbers.entry(key).or_insert(next)
        };
        let reads = text.lines().map(number).collect();
        let name = Path::new(path).file_prefix().unwrap().to_string_lossy();
        Self::new(&name, reads, capacity.unwrap_or(numbers.len() / 10 + 1))
    }

    fn percentage(&self, hits: usize) -> f64 {
        100.0 * hits as f64 / self.reads.len() as f64
    }

    /// The hits, and the nanoseconds for each read. `read` calls its second argument on a miss.
    fn replay<T>(&self, read: impl Fn(&str, &mut dyn FnMut() -> u64) -> T) -> (usize, f64) {
        let mut hits = self.reads.len();
        let mut load = || {
            hits -= 1;
            1
        };
        let nanos = nanos_each(self.reads.len(), |at| read(&self.keys[self.reads[at]], &mut load));
        (hits, nanos)
    }

    /// Through a new cache of the contender with this place in `NAMES`.
    fn replay_in_memory(&self, contender: usize) -> (usize, f64) {
        match contender {
            0 => {
                let cache = Cache::builder("bench").ttl(HOUR).capacity(self.capacity as u64);
                let cache = cache.build().unwrap();
                self.replay(|key, load| cache.get_or_compute(key, load).unwrap())
            }
            1 => {
                let cache = moka::sync::Cache::<String, u64>::builder().time_to_live(HOUR);
                let cache = cache.max_capacity(self.capacity as u64).build();
                self.replay(|key, load| cache.get_with_by_ref(key, load))
            }
            _ => {
                let cache = quick_cache::sync::Cache::<String, u64>::new(self.capacity);
                self.replay(|key, load| {
                    cache.get_or_insert_with(key, || Ok::<_, Infallible>(load()))
                })
            }
        }
    }

    /// The hits of a file store with room for about the capacity, and the entries that it ends with.
    fn replay_in_store(&self, value_bytes: usize) -> (usize, usize) {
        let (scratch, value) = (Scratch::new(), vec![7; value_bytes]);
        let limit = (self.capacity * (value_bytes + 64) * 5 / 4) as u64;
        let store = FileStore::builder(&scratch.directory, "bench").max_bytes(limit);
        let store = store.build().unwrap();
        let read = |key: &str, load: &mut dyn FnMut() -> u64| {
            if store.get(key).unwrap().is_none() {
                load();
                store.set(key, &value, Expiry::never()).unwrap();
            }
        };
        let hits = self.replay(read).0;
        (hits, self.keys.iter().filter(|key| store.get(key).unwrap().is_some()).count())
    }
}

fn print_row(name: &str, cells: impl IntoIterator<Item = impl std::fmt::Display>) {
    let cells: String = cells.into_iter().map(|cell| format!("{cell:>12}")).collect();
    println!("  {name:<34}{cells}");
}

/// Prints a row for each trace, and then their means.
fn print_table(title: &str, heads: &[&str], traces: &[Trace], row: impl Fn(&Trace) -> Vec<f64>) {
    println!("{title}");
    print_row("", heads);
    let mut means = vec![0.0; heads.len()];
    for trace in traces {
        let row = row(trace);
        means.iter_mut().zip(&row).for_each(|(mean, cell)| *mean += cell / traces.len() as f64);
        let name = format!("{}, {}", trace.name, trace.capacity);
        print_row(&name, row.iter().map(|cell| format!("{cell:.1}")));
    }
    print_row("mean", means.iter().map(|mean| format!("{mean:.1}")));
}

fn print_hit_ratios(traces: &[Trace]) {
    let heads = [&NAMES[..], &["LRU", "S3-FIFO", "Belady"]].concat();
    print_table("Hits in memory, %", &heads, traces, |trace| {
        let caches = (0..NAMES.len()).map(|contender| trace.replay_in_memory(contender).0);
        let policies = [lru, s3_fifo, belady].map(|policy| policy(&trace.reads, trace.capacity));
        caches.chain(policies).map(|hits| trace.percentage(hits)).collect()
    });
}

fn given_traces() -> Vec<Trace> {
    let traces: Vec<_> = operands().iter().map(|argument| Trace::read(argument)).collect();
    if traces.is_empty() {
        println!("To replay traces, give their files as arguments.");
    }
    traces
}

pub fn replay() {
    let traces = given_traces();
    let time = |trace: &Trace| {
        let [mut a, mut b, mut c] = [0, 1, 2].map(|it| move || trace.replay_in_memory(it).1);
        let contenders: &mut [Contender<'_>] =
            &mut [(NAMES[0], &mut a), (NAMES[1], &mut b), (NAMES[2], &mut c)];
        let rounds = (3_000_000 / trace.reads.len()).clamp(3, 21);
        (trace.name.clone(), race(&format!("Replay {}", trace.name), "ns", rounds, contenders))
    };
    if !traces.is_empty() {
        let times: Vec<_> = traces.iter().map(time).collect();
        crate::chart::draw(
            "Nanoseconds per request, with misses (lower is better)",
            &NAMES,
            &times,
        );
        print_hit_ratios(&traces);
    }
}

pub fn store_ratios() {
    let traces = given_traces();
    for bytes in [100, 1000].into_iter().filter(|_| !traces.is_empty()) {
        let title = format!("Hits in a file store with values of {bytes} B, %");
        print_table(&title, &["FileStore", "LRU", "S3-FIFO", "entries"], &traces, |trace| {
            let (hits, entries) = trace.replay_in_store(bytes);
            let hits = [hits, lru(&trace.reads, entries), s3_fifo(&trace.reads, entries)];
            hits.map(|hits| trace.percentage(hits)).into_iter().chain([entries as f64]).collect()
        });
    }
}

/// Made-up workloads, each of which defeats some policy.
pub fn ratios() {
    const ROOM: usize = 10_000;
    const READS: usize = 1_000_000;
    let popular = || zipf(10 * ROOM, 0.9, READS, 1).into_iter().enumerate();
    // A third of the time goes to runs of keys that never come back.
    let scan = |(turn, draw)| if turn % 60_000 < 20_000 { 10 * ROOM + turn } else { draw };
    let shift = |(turn, draw)| draw + turn / 200_000 * 10 * ROOM;
    let workloads = [
        ("Zipf 0.7", zipf(10 * ROOM, 0.7, READS, 1)),
        ("Zipf 1.1", zipf(100 * ROOM, 1.1, READS, 1)),
        ("Zipf 0.9 with scans", popular().map(scan).collect()),
        ("Zipf 0.9, new keys 4 times", popular().map(shift).collect()),
        ("loop of 1.2x capacity", (0..READS).map(|turn| turn % (ROOM * 6 / 5)).collect()),
        ("loop of 3x capacity", (0..READS).map(|turn| turn % (ROOM * 3)).collect()),
    ];
    print_hit_ratios(&workloads.map(|(name, reads)| Trace::new(name, reads, ROOM)));
}
