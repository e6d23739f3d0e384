//! An open store: reads that honour expiry, and writes that keep to the limit.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use super::record::{Head, Name};
use super::shard::{Damage, PAGE_BYTES, Use, shard_of};
use super::shards::{Shards, Shared};
use super::writer::{IfEmpty, NewRecord, Stop, Writer};
use super::{migrate, quota};
use crate::base::clock::Clock;
use crate::base::limits::{MAX_VALUE_BYTES, check_size};
use crate::base::sys::shares;
use crate::host::folder::Folder;
use crate::host::part_folder::{Contents, PartFolder};
use crate::parts::backend::{Found, Put};
use crate::{Directory, Error, Result};

/// How often a store that is in use checks on its folder, where a call does not do so anyway.
const UPKEEP_MILLIS: u64 = 250;

/// More than the head of any record.
const HEAD_BYTES: usize = 64;

impl Contents for Shards {
    fn open(folder: Folder) -> Result<Self> {
        migrate::open(folder)
    }

    fn adopt_settings(&self, directory: &Directory) {
        quota::copy_limit(directory, self);
    }

    fn is_current(&self) -> bool {
        Self::is_current(self)
    }
}

#[derive(Debug)]
pub(super) struct Files {
    pub(super) folder: PartFolder<Shards>,
    /// The limit that this handle gives to a table that has none, as after a wipe.
    pub(super) max_bytes: Option<u64>,
    pub(super) fill_wait: Duration,
    pub(super) clock: Clock,
    pub(super) upkept_at: AtomicU64,
}

impl Files {
    /// Reads with no system call. A wipe that no other process has noticed shows only at upkeep.
    #[inline]
    pub(super) fn get_quickly(&self, name: &Name<'_>) -> Found {
        let (shards, now) = (self.folder.borrow(), Clock::System.at_latest());
        // The subtraction wraps, so a clock that went back asks for upkeep too.
        let is_due = now.0.wrapping_sub(self.upkept_at.load(Relaxed)) >= UPKEEP_MILLIS;
        if is_due || shards.get(Shared::Abandoned) != 0 || shards.is_lost() {
            let shards = self.upkeep()?;
            self.upkept_at.store(now.0, Relaxed);
            return self.get(&shards, name);
        }
        self.get(&shards, name)
    }

    #[cold]
    pub(super) fn upkeep(&self) -> Result<Arc<Shards>> {
        self.folder.current().inspect(|shards| shards.follow_replacements())
    }

    #[inline]
    pub(super) fn get(&self, shards: &Shards, name: &Name<'_>) -> Found {
        let Some(stored) = shards.read(name, Use::Counted)? else { return Ok(None) };
        let head = &stored.head;
        if head.expires_at <= self.clock.at_latest() && head.expires_at <= self.clock.now() {
            return Ok(None);
        }
        if head.sliding.is_some() {
            self.renew(shards, name, head)?;
        }
        shards.value_of(name, stored)
    }

    fn renew(&self, shards: &Shards, name: &Name<'_>, read: &Head) -> Result<()> {
        let now = self.clock.now();
        let Some(end) = read.sliding.map(|it| it.end(now)).filter(|end| read.expires_at < *end)
        else {
            return Ok(());
        };
        shards.edit(shard_of(name), IfEmpty::Skip, now, |writer| {
            writer.renew(name, read, end);
            Ok(())
        })
    }

    pub(super) fn limit(&self, shards: &Shards) -> u64 {
        if self.max_bytes.is_some() && shards.given_limit().is_none() {
            shards.set_limit(self.max_bytes);
        }
        shards.limit()
    }

    /// Gives `write` the locked shard and the record to put there, and then keeps to the limit.
    pub(super) fn put(
        &self,
        shards: &Shards,
        name: &Name<'_>,
        put: &Put<'_>,
        write: impl Fn(&Writer<'_>, &NewRecord<'_>) -> Result<bool, Stop>,
    ) -> Result<bool> {
        let (value, now) = (put.value, self.clock.now());
        check_size("value", value.len(), MAX_VALUE_BYTES)?;
        let (limit, lifetime) = (self.limit(shards), put.expiry.resolve(now)?);
        let needed = (HEAD_BYTES + name.bytes.len() + value.len()).next_multiple_of(PAGE_BYTES);
        let needed = put.blob.map_or(0, |blob| blob.len).max(needed as u64);
        if needed > limit {
            let message = format!("the entry needs {needed} bytes; the store's limit is {limit}");
            return Err(Error::invalid(message));
        }
        if shards.is_large(value.len()) {
            // Here, because no eviction would help.
            shares::check_file_size(value.len() as u64)
                .map_err(shards.folder.failed("write a value in", ""))?;
        }
        let (record, index) = (
            NewRecord { name, value, lifetime, expires_at: lifetime.end(now), blob: put.blob },
            shard_of(name),
        );
        let (size_before, written_before) = (shards.size(index), shards.get(Shared::BytesWritten));
        let is_written = shards.with_disk_space((name, value.len() as u64), now, || {
            shards.edit(index, IfEmpty::Create, now, |writer| write(writer, &record))
        })?;
        shards.shrink(limit, shards.size(index).saturating_sub(size_before), Some(name), now);
        if let Some(limit) = shards.directory_limit() {
            let step = (limit / quota::CHECKS_PER_LIMIT).max(1);
            if written_before / step != shards.get(Shared::BytesWritten) / step {
                quota::keep_to(limit, &self.folder.directory, Some((shards, name, now)));
            }
        }
        Ok(is_written)
    }
}

impl Writer<'_> {
    /// The live value of `name`, without counting a use.
    pub(super) fn present_value(&self, name: &Name<'_>) -> Found {
        let stored = self.shard.read(name, Use::Uncounted);
        let stored = stored.map_err(|Damage| self.shards.damaged(self.index, self.shard.id))?;
        let live = stored.filter(|stored| self.now < stored.head.expires_at);
        live.map_or(Ok(None), |stored| self.shards.value_of(name, stored))
    }
}
