//! Several processes share one cache in front of a slow data source.
//!
//! This process starts the workers, updates the data, kills a loader, and prints what it counted.
//! It exits with an error if the cache breaks a promise.
//!
//! Given a server's URL, it keeps the values there, under a cache name of its own.

mod source;
mod worker;

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use hostcache::{Access, Cache, Client, Directory, OnWaitTimeout};

use source::{Product, Source};
use worker::Worker;

const WORKERS: usize = 4;
const PRODUCTS: u64 = 10;
const UPDATES: u64 = 200;

/// Tells a worker the server's URL, which may hold a password.
const SERVER_VARIABLE: &str = "WORKERS_SERVER";

/// Every process opens the cache in the same way. There is nothing else to set up.
fn open_cache(root: &Path, server: Option<&str>) -> hostcache::Result<Cache<Product>> {
    let directory = Directory::open(root.join("cache"), Access::Owner)?;
    let builder = match server {
        None => Cache::builder("products"),
        Some(url) => {
            let run = root.file_name().unwrap_or_default().display();
            Cache::builder(&format!("products{run}")).server(&Client::connect(url)?)
        }
    };
    builder
        .directory(&directory)
        .ttl(Duration::from_secs(300))
        // By default a waiter that runs out of patience loads too, which would pass for recovery.
        .on_wait_timeout(OnWaitTimeout::Fail)
        .build()
}

fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    match &arguments[..] {
        [] => coordinate(tempfile::tempdir()?.path(), None),
        [url] if !url.starts_with('-') => {
            Client::connect(url)?.ping()?;
            coordinate(tempfile::tempdir()?.path(), Some(url))
        }
        [flag, root] if flag == "--worker" => {
            let root = Path::new(root);
            let server = std::env::var(SERVER_VARIABLE).ok();
            worker::serve(&open_cache(root, server.as_deref())?, &Source::open(root)?)
        }
        _ => anyhow::bail!("usage: workers [SERVER_URL]"),
    }
}

fn coordinate(root: &Path, server: Option<&str>) -> Result<()> {
    let (cache, source) = (open_cache(root, server)?, Source::open(root)?);
    let mut workers =
        (0..WORKERS).map(|_| Worker::start(root, server)).collect::<Result<Vec<_>>>()?;
    println!("{WORKERS} worker processes share {}", root.display());

    stampede(&mut workers, &source)?;
    update(&mut workers, &source, &cache)?;
    count_notifications(&mut workers)?;
    kill_a_loader(&mut workers, &source, Worker::start(root, server)?)?;
    println!("every promise held");
    Ok(())
}

/// All workers ask for the same products at once, with the cache empty.
fn stampede(workers: &mut [Worker], source: &Source) -> Result<()> {
    for id in 0..PRODUCTS {
        source.write(&id.to_string(), 100)?;
    }
    let requests: u64 = ask_all(workers, &format!("browse {PRODUCTS}"))?.iter().sum();
    let loads = source.loads()?;
    println!("loads:         {loads} for {requests} requests over {PRODUCTS} products");
    ensure!(loads == PRODUCTS, "each product should have been loaded once");
    Ok(())
}

/// Changes a price that every worker has in memory, and has them read it straight afterwards.
fn update(workers: &mut [Worker], source: &Source, cache: &Cache<Product>) -> Result<()> {
    let (mut reads, mut stale) = (0, 0);
    for price in 1..=UPDATES {
        let product = source.write("0", price)?;
        if price % 20 == 0 {
            cache.remove("0")?;
        } else {
            cache.set("0", product)?;
        }
        let prices = ask_all(workers, "price 0")?;
        reads += prices.len();
        stale += prices.iter().filter(|&&seen| seen != price).count();
    }
    println!("stale reads:   {stale} of {reads} after {UPDATES} updates");
    ensure!(stale == 0, "a worker read an old price");
    Ok(())
}

/// Each worker subscribed when it started, so it should have heard of every update.
fn count_notifications(workers: &mut [Worker]) -> Result<()> {
    let heard = ask_all(workers, &format!("notifications {UPDATES}"))?;
    let (delivered, due) = (heard.iter().sum::<u64>(), UPDATES * workers.len() as u64);
    println!("notifications: {delivered} of {due} delivered by the watcher threads");
    ensure!(heard.iter().all(|&count| count == UPDATES), "a notification was lost or repeated");
    Ok(())
}

/// Kills a process in the middle of a load that the workers are waiting for.
fn kill_a_loader(workers: &mut [Worker], source: &Source, mut victim: Worker) -> Result<()> {
    let product = source.write("new", 250)?;
    let loads_before = source.loads()?;
    victim.send("hang new")?;
    victim.answer()?;
    workers.iter_mut().try_for_each(|worker| worker.send("price new"))?;
    std::thread::sleep(Duration::from_millis(300));
    ensure!(source.loads()? == loads_before, "a worker loaded while another held the turn");

    let killed_at = Instant::now();
    victim.kill()?;
    let prices = workers.iter_mut().map(Worker::answer).collect::<Result<Vec<_>>>()?;
    let elapsed = killed_at.elapsed().as_millis();
    let served = prices.iter().filter(|&&price| price == product.price).count();
    let (loads, waiters) = (source.loads()? - loads_before, workers.len());
    println!("killed loader: {loads} took over, {served} of {waiters} served, in {elapsed} ms");
    ensure!(loads == 1 && served == waiters, "one waiter should have loaded for all");
    Ok(())
}

/// Sends `command` to every worker before waiting for any, so that they run it together.
fn ask_all(workers: &mut [Worker], command: &str) -> Result<Vec<u64>> {
    workers.iter_mut().try_for_each(|worker| worker.send(command))?;
    workers.iter_mut().map(Worker::answer).collect()
}
