//! The parts of a cache, joined.

use std::sync::{Arc, Weak};

use super::breaker::Breaker;
use super::codec::ValueCodec;
use super::guarded::Guarded;
use super::life::Life;
use super::local::Local;
use super::markers::Markers;
use super::record::Record;
use super::replay::work_off;
use super::stats::{EventKind, Observer};
use super::workers::Workers;
use crate::clock::Timestamp;
use crate::process::PerProcess;
use crate::{Backplane, Result, Subscription};

/// What a cache can hold.
pub(super) trait Value: Clone + Send + Sync + 'static {}

impl<V: Clone + Send + Sync + 'static> Value for V {}

/// Where values are kept.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Levels {
    MemoryAndStore,
    MemoryOnly,
}

/// How other processes are told of writes.
pub(super) enum Announcer {
    None,
    /// The version table invalidates. Messages are only for subscribers, if there are any.
    Mailbox {
        backplane: Arc<dyn Backplane>,
        has_listeners: Box<dyn Fn() -> bool + Send + Sync>,
    },
    /// Messages invalidate.
    Backplane {
        backplane: Arc<dyn Backplane>,
        subscription: Subscription,
        breaker: Arc<Breaker>,
    },
}

pub(super) struct Engine<V> {
    pub(super) local: Arc<Local<V>>,
    pub(super) store: Guarded,
    pub(super) levels: Levels,
    pub(super) codec: ValueCodec<V>,
    pub(super) announcer: Announcer,
    /// The same for all handles that wait for each other's loaders.
    pub(super) identity: u64,
    pub(super) workers: PerProcess<Workers>,
    pub(super) max_threads: usize,
    /// For the thread that works off the backlog, which must not keep the cache alive.
    pub(super) this: Weak<Self>,
}

impl<V: Value> Engine<V> {
    pub(super) fn now(&self) -> Timestamp {
        self.local.clock.now()
    }

    pub(super) fn observer(&self) -> &Observer {
        &self.local.observer
    }

    pub(super) fn markers(&self) -> Markers<'_> {
        Markers(&self.store)
    }

    /// The hit path. It may miss a value that is close to expiry; the slow path then finds it.
    #[inline]
    pub(super) fn hit(&self, key: &str, accept: impl Fn(&Life, Timestamp) -> bool) -> Option<V> {
        let mut is_upkeep_due = false;
        let value = self.local.hit(key, |life, now| {
            is_upkeep_due = self.local.needs_upkeep(now);
            !is_upkeep_due && accept(life, now)
        });
        if is_upkeep_due { self.hit_after_upkeep(key, &accept) } else { value }
    }

    #[cold]
    fn hit_after_upkeep(&self, key: &str, accept: &dyn Fn(&Life, Timestamp) -> bool) -> Option<V> {
        self.upkeep();
        self.local.hit(key, accept)
    }

    pub(super) fn upkeep(&self) {
        self.local.upkeep(|| {
            work_off(&self.store.backlog, &self.this);
            match &self.announcer {
                Announcer::Backplane { subscription, .. } => subscription.resume_after_fork(),
                _ => Ok(()),
            }
        });
    }

    pub(super) fn encode(&self, value: &V, life: &Life, now: Timestamp) -> Result<Record> {
        let (bytes, form) = self.codec.encode(value)?;
        if let Err(error) = self.codec.check_readable(&bytes, form) {
            self.observer().swallow(EventKind::CodecError, &error);
        }
        Ok(Record::new(Some((bytes, form)), life.clone(), now))
    }
}
