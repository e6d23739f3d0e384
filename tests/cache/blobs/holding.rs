//! A blob that is held stays, and its room is freed when its last holder has gone.

use std::fs;

use super::*;
use crate::support::{Child, Parent, Sandbox};

#[test]
fn a_held_blob_outlasts_any_removal() {
    let sandbox = Sandbox::new();
    let limited = || builder(&sandbox.root).max_disk_bytes(2 * MIB as u64).build().unwrap();
    let (blobs, other, bytes) = (limited(), limited(), pattern(MIB));
    let removals: [&dyn Fn(); 4] = [
        &|| other.remove("key").unwrap(),
        &|| other.set("key", &b"v2"[..]).and(other.remove("key")).unwrap(),
        &|| other.clear().unwrap(),
        &|| (0..4).for_each(|key| _ = load(&other, &key.to_string(), pattern(MIB + MIB / 2))),
    ];
    for remove in removals {
        let (first, second) = (load(&blobs, "key", &bytes), other.get("key").unwrap().unwrap());
        let path = first.path().to_owned();
        remove();
        assert!(blobs.get("key").unwrap().is_none());
        assert!(contents(first) == bytes && fs::read(&path).unwrap() == bytes);
        drop(second);
        assert!(!path.exists());
    }
}

#[test]
fn a_blob_outlasts_its_cache() {
    let sandbox = Sandbox::new();
    let blob = load(&open(&sandbox.root), "key", "v1");
    open(&sandbox.root).clear().unwrap();
    assert_eq!(contents(blob), b"v1");
    assert_eq!(blob_bytes(&sandbox.root), 0);
}

fn hold(parent: &Parent) {
    let blob = load(&open(parent.argument(0)), "key", "v1");
    parent.say("holding");
    while parent.hear().is_some() {
        parent.say(fs::read_to_string(blob.path()).unwrap());
    }
}

#[test]
fn the_room_of_a_killed_holders_blob_is_freed() {
    let sandbox = Sandbox::new();
    let (blobs, mut holder) = (open(&sandbox.root), Child::spawn(&[&sandbox.root], hold));
    holder.expect("holding");
    blobs.clear().unwrap();
    load(&blobs, "other", "");
    assert_eq!(holder.ask("read"), "v1");
    holder.kill();
    load(&blobs, "another", "");
    assert_eq!(blob_bytes(&sandbox.root), 0);
}

#[test]
#[cfg(unix)]
#[ignore = "needs root"]
fn members_of_a_group_read_and_remove_each_others_blobs() {
    use crate::support::Account;
    use hostcache::{Access, Directory};

    fn member(parent: &Parent) {
        let dir = Directory::open(parent.argument(0), Access::Group("61000".into())).unwrap();
        let blobs = BlobCache::builder("artifacts").directory(&dir).build().unwrap();
        let built = std::path::Path::new(parent.argument(0)).with_file_name("built");
        while let Some(command) = parent.hear() {
            match &*command {
                "load" => _ = load(&blobs, "key", "loaded"),
                "take" => {
                    fs::write(&built, "taken").unwrap();
                    blobs.get_or_load("key", |out| out.take_file(&built)).unwrap();
                }
                "remove" => blobs.remove("key").unwrap(),
                _ => {}
            }
            parent.say(read(&blobs, "key"));
        }
    }
    let sandbox = Sandbox::new();
    let [mut first, mut second] = [61_001, 61_002].map(|uid| {
        let account = Account { uid, gid: uid, group: 61_000, umask: 0o077 };
        Child::spawn_as(account, &[&sandbox.root], member)
    });
    for (command, text) in [("load", "loaded"), ("take", "taken")] {
        assert_eq!([first.ask(command), second.ask("get")], [text, text]);
        assert_eq!([second.ask("remove"), first.ask("get")], ["miss", "miss"]);
        assert_eq!(blob_bytes(&sandbox.root), 0);
    }
}
