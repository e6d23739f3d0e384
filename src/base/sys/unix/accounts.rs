//! Users, groups and the modes that they share files with.

use std::ffi::{CStr, CString, OsStr, c_char, c_int};
use std::fs::{self, File, Permissions};
use std::io;
use std::mem::MaybeUninit;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use super::Handle;
use crate::Access;
use crate::base::sys::{FileRole, refused};

const SETGID: u32 = 0o2000;
pub(super) const STICKY: u32 = 0o1000;

const IF_A_VOLUME: &str = "; if it is the top of a volume, open a new folder inside it";

/// Where a home directory keeps caches.
const CACHES: &str = if cfg!(target_os = "macos") { "Library/Caches" } else { ".cache" };

/// An [`Access`] with its group looked up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Sharing {
    Owner(u32),
    Group(u32),
    Everyone,
}

impl Sharing {
    pub(crate) fn resolve(access: &Access) -> io::Result<Self> {
        Ok(match access {
            Access::Owner => Self::Owner(user_id()),
            Access::Group(group) => Self::Group(group_id(group.trim())?),
            Access::Everyone => Self::Everyone,
        })
    }

    /// Whether an empty file needs no temporary name, because its mode is right from the start.
    pub(crate) fn allows_direct_creation(self) -> bool {
        matches!(self, Self::Owner(_))
    }

    /// Whether a file with several names can be trusted. Where others can plant a hard link, it
    /// must lead to a file that they could read and change anyway.
    pub(crate) fn allows_hard_link(self, file: &File) -> bool {
        let is_shared_with =
            |gid| file.metadata().is_ok_and(|it| it.gid() == gid && it.mode() & 0o060 == 0o060);
        match self {
            Self::Owner(_) => true,
            Self::Group(gid) => is_shared_with(gid),
            Self::Everyone => false,
        }
    }

    pub(super) fn file_mode(self, role: FileRole) -> u32 {
        match (self, role) {
            (Self::Owner(_), _) => 0o600,
            (Self::Group(_), _) => 0o660,
            (Self::Everyone, FileRole::Data) => 0o644,
            (Self::Everyone, FileRole::Lock) => 0o666,
        }
    }

    /// Lets all who share the directory read `file`, and nobody change it.
    pub(crate) fn make_read_only(self, file: &File) -> io::Result<()> {
        if let Self::Group(gid) = self
            && file.metadata()?.gid() != gid
        {
            fchown(file, None, Some(gid))?;
        }
        file.set_permissions(Permissions::from_mode(self.file_mode(FileRole::Data) & 0o444))
    }

    fn directory_mode(self) -> u32 {
        match self {
            Self::Owner(_) => 0o700,
            Self::Group(_) => SETGID | 0o770,
            Self::Everyone => STICKY | 0o777,
        }
    }

    /// Gives a directory that this user owns the group and mode of this sharing.
    pub(super) fn apply(self, directory: &File) -> io::Result<()> {
        if let Self::Group(gid) = self {
            fchown(directory, None, Some(gid)).map_err(|cause| {
                io::Error::new(
                    cause.kind(),
                    format!("giving it to group {gid} needs a member: {cause}"),
                )
            })?;
        }
        directory.set_permissions(Permissions::from_mode(self.directory_mode()))
    }

    /// Creates the missing ancestors of a root, such that all who share it can pass through.
    pub(crate) fn create_ancestors(self, path: &Path) -> io::Result<()> {
        let mode = if matches!(self, Self::Owner(_)) { 0o700 } else { 0o755 };
        let missing: Vec<_> = path.ancestors().take_while(|dir| !dir.exists()).collect();
        for directory in missing.into_iter().rev() {
            let (Some(parent), Some(name)) = (directory.parent(), directory.file_name()) else {
                continue;
            };
            let set_mode = |made: &File| made.set_permissions(Permissions::from_mode(mode));
            super::files::create_directory(rustix::fs::CWD, &parent.join(name), set_mode)?;
        }
        Ok(())
    }

    /// Refuses to follow a link that another user could have planted at a root's path.
    pub(crate) fn check_link(self, path: &Path) -> io::Result<()> {
        match fs::symlink_metadata(path) {
            Ok(link) if link.is_symlink() && link.uid() != 0 && link.uid() != user_id() => {
                Err(refused(format!("it is a symbolic link that user {} owns", link.uid())))
            }
            _ => Ok(()),
        }
    }

    /// Gives an unused root this sharing, if it is this user's to change and nobody else can have
    /// put anything into it who should not.
    pub(crate) fn adopt(self, root: &Handle) -> io::Result<()> {
        let found = root.file()?.metadata()?;
        let is_exposed = matches!(self, Self::Owner(_)) && found.mode() & 0o022 != 0;
        if found.uid() == user_id() && !is_exposed { self.apply(&*root.file()?) } else { Ok(()) }
    }

    /// Refuses a root that lets in others than this sharing names, or keeps any of them out.
    pub(crate) fn check(self, root: &Handle) -> io::Result<()> {
        let found = root.file()?.metadata()?;
        let mode = found.mode() & 0o7777;
        let suits_a_group = mode & !0o005 == Self::Group(found.gid()).directory_mode();
        let is_right = match self {
            Self::Owner(0) if found.uid() != 0 => {
                let owner = found.uid();
                return Err(refused(format!(
                    "it belongs to user {owner}, who could not replace the files that root would \
                     make; switch to that user, as with sudo -u '#{owner}'"
                )));
            }
            Self::Owner(user) if found.uid() != user => {
                return Err(refused(format!("it belongs to user {}{IF_A_VOLUME}", found.uid())));
            }
            Self::Group(gid) if found.gid() != gid => {
                return Err(refused(format!(
                    "it belongs to group {}, not {gid}{IF_A_VOLUME}",
                    found.gid()
                )));
            }
            Self::Owner(_) => mode & 0o022 == 0,
            Self::Group(_) => suits_a_group,
            Self::Everyone => mode & !SETGID == self.directory_mode(),
        };
        if is_right {
            return Ok(());
        }
        let exposed =
            if matches!(self, Self::Owner(_)) { ", so others can write to it" } else { "" };
        let wanted = self.directory_mode();
        let remedy = match self {
            Self::Owner(_) if suits_a_group => format!(
                "; if group {0} is trusted, as when Kubernetes' fsGroup did this, open it with \
                 Access::Group(\"{0}\"), and otherwise choose a new folder",
                found.gid()
            ),
            Self::Owner(_) => {
                "; choose a new folder, or delete it if it holds only a cache".to_owned()
            }
            _ => IF_A_VOLUME.to_owned(),
        };
        Err(refused(format!(
            "its mode is {mode:04o}{exposed}; this access needs {wanted:04o}{remedy}"
        )))
    }
}

/// The access that a root's mode stands for.
pub(crate) fn access_of(root: &Handle) -> io::Result<Access> {
    let found = root.file()?.metadata()?;
    Ok(match found.mode() {
        mode if mode & STICKY != 0 => Access::Everyone,
        mode if mode & SETGID != 0 && mode & 0o020 != 0 => Access::Group(found.gid().to_string()),
        _ => Access::Owner,
    })
}

pub(super) fn user_id() -> u32 {
    rustix::process::geteuid().as_raw()
}

/// The place for this user's caches. It comes from the account database, because `HOME` differs
/// between a shell, `sudo`, cron and a service. Only a user with no account goes by `HOME`.
pub(crate) fn user_base() -> io::Result<PathBuf> {
    let account = look_up(
        // SAFETY: `look_up` passes pointers that are valid for writes, and the buffer's length.
        |entry, buffer, len, found| unsafe {
            libc::getpwuid_r(user_id(), entry, buffer, len, found)
        },
        |entry: &libc::passwd| {
            // SAFETY: a non-null `pw_dir` is a C string in the buffer, which is still alive.
            let home =
                (!entry.pw_dir.is_null()).then(|| unsafe { CStr::from_ptr(entry.pw_dir) })?;
            Some(PathBuf::from(OsStr::from_bytes(home.to_bytes())))
        },
    )?;
    let (home, lack) = match account {
        Some(home) => (home.filter(|home| home.is_dir()), "no home directory"),
        None => {
            (home_from_environment(), "no account, and HOME names no folder that it can write to")
        }
    };
    let missing =
        || io::Error::new(io::ErrorKind::NotFound, format!("user {} has {lack}", user_id()));
    Ok(home.filter(|home| home.is_absolute()).ok_or_else(missing)?.join(CACHES))
}

fn home_from_environment() -> Option<PathBuf> {
    use rustix::fs::{Access, access};
    let is_writable =
        |path: &Path| path.is_dir() && access(path, Access::WRITE_OK | Access::EXEC_OK).is_ok();
    // A set-user-id program's environment is its caller's.
    let is_ours = rustix::process::getuid().as_raw() == user_id();
    let home = PathBuf::from(std::env::var_os("HOME")?);
    (is_ours && (is_writable(&home) || is_writable(&home.join(CACHES)))).then_some(home)
}

/// The place for caches that every user shares. Unlike `TMPDIR`, it is the same for all.
pub(crate) fn machine_base() -> io::Result<PathBuf> {
    Ok(PathBuf::from("/var/tmp"))
}

fn group_id(group: &str) -> io::Result<u32> {
    let unknown =
        || io::Error::new(io::ErrorKind::NotFound, format!("there is no group {group:?}"));
    let name = CString::new(group).map_err(|_| unknown())?;
    let by_name = look_up(
        // SAFETY: `name` is a C string, and `look_up` passes pointers that are valid for writes.
        |entry, buffer, len, found| unsafe {
            libc::getgrnam_r(name.as_ptr(), entry, buffer, len, found)
        },
        |entry: &libc::group| entry.gr_gid,
    )?;
    // The highest id means "leave unchanged" to `chown`.
    by_name.or_else(|| group.parse().ok().filter(|gid| *gid != u32::MAX)).ok_or_else(unknown)
}

/// Calls one of the `get*_r` functions, with a buffer that grows until the entry fits.
fn look_up<Entry, T>(
    call: impl Fn(*mut Entry, *mut c_char, usize, *mut *mut Entry) -> c_int,
    read: impl FnOnce(&Entry) -> T,
) -> io::Result<Option<T>> {
    const LARGEST_BUFFER: usize = 16 << 20;
    let mut buffer: Vec<c_char> = vec![0; 1024];
    loop {
        let mut entry = MaybeUninit::uninit();
        let mut found = std::ptr::null_mut();
        match call(entry.as_mut_ptr(), buffer.as_mut_ptr(), buffer.len(), &raw mut found) {
            // SAFETY: on success `found` is null, or points to `entry`, which is now filled in.
            0 => return Ok(unsafe { found.as_ref() }.map(read)),
            libc::ENOENT | libc::ESRCH => return Ok(None),
            libc::ERANGE if buffer.len() < LARGEST_BUFFER => buffer.resize(buffer.len() * 4, 0),
            code => return Err(io::Error::from_raw_os_error(code)),
        }
    }
}
