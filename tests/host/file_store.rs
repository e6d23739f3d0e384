//! The file store: the contract, damage, and races between processes.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use hostcache::{Access, Directory, ErrorKind, Expiry, FileStore, Store, TestClock};

use crate::files_below;
use crate::support::contract::{Fixture, Time, built_in_store_contract};
use crate::support::{Child, PATIENCE, Sandbox, millis, private_directory, scaled};

fn fixture() -> Fixture {
    let (sandbox, clock) = (Sandbox::new(), TestClock::new());
    let store = FileStore::builder(&sandbox.directory(), "pages").clock(&clock).build().unwrap();
    Fixture::new(store, Time::Test(clock)).keeping(sandbox)
}

built_in_store_contract!(fixture());

/// A store whose callers never give up on each other.
pub fn store(root: &str) -> FileStore {
    FileStore::builder(&private_directory(root), "pages").fill_wait(Duration::MAX).build().unwrap()
}

/// The entries, leases and temporary files in the store's shards.
pub fn shard_files(sandbox: &Sandbox) -> Vec<PathBuf> {
    let shards = fs::read_dir(sandbox.path("root/stores/pages")).unwrap();
    shards.flat_map(|shard| files_below(shard.unwrap().path())).collect()
}

pub fn set(store: &FileStore, key: &str, value: impl AsRef<[u8]>) {
    store.set(key, value.as_ref(), Expiry::never()).unwrap();
}

pub fn text(store: &FileStore, key: &str) -> Option<String> {
    store.get(key).unwrap().map(|value| String::from_utf8(value).unwrap())
}

fn get_or_create(store: &FileStore, create: impl FnOnce() -> String) -> String {
    let value = store.get_or_create("key", Expiry::never(), || Ok::<_, ()>(create().into_bytes()));
    String::from_utf8(value.unwrap()).unwrap()
}

#[test]
fn bad_settings_are_errors_that_say_why() {
    let sandbox = Sandbox::new();
    let public = Directory::open(sandbox.path("public"), Access::Everyone).unwrap();
    for (built, why) in [
        (FileStore::new(&public, "pages"), "open to everyone"),
        (FileStore::builder(&sandbox.directory(), "pages").max_bytes(0).build(), "max_bytes"),
    ] {
        let error = built.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Config);
        assert!(error.to_string().contains(why), "{error}");
    }
}

#[test]
fn stores_share_entries_only_under_one_name() {
    let sandbox = Sandbox::new();
    Child::spawn(&[&sandbox.root], |parent| set(&store(parent.argument(0)), "key", "v1")).finish();
    assert_eq!(text(&store(&sandbox.root), "key").unwrap(), "v1");
    assert_eq!(text(&FileStore::new(&sandbox.directory(), "Pages").unwrap(), "key"), None);
}

/// Damages an entry twice, to see `set` and then `remove` repair it.
#[track_caller]
fn assert_reported_and_repaired(sandbox: &Sandbox, value: &str, damage: impl Fn(&Path)) {
    let store = store(&sandbox.root);
    set(&store, "secret key", value);
    let [path] = shard_files(sandbox).try_into().unwrap();
    let damage_and_read = || {
        damage(&path);
        let error = store.get("secret key").map(drop).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Damaged, "{error}");
        let message = error.to_string();
        assert!(message.contains(path.file_name().unwrap().to_str().unwrap()), "{message}");
        assert!(!message.contains("secret"), "{message}");
    };
    damage_and_read();
    set(&store, "secret key", value);
    assert!(text(&store, "secret key").unwrap() == value);
    damage_and_read();
    store.remove("secret key").unwrap();
    assert_eq!(text(&store, "secret key"), None);
}

fn edit(path: &Path, change: impl FnOnce(&mut Vec<u8>)) {
    let mut bytes = fs::read(path).unwrap();
    change(&mut bytes);
    fs::write(path, bytes).unwrap();
}

#[test]
fn a_flipped_bit_or_a_truncation_anywhere_is_an_error() {
    /// When the entry was last used, which only steers eviction.
    const UNCHECKED: std::ops::Range<usize> = 56..64;
    let sandbox = Sandbox::new();
    for (value, stride) in [("secret".to_owned(), 1), ("secret".repeat(10_000), 9973)] {
        set(&store(&sandbox.root), "secret key", &value);
        let length = fs::metadata(&shard_files(&sandbox)[0]).unwrap().len() as usize;
        for at in (0..length).step_by(stride).chain([length - 1]) {
            assert_reported_and_repaired(&sandbox, &value, |path| edit(path, |b| b.truncate(at)));
            if !UNCHECKED.contains(&at) {
                assert_reported_and_repaired(&sandbox, &value, |path| edit(path, |b| b[at] ^= 1));
            }
        }
    }
}

#[test]
fn a_zeroed_entry_is_an_error() {
    for from in [0, 64] {
        let zero = |path: &Path| edit(path, |bytes| bytes[from..].fill(0));
        assert_reported_and_repaired(&Sandbox::new(), "secret", zero);
    }
}

#[test]
fn another_keys_entry_is_an_error() {
    let other = Sandbox::new();
    set(&store(&other.root), "another key", "wrong");
    let copy = |path: &Path| _ = fs::copy(&shard_files(&other)[0], path).unwrap();
    assert_reported_and_repaired(&Sandbox::new(), "secret", copy);
}

#[cfg(unix)]
#[test]
fn a_planted_entry_is_an_error_and_redirects_nothing() {
    use std::os::unix::fs::symlink;
    let other = Sandbox::new();
    set(&store(&other.root), "secret key", "elsewhere");
    let target = shard_files(&other).remove(0);
    let plants: [&dyn Fn(&Path); 5] = [
        &|path| symlink(&target, path).unwrap(),
        &|path| symlink(other.path("absent"), path).unwrap(),
        &|path| fs::create_dir(path).unwrap(),
        &|path| crate::unix::make_fifo(path),
        &|path| crate::unix::make_huge_file(path),
    ];
    for plant in plants {
        assert_reported_and_repaired(&Sandbox::new(), "secret", |path| {
            fs::remove_file(path).unwrap();
            plant(path);
        });
    }
    assert_eq!(text(&store(&other.root), "secret key").unwrap(), "elsewhere");
    assert!(!other.path("absent").exists());
}

/// Values of several lengths, since small ones are overwritten in place and large ones replaced.
fn patterned(seed: u8) -> Vec<u8> {
    vec![seed; [1, 900, 3900, 3000, 50_000][usize::from(seed) % 5]]
}

#[test]
fn an_overwrite_is_never_seen_torn_even_if_its_writer_is_killed() {
    let sandbox = Sandbox::new();
    let store = store(&sandbox.root);
    set(&store, "key", patterned(0));
    for _ in 0..scaled(10, 200) {
        let writers = [(); 2].map(|()| {
            Child::spawn(&[&sandbox.root], |parent| {
                let store = self::store(parent.argument(0));
                parent.say("writing");
                for seed in (0..=255).cycle() {
                    set(&store, "key", patterned(seed));
                    // Stands for other work, without which two writers would hog the lock.
                    std::thread::sleep(Duration::from_micros(20));
                }
            })
        });
        writers.iter().for_each(|writer| writer.expect("writing"));
        let read_whole = || {
            let value = store.get("key").unwrap().unwrap();
            assert!(value == patterned(value[0]));
        };
        (0..1000).for_each(|_| read_whole());
        drop(writers);
        read_whole();
    }
}

#[test]
fn twenty_processes_create_a_value_once() {
    let sandbox = Sandbox::new();
    let spawn = |_| {
        Child::spawn(&[&sandbox.root], |parent| {
            parent.say("ready");
            parent.hear();
            parent.say(get_or_create(&store(parent.argument(0)), || {
                fs::create_dir(format!("{}-created", parent.argument(0))).expect("one creation");
                // Gives the others time to miss as well.
                std::thread::sleep(millis(100));
                std::process::id().to_string()
            }));
        })
    };
    let mut children: Vec<_> = (0..20).map(spawn).collect();
    children.iter().for_each(|child| child.expect("ready"));
    children.iter_mut().for_each(|child| child.say("go"));
    let answer = children[0].hear();
    children[1..].iter().for_each(|child| child.expect(&answer));
    assert_eq!(shard_files(&sandbox).len(), 1);
}

/// A child in the middle of creating "key", which it finishes with the next line that it hears.
fn creator(sandbox: &Sandbox) -> Child {
    let child = Child::spawn(&[&sandbox.root], |parent| {
        parent.say(get_or_create(&store(parent.argument(0)), || {
            parent.say("creating");
            parent.hear().unwrap()
        }));
    });
    child.expect("creating");
    child
}

#[test]
fn another_process_takes_over_from_a_killed_creator() {
    let sandbox = Sandbox::new();
    let (creator, store) = (creator(&sandbox), store(&sandbox.root));
    let (sender, answer) = std::sync::mpsc::channel();
    std::thread::spawn(move || sender.send(get_or_create(&store, || "v2".into())));
    assert!(answer.recv_timeout(millis(50)).is_err(), "it must wait for a live creator");
    creator.kill();
    assert_eq!(answer.recv_timeout(PATIENCE).unwrap(), "v2");
}

#[test]
fn a_caller_creates_the_value_itself_once_its_wait_is_up() {
    let sandbox = Sandbox::new();
    let _creator = creator(&sandbox);
    let store = FileStore::builder(&sandbox.directory(), "pages").fill_wait(millis(20));
    assert_eq!(get_or_create(&store.build().unwrap(), || "own".into()), "own");
}

#[test]
fn a_write_defeats_a_creation_in_another_process() {
    let sandbox = Sandbox::new();
    let store = store(&sandbox.root);
    let mut late = creator(&sandbox);
    store.remove("key").unwrap();
    assert_eq!(late.ask("v1"), "v1");
    assert_eq!(text(&store, "key"), None);
    let mut late = creator(&sandbox);
    set(&store, "key", "v2");
    late.ask("v1");
    assert_eq!(text(&store, "key").unwrap(), "v2");
}

#[cfg(unix)]
#[test]
fn an_open_store_rejoins_after_a_wipe() {
    for wiped in ["root", "root/stores", "root/stores/pages"] {
        let sandbox = Sandbox::new();
        let [reader, writer, remover] = [(); 3].map(|()| store(&sandbox.root));
        set(&reader, "old", "v1");
        let mut late = creator(&sandbox);
        fs::remove_dir_all(sandbox.path(wiped)).unwrap();
        set(&writer, "key", "v2");
        late.ask("v1");
        assert_eq!(text(&reader, "old"), None);
        assert_eq!(text(&reader, "key").unwrap(), "v2");
        remover.remove("key").unwrap();
        assert_eq!(text(&store(&sandbox.root), "key"), None);
    }
}

#[cfg(unix)]
#[test]
fn a_new_entry_is_made_of_its_leases_file() {
    use std::os::unix::fs::MetadataExt;
    let sandbox = Sandbox::new();
    let store = FileStore::new(&sandbox.directory(), "pages").unwrap();
    let in_shards = || {
        let mut files = crate::support::files_below(&sandbox.root);
        files.retain(|file| file.file_name().unwrap().len() >= 32);
        assert_eq!(files.len(), 1, "{files:?}");
        std::fs::File::open(&files[0]).unwrap()
    };
    // Kept open, so that its number is not used again.
    let mut lease = None;
    let create = || {
        lease = Some(in_shards());
        Ok::<_, ()>(b"value".to_vec())
    };
    store.get_or_create("key", Expiry::never(), create).unwrap();
    let (lease, entry) = (lease.unwrap().metadata().unwrap(), in_shards().metadata().unwrap());
    assert_eq!((entry.ino(), entry.nlink(), entry.mode() & 0o777), (lease.ino(), 1, 0o600));
    assert_eq!(store.get("key").unwrap().unwrap(), b"value");
}
