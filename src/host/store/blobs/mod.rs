//! Blobs: files of any size that belong to records, and that their readers can hold on to.

mod held;
mod load;
mod pending;

use std::ops::ControlFlow;
use std::sync::Arc;

pub(crate) use held::HeldFile;
pub(crate) use load::NewFile;
pub(crate) use pending::LoadState;

use super::files::Files;
use super::record::{Kind, Name};
use super::shard::Use;
use crate::Result;
use crate::parts::backend::Found;
use crate::parts::blob::BlobFile;
use crate::parts::browse::Browse;

/// The blobs of the one cache that a store was made for.
#[derive(Clone, Debug)]
pub(crate) struct BlobStore(Arc<Files>);

fn name_of(key: &str) -> Name<'_> {
    Name::new(Kind::Entry, key.as_bytes())
}

impl BlobStore {
    pub(super) fn open(files: Arc<Files>) -> Result<Self> {
        // A full disk must not keep a process from reading.
        files.folder.current()?.check_blobs_once_a_boot().ok();
        Ok(Self(files))
    }

    /// `previous_len` is that of the key's present blob, if the caller holds it.
    pub(crate) fn create(&self, key: &str, previous_len: Option<u64>) -> Result<NewFile> {
        let name = name_of(key).into_owned();
        self.0.folder.run(|shards| NewFile::create(&self.0, shards, name.clone(), previous_len))
    }

    #[cfg(feature = "cli")]
    pub(crate) fn limit(&self) -> u64 {
        self.0.folder.borrow().limit()
    }

    /// `None` if the file is gone, or has another length.
    pub(crate) fn hold(&self, blob: BlobFile) -> Result<Option<HeldFile>> {
        HeldFile::open(self.0.folder.last_opened(), blob)
    }

    /// The file that the record of `key` names at this moment.
    pub(crate) fn file_of(&self, key: &str) -> Option<BlobFile> {
        self.0.folder.borrow().read(&name_of(key), Use::Uncounted).ok()??.head.blob
    }

    /// Evicts each entry in whose key and value `doomed` finds a blob, if it still has that.
    pub(crate) fn evict_where(&self, doomed: impl Fn(&str, Vec<u8>) -> Option<BlobFile>) {
        let shards = self.0.folder.last_opened();
        let mut visit = |key: &str, found: Found| {
            if let Some(blob) = found.ok().flatten().and_then(|value| doomed(key, value)) {
                shards.evict_blob(&name_of(key), blob);
            }
            ControlFlow::Continue(())
        };
        shards.scan(&mut visit).ok();
    }

    /// Deletes the files that dead loaders and holders have left.
    pub(crate) fn sweep(&self) {
        self.0.folder.borrow().sweep_blobs();
    }

    /// The load of `key` that wrote last.
    pub(crate) fn load_of(&self, key: &str) -> Option<LoadState> {
        let (loads, hash) = (self.0.folder.borrow().sweep_blobs().loads, name_of(key).hash);
        loads.into_iter().filter(|load| load.id.key_hash == hash).max_by_key(|load| load.active_at)
    }
}
