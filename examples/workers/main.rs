//! Several processes share one cache in front of a slow data source.
//!
//! This process starts the workers, updates the data, kills a loader, and prints what it counted.
//! It exits with an error if the cache breaks a promise.
//!
//! Given a server's URL, it keeps the values there, under a cache name of its own. With `--strict`
//! before the URL, the processes share no directory, as if each were on a host of its own.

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

/// Tells a worker that the cache is strict.
const STRICT_VARIABLE: &str = "WORKERS_STRICT";

/// What the processes share.
#[derive(Clone, Copy)]
enum Sharing<'a> {
    Directory,
    DirectoryAndServer(&'a str),
    StrictServer(&'a str),
}

/// Every process opens the cache in the same way. There is nothing else to set up.
fn open_cache(root: &Path, sharing: Sharing<'_>) -> hostcache::Result<Cache<Product>> {
    let directory = Directory::open(root.join("cache"), Access::Owner)?;
    let builder =
        Cache::builder(&format!("products{}", root.file_name().unwrap_or_default().display()));
    let builder = match sharing {
        Sharing::Directory => builder.directory(&directory),
        Sharing::DirectoryAndServer(url) => builder
            .directory(&directory)
            .server(&Client::connect(url)?)
            .outage_ttl(Duration::from_secs(10)),
        Sharing::StrictServer(url) => {
            builder.server(&Client::connect(url)?).strict(Duration::from_secs(1))
        }
    };
    builder
        .ttl(Duration::from_secs(300))
        // By default a waiter that runs out of patience loads too, which would pass for recovery.
        .on_wait_timeout(OnWaitTimeout::Fail)
        .build()
}

fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    match &arguments[..] {
        [] => coordinate(Sharing::Directory),
        [url] if !url.starts_with('-') => coordinate(Sharing::DirectoryAndServer(url)),
        [flag, url] if flag == "--strict" => coordinate(Sharing::StrictServer(url)),
        [flag, root] if flag == "--worker" => {
            let (root, url) = (Path::new(root), std::env::var(SERVER_VARIABLE).ok());
            let sharing = match (&url, std::env::var_os(STRICT_VARIABLE)) {
                (None, _) => Sharing::Directory,
                (Some(url), None) => Sharing::DirectoryAndServer(url),
                (Some(url), Some(_)) => Sharing::StrictServer(url),
            };
            worker::serve(&open_cache(root, sharing)?, &Source::open(root)?)
        }
        _ => anyhow::bail!("usage: workers [[--strict] SERVER_URL]"),
    }
}

fn coordinate(sharing: Sharing<'_>) -> Result<()> {
    if let Sharing::DirectoryAndServer(url) | Sharing::StrictServer(url) = sharing {
        Client::connect(url)?.ping()?;
    }
    let folder = tempfile::tempdir()?;
    let root = folder.path();
    let (cache, source) = (open_cache(root, sharing)?, Source::open(root)?);
    let mut workers =
        (0..WORKERS).map(|_| Worker::start(root, sharing)).collect::<Result<Vec<_>>>()?;
    println!("{WORKERS} worker processes share one cache");

    stampede(&mut workers, &source)?;
    update(&mut workers, &source, &cache)?;
    count_notifications(&mut workers)?;
    kill_a_loader(&mut workers, &source, Worker::start(root, sharing)?)?;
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
