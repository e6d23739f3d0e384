//! An open folder, with errors that name its path and files that appear whole.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use crate::base::sys::{
    self, FileId, FileInfo, FileRole, Handle, OpenMode, Sharing, is_temporary, temporary_name,
};
use crate::{Error, ErrorKind, Result};

/// A temporary file this old was left by a process that died.
const ABANDONED_AFTER: Duration = Duration::from_secs(60);

#[derive(Debug)]
pub(crate) struct Folder {
    pub(crate) handle: Handle,
    pub(crate) path: PathBuf,
    pub(crate) sharing: Sharing,
    pub(crate) id: FileId,
}

/// Turns "not found" into `None`.
pub(crate) fn if_present<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

/// Whether `path` still leads to the file or folder `id`, which the caller keeps open.
pub(crate) fn is_at(path: &Path, id: FileId) -> bool {
    sys::path_id(path).is_ok_and(|found| found == id)
}

impl Folder {
    pub(crate) fn new(handle: Handle, path: PathBuf, sharing: Sharing) -> io::Result<Self> {
        Ok(Self { id: handle.id()?, handle, path, sharing })
    }

    /// Whether its path still leads to it.
    pub(crate) fn is_in_place(&self) -> bool {
        is_at(&self.path, self.id)
    }

    /// Makes a failure of `operation` on `name` into an error.
    pub(crate) fn failed<'a>(
        &'a self,
        operation: &'a str,
        name: &'a str,
    ) -> impl Fn(io::Error) -> Error + 'a {
        move |cause| Error::io(operation, &self.path.join(name), cause)
    }

    pub(crate) fn damaged(&self, name: &str) -> Error {
        Error::new(ErrorKind::Damaged, format!("{} is damaged", self.path.join(name).display()))
    }

    fn open_child(&self, name: &str) -> io::Result<Self> {
        Self::new(self.handle.open_child(name)?, self.path.join(name), self.sharing)
    }

    pub(crate) fn existing_child(&self, name: &str) -> Result<Option<Self>> {
        if_present(self.open_child(name)).map_err(self.failed("open", name))
    }

    /// Opens a subfolder, creating it if need be.
    pub(crate) fn child(&self, name: &str) -> Result<Self> {
        if let Some(child) = self.existing_child(name)? {
            return Ok(child);
        }
        self.handle.create_child(name, &self.sharing).map_err(self.failed("create", name))?;
        self.open_child(name).map_err(self.failed("open", name))
    }

    /// Keeps a folder that stays open from taking more than the library's share of descriptors.
    pub(crate) fn for_long_use(mut self) -> Self {
        if !matches!(self.sharing, Sharing::Everyone) {
            self.handle.close_if_scarce(&self.path, self.id);
        }
        self
    }

    /// Opens a regular file. Anything else by that name is `Damaged`.
    pub(crate) fn open(&self, name: &str, mode: OpenMode) -> Result<Option<(File, FileInfo)>> {
        if_present(self.handle.open_file(name, mode)).map_err(self.failed("open", name))
    }

    /// Reads a small file. One that is over `limit` bytes or not regular is `Damaged`.
    pub(crate) fn read(&self, name: &str, limit: usize) -> Result<Option<Vec<u8>>> {
        let Some((file, info)) = self.open(name, OpenMode::Read)? else { return Ok(None) };
        let failed = self.failed("read", name);
        if info.len > limit as u64 {
            let why = format!("it has {} bytes; the limit is {limit}", info.len);
            return Err(failed(io::Error::new(io::ErrorKind::InvalidData, why)));
        }
        let mut bytes = Vec::with_capacity(info.len as usize);
        file.take(info.len).read_to_end(&mut bytes).map_err(failed)?;
        Ok(Some(bytes))
    }

    /// Writes `contents` to a new file under a temporary name.
    pub(crate) fn stage(&self, contents: &[u8], role: FileRole) -> Result<Staged<'_>> {
        self.stage_open(contents, role).map(|(staged, _)| staged)
    }

    fn stage_open(&self, contents: &[u8], role: FileRole) -> Result<(Staged<'_>, File)> {
        sys::shares::check_file_size(contents.len() as u64)
            .map_err(self.failed("write a file in", ""))?;
        let name = temporary_name();
        let file = self.handle.create_file(&name, &self.sharing, role);
        let mut file = file.map_err(self.failed("create a file in", ""))?;
        let staged = Staged { folder: self, name };
        file.write_all(contents).map_err(self.failed("write a file in", ""))?;
        Ok((staged, file))
    }

    /// Makes the file `name` appear whole, with its final mode. `None` if the name is taken.
    pub(crate) fn create(
        &self,
        name: &str,
        contents: &[u8],
        role: FileRole,
    ) -> Result<Option<File>> {
        let created = if contents.is_empty() && self.sharing.allows_direct_creation() {
            self.handle.create_file(name, &self.sharing, role)
        } else {
            let (staged, file) = self.stage_open(contents, role)?;
            self.handle.link(&staged.name, name).map(|()| file)
        };
        match created {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(None),
            created => created.map(Some).map_err(self.failed("create", name)),
        }
    }

    /// Removes `name` if it is there.
    pub(crate) fn remove(&self, name: &str) -> Result<()> {
        if_present(self.handle.remove(name)).map(drop).map_err(self.failed("remove", name))
    }

    /// Makes the present names survive a power cut.
    pub(crate) fn flush(&self) -> Result<()> {
        sys::flush_folder(&self.handle).map_err(self.failed("flush", ""))
    }

    /// Empties the file `name`, which frees its room, and makes every process lose its mapping of
    /// it at the next access. It needs neither free space nor a mapping that works.
    pub(crate) fn revoke_mappings(&self, name: &str) -> Result<()> {
        let Some((file, info)) = self.open(name, OpenMode::ReadWrite)? else { return Ok(()) };
        // Windows would refuse.
        if cfg!(unix) && !self.is_planted(&file, &info) {
            file.set_len(0).map_err(self.failed("truncate", name))?;
        }
        Ok(())
    }

    /// Whether a file's second name may be somebody's planted hard link, and not just a backup's.
    pub(crate) fn is_planted(&self, file: &File, info: &FileInfo) -> bool {
        info.links > 1 && !self.sharing.allows_hard_link(file)
    }

    /// Whether `name` still leads to the file `id`, which the caller keeps open.
    pub(crate) fn holds(&self, name: &str, id: FileId) -> bool {
        self.handle.info(name).is_ok_and(|found| found.id == id)
    }

    /// Up to `limit` of the names in the folder.
    pub(crate) fn names(&self, limit: usize) -> Result<Vec<String>> {
        let names = self.handle.names().and_then(|names| names.take(limit).collect());
        names.map_err(self.failed("list", ""))
    }

    /// Removes `name` if it is a temporary file that a dead process left.
    pub(crate) fn remove_if_abandoned(&self, name: &str) {
        let is_old = |info: FileInfo| info.modified < SystemTime::now() - ABANDONED_AFTER;
        if is_temporary(name) && self.handle.info(name).is_ok_and(is_old) {
            // In a sticky folder, only its owner may.
            self.handle.remove(name).ok();
        }
    }
}

/// A file that nobody else can see yet. It is removed unless it is given a name.
pub(crate) struct Staged<'a> {
    folder: &'a Folder,
    /// Empty once the file has been moved.
    name: String,
}

impl Staged<'_> {
    /// Moves the file over `name` in its own folder, which readers may have open.
    pub(crate) fn replace(mut self, name: &str) -> Result<()> {
        let moved = self.folder.handle.replace(&self.name, name);
        moved.map(|()| self.name.clear()).map_err(self.folder.failed("replace", name))
    }

    /// Moves the file to `name` in `to`, a name that nobody else uses.
    pub(crate) fn rename_into(mut self, to: &Folder, name: &str) -> Result<()> {
        let moved = self.folder.handle.rename(&self.name, &to.handle, name);
        moved.map(|()| self.name.clear()).map_err(to.failed("create", name))
    }
}

impl Drop for Staged<'_> {
    fn drop(&mut self) {
        if !self.name.is_empty() {
            self.folder.handle.remove(&self.name).ok();
        }
    }
}
