//! A full disk, a read-only directory, and no descriptors left.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use hostcache::{Cache, ErrorKind, Options};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::support::setups::{Kind, NAME, Setup, Stage, per_setup};
use crate::support::{Account, Child, Parent, eventually};
use crate::{apart, load, read, set, setup_of};

/// Two handles that both hold "v1" of keys which are named after the write that awaits them.
struct Pair {
    setup: Setup,
    writer: Cache<String>,
    reader: Cache<String>,
}

impl Pair {
    const KEYS: [&str; 5] = ["set", "remove", "expire", "tag", "clear"];

    fn warm(setup: Setup) -> Self {
        let writer = setup.open();
        Self::KEYS.iter().for_each(|key| set(&writer.with(Options::new().tag(*key)), key, "v1"));
        let reader = setup.open();
        Self::KEYS.iter().for_each(|key| assert_eq!(load(&reader, key, "v1"), "v1"));
        Self { setup, writer, reader }
    }

    /// More than the small disk holds, so that no eviction makes room for it.
    fn oversize() -> String {
        "v2".repeat(1_100_000)
    }

    fn write(&self, key: &str) -> hostcache::Result<()> {
        match key {
            "set" => self.writer.set(key, Self::oversize()),
            "remove" => self.writer.remove(key),
            "expire" => self.writer.expire(key),
            "tag" => self.writer.remove_by_tag(key),
            _ => self.writer.clear(),
        }
    }

    /// Checks a load and each write under a fault, and returns the writes that failed.
    fn suffer(&self) -> Vec<&'static str> {
        assert!(load(&self.writer, "new", &Self::oversize()) == Self::oversize());
        let stats = self.writer.stats();
        assert!(stats.store_errors + stats.locker_errors > 0, "{stats:?}");
        let has_failed = |key: &&str| match self.write(key) {
            Ok(()) => {
                self.setup.expect_visible(key, || read(&self.reader, key) != "v1");
                false
            }
            Err(error) => {
                let kinds = [ErrorKind::Io, ErrorKind::PermissionDenied, ErrorKind::Unavailable];
                assert!(kinds.contains(&error.kind()), "{key}: {error:?}");
                assert_ne!(read(&self.writer, key), "v1", "{key}");
                true
            }
        };
        Self::KEYS.into_iter().filter(has_failed).collect()
    }

    /// Checks that, with the fault gone, failed writes are made good and new ones are shared.
    fn recover(&self) {
        for key in Self::KEYS {
            eventually(key, || read(&self.reader, key) != "v1");
        }
        eventually("values are shared again", || {
            self.writer.set("after", "v3".to_owned()).is_ok() && read(&self.reader, "after") == "v3"
        });
    }
}

mod with_no_descriptors_loads_work_and_writes_fail_and_are_made_good {
    super::per_setup!(@each with_no_descriptors_loads_work_and_writes_fail_and_are_made_good:
        directory = Directory,
        file_parts = FileParts,
    );
}

fn with_no_descriptors_loads_work_and_writes_fail_and_are_made_good(setup: &Setup) {
    apart(setup, |parent| {
        let pair = Pair::warm(setup_of(parent));
        let limit = getrlimit(Resource::Nofile);
        setrlimit(Resource::Nofile, Rlimit { current: Some(3), ..limit }).unwrap();
        assert!(File::open(&pair.setup.root).is_err());
        // What is mapped already needs no descriptor, but a message does.
        let failing = if pair.setup.kind == Kind::Directory { &["set"] } else { &Pair::KEYS[..] };
        assert_eq!(pair.suffer(), failing);
        setrlimit(Resource::Nofile, limit).unwrap();
        pair.recover();
    });
}

#[test]
fn running_out_of_descriptors_at_any_step_gives_an_error_or_the_right_value() {
    apart(&Stage::new(Kind::Directory), |parent| {
        let (setup, limit) = (setup_of(parent), getrlimit(Resource::Nofile));
        let (reader, mut outcomes) = (setup.open(), Vec::new());
        for descriptors in 3..48 {
            let key = descriptors.to_string();
            set(&reader, &key, "v1");
            let directory = setup.directory();
            setrlimit(Resource::Nofile, Rlimit { current: Some(descriptors), ..limit }).unwrap();
            let written = Cache::builder(NAME)
                .directory(&directory)
                .build()
                .and_then(|writer| writer.set(&key, "v2".repeat(10_000)));
            setrlimit(Resource::Nofile, limit).unwrap();
            let found = read(&reader, &key);
            match &written {
                Ok(()) => assert!(found == "v2".repeat(10_000), "{descriptors}"),
                Err(error) => assert_eq!(error.kind(), ErrorKind::Io, "{error}"),
            }
            outcomes.push(written.is_ok());
        }
        assert!(outcomes.contains(&true) && outcomes.contains(&false));
    });
}

fn set_modes(path: &Path, folders: u32, files: u32) {
    let mode = if path.is_dir() { folders } else { files };
    fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
    for entry in fs::read_dir(path).into_iter().flatten() {
        set_modes(&entry.unwrap().path(), folders, files);
    }
}

#[test]
fn in_a_read_only_directory_loads_work_and_writes_fail_and_are_made_good() {
    let role: fn(&Parent) = |parent| {
        let pair = Pair::warm(setup_of(parent));
        let root = Path::new(&pair.setup.root);
        set_modes(root, 0o500, 0o400);
        // What is mapped already stays writable.
        assert_eq!(pair.suffer(), ["set"]);
        let error = pair.setup.builder::<String>().build().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::PermissionDenied, "{error}");
        set_modes(root, 0o700, 0o600);
        pair.recover();
    };
    let stage = Stage::new(Kind::Directory);
    if rustix::process::geteuid().is_root() {
        // Modes do not bind root.
        let account = Account { uid: 61_001, gid: 61_001, group: 61_001, umask: 0o077 };
        Child::spawn_as(account, &[&stage.to_string()], role).finish();
    } else {
        apart(&stage, role);
    }
}

#[cfg(target_os = "linux")]
pub mod full_disk {
    use std::ffi::CString;
    use std::io::Write;
    use std::path::PathBuf;
    use std::ptr::null;

    use hostcache::{Expiry, FileStore, Store, TestClock};

    use super::*;
    use crate::MISS;
    use crate::support::seconds;

    /// Covers the sandbox with a small tmpfs that only this thread and its offspring see.
    #[allow(unsafe_code)]
    pub fn mount_small_disk(setup: &Setup) {
        let sandbox = Path::new(&setup.root).parent().unwrap().to_str().unwrap();
        let sandbox = CString::new(sandbox).unwrap();
        let (tmpfs, options) = (c"tmpfs".as_ptr(), c"size=2m".as_ptr().cast());
        // SAFETY: every pointer is null or leads to a C string that outlives its call.
        unsafe {
            assert_eq!(libc::unshare(libc::CLONE_NEWNS), 0, "this test needs root");
            let private = libc::MS_REC | libc::MS_PRIVATE;
            assert_eq!(libc::mount(null(), c"/".as_ptr(), null(), private, null()), 0);
            assert_eq!(libc::mount(tmpfs, sandbox.as_ptr(), tmpfs, 0, options), 0);
        }
    }

    /// Returns the file that takes up the room.
    fn fill(setup: &Setup) -> PathBuf {
        let path = Path::new(&setup.root).with_file_name("ballast");
        let mut file = File::options().append(true).create(true).open(&path).unwrap();
        let error = file.write_all(&vec![1; 4 << 20]).unwrap_err();
        assert_eq!(error.kind(), std::io::ErrorKind::StorageFull);
        path
    }

    /// About twenty of these fill the disk.
    fn large(key: &str) -> String {
        format!("{key:>10}").repeat(10_000)
    }

    #[test]
    #[ignore = "needs root"]
    fn expired_values_make_room_before_live_ones_do() {
        apart(&Stage::new(Kind::Directory), |parent| {
            let (setup, clock) = (setup_of(parent), TestClock::new());
            mount_small_disk(&setup);
            let open = || setup.builder_at(&clock).ttl(seconds(3600)).build().unwrap();
            let cache = open();
            set(&cache, "oldest", &large("oldest"));
            let brief = cache.with(Options::new().ttl(seconds(1)));
            (0..12).for_each(|key| set(&brief, &format!("brief {key}"), &large("brief")));
            fill(&setup);
            clock.advance(seconds(60));
            let keys: Vec<_> = (0..8).map(|key| key.to_string()).collect();
            keys.iter().for_each(|key| set(&cache, key, &large(key)));
            let reader = open();
            for key in keys.iter().map(String::as_str).chain(["oldest"]) {
                assert!(read(&reader, key) == large(key), "{key}");
            }
        });
    }

    #[test]
    #[ignore = "needs root"]
    fn sets_and_loads_evict_live_values_when_none_is_dead() {
        apart(&Stage::new(Kind::Directory), |parent| {
            let setup = setup_of(parent);
            mount_small_disk(&setup);
            let (writer, reader) = (setup.open(), setup.open());
            for index in 0..150 {
                let key = index.to_string();
                match index / 50 {
                    0 => set(&writer, &key, &large(&key)),
                    1 => _ = load(&writer, &key, &large(&key)),
                    _ => set(&writer.with(Options::new().tag(&key)), &key, &large(&key)),
                }
                assert!(read(&reader, &key) == large(&key), "{key}");
            }
            assert_eq!(writer.stats().store_errors, 0);
            let reader = setup.open();
            let kept = (0..150).filter(|key| read(&reader, &key.to_string()) != MISS).count();
            assert!(kept >= 8, "only {kept} values were kept");
        });
    }

    #[test]
    #[ignore = "needs root"]
    fn small_values_keep_being_stored() {
        apart(&Stage::new(Kind::Directory), |parent| {
            let setup = setup_of(parent);
            mount_small_disk(&setup);
            let (writer, reader) = (setup.open(), setup.open());
            for key in (0..6000).map(|key| key.to_string()) {
                let value = if key.ends_with("000") { large(&key) } else { key.repeat(250) };
                set(&writer, &key, &value);
                assert!(read(&reader, &key) == value, "{key}");
            }
        });
    }

    #[test]
    #[ignore = "needs root"]
    fn a_file_store_evicts_but_not_for_a_value_that_can_never_fit() {
        apart(&Stage::new(Kind::Directory), |parent| {
            let setup = setup_of(parent);
            mount_small_disk(&setup);
            let store = FileStore::new(&setup.directory(), NAME).unwrap();
            let expiry = Expiry::after(seconds(3600));
            let keys: Vec<_> = (0..60).map(|key| key.to_string()).collect();
            keys.iter().for_each(|key| store.set(key, large(key).as_bytes(), expiry).unwrap());
            let kept = || keys.iter().filter(|key| store.get(key).unwrap().is_some()).count();
            let before = kept();
            let error = store.set("huge", &vec![1; 3 << 20], expiry).unwrap_err();
            assert!(error.to_string().contains("No space left"), "{error}");
            assert!(before >= 8 && kept() == before, "{before}, then {}", kept());
        });
    }

    #[test]
    #[ignore = "needs root"]
    fn loads_work_and_removals_need_no_room() {
        apart(&Stage::new(Kind::Directory), |parent| {
            mount_small_disk(&setup_of(parent));
            let pair = Pair::warm(setup_of(parent));
            for key in &Pair::KEYS[1..] {
                fill(&pair.setup);
                pair.write(key).unwrap();
                assert_eq!(read(&pair.reader, key), MISS, "{key}");
            }
            let ballast = fill(&pair.setup);
            assert_eq!(pair.suffer(), ["set"]);
            let error = Cache::<u8>::builder("new").directory(&pair.setup.directory()).build();
            assert!(error.unwrap_err().to_string().contains("No space left"));
            fs::remove_file(ballast).unwrap();
            pair.recover();
        });
    }

    #[test]
    #[ignore = "needs root"]
    fn on_the_mailbox_alone_a_write_that_cannot_be_announced_fails_and_is_made_good() {
        apart(&Stage::new(Kind::FileParts), |parent| {
            mount_small_disk(&setup_of(parent));
            let pair = Pair::warm(setup_of(parent));
            let ballast = fill(&pair.setup);
            assert_eq!(pair.writer.remove("absent").unwrap_err().kind(), ErrorKind::Io);
            assert!(pair.suffer().contains(&"set"));
            fs::remove_file(ballast).unwrap();
            pair.recover();
        });
    }
}
