//! What a blob's loader writes to.

use std::fmt;
use std::io::{self, Seek, SeekFrom, Write};
use std::path::Path;
use std::sync::Arc;

use super::draft::Draft;
use super::reader::Blob;
use crate::base::log;
use crate::cache::api::guard::LoadGuard;
use crate::cache::model::entry::Source;
use crate::{Answer, Entry, Error, Result};

/// How far the load of a blob has got. See [`BlobCache::on_progress`](crate::BlobCache::on_progress).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Progress {
    /// The length of the file so far. It starts again if another loader takes over.
    pub written: u64,
    /// What the loader gave to [`BlobWriter::expect_len`].
    pub expected: Option<u64>,
}

pub(super) type OnProgress = Option<Arc<dyn Fn(Progress) + Send + Sync>>;

/// The file that a blob's loader fills, and the right to load that blob.
///
/// Like a [`File`](std::fs::File), it has no buffer. After a write has failed, the load fails even
/// if the loader goes on. Dropping the writer deletes the file, and hands the key to one waiter.
#[must_use = "dropping the writer gives up the load"]
pub struct BlobWriter {
    /// Dropped first, so that the waiter who takes over finds the room free.
    pub(super) draft: Draft,
    pub(super) guard: LoadGuard<Blob>,
    pub(super) on_progress: OnProgress,
    pub(super) written: u64,
}

impl BlobWriter {
    /// The entry that is being loaded, for its previous blob, validator, tags and lifetime.
    ///
    /// To keep the previous blob, call [`Entry::not_modified`], and write nothing.
    pub fn entry(&mut self) -> &mut Entry<Blob> {
        self.guard.entry()
    }

    /// Says how long the blob will be, for progress bars. It also keeps a blob that is too large
    /// for the cache, or for the disk, from evicting others on its way. Nothing checks the length.
    pub fn expect_len(&mut self, len: u64) -> &mut Self {
        if let Err(error) = self.draft.file.expect_len(len) {
            log::warn!("cannot tell waiters a blob's length: {error}");
        }
        self.report_progress();
        self
    }

    /// The path of the file, for another program to write to or replace. That program must have
    /// finished when the loader returns, which is when the cache makes room for what it wrote.
    pub fn path(&mut self) -> &Path {
        self.draft.share_path()
    }

    /// Makes the finished file at `path` the blob, in place of anything written so far. The file is
    /// moved, or if it cannot simply be moved, it is copied and then deleted. A blob's own file is
    /// only copied.
    ///
    /// # Errors
    /// Fails if `path` is not a regular file, or cannot be read or deleted.
    pub fn take_file(&mut self, path: impl AsRef<Path>) -> io::Result<()> {
        self.draft.take_file(path.as_ref())?;
        self.written = self.draft.file.position();
        self.report_progress();
        Ok(())
    }

    /// Ends a load that [`BlobCache::begin_load`](crate::BlobCache::begin_load) began, as
    /// [`LoadGuard::commit`] does.
    ///
    /// # Errors
    /// Fails if the file could not be written or flushed, or a tag or the validator is past its limit.
    pub fn commit(mut self) -> Result<Blob> {
        let blob = self.finish()?;
        self.guard.commit(blob)
    }

    /// Ends it as [`LoadGuard::fail`] does.
    pub fn fail(self) -> Option<Answer<Blob>> {
        self.into_guard().fail()
    }

    /// Deletes the file.
    pub(crate) fn into_guard(self) -> LoadGuard<Blob> {
        self.guard
    }

    pub(super) fn finish(&mut self) -> Result<Blob> {
        let entry = self.guard.entry();
        if entry.source != Source::Unmodified || !self.draft.is_untouched() {
            return self.draft.finish();
        }
        let missing = || Error::invalid("the loader called not_modified, but has no previous blob");
        entry.previous().cloned().ok_or_else(missing)
    }

    fn report_progress(&self) {
        let progress = Progress { written: self.written, expected: self.draft.file.expected };
        self.on_progress.iter().for_each(|report| report(progress));
    }
}

impl Write for BlobWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let count = self.draft.write(bytes)?;
        self.written = self.written.max(self.draft.file.position());
        self.report_progress();
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Seek for BlobWriter {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        Ok(self.draft.file.seek(to)?)
    }
}

impl fmt::Debug for BlobWriter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BlobWriter").field("written", &self.written).finish_non_exhaustive()
    }
}
