//! File operations in a directory that is kept open, so that nobody can swap it for a link.

use std::fs::{self, File, OpenOptions};
use std::io;
use std::os::windows::fs::{FileExt, OpenOptionsExt};
use std::os::windows::io::AsRawHandle;
use std::path::{Component, Path, PathBuf, Prefix};
use std::ptr::null_mut;
use std::time::{Duration, UNIX_EPOCH};

use windows_sys::Win32::Foundation::{
    ERROR_ACCESS_DENIED, ERROR_DELETE_PENDING, ERROR_SHARING_VIOLATION,
};
use windows_sys::Win32::Storage::FileSystem::{
    BY_HANDLE_FILE_INFORMATION, FILE_ATTRIBUTE_DIRECTORY, FILE_ATTRIBUTE_REPARSE_POINT,
    FILE_FLAG_BACKUP_SEMANTICS, FILE_FLAG_OPEN_REPARSE_POINT, FILE_SHARE_READ, FILE_SHARE_WRITE,
    GetFileInformationByHandle, GetVolumeInformationByHandleW,
};

use super::{Sharing, from_wide, since_unix_epoch, succeeded};
use crate::Filesystem;
use crate::base::sys::{
    FileId, FileInfo, FileKind, FileRole, OpenMode, is_temporary, not_a_regular_file,
    temporary_name,
};
use crate::base::wait::{Backoff, Deadline};

/// A directory cannot be locked, so this file in it stands for it. It is empty, because locks
/// here keep others from reading.
const GUARD_FILE: &str = ".guard";

/// How long a file may be in the hands of a virus scanner or indexer, or be pending deletion.
const INTERFERENCE: Duration = Duration::from_millis(250);

/// Opens a link itself, and directories as well as files.
fn carefully() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.custom_flags(FILE_FLAG_OPEN_REPARSE_POINT | FILE_FLAG_BACKUP_SEMANTICS);
    options
}

fn despite_interference<T>(mut operation: impl FnMut() -> io::Result<T>) -> io::Result<T> {
    let deadline = Deadline::after(INTERFERENCE);
    let mut backoff = Backoff::new(Duration::from_millis(1), Duration::from_millis(4));
    loop {
        let result = operation();
        let code = result.as_ref().err().and_then(io::Error::raw_os_error).map(|code| code as u32);
        if !matches!(
            code,
            Some(ERROR_SHARING_VIOLATION | ERROR_ACCESS_DENIED | ERROR_DELETE_PENDING)
        ) || deadline.has_passed()
        {
            return result;
        }
        deadline.sleep(backoff.pause());
    }
}

/// An open directory, which cannot be renamed or deleted meanwhile.
#[derive(Debug)]
pub(crate) struct Handle {
    path: PathBuf,
    file: File,
}

impl Handle {
    /// Opens the directory at `path`, whose last component must not be a link.
    pub(crate) fn open(path: &Path) -> io::Result<Self> {
        let file = despite_interference(|| {
            carefully().read(true).share_mode(FILE_SHARE_READ | FILE_SHARE_WRITE).open(path)
        })?;
        if file_info(&file)?.kind != FileKind::Directory {
            return Err(io::ErrorKind::NotADirectory.into());
        }
        Ok(Self { path: path.to_owned(), file })
    }

    /// Creates the directory at `path`, unless something is there.
    pub(crate) fn create(path: &Path, sharing: &Sharing) -> io::Result<()> {
        unless_present(sharing.descriptor()?.create_directory(path))
    }

    pub(crate) fn open_child(&self, name: &str) -> io::Result<Self> {
        Self::open(&self.path.join(name))
    }

    /// Creates a subdirectory, unless something has that name. It inherits the root's permissions.
    pub(crate) fn create_child(&self, name: &str, _: &Sharing) -> io::Result<()> {
        unless_present(fs::create_dir(self.path.join(name)))
    }

    pub(super) fn path(&self) -> &Path {
        &self.path
    }

    /// A file whose lock stands for this directory's. Each `Handle` locks on its own behalf.
    pub(crate) fn lock_target(&self) -> io::Result<File> {
        // It cannot be deleted while open, so all who lock it have the same file.
        let mut options = carefully();
        options.read(true).write(true).create(true).share_mode(FILE_SHARE_READ | FILE_SHARE_WRITE);
        despite_interference(|| options.open(self.path.join(GUARD_FILE)))
    }

    /// Being open is protection enough.
    pub(crate) fn protect_from_cleaners(&self) {}

    /// Handles are not scarce here.
    pub(crate) fn close_if_scarce(&mut self, _: &Path, _: FileId) {}

    pub(crate) fn keep_open(&self) -> io::Result<()> {
        Ok(())
    }

    pub(crate) fn id(&self) -> io::Result<FileId> {
        Ok(file_info(&self.file)?.id)
    }

    /// Opens a regular file. Anything else is `InvalidData`.
    pub(crate) fn open_file(&self, name: &str, mode: OpenMode) -> io::Result<(File, FileInfo)> {
        let path = self.path.join(name);
        let file = despite_interference(|| {
            carefully().read(true).write(mode == OpenMode::ReadWrite).open(&path)
        });
        let file =
            file.map_err(|error| if path.is_dir() { not_a_regular_file() } else { error })?;
        let info = file_info(&file)?;
        if info.kind == FileKind::Regular { Ok((file, info)) } else { Err(not_a_regular_file()) }
    }

    /// Creates a file that must not exist. It inherits the root's permissions.
    pub(crate) fn create_file(&self, name: &str, _: &Sharing, _: FileRole) -> io::Result<File> {
        File::create_new(self.path.join(name))
    }

    /// Describes `name` itself, not what it links to.
    pub(crate) fn info(&self, name: &str) -> io::Result<FileInfo> {
        path_info(&self.path.join(name))
    }

    /// Gives the file `name` the further name `new_name`, unless that is taken.
    pub(crate) fn link(&self, name: &str, new_name: &str) -> io::Result<()> {
        despite_interference(|| fs::hard_link(self.path.join(name), self.path.join(new_name)))
    }

    /// Moves the file `name` to `new_name` in `to`, waiting briefly for any reader of that.
    pub(crate) fn rename(&self, name: &str, to: &Self, new_name: &str) -> io::Result<()> {
        despite_interference(|| fs::rename(self.path.join(name), to.path.join(new_name)))
    }

    /// Moves the file `name` over `target`, which exists and may be open.
    pub(crate) fn replace(&self, name: &str, target: &str) -> io::Result<()> {
        // Older systems refuse while a reader has the target open, which is not for long. Only one
        // that keeps it open makes the others see a brief miss.
        self.rename(name, self, target).or_else(|_| {
            self.remove(target)?;
            self.rename(name, self, target)
        })
    }

    /// Removes a file or an empty directory. The name is free at once, even if the file is open.
    pub(crate) fn remove(&self, name: &str) -> io::Result<()> {
        let delete = |path: PathBuf| {
            let removed = fs::remove_file(&path);
            removed
                .or_else(|error| fs::remove_dir(&path).or(remove_read_only(&path)).or(Err(error)))
        };
        if is_temporary(name) {
            return delete(self.path.join(name));
        }
        // A deleted file may keep its name until the last handle closes, so it is moved aside.
        let aside = temporary_name();
        self.rename(name, self, &aside)?;
        // A mapped file cannot be deleted yet. It is swept as abandoned.
        delete(self.path.join(aside)).ok();
        Ok(())
    }

    /// The names in the directory, in no order. Those that are not UTF-8 are not ours.
    pub(crate) fn names(&self) -> io::Result<impl Iterator<Item = io::Result<String>> + use<>> {
        let name = |entry: fs::DirEntry| {
            entry.file_name().into_string().ok().filter(|name| name != GUARD_FILE)
        };
        Ok(fs::read_dir(&self.path)?.filter_map(move |entry| entry.map(name).transpose()))
    }
}

/// Older systems delete no file that is read-only, as a blob is.
fn remove_read_only(path: &Path) -> io::Result<()> {
    let mut permissions = fs::symlink_metadata(path)?.permissions();
    #[allow(clippy::permissions_set_readonly_false, reason = "it grants nothing on Windows")]
    permissions.set_readonly(false);
    fs::set_permissions(path, permissions).and_then(|()| fs::remove_file(path))
}

fn unless_present(created: io::Result<()>) -> io::Result<()> {
    created.or_else(
        |error| if error.kind() == io::ErrorKind::AlreadyExists { Ok(()) } else { Err(error) },
    )
}

pub(crate) fn filesystem(directory: &Handle) -> io::Result<Filesystem> {
    let mut name = [0; 64];
    // SAFETY: the handle is open, the buffer has the length that is given, and on success it holds
    // text that ends in a zero.
    let name = unsafe {
        let (handle, len) = (directory.file.as_raw_handle(), name.len() as u32);
        succeeded(GetVolumeInformationByHandleW(
            handle,
            null_mut(),
            0,
            null_mut(),
            null_mut(),
            null_mut(),
            name.as_mut_ptr(),
            len,
        ))?;
        from_wide(name.as_ptr()).to_string_lossy().into_owned()
    };
    // The path is canonical, so a mapped drive shows as its share.
    let is_share = matches!(directory.path.components().next(), Some(Component::Prefix(prefix)) if matches!(prefix.kind(), Prefix::VerbatimUNC(..)));
    Ok(if is_share { Filesystem::Network(name) } else { Filesystem::Local(name) })
}

pub(crate) fn file_info(file: &File) -> io::Result<FileInfo> {
    let mut info = BY_HANDLE_FILE_INFORMATION::default();
    // SAFETY: the handle is open, and the pointer is valid for the write.
    succeeded(unsafe { GetFileInformationByHandle(file.as_raw_handle(), &raw mut info) })?;
    let joined = |high: u32, low: u32| u64::from(high) << 32 | u64::from(low);
    Ok(FileInfo {
        id: FileId {
            volume: info.dwVolumeSerialNumber.into(),
            index: joined(info.nFileIndexHigh, info.nFileIndexLow),
        },
        kind: match info.dwFileAttributes
            & (FILE_ATTRIBUTE_REPARSE_POINT | FILE_ATTRIBUTE_DIRECTORY)
        {
            0 => FileKind::Regular,
            FILE_ATTRIBUTE_DIRECTORY => FileKind::Directory,
            _ => FileKind::Special,
        },
        len: joined(info.nFileSizeHigh, info.nFileSizeLow),
        links: info.nNumberOfLinks.into(),
        modified: UNIX_EPOCH
            .checked_add(since_unix_epoch(info.ftLastWriteTime))
            .unwrap_or(UNIX_EPOCH),
    })
}

pub(crate) fn read_exact_at(file: &File, mut bytes: &mut [u8], mut at: u64) -> io::Result<()> {
    while !bytes.is_empty() {
        match file.seek_read(bytes, at)? {
            0 => return Err(io::ErrorKind::UnexpectedEof.into()),
            count => (bytes, at) = (&mut bytes[count..], at + count as u64),
        }
    }
    Ok(())
}

/// A file that is moved keeps its own permissions here, and does not inherit the root's.
pub(crate) fn may_replace(_: &Path, _: &File) -> bool {
    false
}

fn path_info(path: &Path) -> io::Result<FileInfo> {
    file_info(&despite_interference(|| carefully().access_mode(0).open(path))?)
}

/// Which file or directory `path` names at present.
pub(crate) fn path_id(path: &Path) -> io::Result<FileId> {
    Ok(path_info(path)?.id)
}
