//! Users, groups and the access lists that they share files with.

use std::io;
use std::path::{Path, PathBuf};
use std::ptr::null_mut;

use windows_sys::Win32::System::Com::CoTaskMemFree;
use windows_sys::Win32::UI::Shell::{
    FOLDERID_LocalAppData, FOLDERID_ProgramData, SHGetKnownFolderPath,
};
use windows_sys::core::GUID;

use super::security::{Descriptor, Permissions, Sid};
use super::{Handle, from_wide};
use crate::Access;
use crate::base::sys::refused;

/// The right that Explorer calls Modify.
const MODIFY: u32 = 0x0013_01bf;

/// Every right that lets an account add, change or delete files, or give itself that right.
const WRITING: u32 = 0x500d_0046;

const AUTHENTICATED_USERS: &str = "S-1-5-11";

/// Everyone, Authenticated Users and Users.
const BROAD_GROUPS: [&str; 3] = ["S-1-1-0", AUTHENTICATED_USERS, "S-1-5-32-545"];

/// Owns what an elevated process creates.
const ADMINISTRATORS: &str = "S-1-5-32-544";

/// The system and its administrators, whom no list keeps out, and the two that stand for the owner.
const TRUSTED: [&str; 4] = ["S-1-5-18", ADMINISTRATORS, "S-1-3-0", "S-1-3-4"];

/// An [`Access`] with its group looked up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Sharing {
    Owner,
    Group(Sid),
    Everyone,
}

impl Sharing {
    /// Here a name that is still being deleted would refuse a new file, as if access were denied.
    pub(crate) fn allows_direct_creation(self) -> bool {
        false
    }

    /// Whether a file with several names can be trusted, because nobody else can plant a hard link.
    pub(crate) fn allows_hard_link(self, _: &std::fs::File) -> bool {
        matches!(self, Self::Owner)
    }

    pub(crate) fn make_read_only(self, file: &std::fs::File) -> io::Result<()> {
        let mut permissions = file.metadata()?.permissions();
        permissions.set_readonly(true);
        file.set_permissions(permissions)
    }

    pub(crate) fn resolve(access: &Access) -> io::Result<Self> {
        Ok(match access {
            Access::Owner => Self::Owner,
            Access::Group(group) => Self::Group(Sid::of_group(group.trim()).map_err(|cause| {
                io::Error::new(
                    io::ErrorKind::NotFound,
                    format!("there is no group {group:?}: {cause}"),
                )
            })?),
            Access::Everyone => Self::Everyone,
        })
    }

    /// A root's list. It inherits nothing, and everything below inherits it.
    pub(super) fn descriptor(self) -> io::Result<Descriptor> {
        let others = match self {
            Self::Owner => String::new(),
            Self::Group(group) => format!("(A;OICI;{MODIFY:#x};;;{group})"),
            Self::Everyone => format!("(A;OICI;{MODIFY:#x};;;{AUTHENTICATED_USERS})"),
        };
        Descriptor::parse(&format!("D:P(A;OICI;FA;;;{}){others}", Sid::current()?))
    }

    /// Passing through a directory takes no right on it.
    pub(crate) fn create_ancestors(self, path: &Path) -> io::Result<()> {
        std::fs::create_dir_all(path)
    }

    /// Refuses to follow a link or junction at a shared root's path, which any user can make.
    pub(crate) fn check_link(self, path: &Path) -> io::Result<()> {
        if self != Self::Owner && path.is_symlink() {
            return Err(refused("it is a link or junction"));
        }
        Ok(())
    }

    /// Gives an unused root this sharing, if it is this user's to change.
    pub(crate) fn adopt(self, root: &Handle) -> io::Result<()> {
        let owner = Permissions::of(root.path())?.owner;
        if owner == Sid::current()? || is_among(&owner, &[ADMINISTRATORS]) {
            match self.descriptor()?.apply(root.path()) {
                // This process is not elevated, so the directory is not its own.
                Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {}
                applied => applied?,
            }
        }
        Ok(())
    }

    /// Refuses a root that others than this sharing names can write to.
    pub(crate) fn check(self, root: &Handle) -> io::Result<()> {
        let (Permissions { owner, allowed }, user) =
            (Permissions::of(root.path())?, Sid::current()?);
        let is_stranger = |sid: &Sid| match self {
            Self::Owner => *sid != user && !is_among(sid, &TRUSTED),
            Self::Group(group) if *sid == group || *sid == user => false,
            // Whoever created it is taken for a member, which only their own token could prove.
            Self::Group(_) if *sid == owner => is_among(sid, &BROAD_GROUPS),
            Self::Group(_) => !is_among(sid, &TRUSTED),
            Self::Everyone => false,
        };
        if is_stranger(&owner) {
            return Err(refused(format!("it belongs to {owner}")));
        }
        match allowed.iter().find(|(sid, rights)| rights & WRITING != 0 && is_stranger(sid)) {
            Some((sid, _)) => Err(refused(format!("others can write to it: {sid}"))),
            None => Ok(()),
        }
    }
}

fn is_among(sid: &Sid, list: &[&str]) -> bool {
    list.contains(&&*sid.to_string())
}

/// The access that a root's list stands for.
pub(crate) fn access_of(root: &Handle) -> io::Result<Access> {
    let modifier =
        Permissions::of(root.path())?.allowed.into_iter().find(|(_, rights)| *rights == MODIFY);
    Ok(match modifier.map(|(sid, _)| sid.to_string()) {
        Some(sid) if sid == AUTHENTICATED_USERS => Access::Everyone,
        Some(sid) => Access::Group(sid),
        None => Access::Owner,
    })
}

/// The place for this user's caches. It comes from the profile, not from the environment.
pub(crate) fn user_base() -> io::Result<PathBuf> {
    known_folder(&FOLDERID_LocalAppData)
}

/// The place for caches that every user shares. Each user has another temp directory.
pub(crate) fn machine_base() -> io::Result<PathBuf> {
    known_folder(&FOLDERID_ProgramData)
}

fn known_folder(id: &GUID) -> io::Result<PathBuf> {
    let mut text = null_mut();
    // SAFETY: the pointers are valid. On success `text` ends in a zero, and either way it is freed.
    unsafe {
        let code = SHGetKnownFolderPath(id, 0, null_mut(), &raw mut text);
        let path = if code == 0 {
            Ok(from_wide(text).into())
        } else {
            Err(io::Error::from_raw_os_error(code))
        };
        CoTaskMemFree(text.cast());
        path
    }
}
