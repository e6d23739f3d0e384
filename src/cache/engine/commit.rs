//! Stores what a load brought, if no write has overtaken it.

use std::collections::{HashMap, HashSet};

use super::load::{Claim, Tenure};
use super::read::Sighting;
use super::{Engine, Value};
use crate::base::clock::Timestamp;
use crate::cache::model::entry::Cached;
use crate::cache::model::freshness::Life;
use crate::cache::model::record::Record;
use crate::cache::stats::EventKind;
use crate::cache::store::markers::Beginning;
use crate::parts::backend::{Address, Backend, Put, Replaces};
use crate::{Entry, Expiry, Result};

pub(crate) struct Commit<'a, V> {
    pub(crate) engine: &'a Engine<V>,
    pub(crate) claim: Claim<'a>,
    /// `None` if the store failed.
    pub(crate) beginning: Option<Beginning>,
}

/// What to keep for one key.
struct Draft<'a, V> {
    sighting: &'a Sighting<'a, V>,
    previous: Option<&'a Life>,
    value: Option<&'a V>,
    life: Life,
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
            let mut tags = self.life.details().tags.iter();
            tags.any(|new| new.name == old.name && new.generation != old.generation)
        })
    }
}

impl<V: Value> Commit<'_, V> {
    pub(crate) fn values(
        self,
        sightings: &[Sighting<'_, V>],
        entries: &mut [Entry<V>],
        values: &[Option<V>],
    ) -> Result<()> {
        let (engine, now) = (self.engine, self.engine.now());
        let mut drafts = Vec::with_capacity(values.len());
        for ((sighting, entry), value) in sightings.iter().zip(entries).zip(values) {
            if let (Some(value), Some(life)) = (value, entry.life(now)?) {
                let previous = entry.previous.as_ref().map(|previous| &previous.life);
                drafts.push(Draft { sighting, previous, value: Some(value), life, record: None });
            }
        }
        let loaded: Vec<_> = drafts.iter().map(|draft| draft.sighting.key).collect();
        if let Some(beginning) = self.beginning.as_ref().filter(|_| !loaded.is_empty()) {
            engine.observer().tolerate(self.add_records(&mut drafts, beginning, now));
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
        beginning: &Beginning,
        now: Timestamp,
    ) -> Result<()> {
        let markers = self.engine.markers();
        let mut lives: Vec<_> = drafts.iter_mut().map(|draft| &mut draft.life).collect();
        markers.attach(&mut lives, now)?;
        let mut escaped = markers.escaped(beginning, &lives)?.into_iter();
        drafts.retain(|draft| escaped.next() == Some(true) && !draft.has_lost_a_tag(now));
        for draft in drafts {
            match draft.value.map(|value| self.engine.encode(value, &draft.life, now)) {
                Some(Ok(mut record)) => {
                    record.epoch = beginning.epoch;
                    draft.record = Some(record);
                }
                Some(Err(error)) => self.engine.observer().swallow(EventKind::CodecError, &error),
                None => {}
            }
        }
        Ok(())
    }

    /// Tells other callers to rest, where the options ask for that.
    pub(crate) fn failure(self, sightings: &[Sighting<'_, V>], entries: &[Entry<V>]) {
        // A commit would end the lease of the holder, whose load may still succeed.
        if self.claim.tenure == Tenure::Shared {
            return;
        }
        let now = self.engine.now();
        let mut drafts = Vec::new();
        for (sighting, entry) in sightings.iter().zip(entries) {
            let previous = entry.previous.as_ref();
            let value = previous.and_then(|previous| previous.value.as_ref());
            let mut life = previous.map(|previous| previous.life.clone()).unwrap_or_default();
            if life.note_failure(&entry.options, now) && now < life.kept_until {
                let record = self.failure_record(sighting, value, &life, now);
                // Memory may keep what the store has no say in, but not what it has replaced.
                if record.is_some() || !matches!(sighting.replaces, Some(Replaces::Record(_))) {
                    drafts.push(Draft { sighting, previous: None, value, life, record });
                }
            }
        }
        self.keep(drafts, now);
    }

    /// Reuses the stored bytes and generations, so that the value is neither changed nor revived.
    fn failure_record(
        &self,
        sighting: &Sighting<'_, V>,
        value: Option<&V>,
        life: &Life,
        now: Timestamp,
    ) -> Option<Record> {
        let epoch = self.beginning.as_ref()?.epoch;
        if value.is_none() {
            let mut record = Record::new(None, life.clone(), now);
            record.epoch = epoch;
            return Some(record);
        }
        let seen = sighting.replaces.as_ref().filter(|it| matches!(it, Replaces::Record(_)))?;
        let found = self.engine.store.read_one(Address::Entry(sighting.key));
        let is_same = seen.matches(&found);
        let bytes = self.engine.observer().tolerate(found)?.filter(|_| is_same)?;
        let mut record = Record::decode(sighting.key, bytes).ok()?;
        record.life = life.clone();
        Some(record)
    }

    /// Commits to the store, then to memory, and returns the keys that were kept.
    ///
    /// A draft that the store could not take still goes to memory, where its watch guards it.
    fn keep<'d>(mut self, mut drafts: Vec<Draft<'d, V>>, now: Timestamp) -> HashSet<&'d str> {
        let mut by_key: HashMap<_, _> =
            drafts.iter_mut().map(|draft| (draft.sighting.key, draft)).collect();
        let put = |key: &&str| {
            let draft = by_key.remove(*key)?;
            let expiry = Expiry::between(now, draft.life.kept_until);
            let replaces = draft.sighting.replaces.clone()?;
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
        let accepted = drafts.into_iter().filter(|draft| !refused.contains(draft.sighting.key));
        accepted
            .filter_map(|draft| Some(draft.sighting.key).filter(|_| self.keep_in_memory(draft)))
            .collect()
    }

    fn keep_in_memory(&self, draft: Draft<'_, V>) -> bool {
        let Draft { sighting, value, life, record, .. } = draft;
        // Dropped before the value is cloned, so that a large one exists only twice.
        let is_in_store = record.map(drop).is_some();
        let cached = Cached { value: value.cloned(), life };
        self.engine.local.keep_loaded(&sighting.watch, cached) || is_in_store
    }
}
