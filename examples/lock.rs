//! One copy of a job at a time. Start `cargo run --example lock` in two terminals.
//!
//! Kill the copy that holds the lock, and the other takes over at once.

use std::time::Duration;

use hostcache::{Directory, FileLocker, Locker};

fn main() -> hostcache::Result<()> {
    let directory = Directory::user("hostcache-examples")?;
    let locker = FileLocker::new(&directory, "jobs")?;

    println!("waiting for the lock in {}", directory.path().display());
    let Some(_guard) = locker.acquire("report", Duration::from_secs(10))? else {
        println!("another process is still writing the report");
        return Ok(());
    };

    println!("process {} is writing the report", std::process::id());
    std::thread::sleep(Duration::from_secs(3));
    println!("done; dropping the guard releases the lock");
    Ok(())
}
