//! The parts of a cache, joined.

use std::sync::{Arc, Weak};

use super::breaker::Breaker;
use super::codec::{Codec, codec_error};
use super::guarded::Guarded;
use super::local::{Isolation, Local};
use super::markers::Markers;
use super::replay::work_off;
use super::stats::{EventKind, Observer};
use super::workers::Workers;
use crate::backend::Backend;
use crate::backplane::{Link, Listener};
use crate::clock::Timestamp;
use crate::process::PerProcess;
use crate::versions::Counter;
use crate::{Action, Backplane, Notification, Result, Subscription, Target};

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
    pub(super) codec: Box<dyn Codec<V>>,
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

    pub(super) fn upkeep(&self) {
        self.local.upkeep(|| {
            work_off(&self.store.backlog, &self.this);
            match &self.announcer {
                Announcer::Backplane { subscription, .. } => subscription.resume_after_fork(),
                _ => Ok(()),
            }
        });
    }

    /// With no store, values are never encoded.
    pub(super) fn encode(&self, value: &V) -> Result<Vec<u8>> {
        match self.levels {
            Levels::MemoryOnly => Ok(Vec::new()),
            Levels::MemoryAndStore => {
                self.codec.encode(value).map_err(|cause| codec_error::<V>("encode", cause))
            }
        }
    }
}

/// Applies other processes' writes, on the backplane's thread.
pub(super) struct Follower<V> {
    pub(super) local: Arc<Local<V>>,
    /// The markers and locks of a cache with no store, which nobody else can update.
    pub(super) own_markers: Option<Arc<dyn Backend>>,
    /// A link that comes back is reason to try these at once.
    pub(super) breakers: [Arc<Breaker>; 2],
}

impl<V: Value> Listener for Follower<V> {
    fn notify(&self, notification: Notification) {
        let Notification::Message(message) = notification else { return self.local.drop_all() };
        match (message.target(), &self.own_markers) {
            (Target::Key(key), Some(_))
                if message.action() == Action::Expire && !self.local.versions.is_shared() =>
            {
                self.local.expire(key, self.local.versions.stamp(Counter::of_key(key)));
            }
            (Target::Key(key), _) => self.local.evict(key),
            (Target::Tag(tag), markers) => {
                if let Some(Err(error)) =
                    markers.as_deref().map(|markers| Markers(markers).remove_tag(tag))
                {
                    self.local.observer.swallow(EventKind::BackplaneError, &error);
                }
                self.local.versions.bump(Counter::TAGS);
            }
            (Target::All, _) => self.local.versions.bump(Counter::ALL),
        }
        // Only now, so that the load is outdated before the next one can begin.
        if let (Target::Key(key), Some(backend)) = (message.target(), &self.own_markers) {
            self.local.observer.tolerate(backend.revoke(key));
        }
    }

    fn link_changed(&self, link: Link) {
        match link {
            Link::Down => self.local.begin_isolation(Isolation::LinkDown),
            Link::Up => {
                self.breakers.iter().for_each(|breaker| breaker.close());
                self.local.end_isolation(Isolation::LinkDown);
            }
        }
    }
}
