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

    fn write(&self, key: &str) -> hostcache::Result<()> {
        match key {
            "set" => self.writer.set(key, "v2".repeat(10_000)),
            "remove" => self.writer.remove(key),
            "expire" => self.writer.expire(key),
            "tag" => self.writer.remove_by_tag(key),
            _ => self.writer.clear(),
        }
    }

    /// Checks a load and each write under a fault, and returns the writes that failed.
    fn suffer(&self) -> Vec<&'static str> {
        assert_eq!(load(&self.writer, "new", "loaded"), "loaded");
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
        assert_eq!(pair.suffer(), Pair::KEYS);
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
        assert_eq!(pair.suffer(), Pair::KEYS);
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
mod full_disk {
    use std::ffi::CString;
    use std::io::Write;
    use std::path::PathBuf;
    use std::ptr::null;

    use super::*;
    use crate::MISS;

    /// Covers the sandbox with a small tmpfs that only this thread and its offspring see.
    #[allow(unsafe_code)]
    fn mount_small_disk(setup: &Setup) {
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
