//! One of a store's 256 folders, and its write lock.
//!
//! Every change to an entry or a lease happens under its shard's lock. The lock is held for a
//! few system calls, never across user code, and never together with another shard's.

use std::fs::File;
use std::io;
use std::time::Duration;

use super::entry::EntryName;
use super::format::Header;
use super::usage::{BLOCK_BYTES, Usage, footprint};
use crate::base::sys::{self, FileRole, OpenMode};
use crate::base::wait::Deadline;
use crate::host::flock::{self, BRIEF_BACKOFF};
use crate::host::folder::{Folder, if_present};
use crate::host::place::Contents;
use crate::{Error, ErrorKind, Result};

/// Only a process that was stopped in mid-write makes another wait this long.
pub(super) const WRITE_LOCK_TIMEOUT: Duration = Duration::from_secs(5);

/// A store's open folder.
#[derive(Debug)]
pub(super) struct Shards {
    pub(super) folder: Folder,
    pub(super) usage: Usage,
}

impl Contents for Shards {
    fn open(folder: Folder) -> Result<Self> {
        Ok(Self { usage: Usage::open(&folder)?, folder })
    }

    fn is_current(&self) -> bool {
        self.usage.file.is_current()
    }
}

fn folder_name(shard: u8) -> String {
    format!("{shard:02x}")
}

impl Shards {
    /// For reading without the lock. `None` if nothing was ever stored there.
    pub(super) fn existing(&self, shard: u8) -> Result<Option<Folder>> {
        self.folder.existing_child(&folder_name(shard))
    }

    /// Runs `read` without the lock. What looks like damage is read again with no writer at work.
    pub(super) fn read_settled<T>(&self, shard: u8, read: impl Fn() -> Result<T>) -> Result<T> {
        match read() {
            Err(error) if error.kind() == ErrorKind::Damaged => {
                let _no_writer = self.lock_existing(shard, WRITE_LOCK_TIMEOUT)?;
                read()
            }
            settled => settled,
        }
    }

    /// Locks a shard, creating it if need be.
    pub(super) fn lock(&self, shard: u8) -> Result<Shard<'_>> {
        self.lock_folder(shard, self.folder.child(&folder_name(shard))?, WRITE_LOCK_TIMEOUT)
    }

    /// Locks a shard if it exists. It creates nothing, so it works on a full disk.
    pub(super) fn lock_existing(&self, shard: u8, timeout: Duration) -> Result<Option<Shard<'_>>> {
        self.existing(shard)?.map(|folder| self.lock_folder(shard, folder, timeout)).transpose()
    }

    /// `folder` was opened for this call alone, so its lock excludes threads too.
    fn lock_folder(&self, index: u8, folder: Folder, timeout: Duration) -> Result<Shard<'_>> {
        let (deadline, mut backoff) = (Deadline::after(timeout), BRIEF_BACKOFF);
        while !folder
            .handle
            .lock_target()
            .and_then(flock::try_exclusive)
            .map_err(folder.failed("lock", ""))?
        {
            if deadline.has_passed() {
                let why = format!("another process has held the lock for {timeout:?}");
                return Err(folder.failed("lock", "")(io::Error::new(
                    io::ErrorKind::TimedOut,
                    why,
                )));
            }
            deadline.sleep(backoff.pause());
        }
        Ok(Shard { folder, index, usage: &self.usage })
    }
}

/// A locked shard.
pub(super) struct Shard<'a> {
    pub(super) folder: Folder,
    pub(super) index: u8,
    usage: &'a Usage,
}

/// What a write did to the store's size.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Growth {
    None,
    Bytes(u64),
}

impl Shard<'_> {
    /// Writes an entry. If that fails, the old entry is removed, since it is outdated either way.
    ///
    /// `lease` is the file of the key's lease, if it has no other name. Where there is no entry
    /// yet, it becomes the entry, which saves creating one file and deleting another.
    pub(super) fn put(
        &self,
        name: &EntryName,
        header: &Header,
        value: &[u8],
        lease: Option<&File>,
    ) -> Result<Growth> {
        self.overwrite(name, header, value, lease).map_err(|error| {
            self.remove(&name.file).ok();
            error.uncertain()
        })
    }

    fn overwrite(
        &self,
        name: &EntryName,
        header: &Header,
        value: &[u8],
        lease: Option<&File>,
    ) -> Result<Growth> {
        let failed = self.folder.failed("write", &name.file);
        let old = match self.folder.open(&name.file, OpenMode::ReadWrite) {
            Err(error)
                if matches!(error.kind(), ErrorKind::Damaged | ErrorKind::PermissionDenied) =>
            {
                log::warn!("replacing a file that is not an entry: {error}");
                self.remove(&name.file)?;
                None
            }
            opened => opened?,
        };
        let len = header.file_len() as u64;
        // A write to one page is whole even if the writer is killed. A file with a second name
        // may be somebody's planted hard link.
        if let Some((file, info)) = &old
            && len.max(info.len) <= BLOCK_BYTES
            && info.links == 1
        {
            sys::write_at(file, &[&header.encode(), &name.full_key[..], value].concat(), 0)
                .map_err(&failed)?;
            if len < info.len {
                file.set_len(len).map_err(failed)?;
            }
            return Ok(Growth::None);
        }
        let old = old.map(|(_, info)| footprint(info.len));
        // Counted first, so that a killed writer leaves the count too high, never too low.
        let before = self.usage.of(self.index);
        self.usage.set(self.index, before.saturating_add(footprint(len)));
        let written = self.write_new_file(name, header, value, old, lease);
        if written.is_err() {
            self.usage.set(self.index, before);
        }
        written?;
        self.uncount(old.unwrap_or(0));
        Ok(match footprint(len).saturating_sub(old.unwrap_or(0)) {
            0 => Growth::None,
            bytes => Growth::Bytes(bytes),
        })
    }

    fn write_new_file(
        &self,
        name: &EntryName,
        header: &Header,
        value: &[u8],
        old: Option<u64>,
        lease: Option<&File>,
    ) -> Result<()> {
        let (folder, failed) = (&self.folder, self.folder.failed("write", &name.file));
        let start = [&header.encode(), &name.full_key[..]].concat();
        if let (None, Some(file)) = (old, lease) {
            return sys::write_at(file, &start, 0)
                .and_then(|()| sys::write_at(file, value, start.len() as u64))
                .and_then(|()| folder.handle.rename(&name.lease(), &folder.handle, &name.file))
                .map_err(failed);
        }
        let staged = folder.stage(&start, FileRole::Data)?;
        sys::write_at(&staged.file, value, start.len() as u64).map_err(failed)?;
        match old {
            Some(_) => staged.replace(&name.file),
            None => staged.rename_into(folder, &name.file),
        }
    }

    /// Removes an entry's file, if it is there.
    pub(super) fn remove(&self, file: &str) -> Result<()> {
        let failed = |cause| Error::io("remove", &self.folder.path.join(file), cause);
        if let Some(info) = if_present(self.folder.handle.info(file)).map_err(failed)? {
            self.folder.remove(file)?;
            self.uncount(footprint(info.len));
        }
        Ok(())
    }

    fn uncount(&self, bytes: u64) {
        self.usage.set(self.index, self.usage.of(self.index).saturating_sub(bytes));
    }
}

impl Drop for Shard<'_> {
    fn drop(&mut self) {
        if let Ok(file) = self.folder.handle.lock_target() {
            flock::unlock(file);
        }
    }
}
