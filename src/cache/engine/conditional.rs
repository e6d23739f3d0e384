//! Writes that depend on a key's present value.
//!
//! 1. Read the value from the store, never from memory, which may be behind another host.
//! 2. Let the caller decide what to write.
//! 3. Make that write in one step with a check that the record is still the same, or go back to 1.
//!
//! A failure is never made good by a removal, as that of a plain write is. The old value is not
//! outdated, and may be a count that must not start again.

use std::time::Duration;

use super::read::ReadScope;
use super::write::{Write, entry_write, on_panic};
use super::{Engine, Value};
use crate::base::wait::Deadline;
use crate::cache::memory::l1::{KeySnapshot, Levels};
use crate::cache::model::entry::CachedValue;
use crate::cache::model::freshness::Freshness;
use crate::cache::model::record::Record;
use crate::cache::stats::EventKind;
use crate::cache::store::backlog::Pending;
use crate::cache::store::markers::generation;
use crate::parts::backend::{Address, Backend, EntryWrite, Replaces};
use crate::parts::message::Subject;
use crate::{Error, ErrorKind, Outcome, Result};

/// While other writes keep coming first, a caller tries as long as it would wait, within these.
const FEWEST_ATTEMPTS: usize = 8;
const MOST_ATTEMPTS: usize = 1024;

/// What step 1 found, apart from the value.
pub(super) struct Basis {
    snapshot: KeySnapshot,
    replaces: Replaces,
    /// The record of the fresh value, in a cache with a store.
    record: Option<Record>,
    pub(super) presence: Presence,
}

/// Whether the store has a record for the key, fresh or not.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Presence {
    /// Also in a cache with no store, where memory has the last word.
    Present,
    /// It may have been evicted, in which case processes may still have copies.
    Absent,
    /// Absent too, but a write cannot name what it replaces.
    Damaged,
}

/// Has an item for each attempt that a caller with this `patience` may make.
pub(super) fn attempts(patience: Duration) -> impl Iterator {
    let deadline = Deadline::after(patience);
    (0..MOST_ATTEMPTS).take_while(move |made| *made < FEWEST_ATTEMPTS || !deadline.has_passed())
}

pub(super) fn out_of_attempts() -> Error {
    Error::new(ErrorKind::Timeout, "other writes keep changing the key first")
}

impl<V: Value> Engine<V> {
    /// Makes `write`, an expiry or a removal of `key`, if the fresh value `matches`.
    pub(crate) fn invalidate_if<'k>(
        &self,
        key: &'k str,
        write: fn(&'k str) -> Write<'k, V>,
        mut matches: impl FnMut(&V) -> bool,
        patience: Duration,
    ) -> Result<bool> {
        for _ in attempts(patience) {
            let (fresh, basis) = self.read_fresh(key)?;
            if basis.presence != Presence::Present {
                return self.drop_copies(write(key).subject()).map(|()| false);
            }
            if !fresh.is_some_and(|(value, _)| matches(&value)) {
                return Ok(false);
            }
            if self.write_if_unchanged(key, write(key), basis)? {
                return Ok(true);
            }
        }
        Err(out_of_attempts())
    }

    /// Nobody can tell whether the copies of an evicted value match, so all go. A load that is under
    /// way keeps its lease and is stored, since it may have spent a token that works only once.
    fn drop_copies(&self, subject @ (target, _): Subject<'_>) -> Result<()> {
        let drop_everywhere = || {
            let subjects = [subject];
            let logged = self.l1.log_writes(&subjects);
            let confirmed = self.l2.confirm_absence(target.name().unwrap_or_default());
            self.update_memory(vec![Write::Remove(target)], logged, confirmed)?;
            self.coherence.publish(&subjects)
        };
        let announce_later = || self.queue(target, Pending::Publication);
        on_panic(drop_everywhere, announce_later).inspect_err(|_| announce_later())
    }

    /// Step 1. Unlike any other read, it fails if the store does.
    pub(super) fn read_fresh(&self, key: &str) -> Result<(Option<(V, Freshness)>, Basis)> {
        let (cached, mut basis) = match self.l1.levels {
            Levels::MemoryAndStore => self.read_record(key).map_err(Error::not_applied)?,
            Levels::MemoryOnly => {
                let read = self.read(&[key], None, |_| true, ReadScope::Entries).0.remove(0);
                let (replaces, presence) = (Replaces::Anything, Presence::Present);
                (read.cached, Basis { snapshot: read.snapshot, replaces, record: None, presence })
            }
        };
        let fresh = cached.filter(|cached| cached.freshness.is_fresh(self.now()));
        let fresh = fresh.and_then(|cached| Some((cached.value?, cached.freshness)));
        basis.record.take_if(|_| fresh.is_none());
        Ok((fresh, basis))
    }

    fn read_record(&self, key: &str) -> Result<(Option<CachedValue<V>>, Basis)> {
        self.coherence.catch_up();
        let snapshot = self.l1.snapshot(key, None);
        let mut found = self.l2.read(&[Address::Entry(key), Address::Epoch])?;
        let stored = self.check(key, found.remove(0), generation(&found[0])?, self.now());
        let (record, otherwise) = match stored.valid {
            Ok(Some(it)) if self.markers().are_intact(&it.freshness)? => {
                (Some(it), Presence::Absent)
            }
            Ok(_) => (None, Presence::Absent),
            Err(error) if error.kind() == ErrorKind::Damaged => {
                self.observer().swallow(EventKind::StoreError, &error);
                (None, Presence::Damaged)
            }
            Err(error) => return Err(error),
        };
        let cached = record.as_ref().map_or(Ok(None), |record| self.decode(record))?;
        // A value that could not be stored may be in some process's memory, as if it were evicted.
        let is_latest =
            |it: &Freshness| it.details().unstored_load.is_none() || it.is_fresh(self.now());
        let is_present = cached.as_ref().is_some_and(|cached| is_latest(&cached.freshness));
        let presence = if is_present { Presence::Present } else { otherwise };
        // A caller whose value has been replaced already must not get it from memory again.
        self.l1.keep_read(key, &snapshot, cached.clone());
        Ok((cached, Basis { snapshot, replaces: stored.replaces, record, presence }))
    }

    /// Step 3. It says whether the write was made.
    pub(super) fn write_if_unchanged(
        &self,
        key: &str,
        write: Write<'_, V>,
        basis: Basis,
    ) -> Result<bool> {
        let subject @ (target, _) = write.subject();
        let steps = || {
            let is_made = match self.l1.levels {
                Levels::MemoryAndStore => self.replace_in_store(key, write, basis)?,
                Levels::MemoryOnly => self.replace_in_memory(key, write, &basis.snapshot)?,
            };
            if is_made {
                self.coherence.publish(&[subject])?;
                self.count_write(subject);
            }
            Ok(is_made)
        };
        // The write may have landed, so the others must at least read the store again.
        let announce_later = || self.queue(target, Pending::Publication);
        on_panic(steps, announce_later).inspect_err(|error: &Error| {
            if error.outcome() == Outcome::Uncertain {
                announce_later();
            }
        })
    }

    fn replace_in_memory(
        &self,
        key: &str,
        write: Write<'_, V>,
        seen: &KeySnapshot,
    ) -> Result<bool> {
        let (target, action) = write.subject();
        self.l1.catch_up();
        let is_made = match write {
            Write::Set(_, new) => {
                self.note_set(key, &new);
                self.l1.keep_loaded(key, seen, new.for_memory(), self.now())
            }
            _ => self.l1.invalidate_if_unchanged(key, seen, action),
        };
        if is_made {
            self.l1.log_only(target)?;
            self.l2.revoke(key)?;
        }
        Ok(is_made)
    }

    fn replace_in_store(
        &self,
        key: &str,
        mut write: Write<'_, V>,
        mut basis: Basis,
    ) -> Result<bool> {
        let subjects = [write.subject()];
        let logged = self.l1.log_writes(&subjects);
        let is_made = self.rewrite(key, &mut write, &mut basis);
        let made = if matches!(is_made, Ok(true)) { vec![write] } else { Vec::new() };
        self.update_memory(made, logged, Ok(())).and(is_made)
    }

    fn rewrite(&self, key: &str, write: &mut Write<'_, V>, basis: &mut Basis) -> Result<bool> {
        if !self.carry_markers(write, basis.record.as_ref()).map_err(Error::not_applied)? {
            return Ok(false);
        }
        let (Write::Expire(_), Some(record)) = (&write, &mut basis.record) else {
            return self.l2.rewrite(&entry_write(write), &basis.replaces);
        };
        let now = self.now();
        record.freshness.expire(now);
        let is_kept = now < record.freshness.kept_until;
        let write = if is_kept { record.write(key, now) } else { EntryWrite::new(key, None) };
        self.l2.rewrite(&write, &basis.replaces)
    }

    /// Says whether `old` has escaped every `clear` and tag removal, which leave its record alone.
    ///
    /// A value that is made from it depends on the same markers, so a later one takes that too.
    fn carry_markers(&self, write: &mut Write<'_, V>, old: Option<&Record>) -> Result<bool> {
        let Some(old) = old else {
            return self.attach_markers(std::slice::from_mut(write), None).map(|()| true);
        };
        if let Write::Set(_, new) = write {
            new.record.iter_mut().for_each(|record| record.epoch = old.epoch);
            if new.freshness.kept_until > old.freshness.kept_until {
                self.markers().prolong(&new.freshness, self.now())?;
            }
        }
        Ok(generation(&self.l2.read_one(Address::Epoch))? == Some(old.epoch)
            && self.markers().are_intact(&old.freshness)?)
    }
}
