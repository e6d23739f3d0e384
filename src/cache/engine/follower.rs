//! Applies other processes' writes, on the backplane's thread.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use super::{Engine, Publisher, Value};
use crate::base::wait::Deadline;
use crate::cache::memory::l1::{L1, Levels};
use crate::cache::memory::upkeep::Disconnection;
use crate::cache::stats::EventKind;
use crate::cache::store::backlog::{Backlog, Pending};
use crate::cache::store::breaker::Breaker;
use crate::parts::backend::Backend;
use crate::parts::backplane::{Link, Listener};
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
            own_locks: (self.l1.levels == Levels::MemoryOnly).then(|| self.l2.backend.clone()),
            breakers: [self.l2.breaker.clone(), breaker.clone()],
            backlog: self.l2.backlog.clone(),
            foreign_messages: AtomicUsize::new(0),
        }));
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
}

impl<V: Value> Listener for Follower<V> {
    fn notify(&self, notification: Notification) {
        let Notification::Message(message) = notification else { return self.l1.drop_all() };
        match (message.target(), &self.own_locks) {
            (Target::Key(key), Some(_))
                if message.action() == Action::Expire && self.l1.tables.is_none() =>
            {
                self.l1.expire(key);
            }
            (target, _) => self.l1.evict(target),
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
            self.backlog.ensure_retry_thread();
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
