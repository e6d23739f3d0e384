//! A blob's file that stays in place for as long as this lives.

use std::fs::File;
use std::path::PathBuf;
use std::sync::Arc;

use super::pending::shard_of_blob;
use crate::Result;
use crate::base::clock::Timestamp;
use crate::base::log;
use crate::base::sys::{self, OpenMode};
use crate::host::flock;
use crate::host::store::record::Name;
use crate::host::store::shard::shard_of;
use crate::host::store::shards::Shards;
use crate::host::store::writer::{IfEmpty, Writer};
use crate::parts::blob::{BlobFile, BlobId};

#[derive(Debug)]
pub(crate) struct HeldFile {
    pub(crate) blob: BlobFile,
    pub(crate) path: PathBuf,
    pub(crate) file: File,
    forks: u64,
    /// Dropped after the file is closed.
    release: Release,
}

#[derive(Debug)]
struct Release(Arc<Shards>, BlobId);

impl Drop for Release {
    fn drop(&mut self) {
        self.0.release_blob(self.1);
    }
}

impl HeldFile {
    pub(super) fn open(shards: Arc<Shards>, blob: BlobFile) -> Result<Option<Self>> {
        let (name, forks) = (blob.id.to_string(), sys::forks_on_either_side());
        let Some(folder) = shards.large_folder(shard_of_blob(blob.id))? else { return Ok(None) };
        let Some((file, info)) = folder.open(&name, OpenMode::Read)? else { return Ok(None) };
        if !flock::try_shared(&file).map_err(folder.failed("lock", &name))? {
            return Ok(None);
        }
        let path = folder.path.join(&name);
        let held = Self { blob, path, file, forks, release: Release(shards, blob.id) };
        // It may have been deleted between the opening and the lock.
        Ok((info.len == blob.len && folder.holds(&name, info.id)).then_some(held))
    }

    /// Evicts the record that names this file, if there still is one.
    pub(crate) fn evict(&self) {
        let shards = &self.release.0;
        let Ok(Some(shard)) = shards.shard(shard_of_blob(self.blob.id)).1 else { return };
        let records = shard.index().iter().map(|word| shard.through(word, |at| shard.record(at)));
        let ours = records.flatten().flatten().find(|(_, it)| it.head.blob == Some(self.blob));
        ours.into_iter().for_each(|(name, _)| shards.evict_blob(&name, self.blob));
    }
}

impl Shards {
    /// Evicts the record called `name`, if it still has `blob`.
    pub(super) fn evict_blob(&self, name: &Name<'_>, blob: BlobFile) {
        let evict = |writer: &Writer<'_>| {
            let found =
                writer.find(name).find(|it| it.head.is_some_and(|it| it.blob == Some(blob)));
            found.map_or(Ok(()), |found| writer.remove_found(&found))
        };
        if let Err(error) = self.edit(shard_of(name), IfEmpty::Skip, Timestamp::ZERO, evict) {
            log::warn!("cannot evict a blob: {error}");
        }
    }
}

impl Drop for HeldFile {
    fn drop(&mut self) {
        // A parent and its forked child share the lock, which then lasts until both have closed it.
        if self.forks == sys::forks_on_either_side() {
            flock::unlock(&self.file);
        }
    }
}
