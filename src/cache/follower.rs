//! Applies other processes' writes, on the backplane's thread.

use std::sync::{Arc, Weak};

use super::backlog::{Backlog, Debt};
use super::breaker::Breaker;
use super::engine::{Announcer, Engine, Levels, Value};
use super::local::{Isolation, Local};
use super::replay::work_off;
use crate::backend::Backend;
use crate::backplane::{Link, Listener};
use crate::versions::Counter;
use crate::{Action, Notification, Target};

impl<V: Value> Engine<V> {
    /// Makes the backplane's messages apply to this cache, if it depends on them.
    pub(super) fn follow_backplane(&self) {
        let Announcer::Backplane { subscription, breaker, .. } = &self.announcer else { return };
        subscription.forward_to(Arc::new(Follower {
            local: self.local.clone(),
            own_locks: (self.levels == Levels::MemoryOnly).then(|| self.store.backend.clone()),
            breakers: [self.store.breaker.clone(), breaker.clone()],
            backlog: self.store.backlog.clone(),
            engine: self.this.clone(),
        }));
    }
}

struct Follower<V> {
    local: Arc<Local<V>>,
    /// The locks of a cache with no store, which nobody else can release.
    own_locks: Option<Arc<dyn Backend>>,
    /// A link that comes back is reason to try these at once.
    breakers: [Arc<Breaker>; 2],
    backlog: Arc<Backlog>,
    /// Never upgraded on the backplane's thread, which must not be the one to drop the cache.
    engine: Weak<Engine<V>>,
}

impl<V: Value> Listener for Follower<V> {
    fn notify(&self, notification: Notification) {
        let Notification::Message(message) = notification else { return self.local.drop_all() };
        match (message.target(), &self.own_locks) {
            (Target::Key(key), Some(_))
                if message.action() == Action::Expire && !self.local.versions.is_shared() =>
            {
                self.local.expire(key, self.local.versions.stamp(Counter::of_key(key)));
            }
            (Target::Key(key), _) => self.local.evict(key),
            (Target::Tag(tag), _) => self.local.tags.remove(tag),
            (Target::All, _) => self.local.versions.bump(Counter::ALL),
        }
        // Only now, so that the load is outdated before the next one can begin.
        if let (Target::Key(key), Some(backend)) = (message.target(), &self.own_locks) {
            self.local.observer.tolerate(backend.revoke(key));
        }
    }

    fn outdate_stored(&self, target: Target<'_>) {
        if self.own_locks.is_none() {
            self.backlog.add(target, Debt::Removal);
            work_off(&self.backlog, &self.engine);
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
