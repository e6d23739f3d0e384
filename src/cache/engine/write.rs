//! The writes. Each changes the store, bumps the version table, updates memory, and then tells
//! the backplane. The table and memory follow even if the store fails or panics, since the write
//! may have landed; the rest is then left to the backlog.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use super::replay::work_off;
use super::{Engine, Publisher, Value};
use crate::base::clock::Timestamp;
use crate::base::limits::check_key;
use crate::cache::memory::l1::Levels;
use crate::cache::model::entry::CachedValue;
use crate::cache::model::freshness::Freshness;
use crate::cache::model::record::{Record, check_limits, check_tag};
use crate::cache::stats::EventKind;
use crate::cache::store::backlog::{Moment, Pending};
use crate::cache::store::markers::MAX_SWAPS;
use crate::parts::backend::{Address, Backend, Put, Replaces};
use crate::parts::versions::Counter;
use crate::{Action, Error, ErrorKind, Expiry, Options, Result, Target};

impl<V: Value> Engine<V> {
    pub(crate) fn set(&self, key: &str, value: V, options: &Options) -> Result<()> {
        check_key(key)?;
        let (target, now) = (Target::Key(key), self.now());
        let mut freshness = Freshness::begin(options, Timestamp::NEVER, now);
        // A value that is not stored has outdated the old one all the same.
        let remove_instead = || drop(self.apply(target, Action::Remove));
        check_limits(freshness.details()).inspect_err(|_| remove_instead())?;
        if !freshness.is_fresh(now) {
            return self.invalidate(target, Action::Remove);
        }
        let prepare = || {
            let has_store = self.levels == Levels::MemoryAndStore;
            let record = has_store.then(|| self.encode(&value, &freshness, now)).transpose()?;
            Ok::<_, Error>((record, self.l1.weigh(key, &value)))
        };
        let (mut record, weight) =
            on_panic(prepare, remove_instead).inspect_err(|_| remove_instead())?;
        self.upkeep();
        let (snapshot, began) = (self.l1.snapshot(key), self.store.backlog.now());
        let write = || {
            let stored = self.l1.versions.after_write(snapshot.counter, || {
                let Some(record) = &mut record else { return self.store.revoke(key) };
                record.epoch = self.markers().epoch()?;
                self.markers().attach(&mut [&mut freshness], now)?;
                record.freshness = freshness.clone();
                let expiry = Expiry::between(now, freshness.kept_until);
                self.store.write(Address::Entry(key), record.encode(key), expiry)
            });
            let cached = CachedValue { value: Some(value), freshness };
            self.l1.keep_written(
                &snapshot,
                stored.is_ok().then_some((cached, weight)),
                self.levels,
            );
            self.conclude(target, Action::Set, began, stored)
        };
        let written = on_panic(write, || self.queue_after_panic(target));
        if written.as_ref().is_err_and(|error| error.kind() == ErrorKind::InvalidInput) {
            remove_instead();
        }
        self.report(EventKind::Set, target, written)
    }

    /// Removes or expires `target`.
    pub(crate) fn invalidate(&self, target: Target<'_>, action: Action) -> Result<()> {
        let kind = match (target, action) {
            (Target::All, _) => EventKind::Clear,
            (Target::Tag(_), _) => EventKind::RemoveByTag,
            (_, Action::Expire) => EventKind::Expire,
            _ => EventKind::Remove,
        };
        self.report(kind, target, self.apply(target, action))
    }

    pub(crate) fn apply(&self, target: Target<'_>, action: Action) -> Result<()> {
        let began = self.store.backlog.now();
        let write = || self.conclude(target, action, began, self.change(target, action));
        on_panic(write, || self.queue_after_panic(target))
    }

    /// Changes the store, the table and memory.
    pub(crate) fn change(&self, target: Target<'_>, action: Action) -> Result<()> {
        let versions = &self.l1.versions;
        match target {
            Target::Key(key) => {
                check_key(key)?;
                let counter = Counter::of_key(key);
                let before = versions.version(counter);
                let stored = versions.after_write(counter, || match action {
                    Action::Expire => self.expire_record(key),
                    _ => self.store.delete(Address::Entry(key)),
                });
                match (action, self.levels) {
                    (Action::Expire, Levels::MemoryOnly) => self.l1.expire(key, before),
                    _ => self.l1.evict(key),
                }
                stored
            }
            Target::Tag(tag) => {
                check_tag(tag)?;
                let stored = versions.after_write(Counter::TAGS, || self.markers().remove_tag(tag));
                self.l1.tags.remove(tag);
                stored
            }
            Target::All => versions.after_write(Counter::ALL, || self.markers().clear()),
        }
    }

    /// The rewrite names the record that it read, or it could undo a removal.
    fn expire_record(&self, key: &str) -> Result<()> {
        let address = Address::Entry(key);
        self.store.revoke(key)?;
        for _ in 0..MAX_SWAPS {
            // Past the backlog, which hides the very record whose expiry it owes.
            let bytes = match self.store.breaker.call(|| self.store.backend.read(&[address]))?.pop()
            {
                Some(Ok(Some(bytes))) => bytes,
                Some(Err(_)) => break,
                _ => return Ok(()),
            };
            let now = self.now();
            let replaces = Replaces::record(&bytes);
            let Some(mut record) =
                Record::decode(key, bytes).ok().filter(|it| now < it.freshness.kept_until)
            else {
                break;
            };
            record.freshness.expire(now);
            let expiry = Expiry::between(now, record.freshness.kept_until);
            let put = Put { value: record.encode(key), expiry, replaces };
            match self.store.swap(address, &put) {
                Ok(true) => return Ok(()),
                Ok(false) => {}
                // A full disk or server may still take a removal.
                Err(_) => break,
            }
        }
        // What cannot be rewritten is removed, which costs only its use as a fallback.
        self.store.delete(address)
    }

    /// Announces a write, and queues what a failure leaves undone.
    fn conclude(
        &self,
        target: Target<'_>,
        action: Action,
        began: Moment,
        stored: Result<()>,
    ) -> Result<()> {
        // An expired value is still there, so it does not make good a removal.
        let settles_backlog = action != Action::Expire;
        if settles_backlog && stored.is_ok() {
            self.store.backlog.note_stored(target, began);
        }
        // With a store that is down, the backplane is spared until the removal has been made.
        let failure = match stored {
            Err(error) if error.kind() == ErrorKind::InvalidInput => return Err(error),
            Err(error) => Some((Pending::Both, error)),
            Ok(()) => self.publish(target, action).err().map(|error| (Pending::Publication, error)),
        };
        let Some((pending, error)) = failure else {
            if settles_backlog {
                self.store.backlog.settle(target, Pending::Both, began);
            }
            return Ok(());
        };
        self.queue(target, pending);
        Err(error)
    }

    fn queue(&self, target: Target<'_>, pending: Pending) {
        self.store.backlog.add(target, pending);
        // Again, for a read that came between the write and its entry in the backlog.
        match target {
            Target::Key(key) => self.l1.evict(key),
            Target::Tag(tag) => self.l1.tags.remove(tag),
            Target::All => self.l1.versions.bump(Counter::ALL),
        }
        work_off(&self.store.backlog, &self.this);
    }

    /// The user's store, locker or backplane panicked, at a step that we cannot know.
    fn queue_after_panic(&self, target: Target<'_>) {
        let counter = match target {
            Target::Key(key) => Counter::of_key(key),
            Target::Tag(_) => Counter::TAGS,
            Target::All => Counter::ALL,
        };
        self.l1.versions.after_write(counter, || Ok(())).ok();
        self.queue(target, Pending::Both);
    }

    pub(crate) fn publish(&self, target: Target<'_>, action: Action) -> Result<()> {
        let (action, key) = target.announcement(action);
        match &self.publisher {
            Publisher::Mailbox { backplane, has_listeners } if has_listeners() => {
                if let Err(error) = backplane.publish(action, &key) {
                    self.observer().swallow(EventKind::BackplaneError, &error);
                }
                Ok(())
            }
            Publisher::Backplane { backplane, breaker, .. } => {
                breaker.call(|| backplane.publish(action, &key)).map_err(Error::uncertain)
            }
            _ => Ok(()),
        }
    }

    /// Counts a caller's write, and names the cache in its error.
    fn report(&self, kind: EventKind, target: Target<'_>, result: Result<()>) -> Result<()> {
        match &result {
            Ok(()) => self.observer().record(kind, target.name(), None),
            Err(error) if error.kind() == ErrorKind::InvalidInput => {}
            Err(error) => {
                self.observer().record(EventKind::InvalidationQueued, target.name(), Some(error))
            }
        }
        result.map_err(|error| error.at(format_args!("cache {:?}", self.observer().cache)))
    }
}

/// Runs `work`. If it panics, runs `clean_up` before the panic goes on.
fn on_panic<T>(work: impl FnOnce() -> T, clean_up: impl FnOnce()) -> T {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| {
        clean_up();
        resume_unwind(panic)
    })
}
