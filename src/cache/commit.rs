//! Stores what a load brought, if no write has overtaken it.

use std::collections::{HashMap, HashSet};

use super::Entry;
use super::engine::{Engine, Levels, Value};
use super::life::Life;
use super::load::{Claim, Tenure};
use super::local::Cached;
use super::markers::Beginning;
use super::read::Sighting;
use super::record::Record;
use super::stats::EventKind;
use crate::backend::Put;
use crate::clock::Timestamp;
use crate::{Expiry, Result};

pub(super) struct Commit<'a, V> {
    pub(super) engine: &'a Engine<V>,
    pub(super) claim: Claim<'a>,
    /// `None` if the store failed.
    pub(super) beginning: Option<Beginning>,
}

/// What to keep for one key.
struct Draft<'a, V> {
    sighting: &'a Sighting<'a, V>,
    cached: Cached<V>,
    /// `None` if only memory is to have it.
    record: Option<Vec<u8>>,
}

impl<V: Value> Commit<'_, V> {
    pub(super) fn values(
        self,
        sightings: &[Sighting<'_, V>],
        entries: &mut [Entry<V>],
        values: &[Option<V>],
    ) -> Result<()> {
        let (engine, now) = (self.engine, self.engine.now());
        let mut drafts = Vec::with_capacity(values.len());
        for ((sighting, entry), value) in sightings.iter().zip(entries).zip(values) {
            if let (Some(_), Some(life)) = (value, entry.life(now)?) {
                drafts.push(Draft {
                    sighting,
                    cached: Cached { value: value.clone(), life },
                    record: None,
                });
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
        let mut lives: Vec<_> = drafts.iter_mut().map(|draft| &mut draft.cached.life).collect();
        markers.attach(&mut lives, now)?;
        let mut escaped = markers.escaped(beginning, &lives)?.into_iter();
        drafts.retain(|_| escaped.next() == Some(true));
        for draft in drafts {
            match draft.cached.value.as_ref().map(|value| self.engine.encode(value)).transpose() {
                Ok(value) => {
                    let (epoch, life) = (beginning.epoch, draft.cached.life.clone());
                    let record = Record { epoch, written_at: now, life, value: value.as_deref() };
                    draft.record = Some(record.encode(draft.sighting.key));
                }
                Err(error) => self.engine.observer().swallow(EventKind::CodecError, &error),
            }
        }
        Ok(())
    }

    /// Tells other callers to rest, where the options ask for that.
    pub(super) fn failure(self, sightings: &[Sighting<'_, V>], entries: &[Entry<V>]) {
        // A commit would end the lease of the holder, whose load may still succeed.
        if self.claim.tenure == Tenure::Shared {
            return;
        }
        let now = self.engine.now();
        let mut drafts = Vec::new();
        for (sighting, entry) in sightings.iter().zip(entries) {
            let mut cached =
                entry.previous.clone().unwrap_or(Cached { value: None, life: Life::default() });
            if cached.life.note_failure(&entry.options, now) && now < cached.life.kept_until {
                let record = self
                    .failure_record(sighting, &cached, now)
                    .map(|record| record.encode(sighting.key));
                drafts.push(Draft { sighting, cached, record });
            }
        }
        self.keep(drafts, now);
    }

    /// Reuses the stored bytes and generations, so that the value is neither changed nor revived.
    fn failure_record<'s>(
        &self,
        sighting: &'s Sighting<'_, V>,
        cached: &Cached<V>,
        now: Timestamp,
    ) -> Option<Record<'s>> {
        let life = cached.life.clone();
        match &sighting.record {
            Some(bytes) => Some(Record { life, ..Record::decode(sighting.key, bytes).ok()? }),
            None if cached.value.is_none() => Some(Record {
                epoch: self.beginning.as_ref()?.epoch,
                written_at: now,
                life,
                value: None,
            }),
            None => None,
        }
    }

    /// Commits to the store, then to memory, and returns the keys that were kept.
    ///
    /// A draft that the store could not take still goes to memory, where its watch guards it.
    fn keep<'d>(mut self, drafts: Vec<Draft<'d, V>>, now: Timestamp) -> HashSet<&'d str> {
        let by_key: HashMap<_, _> =
            drafts.iter().map(|draft| (draft.sighting.key, draft)).collect();
        let put = |key: &&str| {
            let draft = by_key.get(key)?;
            let expiry = Expiry::between(now, draft.cached.life.kept_until);
            Some(Put {
                value: draft.record.as_deref()?,
                expiry,
                replaces: draft.sighting.replaces.clone()?,
            })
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
        let is_in_store = draft.record.is_some() && self.engine.levels == Levels::MemoryAndStore;
        self.engine.local.keep_loaded(&draft.sighting.watch, draft.cached) || is_in_store
    }
}
