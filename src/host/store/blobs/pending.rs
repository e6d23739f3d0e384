//! When a blob's file is deleted.
//!
//! The file lies among its shard's large values, and never moves. Each reader holds a shared lock
//! on it, and it is deleted only under an exclusive one. A file that no record names has a note of
//! the same name in the folder `pending`, so that it can be found if its process is killed:
//!
//! 1. A loader makes the note first, and keeps it locked.
//! 2. The writer of a record that names the file deletes the note, under the shard's lock.
//! 3. The remover of that record deletes the file, or if it is held, makes a new note.
//! 4. Anyone may delete a file that has an unlocked note and no holder. Each holder tries as it
//!    lets go, and a sweep tries for those that were killed.

use std::collections::HashSet;
use std::fs::File;
use std::time::SystemTime;

use crate::base::clock::Timestamp;
use crate::base::log;
use crate::base::sys::{FileInfo, FileRole, OpenMode};
use crate::host::flock;
use crate::host::folder::Folder;
use crate::host::store::dirty::BOOT;
use crate::host::store::layout::MAX_NAMES;
use crate::host::store::shard::SHARDS;
use crate::host::store::shards::Shards;
use crate::host::store::writer::{IfEmpty, Writer};
use crate::parts::blob::BlobId;
use crate::{ErrorKind, Result};

pub(super) const PENDING: &str = "pending";

/// Ends the name of the file in which a loader says what length it expects.
pub(super) const EXPECTED_SUFFIX: &str = ".length";
const MAX_EXPECTED_BYTES: usize = 20;

/// Starts the name of the file which says that the blobs have been checked in this boot.
const CHECKED_PREFIX: &str = "checked-";

/// How far a load has got.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct LoadState {
    pub(super) id: BlobId,
    pub(crate) written: u64,
    pub(crate) expected: Option<u64>,
    pub(super) active_at: SystemTime,
}

/// The files that a sweep had to leave.
#[derive(Default)]
pub(in crate::host::store) struct InUse {
    pub(in crate::host::store) loads: Vec<LoadState>,
    /// How many are held although their records are gone.
    pub(in crate::host::store) held: usize,
}

enum Fate {
    Loading(FileInfo),
    Held,
    Gone,
}

pub(super) fn shard_of_blob(id: BlobId) -> usize {
    id.key_hash as usize % SHARDS
}

/// Runs `work` if `lock` succeeds, and unlocks afterwards.
fn under<T>(
    lock: fn(&File) -> std::io::Result<bool>,
    file: &File,
    work: impl FnOnce() -> T,
) -> std::io::Result<Option<T>> {
    Ok(lock(file)?.then(work).inspect(|_| flock::unlock(file)))
}

impl Shards {
    fn pending(&self) -> Result<Option<Folder>> {
        self.folder.existing_child(PENDING)
    }

    /// Step 2.
    pub(in crate::host::store) fn adopt_blob(&self, id: BlobId) -> Result<()> {
        self.pending()?.map_or(Ok(()), |pending| pending.remove(&id.to_string()))
    }

    /// Step 3. A file that can be neither deleted nor noted goes when its shard is next rebuilt.
    pub(in crate::host::store) fn discard_blob(&self, id: BlobId) {
        let discard = || -> Result<()> {
            if !self.delete_unless_held(id, || true)? {
                let pending = self.folder.child(PENDING)?;
                pending.create(&id.to_string(), b"", FileRole::Lock)?;
                // The last holder may have let go before there was a note.
                self.settle(&pending, id)?;
            }
            Ok(())
        };
        discard().unwrap_or_else(|error| log::warn!("cannot delete a blob: {error}"));
    }

    /// Step 4, for a holder or a loader that has let go.
    pub(super) fn release_blob(&self, id: BlobId) {
        let release = || self.pending()?.map(|pending| self.settle(&pending, id)).transpose();
        release().map(drop).unwrap_or_else(|error| log::warn!("cannot delete a blob: {error}"));
    }

    /// Step 4, for every note.
    pub(in crate::host::store) fn sweep_blobs(&self) -> InUse {
        let mut in_use = InUse::default();
        let Ok(Some(pending)) = self.pending() else { return in_use };
        for name in pending.names(MAX_NAMES).unwrap_or_default() {
            match BlobId::parse(&name).map(|id| (id, self.settle(&pending, id))) {
                Some((id, Ok(Fate::Loading(note)))) => {
                    in_use.loads.push(self.load_state(&pending, id, &note));
                }
                Some((_, Ok(Fate::Held))) => in_use.held += 1,
                Some((_, Ok(Fate::Gone))) => {}
                Some((_, Err(error))) => log::warn!("cannot delete a blob: {error}"),
                None => match name.strip_suffix(EXPECTED_SUFFIX) {
                    Some(note) if pending.handle.info(note).is_err() => _ = pending.remove(&name),
                    _ => pending.remove_if_abandoned(&name),
                },
            }
        }
        in_use
    }

    fn settle(&self, pending: &Folder, id: BlobId) -> Result<Fate> {
        let name = id.to_string();
        let Some((note, info)) = pending.open(&name, OpenMode::Read)? else {
            return Ok(Fate::Gone);
        };
        let delete = || {
            // A loader that held the file may have stored it again, and let go since.
            if !self.delete_unless_held(id, || pending.holds(&name, info.id))? {
                return Ok(Fate::Held);
            }
            pending.remove(&format!("{name}{EXPECTED_SUFFIX}"))?;
            pending.remove(&name).map(|()| Fate::Gone)
        };
        let settled = under(flock::try_shared, &note, delete);
        settled.map_err(pending.failed("lock", &name))?.unwrap_or(Ok(Fate::Loading(info)))
    }

    /// Says whether the file is gone. `is_unwanted` is asked under the file's lock.
    fn delete_unless_held(&self, id: BlobId, is_unwanted: impl FnOnce() -> bool) -> Result<bool> {
        let (name, Some(folder)) = (id.to_string(), self.large_folder(shard_of_blob(id))?) else {
            return Ok(true);
        };
        let delete = || if is_unwanted() { folder.remove(&name).map(|()| true) } else { Ok(false) };
        match folder.open(&name, OpenMode::Read) {
            Ok(Some((file, _))) => {
                let deleted = under(flock::try_exclusive, &file, delete);
                deleted.map_err(folder.failed("lock", &name))?.unwrap_or(Ok(false))
            }
            Ok(None) => Ok(true),
            // A loader was killed before its file had its mode, or left something else there.
            Err(it) if matches!(it.kind(), ErrorKind::Damaged | ErrorKind::PermissionDenied) => {
                delete()
            }
            Err(error) => Err(error),
        }
    }

    fn load_state(&self, pending: &Folder, id: BlobId, note: &FileInfo) -> LoadState {
        let folder = self.large_folder(shard_of_blob(id)).ok().flatten();
        let file = folder.and_then(|folder| folder.handle.info(&id.to_string()).ok());
        let expected = pending.read(&format!("{id}{EXPECTED_SUFFIX}"), MAX_EXPECTED_BYTES);
        LoadState {
            id,
            written: file.map_or(0, |file| file.len),
            expected: expected.ok().flatten().and_then(|it| str::from_utf8(&it).ok()?.parse().ok()),
            active_at: file.map_or(note.modified, |file| file.modified.max(note.modified)),
        }
    }

    /// Takes the files that have a note out of `files`, which must have been listed first.
    pub(in crate::host::store) fn spare_pending(&self, files: &mut Vec<String>) {
        let list = || self.pending()?.map_or(Ok(Vec::new()), |pending| pending.names(MAX_NAMES));
        if files.iter().any(|name| BlobId::parse(name).is_some()) {
            let notes = list().map(HashSet::<String>::from_iter);
            files.retain(|name| notes.as_ref().is_ok_and(|notes| !notes.contains(name)));
        }
    }

    /// A power cut may have kept a file, but lost both its note and its record.
    pub(super) fn check_blobs_once_a_boot(&self) -> Result<()> {
        let (pending, checked) =
            (self.folder.child(PENDING)?, format!("{CHECKED_PREFIX}{:016x}", *BOOT));
        if pending.handle.info(&checked).is_ok() {
            return Ok(());
        }
        self.discard_strays()?;
        let earlier = pending.names(MAX_NAMES)?;
        let mut earlier = earlier.iter().filter(|name| name.starts_with(CHECKED_PREFIX));
        earlier.try_for_each(|name| pending.remove(name))?;
        pending.create(&checked, b"", FileRole::Data).map(drop)
    }

    /// Discards every blob that has neither a record nor a note.
    pub(in crate::host::store) fn discard_strays(&self) -> Result<()> {
        for index in 0..SHARDS {
            let files = self.large_files(index);
            // Windows moves a file aside that it cannot delete yet.
            for folder in self.large_folder(index)?.iter() {
                files.iter().for_each(|name| folder.remove_if_abandoned(name));
            }
            let ids: Vec<_> = files.iter().filter_map(|name| BlobId::parse(name)).collect();
            let discard = |writer: &Writer<'_>| {
                let blobs = writer.shard.heads().filter_map(|(_, head)| head.blob);
                let named: HashSet<_> = blobs.map(|blob| blob.id).collect();
                ids.iter().filter(|id| !named.contains(id)).for_each(|id| self.discard_blob(*id));
                Ok(())
            };
            if !ids.is_empty() {
                self.edit(index, IfEmpty::Create, Timestamp::ZERO, discard)?;
            }
        }
        Ok(())
    }
}
