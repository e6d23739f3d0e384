//! Finds what memory and the store hold for some keys.

use super::{Engine, Value};
use crate::base::clock::Timestamp;
use crate::cache::memory::l1::{Levels, Trust, Watch};
use crate::cache::model::entry::Cached;
use crate::cache::model::freshness::Life;
use crate::cache::model::record::Record;
use crate::cache::stats::EventKind;
use crate::cache::store::markers::generation;
use crate::parts::backend::{Address, Backend, Found, Put, Replaces};
use crate::{Answer, ErrorKind, Expiry, Result};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Level {
    Memory,
    Store,
}

/// What is known of one key.
pub(crate) struct Sighting<'a, V> {
    pub(crate) key: &'a str,
    pub(crate) watch: Watch<'a>,
    /// It is valid, but perhaps not fresh.
    pub(crate) cached: Option<Cached<V>>,
    level: Level,
    /// What a load would replace, or `None` if it must leave the store alone.
    pub(crate) replaces: Option<Replaces>,
}

impl<V: Value> Sighting<'_, V> {
    /// The life of the value, if there is one.
    pub(crate) fn life(&self) -> Option<&Life> {
        self.cached.as_ref().filter(|cached| cached.value.is_some()).map(|cached| &cached.life)
    }
}

impl<V: Value> Engine<V> {
    /// Looks in memory, and in the store for keys whose copy is in doubt or not `enough`.
    /// A failure of the store is counted, and leaves what memory has.
    pub(crate) fn look<'a>(
        &'a self,
        keys: &[&'a str],
        enough: impl Fn(&Life) -> bool,
    ) -> Vec<Sighting<'a, V>> {
        self.upkeep();
        let now = self.now();
        let mut doubts = Vec::with_capacity(keys.len());
        let mut sight = |key: &&'a str| {
            let watch = self.local.watch(key);
            let (cached, trust) = self.local.copy(key, now).unzip();
            let is_settled = trust == Some(Trust::Full)
                && cached.as_ref().is_some_and(|cached| enough(&cached.life));
            doubts.push((!is_settled).then_some(trust));
            Sighting {
                key,
                watch,
                cached,
                level: Level::Memory,
                replaces: Some(Replaces::Anything),
            }
        };
        let mut sightings: Vec<_> = keys.iter().map(&mut sight).collect();
        let mut in_doubt: Vec<_> =
            sightings.iter_mut().zip(doubts).filter_map(|(it, doubt)| Some((it, doubt?))).collect();
        match self.levels {
            _ if in_doubt.is_empty() => {}
            Levels::MemoryOnly => {
                in_doubt.iter_mut().for_each(|(it, trust)| self.recheck_copy(it, *trust))
            }
            Levels::MemoryAndStore => self.ask_store(&mut in_doubt),
        }
        sightings
    }

    fn ask_store(&self, in_doubt: &mut [(&mut Sighting<'_, V>, Option<Trust>)]) {
        let keys: Vec<_> = in_doubt.iter().map(|(sighting, _)| sighting.key).collect();
        let stored = self.observer().tolerate(self.read_records(&keys));
        let mut stored = stored.into_iter().flatten();
        for (sighting, trust) in in_doubt {
            let Some(stored) = stored.next() else {
                self.make_do(sighting, *trust);
                continue;
            };
            sighting.replaces = Some(stored.replaces);
            match stored.valid {
                Ok(valid) => self.adopt(sighting, valid),
                Err(error) => {
                    if error.kind() == ErrorKind::UnsupportedFormat {
                        sighting.replaces = None;
                    }
                    self.observer().swallow(EventKind::StoreError, &error);
                    self.make_do(sighting, *trust);
                }
            }
        }
    }

    /// Reads records, and checks them against the markers.
    fn read_records(&self, keys: &[&str]) -> Result<Vec<Stored>> {
        let addresses: Vec<_> =
            keys.iter().map(|key| Address::Entry(key)).chain([Address::Epoch]).collect();
        let mut found = self.store.read(&addresses)?;
        let (epoch, now) = (generation(&found.pop().unwrap_or(Ok(None)))?, self.now());
        let mut stored: Vec<_> = keys
            .iter()
            .zip(found)
            .map(|(key, found)| Stored::check(key, found, epoch, now))
            .collect();
        let lives: Vec<_> =
            stored.iter().filter_map(|it| Some(&it.valid.as_ref().ok()?.as_ref()?.life)).collect();
        let mut are_intact = self.markers().verify(&lives)?.into_iter();
        for valid in stored.iter_mut().filter_map(|it| it.valid.as_mut().ok()) {
            valid.take_if(|_| are_intact.next() != Some(true));
        }
        Ok(stored)
    }

    /// Takes the store's word for a key.
    fn adopt(&self, sighting: &mut Sighting<'_, V>, valid: Option<Record>) {
        (sighting.cached, sighting.level) = (None, Level::Store);
        if let Some(mut record) = valid {
            match record.value().map(|(bytes, form)| self.codec.decode(bytes, form)).transpose() {
                Ok(value) => {
                    let mut life = record.life.clone();
                    if self.observer().tolerate(self.renew(sighting.key, &mut record)) == Some(true)
                    {
                        sighting.replaces = Some(Replaces::record(record.bytes()));
                        life = record.life;
                    }
                    sighting.cached = Some(Cached { value, life });
                }
                Err(error) => self.observer().swallow(EventKind::CodecError, &error),
            }
        }
        // The record has been dropped, so a large value exists only twice.
        self.local.keep_read(&sighting.watch, sighting.cached.clone());
    }

    /// Records a read of a sliding value, and says whether the store took the changed record.
    fn renew(&self, key: &str, record: &mut Record) -> Result<bool> {
        let now = self.now();
        let Some(life) = record.life.renewed(now) else { return Ok(false) };
        self.markers().prolong(&life, now)?;
        let (expiry, replaces) =
            (Expiry::between(now, life.kept_until), Replaces::record(record.bytes()));
        record.life = life;
        self.store.swap(Address::Entry(key), &Put { value: record.encode(key), expiry, replaces })
    }

    /// Keeps of a doubted copy what holds without the store's word.
    fn make_do(&self, sighting: &mut Sighting<'_, V>, trust: Option<Trust>) {
        if trust == Some(Trust::TagsChanged) {
            sighting.cached = None;
        }
        if let Some(cached) = sighting.cached.as_mut().filter(|_| self.local.is_isolated()) {
            cached.life.fresh_until = Timestamp::ZERO;
        }
    }

    /// With no store, only a sliding value has anything to gain from a second look.
    fn recheck_copy(&self, sighting: &mut Sighting<'_, V>, trust: Option<Trust>) {
        if self.local.is_isolated() || trust == Some(Trust::TagsChanged) {
            return self.make_do(sighting, trust);
        }
        if let Some(cached) = &mut sighting.cached
            && let Some(life) = cached.life.renewed(self.now())
        {
            cached.life = life;
            self.local.keep_read(&sighting.watch, sighting.cached.clone());
        }
    }

    /// Gives out the sighting's value, and counts it.
    pub(crate) fn answer(&self, sighting: Sighting<'_, V>, now: Timestamp) -> Option<Answer<V>> {
        let Cached { value, life } = sighting.cached?;
        let value = value?;
        if !life.is_fresh(now) {
            self.observer().note(EventKind::StaleAnswer, sighting.key);
            return Some(Answer::Stale(value));
        }
        match sighting.level {
            Level::Memory => self.observer().count_hit(),
            Level::Store => self.observer().note(EventKind::L2Hit, sighting.key),
        }
        Some(Answer::Fresh(value))
    }

    /// Reads without loading. A value is returned until the time that `served_until` picks.
    pub(crate) fn read(
        &self,
        keys: &[&str],
        served_until: impl Fn(&Life) -> Timestamp,
    ) -> Vec<Option<Answer<V>>> {
        let sightings = self.look(keys, |_| true);
        let now = self.now();
        let answer = |sighting: Sighting<'_, V>| {
            if !sighting.life().is_some_and(|life| life.is_fresh(now)) {
                self.observer().note(EventKind::Miss, sighting.key);
            }
            let is_served = now < served_until(sighting.life()?);
            is_served.then(|| self.answer(sighting, now))?
        };
        sightings.into_iter().map(answer).collect()
    }
}

/// What the store holds for a key.
struct Stored {
    replaces: Replaces,
    /// A whole record that nothing has invalidated.
    valid: Result<Option<Record>>,
}

impl Stored {
    fn check(key: &str, found: Found, epoch: Option<u64>, now: Timestamp) -> Self {
        let replaces = Replaces::found(&found);
        let check =
            |bytes| Ok(Some(Record::decode(key, bytes)?).filter(|it| it.is_current(epoch, now)));
        Self { replaces, valid: found.and_then(|bytes| bytes.map_or(Ok(None), check)) }
    }
}
