//! A blob's file that stays in place for as long as this lives.

use std::fs::File;
use std::path::PathBuf;
use std::sync::Arc;

use super::pending::shard_of_blob;
use crate::Result;
use crate::base::clock::Timestamp;
use crate::base::log;
use crate::base::process::Origin;
use crate::base::sys::OpenMode;
use crate::host::flock;
use crate::host::store::record::Name;
use crate::host::store::shard::shard_of;
use crate::host::store::shards::Shards;
use crate::host::store::writer::{IfEmpty, Writer};
use crate::parts::blob::BlobFile;

#[derive(Debug)]
pub(crate) struct HeldFile {
    pub(crate) blob: BlobFile,
    pub(crate) path: PathBuf,
    pub(crate) file: File,
    shards: Arc<Shards>,
    origin: Origin,
}

impl HeldFile {
    pub(super) fn open(shards: Arc<Shards>, blob: BlobFile) -> Result<Option<Self>> {
        let name = blob.id.to_string();
        let Some(folder) = shards.large_folder(shard_of_blob(blob.id))? else { return Ok(None) };
        let Some((file, info)) = folder.open(&name, OpenMode::Read)? else { return Ok(None) };
        if !flock::try_shared(&file).map_err(folder.failed("lock", &name))? {
            return Ok(None);
        }
        let path = folder.path.join(&name);
        let held = Self { blob, path, file, shards, origin: Origin::here() };
        // It may have been deleted between the opening and the lock.
        Ok((info.len == blob.len && folder.holds(&name, info.id)).then_some(held))
    }

    /// Evicts the record that names this file, if there still is one.
    pub(crate) fn evict(&self) {
        let Ok(Some(shard)) = self.shards.shard(shard_of_blob(self.blob.id)).1 else { return };
        let records = shard.index().iter().map(|word| shard.through(word, |at| shard.record(at)));
        let ours = records.flatten().flatten().find(|(_, it)| it.head.blob == Some(self.blob));
        ours.into_iter().for_each(|(name, _)| self.shards.evict_blob(&name, self.blob));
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
        // A forked child shares the lock with its parent.
        if self.origin.is_here() {
            flock::unlock(&self.file);
            self.shards.release_blob(self.blob.id);
        }
    }
}
