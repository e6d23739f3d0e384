//! How much disk a store uses, shared by its processes so that short-lived ones keep the limit.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::Result;
use crate::base::sys::Counters;
use crate::host::folder::Folder;
use crate::host::table::{TableFile, open_table};

pub(super) const BLOCK_BYTES: u64 = 4096;
pub(super) const SHARDS: usize = 256;

const ODOMETER: usize = 1;
const SWEEP_CURSOR: usize = 2;
const FILES_CREATED: usize = 3;
const FIRST_SHARD: usize = 256;

/// What a file of `len` bytes counts for.
pub(super) fn footprint(len: u64) -> u64 {
    len.div_ceil(BLOCK_BYTES).max(1).saturating_mul(BLOCK_BYTES)
}

#[derive(Debug)]
pub(super) struct Usage {
    counters: Counters<{ FIRST_SHARD + SHARDS }>,
    pub(super) file: TableFile,
}

impl Usage {
    pub(super) fn open(folder: &Folder) -> Result<Self> {
        let (counters, file) = open_table(folder, "usage", *b"HCUSAGE", 0)?;
        Ok(Self { counters, file })
    }

    fn counter(&self, index: usize) -> &AtomicU64 {
        &self.counters.get()[index]
    }

    pub(super) fn total(&self) -> u64 {
        (0..=u8::MAX).map(|shard| self.of(shard)).fold(0, u64::saturating_add)
    }

    pub(super) fn of(&self, shard: u8) -> u64 {
        self.counter(FIRST_SHARD + usize::from(shard)).load(Relaxed)
    }

    /// Call this only under the shard's lock.
    pub(super) fn set(&self, shard: u8, bytes: u64) {
        self.counter(FIRST_SHARD + usize::from(shard)).store(bytes, Relaxed);
    }

    /// Counts all bytes ever added. It dates each use of an entry without a clock, and stands
    /// still while nothing competes for room.
    pub(super) fn odometer(&self) -> u64 {
        self.counter(ODOMETER).load(Relaxed)
    }

    pub(super) fn advance_odometer(&self, bytes: u64) {
        self.counter(ODOMETER).fetch_add(bytes, Relaxed);
    }

    /// How many bytes were added since `used_at`. Entries from before a lost table seem oldest.
    pub(super) fn age(&self, used_at: u64) -> u64 {
        self.odometer().wrapping_sub(used_at)
    }

    pub(super) fn next_shard_to_sweep(&self) -> u8 {
        self.counter(SWEEP_CURSOR).fetch_add(1, Relaxed) as u8
    }

    /// Counts a new file, and returns how many there have been.
    pub(super) fn count_file(&self) -> u64 {
        self.counter(FILES_CREATED).fetch_add(1, Relaxed).wrapping_add(1)
    }
}
