//! The cache on one host, in each set-up, across real processes and users.

mod batches;
mod bounds;
mod coherence;
mod conditional;
mod config;
mod disk;
mod exactness;
mod forms;
mod lifetimes;
mod loaders;
mod misses;
mod notifications;
// Windows keeps a mapped file from being deleted.
#[cfg(unix)]
mod peek;
mod takeover;
mod unstored;
mod updates;
#[cfg(unix)]
mod users;
mod values;
mod versions;
mod worker;

use hostcache::Cache;

fn ok(value: &str) -> Result<String, String> {
    Ok(value.to_owned())
}

fn never() -> Result<String, String> {
    panic!("this loader must not run")
}

/// The value of `key`, or `miss`.
fn read(cache: &Cache<String>, key: &str) -> String {
    cache.get(key).unwrap().unwrap_or("miss".into())
}

#[track_caller]
fn set(cache: &Cache<String>, key: &str, value: &str) {
    cache.set(key, value.to_owned()).unwrap();
}
