//! Every kind of write defeats every kind of load that it overlaps, with the clock standing still.

use super::gate::gated;
use super::*;
use crate::support::setups::{Kind, Stage, per_setup};

per_setup!(all: a_write_through_the_same_handle_wins);
per_setup!(shared: a_write_through_another_handle_wins);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Load {
    Awaited,
    TimedOut,
    Refresh,
}

#[derive(Clone, Copy, PartialEq)]
enum Writer {
    SameHandle,
    OtherHandle,
}

const WRITES: [&str; 6] = ["remove", "expire", "set", "tag", "late tag", "clear"];

fn a_write_through_the_same_handle_wins(setup: &Setup) {
    check_all(setup, Writer::SameHandle);
}

fn a_write_through_another_handle_wins(setup: &Setup) {
    check_all(setup, Writer::OtherHandle);
}

#[test]
fn a_write_through_another_handle_wins_where_there_is_no_store() {
    check_all(&Stage::new(Kind::MemoryWithDirectory), Writer::OtherHandle);
}

#[test]
fn a_load_that_another_handle_defeated_does_not_discard_its_successor() {
    let (stage, clock) = (Stage::new(Kind::MemoryWithDirectory), TestClock::new());
    let (cache, (first, outdated), (second, timely)) = (open(&stage, &clock), gated(), gated());
    std::thread::scope(|scope| {
        let caller = scope.spawn(|| told(cache.fetch("key", outdated)));
        first.await_loader();
        open(&stage, &clock).remove("key").unwrap();
        scope.spawn(|| told(cache.fetch("key", timely)));
        second.await_loader();
        first.give("outdated");
        caller.join().unwrap();
        second.give("timely");
    });
    assert_eq!((held(&cache).as_str(), cache.stats().discarded_loads), ("timely", 1));
}

fn check_all(setup: &Setup, writer: Writer) {
    for load in [Load::Awaited, Load::TimedOut, Load::Refresh] {
        WRITES.into_iter().for_each(|write| check(setup, load, write, writer));
    }
}

fn check(setup: &Setup, load: Load, write: &str, writer: Writer) {
    let options = Options::new().tag("tag").refresh_ahead(seconds(10));
    let (cache, clock) = match load {
        Load::Awaited => aged(setup, TTL, options),
        Load::TimedOut => aged(setup, TTL, options.soft_timeout(Duration::ZERO)),
        Load::Refresh => aged(setup, TTL - seconds(1), options),
    };
    let writer = if writer == Writer::SameHandle { cache.clone() } else { open(setup, &clock) };
    let (gate, loader) = gated();
    std::thread::scope(|scope| {
        let caller = scope.spawn(|| told(cache.fetch_detached("key", loader)));
        gate.await_loader();
        match write {
            "remove" => writer.remove("key"),
            "expire" => writer.expire("key"),
            "set" => writer.set("key", "set".into()),
            "tag" => writer.remove_by_tag("tag"),
            "late tag" => writer.remove_by_tag("late"),
            _ => writer.clear(),
        }
        .unwrap();
        gate.give("outdated");
        let answer = caller.join().unwrap();
        assert!(load != Load::Awaited || answer == "outdated", "{answer}");
    });
    settle(&cache);

    let case = format!("{write} during {load:?}");
    let expected = match write {
        "set" => "set",
        "late tag" if load == Load::Refresh => "old",
        "expire" | "late tag" => "stale old",
        _ => "miss",
    };
    match setup.kind {
        Kind::Memory => assert_eq!(held(&cache), expected, "{case}"),
        // Without a store, a write may drop more than it has to.
        Kind::MemoryWithDirectory | Kind::MemoryWithEveryone => {
            let found = held(&cache);
            assert!(found == expected || found == "miss", "{case}: {found}");
        }
        _ => {
            assert_eq!(held(&open(setup, &clock)), expected, "{case}");
            assert_ne!(held(&cache), "outdated", "{case}");
            setup.expect_visible(&case, || held(&cache) == expected);
        }
    }
    cache.remove("key").unwrap();
}
