//! Joins memory and the store. A hit starts here, a miss in `load`, and a write in `write`.

mod claim;
mod commit;
mod conditional;
pub(crate) mod load;
mod misses;
mod read;
mod replay;
mod unshared;
mod update;
pub(crate) mod workers;
pub(crate) mod write;

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use crate::Result;
use crate::base::clock::{Tick, Timestamp};
use crate::base::process::PerProcess;
use crate::cache::coherence::Coherence;
use crate::cache::engine::workers::Workers;
use crate::cache::memory::l1::L1;
use crate::cache::model::codec::ValueCodec;
pub(crate) use crate::cache::model::entry::Value;
use crate::cache::model::freshness::Freshness;
use crate::cache::model::record::Record;
use crate::cache::stats::{EventKind, Observer};
use crate::cache::store::l2::L2;
use crate::cache::store::markers::Markers;

/// Whether a call may wait, for memory to be brought up to date or for another's load.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs, reason = "only the command line sees it")]
pub(crate) enum Blocking {
    Allowed,
    Never,
}

/// Whether every process that can see a key also sees a conditional write to it as one step.
#[derive(Clone, Copy)]
pub(crate) enum Atomicity {
    Complete,
    /// With what the set-up lacks.
    Partial(&'static str),
}

/// What a handle has in common with others.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Sharing {
    /// It has no store, directory, locker or backplane.
    Nothing,
    Something,
}

pub(crate) struct Engine<V> {
    pub(crate) l1: Arc<L1<V>>,
    pub(crate) l2: L2,
    pub(crate) coherence: Coherence<V>,
    pub(crate) codec: ValueCodec<V>,
    /// A record with another version is a miss.
    pub(crate) value_version: u32,
    pub(crate) atomicity: Atomicity,
    pub(crate) sharing: Sharing,
    /// The same for all handles that wait for each other's loaders.
    pub(crate) identity: u64,
    /// The epoch as it was last read, or zero. A write that relies on it has the store check it.
    pub(crate) last_epoch: AtomicU64,
    pub(crate) workers: PerProcess<Workers>,
    pub(crate) max_threads: usize,
}

impl<V: Value> Engine<V> {
    pub(crate) fn now(&self) -> Timestamp {
        self.l1.clock.now()
    }

    pub(crate) fn observer(&self) -> &Observer {
        &self.l1.observer
    }

    pub(crate) fn markers(&self) -> Markers<'_> {
        Markers(&self.l2)
    }

    pub(crate) fn max_key_bytes(&self) -> usize {
        self.l2.backend.max_key_bytes()
    }

    /// The hit path. It may miss a value that is close to expiry; the slow path then finds it.
    #[inline]
    pub(crate) fn hit(
        &self,
        key: &str,
        blocking: Blocking,
        accept: impl Fn(&Freshness, Timestamp) -> bool,
    ) -> Option<V> {
        let (l1, is_behind) = (&*self.l1, Cell::new(self.l1.is_behind()));
        // The clock is read while the processor waits for the entry. With a test clock, upkeep is
        // always due.
        let now_unless_due = || {
            let now = Tick::now().at_latest();
            is_behind.set(l1.schedule.is_due(now));
            (!is_behind.get()).then_some(now)
        };
        if !is_behind.get() {
            let found = l1.hit(key, now_unless_due, &accept, &self.l2.backend);
            if found.is_some() || !is_behind.get() && now_unless_due().is_some() {
                return found;
            }
        }
        self.catch_up_and_hit(key, blocking, &accept)
    }

    #[cold]
    fn catch_up_and_hit(
        &self,
        key: &str,
        blocking: Blocking,
        accept: &dyn Fn(&Freshness, Timestamp) -> bool,
    ) -> Option<V> {
        match blocking {
            Blocking::Allowed => self.coherence.catch_up(),
            Blocking::Never => self.coherence.try_catch_up().then_some(())?,
        }
        self.l1.hit(key, || Some(self.l1.clock.at_latest()), accept, &self.l2.backend)
    }

    /// Call this after changing the store.
    fn follow_store(&self) {
        self.l1.note_aging_period(self.l2.backend.aging_period());
        self.observer().metrics.show_disk(|| self.l2.backend.disk_bytes());
    }

    pub(crate) fn encode(
        &self,
        value: &V,
        freshness: &Freshness,
        now: Timestamp,
    ) -> Result<Record> {
        let (bytes, form) = self.codec.encode(value)?;
        if let Err(error) = self.codec.check_readable(&bytes, &form) {
            self.observer().swallow(EventKind::CodecError, &error);
        }
        Ok(Record::new(Some((bytes, form)), self.value_version, freshness.clone(), now))
    }
}
