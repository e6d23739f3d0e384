//! What became of recent keys, from which a miss gets its reason.
//!
//! The table has three tiers. The first takes every key, and each of the others one in 32 of those
//! before it, chosen by hash, so they reach much further back. A key that has been forgotten is
//! given the reason of the last such key that a further tier knew. So the counts are exact for a few
//! thousand keys, and an estimate for a few million.
//!
//! Nothing but statistics depends on it, so racing writers may lose each other's words.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::change_log::NameHash;
use crate::base::clock::Timestamp;

pub(crate) const RECENT_WORDS: usize = 8192;

/// The header is as long as a set. From its word 2 on, it has each further tier's last reason.
const WAYS: usize = 8;
const FIRST_ESTIMATE: usize = 1;
const TIERS: usize = 3;
const SAMPLE_BITS: usize = 5;

/// From the top, a word has 20 bits of the hash, two of the fate, eight of the epoch, and when the
/// value expires, in steps of 8 ms.
const FINGERPRINT_SHIFT: u32 = 44;
const FATE_SHIFT: u32 = 42;
const EPOCH_SHIFT: u32 = 34;
const TIME_MASK: u64 = (1 << EPOCH_SHIFT) - 1;
const STEP_MILLIS: u64 = 8;

/// Why a call found no fresh value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "`MissReasons` has a field for each")]
pub enum MissReason {
    New,
    Expired,
    Evicted,
    Invalidated,
    OtherVersion,
    NotStored,
    Unknown,
}

impl MissReason {
    /// In the order of their numbers.
    pub const ALL: [Self; 7] = {
        use MissReason::*;
        [New, Expired, Evicted, Invalidated, OtherVersion, NotStored, Unknown]
    };

    /// As the metrics and JSON spell it.
    #[cfg(any(feature = "cli", feature = "metrics"))]
    pub fn name(self) -> &'static str {
        ["new", "expired", "evicted", "invalidated", "other_version", "not_stored", "unknown"]
            [self as usize]
    }
}

/// The last thing that happened to a key.
#[derive(Clone, Copy)]
pub(crate) enum Fate {
    /// `epoch` is a number that each `clear` changes.
    Stored {
        fresh_until: Timestamp,
        epoch: u64,
    },
    Invalidated,
    NotStored,
}

impl Fate {
    #[inline]
    fn encode(self, now: Timestamp) -> u64 {
        match self {
            Self::Stored { fresh_until, epoch } => {
                // The time wraps, so one that is years away is brought nearer.
                let end = (fresh_until.0 / STEP_MILLIS).min(now.0 / STEP_MILLIS + TIME_MASK / 2);
                1 << FATE_SHIFT | u64::from(epoch as u8) << EPOCH_SHIFT | end & TIME_MASK
            }
            Self::Invalidated => 2 << FATE_SHIFT,
            Self::NotStored => 3 << FATE_SHIFT,
        }
    }
}

#[inline]
fn reason_in(word: u64, (epoch, now): (u64, Timestamp)) -> MissReason {
    match word >> FATE_SHIFT & 3 {
        1 if (word >> EPOCH_SHIFT) as u8 != epoch as u8 => MissReason::Invalidated,
        1 if (now.0 / STEP_MILLIS).wrapping_sub(word) & TIME_MASK <= TIME_MASK / 4 => {
            MissReason::Expired
        }
        1 => MissReason::Evicted,
        2 => MissReason::Invalidated,
        _ => MissReason::NotStored,
    }
}

/// At least 64 words.
#[derive(Clone, Copy)]
pub(crate) struct RecentKeys<'a>(pub(crate) &'a [AtomicU64]);

impl<'a> RecentKeys<'a> {
    /// `None` if the tier does not take the key. The first has half of the sets.
    #[inline]
    fn set(self, tier: usize, key: NameHash) -> Option<&'a [AtomicU64; WAYS]> {
        let sets = &self.0.as_chunks().0[1..];
        let quarter = sets.len() / 4;
        let (start, len) =
            if tier == 0 { (0, 2 * quarter) } else { ((tier + 1) * quarter, quarter) };
        let index = ((key.0 >> 10 & 0x3_ffff) as usize * len) >> 18;
        (key.0.trailing_zeros() as usize >= tier * SAMPLE_BITS).then(|| &sets[start + index])
    }

    #[inline]
    fn find(set: &[AtomicU64; WAYS], key: NameHash) -> Option<&AtomicU64> {
        set.iter().find(|word| word.load(Relaxed) >> FINGERPRINT_SHIFT == fingerprint(key))
    }

    /// An invalidation of a key that is not known leaves it so.
    #[inline]
    pub(crate) fn note(self, key: NameHash, fate: Fate, now: Timestamp) {
        let new = fingerprint(key) << FINGERPRINT_SHIFT | fate.encode(now);
        for set in (0..TIERS).map_while(|tier| self.set(tier, key)) {
            match (Self::find(set, key), fate) {
                (Some(word), _) => word.store(new, Relaxed),
                (None, Fate::Invalidated) => {}
                // The newest comes first, and the oldest is forgotten.
                (None, _) => {
                    (1..WAYS)
                        .rev()
                        .for_each(|way| set[way].store(set[way - 1].load(Relaxed), Relaxed));
                    set[0].store(new, Relaxed);
                }
            }
        }
    }

    /// The reason for a miss of a key that has no entry, given the present epoch and time.
    #[inline]
    pub(crate) fn estimate(self, key: NameHash, present: (u64, Timestamp)) -> MissReason {
        let (mut reason, mut reached) = (MissReason::New, 0);
        for tier in 0..TIERS {
            let Some(set) = self.set(tier, key) else {
                let last = self.0[FIRST_ESTIMATE + tier].load(Relaxed) as usize;
                reason = MissReason::ALL.get(last).copied().unwrap_or(MissReason::New);
                break;
            };
            reached = tier;
            if let Some(word) = Self::find(set, key) {
                reason = reason_in(word.load(Relaxed), present);
                break;
            }
        }
        (1..=reached).for_each(|tier| self.0[FIRST_ESTIMATE + tier].store(reason as u64, Relaxed));
        reason
    }

    /// Like [`estimate`](Self::estimate), but it guesses nothing and changes nothing.
    #[cfg(any(feature = "cli", test, fuzzing))]
    pub(crate) fn recall(self, key: NameHash, present: (u64, Timestamp)) -> MissReason {
        let mut sets = (0..TIERS).map_while(|tier| self.set(tier, key));
        match sets.clone().find_map(|set| Self::find(set, key)) {
            Some(word) => reason_in(word.load(Relaxed), present),
            // A set that is not full has forgotten nothing.
            None if sets.any(|set| set[WAYS - 1].load(Relaxed) == 0) => MissReason::New,
            None => MissReason::Unknown,
        }
    }
}

#[inline]
fn fingerprint(key: NameHash) -> u64 {
    (key.0 >> 28).max(1)
}
