//! One file store, used by real users of one group under umask 077.

use std::fs;
use std::os::unix::fs::MetadataExt;

use hostcache::{Expiry, FileStore, Store};

use crate::file_store::{set, text};
use crate::file_store_size::BLOCK;
use crate::support::shards::shard_files;
use crate::support::{Account, Child, Sandbox};
use crate::unix::{ALICE, BOB, ROOT, TEAM, mode, open_named, set_mode};

const LIMIT: usize = 20;

/// A child that opens the store at its first command, and answers each with one line.
fn member(account: Account, sandbox: &Sandbox) -> Child {
    Child::spawn_as(account, &[&sandbox.root, &TEAM.to_string()], |parent| {
        let store = std::cell::LazyCell::new(|| {
            let builder = FileStore::builder(&open_named(parent).unwrap(), "pages");
            builder.max_bytes(LIMIT as u64 * BLOCK).build().unwrap()
        });
        while let Some(command) = parent.hear() {
            let mut answer = "done".to_owned();
            match command.split(' ').collect::<Vec<_>>()[..] {
                ["get", key] => answer = text(&store, key).unwrap_or("miss".into()),
                ["set", key, value] => set(&store, key, value),
                ["remove", key] => {
                    answer =
                        store.remove(key).map_or_else(|error| format!("{error:?}"), |()| answer);
                }
                ["create", key] => {
                    let create = || {
                        parent.say("creating");
                        parent.hear().map(String::into_bytes).ok_or(())
                    };
                    store.get_or_create(key, Expiry::never(), create).unwrap();
                }
                _ => unreachable!("{command}"),
            }
            parent.say(answer);
        }
    })
}

#[test]
#[ignore = "needs root"]
fn users_read_replace_and_remove_each_others_entries() {
    for accounts in [[ALICE, BOB], [BOB, ALICE], [ROOT, ALICE], [ALICE, ROOT]] {
        let sandbox = Sandbox::new();
        let [mut first, mut second] = accounts.map(|account| member(account, &sandbox));
        // A small value is packed, and a large one gets a file.
        for (key, value) in [("small", "v2".to_owned()), ("large", "v2".repeat(3000))] {
            assert_eq!(first.ask(format!("set {key} v1")), "done");
            assert_eq!(second.ask(format!("get {key}")), "v1");
            assert_eq!(second.ask(format!("set {key} {value}")), "done");
            assert!(first.ask(format!("get {key}")) == value);
            assert_eq!(first.ask("set doomed v1"), "done");
            assert_eq!(second.ask("remove doomed"), "done");
            assert_eq!(first.ask("get doomed"), "miss");
        }
        for file in crate::files_below(sandbox.path("root/stores")) {
            assert_eq!((mode(&file), mode(file.parent().unwrap())), (0o660, 0o2770));
            assert_eq!(fs::metadata(file).unwrap().gid(), TEAM);
        }
    }
}

#[test]
#[ignore = "needs root"]
fn users_can_start_a_store_at_once() {
    for _ in 0..15 {
        let sandbox = Sandbox::new();
        let mut users = [ALICE, BOB].map(|account| member(account, &sandbox));
        users.iter_mut().for_each(|user| user.say(format!("set key {}", user.id())));
        users.iter().for_each(|user| user.expect("done"));
        let [first, second] = users.each_mut().map(|user| user.ask("get key"));
        assert_eq!(first, second);
        assert_ne!(first, "miss");
    }
}

#[test]
#[ignore = "needs root"]
fn a_user_sweeps_the_entries_and_leases_that_others_left() {
    for account in [BOB, ROOT] {
        let sandbox = Sandbox::new();
        let [mut other, mut alice] = [account, ALICE].map(|account| member(account, &sandbox));
        let value = "v".repeat(4000);
        (0..LIMIT)
            .for_each(|index| assert_eq!(other.ask(format!("set old{index} {value}")), "done"));
        assert_eq!(other.ask("create unfinished"), "creating");
        other.kill();
        (0..LIMIT)
            .for_each(|index| assert_eq!(alice.ask(format!("set new{index} {value}")), "done"));
        assert_eq!(alice.ask("create unfinished"), "creating");
        let mut files = crate::files_below(sandbox.path("root/stores"));
        files.retain(|file| !file.ends_with("usage") && !shard_files(&sandbox.root).contains(file));
        assert_eq!(files.len(), LIMIT + 1, "the values and the lease");
        assert!(files.iter().all(|file| fs::metadata(file).unwrap().uid() == ALICE.uid));
    }
}

#[test]
#[ignore = "needs root"]
fn a_user_revokes_and_takes_over_anothers_creation() {
    let sandbox = Sandbox::new();
    let [mut alice, mut bob] = [ALICE, BOB].map(|account| member(account, &sandbox));
    assert_eq!(alice.ask("create key"), "creating");
    assert_eq!(bob.ask("remove key"), "done");
    assert_eq!(alice.ask("v1"), "done");
    assert_eq!(bob.ask("get key"), "miss");
    assert_eq!(alice.ask("create key"), "creating");
    alice.kill();
    assert_eq!(bob.ask("create key"), "creating");
    assert_eq!(bob.ask("v2"), "done");
    assert_eq!(bob.ask("get key"), "v2");
}

#[test]
#[ignore = "needs root"]
fn a_remove_without_access_is_an_error_that_names_the_path() {
    let sandbox = Sandbox::new();
    let [mut alice, mut bob] = [ALICE, BOB].map(|account| member(account, &sandbox));
    assert_eq!(alice.ask("set key v1"), "done");
    let shard = shard_files(&sandbox.root)[0].canonicalize().unwrap();
    for closed in [0o640, 0o600] {
        set_mode(&shard, closed);
        let error = bob.ask("remove key");
        assert!(error.starts_with("PermissionDenied"), "{error}");
        assert!(error.contains(shard.to_str().unwrap()), "{error}");
        assert_eq!(alice.ask("get key"), "v1");
    }
}
