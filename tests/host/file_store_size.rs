//! The file store keeps to its size limit with no daemon.

use std::fs;

use hostcache::{ErrorKind, Expiry, FileStore, FileStoreBuilder, Store, TestClock};

use crate::file_store::{set, store, text};
use crate::support::shards::{STORE_ALLOWANCE, disk_used, files_named};
use crate::support::{Child, Parent, Sandbox, private_directory, scaled, seconds};

pub const BLOCK: u64 = 4096;

fn with_room_for(blocks: u64, root: &str) -> FileStoreBuilder {
    FileStore::builder(&private_directory(root), "pages").max_bytes(blocks * BLOCK)
}

/// What counts against the limit, or a little less.
fn blocks_used(sandbox: &Sandbox) -> u64 {
    disk_used(sandbox.path("root/stores")).saturating_sub(STORE_ALLOWANCE) / BLOCK
}

/// It takes about a block, whether it is packed or has a file of its own.
const PAGE: [u8; 4000] = [b'v'; 4000];

#[test]
fn a_value_that_cannot_fit_is_refused_and_evicts_nothing() {
    let sandbox = Sandbox::new();
    let store = with_room_for(4, &sandbox.root).build().unwrap();
    set(&store, "key", "old");
    let error = store.set("key", &[0; 4 * BLOCK as usize], Expiry::never()).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidInput);
    assert_eq!(text(&store, "key").unwrap(), "old");
}

#[test]
fn a_large_value_makes_room_for_itself() {
    let sandbox = Sandbox::new();
    let store = with_room_for(1000, &sandbox.root).build().unwrap();
    (0..1000).for_each(|index| set(&store, &index.to_string(), PAGE));
    set(&store, "large", vec![0; 900 * BLOCK as usize]);
    assert!(store.get("large").unwrap().is_some());
    let used = blocks_used(&sandbox);
    assert!(used <= 1000, "{used} blocks");
}

#[test]
fn the_limit_holds_when_every_writer_is_short_lived_and_some_are_killed() {
    const LIMIT: u64 = 100;
    let sandbox = Sandbox::new();
    let write = |parent: &Parent| {
        let store = with_room_for(LIMIT, parent.argument(0)).build().unwrap();
        for index in 0..parent.argument(1).parse::<usize>().unwrap() {
            set(&store, &format!("{}-{index}", std::process::id()), vec![0; index % 3 * 5000]);
            parent.say("written");
        }
    };
    for _ in 0..scaled(25, 500) {
        let doomed = Child::spawn(&[&sandbox.root, "1000000"], write);
        doomed.expect("written");
        doomed.kill();
        Child::spawn(&[&sandbox.root, "5"], write).finish();
        let used = blocks_used(&sandbox);
        assert!(used <= LIMIT * 5 / 4, "{used} blocks");
    }
    assert!(blocks_used(&sandbox) > LIMIT / 4);
}

#[test]
fn the_limit_roughly_holds_for_writers_that_run_at_once() {
    let sandbox = Sandbox::new();
    let write = |parent: &Parent| {
        let store = with_room_for(400, parent.argument(0)).build().unwrap();
        (0..500).for_each(|index| set(&store, &format!("{}-{index}", std::process::id()), PAGE));
    };
    for _ in 0..scaled(1, 20) {
        [(); 4].map(|()| Child::spawn(&[&sandbox.root], write)).into_iter().for_each(Child::finish);
        let used = blocks_used(&sandbox);
        assert!((200..=440).contains(&used), "{used} blocks");
    }
}

#[test]
fn the_limit_returns_after_the_usage_table_is_lost() {
    let sandbox = Sandbox::new();
    let fill = |prefix: &str| {
        let store = with_room_for(100, &sandbox.root).build().unwrap();
        (0..200).for_each(|index| set(&store, &format!("{prefix}{index}"), PAGE));
    };
    fill("before");
    fs::remove_file(sandbox.path("root/stores/pages/usage")).unwrap();
    fill("after");
    assert!(blocks_used(&sandbox) <= 100);
}

#[test]
fn expired_entries_go_before_colder_live_ones() {
    let (sandbox, clock) = (Sandbox::new(), TestClock::new());
    let store = with_room_for(100, &sandbox.root).clock(&clock).build().unwrap();
    let keys = |prefix: &'static str| (0..45).map(move |index| format!("{prefix}{index}"));
    keys("cold").for_each(|key| set(&store, &key, PAGE));
    keys("brief").for_each(|key| store.set(&key, &PAGE, Expiry::after(seconds(1))).unwrap());
    clock.advance(seconds(1));
    keys("new").for_each(|key| set(&store, &key, PAGE));
    assert!(keys("cold").chain(keys("new")).all(|key| text(&store, &key).is_some()));
}

#[test]
fn the_coldest_entries_go_and_hot_ones_stay() {
    // The larger store packs these values.
    for limit in [100, 4000] {
        let sandbox = Sandbox::new();
        let store = with_room_for(limit, &sandbox.root).build().unwrap();
        let is_stored = |key: &String| text(&store, key).is_some();
        let hot: Vec<_> = (0..10).map(|index| format!("hot{index}")).collect();
        let cold: Vec<_> = (0..limit * 3).map(|index| format!("cold{index}")).collect();
        hot.iter().for_each(|key| set(&store, key, PAGE));
        for keys in cold.chunks(10) {
            keys.iter().for_each(|key| set(&store, key, PAGE));
            assert!(hot.iter().all(is_stored));
        }
        assert!(!cold[..limit as usize / 2].iter().any(is_stored));
        assert!(cold[cold.len() - limit as usize / 4..].iter().all(is_stored));
        assert!(blocks_used(&sandbox) <= limit);
    }
}

#[test]
fn rewriting_ten_keys_leaves_the_size_flat() {
    let sandbox = Sandbox::new();
    // Room for the ten at their largest, so that any drift in the count would evict one.
    let store = with_room_for(20, &sandbox.root).build().unwrap();
    for round in 0..scaled(300, 10_000) {
        let value = vec![0; [10, 20, 5000, 6000][round % 4]];
        (0..10).for_each(|key| set(&store, &key.to_string(), &value));
    }
    assert!((0..10).all(|key| text(&store, &key.to_string()).is_some()));
    assert!(
        disk_used(sandbox.path("root/stores")) <= (20 + 10 + 1) * BLOCK,
        "values, shards, table"
    );
}

#[test]
fn finished_and_failed_creations_leave_no_lease() {
    let sandbox = Sandbox::new();
    let store = store(&sandbox.root);
    for index in 0..200 {
        let outcome = if index % 2 == 0 { Ok(vec![]) } else { Err(()) };
        let value = store.get_or_create(&index.to_string(), Expiry::never(), || outcome.clone());
        assert_eq!(value.is_ok(), outcome.is_ok());
    }
    assert_eq!(files_named(&sandbox.root, "lease-").len(), 1, "the holder that all of them used");
    drop(store);
    assert_eq!(files_named(&sandbox.root, "lease-").len(), 0);
}

#[test]
fn a_process_that_exits_leaves_no_holder() {
    let sandbox = Sandbox::new();
    let create_and_exit = |parent: &Parent| {
        let store = store(parent.argument(0));
        store.get_or_create("key", Expiry::never(), || Ok::<_, ()>(vec![])).unwrap();
        std::process::exit(0);
    };
    Child::spawn(&[&sandbox.root], create_and_exit).finish();
    assert_eq!(files_named(&sandbox.root, "lease-").len(), 0);
}

#[test]
fn a_scan_leaves_the_entries_that_are_in_use() {
    // Packed, and each in a file of its own.
    for (len, limit) in [(100, 2 << 20), (20_000, 8 << 20)] {
        let sandbox = Sandbox::new();
        let store = FileStore::builder(&sandbox.directory(), "store").max_bytes(limit as u64);
        let (store, room) = (store.build().unwrap(), limit / (len + 100));
        let is_hit = |key: &String| {
            store.get(key).unwrap().ok_or_else(|| set(&store, key, vec![7; len])).is_ok()
        };
        let hot: Vec<_> = (0..room / 3).map(|key| format!("hot {key}")).collect();
        (0..3).for_each(|_| hot.iter().for_each(|key| _ = is_hit(key)));
        (0..4 * room).for_each(|key| _ = is_hit(&key.to_string()));
        let kept = hot.iter().filter(|key| store.get(key).unwrap().is_some()).count();
        assert!(kept * 10 >= hot.len() * 9, "{kept} of {} with {len} bytes", hot.len());
    }
}

#[test]
fn a_large_value_makes_room_among_small_ones_without_many_laps() {
    let sandbox = Sandbox::new();
    let store = FileStore::builder(&sandbox.directory(), "store").max_bytes(4 << 20).build();
    let (store, keys) = (store.unwrap(), || (0..4000).map(|key| key.to_string()));
    let is_hit = |key: String| store.get(&key).unwrap().ok_or_else(|| set(&store, &key, [7; 1000]));
    (0..3).for_each(|_| keys().for_each(|key| _ = is_hit(key)));
    // Word 8 of the table also counts the bytes that are moved.
    let usage = files_named(&sandbox.root, "usage").remove(0);
    let written = || u64::from_ne_bytes(fs::read(&usage).unwrap().as_chunks().0[8]);
    let before = written();
    set(&store, "large", vec![7; 1 << 20]);
    assert!(written() - before < 32 << 20, "{} bytes", written() - before);
    assert!(keys().filter(|key| store.get(key).unwrap().is_some()).count() > 1500);
}

#[test]
fn the_leases_of_killed_creators_do_not_pile_up() {
    fn hold_leases(parent: &Parent, store: &FileStore, count: usize) -> Result<Vec<u8>, ()> {
        if count == 0 {
            parent.say("creating");
            parent.hear();
            return Err(());
        }
        let key = format!("{}-{count}", std::process::id());
        let create = || hold_leases(parent, store, count - 1);
        store.get_or_create(&key, Expiry::never(), create).map_err(drop)
    }
    let sandbox = Sandbox::new();
    for _ in 0..scaled(10, 50) {
        let creator = Child::spawn(&[&sandbox.root], |parent| {
            hold_leases(parent, &store(parent.argument(0)), 50).unwrap_err();
        });
        creator.expect("creating");
        creator.kill();
    }
    let long_ago = std::time::SystemTime::now() - seconds(3600);
    for file in files_named(&sandbox.root, "lease-") {
        fs::File::options().write(true).open(file).unwrap().set_modified(long_ago).unwrap();
    }
    let store = store(&sandbox.root);
    crate::support::eventually("later creations sweep them", || {
        (0..100).for_each(|_| drop(store.get_or_create("key", Expiry::never(), || Err(()))));
        files_named(&sandbox.root, "lease-").len() == 1
    });
}

#[test]
fn small_entries_take_little_more_than_their_bytes() {
    let (sandbox, count) = (Sandbox::new(), scaled(20_000, 1_000_000));
    let store = store(&sandbox.root);
    (0..count).for_each(|key| set(&store, &format!("product:{key}"), [7; 100]));
    assert!((0..count).all(|key| store.get(&format!("product:{key}")).unwrap().is_some()));
    let each = disk_used(&sandbox.root) / count;
    assert!(each <= scaled(350, 220), "{each} bytes each");
    assert!(crate::files_below(&sandbox.root).len() <= 64 + 2);
}
