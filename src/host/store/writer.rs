//! Changes to one shard, under its lock.
//!
//! The file may be retired at any moment, by a process that took this one for stuck. So a writer
//! touches only words that no slot points to, and stops as soon as a slot refuses to change.

use std::sync::atomic::Ordering::{Relaxed, Release};
use std::sync::atomic::{AtomicU64, fence};

use super::large::{file_names, whole_size};
use super::lock::Attempt;
use super::record::{Head, LargeValue, Name};
use super::shard::{Field, Geometry, Shard};
use super::shards::{Shards, Shared};
use super::slot::Slot;
use crate::base::atomic::try_update;
use crate::base::clock::Timestamp;
use crate::base::log;
use crate::parts::blob::BlobFile;
use crate::parts::expiry::Lifetime;
use crate::{Error, ErrorKind, Result};

/// How often a change starts over because its shard was given another file.
const MAX_ATTEMPTS: usize = 64;

/// Why a change did not run to its end.
pub(super) enum Stop {
    /// The shard has a new file, in which the change must start over.
    Rebuilt,
    Failed(Error),
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

/// What a change does about a shard that has no file.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum IfEmpty {
    Create,
    /// Return the default result. This needs no free space.
    Skip,
}

/// A record that is about to be written.
#[derive(Clone, Copy)]
pub(super) struct NewRecord<'a> {
    pub(super) name: &'a Name<'a>,
    pub(super) value: &'a [u8],
    pub(super) lifetime: Lifetime,
    pub(super) expires_at: Timestamp,
    pub(super) blob: Option<BlobFile>,
}

impl Shards {
    /// Runs `change` under the lock of shard `index`. It must be safe to run again.
    pub(super) fn edit<T: Default>(
        &self,
        index: usize,
        if_empty: IfEmpty,
        now: Timestamp,
        mut change: impl FnMut(&Writer<'_>) -> Result<T, Stop>,
    ) -> Result<T> {
        for _ in 0..MAX_ATTEMPTS {
            let shard = match self.shard(index) {
                (_, Ok(Some(shard))) => shard,
                (_, Ok(None)) if if_empty == IfEmpty::Skip => return Ok(T::default()),
                (id, Ok(None)) => {
                    self.rebuild(index, (id, None), Geometry::new(1, 16), |_| true)?;
                    continue;
                }
                (id, Err(error)) if error.kind() == ErrorKind::Damaged => {
                    log::warn!("dropping the entries of one shard: {error}");
                    self.discard(index, (id, None))?;
                    continue;
                }
                (_, Err(error)) => return Err(error),
            };
            match shard.lock(|| self.file_id(index) == shard.id) {
                Attempt::Locked => {
                    let changed = change(&Writer { shards: self, index, shard: &shard, now });
                    match changed {
                        _ if shard.is_lost() => self.give_up(index, &shard)?,
                        Ok(result) => return Ok(result),
                        Err(Stop::Failed(error)) => return Err(error),
                        Err(Stop::Rebuilt) => {}
                    }
                }
                Attempt::Replaced => {}
                Attempt::Stuck => {
                    log::info!("a writer in {} is dead or stopped", self.folder.path.display());
                    self.mend(index, &shard)?;
                }
            }
        }
        let message = format!("a shard in {} keeps being replaced", self.folder.path.display());
        Err(Error::new(ErrorKind::Timeout, message))
    }

    /// Replaces a file that cannot stay in service. With no room for a copy, its records are lost.
    pub(super) fn mend(&self, index: usize, shard: &Shard) -> Result<()> {
        let old = (shard.id, Some(shard));
        self.rebuild(index, old, shard.geometry, |_| true).or_else(|error| {
            if !is_disk_full(&error) {
                return Err(error);
            }
            log::warn!("dropping the entries of one shard: {error}");
            self.discard(index, old)
        })
    }
}

pub(super) fn is_disk_full(error: &Error) -> bool {
    use std::io::ErrorKind::{FileTooLarge, QuotaExceeded, StorageFull};
    let cause = error.downcast_ref::<std::io::Error>();
    cause.is_some_and(|cause| matches!(cause.kind(), StorageFull | QuotaExceeded | FileTooLarge))
}

/// A locked shard.
pub(super) struct Writer<'a> {
    pub(super) shards: &'a Shards,
    pub(super) index: usize,
    pub(super) shard: &'a Shard,
    pub(super) now: Timestamp,
}

/// A slot, and the record that it points to unless that is damaged.
pub(super) struct Located<'a> {
    pub(super) word: &'a AtomicU64,
    pub(super) at: usize,
    pub(super) head: Option<Head>,
}

impl<'a> Writer<'a> {
    /// A damaged record whose slot fits `name` counts as its record, so that a write heals it.
    /// There are several only after a power cut, which kept some pages of an index and lost others.
    pub(super) fn find(&self, name: &Name<'_>) -> impl Iterator<Item = Located<'a>> {
        let log = self.shard.log();
        self.shard.slots_for(name).filter_map(move |word| {
            let at = Some(Slot::load(word)).filter(|slot| slot.may_be(name))?.place()?;
            let head = Head::live_at(log, at).filter(|head| head.has_name(log, at, name));
            (head.is_some() || self.shard.record(at).is_err()).then_some(Located { word, at, head })
        })
    }

    /// The one step that makes a change visible.
    pub(super) fn commit(&self, word: &AtomicU64, slot: Slot) -> Result<(), Stop> {
        let unless_frozen = |old| (old & Slot::FROZEN == 0).then_some(slot.0);
        if !try_update(word, unless_frozen) {
            return Err(self.mend());
        }
        // A reader that sees the old record being wiped must also see that the slot has changed.
        fence(Release);
        Ok(())
    }

    pub(super) fn remove(&self, name: &Name<'_>) -> Result<(), Stop> {
        while let Some(found) = self.find(name).next() {
            self.remove_found(&found)?;
        }
        Ok(())
    }

    pub(super) fn remove_found(&self, found: &Located<'_>) -> Result<(), Stop> {
        self.vacate(found, Slot::EMPTY)
    }

    /// Removes a record, and leaves `free` in its slot.
    pub(super) fn vacate(&self, found: &Located<'_>, free: Slot) -> Result<(), Stop> {
        let slot = Slot::load(found.word);
        self.commit(found.word, free)?;
        self.erase(found, slot, None);
        Ok(())
    }

    /// Call this only once no slot points to the record. `kept` is the blob of its successor.
    fn erase(&self, found: &Located<'_>, slot: Slot, kept: Option<BlobFile>) {
        if let Some(head) = &found.head {
            head.erase(self.shard.log(), found.at);
            self.shard.count_out(head, slot);
            self.discard_files(head, kept);
        }
    }

    fn discard_files(&self, head: &Head, kept: Option<BlobFile>) {
        let head = Head { blob: head.blob.filter(|blob| Some(*blob) != kept), ..*head };
        file_names(&head).for_each(|name| self.shards.discard_file(self.index, &name));
    }

    /// The head that `record` will get, apart from its checksums.
    pub(super) fn draft(&self, record: &NewRecord<'_>) -> Head {
        Head {
            kind: record.name.kind,
            name_len: record.name.bytes.len(),
            value_len: record.value.len(),
            stamp: 0,
            expires_at: record.expires_at,
            sliding: record.lifetime.sliding.map(|_| record.lifetime),
            large: self
                .shards
                .is_large(record.value.len())
                .then_some(LargeValue { id: 0, checksum: 0 }),
            blob: record.blob,
            checksum: 0,
        }
    }

    /// Appends `record`, for which the log has room, and points `word` to it.
    pub(super) fn append(
        &self,
        record: &NewRecord<'_>,
        mut head: Head,
        (word, slot): (&AtomicU64, Slot),
        old: Option<&Located<'_>>,
    ) -> Result<(), Stop> {
        let packed = if head.large.is_some() { &[] } else { record.value };
        if head.large.is_some() {
            head.large = Some(self.shards.write_large(self.index, self.shard, record.value)?);
        }
        (head.stamp, head.checksum) = (self.stamp(&head), head.checksum_of(record.name, packed));
        let at = self.advance_head(head.words());
        head.write(self.shard.log(), at, record.name, packed);
        let adopted = head.blob.map_or(Ok(()), |blob| self.shards.adopt_blob(blob.id));
        let committed =
            adopted.map_err(Stop::Failed).and_then(|()| self.commit(word, slot.moved_to(at)));
        committed.inspect_err(|_| self.discard_files(&head, old.and_then(|old| old.head?.blob)))?;
        self.shard.count_in(&head, slot);
        old.into_iter().for_each(|old| self.erase(old, slot, head.blob));
        Ok(())
    }

    /// Adds the record's size to the count of bytes written, and returns the new count.
    pub(super) fn stamp(&self, head: &Head) -> u64 {
        let bytes = whole_size(head);
        self.shards.shared(Shared::BytesWritten).fetch_add(bytes, Relaxed).wrapping_add(bytes)
    }

    /// Returns the place of the `words` that it takes from the free part of the log.
    pub(super) fn advance_head(&self, words: usize) -> usize {
        let head = self.shard.get(Field::Head);
        self.shard.set(Field::Head, head.wrapping_add(words as u64));
        self.shard.log().place_of(head)
    }

    /// Moves a sliding expiry on, unless the record has been replaced or has expired since `read`.
    pub(super) fn renew(&self, name: &Name<'_>, read: &Head, expires_at: Timestamp) {
        if let Some(Located { at, head: Some(head), .. }) = self.find(name).next()
            && head.checksum == read.checksum
            && self.now < head.expires_at
            && head.expires_at < expires_at
        {
            Head::set_expiry(self.shard.log(), at, expires_at);
        }
    }

    /// The file makes no sense, which unless it has been retired means damage. A copy of what the
    /// index names is consistent again.
    pub(super) fn mend(&self) -> Stop {
        if !self.shard.is_in_service() {
            return Stop::Rebuilt;
        }
        log::warn!("rebuilding a shard: {}", self.shards.damaged(self.index, self.shard.id));
        self.shards.mend(self.index, self.shard).map_or_else(Stop::Failed, |()| Stop::Rebuilt)
    }
}

impl Drop for Writer<'_> {
    fn drop(&mut self) {
        if self.shards.file_id(self.index) == self.shard.id {
            self.shards.note_size(self.index, Some(self.shard));
        }
        self.shard.unlock();
    }
}
