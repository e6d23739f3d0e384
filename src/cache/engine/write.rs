//! A write, from the call to the message that tells other processes. One key is a batch of one.
//!
//! 1. Check the input, and encode the value. This runs the user's code before anything changes.
//! 2. Log the write, which outdates the copies of every other process on the directory.
//! 3. Change the store, which also revokes the lease of any load of the key.
//! 4. Update this process's memory.
//! 5. Publish the write on the backplane, unless the server did so in step 3. In a strict cache,
//!    wait for the other hosts to apply it.
//! 6. If step 3 or 5 failed, queue a removal in the backlog, which retries it.
//!
//! Step 4 happens even if step 3 fails or panics, since the write may have landed.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::Ordering::Relaxed;

use super::{Engine, Value};
use crate::base::clock::Timestamp;
use crate::base::limits::check_key;
use crate::cache::memory::change_log::LoggedWrites;
use crate::cache::memory::l1::Levels;
use crate::cache::model::entry::CachedValue;
use crate::cache::model::freshness::Freshness;
use crate::cache::model::record::{Record, check_limits, check_tag};
use crate::cache::stats::EventKind;
use crate::cache::store::backlog::{Pending, Sequence};
use crate::cache::store::markers::{MAX_SWAPS, marker_start};
use crate::parts::backend::{
    Address, Audience, Backend, EntryWrite, Replaces, WriteTerms, Written,
};
use crate::parts::history::Servers;
use crate::parts::message::Subject;
use crate::parts::recent_keys::Fate;
use crate::{Action, Error, ErrorKind, Options, Result, Target};

/// A larger batch is made in parts, so that each takes far less than a server's time-out.
const KEYS_PER_PART: usize = 128;
const BYTES_PER_PART: usize = 1 << 20;

/// On a directory, each key of a part takes one of the change log's intents, which all writers share.
const LOGGED_KEYS_PER_PART: usize = 16;

/// Only sets and removals of distinct keys may be in a batch together.
pub(crate) enum Write<'a, V> {
    Set(&'a str, NewValue<V>),
    Expire(&'a str),
    Remove(Target<'a>),
}

/// A value that has been through step 1.
pub(crate) struct NewValue<V> {
    value: V,
    pub(super) freshness: Freshness,
    weight: u32,
    /// `None` in a cache with no store.
    pub(super) record: Option<Record>,
}

impl<V> NewValue<V> {
    pub(super) fn for_memory(self) -> (CachedValue<V>, u32) {
        (CachedValue { value: Some(self.value), freshness: self.freshness }, self.weight)
    }
}

impl<'a, V> Write<'a, V> {
    pub(super) fn subject(&self) -> Subject<'a> {
        match *self {
            Self::Set(key, _) => (Target::Key(key), Action::Set),
            Self::Expire(key) => (Target::Key(key), Action::Expire),
            Self::Remove(target) => (target, Action::Remove),
        }
    }

    /// What a new value would be lost with. A removal has nothing to lose.
    fn new_dependencies(&self) -> impl Iterator<Item = Address<'_>> {
        let set = if let Self::Set(key, new) = self { Some((*key, new)) } else { None };
        set.into_iter().flat_map(|(key, new)| {
            let tags = new.freshness.details().tags.iter().map(|tag| Address::Tag(&tag.name));
            tags.chain([Address::Entry(key), Address::Epoch])
        })
    }

    fn encoded_bytes(&self) -> usize {
        let Self::Set(_, NewValue { record: Some(record), .. }) = self else { return 0 };
        record.bytes().len()
    }
}

fn removal<V>(key: &str) -> Write<'_, V> {
    Write::Remove(Target::Key(key))
}

impl<V: Value> Engine<V> {
    /// Sets each of these distinct keys, or with no value, removes it. It goes through all of them
    /// even after a failure, because each old value is outdated, and returns the first error.
    pub(crate) fn write_keys<'k>(
        &self,
        entries: impl IntoIterator<Item = (&'k str, Option<V>)>,
        options: &Options,
    ) -> Result<()> {
        let (mut entries, mut outcome) = (entries.into_iter(), Ok(()));
        let most_keys = self.keys_per_part();
        loop {
            let (mut part, mut bytes) = (Vec::new(), 0);
            while part.len() < most_keys
                && bytes < BYTES_PER_PART
                && let Some((key, value)) = entries.next()
            {
                let prepare = || self.prepare_set(key, value, options);
                let remove_the_rest = || {
                    part.iter().for_each(|it: &Write<'_, V>| self.remove_instead(it.subject().0));
                    let rest = [key].into_iter().chain(entries.by_ref().map(|(key, _)| key));
                    rest.for_each(|key| self.remove_instead(Target::Key(key)));
                };
                match on_panic(prepare, remove_the_rest) {
                    Ok(write) => {
                        bytes += write.encoded_bytes();
                        part.push(write);
                    }
                    Err(error) => {
                        self.remove_instead(Target::Key(key));
                        outcome = outcome.and(Err(error));
                    }
                }
            }
            if part.is_empty() {
                return outcome;
            }
            outcome = outcome.and(self.write(part));
        }
    }

    pub(super) fn keys_per_part(&self) -> usize {
        if self.l1.shared_log.is_some() { LOGGED_KEYS_PER_PART } else { KEYS_PER_PART }
    }

    /// A value that is refused has outdated the old one all the same.
    fn remove_instead(&self, refused: Target<'_>) {
        self.write_quietly(vec![Write::Remove(refused)]).ok();
    }

    /// Step 1 for a value that begins its life now.
    pub(super) fn prepare_set<'k>(
        &self,
        key: &'k str,
        value: Option<V>,
        options: &Options,
    ) -> Result<Write<'k, V>> {
        let Some(value) = value else { return Ok(removal(key)) };
        let now = self.now();
        let freshness = Freshness::begin(options, Timestamp::NEVER, now);
        check_limits(freshness.details())?;
        if !freshness.is_fresh(now) {
            return Ok(removal(key));
        }
        Ok(Write::Set(key, self.prepare(key, value, freshness, now)?))
    }

    /// Step 1.
    pub(super) fn prepare(
        &self,
        key: &str,
        value: V,
        freshness: Freshness,
        now: Timestamp,
    ) -> Result<NewValue<V>> {
        let has_store = self.l1.levels == Levels::MemoryAndStore;
        let record = has_store.then(|| self.encode(&value, &freshness, now)).transpose()?;
        Ok(NewValue { weight: self.l1.weigh(key, Some(&value)), value, freshness, record })
    }

    /// Makes a caller's writes, counts them, and names the cache in their error.
    pub(crate) fn write(&self, writes: Vec<Write<'_, V>>) -> Result<()> {
        let subjects: Vec<_> = writes.iter().map(Write::subject).collect();
        let result = self.write_quietly(writes);
        match &result {
            Ok(()) => subjects.iter().for_each(|subject| self.count_write(*subject)),
            Err(error) if error.kind() != ErrorKind::InvalidInput => {
                for (target, _) in subjects {
                    self.observer().record(
                        EventKind::InvalidationQueued,
                        target.name(),
                        Some(error),
                    );
                }
            }
            Err(_) if matches!(subjects[..], [(_, Action::Remove | Action::Expire)]) => {}
            Err(_) => subjects.iter().for_each(|(target, _)| self.remove_instead(*target)),
        }
        result.map_err(|error| self.name_cache(error))
    }

    pub(super) fn count_write(&self, (target, action): Subject<'_>) {
        let kind = match (target, action) {
            (Target::All, _) => EventKind::Clear,
            (Target::Tag(_), _) => EventKind::RemoveByTag,
            (_, Action::Set) => EventKind::Set,
            (_, Action::Expire) => EventKind::Expire,
            (_, Action::Remove) => EventKind::Remove,
        };
        self.observer().record(kind, target.name(), None);
        if let (Target::Key(key), Action::Expire | Action::Remove) = (target, action) {
            self.note_fate(key, Fate::Invalidated);
        }
    }

    pub(super) fn note_set(&self, key: &str, new: &NewValue<V>) {
        let epoch = new.record.as_ref().map(|record| record.epoch);
        match epoch.is_some() || self.l1.can_hold(new.weight) {
            true => self.note_stored(key, &new.freshness, epoch, self.l1.clock.at_latest()),
            false => self.note_fate(key, Fate::NotStored),
        }
    }

    pub(crate) fn name_cache(&self, error: Error) -> Error {
        error.at(format_args!("cache {:?}", self.observer().cache))
    }

    /// Makes writes, and does not count them.
    pub(super) fn write_quietly(&self, writes: Vec<Write<'_, V>>) -> Result<()> {
        let subjects: Vec<_> = writes.iter().map(Write::subject).collect();
        // The user's store, locker or backplane may panic, at a step that we cannot know.
        let remove_later = || {
            for (target, _) in &subjects {
                self.l1.log_only(*target).ok();
                self.queue(*target, Pending::Both);
            }
        };
        on_panic(|| self.take_steps(writes, &subjects), remove_later)
    }

    fn take_steps(&self, mut writes: Vec<Write<'_, V>>, subjects: &[Subject<'_>]) -> Result<()> {
        let began = self.begin_writes(subjects)?;
        writes.iter().for_each(|write| self.l2.backlog.await_foreign(write.new_dependencies()));
        let logged = self.l1.log_writes(subjects);
        let stored = self.change_store(&mut writes, Audience::OtherProcesses);
        let applied = self.update_memory(writes, logged, stored);
        let published = applied.map(|written| self.publish(subjects, began, written));
        self.update_backlog(subjects, began, published)
    }

    /// Steps 1 to 4, for a write that all have heard of, but whose sender has not changed the store.
    pub(super) fn apply_foreign(&self, write: Write<'_, V>) -> Result<()> {
        let (subjects, mut writes) = ([write.subject()], vec![write]);
        self.begin_writes(&subjects)?;
        let logged = self.l1.log_writes(&subjects);
        let stored = self.change_store(&mut writes, Audience::Nobody);
        self.update_memory(writes, logged, stored).map(drop)
    }

    /// The rest of step 1. The writes make good the invalidations that were queued up to now.
    fn begin_writes(&self, subjects: &[Subject<'_>]) -> Result<Sequence> {
        subjects.iter().try_for_each(|(target, _)| match target {
            Target::Key(key) => check_key(key),
            Target::Tag(tag) => check_tag(tag),
            Target::All => Ok(()),
        })?;
        self.coherence.upkeep();
        Ok(self.l2.backlog.now())
    }

    /// Step 3.
    fn change_store(&self, writes: &mut [Write<'_, V>], audience: Audience) -> Result<Written> {
        let changed = match writes {
            [Write::Expire(key)] => self.expire_record(key),
            [Write::Remove(Target::Tag(tag))] => self.markers().remove_tag(tag),
            [Write::Remove(Target::All)] => self.markers().clear().inspect(|()| {
                self.observer().tolerate(self.l2.backend.purge());
            }),
            entries => return self.write_entries(entries, audience),
        };
        changed.map(|()| Written::Stored)
    }

    /// Step 3 for sets and removals. On a server it tries the epoch that was last read, which saves
    /// a round trip.
    fn write_entries(&self, writes: &mut [Write<'_, V>], audience: Audience) -> Result<Written> {
        let has_records = writes.iter().any(|write| write.encoded_bytes() > 0);
        let mut attempt = |assumed: Option<u64>| {
            self.attach_markers(writes, assumed)?;
            let start = assumed.map(marker_start);
            let entries: Vec<_> = writes.iter_mut().map(entry_write).collect();
            self.l2.write_entries(
                &entries,
                WriteTerms { epoch: start.as_ref().map(|it| &it[..]), audience },
            )
        };
        if !has_records || !self.coherence.spans_hosts() {
            return attempt(None);
        }
        let histories = || self.l2.backend.sightings(Servers::Heard).map(|seen| seen.histories);
        let sound_epoch = || {
            Some(self.last_epoch.load(Relaxed)).filter(|it| *it != 0 && self.l2.still_covers(*it))
        };
        let known = histories();
        match attempt(sound_epoch())? {
            Written::OtherEpoch => attempt(None),
            // The write has met a new primary, so its epoch is about to be replaced.
            _ if sound_epoch().is_none() && histories() != known => attempt(None),
            written => Ok(written),
        }
    }

    /// Makes each new record depend on the present generations of its tags, and on the `assumed`
    /// epoch, or else the present one.
    pub(super) fn attach_markers(
        &self,
        writes: &mut [Write<'_, V>],
        assumed: Option<u64>,
    ) -> Result<()> {
        let (mut entries, records): (Vec<_>, Vec<_>) = writes
            .iter_mut()
            .filter_map(|write| match write {
                Write::Set(_, new) => Some((&mut new.freshness, new.record.as_mut()?)),
                _ => None,
            })
            .unzip();
        let Some(now) = records.first().map(|record| record.written_at) else { return Ok(()) };
        let epoch = assumed.map_or_else(|| self.markers().epoch(), Ok)?;
        self.last_epoch.store(epoch, Relaxed);
        self.markers().attach(&mut entries, now)?;
        for (freshness, record) in entries.into_iter().zip(records) {
            (record.epoch, record.freshness) = (epoch, freshness.clone());
        }
        Ok(())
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
                _ => return self.l2.confirm_absence(key),
            };
            let now = self.now();
            let replaces = Replaces::record(&bytes);
            let Some(mut record) =
                Record::decode(key, bytes).ok().filter(|it| now < it.freshness.kept_until)
            else {
                break;
            };
            record.freshness.expire(now);
            match self.l2.rewrite(&record.write(key, now), &replaces) {
                Ok(true) => return Ok(()),
                Ok(false) => {}
                // A full disk or server may still take a removal.
                Err(_) => break,
            }
        }
        // What cannot be rewritten is removed, which costs only its use as a fallback.
        self.l2.delete(address)
    }

    /// Step 4.
    pub(super) fn update_memory<T>(
        &self,
        writes: Vec<Write<'_, V>>,
        logged: LoggedWrites<'_>,
        stored: Result<T>,
    ) -> Result<T> {
        let mut snapshots = self.l1.end_writes(logged).map(Vec::into_iter);
        for write in writes {
            match (write, snapshots.as_mut().ok().and_then(|it| it.next()?), self.l1.levels) {
                (Write::Set(key, new), Some(snapshot), _) => {
                    self.note_set(key, &new);
                    self.l1.keep_written(key, &snapshot, stored.is_ok().then(|| new.for_memory()));
                }
                (Write::Expire(key), _, Levels::MemoryOnly) => self.l1.expire(key),
                (write, ..) => self.l1.evict(write.subject().0),
            }
        }
        self.follow_store();
        snapshots.and(stored)
    }

    /// Step 5. It may be slow, so the backlog first learns that the store needs no more from it.
    fn publish(&self, subjects: &[Subject<'_>], began: Sequence, written: Written) -> Result<()> {
        made_good(subjects).for_each(|target| self.l2.backlog.note_stored(target, began));
        if written == Written::Announced { Ok(()) } else { self.coherence.publish(subjects) }
    }

    /// Step 6. The outer result is the store's, and the inner one the backplane's.
    fn update_backlog(
        &self,
        subjects: &[Subject<'_>],
        began: Sequence,
        outcome: Result<Result<()>>,
    ) -> Result<()> {
        let queue = |pending| subjects.iter().for_each(|(target, _)| self.queue(*target, pending));
        let settle = |target| self.l2.backlog.settle(target, Pending::Both, began);
        match &outcome {
            Ok(Ok(())) => made_good(subjects).for_each(settle),
            Ok(Err(_)) => queue(Pending::Publication),
            Err(error) if error.kind() == ErrorKind::InvalidInput => {}
            // The backplane is told only once the removal has been made.
            Err(_) => queue(Pending::Both),
        }
        outcome?
    }

    pub(super) fn queue(&self, target: Target<'_>, pending: Pending) {
        self.l2.backlog.add(target, pending);
        // Again, for a read that came between the write and its entry in the backlog.
        self.l1.evict(target);
        self.l2.backlog.ensure_retry_thread();
    }
}

/// An expired value is still there, so `expire` does not make good a failed removal.
fn made_good<'a>(subjects: &[Subject<'a>]) -> impl Iterator<Item = Target<'a>> {
    subjects.iter().filter(|(_, action)| *action != Action::Expire).map(|(target, _)| *target)
}

/// What a set or a removal does to the store.
pub(super) fn entry_write<'w, V>(write: &'w mut Write<'_, V>) -> EntryWrite<'w> {
    let key = write.subject().0.name().unwrap_or_default();
    let Write::Set(_, NewValue { record: Some(record), .. }) = write else {
        return EntryWrite::new(key, None);
    };
    record.write(key, record.written_at)
}

/// Runs `work`. If it panics, runs `clean_up` before the panic goes on.
pub(crate) fn on_panic<T>(work: impl FnOnce() -> T, clean_up: impl FnOnce()) -> T {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| {
        clean_up();
        resume_unwind(panic)
    })
}
