//! A word of a shard's index.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use super::record::Name;

/// From the top: 24 bits of a name's hash, two flags, four bits for the standing, and the record's
/// place plus one.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Slot(pub(crate) u64);

/// Where eviction has got to with a record.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Standing {
    Probation,
    Main {
        credit: u8,
    },
    /// It was evicted. The slot is free, and in place of a place, says when that was.
    Ghost,
}

const TAG_SHIFT: u32 = 40;
const STANDING_SHIFT: u32 = 34;
const PLACE: u64 = (1 << STANDING_SHIFT) - 1;
const GHOST: u64 = 15 << STANDING_SHIFT;
/// In a ghost, above its 32 bits of time.
const WAS_IN_MAIN_QUEUE: u64 = 1 << 32;

impl Slot {
    pub(crate) const EMPTY: Self = Self(0);
    /// The record was read since eviction last passed it.
    pub(crate) const USED: u64 = 1 << 39;
    /// The shard is being replaced, and this slot will never change again.
    pub(crate) const FROZEN: u64 = 1 << 38;
    /// The most words that a log can have.
    pub(crate) const MAX_PLACES: u64 = PLACE;

    #[inline]
    pub(crate) fn load(word: &AtomicU64) -> Self {
        Self(word.load(SeqCst))
    }

    /// It has no place yet.
    pub(crate) fn new(name: &Name<'_>, standing: Standing) -> Self {
        Self(Self::tag_of(name) << TAG_SHIFT).with_standing(standing)
    }

    pub(crate) fn moved_to(self, at: usize) -> Self {
        Self(self.0 & !(PLACE | Self::FROZEN) | (at as u64 + 1))
    }

    #[inline]
    fn tag_of(name: &Name<'_>) -> u64 {
        (name.hash >> 8 ^ name.kind as u64) & 0xff_ffff
    }

    #[inline]
    pub(crate) fn may_be(self, name: &Name<'_>) -> bool {
        self.0 >> TAG_SHIFT == Self::tag_of(name)
    }

    #[inline]
    pub(crate) fn place(self) -> Option<usize> {
        let place = (self.0 & GHOST != GHOST).then_some(self.0 & PLACE)?;
        usize::try_from(place).ok()?.checked_sub(1)
    }

    #[inline]
    pub(crate) fn is_used(self) -> bool {
        self.0 & Self::USED != 0
    }

    pub(crate) fn unused(self) -> Self {
        Self(self.0 & !Self::USED)
    }

    #[inline]
    pub(crate) fn standing(self) -> Standing {
        match (self.0 & GHOST) >> STANDING_SHIFT {
            0 => Standing::Probation,
            15 => Standing::Ghost,
            code => Standing::Main { credit: code as u8 - 1 },
        }
    }

    pub(crate) fn with_standing(self, standing: Standing) -> Self {
        let code = match standing {
            Standing::Probation => 0,
            Standing::Main { credit } => u64::from(credit + 1) << STANDING_SHIFT,
            Standing::Ghost => GHOST,
        };
        Self(self.0 & !GHOST | code)
    }

    /// `evictions` is the shard's count of them.
    pub(crate) fn into_ghost(self, evictions: u32) -> Self {
        let queue = if self.standing() == Standing::Probation { 0 } else { WAS_IN_MAIN_QUEUE };
        Self(self.0 >> TAG_SHIFT << TAG_SHIFT | GHOST | queue | u64::from(evictions))
    }

    pub(crate) fn was_in_main_queue(self) -> bool {
        self.0 & WAS_IN_MAIN_QUEUE != 0
    }
}
