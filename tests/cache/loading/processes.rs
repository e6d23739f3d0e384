//! Failures, refreshes and frozen loaders across real processes.

use std::time::UNIX_EPOCH;

use super::gate::gated;
use super::*;
use crate::support::setups::per_setup;
use crate::support::{Child, Parent, eventually, millis};

per_setup!(shared:
    fifty_processes_share_one_failure,
    one_process_refreshes_for_all,
    a_program_can_wait_for_its_background_load_before_it_exits,
);
#[cfg(unix)]
per_setup!(shared: a_frozen_loader_holds_nobody_past_their_deadline);

/// Every process starts at the same time, and is told how much has passed.
fn open_at(setup: &Setup, passed: u64) -> (Cache<String>, TestClock) {
    let clock = TestClock::new();
    clock.set(UNIX_EPOCH + seconds(2_000_000_000 + passed));
    let builder = builder(setup, &clock).share_failures(seconds(60)).refresh_ahead(seconds(20));
    (builder.build().unwrap(), clock)
}

fn spawn(setup: &Setup, passed: u64, role: fn(&Parent)) -> Child {
    Child::spawn(&[&setup.to_string(), &passed.to_string()], role)
}

fn join(parent: &Parent) -> Cache<String> {
    open_at(&parent.argument(0).parse().unwrap(), parent.argument(1).parse().unwrap()).0
}

fn fifty_processes_share_one_failure(setup: &Setup) {
    let (cache, clock) = open_at(setup, 0);
    let wait = |parent: &Parent| {
        let cache = join(parent);
        std::thread::scope(|scope| {
            let caller = scope.spawn(|| told(cache.fetch("key", never)));
            eventually("the caller waits", || cache.stats().waits == 1);
            parent.say("waiting");
            parent.say(caller.join().unwrap());
        });
    };
    let mut waiters = Vec::new();
    let result = cache.fetch("key", |entry| {
        waiters.extend((1..50).map(|_| spawn(setup, 0, wait)));
        waiters.iter().for_each(|waiter| waiter.expect("waiting"));
        fails(entry)
    });
    assert_eq!(told(result), "down");
    waiters.iter().for_each(|waiter| waiter.expect("LoadFailed"));
    clock.advance(seconds(60) - millis(1));
    assert_eq!(told(cache.fetch("key", never)), "LoadFailed");
    clock.advance(millis(1));
    assert_eq!(told(cache.fetch("key", gives("new"))), "new");
}

fn one_process_refreshes_for_all(setup: &Setup) {
    let (cache, clock) = open_at(setup, 0);
    cache.set("key", "old".into()).unwrap();
    clock.advance(seconds(80));
    let (gate, loader) = gated();
    assert_eq!(told(cache.fetch_detached("key", loader)), "old");
    gate.await_loader();
    let hit = |parent: &Parent| {
        let (cache, clock) = open_at(&parent.argument(0).parse().unwrap(), 80);
        while parent.hear().is_some() {
            clock.advance(seconds(1));
            let answer = told(cache.fetch_detached("key", never));
            settle(&cache);
            parent.say(format!("{answer}, then {}, {} loads", held(&cache), cache.stats().loads));
        }
    };
    let mut peers = [(); 4].map(|()| spawn(setup, 80, hit));
    peers.iter_mut().for_each(|peer| assert_eq!(peer.ask("hit"), "old, then old, 0 loads"));
    gate.give("new");
    settle(&cache);
    for peer in &mut peers {
        let report = peer.ask("hit");
        assert!(report.ends_with("then new, 0 loads"), "{report}");
    }
}

fn a_program_can_wait_for_its_background_load_before_it_exits(setup: &Setup) {
    spawn(setup, 0, |parent| {
        let cache = join(parent).with(Options::new().hard_timeout(Duration::ZERO));
        let (gate, loader) = gated();
        assert_eq!(told(cache.fetch_detached("key", loader)), "Timeout");
        gate.give("new");
        settle(&cache);
        std::process::exit(0);
    })
    .finish();
    assert_eq!(held(&open_at(setup, 0).0), "new");
}

#[cfg(unix)]
fn a_frozen_loader_holds_nobody_past_their_deadline(setup: &Setup) {
    let (cache, clock) = open_at(setup, 0);
    cache.set("key", "old".into()).unwrap();
    clock.advance(TTL);
    // On a server, the holder's lease lapses in real time, and then a waiter rightly takes over.
    let lapse = std::time::Instant::now() + seconds(3);
    let may_have_lapsed = || {
        use crate::support::setups::Kind;
        matches!(setup.kind, Kind::Server | Kind::ServerWithDirectory)
            && std::time::Instant::now() >= lapse
    };
    let mut holder = spawn(setup, TTL.as_secs(), |parent| {
        let cache = join(parent);
        let result = cache.fetch("key", |_| {
            parent.say("loading");
            Ok(parent.hear().unwrap())
        });
        parent.say(format!("{}, then {}", told(result), held(&cache)));
    });
    holder.expect("loading");
    holder.stop();

    let brief = Options::new().wait(millis(20));
    let strict = cache.with(brief.clone().on_wait_timeout(hostcache::OnWaitTimeout::Fail));
    let timed = cache.with(Options::new().hard_timeout(millis(20)));
    for (window, outcome) in [(STALE_WINDOW, "stale old"), (Duration::ZERO, "Timeout")] {
        let options = Options::new().stale_if_error(window);
        let awaited = strict.with(options.clone()).fetch("key", gives("new"));
        let detached = timed.with(options).fetch_detached("key", gives("new"));
        for answer in [awaited, detached].map(told) {
            assert!(answer == outcome || (answer == "new" && may_have_lapsed()), "{answer}");
        }
    }
    assert_eq!(told(cache.fetch("other", gives("value"))), "value");
    assert_eq!(told(cache.with(brief).fetch("key", gives("new"))), "new");
    settle(&cache);
    assert!(cache.stats().loads == 2 || may_have_lapsed());

    holder.resume();
    assert_eq!(holder.ask("late"), "late, then new");
    assert_eq!(held(&open_at(setup, TTL.as_secs()).0), "new");
}
