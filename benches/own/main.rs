//! How hostcache's costs change with scale. `cargo bench -- NAME` runs one benchmark.

#[path = "../support/mod.rs"]
mod support;

mod scale;
mod waiting;

use hostcache::{Cache, Client};
use support::*;

fn main() {
    run(
        &[
            ("entries", scale::entries),
            ("sizes", scale::sizes),
            ("processes", scale::processes),
            ("eviction", scale::eviction),
            ("disk", scale::disk),
            ("waiting", waiting::waiting),
            ("batch", batch),
        ],
        &[("worker", scale::worker), ("holder", waiting::holder)],
    );
}

fn batch() {
    let server = Server::start();
    let client = Client::connect(&server.url).unwrap();
    // Memory is never trusted, so that every read goes to the server.
    let cache = Cache::<String>::builder("bench")
        .server(&client)
        .memory_ttl(std::time::Duration::ZERO)
        .build()
        .unwrap();
    let keys = keys(100);
    keys.iter().for_each(|key| cache.set(key, "x".repeat(100)).unwrap());
    race(
        "100 keys of 100 B from a server",
        "us",
        21,
        &mut [
            ("get_many", &mut || {
                micros_each(50, |_| {
                    assert!(cache.get_many(&keys).unwrap().iter().all(Option::is_some))
                })
            }),
            ("100 gets", &mut || {
                micros_each(5, |_| {
                    keys.iter().for_each(|key| drop(cache.get(key).unwrap().unwrap()))
                })
            }),
        ],
    );
}
