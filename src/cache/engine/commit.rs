//! The last step of a miss: stores what the load brought, if no write has overtaken it.
//!
//! Three checks see to that. The lease tells the store of a write to the key, the markers tell of
//! a tag's removal or a `clear`, and the snapshot tells memory of all three.

use std::sync::Arc;
use std::time::Duration;

use super::claim::Claim;
use super::read::InStore;
use super::{Engine, Value};
use crate::base::batch::Batch;
use crate::base::clock::Timestamp;
use crate::base::process::random;
use crate::cache::memory::l1::{KeySnapshot, Levels};
use crate::cache::model::entry::CachedValue;
use crate::cache::model::freshness::Freshness;
use crate::cache::model::record::Record;
use crate::cache::stats::EventKind;
use crate::cache::store::markers::{MarkerSnapshot, marker_start};
use crate::parts::backend::{Address, Backend, Leases, Put, Replaces};
use crate::parts::recent_keys::Fate;
use crate::{Entry, Result};

/// How long the store remembers a load that it could not take. Waiters need far less.
const UNSTORED_KEPT: Duration = Duration::from_secs(60);

/// What a load noted before it began.
pub(crate) struct Commit<V> {
    pub(crate) engine: Arc<Engine<V>>,
    pub(crate) claim: Claim,
    /// How many keys the claim is for. Some found an answer before the load began.
    pub(crate) claimed: usize,
    /// `None` if there is no store, or it failed.
    pub(crate) markers: Option<MarkerSnapshot>,
    /// One for each entry.
    pub(crate) destinations: Vec<Destination>,
}

/// Where one entry's value goes.
pub(crate) struct Destination {
    /// Its place among the claim's keys.
    pub(crate) lease: usize,
    pub(crate) snapshot: KeySnapshot,
    pub(crate) in_store: InStore,
}

/// What to keep for one entry.
struct Draft<'a, V> {
    entry: &'a Entry<V>,
    destination: &'a Destination,
    value: Option<&'a V>,
    freshness: Freshness,
    /// `None` if only memory is to have it.
    record: Option<Record>,
}

/// What the store made of a draft.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Verdict {
    Stored,
    /// A write came first.
    Refused,
    /// It was not asked, or could not take this record.
    Unable,
    /// It did not answer.
    Silent,
}

impl<'a, V: Clone> Draft<'a, V> {
    fn key(&self) -> (&'a str, &'a KeySnapshot) {
        (self.entry.key(), &self.destination.snapshot)
    }

    fn into_cached(self) -> CachedValue<V> {
        // Dropped before the value is cloned, so that a large one exists only twice.
        drop(self.record);
        CachedValue { value: self.value.cloned(), freshness: self.freshness }
    }

    /// Whether a tag that it shares with the previous value has a new generation. The removal log misses
    /// a removal that was between its two steps as the load began.
    fn has_lost_a_tag(&self, now: Timestamp) -> bool {
        let previous = self.entry.previous.as_ref().map(|previous| &previous.freshness);
        // Later, the marker may simply have expired.
        let previous = previous.filter(|previous| now < previous.kept_until);
        previous.iter().flat_map(|previous| &previous.details().tags).any(|old| {
            let mut tags = self.freshness.details().tags.iter();
            tags.any(|new| new.name == old.name && new.generation != old.generation)
        })
    }
}

impl<V: Value> Commit<V> {
    pub(crate) fn store_values(
        mut self,
        entries: &mut [Entry<V>],
        values: &[Option<V>],
    ) -> Result<()> {
        let (mut leases, now) = (self.claim.leases.take(), self.engine.now());
        let mut drafts = Vec::with_capacity(values.len());
        for ((entry, destination), value) in entries.iter_mut().zip(&self.destinations).zip(values)
        {
            if let (Some(value), Some(freshness)) = (value, entry.freshness(now)?) {
                drafts.push(Draft {
                    entry,
                    destination,
                    value: Some(value),
                    freshness,
                    record: None,
                });
            } else {
                self.engine.note_fate(entry.key(), Fate::NotStored);
            }
        }
        if let Some(markers) = self.markers.as_ref().filter(|_| !drafts.is_empty()) {
            // Only a `clear` can overtake a value with no tags, and a server checks for that itself.
            let is_checked = drafts.iter().all(|draft| draft.freshness.details().tags.is_empty())
                && leases.as_mut().is_some_and(|it| it.require_epoch(&marker_start(markers.epoch)));
            let checked =
                if is_checked { Ok(()) } else { self.drop_overtaken(&mut drafts, markers, now) };
            match self.engine.observer().tolerate(checked) {
                Some(()) => self.add_records(&mut drafts, markers.epoch, now),
                None => self.markers = None,
            }
        }
        let verdicts = self.offer_to_store(&mut leases, &mut drafts, now);
        let unable = drafts.iter().filter(|it| verdicts[it.destination.lease] == Verdict::Unable);
        self.release_waiters(&mut leases, unable.map(|it| (it.entry, it.destination)), now);
        self.end_leases(leases);
        for draft in drafts {
            let (key, verdict) = (draft.key(), verdicts[draft.destination.lease]);
            let epoch = self.markers.as_ref().map(|markers| markers.epoch);
            self.engine.keep_loaded(key, draft.into_cached(), (verdict, epoch), now);
        }
        Ok(())
    }

    #[cfg(feature = "cli")]
    pub(crate) fn store_nothing(mut self, entries: &[Entry<V>]) {
        let (mut leases, now) = (self.claim.leases.take(), self.engine.now());
        self.release_waiters(&mut leases, entries.iter().zip(&self.destinations), now);
        for key in entries.iter().map(Entry::key) {
            self.engine.observer().note(EventKind::NotStored, key);
            self.engine.note_fate(key, Fate::NotStored);
        }
    }

    /// Notes in the store which values it could not take, so that nobody waits for them again.
    fn release_waiters<'a>(
        &self,
        leases: &mut Option<Box<dyn Leases>>,
        unable: impl Iterator<Item = (&'a Entry<V>, &'a Destination)>,
        now: Timestamp,
    ) {
        // A commit would end the lease of the holder, whose value may still fit.
        let mut unable = unable.peekable();
        if unable.peek().is_none() || self.claim.permits.is_empty() || self.markers.is_none() {
            return;
        }
        let note = |(entry, destination): (&'a Entry<V>, _)| {
            let note_on = |value, mut freshness: Freshness| {
                freshness.details_mut().unstored_load = Some(random());
                let mut draft = Draft { entry, destination, value, freshness, record: None };
                draft.record = Some(self.amended_record(&draft, now)?);
                Some(draft)
            };
            let previous = entry.previous.as_ref().filter(|it| now < it.freshness.kept_until);
            let amended =
                previous.and_then(|it| note_on(Some(it.value.as_ref()?), it.freshness.clone()));
            amended.or_else(|| {
                note_on(None, Freshness::without_value(&entry.options, now + UNSTORED_KEPT))
            })
        };
        self.offer_to_store(leases, &mut unable.filter_map(note).collect::<Vec<_>>(), now);
    }

    /// Drops the drafts that a tag's removal or a `clear` overtook.
    fn drop_overtaken(
        &self,
        drafts: &mut Vec<Draft<'_, V>>,
        before: &MarkerSnapshot,
        now: Timestamp,
    ) -> Result<()> {
        let markers = self.engine.markers();
        let mut entries: Vec<_> = drafts.iter_mut().map(|draft| &mut draft.freshness).collect();
        markers.attach(&mut entries, now)?;
        let is_removed = markers.removals_since(before)?;
        drafts
            .extract_if(.., |draft| is_removed(&draft.freshness) || draft.has_lost_a_tag(now))
            .for_each(|draft| {
                self.engine.observer().note(EventKind::DiscardedLoad, draft.entry.key())
            });
        Ok(())
    }

    fn add_records(&self, drafts: &mut [Draft<'_, V>], epoch: u64, now: Timestamp) {
        for draft in drafts {
            match draft.value.map(|value| self.encode(draft, value, now)) {
                Some(Ok(mut record)) => {
                    record.epoch = epoch;
                    draft.record = Some(record);
                }
                Some(Err(error)) => self.engine.observer().swallow(EventKind::CodecError, &error),
                None => {}
            }
        }
    }

    fn encode(&self, draft: &Draft<'_, V>, value: &V, now: Timestamp) -> Result<Record> {
        let record = self.engine.encode(value, &draft.freshness, now)?;
        if let (Some(equality), Some((bytes, form))) = (&draft.entry.equality, record.value()) {
            let decoded = self.engine.codec.decode(bytes, form)?;
            decoded.iter().try_for_each(|decoded| equality.check(value, decoded))?;
        }
        Ok(record)
    }

    /// Tells other callers to pause, where the options ask for that.
    pub(crate) fn store_failure(mut self, entries: &[Entry<V>]) {
        // A commit would end the lease of the holder, whose load may still succeed.
        if self.claim.permits.is_empty() {
            return;
        }
        let (mut leases, now) = (self.claim.leases.take(), self.engine.now());
        let mut drafts = Vec::new();
        for (entry, destination) in entries.iter().zip(&self.destinations) {
            let previous = entry.previous.as_ref();
            let mut freshness = previous.map(|it| it.freshness.clone()).unwrap_or_default();
            if freshness.note_failure(&entry.options, now) && now < freshness.kept_until {
                let mut draft =
                    Draft { entry, destination, value: entry.previous(), freshness, record: None };
                draft.record = self.amended_record(&draft, now);
                // Memory may keep what the store has no say in, but not what it has replaced.
                if draft.record.is_some()
                    || !matches!(destination.in_store, InStore::Found(Replaces::Record(_)))
                {
                    drafts.push(draft);
                }
            }
        }
        let verdicts = self.offer_to_store(&mut leases, &mut drafts, now);
        self.end_leases(leases);
        for draft in
            drafts.into_iter().filter(|it| verdicts[it.destination.lease] != Verdict::Refused)
        {
            let ((key, snapshot), l1) = (draft.key(), &self.engine.l1);
            let weight = l1.weigh(key, draft.value);
            l1.keep_loaded(key, snapshot, (draft.into_cached(), weight), now);
        }
    }

    /// Reuses the stored bytes and generations, so that the value is neither changed nor revived.
    fn amended_record(&self, draft: &Draft<'_, V>, now: Timestamp) -> Option<Record> {
        let (epoch, key) = (self.markers.as_ref()?.epoch, draft.entry.key());
        if draft.value.is_none() {
            let mut record =
                Record::new(None, self.engine.value_version, draft.freshness.clone(), now);
            record.epoch = epoch;
            return Some(record);
        }
        let InStore::Found(seen @ Replaces::Record(_)) = &draft.destination.in_store else {
            return None;
        };
        let found = self.engine.l2.read_one(Address::Entry(key));
        let is_same = seen.matches(&found);
        let bytes = self.engine.observer().tolerate(found)?.filter(|_| is_same)?;
        let mut record = Record::decode(key, bytes).ok()?;
        record.freshness = draft.freshness.clone();
        Some(record)
    }

    /// Comes between the store and memory.
    fn end_leases(&self, leases: Option<Box<dyn Leases>>) {
        drop(leases);
        self.engine.follow_store();
        self.engine.l1.catch_up();
    }

    /// Gives a verdict for each lease.
    fn offer_to_store(
        &self,
        leases: &mut Option<Box<dyn Leases>>,
        drafts: &mut [Draft<'_, V>],
        now: Timestamp,
    ) -> Batch<Verdict> {
        let mut puts = Batch::from_elem(None, self.claimed);
        for Draft { entry, destination, record, .. } in drafts {
            if let (Some(record), Some(replaces)) = (record, destination.in_store.replaceable()) {
                puts[destination.lease] = Some(record.put(entry.key(), now, replaces));
            }
        }
        let leases = leases.as_mut().filter(|_| puts.iter().any(Option::is_some));
        let mut replies = leases.map(|leases| leases.commit(&puts)).unwrap_or_default().into_iter();
        let verdict = |put: &Option<Put<'_>>| {
            let reply = replies.next().filter(|_| put.is_some());
            match reply {
                Some(Ok(true)) => Verdict::Stored,
                Some(Ok(false)) => Verdict::Refused,
                Some(Err(error)) => {
                    self.engine.observer().swallow(EventKind::StoreError, &error);
                    if error.is_outage() { Verdict::Silent } else { Verdict::Unable }
                }
                None => Verdict::Unable,
            }
        };
        puts.iter().map(verdict).collect()
    }
}

impl<V: Value> Engine<V> {
    /// A value that the store failed to take still goes to memory, where its snapshot guards it.
    #[inline(always)]
    pub(super) fn keep_loaded(
        &self,
        (key, snapshot): (&str, &KeySnapshot),
        cached: CachedValue<V>,
        (verdict, epoch): (Verdict, Option<u64>),
        now: Timestamp,
    ) {
        if verdict == Verdict::Refused {
            return self.observer().note(EventKind::DiscardedLoad, key);
        }
        let weight = self.l1.weigh(key, cached.value.as_ref());
        let fits = self.l1.can_hold(weight);
        if verdict != Verdict::Stored && (self.l1.levels == Levels::MemoryAndStore || !fits) {
            self.observer().note(EventKind::NotStored, key);
            if !fits {
                snapshot.watch.note_unstored_load();
            }
            self.note_fate(key, Fate::NotStored);
        } else {
            self.note_stored(key, &cached.freshness, epoch, now);
        }
        if !self.l1.keep_loaded(key, snapshot, (cached, weight), now) && verdict != Verdict::Stored
        {
            self.observer().note(EventKind::DiscardedLoad, key);
            self.note_fate(key, Fate::Invalidated);
        }
    }
}
