//! Applies other processes' writes, on the backplane's thread.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use super::replay::work_off;
use super::{Engine, Publisher, Value};
use crate::base::wait::Deadline;
use crate::cache::memory::l1::{Disconnection, L1, Levels};
use crate::cache::stats::EventKind;
use crate::cache::store::backlog::{Backlog, OwnedTarget, Pending};
use crate::cache::store::breaker::Breaker;
use crate::parts::backend::Backend;
use crate::parts::backplane::{Link, Listener};
use crate::parts::versions::Counter;
use crate::{Action, Error, Message, Notification, Target};

/// After this many foreign messages, the next wait on the server until the backlog is worked off.
/// A burst would otherwise overflow the backlog, which clears the cache.
const MESSAGES_PER_PAUSE: usize = 2048;
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

impl<V: Value> Engine<V> {
    /// Makes the backplane's messages apply to this cache, if it depends on them.
    pub(crate) fn follow_backplane(&self) {
        let Publisher::Backplane { subscription, breaker, .. } = &self.publisher else { return };
        subscription.forward_to(Arc::new(Follower {
            l1: self.l1.clone(),
            own_locks: (self.levels == Levels::MemoryOnly).then(|| self.store.backend.clone()),
            breakers: [self.store.breaker.clone(), breaker.clone()],
            backlog: self.store.backlog.clone(),
            foreign_messages: AtomicUsize::new(0),
            engine: self.this.clone(),
        }));
    }

    /// Removes in one batch the keys among `debts` that foreign messages named. After a failure
    /// they are still owed.
    pub(crate) fn remove_outdated(&self, queue: &[(OwnedTarget, Pending)]) {
        let (backlog, began) = (&self.store.backlog, self.store.backlog.now());
        let pending_for =
            queue.iter().filter_map(|(owned, _)| match (owned, backlog.pending_for(owned)) {
                (OwnedTarget::Key(key), Some(Pending::Removal)) => Some(&**key),
                _ => None,
            });
        let keys: Vec<_> = pending_for.collect();
        if keys.is_empty() || self.store.delete_entries(&keys).is_err() {
            return;
        }
        for key in keys {
            self.l1.versions.bump(Counter::of_key(key));
            self.l1.evict(key);
            backlog.settle(Target::Key(key), Pending::Removal, began);
            self.observer().note(EventKind::InvalidationReplayed, key);
        }
    }
}

struct Follower<V> {
    l1: Arc<L1<V>>,
    /// The locks of a cache with no store, which nobody else can release.
    own_locks: Option<Arc<dyn Backend>>,
    /// A link that comes back is reason to try these at once.
    breakers: [Arc<Breaker>; 2],
    backlog: Arc<Backlog>,
    foreign_messages: AtomicUsize,
    /// Never upgraded on the backplane's thread, which must not be the one to drop the cache.
    engine: Weak<Engine<V>>,
}

impl<V: Value> Listener for Follower<V> {
    fn notify(&self, notification: Notification) {
        let Notification::Message(message) = notification else { return self.l1.drop_all() };
        match (message.target(), &self.own_locks) {
            (Target::Key(key), Some(_))
                if message.action() == Action::Expire && !self.l1.versions.is_shared() =>
            {
                self.l1.expire(key, self.l1.versions.version(Counter::of_key(key)));
            }
            (Target::Key(key), _) => self.l1.evict(key),
            (Target::Tag(tag), _) => self.l1.tags.remove(tag),
            (Target::All, _) => self.l1.versions.bump(Counter::ALL),
        }
        // Only now, so that the load is outdated before the next one can begin.
        if let (Target::Key(key), Some(backend)) = (message.target(), &self.own_locks) {
            self.l1.observer.tolerate(backend.revoke(key));
        }
    }

    fn outdate_stored(&self, message: &Message) {
        if self.own_locks.is_none() {
            let is_expiry = message.action() == Action::Expire;
            self.backlog
                .add(message.target(), if is_expiry { Pending::Expiry } else { Pending::Removal });
            work_off(&self.backlog, &self.engine);
        }
    }

    fn keep_pace(&self) {
        let count = self.foreign_messages.fetch_add(1, Ordering::Relaxed).wrapping_add(1);
        let [store, _] = &self.breakers;
        if count.is_multiple_of(MESSAGES_PER_PAUSE) && !store.is_open() {
            self.backlog.await_empty(Deadline::after(LONGEST_PAUSE));
        }
    }

    fn link_failed(&self, error: &Error) {
        self.l1.observer.record(EventKind::BackplaneError, None, Some(error));
    }

    fn link_changed(&self, link: Link) {
        match link {
            Link::Down => self.l1.disconnect(Disconnection::LinkDown),
            Link::Up => {
                self.breakers.iter().for_each(|breaker| breaker.close());
                self.l1.reconnect(Disconnection::LinkDown);
            }
        }
    }
}
