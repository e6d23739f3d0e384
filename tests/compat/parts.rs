//! The file store, locker and backplane, each used alone.

use crate::pair::{DIRECTIONS, Expect, Pair, Side};
use crate::support::setups::Kind;

#[test]
#[ignore = "needs release 0.1"]
fn a_file_store_is_taken_over_whole_and_the_old_one_is_told() {
    let mut pair = Pair::unopened(Kind::Directory, Expect::MissesOrErrors);
    let values = [("small", "small".to_owned()), ("large", "large".repeat(20_000))];
    for (key, value) in &values {
        pair.must(Side::Old, &format!("store-set {key} {value}"), "ok");
    }
    for (key, value) in &values {
        pair.must(Side::Present, &format!("store-get {key}"), &format!("value {value}"));
        for command in [
            format!("store-set {key} lost"),
            format!("store-get {key}"),
            format!("store-remove {key}"),
        ] {
            let answer = pair.process(Side::Old).ask(command);
            assert!(answer.contains("needs a newer hostcache"), "{answer}");
        }
        pair.must(Side::Present, &format!("store-get {key}"), &format!("value {value}"));
    }
}

#[test]
#[ignore = "needs release 0.1"]
fn an_old_cache_gives_up_its_copies_once_its_values_are_converted() {
    let mut pair = Pair::unopened(Kind::Directory, Expect::MissesOrErrors);
    pair.must(Side::Old, "set key old", "ok");
    pair.must(Side::Present, "get key", "value old");
    pair.must(Side::Present, "set key new", "ok");
    pair.read(Side::Old, "get key", "miss");
    let answer = pair.process(Side::Old).ask("set key lost");
    assert!(answer.contains("needs a newer hostcache"), "{answer}");
    pair.must(Side::Present, "get key", "value new");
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
