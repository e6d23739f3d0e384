//! What a cache does while its server cannot be reached, and what it costs while it can.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use hostcache::{RespBackplane, TestClock};

use super::*;
use crate::support::{Sandbox, eventually, seconds};

/// Kills the server, and waits until `cache` has found that out in both ways.
fn begin_outage(server: &mut Server, cache: &Cache<String>) {
    server.kill();
    eventually("the subscription is missed", || cache.stats().backplane_errors > 0);
    assert_eq!(read(cache, "never stored"), "miss");
}

#[test]
#[ignore = "needs a server"]
fn memory_serves_for_the_outage_ttl_and_is_dropped_when_the_server_returns() {
    let (mut server, clock) = (Server::start(), TestClock::new());
    let builder = Cache::builder(NAME).server(&server.client()).clock(&clock);
    let cache = builder.ttl(seconds(3600)).outage_ttl(seconds(100)).build().unwrap();
    set(&cache, "warm", "before");
    await_memory_hit(&cache, "warm");
    begin_outage(&mut server, &cache);
    assert_eq!(load(&cache, "warm", "needless"), "before");
    clock.advance(seconds(60));
    assert_eq!([load(&cache, "cold", "first"), load(&cache, "cold", "second")], ["first"; 2]);
    clock.advance(seconds(60));
    assert_eq!([load(&cache, "warm", "again"), load(&cache, "cold", "third")], ["again", "first"]);

    server.restart();
    set(&open(&server.client()), "warm", "after");
    eventually("memory is dropped", || read(&cache, "warm") == "after");
    assert_eq!(read(&cache, "cold"), "miss");
}

#[test]
#[ignore = "needs a server"]
fn a_write_on_the_host_takes_effect_during_an_outage() {
    let (mut server, sandbox) = (Server::start(), Sandbox::new());
    let [reader, writer] = [(); 2].map(|()| {
        let builder = Cache::builder(NAME).server(&server.client());
        builder.directory(&sandbox.directory()).outage_ttl(seconds(3600)).build().unwrap()
    });
    begin_outage(&mut server, &reader);
    for (key, writer) in [("own", &reader), ("other", &writer)] {
        assert_eq!([load(&reader, key, "old"), load(&reader, key, "needless")], ["old"; 2]);
        writer.remove(key).unwrap_err();
        assert_eq!(load(&reader, key, "new"), "new");
    }
}

#[test]
#[ignore = "needs a server"]
fn with_no_outage_ttl_callers_share_a_load_that_began_after_they_arrived() {
    const CALLERS: usize = 32;
    let mut server = Server::start();
    let cache = open(&server.client());
    begin_outage(&mut server, &cache);
    let (loads, arrivals) = (AtomicUsize::new(0), AtomicUsize::new(0));
    let call = || {
        let loads_before = loads.load(SeqCst);
        arrivals.fetch_add(1, SeqCst);
        let loader = || {
            let number = loads.fetch_add(1, SeqCst) + 1;
            eventually("all have arrived", || arrivals.load(SeqCst) == CALLERS);
            // A slow source, since nothing tells when a caller has begun to wait.
            std::thread::sleep(crate::support::millis(100));
            Ok::<_, std::io::Error>(number.to_string())
        };
        let number: usize = cache.get_or_load("key", loader).unwrap().parse().unwrap();
        assert!(number > loads_before, "got a load that had already begun");
    };
    std::thread::scope(|scope| (0..CALLERS).for_each(|_| _ = scope.spawn(call)));
    assert!(loads.load(SeqCst) <= CALLERS / 4, "{loads:?} loads");
}

#[test]
#[ignore = "needs a server"]
fn a_breaker_closes_when_its_server_answers() {
    let mut server = Server::start();
    let builder = Cache::builder(NAME).server(&server.client());
    let cache = builder.circuit_breaker(seconds(3600)).build().unwrap();
    begin_outage(&mut server, &cache);
    cache.set("key", "refused".to_owned()).unwrap_err();
    server.restart();
    eventually("writes succeed", || cache.set("key", "stored".to_owned()).is_ok());
}

#[test]
#[ignore = "needs a server"]
fn a_backplane_of_the_users_does_not_fail_build_in_an_outage() {
    let mut server = Server::start();
    server.kill();
    let backplane = RespBackplane::new(&server.client(), CHANNEL).unwrap();
    let builder = Cache::builder(NAME).server(&server.client());
    let cache = builder.backplane(backplane).build().unwrap();
    server.restart();
    let writer = open(&server.client());
    set(&writer, "key", "old");
    await_memory_hit(&cache, "key");
    set(&writer, "key", "new");
    eventually("the write is heard", || read(&cache, "key") == "new");
}

#[cfg(target_os = "linux")]
#[test]
#[ignore = "needs a server"]
fn the_caches_of_one_client_share_threads_and_connections() {
    let server = Server::start();
    let child = crate::support::Child::spawn(&[&server.url()], |parent| {
        let client = crate::support::server::patient_client(parent.argument(0));
        let open = |number| Cache::builder(&format!("cache{number}")).server(&client).build();
        let caches: Vec<Cache<String>> = (0..500).map(|number| open(number).unwrap()).collect();
        caches.iter().for_each(|cache| drop(load(cache, "key", "value")));
        parent.say(std::fs::read_dir("/proc/self/task").unwrap().count());
        parent.hear();
    });
    let threads: usize = child.hear().parse().unwrap();
    let connections = text(&server.call(&["CLIENT", "LIST"])).lines().count();
    assert!(threads <= 8 && connections <= 8, "{threads} threads, {connections} connections");
}

#[test]
#[ignore = "needs a server"]
fn the_log_line_of_an_outage_names_the_setting() {
    let (mut server, _) = (Server::start(), crate::support::logged());
    let cache = Cache::builder("logs its outage").server(&server.client()).build().unwrap();
    begin_outage(&mut server, &cache);
    let is_ours = |line: &String| line.contains("logs its outage") && line.contains("outage_ttl");
    assert!(crate::support::logged().iter().any(is_ours));
}
