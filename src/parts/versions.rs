//! Release 0.1's table of counters, kept up so that its processes can share a cache with ours.
//!
//! There, a writer changes the store and then adds one to its key's counter, and a hit compares
//! that counter. We add one to both halves of a counter, and compare their difference. So each
//! release notices the other's writes, while ours reach each other only through the change log,
//! which does not confuse keys that share a counter.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use xxhash_rust::xxh3::xxh3_64;

use crate::Target;

pub(crate) const TABLE_COUNTERS: usize = 16_384;

/// The counters before this one hold the header and the two that cover many keys.
const FIRST_KEY_COUNTER: usize = 8;

/// A place in the table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Counter(u16);

impl Counter {
    /// Covers every entry.
    const ALL: Self = Self(1);
    /// Covers every entry that has a tag.
    pub(crate) const TAGS: Self = Self(2);

    pub(crate) fn of_key(key: &str) -> Self {
        let counters = (TABLE_COUNTERS - FIRST_KEY_COUNTER) as u64;
        Self(FIRST_KEY_COUNTER as u16 + (xxh3_64(key.as_bytes()) % counters) as u16)
    }

    pub(crate) fn of(target: Target<'_>) -> Self {
        match target {
            Target::Key(key) => Self::of_key(key),
            Target::Tag(_) => Self::TAGS,
            Target::All => Self::ALL,
        }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct VersionTable<'a>(pub(crate) &'a [AtomicU64; TABLE_COUNTERS]);

impl VersionTable<'_> {
    /// Changes with every write of either release that `counter` covers.
    #[inline]
    pub(crate) fn sum(self, counter: Counter) -> u64 {
        let read = |counter: Counter| self.0[usize::from(counter.0) % TABLE_COUNTERS].load(SeqCst);
        read(Counter::ALL).wrapping_add(read(counter))
    }

    /// Changes only with those of 0.1.
    #[inline]
    pub(crate) fn old_writes(self, counter: Counter) -> u32 {
        let sum = self.sum(counter);
        (sum as u32).wrapping_sub((sum >> u32::BITS) as u32)
    }

    /// Call this after the store has changed.
    pub(crate) fn bump(self, counter: Counter) {
        self.0[usize::from(counter.0)].fetch_add(1 << u32::BITS | 1, SeqCst);
    }
}
