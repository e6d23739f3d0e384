//! Stores what a load brought, if no write has overtaken it.

use std::collections::{HashMap, HashSet};

use super::load::{Claim, Tenure};
use super::read::ReadResult;
use super::{Engine, Value};
use crate::base::clock::Timestamp;
use crate::cache::model::entry::CachedValue;
use crate::cache::model::freshness::Freshness;
use crate::cache::model::record::Record;
use crate::cache::stats::EventKind;
use crate::cache::store::markers::MarkerSnapshot;
use crate::parts::backend::{Address, Backend, Put, Replaces};
use crate::{Entry, Expiry, Result};

pub(crate) struct Commit<'a, V> {
    pub(crate) engine: &'a Engine<V>,
    pub(crate) claim: Claim<'a>,
    /// `None` if the store failed.
    pub(crate) markers_before: Option<MarkerSnapshot>,
}

/// What to keep for one key.
struct Draft<'a, V> {
    read: &'a ReadResult<'a, V>,
    previous: Option<&'a Freshness>,
    value: Option<&'a V>,
    freshness: Freshness,
    /// `None` if only memory is to have it.
    record: Option<Record>,
}

impl<V> Draft<'_, V> {
    /// Whether a tag that it shares with the previous value has a new generation. The log misses a
    /// removal that was between its two steps as the load began.
    fn has_lost_a_tag(&self, now: Timestamp) -> bool {
        // Later, the marker may simply have expired.
        let previous = self.previous.filter(|previous| now < previous.kept_until);
        previous.iter().flat_map(|previous| &previous.details().tags).any(|old| {
            let mut tags = self.freshness.details().tags.iter();
            tags.any(|new| new.name == old.name && new.generation != old.generation)
        })
    }
}

impl<V: Value> Commit<'_, V> {
    pub(crate) fn values(
        self,
        reads: &[ReadResult<'_, V>],
        entries: &mut [Entry<V>],
        values: &[Option<V>],
    ) -> Result<()> {
        let (engine, now) = (self.engine, self.engine.now());
        let mut drafts = Vec::with_capacity(values.len());
        for ((read, entry), value) in reads.iter().zip(entries).zip(values) {
            if let (Some(value), Some(freshness)) = (value, entry.freshness(now)?) {
                let previous = entry.previous.as_ref().map(|previous| &previous.freshness);
                drafts.push(Draft { read, previous, value: Some(value), freshness, record: None });
            }
        }
        let loaded: Vec<_> = drafts.iter().map(|draft| draft.read.key).collect();
        if let Some(markers_before) = self.markers_before.as_ref().filter(|_| !loaded.is_empty()) {
            engine.observer().tolerate(self.add_records(&mut drafts, markers_before, now));
        }
        let kept = self.keep(drafts, now);
        loaded
            .iter()
            .filter(|key| !kept.contains(*key))
            .for_each(|key| engine.observer().note(EventKind::DiscardedLoad, key));
        Ok(())
    }

    /// Drops the drafts that a tag's removal or a `clear` overtook, and encodes the others.
    fn add_records(
        &self,
        drafts: &mut Vec<Draft<'_, V>>,
        markers_before: &MarkerSnapshot,
        now: Timestamp,
    ) -> Result<()> {
        let markers = self.engine.markers();
        let mut entries: Vec<_> = drafts.iter_mut().map(|draft| &mut draft.freshness).collect();
        markers.attach(&mut entries, now)?;
        let mut escaped = markers.escaped(markers_before, &entries)?.into_iter();
        drafts.retain(|draft| escaped.next() == Some(true) && !draft.has_lost_a_tag(now));
        for draft in drafts {
            match draft.value.map(|value| self.engine.encode(value, &draft.freshness, now)) {
                Some(Ok(mut record)) => {
                    record.epoch = markers_before.epoch;
                    draft.record = Some(record);
                }
                Some(Err(error)) => self.engine.observer().swallow(EventKind::CodecError, &error),
                None => {}
            }
        }
        Ok(())
    }

    /// Tells other callers to rest, where the options ask for that.
    pub(crate) fn failure(self, reads: &[ReadResult<'_, V>], entries: &[Entry<V>]) {
        // A commit would end the lease of the holder, whose load may still succeed.
        if self.claim.tenure == Tenure::Shared {
            return;
        }
        let now = self.engine.now();
        let mut drafts = Vec::new();
        for (read, entry) in reads.iter().zip(entries) {
            let previous = entry.previous.as_ref();
            let value = previous.and_then(|previous| previous.value.as_ref());
            let mut freshness =
                previous.map(|previous| previous.freshness.clone()).unwrap_or_default();
            if freshness.note_failure(&entry.options, now) && now < freshness.kept_until {
                let record = self.failure_record(read, value, &freshness, now);
                // Memory may keep what the store has no say in, but not what it has replaced.
                if record.is_some() || !matches!(read.replaces, Some(Replaces::Record(_))) {
                    drafts.push(Draft { read, previous: None, value, freshness, record });
                }
            }
        }
        self.keep(drafts, now);
    }

    /// Reuses the stored bytes and generations, so that the value is neither changed nor revived.
    fn failure_record(
        &self,
        read: &ReadResult<'_, V>,
        value: Option<&V>,
        freshness: &Freshness,
        now: Timestamp,
    ) -> Option<Record> {
        let epoch = self.markers_before.as_ref()?.epoch;
        if value.is_none() {
            let mut record = Record::new(None, freshness.clone(), now);
            record.epoch = epoch;
            return Some(record);
        }
        let seen = read.replaces.as_ref().filter(|it| matches!(it, Replaces::Record(_)))?;
        let found = self.engine.store.read_one(Address::Entry(read.key));
        let is_same = seen.matches(&found);
        let bytes = self.engine.observer().tolerate(found)?.filter(|_| is_same)?;
        let mut record = Record::decode(read.key, bytes).ok()?;
        record.freshness = freshness.clone();
        Some(record)
    }

    /// Commits to the store, then to memory, and returns the keys that were kept.
    ///
    /// A draft that the store could not take still goes to memory, where its watch guards it.
    fn keep<'d>(mut self, mut drafts: Vec<Draft<'d, V>>, now: Timestamp) -> HashSet<&'d str> {
        let mut by_key: HashMap<_, _> =
            drafts.iter_mut().map(|draft| (draft.read.key, draft)).collect();
        let put = |key: &&str| {
            let draft = by_key.remove(*key)?;
            let expiry = Expiry::between(now, draft.freshness.kept_until);
            let replaces = draft.read.replaces.clone()?;
            Some(Put { value: draft.record.as_mut()?.encode(key), expiry, replaces })
        };
        let puts: Vec<_> = self.claim.keys.iter().map(put).collect();
        let mut refused = HashSet::new();
        if let Some(leases) = self.claim.leases.take().filter(|_| puts.iter().any(Option::is_some))
        {
            for ((key, put), stored) in self.claim.keys.iter().zip(&puts).zip(leases.commit(&puts))
            {
                if put.is_some() && self.engine.observer().tolerate(stored) == Some(false) {
                    refused.insert(*key);
                }
            }
        }
        let accepted = drafts.into_iter().filter(|draft| !refused.contains(draft.read.key));
        accepted
            .filter_map(|draft| Some(draft.read.key).filter(|_| self.keep_in_memory(draft)))
            .collect()
    }

    fn keep_in_memory(&self, draft: Draft<'_, V>) -> bool {
        let Draft { read, value, freshness, record, .. } = draft;
        // Dropped before the value is cloned, so that a large one exists only twice.
        let is_in_store = record.map(drop).is_some();
        let cached = CachedValue { value: value.cloned(), freshness };
        self.engine.l1.keep_loaded(&read.snapshot, cached) || is_in_store
    }
}
