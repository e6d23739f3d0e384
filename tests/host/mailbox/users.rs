//! Two real users in a directory that is open to everyone.

use std::os::unix::fs::MetadataExt;

use hostcache::{Access, Directory};

use super::*;
use crate::support::{Account, Sandbox};

fn spawn_user(uid: u32, root: &str) -> Child {
    let account = Account { uid, gid: uid, group: uid, umask: 0o077 };
    let child = Child::spawn_as(account, &[root], |parent| {
        let dir = Directory::open(parent.argument(0), Access::Everyone).unwrap();
        let backplane = FileBackplane::new(&dir, CHANNEL).unwrap();
        let subscription = backplane.subscribe().unwrap();
        parent.say("subscribed");
        while let Some(line) = parent.hear() {
            if line == "next" {
                parent.say(next(&subscription));
            } else {
                send(&backplane, line);
                parent.say("sent");
            }
        }
    });
    child.expect("subscribed");
    child
}

#[test]
#[ignore = "needs root"]
fn two_users_hear_each_other_under_a_strict_umask() {
    let sandbox = Sandbox::new();
    let [mut first, mut second] = [61_001, 61_002].map(|uid| spawn_user(uid, &sandbox.root));
    assert_eq!(first.ask("from first"), "sent");
    assert_eq!(second.ask("next"), "from first");
    assert_eq!(second.ask("from second"), "sent");
    assert_eq!(first.ask("next"), "from second");
    let modes =
        message_files(&sandbox.root).into_iter().map(|path| path.metadata().unwrap().mode());
    assert_eq!(modes.map(|mode| mode & 0o7777).collect::<Vec<_>>(), [0o644; 2]);
}

#[test]
#[ignore = "needs root"]
fn a_user_sweeps_its_own_orphans_and_passes_over_those_of_others() {
    let sandbox = Sandbox::new();
    for uid in [61_001, 61_002] {
        assert_eq!(spawn_user(uid, &sandbox.root).ask("orphan"), "sent");
    }
    let orphans = message_files(&sandbox.root);
    for path in &orphans {
        std::fs::File::open(path).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
    }
    assert_eq!(spawn_user(61_002, &sandbox.root).ask("fresh"), "sent");
    let owners = orphans.iter().filter_map(|path| Some(path.metadata().ok()?.uid()));
    assert_eq!(owners.collect::<Vec<_>>(), [61_001]);
}
