//! What is particular to Windows: access lists, open files and reserved names.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::windows::ffi::OsStrExt;
use std::os::windows::fs::OpenOptionsExt;
use std::path::Path;
use std::ptr::null_mut;
use std::time::Duration;

use hostcache::{Access, Directory, ErrorKind, Expiry, FileLocker, FileStore, Locker, Store};
use windows_sys::Win32::Foundation::LocalFree;
use windows_sys::Win32::Security::Authorization::{
    ConvertSidToStringSidW, GetNamedSecurityInfoW, SE_FILE_OBJECT,
};
use windows_sys::Win32::Security::{
    ACCESS_ALLOWED_ACE, DACL_SECURITY_INFORMATION, GetAce, GetTokenInformation, PSID, TOKEN_USER,
    TokenUser,
};
use windows_sys::Win32::Storage::FileSystem::{FILE_ALL_ACCESS, FILE_SHARE_READ};

use crate::file_store::{set, store, text};
use crate::support::Sandbox;
use crate::support::shards::shard_files;

const MODIFY: u32 = 0x0013_01bf;
const AUTHENTICATED_USERS: &str = "S-1-5-11";
const BACKUP_OPERATORS: &str = "S-1-5-32-551";

/// The flags of an entry that files and folders inherit, and of one that was inherited.
const INHERITABLE: u8 = 0x03;
const INHERITED: u8 = 0x10;

/// # Safety
/// `sid` points to a valid identifier.
#[allow(unsafe_code)]
unsafe fn spelled(sid: PSID) -> String {
    let mut text = null_mut();
    // SAFETY: on success `text` ends in a zero, and is ours to free.
    unsafe {
        assert_ne!(ConvertSidToStringSidW(sid, &raw mut text), 0);
        let units: Vec<_> = (0..).map(|at| *text.add(at)).take_while(|unit| *unit != 0).collect();
        LocalFree(text.cast());
        String::from_utf16(&units).unwrap()
    }
}

#[allow(unsafe_code)]
fn current_user() -> String {
    const PROCESS_TOKEN: isize = -4;
    let (mut buffer, mut used) = ([0_u64; 16], 0);
    let (start, size) = (buffer.as_mut_ptr().cast(), size_of_val(&buffer) as u32);
    // SAFETY: the buffer has the size that is given, and on success holds a `TOKEN_USER`.
    unsafe {
        assert_ne!(
            GetTokenInformation(PROCESS_TOKEN as _, TokenUser, start, size, &raw mut used),
            0
        );
        spelled((*start.cast::<TOKEN_USER>()).User.Sid)
    }
}

/// Each entry's account, rights and flags.
#[allow(unsafe_code)]
fn access_list(path: impl AsRef<OsStr>) -> Vec<(String, u32, u8)> {
    let path: Vec<_> = path.as_ref().encode_wide().chain([0]).collect();
    let (mut list, mut descriptor) = (null_mut(), null_mut());
    // SAFETY: the path ends in a zero. The list and its entries live until the descriptor is freed.
    unsafe {
        let code = GetNamedSecurityInfoW(
            path.as_ptr(),
            SE_FILE_OBJECT,
            DACL_SECURITY_INFORMATION,
            null_mut(),
            null_mut(),
            &raw mut list,
            null_mut(),
            &raw mut descriptor,
        );
        assert!(code == 0 && !list.is_null(), "no list; error {code}");
        let read = |index: u16| {
            let mut entry = null_mut();
            assert_ne!(GetAce(list, index.into(), &raw mut entry), 0);
            let entry = entry.cast::<ACCESS_ALLOWED_ACE>();
            assert_eq!((*entry).Header.AceType, 0, "an entry that allows");
            (spelled((&raw mut (*entry).SidStart).cast()), (*entry).Mask, (*entry).Header.AceFlags)
        };
        let entries = (0..(*list).AceCount).map(read).collect();
        LocalFree(descriptor);
        entries
    }
}

/// Checks a new directory and an adopted one, each with a folder and a file in it.
fn assert_open_to(access: Access, others: Option<&str>) {
    let sandbox = Sandbox::new();
    fs::create_dir(sandbox.path("adopted")).unwrap();
    for root in ["new", "adopted"].map(|name| sandbox.path(name)) {
        let locker = FileLocker::new(&Directory::open(&root, access.clone()).unwrap(), "jobs");
        let _guard = locker.unwrap().acquire("job", Duration::ZERO).unwrap().unwrap();
        for (path, flags) in [
            (root.clone(), INHERITABLE),
            (root.join("locks/jobs"), INHERITABLE),
            (root.join("locks/jobs/job.lock"), 0),
        ] {
            let mut expected = vec![(current_user(), FILE_ALL_ACCESS, flags)];
            expected.extend(others.map(|others| (others.to_owned(), MODIFY, flags)));
            let mut found = access_list(&path);
            found.iter_mut().for_each(|(_, _, flags)| *flags &= !INHERITED);
            assert_eq!(found, expected, "{}", path.display());
        }
    }
}

#[test]
#[ignore = "needs Windows"]
fn the_acl_for_everyone_lets_authenticated_users_modify() {
    assert_open_to(Access::Everyone, Some(AUTHENTICATED_USERS));
}

#[test]
#[ignore = "needs Windows"]
fn the_acl_for_a_group_lets_that_group_modify() {
    assert_open_to(Access::Group(BACKUP_OPERATORS.into()), Some(BACKUP_OPERATORS));
}

#[test]
#[ignore = "needs Windows"]
fn the_acl_for_an_owner_names_only_the_user() {
    assert_open_to(Access::Owner, None);
}

#[test]
#[ignore = "needs Windows"]
fn an_acl_that_lets_others_write_is_refused() {
    let sandbox = Sandbox::new();
    Directory::open(&sandbox.root, Access::Everyone).unwrap();
    for access in [Access::Owner, Access::Group(BACKUP_OPERATORS.into())] {
        let error = Directory::open(&sandbox.root, access).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::PermissionDenied);
        assert!(error.to_string().contains(AUTHENTICATED_USERS), "{error}");
    }
}

#[test]
fn a_group_is_found_by_name_or_identifier() {
    for group in ["Administrators", BACKUP_OPERATORS] {
        let sandbox = Sandbox::new();
        let directory = Directory::open(&sandbox.root, Access::Group(group.into())).unwrap();
        let store = FileStore::new(&directory, "pages").unwrap();
        set(&store, "key", "v1");
        assert_eq!(text(&store, "key").unwrap(), "v1");
    }
}

#[test]
fn a_directory_can_be_moved_or_deleted_only_when_it_is_not_in_use() {
    let sandbox = Sandbox::new();
    let store = store(&sandbox.root);
    for folder in ["root", "root/stores/pages"] {
        fs::rename(sandbox.path(folder), sandbox.path("moved")).unwrap_err();
    }
    fs::remove_dir_all(&sandbox.root).unwrap_err();
    set(&store, "key", "v1");
    assert_eq!(text(&store, "key").unwrap(), "v1");
    drop(store);
    fs::remove_dir_all(&sandbox.root).unwrap();
}

#[test]
fn the_names_of_devices_are_ordinary_names() {
    let sandbox = Sandbox::new();
    let directory = sandbox.directory();
    let names = ["con", "NUL", "aux.txt", "com1", "lpt9.a.b", "conin$", "a:stream", "end.", "end "];
    let _guards = names.map(|name| {
        let locker = FileLocker::new(&directory, name).unwrap();
        let guard = locker.acquire(name, Duration::ZERO).unwrap().unwrap();
        assert!(locker.acquire(name, Duration::ZERO).unwrap().is_none(), "{name}");
        guard
    });
    // Unlike the directory's own paths, these are not verbatim, so a device would take them over.
    let files = crate::held_files_below(Path::new(&sandbox.root).join("locks"));
    assert_eq!(files.iter().filter(|path| path.is_file()).count(), names.len(), "{files:?}");
}

#[test]
fn an_entry_that_a_reader_keeps_open_is_replaced_removed_and_made_again() {
    let sandbox = Sandbox::new();
    let store = store(&sandbox.root);
    let large = |letter: &str| letter.repeat(10_000);
    set(&store, "key", large("a"));
    let [path] = shard_files(&sandbox.root).try_into().unwrap();
    let _first_reader = File::open(&path).unwrap();
    set(&store, "key", large("b"));
    assert!(text(&store, "key").unwrap() == large("b"));
    let _second_reader = File::open(&path).unwrap();
    store.remove("key").unwrap();
    assert_eq!(text(&store, "key"), None);
    set(&store, "key", "c");
    assert_eq!(text(&store, "key").unwrap(), "c");
}

#[test]
fn a_write_fails_while_another_program_refuses_to_share_the_entry() {
    let sandbox = Sandbox::new();
    set(&store(&sandbox.root), "key", "v1");
    // A store keeps its shards open, so only a new one can find them taken.
    let [path] = shard_files(&sandbox.root).try_into().unwrap();
    let scanner = File::options().read(true).share_mode(FILE_SHARE_READ).open(path).unwrap();
    let store = store(&sandbox.root);
    store.remove("key").unwrap_err();
    store.set("key", b"v2", Expiry::never()).unwrap_err();
    drop(scanner);
    store.remove("key").unwrap();
    assert_eq!(text(&store, "key"), None);
}

#[test]
fn a_lock_whose_old_file_is_pending_deletion_can_be_taken() {
    let sandbox = Sandbox::new();
    let locker = FileLocker::new(&sandbox.directory(), "jobs").unwrap();
    let try_once = || locker.acquire("job", Duration::ZERO).unwrap();
    let (guard, path) = (try_once().unwrap(), sandbox.path("root/locks/jobs/job.lock"));
    let _bystander = File::open(&path).unwrap();
    drop(guard);
    assert!(!path.exists());
    let _guard = try_once().unwrap();
    assert!(try_once().is_none());
}
