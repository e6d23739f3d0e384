//! A worker process, which answers each command line with a number, and the handle that drives it.

use std::io::{self, BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, ChildStdin, ChildStdout, Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use hostcache::{Cache, Notification, Subscription};

use crate::source::{Product, Source};
use crate::{SERVER_VARIABLE, STRICT_VARIABLE, Sharing};

const VISITS_PER_PRODUCT: u64 = 250;

pub fn serve(cache: &Cache<Product>, source: &Source) -> Result<()> {
    // Only for the count of notifications: reads are fresh without a subscription.
    let subscription = cache.subscribe()?;
    let product = |id: &str| cache.get_or_load(id, || source.load(id));
    println!("{}", std::process::id());

    for line in io::stdin().lines() {
        let answer = match line?.split_once(' ') {
            Some(("price", id)) => product(id)?.price,
            Some(("browse", products)) => {
                let products: u64 = products.parse()?;
                let mut served = 0;
                for visit in 0..products * VISITS_PER_PRODUCT {
                    product(&(visit % products).to_string())?;
                    served += 1;
                }
                served
            }
            Some(("notifications", due)) => count_messages(&subscription, due.parse()?)?,
            Some(("hang", id)) => cache.get_or_load(id, hang)?.price,
            _ => bail!("unknown command"),
        };
        println!("{answer}");
    }
    Ok(())
}

/// Waits for `due` messages, and also counts any that are queued beyond those.
fn count_messages(subscription: &Subscription, due: u64) -> Result<u64> {
    let mut heard = 0;
    loop {
        let patience = if heard < due { Duration::from_secs(10) } else { Duration::ZERO };
        match subscription.receiver().recv_timeout(patience) {
            Ok(Notification::Message(_)) => heard += 1,
            Ok(Notification::Gap) => bail!("notifications were lost"),
            Err(_) => return Ok(heard),
        }
    }
}

/// A loader that says it has begun, and is then stuck until it is killed.
fn hang() -> Result<Product> {
    println!("{}", std::process::id());
    std::thread::sleep(Duration::from_secs(60));
    bail!("the loader was never killed")
}

pub struct Worker {
    process: Child,
    commands: ChildStdin,
    answers: BufReader<ChildStdout>,
}

impl Worker {
    /// Returns once the worker has opened the cache and subscribed.
    pub fn start(root: &Path, sharing: Sharing<'_>) -> Result<Self> {
        let variables = match sharing {
            Sharing::Directory => vec![],
            Sharing::DirectoryAndServer(url) => vec![(SERVER_VARIABLE, url)],
            Sharing::StrictServer(url) => vec![(SERVER_VARIABLE, url), (STRICT_VARIABLE, "yes")],
        };
        let mut process = Command::new(std::env::current_exe()?)
            .arg("--worker")
            .arg(root)
            .env_remove(SERVER_VARIABLE)
            .env_remove(STRICT_VARIABLE)
            .envs(variables)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()?;
        let commands = process.stdin.take().context("the worker has no input")?;
        let answers = BufReader::new(process.stdout.take().context("the worker has no output")?);
        let mut worker = Self { process, commands, answers };
        worker.answer()?;
        Ok(worker)
    }

    pub fn send(&mut self, command: &str) -> Result<()> {
        Ok(writeln!(self.commands, "{command}")?)
    }

    pub fn answer(&mut self) -> Result<u64> {
        let line = (&mut self.answers).lines().next().context("a worker failed")??;
        Ok(line.parse()?)
    }

    pub fn kill(&mut self) -> io::Result<()> {
        self.process.kill()?;
        self.process.wait().map(drop)
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        if let Err(error) = self.kill() {
            eprintln!("cannot stop worker {}: {error}", self.process.id());
        }
    }
}
