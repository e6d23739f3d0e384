//! Who may use a directory, and what kind of filesystem it is on.

/// Who may use a [`Directory`](crate::Directory).
///
/// On Windows, the directory gets an inherited access list in place of modes: full control for its
/// creator, and the Modify right for the group, or for Authenticated Users.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Access {
    /// Only this user. Directories are 0700 and files 0600.
    /// Even root is refused.
    Owner,
    /// The members of a group, given by name or id. Directories are 2770 and files 0660.
    ///
    /// Members trust each other: each can read and replace every value.
    ///
    /// This is the choice for a service and a cron job that run as different users, or as a user
    /// and root. Each opens the same path with the same group, whatever its umask. If neither may
    /// create it, make it beforehand: `install -d -m 2770 -g shop /var/cache/shop`.
    Group(String),
    /// Every user. Directories are 1777, lock files 0666 and messages 0644.
    ///
    /// Such a directory holds keys and locks, never values, because anyone could plant one.
    Everyone,
}

/// What kind of filesystem a [`Directory`](crate::Directory) is on, with its name.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Filesystem {
    /// It belongs to this machine.
    Local(String),
    /// It is a network share, where locks, watches and shared memory cannot be relied on.
    Network(String),
    /// It may be either.
    Unknown(String),
}

impl Filesystem {
    /// A name such as `ext4` or `nfs`.
    pub fn name(&self) -> &str {
        let (Self::Local(name) | Self::Network(name) | Self::Unknown(name)) = self;
        name
    }
}
