//! Four processes serve Zipf-distributed keys from a source that takes 1 ms, with 1 % writes.

use std::convert::Infallible;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::{Duration, Instant};

use hostcache::{Cache, Client};
use redis::Commands;

use crate::parts::connect;
use crate::support::*;

const KEYS: usize = 10_000;
const PROCESSES: usize = 4;
const REQUESTS_EACH: usize = 50_000;
const ROUNDS: usize = 3;
const DESIGNS: [&str; 6] = [
    "hostcache, in a directory",
    "hostcache, on Redis",
    "hostcache, strict on Redis",
    "a moka per process",
    "Redis alone",
    "moka + Redis + pub/sub",
];

#[derive(Clone, Copy, Debug)]
enum Start {
    Cold,
    Warm,
    /// Also with a source that answers at once, so that only the caches take time.
    Unhindered,
}

pub fn service() {
    compare("200,000 requests, from cold", Start::Cold);
}

/// From cold, every design mostly waits for the source. Here each process has first read every key.
pub fn warm() {
    compare("200,000 requests, warm", Start::Warm);
    compare("The same, with an instant source", Start::Unhindered);
}

fn compare(title: &str, start: Start) {
    let mut results = [const { Vec::new() }; DESIGNS.len()];
    for _ in 0..ROUNDS {
        DESIGNS
            .iter()
            .zip(&mut results)
            .for_each(|(design, results)| results.push(serve(design, start)));
    }
    println!("{:<34}{:>12}{:>8}{:>13}", title, "requests/s", "loads", "stale reads");
    for (design, results) in DESIGNS.iter().zip(results) {
        let median = |column: usize| {
            quantile(&mut results.iter().map(|row| row[column]).collect::<Vec<_>>(), 0.5)
        };
        println!("  {design:<32}{:>12.0}{:>8}{:>13}", median(0), median(1), median(2));
    }
}

fn serve(design: &str, start: Start) -> [f64; 3] {
    let (scratch, server) = (Scratch::new(), Server::start());
    std::fs::write(format!("{}/source", scratch.path()), vec![0; KEYS * size_of::<Row>()]).unwrap();
    let worker = |seed: usize| {
        Process::playing(
            "worker",
            &[design, scratch.path(), &server.url, &seed.to_string(), &format!("{start:?}")],
        )
    };
    let mut workers: Vec<_> = (0..PROCESSES).map(worker).collect();
    workers.iter_mut().for_each(|worker| drop(worker.hear()));
    let start = Instant::now();
    workers.iter_mut().for_each(|worker| worker.say("go"));
    let counts: Vec<_> = workers.iter_mut().map(Process::hear_numbers).collect();
    let total = |column: usize| counts.iter().map(|counts| counts[column]).sum();
    [(PROCESSES * REQUESTS_EACH) as f64 / start.elapsed().as_secs_f64(), total(0), total(1)]
}

/// One key in the source, which all processes map.
#[repr(C)]
struct Row {
    version: AtomicU64,
    /// The latest version whose invalidation has returned. A later read of less is stale.
    invalidated: AtomicU64,
}

type Read = Box<dyn FnMut(&str, &mut dyn FnMut() -> u64) -> u64>;
type Invalidate = Box<dyn FnMut(&str)>;

pub fn worker(arguments: &[String]) {
    let [design, path, url, seed, start] = arguments else { panic!("five arguments") };
    let file =
        std::fs::File::options().read(true).write(true).open(format!("{path}/source")).unwrap();
    let mapping = memmap2::MmapRaw::map_raw(&file).unwrap();
    // SAFETY: the mapping is aligned, holds `KEYS` rows, outlives them, and is used only atomically.
    let rows = unsafe { std::slice::from_raw_parts(mapping.as_ptr().cast::<Row>(), KEYS) };
    let (mut read, mut invalidate) = wire(design, path, url);
    let (keys, draws) = (keys(KEYS), zipf(KEYS, 1.0, REQUESTS_EACH, seed.parse().unwrap()));
    let is = |wanted: Start| *start == format!("{wanted:?}");
    let delay = Duration::from_millis(if is(Start::Unhindered) { 0 } else { 1 });
    if !is(Start::Cold) {
        keys.iter().for_each(|key| _ = read(key, &mut || 0));
    }
    println!("ready");
    orders().next();
    let (mut loads, mut stale) = (0, 0);
    for (turn, draw) in draws.into_iter().enumerate() {
        let (key, row) = (&keys[draw], &rows[draw]);
        if turn % 100 == 99 {
            let version = row.version.fetch_add(1, SeqCst) + 1;
            invalidate(key);
            row.invalidated.fetch_max(version, SeqCst);
            continue;
        }
        let at_least = row.invalidated.load(SeqCst);
        let mut load = || {
            loads += 1;
            let version = row.version.load(SeqCst);
            std::thread::sleep(delay);
            version
        };
        stale += u64::from(read(key, &mut load) < at_least);
    }
    println!("{loads} {stale}");
    // Stays subscribed until the others are done.
    orders().next();
}

fn wire(design: &str, path: &str, url: &str) -> (Read, Invalidate) {
    let moka = moka::sync::Cache::<String, u64>::builder()
        .max_capacity(KEYS as u64)
        .time_to_live(HOUR)
        .build();
    let (reader, mut reading, mut writing) = (moka.clone(), connect(url), connect(url));
    let mut through_redis = move |key: &str, load: &mut dyn FnMut() -> u64| {
        reading.get::<_, Option<u64>>(key).unwrap().unwrap_or_else(|| {
            let version = load();
            reading.set_ex::<_, _, ()>(key, version, 3600).unwrap();
            version
        })
    };
    match DESIGNS.iter().position(|known| *known == design).unwrap() {
        place @ 0..3 => {
            let (builder, client) = (Cache::<u64>::builder("bench"), Client::connect(url).unwrap());
            let builder = match place {
                0 => builder.directory(&open(path)),
                1 => builder.server(&client),
                _ => builder.server(&client).strict(Duration::from_secs(1)),
            };
            let cache = builder.ttl(HOUR).build().unwrap();
            // The first write to a new strict cache waits for a lease, which is no part of serving.
            cache.remove("start").unwrap();
            let writer = cache.clone();
            (
                Box::new(move |key, load| {
                    cache.get_or_load(key, || Ok::<_, Infallible>(load())).unwrap()
                }),
                Box::new(move |key| writer.remove(key).unwrap()),
            )
        }
        3 => (
            Box::new(move |key, load| reader.get_with_by_ref(key, load)),
            Box::new(move |key| moka.invalidate(key)),
        ),
        4 => (Box::new(through_redis), Box::new(move |key| writing.del(key).unwrap())),
        _ => {
            follow(moka.clone(), url);
            let invalidate = move |key: &str| {
                redis::pipe().del(key).publish("bench", key).exec(&mut writing).unwrap();
                moka.invalidate(key);
            };
            (
                Box::new(move |key, load| reader.get_with_by_ref(key, || through_redis(key, load))),
                Box::new(invalidate),
            )
        }
    }
}

/// Returns once a thread is dropping the keys that others publish.
fn follow(moka: moka::sync::Cache<String, u64>, url: &str) {
    let (mut connection, (ready, subscribed)) = (connect(url), std::sync::mpsc::channel());
    std::thread::spawn(move || {
        let mut channel = connection.as_pubsub();
        channel.subscribe("bench").unwrap();
        ready.send(()).unwrap();
        while let Ok(message) = channel.get_message() {
            moka.invalidate(&message.get_payload::<String>().unwrap());
        }
    });
    subscribed.recv().unwrap();
}
