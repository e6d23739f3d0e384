//! A price service rides out an outage of its database, and then one of its cache's store.
//!
//! It needs no server, and a test clock skips the waiting. Run `cargo run --example outage`.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use anyhow::ensure;
use hostcache::{Access, Cache, Directory, Error, Expiry, FileStore, Result, Store, TestClock};

const PRODUCTS: u32 = 10;
const REQUESTS: u32 = 1000;
const MINUTE: Duration = Duration::from_secs(60);

/// A store behind a cable that can be pulled.
struct Remote {
    files: FileStore,
    is_down: AtomicBool,
    failed_calls: AtomicU32,
}

#[derive(Clone)]
struct Cable(Arc<Remote>);

impl Cable {
    fn reach(&self) -> Result<&FileStore> {
        if self.0.is_down.load(Relaxed) {
            self.0.failed_calls.fetch_add(1, Relaxed);
            return Err(Error::other("the store does not answer"));
        }
        Ok(&self.0.files)
    }
}

impl Store for Cable {
    fn get(&self, key: &str) -> Result<Option<Vec<u8>>> {
        self.reach()?.get(key)
    }

    fn set(&self, key: &str, value: &[u8], expiry: Expiry) -> Result<()> {
        self.reach()?.set(key, value, expiry)
    }

    fn remove(&self, key: &str) -> Result<()> {
        self.reach()?.remove(key)
    }
}

/// Serves every request, and returns how many answers were stale.
fn serve(phase: &str, cache: &Cache<u32>, database: Result<u32, &str>) -> anyhow::Result<u32> {
    let (mut served, mut stale, queries) = (0, 0, Cell::new(0));
    for request in 0..REQUESTS {
        let query = |_: &mut _| {
            queries.set(queries.get() + 1);
            database
        };
        if let Ok(answer) = cache.fetch(&(request % PRODUCTS).to_string(), query) {
            served += 1;
            stale += u32::from(answer.is_stale());
        }
    }
    println!("{phase:15} {served} of {REQUESTS} served, {stale} stale, {} queries", queries.get());
    ensure!(
        served == REQUESTS && queries.get() == PRODUCTS,
        "the cache did not shield the service"
    );
    Ok(stale)
}

fn main() -> anyhow::Result<()> {
    let (temp, clock) = (tempfile::tempdir()?, TestClock::new());
    let directory = Directory::open(temp.path().join("store"), Access::Owner)?;
    let files = FileStore::builder(&directory, "prices").clock(&clock).build()?;
    let remote = Arc::new(Remote { files, is_down: false.into(), failed_calls: 0.into() });
    let open = || {
        Cache::builder("prices")
            .store(Cable(remote.clone()))
            .clock(&clock)
            .ttl(MINUTE)
            .stale_if_error(60 * MINUTE)
            .circuit_breaker(MINUTE)
            .build()
    };
    let cache = open()?;
    serve("all is well:", &cache, Ok(100))?;

    clock.advance(2 * MINUTE);
    serve("database down:", &cache, Err("the database does not answer"))?;

    clock.advance(2 * MINUTE);
    remote.is_down.store(true, Relaxed);
    ensure!(serve("store down:", &cache, Ok(120))? == 0, "stale prices from a sound database");
    let failed_calls = remote.failed_calls.load(Relaxed);
    println!("{:15} {failed_calls} reached the dead store", "calls:");
    ensure!(failed_calls == 1, "the dead store was not left alone");

    ensure!(cache.remove("0").is_err(), "a removal that failed was not reported");
    remote.is_down.store(false, Relaxed);
    clock.advance(MINUTE);
    ensure!(cache.wait_for_background(MINUTE), "the removal is still queued");
    let replayed = cache.stats().replayed_invalidations;
    println!("{:15} {replayed} failed removal made good", "store back:");
    ensure!(open()?.get_stale("0")?.is_none(), "a removed price came back");
    Ok(())
}
