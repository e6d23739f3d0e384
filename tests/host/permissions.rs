//! Modes, and directories and locks shared between real users.

use std::fs;
use std::os::unix::fs::{MetadataExt, chown, lchown, symlink};
use std::path::Path;
use std::time::Duration;

use hostcache::{Access, Directory, ErrorKind, FileLocker, Locker};

use crate::support::{Account, Child, Parent, Sandbox, files_below, scaled};
use crate::unix::{ALICE, BOB, OUTSIDER, TEAM, make_fifo, mode, open_named, set_mode};

fn own_group() -> String {
    rustix::process::getegid().as_raw().to_string()
}

fn set_umask(octal: &str) {
    let bits = u16::from_str_radix(octal, 8).unwrap();
    rustix::process::umask(rustix::fs::Mode::from_raw_mode(bits as _));
}

#[test]
fn modes_are_right_under_any_umask() {
    let group = own_group();
    for (access, parent_mode, folder_mode, data_mode, lock_mode) in [
        ("owner", 0o700, 0o700, 0o600, 0o600),
        (&group, 0o755, 0o2770, 0o660, 0o660),
        ("everyone", 0o755, 0o1777, 0o644, 0o666),
    ] {
        for umask in ["000", "022", "077", "777"] {
            let sandbox = Sandbox::new();
            let root = sandbox.path("parent/root");
            let child = Child::spawn(&[root.to_str().unwrap(), access, umask], |parent| {
                set_umask(parent.argument(2));
                let locker = FileLocker::new(&open_named(parent).unwrap(), "jobs").unwrap();
                let _guard = locker.acquire("job", Duration::ZERO).unwrap().unwrap();
                parent.say("held");
                parent.hear();
            });
            child.expect("held");
            let names = ["..", "", "locks", "locks/jobs", "layout", "locks/jobs/job.lock"];
            assert_eq!(
                names.map(|name| mode(root.join(name))),
                [parent_mode, folder_mode, folder_mode, folder_mode, data_mode, lock_mode],
                "{access} under umask {umask}"
            );
        }
    }
}

#[test]
fn a_name_never_appears_before_its_mode() {
    let sandbox = Sandbox::new();
    let mut child = Child::spawn(&[], |parent| {
        set_umask("077");
        while let Some(root) = parent.hear() {
            let directory = Directory::open(root, Access::Everyone).unwrap();
            let locker = FileLocker::new(&directory, "jobs").unwrap();
            let _guard = locker.acquire("job", Duration::ZERO).unwrap().unwrap();
            parent.hear();
        }
    });
    for round in 0..scaled(100, 1500) {
        let root = sandbox.path(&round.to_string());
        child.say(root.display());
        for (name, expected) in [
            ("", 0o1777),
            ("layout", 0o644),
            ("locks", 0o1777),
            ("locks/jobs", 0o1777),
            ("locks/jobs/job.lock", 0o666),
        ] {
            // Spins, because a pause would miss the moment.
            let (path, start) = (root.join(name), std::time::Instant::now());
            while !path.exists() {
                assert!(start.elapsed() < crate::support::PATIENCE, "{name} never appeared");
            }
            assert_eq!(mode(path), expected, "{name}");
        }
        child.say("release");
    }
}

#[test]
fn a_private_root_that_others_can_write_is_refused_and_left_alone() {
    for exposed in [0o720, 0o702, 0o777, 0o1777] {
        let sandbox = Sandbox::new();
        fs::create_dir(&sandbox.root).unwrap();
        set_mode(&sandbox.root, exposed);
        let error = Directory::open(&sandbox.root, Access::Owner).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::PermissionDenied);
        assert!(error.to_string().contains(&sandbox.root), "{error}");
        assert_eq!(mode(&sandbox.root), exposed);
        assert!(files_below(&sandbox.root).is_empty());
    }
}

#[test]
fn an_empty_root_is_adopted_but_a_used_one_is_never_changed() {
    let accesses = [Access::Owner, Access::Group(own_group()), Access::Everyone];
    for (first, expected) in accesses.iter().zip([0o700, 0o2770, 0o1777]) {
        let sandbox = Sandbox::new();
        fs::create_dir(&sandbox.root).unwrap();
        set_mode(&sandbox.root, 0o755);
        Directory::open(&sandbox.root, first.clone()).unwrap();
        for other in accesses.iter().filter(|other| *other != first) {
            let error = Directory::open(&sandbox.root, other.clone()).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::PermissionDenied);
        }
        assert_eq!(mode(&sandbox.root), expected);
    }
}

#[test]
#[ignore = "needs root"]
fn a_private_root_that_another_user_owns_is_refused() {
    let sandbox = Sandbox::new();
    fs::create_dir(&sandbox.root).unwrap();
    set_mode(&sandbox.root, 0o700);
    chown(&sandbox.root, Some(ALICE.uid), None).unwrap();
    let error = Directory::open(&sandbox.root, Access::Owner).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::PermissionDenied);
    assert!(error.to_string().contains("belongs to user 61001"), "{error}");
    assert!(error.to_string().contains("switch to that user"), "{error}");
    assert!(files_below(&sandbox.root).is_empty());
}

#[test]
#[ignore = "needs root"]
fn another_users_link_in_place_of_the_root_is_refused() {
    let sandbox = Sandbox::new();
    fs::create_dir(sandbox.path("target")).unwrap();
    set_mode(sandbox.path("target"), 0o700);
    symlink(sandbox.path("target"), &sandbox.root).unwrap();
    lchown(&sandbox.root, Some(ALICE.uid), None).unwrap();
    for ending in ["", "/", "/."] {
        let error = Directory::open(sandbox.root.clone() + ending, Access::Everyone).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::PermissionDenied);
    }
    assert_eq!(mode(sandbox.path("target")), 0o700);
}

#[test]
#[ignore = "needs root"]
fn outsiders_are_kept_out_of_private_and_group_directories() {
    for access in ["owner", &TEAM.to_string()] {
        let sandbox = Sandbox::new();
        assert_eq!(locking_as(ALICE, &sandbox, access).ask("job"), "taken");
        let outsider = Child::spawn_as(OUTSIDER, &[&sandbox.root, access], |parent| {
            assert_eq!(open_named(parent).unwrap_err().kind(), ErrorKind::PermissionDenied);
        });
        outsider.finish();
    }
}

#[test]
#[ignore = "needs root"]
fn a_user_with_no_home_is_told_to_give_a_path() {
    let child = Child::spawn_as(OUTSIDER, &[], |_| {
        let error = Directory::user("shop").unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Config);
        assert!(error.to_string().contains("Directory::open"), "{error}");
    });
    child.finish();
}

/// Tries each lock that the test names, after letting go of the last.
fn take_locks(parent: &Parent) {
    let mut guard = None;
    while let Some(name) = parent.hear() {
        drop(guard.take());
        let locker = FileLocker::new(&open_named(parent).unwrap(), "jobs").unwrap();
        match locker.acquire(&name, Duration::ZERO) {
            Ok(taken) => {
                guard = taken;
                parent.say(if guard.is_some() { "taken" } else { "busy" });
            }
            Err(error) => parent.say(format!("{:?}", error.kind())),
        }
    }
}

fn locking_as(account: Account, sandbox: &Sandbox, access: &str) -> Child {
    Child::spawn_as(account, &[&sandbox.root, access], take_locks)
}

#[test]
#[ignore = "needs root"]
fn users_exclude_each_other_and_take_over_each_others_lock_files() {
    for (access, second) in [(TEAM.to_string().as_str(), BOB), ("everyone", OUTSIDER)] {
        let sandbox = Sandbox::new();
        let [mut first, mut second] =
            [ALICE, second].map(|user| locking_as(user, &sandbox, access));
        assert_eq!(first.ask("job"), "taken");
        assert_eq!(second.ask("job"), "busy");
        first.kill();
        assert_eq!(second.ask("job"), "taken");
        let file = fs::metadata(sandbox.path("root/locks/jobs/job.lock")).unwrap();
        assert_eq!(file.uid(), ALICE.uid);
        let mut first = locking_as(ALICE, &sandbox, access);
        assert_eq!(first.ask("job"), "busy");
        assert_eq!(second.ask("other"), "taken");
        assert_eq!(first.ask("job"), "taken");
    }
}

#[test]
#[ignore = "needs root"]
fn two_users_can_start_at_once() {
    for access in [&TEAM.to_string(), "everyone"] {
        let sandbox = Sandbox::new();
        let mut users = [ALICE, BOB, ALICE, BOB].map(|user| {
            Child::spawn_as(user, &[access], |parent| {
                let mut guards = Vec::new();
                while let Some(root) = parent.hear() {
                    let access = crate::unix::access(parent.argument(0));
                    let locker = FileLocker::new(&Directory::open(root, access).unwrap(), "jobs");
                    guards.push(locker.unwrap().acquire("job", Duration::ZERO).unwrap());
                    parent.say(guards.last().unwrap().is_some());
                }
            })
        });
        for round in 0..50 {
            let root = sandbox.path(&round.to_string());
            users.iter_mut().for_each(|user| user.say(root.display()));
            assert_eq!(users.iter().filter(|user| user.hear() == "true").count(), 1);
        }
    }
}

#[test]
#[ignore = "needs root"]
fn a_planted_lock_file_that_cannot_be_removed_fails_only_its_own_lock() {
    let sandbox = Sandbox::new();
    let mut user = locking_as(ALICE, &sandbox, "everyone");
    FileLocker::new(&Directory::open(&sandbox.root, Access::Everyone).unwrap(), "jobs").unwrap();
    let folder = Path::new(&sandbox.root).join("locks/jobs");
    make_fifo(folder.join("pipe.lock"));
    set_mode(folder.join("pipe.lock"), 0o666);
    symlink(sandbox.path("target"), folder.join("link.lock")).unwrap();
    assert_eq!(user.ask("pipe"), "Damaged");
    assert_eq!(user.ask("link"), "Damaged");
    assert_eq!(user.ask("job"), "taken");
    assert!(!sandbox.path("target").exists());
}

/// `fs.protected_regular` refuses `O_CREAT` without `O_EXCL` on another user's file. It is a
/// setting of the whole machine, so this thread refuses such opens of any file instead.
#[cfg(target_os = "linux")]
#[allow(unsafe_code)]
fn refuse_opens_that_may_create() {
    use libc::{BPF_ABS, BPF_ALU, BPF_AND, BPF_JEQ, BPF_JMP, BPF_LD, BPF_RET, BPF_W};
    let step = |code: u32, k: u32, jf: u8| libc::sock_filter { code: code as u16, jt: 0, jf, k };
    let low_half = if cfg!(target_endian = "big") { 4 } else { 0 };
    let flags_offset = std::mem::offset_of!(libc::seccomp_data, args) as u32 + 2 * 8 + low_half;
    let mut filter = [
        step(BPF_LD | BPF_W | BPF_ABS, 0, 0),
        step(BPF_JMP | BPF_JEQ, libc::SYS_openat as u32, 4),
        step(BPF_LD | BPF_W | BPF_ABS, flags_offset, 0),
        step(BPF_ALU | BPF_AND, (libc::O_CREAT | libc::O_EXCL) as u32, 0),
        step(BPF_JMP | BPF_JEQ, libc::O_CREAT as u32, 1),
        step(BPF_RET, libc::SECCOMP_RET_ERRNO | libc::EACCES as u32, 0),
        step(BPF_RET, libc::SECCOMP_RET_ALLOW, 0),
    ];
    let program = libc::sock_fprog { len: filter.len() as u16, filter: filter.as_mut_ptr() };
    let (on, unused): (libc::c_ulong, libc::c_ulong) = (1, 0);
    let filter_mode = libc::c_ulong::from(libc::SECCOMP_MODE_FILTER);
    // SAFETY: `program` and the filter that it points to outlive the call, which copies them.
    unsafe {
        assert_eq!(libc::prctl(libc::PR_SET_NO_NEW_PRIVS, on, unused, unused, unused), 0);
        assert_eq!(libc::prctl(libc::PR_SET_SECCOMP, filter_mode, &raw const program), 0);
    }
}

#[cfg(target_os = "linux")]
#[test]
fn locking_needs_no_open_that_protected_regular_refuses() {
    let sandbox = Sandbox::new();
    let [mut first, mut second] = [(); 2].map(|()| {
        Child::spawn(&[&sandbox.root, "everyone"], |parent| {
            refuse_opens_that_may_create();
            let refused = fs::File::create(format!("{}-probe", parent.argument(0))).unwrap_err();
            assert_eq!(refused.kind(), std::io::ErrorKind::PermissionDenied);
            take_locks(parent);
        })
    });
    assert_eq!(first.ask("job"), "taken");
    assert_eq!(second.ask("job"), "busy");
    first.kill();
    assert_eq!(second.ask("job"), "taken");
}
