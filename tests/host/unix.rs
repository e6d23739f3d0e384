//! Users, modes and special files.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;
use std::process::Command;

use hostcache::{Access, Directory};

use crate::support::{Account, Parent};

pub const TEAM: u32 = 61_000;
pub const ALICE: Account = Account { uid: 61_001, gid: 61_001, group: TEAM, umask: 0o077 };
pub const BOB: Account = Account { uid: 61_002, gid: 61_002, group: TEAM, umask: 0o077 };
pub const OUTSIDER: Account = Account { uid: 61_003, gid: 61_003, group: 61_003, umask: 0o077 };
pub const ROOT: Account = Account { uid: 0, gid: 0, group: 0, umask: 0o077 };

/// `owner`, `everyone` or a group.
pub fn access(name: &str) -> Access {
    match name {
        "owner" => Access::Owner,
        "everyone" => Access::Everyone,
        group => Access::Group(group.to_owned()),
    }
}

/// Opens the directory that a child's first two arguments name: its path and its [`access`].
pub fn open_named(parent: &Parent) -> hostcache::Result<Directory> {
    Directory::open(parent.argument(0), access(parent.argument(1)))
}

pub fn mode(path: impl AsRef<Path>) -> u32 {
    fs::symlink_metadata(path).unwrap().mode() & 0o7777
}

pub fn set_mode(path: impl AsRef<Path>, mode: u32) {
    fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
}

pub fn make_fifo(path: impl AsRef<Path>) {
    assert!(Command::new("mkfifo").arg(path.as_ref()).status().unwrap().success());
}

/// A terabyte that takes no space.
pub fn make_huge_file(path: impl AsRef<Path>) {
    fs::File::create(path).unwrap().set_len(1 << 40).unwrap();
}
