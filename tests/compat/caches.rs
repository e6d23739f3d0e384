//! One cache, open in both releases. Each case runs in both directions, on a new pair.

use crate::pair::{DIRECTIONS, Expect, Pair, Side};

/// Every write that outdates a loaded "key".
const WRITES: [&str; 6] =
    ["set key new", "remove key", "expire key", "remove-tag early", "remove-tag late", "clear"];

fn expect_written(pair: &mut Pair, writer: Side, write: &str) {
    for side in [Side::Old, Side::Present] {
        let has_value = write.starts_with("set") && (side == writer || pair.shares_values());
        pair.read(side, "get key", if has_value { "value new" } else { "miss" });
    }
}

pub fn a_write_outdates_the_others_copy(start: fn() -> Pair) {
    for (writer, reader) in DIRECTIONS {
        for write in WRITES {
            println!("{writer:?}: {write}");
            let mut pair = start();
            for side in [reader, writer] {
                pair.load(side, "old");
                pair.read(side, "get key", "value old");
            }
            if pair.attempt(writer, write, "ok") {
                expect_written(&mut pair, writer, write);
            }
        }
    }
}

pub fn a_tag_removes_only_what_the_other_set_with_it(start: fn() -> Pair) {
    for (setter, remover) in DIRECTIONS {
        let mut pair = start();
        if pair.attempt(setter, "set shoe red sale", "ok")
            && pair.attempt(setter, "set hat blue stock", "ok")
            && pair.attempt(remover, "remove-tag sale", "ok")
        {
            pair.read(setter, "get shoe", "miss");
            pair.read(remover, "get shoe", "miss");
            if pair.shares_values() {
                pair.read(remover, "get hat", "value blue");
            }
        }
    }
}

pub fn a_late_load_never_wins(start: fn() -> Pair) {
    for (loader, writer) in DIRECTIONS {
        for write in WRITES {
            println!("{writer:?}: {write}");
            let mut pair = start();
            if pair.attempt(loader, "load key", "loading") && pair.attempt(writer, write, "ok") {
                pair.must(loader, "outdated", "value outdated");
                if pair.shares_values() {
                    // The writer has no copy that a message has yet to reach.
                    assert_ne!(pair.process(writer).ask("get key"), "value outdated");
                }
                expect_written(&mut pair, writer, write);
            }
        }
    }
}

pub fn one_loads_at_a_time(start: fn() -> Pair) {
    for (first, second) in DIRECTIONS {
        let mut pair = start();
        if !pair.attempt(first, "load key", "loading") {
            continue;
        }
        let answer = pair.process(second).ask("load-impatiently key");
        if pair.expect == Expect::MissesOrErrors {
            // Both may load, but a write still outdates what the old one has loaded for itself.
            if answer == "loading" {
                pair.must(second, "second", "value second");
            }
            pair.must(first, "first", "value first");
            pair.must(Side::Present, "set key newer", "ok");
            pair.read(Side::Old, "get key", "miss");
            continue;
        }
        assert!(answer.starts_with("error Timeout"), "{second:?} did not wait: {answer}");
        pair.process(second).say("load key");
        pair.must(first, "first", "value first");
        let resumed = if pair.shares_values() { "value first" } else { "loading" };
        pair.process(second).expect(resumed);
    }
}

pub fn a_subscriber_hears_the_others_writes(start: fn() -> Pair) {
    for (writer, subscriber) in DIRECTIONS {
        let mut pair = start();
        if !pair.attempt(subscriber, "subscribe", "ok") {
            continue;
        }
        for (write, message) in [
            ("set key new", r#"Set Key("key")"#),
            ("expire key", r#"Expire Key("key")"#),
            ("remove key", r#"Remove Key("key")"#),
            ("remove-tag sale", r#"Set Tag("sale")"#),
            ("clear", "Set All"),
        ] {
            if pair.attempt(writer, write, "ok") {
                pair.must(subscriber, "next", message);
            }
        }
    }
}

pub fn values_that_have_one_encoding_are_shared(start: fn() -> Pair) {
    for (writer, reader) in DIRECTIONS {
        let mut pair = start();
        let large = "x".repeat(100_000);
        for (set, get, value) in [
            (&*format!("set large {large}"), "get large", &*large),
            ("host-set key true", "host-get key", "Other(Bool(true))"),
        ] {
            if pair.attempt(writer, set, "ok") {
                let shared = format!("value {value}");
                pair.read(reader, get, if pair.shares_values() { &shared } else { "miss" });
            }
        }
    }
}

pub fn an_address_that_the_old_one_stored_is_read(start: fn() -> Pair) {
    let mut pair = start();
    if pair.attempt(Side::Old, r#"peer-set key "10.0.0.1""#, "ok") {
        let found = if pair.shares_values() { "value Peer { address: 10.0.0.1 }" } else { "miss" };
        pair.read(Side::Present, "peer-get key", found);
    }
}

pub fn a_value_with_two_encodings_is_a_miss_for_the_old_one(start: fn() -> Pair) {
    let mut pair = start();
    for (kind, shown) in [("host", "Ip(10.0.0.1)"), ("peer", "Peer { address: 10.0.0.1 }")] {
        let (set, get) = (format!(r#"{kind}-set key "10.0.0.1""#), format!("{kind}-get key"));
        pair.attempt(Side::Old, &format!(r#"{kind}-set key "10.0.0.2""#), "ok");
        pair.must(Side::Present, &set, "ok");
        pair.read(Side::Old, &get, "miss");
        pair.read(Side::Present, &get, &format!("value {shown}"));
    }
}
