//! A write, from the call to the message that tells other processes.
//!
//! 1. Check the input, and encode the value. This runs the user's code before anything changes.
//! 2. Log the write, which outdates the copies of every other process on the directory.
//! 3. Change the store, which also revokes the lease of any load of the key.
//! 4. Update this process's memory.
//! 5. Publish the write on the backplane. In a strict cache, wait for the other hosts to apply it.
//! 6. If step 3 or 5 failed, queue a removal in the backlog, which retries it.
//!
//! Step 4 happens even if step 3 fails or panics, since the write may have landed.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use super::link::Link;
use super::{Engine, Publisher, Value};
use crate::base::clock::Timestamp;
use crate::base::limits::check_key;
use crate::base::node::NodeId;
use crate::cache::memory::l1::Levels;
use crate::cache::model::entry::CachedValue;
use crate::cache::model::freshness::Freshness;
use crate::cache::model::record::{Record, check_limits, check_tag};
use crate::cache::stats::EventKind;
use crate::cache::store::backlog::Pending;
use crate::cache::store::markers::MAX_SWAPS;
use crate::parts::backend::{Address, Backend, Put, Replaces};
use crate::parts::change_log::Mark;
use crate::parts::message::Announcement;
use crate::{Action, Error, ErrorKind, Expiry, Options, Result, Target};

pub(crate) enum Write<'a, V> {
    Set(&'a str, NewValue<V>),
    Expire(&'a str),
    Remove(Target<'a>),
}

/// A value that has been through step 1.
pub(crate) struct NewValue<V> {
    value: V,
    freshness: Freshness,
    weight: u32,
    /// `None` in a cache with no store.
    record: Option<Record>,
}

impl<'a, V> Write<'a, V> {
    fn subject(&self) -> (Target<'a>, Action) {
        match *self {
            Self::Set(key, _) => (Target::Key(key), Action::Set),
            Self::Expire(key) => (Target::Key(key), Action::Expire),
            Self::Remove(target) => (target, Action::Remove),
        }
    }
}

impl<V: Value> Engine<V> {
    /// Step 1 for `set`. A value that is refused has outdated the old one all the same, so the key
    /// is then removed instead.
    pub(crate) fn set(&self, key: &str, value: V, options: &Options) -> Result<()> {
        check_key(key)?;
        let removal = || Write::Remove(Target::Key(key));
        let remove_instead = || drop(self.apply_and_publish(removal()));
        let now = self.now();
        let freshness = Freshness::begin(options, Timestamp::NEVER, now);
        let prepare = || {
            check_limits(freshness.details())?;
            if !freshness.is_fresh(now) {
                return Ok(removal());
            }
            let has_store = self.l1.levels == Levels::MemoryAndStore;
            let record = has_store.then(|| self.encode(&value, &freshness, now)).transpose()?;
            let weight = self.l1.weigh(key, &value);
            Ok::<_, Error>(Write::Set(key, NewValue { value, freshness, weight, record }))
        };
        let write = on_panic(prepare, remove_instead).inspect_err(|_| remove_instead())?;
        self.write(write).inspect_err(|error| {
            if error.kind() == ErrorKind::InvalidInput {
                remove_instead();
            }
        })
    }

    /// Makes a caller's write, counts it, and names the cache in its error.
    pub(crate) fn write(&self, write: Write<'_, V>) -> Result<()> {
        let (target, action) = write.subject();
        let kind = match (target, action) {
            (Target::All, _) => EventKind::Clear,
            (Target::Tag(_), _) => EventKind::RemoveByTag,
            (_, Action::Set) => EventKind::Set,
            (_, Action::Expire) => EventKind::Expire,
            (_, Action::Remove) => EventKind::Remove,
        };
        let result = self.apply_and_publish(write);
        match &result {
            Ok(()) => self.observer().record(kind, target.name(), None),
            Err(error) if error.kind() == ErrorKind::InvalidInput => {}
            Err(error) => {
                self.observer().record(EventKind::InvalidationQueued, target.name(), Some(error))
            }
        }
        result.map_err(|error| error.at(format_args!("cache {:?}", self.observer().cache)))
    }

    /// Steps 2 to 6.
    pub(crate) fn apply_and_publish(&self, write: Write<'_, V>) -> Result<()> {
        let (target, action) = write.subject();
        let (backlog, began) = (&self.l2.backlog, self.l2.backlog.now());
        // An expired value is still there, so `expire` does not make good a failed removal.
        let settles_backlog = action != Action::Expire;
        let steps = || {
            self.apply(write).inspect_err(|error| {
                // The backplane is told only once the removal has been made.
                if error.kind() != ErrorKind::InvalidInput {
                    self.queue(target, Pending::Both);
                }
            })?;
            if settles_backlog {
                backlog.note_stored(target, began);
            }
            self.publish(target, action)
                .inspect_err(|_| self.queue(target, Pending::Publication))?;
            if settles_backlog {
                backlog.settle(target, Pending::Both, began);
            }
            Ok(())
        };
        // The user's store, locker or backplane may panic, at a step that we cannot know.
        on_panic(steps, || {
            self.l1.log_write(target, |_| (), || Ok(())).1.ok();
            self.queue(target, Pending::Both);
        })
    }

    /// Steps 2 to 4.
    pub(crate) fn apply(&self, write: Write<'_, V>) -> Result<()> {
        let (target, _) = write.subject();
        match target {
            Target::Key(key) => check_key(key)?,
            Target::Tag(tag) => check_tag(tag)?,
            Target::All => {}
        }
        self.upkeep();
        let l1 = &self.l1;
        match write {
            Write::Set(key, mut new) => {
                let snapshot = |own: Option<&Mark<'_>>| l1.snapshot(key, own);
                let (snapshot, stored) =
                    l1.log_write(target, snapshot, || self.store_value(key, &mut new));
                let cached = CachedValue { value: Some(new.value), freshness: new.freshness };
                l1.keep_written(key, &snapshot, stored.is_ok().then_some((cached, new.weight)));
                l1.note_churn(self.l2.backend.churn());
                stored
            }
            Write::Expire(key) => {
                let ((), stored) = l1.log_write(target, |_| (), || self.expire_record(key));
                match l1.levels {
                    Levels::MemoryOnly => l1.expire(key),
                    Levels::MemoryAndStore => l1.evict(target),
                }
                stored
            }
            Write::Remove(target) => {
                let ((), stored) = l1.log_write(target, |_| (), || self.remove_records(target));
                l1.evict(target);
                stored
            }
        }
    }

    /// Step 3 for the removals.
    fn remove_records(&self, target: Target<'_>) -> Result<()> {
        match target {
            Target::Key(key) => self.l2.delete(Address::Entry(key)),
            Target::Tag(tag) => self.markers().remove_tag(tag),
            Target::All => self.markers().clear().inspect(|()| {
                self.observer().tolerate(self.l2.backend.purge());
            }),
        }
    }

    /// Step 3 for `set`.
    fn store_value(&self, key: &str, new: &mut NewValue<V>) -> Result<()> {
        let Some(record) = &mut new.record else { return self.l2.revoke(key) };
        let now = record.written_at;
        record.epoch = self.markers().epoch()?;
        self.markers().attach(&mut [&mut new.freshness], now)?;
        record.freshness = new.freshness.clone();
        let expiry = Expiry::between(now, new.freshness.kept_until);
        self.l2.write(Address::Entry(key), record.encode(key), expiry)
    }

    /// Step 3 for `expire`. The rewrite names the record that it read, or it could undo a removal.
    fn expire_record(&self, key: &str) -> Result<()> {
        let address = Address::Entry(key);
        self.l2.revoke(key)?;
        for _ in 0..MAX_SWAPS {
            // Past the backlog, which hides the very record whose expiry is pending.
            let bytes = match self.l2.call(&[address], |store| store.read(&[address]))?.pop() {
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
            match self.l2.rewrite(key, &put) {
                Ok(true) => return Ok(()),
                Ok(false) => {}
                // A full disk or server may still take a removal.
                Err(_) => break,
            }
        }
        // What cannot be rewritten is removed, which costs only its use as a fallback.
        self.l2.delete(address)
    }

    /// Step 5.
    pub(crate) fn publish(&self, target: Target<'_>, action: Action) -> Result<()> {
        let (action, key) = target.announcement(action);
        match &self.publisher {
            Publisher::Mailbox(channel) => {
                if let Err(error) = channel.publish(action, &key) {
                    self.observer().swallow(EventKind::BackplaneError, &error);
                }
                Ok(())
            }
            Publisher::Backplane(Link { backplane, breaker, .. }) => {
                let receipt =
                    self.log_reader.as_ref().and_then(|it| it.log.take_receipt(target.into()));
                let announcements = [Announcement { action, key, receipt }];
                let publish = || backplane.announce(&announcements);
                let spread = || match &self.log_reader {
                    Some(reader) => reader.spread([target.into()].into_iter(), publish),
                    None => publish(),
                };
                breaker.call(|| vec![NodeId::default()], spread).map_err(Error::uncertain)
            }
            Publisher::None => Ok(()),
        }
    }

    /// Step 6.
    fn queue(&self, target: Target<'_>, pending: Pending) {
        self.l2.backlog.add(target, pending);
        // Again, for a read that came between the write and its entry in the backlog.
        self.l1.evict(target);
        self.l2.backlog.ensure_retry_thread();
    }
}

/// Runs `work`. If it panics, runs `clean_up` before the panic goes on.
fn on_panic<T>(work: impl FnOnce() -> T, clean_up: impl FnOnce()) -> T {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| {
        clean_up();
        resume_unwind(panic)
    })
}
