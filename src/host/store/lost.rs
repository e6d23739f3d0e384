//! What a store does when a mapping is lost, because its file was truncated or its disk is full.

use std::io;

use super::shard::Shard;
use super::shards::{Shards, file_name};
use crate::base::log;
use crate::{Error, Result};

impl Shards {
    /// It counts as a full disk, since making room is the only remedy that a writer has.
    #[cold]
    pub(super) fn lost(&self, name: &str) -> Error {
        let why = "it was truncated, or its disk is full";
        self.folder.failed("use", name)(io::Error::new(io::ErrorKind::StorageFull, why))
    }

    /// Drops a shard that was lost in mid-change, and that may still hold what the change outdated.
    ///
    /// On a full copy-on-write disk, even eviction needs room. This does not, so it is also how a
    /// store that has filled such a disk gets going again.
    #[cold]
    pub(super) fn give_up(&self, index: usize, shard: &Shard) -> Result<()> {
        let name = file_name(index, shard.id);
        log::warn!("dropping the entries of one shard: {}", self.lost(&name));
        self.folder.revoke_mappings(&name)?;
        self.discard(index, (shard.id, None)).inspect_err(|_| {
            self.large_files(index).iter().for_each(|name| self.discard_file(index, name));
        })
    }
}
