//! One cache, used by real users under umask 077.

use super::worker::{Worker, serve, sole_loader, total_loads};
use crate::support::setups::{Kind, Setup, Stage};
use crate::support::shards::find_bytes;
use crate::support::{Account, Child};

const TEAM: u32 = 61_000;
const ALICE: Account = Account { uid: 61_001, gid: 61_001, group: TEAM, umask: 0o077 };
const BOB: Account = Account { uid: 61_002, gid: 61_002, group: TEAM, umask: 0o077 };
const OUTSIDER: Account = Account { uid: 61_003, gid: 61_003, group: 61_003, umask: 0o077 };
const ROOT: Account = Account { uid: 0, gid: 0, group: 0, umask: 0o077 };

fn for_team(kind: Kind) -> Stage {
    let mut stage = Stage::new(kind);
    stage.setup.group = Some(TEAM.to_string());
    stage
}

fn user(account: Account, setup: &Setup) -> Child {
    Child::spawn_as(account, &[&setup.to_string(), "system clock"], serve)
}

fn see_each_others_writes(setup: &Setup, accounts: [Account; 2]) {
    let mut users = accounts.map(|account| user(account, setup));
    for _ in 0..2 {
        let [first, second] = &mut users;
        for (write, after) in [("set key v2", "v2"), ("remove key", "miss"), ("clear", "miss")] {
            first.run("set key v1");
            setup.expect_visible("the first value", || second.ask("get key") == "v1");
            second.run(write);
            setup.expect_visible(write, || first.ask("get key") == after);
        }
        users.reverse();
    }
}

fn load_once_when_starting_together(setup: &Setup, accounts: [Account; 2]) {
    let mut users = accounts.map(|account| user(account, setup));
    users.iter_mut().for_each(|user| user.say("load key"));
    users.iter().for_each(|user| user.expect("done"));
    let loader = sole_loader(&mut users);
    users[loader].run("return v1");
    users.iter_mut().for_each(|user| _ = user.reach("got v1"));
    assert_eq!(total_loads(&mut users), 1);
}

#[test]
#[ignore = "needs root"]
fn members_of_a_group_share_a_cache_whoever_starts() {
    for kind in [Kind::Directory, Kind::FileParts, Kind::OwnStore] {
        for accounts in [[ALICE, BOB], [BOB, ALICE], [ROOT, ALICE], [ALICE, ROOT]] {
            see_each_others_writes(&for_team(kind), accounts);
            load_once_when_starting_together(&for_team(kind), accounts);
        }
    }
}

#[test]
#[ignore = "needs root"]
fn strangers_share_a_store_through_a_directory_that_is_open_to_everyone() {
    for accounts in [[ALICE, OUTSIDER], [ROOT, OUTSIDER]] {
        let stage = Stage::new(Kind::Everyone);
        stage.directory();
        see_each_others_writes(&stage, accounts);
        load_once_when_starting_together(&stage, accounts);
    }
}

#[test]
#[ignore = "needs root"]
fn a_remove_without_access_is_an_error_that_names_the_path() {
    let stage = for_team(Kind::Directory);
    let [mut alice, mut bob] = [ALICE, BOB].map(|account| user(account, &stage));
    alice.run("set key precious");
    assert_eq!(bob.ask("loads"), "0");
    let shard = find_bytes(&stage.root, "precious").unwrap().0.canonicalize().unwrap();
    std::fs::set_permissions(&shard, std::os::unix::fs::PermissionsExt::from_mode(0o640)).unwrap();
    let error = bob.ask("remove key");
    assert!(error.starts_with("PermissionDenied"), "{error}");
    assert!(error.contains(shard.to_str().unwrap()), "{error}");
}
