//! Tags, `clear`, batches, outages of the store and backplane, and what a cache reports.

mod backlog;
mod batches;
mod breaker;
#[cfg(feature = "metrics")]
mod exported;
mod interrupted;
mod markers;
mod parts;
mod reports;
mod server;
mod tags;

use hostcache::{Cache, Options};

fn ok(value: &str) -> Result<String, String> {
    Ok(value.to_owned())
}

fn fail() -> Result<String, String> {
    Err("the source is down".to_owned())
}

fn never() -> Result<String, String> {
    panic!("this loader must not run")
}

/// A batch loader that finds every key, with the key as its value.
fn echo(keys: &[&str]) -> Result<Vec<(String, String)>, String> {
    Ok(keys.iter().map(|key| (key.to_string(), key.to_string())).collect())
}

fn numbered(count: usize) -> Vec<String> {
    (0..count).map(|number| format!("{number:05}")).collect()
}

/// The value of `key`, or `miss`.
fn read(cache: &Cache<String>, key: &str) -> String {
    cache.get(key).unwrap().unwrap_or("miss".into())
}

#[track_caller]
fn set(cache: &Cache<String>, key: &str, value: &str) {
    cache.set(key, value.to_owned()).unwrap();
}

fn tagged(cache: &Cache<String>, tags: &[&str]) -> Cache<String> {
    cache.with(tags.iter().fold(Options::new(), |options, tag| options.tag(*tag)))
}
