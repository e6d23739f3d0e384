//! Counts each call as one hit or one miss, and finds the reason for a miss.

use super::{Engine, Value};
use crate::base::clock::Timestamp;
use crate::cache::memory::l1::Levels;
use crate::cache::model::entry::CachedValue;
use crate::cache::model::freshness::Freshness;
use crate::parts::change_log::NameHash;
use crate::parts::recent_keys::{Fate, MissReason, RecentKeys};

/// What a read has shown of why a key has no fresh value.
#[derive(Clone, Copy)]
pub(crate) enum Clue {
    Known(MissReason),
    /// There is no entry, so only the recent keys can tell. It has the store's epoch, if any.
    Absent(Option<u64>),
}

impl Clue {
    /// For an entry that nothing but its own age or failure keeps from being served.
    pub(super) fn of<V>(CachedValue { value, freshness }: &CachedValue<V>) -> Self {
        let is_stored = value.is_some() && freshness.details().unstored_load.is_none();
        Self::Known(if is_stored { why_not_fresh(freshness) } else { MissReason::NotStored })
    }
}

pub(super) fn why_not_fresh(freshness: &Freshness) -> MissReason {
    match freshness.fresh_until {
        Timestamp::ZERO => MissReason::Invalidated,
        _ => MissReason::Expired,
    }
}

impl<V: Value> Engine<V> {
    /// A store other than a directory's has no recent keys, and `work` is then not run.
    #[inline]
    fn with_recent_keys(&self, key: &str, mut work: impl FnMut(RecentKeys<'_>, NameHash)) {
        match self.l1.levels {
            Levels::MemoryOnly => work(self.l1.recent_keys(), NameHash::of(key)),
            Levels::MemoryAndStore => self.l2.backend.with_recent_keys(key, &mut work),
        }
    }

    #[inline]
    pub(super) fn count_miss(&self, key: &str, clue: Clue) {
        let reason = match clue {
            Clue::Known(reason) => reason,
            Clue::Absent(epoch) => {
                let present = (epoch.unwrap_or_else(|| self.l1.epoch()), self.l1.clock.at_latest());
                let mut reason = MissReason::Unknown;
                self.with_recent_keys(key, |recent, key| reason = recent.estimate(key, present));
                reason
            }
        };
        self.observer().note_miss(key, reason);
    }

    /// `epoch` is the store's, if there is a store.
    #[inline]
    pub(super) fn note_stored(
        &self,
        key: &str,
        freshness: &Freshness,
        epoch: Option<u64>,
        now: Timestamp,
    ) {
        let (fresh_until, epoch) =
            (freshness.fresh_until, epoch.unwrap_or_else(|| self.l1.epoch()));
        self.with_recent_keys(key, |recent, key| {
            recent.note(key, Fate::Stored { fresh_until, epoch }, now)
        });
    }

    pub(crate) fn note_fate(&self, key: &str, fate: Fate) {
        self.with_recent_keys(key, |recent, key| recent.note(key, fate, Timestamp::ZERO));
    }
}
