//! What a shard evicts: S3-FIFO (Yang and others, SOSP 2023), with both queues in its one log.
//!
//! A new record is on probation for one lap of the log. If it is not read by then, it is evicted,
//! and its slot stays as a ghost, as in Segcache. So a scan displaces only itself. A record that was
//! read joins the main queue, as does one that finds its ghost. The main queue is a CLOCK whose
//! hand turns only while it has more than its share. Until then, its records are just moved on.

use std::sync::atomic::AtomicU64;

use super::record::{Kind, Name};
use super::shard::{Field, Shard};
use super::slot::{Slot, Standing};
use crate::base::circle::WORD_BYTES;

/// One in this many bytes is for records on probation. A smaller share would hit a little more
/// often, but each new record moves up to this many old ones.
const PROBATION_SHARE: u64 = 8;

/// A lap in which a record was read earns it this many turns of the hand, up to the most.
const CREDIT_PER_READ: u8 = 2;
const MAX_CREDIT: u8 = 7;

/// Which live records may be evicted.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Evict {
    Nothing,
    /// Those on probation that were not read.
    Probationary,
    /// Also those of the main queue that have no credit left.
    Cold,
    Anything,
}

impl Evict {
    /// What is due in these shards, taken together, apart from `spared` bytes on probation.
    pub(super) fn in_turn<'a>(shards: impl IntoIterator<Item = &'a Shard>, spared: u64) -> Self {
        let (mut live, mut main) = (0_u64, 0_u64);
        for shard in shards {
            let packed = (shard.words_in(Field::LiveWords) * WORD_BYTES) as u64;
            live = live.saturating_add(packed).saturating_add(shard.get(Field::LargeBytes));
            main = main.saturating_add(shard.get(Field::MainBytes));
        }
        if live.saturating_sub(main).saturating_sub(spared) < live / PROBATION_SHARE {
            Self::Cold
        } else {
            Self::Probationary
        }
    }

    /// The slot of a record that has come to the log's tail, or `None` if it is to be evicted.
    pub(super) fn pass(self, slot: Slot) -> Option<Slot> {
        let credit = match (self, slot.standing(), slot.is_used()) {
            (Self::Nothing, ..) => return Some(slot),
            (Self::Anything, ..) => return None,
            (_, Standing::Main { credit }, true) => MAX_CREDIT.min(credit + CREDIT_PER_READ),
            (Self::Probationary, Standing::Main { credit }, false) => credit,
            (Self::Cold, Standing::Main { credit }, false) => credit.checked_sub(1)?,
            (.., is_used) => is_used.then_some(1)?,
        };
        Some(slot.unused().with_standing(Standing::Main { credit }))
    }
}

impl Shard {
    /// What takes the slot of an evicted record.
    pub(super) fn ghost_of(&self, evicted: Slot) -> Slot {
        self.set(Field::Evictions, self.get(Field::Evictions).wrapping_add(1));
        evicted.into_ghost(self.get(Field::Evictions) as u32)
    }

    /// The free slot and the standing of a record that the shard does not have.
    pub(super) fn admit_new(&self, name: &Name<'_>) -> (Option<&AtomicU64>, Standing) {
        let ghost = self.ghost(name);
        let is_recent = |word| {
            let (ghost, records) = (Slot::load(word), self.words_in(Field::Records));
            !ghost.was_in_main_queue() && (self.age_of_ghost(ghost) as usize) < records
        };
        let standing = match name.kind {
            Kind::Entry if ghost.is_some_and(is_recent) => Standing::Main { credit: 1 },
            Kind::Entry => Standing::Probation,
            // A marker must outlast the entries before it, or making room for its own would evict it.
            _ => Standing::Main { credit: CREDIT_PER_READ + 1 },
        };
        (ghost.or_else(|| self.free_slot(name)), standing)
    }
}
