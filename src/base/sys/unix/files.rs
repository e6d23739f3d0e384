//! File operations relative to an open directory, so that no planted link can redirect them.

use std::fs::{File, Permissions};
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use rustix::fs::{self, AtFlags, CWD, FileType, Mode, OFlags, RenameFlags, Stat};
use rustix::io::Errno;

use super::Sharing;
use super::descriptor::Descriptor;
use crate::base::sys::{
    FileId, FileInfo, FileKind, FileRole, OpenMode, not_a_regular_file, temporary_name,
};

/// `NONBLOCK` keeps a planted pipe from hanging the open.
const CAREFULLY: OFlags =
    OFlags::NOFOLLOW.union(OFlags::NONBLOCK).union(OFlags::NOCTTY).union(OFlags::CLOEXEC);

/// An open directory.
#[derive(Debug)]
pub(crate) struct Handle(Descriptor);

impl Handle {
    /// Opens the directory at `path`, whose last component must not be a link.
    pub(crate) fn open(path: &Path) -> io::Result<Self> {
        open_directory(CWD, path).map(Descriptor::new).map(Self)
    }

    /// Creates the directory at `path`, unless something is there.
    pub(crate) fn create(path: &Path, sharing: &Sharing) -> io::Result<()> {
        create_directory(CWD, path, |made| sharing.apply(made))
    }

    pub(crate) fn open_child(&self, name: &str) -> io::Result<Self> {
        open_directory(self.file()?.as_fd(), Path::new(name)).map(Descriptor::new).map(Self)
    }

    /// Creates a subdirectory, unless something has that name.
    pub(crate) fn create_child(&self, name: &str, sharing: &Sharing) -> io::Result<()> {
        create_directory(self.file()?.as_fd(), Path::new(name), |made| sharing.apply(made))
    }

    pub(super) fn file(&self) -> io::Result<Arc<File>> {
        self.0.get(reopen)
    }

    /// For a handle that will live long. If the library has used up its share of descriptors, each
    /// use opens `path` again, so nobody untrusted must be able to change where that leads.
    pub(crate) fn close_if_scarce(&mut self, path: &Path, id: FileId) {
        self.0.close_if_scarce(path, id);
    }

    /// Undoes that, for a user who relies on the directory's id not being reused.
    pub(crate) fn keep_open(&self) -> io::Result<()> {
        self.0.keep_open(reopen)
    }

    /// A file whose lock stands for this directory's. Each `Handle` locks on its own behalf.
    pub(crate) fn lock_target(&self) -> io::Result<File> {
        self.file()?.try_clone()
    }

    /// Keeps systemd-tmpfiles from ageing out anything below, for as long as this stays open.
    pub(crate) fn protect_from_cleaners(&self) {
        // It fails only while a cleaner is at work in here, and the next process tries again.
        self.file().map(|file| file.try_lock_shared()).ok();
    }

    pub(crate) fn id(&self) -> io::Result<FileId> {
        Ok(file_info(&*self.file()?)?.id)
    }

    /// Opens a regular file. Anything else is `InvalidData`.
    pub(crate) fn open_file(&self, name: &str, mode: OpenMode) -> io::Result<(File, FileInfo)> {
        let access = if mode == OpenMode::Read { OFlags::RDONLY } else { OFlags::RDWR };
        let file = match fs::openat(&*self.file()?, name, access | CAREFULLY, Mode::empty()) {
            Err(Errno::LOOP | Errno::NXIO | Errno::ISDIR | Errno::OPNOTSUPP) => {
                return Err(not_a_regular_file());
            }
            opened => File::from(opened?),
        };
        let info = file_info(&file)?;
        if info.kind == FileKind::Regular { Ok((file, info)) } else { Err(not_a_regular_file()) }
    }

    /// Creates a file that must not exist. Its mode lets other users in only once this returns, so
    /// `name` must be one that they do not open.
    pub(crate) fn create_file(
        &self,
        name: &str,
        sharing: &Sharing,
        role: FileRole,
    ) -> io::Result<File> {
        let flags = OFlags::RDWR | OFlags::CREATE | OFlags::EXCL | CAREFULLY;
        let file = File::from(fs::openat(&*self.file()?, name, flags, Mode::RUSR | Mode::WUSR)?);
        file.set_permissions(Permissions::from_mode(sharing.file_mode(role)))?;
        Ok(file)
    }

    /// Describes `name` itself, not what it links to.
    pub(crate) fn info(&self, name: &str) -> io::Result<FileInfo> {
        Ok(describe(&fs::statat(&*self.file()?, name, AtFlags::SYMLINK_NOFOLLOW)?))
    }

    /// Gives the file `name` the further name `new_name`, unless that is taken.
    pub(crate) fn link(&self, name: &str, new_name: &str) -> io::Result<()> {
        Ok(fs::linkat(&*self.file()?, name, &*self.file()?, new_name, AtFlags::empty())?)
    }

    /// Moves the file `name` to `new_name` in `to`, which no reader has open.
    pub(crate) fn rename(&self, name: &str, to: &Self, new_name: &str) -> io::Result<()> {
        Ok(fs::renameat(&*self.file()?, name, &*to.file()?, new_name)?)
    }

    /// Moves the file `name` over `target`, which exists and may be open.
    pub(crate) fn replace(&self, name: &str, target: &str) -> io::Result<()> {
        // On ext4, renaming over a file forces its blocks out, and takes five times as long.
        match fs::renameat_with(&*self.file()?, name, &*self.file()?, target, RenameFlags::EXCHANGE)
        {
            Ok(()) => self.remove(name),
            Err(_) => self.rename(name, self, target),
        }
    }

    /// Removes a file or an empty directory. The name is free at once, even if the file is open.
    pub(crate) fn remove(&self, name: &str) -> io::Result<()> {
        match fs::unlinkat(&*self.file()?, name, AtFlags::empty()) {
            Err(error @ (Errno::ISDIR | Errno::PERM)) => {
                Ok(fs::unlinkat(&*self.file()?, name, AtFlags::REMOVEDIR).map_err(|_| error)?)
            }
            unlinked => Ok(unlinked?),
        }
    }

    /// The names in the directory, in no order. Those that are not UTF-8 are not ours.
    pub(crate) fn names(&self) -> io::Result<impl Iterator<Item = io::Result<String>> + use<>> {
        Ok(fs::Dir::read_from(&*self.file()?)?.filter_map(|entry| match entry {
            Ok(entry) => {
                let name = entry.file_name().to_str().ok()?;
                (name != "." && name != "..").then(|| Ok(name.to_owned()))
            }
            Err(error) => Some(Err(error.into())),
        }))
    }
}

/// Another directory at `path` means that ours has been deleted.
fn reopen(path: &Path, id: FileId) -> io::Result<File> {
    let directory = open_directory(CWD, path)?;
    if file_info(&directory)?.id == id { Ok(directory) } else { Err(Errno::NOENT.into()) }
}

fn open_directory(parent: BorrowedFd<'_>, path: &Path) -> io::Result<File> {
    match fs::openat(parent, path, OFlags::RDONLY | OFlags::DIRECTORY | CAREFULLY, Mode::empty()) {
        Err(Errno::LOOP) => Err(Errno::NOTDIR.into()),
        opened => Ok(opened?.into()),
    }
}

/// Makes the directory under another name first, so that nobody meets it with the umask's mode.
pub(super) fn create_directory(
    parent: BorrowedFd<'_>,
    path: &Path,
    prepare: impl FnOnce(&File) -> io::Result<()>,
) -> io::Result<()> {
    let staged = path.with_file_name(temporary_name());
    fs::mkdirat(parent, &staged, Mode::RWXU)?;
    let published = (|| {
        let made = match open_directory(parent, &staged) {
            // The umask took away even the owner's rights.
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                fs::chmodat(parent, &staged, Mode::RWXU, AtFlags::empty())?;
                open_directory(parent, &staged)?
            }
            opened => opened?,
        };
        prepare(&made)?;
        match fs::renameat_with(parent, &staged, parent, path, RenameFlags::NOREPLACE) {
            // This filesystem lacks the flag. A plain rename may replace a peer's new, empty
            // directory, which the peer then handles like a wipe.
            Err(Errno::INVAL | Errno::NOSYS | Errno::NOTSUP) => {
                fs::renameat(parent, &staged, parent, path)
            }
            renamed => renamed,
        }
        .map_err(io::Error::from)
    })();
    published.or_else(|error| {
        fs::unlinkat(parent, &staged, AtFlags::REMOVEDIR).ok();
        fs::statat(parent, path, AtFlags::SYMLINK_NOFOLLOW).map(drop).map_err(|_| error)
    })
}

pub(crate) fn file_info(file: &File) -> io::Result<FileInfo> {
    Ok(describe(&fs::fstat(file)?))
}

pub(crate) fn read_exact_at(file: &File, bytes: &mut [u8], at: u64) -> io::Result<()> {
    file.read_exact_at(bytes, at)
}

/// Whether the file at `path` has no other name, and the same owner and group as `ours`.
pub(crate) fn may_replace(path: &Path, ours: &File) -> bool {
    let (Ok(theirs), Ok(ours)) = (path.symlink_metadata(), ours.metadata()) else { return false };
    theirs.is_file() && (theirs.nlink(), theirs.uid(), theirs.gid()) == (1, ours.uid(), ours.gid())
}

/// Which file or directory `path` names at present.
pub(crate) fn path_id(path: &Path) -> io::Result<FileId> {
    Ok(describe(&fs::lstat(path)?).id)
}

#[allow(clippy::unnecessary_cast, reason = "the field types differ between systems")]
fn describe(stat: &Stat) -> FileInfo {
    let modified = Duration::new(stat.st_mtime.max(0) as u64, stat.st_mtime_nsec as u32);
    FileInfo {
        id: FileId { volume: stat.st_dev as u64, index: stat.st_ino as u64 },
        kind: match FileType::from_raw_mode(stat.st_mode) {
            FileType::RegularFile => FileKind::Regular,
            FileType::Directory => FileKind::Directory,
            _ => FileKind::Special,
        },
        len: stat.st_size as u64,
        links: stat.st_nlink as u64,
        modified: UNIX_EPOCH.checked_add(modified).unwrap_or(UNIX_EPOCH),
    }
}
