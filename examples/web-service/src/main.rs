//! Two worker processes of a web service that cache the rows of one SQLite database.
//!
//! `cargo run --manifest-path examples/web-service/Cargo.toml` starts them, sends them requests
//! and checks the answers. The service is in `worker.rs`.

mod worker;

use anyhow::{Context, Result, bail, ensure};
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::{env, thread};

const CLIENTS: usize = 8;
const PRODUCTS: usize = 20;
const WRITES: usize = 50;

fn main() -> Result<()> {
    match &env::args_os().skip(1).collect::<Vec<_>>()[..] {
        [] => demonstrate(),
        [role, folder] if role == "worker" => worker::run(Path::new(folder)),
        _ => bail!("run this with no arguments"),
    }
}

fn demonstrate() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let database = worker::connect(folder.path())?;
    database.execute_batch("CREATE TABLE products (id INTEGER PRIMARY KEY, name TEXT NOT NULL)")?;
    for id in 0..PRODUCTS {
        database.execute("INSERT INTO products VALUES (?1, 'product ' || ?1)", [id])?;
    }
    let workers = [Worker::start(folder.path())?, Worker::start(folder.path())?];
    let queries = || anyhow::Ok(workers[0].queries()? + workers[1].queries()?);

    let read_all = |worker: &Worker| {
        (0..PRODUCTS).try_for_each(|id| worker.expect(id, Some(&format!("product {id}"))))
    };
    thread::scope(|scope| {
        let targets = workers.iter().cycle().take(CLIENTS);
        let clients: Vec<_> = targets.map(|worker| scope.spawn(|| read_all(worker))).collect();
        clients.into_iter().try_for_each(|client| client.join().expect("a client panicked"))
    })?;
    let made = queries()?;
    println!("GETs of {PRODUCTS} rows: {} requests, {made} queries", CLIENTS * PRODUCTS);
    ensure!(made == PRODUCTS, "each row should be queried once");

    // The reader holds the previous name in memory each time.
    let [writer, reader] = &workers;
    for round in 0..WRITES {
        let name = format!("teapot {round}");
        writer.put(0, &name)?;
        reader.expect(0, Some(&name))?;
    }
    println!("{WRITES} PUTs on one worker: the next GET on the other saw each");

    let before = queries()?;
    workers.iter().cycle().take(CLIENTS).try_for_each(|worker| worker.expect(PRODUCTS, None))?;
    let made = queries()? - before;
    println!("GETs of a missing row: {CLIENTS} requests, {made} query");
    ensure!(made == 1, "\"no such row\" should be cached");

    writer.put(PRODUCTS, "kettle")?;
    reader.expect(PRODUCTS, Some("kettle"))?;
    println!("A PUT of that row: the next GET on the other worker found it");
    Ok(())
}

/// A worker process, and the requests that it takes.
struct Worker {
    process: Child,
    url: String,
}

impl Worker {
    fn start(folder: &Path) -> Result<Self> {
        let mut command = Command::new(env::current_exe()?);
        command.arg("worker").arg(folder).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut process = command.spawn()?;
        let output = BufReader::new(process.stdout.take().context("no pipe")?);
        let url = output.lines().next().context("the worker did not start")??;
        Ok(Self { process, url })
    }

    fn expect(&self, id: usize, name: Option<&str>) -> Result<()> {
        let reply = minreq::get(format!("{}/products/{id}", self.url)).with_timeout(30).send()?;
        let got = (reply.status_code, reply.as_str()?);
        let wanted = name.map_or((404, ""), |name| (200, name));
        ensure!(got == wanted, "product {id}: got {got:?}, wanted {wanted:?}");
        Ok(())
    }

    fn put(&self, id: usize, name: &str) -> Result<()> {
        let request = minreq::put(format!("{}/products/{id}", self.url)).with_body(name);
        let reply = request.with_timeout(30).send()?;
        ensure!(reply.status_code == 204, "PUT of product {id}: {}", reply.status_code);
        Ok(())
    }

    fn queries(&self) -> Result<usize> {
        let reply = minreq::get(format!("{}/queries", self.url)).with_timeout(30).send()?;
        Ok(reply.as_str()?.parse()?)
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        // Waiting closes the worker's input, which ends it.
        let _ = self.process.wait();
    }
}
