//! The file store, locker and backplane, each used alone.

use crate::pair::{DIRECTIONS, Expect, Pair};
use crate::support::setups::Kind;

#[test]
#[ignore = "needs release 0.1"]
fn a_file_store_is_shared() {
    for (writer, reader) in DIRECTIONS {
        let mut pair = Pair::unopened(Kind::Directory, Expect::Coherent);
        pair.read(reader, "store-get key", "miss");
        for value in ["small".to_owned(), "large".repeat(20_000), "again".to_owned()] {
            if pair.attempt(writer, &format!("store-set key {value}"), "ok") {
                pair.read(reader, "store-get key", &format!("value {value}"));
            }
        }
        if pair.attempt(reader, "store-remove key", "ok") {
            pair.read(writer, "store-get key", "miss");
        }
    }
}

#[test]
#[ignore = "needs release 0.1"]
fn a_file_lock_excludes_the_other() {
    for (holder, other) in DIRECTIONS {
        let mut pair = Pair::unopened(Kind::Directory, Expect::Coherent);
        if pair.attempt(holder, "lock Job/1", "ok") {
            pair.attempt(other, "lock Job/1", "busy");
            pair.attempt(other, "lock Job/2", "ok");
            pair.must(holder, "unlock", "ok");
            pair.attempt(other, "lock Job/1", "ok");
        }
    }
}

#[test]
#[ignore = "needs release 0.1"]
fn a_file_backplane_reaches_the_other() {
    for (publisher, subscriber) in DIRECTIONS {
        let mut pair = Pair::unopened(Kind::Directory, Expect::Coherent);
        if !pair.attempt(subscriber, "backplane-subscribe", "ok") {
            continue;
        }
        for action in ["Set", "Expire", "Remove"] {
            if pair.attempt(publisher, &format!("publish {action} key"), "ok") {
                pair.must(subscriber, "next", &format!(r#"{action} Key("key")"#));
            }
        }
    }
}
