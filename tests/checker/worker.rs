//! A process whose threads make random calls, and record them.
//!
//! The source of truth moves on with every event: a value's version is the tick at which its
//! `set` or its loader began. So each version names the one call that made it.

use std::panic::{self, AssertUnwindSafe};
use std::time::{Duration, SystemTime};

use hostcache::{Answer, Cache, Directory, Expiry, FileStore, Options, RawBytes, Store};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use xxhash_rust::xxh3::xxh3_64;

use crate::history::{Event, History, Kind, Tick};
use crate::support::server::patient_client;
use crate::support::{Parent, millis, private_directory, seconds};

pub const THREADS: u8 = 2;
pub const KEYS: u8 = 48;
pub const STORE_KEYS: u8 = 8;
pub const PATIENT_WAIT: Duration = seconds(30);
pub const HASTY_WAIT: Duration = millis(3);

/// Long enough for a whole write to fall within it. On Unix, stopped workers also see to that.
const SLOW_LOAD: Duration = millis(if cfg!(windows) { 50 } else { 1 });

/// Each kind's share of 1,000 calls.
const MIX: [(Kind, usize); 10] = [
    (Kind::Get, 560),
    (Kind::Load, 290),
    (Kind::HastyLoad, 30),
    (Kind::Set, 40),
    (Kind::Remove, 25),
    (Kind::Expire, 20),
    (Kind::RemoveTag, 4),
    (Kind::Clear, 1),
    (Kind::StoreGet, 25),
    (Kind::StoreSet, 5),
];

/// A quarter of the keys have no tag.
pub fn tag_of(key: u8) -> Option<u8> {
    Some(key % 4).filter(|tag| *tag != 0)
}

/// The key, the version, and a pattern that follows from both. One in 16 spans several pages.
fn value(key: u8, version: Tick) -> Vec<u8> {
    let mut bytes = [u64::from(key), version].map(u64::to_le_bytes).concat();
    let hash = xxh3_64(&bytes);
    let words = (hash >> 8) % if hash.is_multiple_of(16) { 3000 } else { 40 };
    bytes.extend_from_slice(&hash.to_le_bytes().repeat(1 + words as usize));
    bytes
}

fn version_of(key: u8, bytes: &[u8]) -> Option<Tick> {
    let version = u64::from_le_bytes(bytes.get(8..16)?.try_into().unwrap());
    (bytes == value(key, version)).then_some(version)
}

/// A store that is used without a cache, and in which no key is ever absent.
pub fn fill_store(directory: &Directory) {
    let store = FileStore::new(directory, "bare").unwrap();
    for key in 0..STORE_KEYS {
        store.set(&key.to_string(), &value(key, 0), Expiry::never()).unwrap();
    }
}

fn wall_millis() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis() as u64
}

/// Takes the directory, the history, a server's URL or nothing, the worker's number and a seed.
pub fn work(parent: &Parent) {
    let report = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        report(panic);
        std::process::exit(1);
    }));
    let directory = private_directory(parent.argument(0));
    let mut builder = Cache::with_codec("checked", RawBytes).directory(&directory);
    if !parent.argument(2).is_empty() {
        builder = builder.server(&patient_client(parent.argument(2)));
    }
    let builder = builder.capacity(u64::from(KEYS) * 3 / 4).ttl(seconds(3600));
    let cache = builder.stale_if_error(seconds(3600)).wait(PATIENT_WAIT).build().unwrap();
    let worker: u8 = parent.argument(3).parse().unwrap();
    let mut seeds = StdRng::seed_from_u64(parent.argument(4).parse().unwrap());
    for thread in 0..THREADS {
        let mut actor = Actor {
            id: worker * THREADS + thread,
            history: History::open(parent.argument(1).as_ref()),
            cache: cache.clone(),
            store: FileStore::new(&directory, "bare").unwrap(),
            random: StdRng::seed_from_u64(seeds.random()),
        };
        std::thread::spawn(move || actor.run());
    }
    while let Some(line) = parent.hear() {
        parent.say(line);
    }
}

struct Actor {
    id: u8,
    history: History,
    cache: Cache<Vec<u8>>,
    store: FileStore,
    random: StdRng,
}

/// The event that ends a call, and its number.
type Ending = (Kind, u64);

impl Actor {
    fn run(&mut self) {
        let kinds: Vec<_> = MIX.iter().flat_map(|(kind, share)| vec![*kind; *share]).collect();
        loop {
            let kind = kinds[self.random.random_range(0..kinds.len())];
            let key = match kind {
                Kind::StoreGet | Kind::StoreSet => self.random.random_range(0..STORE_KEYS),
                // Half of the calls meet on a few keys.
                _ if self.random.random() => self.random.random_range(0..4),
                _ => self.random.random_range(0..KEYS),
            };
            let (ending, number) = self.call(kind, key);
            self.record(ending, key, number);
        }
    }

    fn record(&self, kind: Kind, key: u8, number: u64) -> Tick {
        self.history.record(Event { kind, actor: self.id, key, number })
    }

    fn call(&mut self, kind: Kind, key: u8) -> Ending {
        let (name, tag) = (key.to_string(), format!("tag {}", key % 4));
        let options = || tag_of(key).map_or(Options::new(), |_| Options::new().tag(&tag));
        let written =
            |result: hostcache::Result<()>| (result.map_or(Kind::Failed, |()| Kind::Done), 0);
        let read = |result: hostcache::Result<Option<Vec<u8>>>| match result {
            Ok(Some(bytes)) => answered(Kind::Fresh, key, &bytes),
            Ok(None) => (Kind::Missed, 0),
            Err(_) => (Kind::Failed, 0),
        };
        let tick = self.record(kind, key, wall_millis());
        match kind {
            Kind::Get => read(self.cache.get(&name)),
            Kind::Load => self.load(key, options()),
            Kind::HastyLoad => self.load(key, options().wait(HASTY_WAIT)),
            Kind::Set => written(self.cache.with(options()).set(&name, value(key, tick))),
            Kind::Remove => written(self.cache.remove(&name)),
            Kind::Expire => written(self.cache.expire(&name)),
            Kind::RemoveTag => written(self.cache.remove_by_tag(&tag)),
            Kind::Clear => written(self.cache.clear()),
            Kind::StoreGet => read(self.store.get(&name)),
            Kind::StoreSet => written(self.store.set(&name, &value(key, tick), Expiry::never())),
            _ => unreachable!("{kind:?} is not a call"),
        }
    }

    /// Uses `fetch`, the form of `get_or_load` that says whether its answer is stale.
    fn load(&mut self, key: u8, options: Options) -> Ending {
        let (pace, fate) = (self.random.random_range(0..16), self.random.random_range(0..32));
        let loader = |_: &mut hostcache::Entry<Vec<u8>>| {
            let version = self.record(Kind::LoaderBegan, key, wall_millis());
            match pace {
                0 => std::thread::sleep(SLOW_LOAD),
                1..4 => std::thread::yield_now(),
                _ => {}
            }
            self.record(Kind::LoaderEnded, key, 0);
            match fate {
                // This skips the hook, which is for panics that nobody meant.
                0 => panic::resume_unwind(Box::new(())),
                1..4 => Err("the source is down"),
                _ => Ok(value(key, version)),
            }
        };
        let fetch = || self.cache.with(options).fetch(&key.to_string(), loader);
        match panic::catch_unwind(AssertUnwindSafe(fetch)) {
            Ok(Ok(Answer::Fresh(bytes))) => answered(Kind::Fresh, key, &bytes),
            Ok(Ok(stale)) => answered(Kind::Stale, key, &stale.into_value()),
            _ => (Kind::Failed, 0),
        }
    }
}

fn answered(kind: Kind, key: u8, bytes: &[u8]) -> Ending {
    version_of(key, bytes).map_or((Kind::Garbled, 0), |version| (kind, version))
}
