//! Finds what memory and the store hold for some keys.

use super::{Engine, Value};
use crate::base::clock::Timestamp;
use crate::cache::memory::l1::{KeySnapshot, Levels, Trust};
use crate::cache::model::entry::CachedValue;
use crate::cache::model::freshness::Freshness;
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
pub(crate) struct ReadResult<'a, V> {
    pub(crate) key: &'a str,
    pub(crate) snapshot: KeySnapshot<'a>,
    /// It is valid, but perhaps not fresh.
    pub(crate) cached: Option<CachedValue<V>>,
    level: Level,
    /// What a load would replace, or `None` if it must leave the store alone.
    pub(crate) replaces: Option<Replaces>,
}

impl<V: Value> ReadResult<'_, V> {
    /// The life of the value, if there is one.
    pub(crate) fn freshness(&self) -> Option<&Freshness> {
        self.cached.as_ref().filter(|cached| cached.value.is_some()).map(|cached| &cached.freshness)
    }
}

impl<V: Value> Engine<V> {
    /// Looks in memory, and in the store for keys whose copy is in doubt or not `enough`.
    /// A failure of the store is counted, and leaves what memory has.
    pub(crate) fn look<'a>(
        &'a self,
        keys: &[&'a str],
        enough: impl Fn(&Freshness) -> bool,
    ) -> Vec<ReadResult<'a, V>> {
        self.upkeep();
        let now = self.now();
        let mut doubts = Vec::with_capacity(keys.len());
        let mut sight = |key: &&'a str| {
            let snapshot = self.l1.snapshot(key);
            let (cached, trust) = self.l1.copy(key, now).unzip();
            let is_settled = trust == Some(Trust::Full)
                && cached.as_ref().is_some_and(|cached| enough(&cached.freshness));
            doubts.push((!is_settled).then_some(trust));
            ReadResult {
                key,
                snapshot,
                cached,
                level: Level::Memory,
                replaces: Some(Replaces::Anything),
            }
        };
        let mut reads: Vec<_> = keys.iter().map(&mut sight).collect();
        let mut in_doubt: Vec<_> =
            reads.iter_mut().zip(doubts).filter_map(|(it, doubt)| Some((it, doubt?))).collect();
        match self.levels {
            _ if in_doubt.is_empty() => {}
            Levels::MemoryOnly => {
                in_doubt.iter_mut().for_each(|(it, trust)| self.recheck_copy(it, *trust))
            }
            Levels::MemoryAndStore => self.ask_store(&mut in_doubt),
        }
        reads
    }

    fn ask_store(&self, in_doubt: &mut [(&mut ReadResult<'_, V>, Option<Trust>)]) {
        let keys: Vec<_> = in_doubt.iter().map(|(read, _)| read.key).collect();
        let stored = self.observer().tolerate(self.read_records(&keys));
        let mut stored = stored.into_iter().flatten();
        for (read, trust) in in_doubt {
            let Some(stored) = stored.next() else {
                self.make_do(read, *trust);
                continue;
            };
            read.replaces = Some(stored.replaces);
            match stored.valid {
                Ok(valid) => self.adopt(read, valid),
                Err(error) => {
                    if error.kind() == ErrorKind::UnsupportedFormat {
                        read.replaces = None;
                    }
                    self.observer().swallow(EventKind::StoreError, &error);
                    self.make_do(read, *trust);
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
        let entries: Vec<_> = stored
            .iter()
            .filter_map(|it| Some(&it.valid.as_ref().ok()?.as_ref()?.freshness))
            .collect();
        let mut are_intact = self.markers().verify(&entries)?.into_iter();
        for valid in stored.iter_mut().filter_map(|it| it.valid.as_mut().ok()) {
            valid.take_if(|_| are_intact.next() != Some(true));
        }
        Ok(stored)
    }

    /// Takes the store's word for a key.
    fn adopt(&self, read: &mut ReadResult<'_, V>, valid: Option<Record>) {
        (read.cached, read.level) = (None, Level::Store);
        if let Some(mut record) = valid {
            match record.value().map(|(bytes, form)| self.codec.decode(bytes, form)).transpose() {
                Ok(value) => {
                    let mut freshness = record.freshness.clone();
                    if self.observer().tolerate(self.renew(read.key, &mut record)) == Some(true) {
                        read.replaces = Some(Replaces::record(record.bytes()));
                        freshness = record.freshness;
                    }
                    read.cached = Some(CachedValue { value, freshness });
                }
                Err(error) => self.observer().swallow(EventKind::CodecError, &error),
            }
        }
        // The record has been dropped, so a large value exists only twice.
        self.l1.keep_read(&read.snapshot, read.cached.clone());
    }

    /// Records a read of a sliding value, and says whether the store took the changed record.
    fn renew(&self, key: &str, record: &mut Record) -> Result<bool> {
        let now = self.now();
        let Some(freshness) = record.freshness.renewed(now) else { return Ok(false) };
        self.markers().prolong(&freshness, now)?;
        let (expiry, replaces) =
            (Expiry::between(now, freshness.kept_until), Replaces::record(record.bytes()));
        record.freshness = freshness;
        self.store.swap(Address::Entry(key), &Put { value: record.encode(key), expiry, replaces })
    }

    /// Keeps of a doubted copy what holds without the store's word.
    fn make_do(&self, read: &mut ReadResult<'_, V>, trust: Option<Trust>) {
        if trust == Some(Trust::TagsChanged) {
            read.cached = None;
        }
        if let Some(cached) = read.cached.as_mut().filter(|_| self.l1.is_disconnected()) {
            cached.freshness.fresh_until = Timestamp::ZERO;
        }
    }

    /// With no store, only a sliding value has anything to gain from a second look.
    fn recheck_copy(&self, read: &mut ReadResult<'_, V>, trust: Option<Trust>) {
        if self.l1.is_disconnected() || trust == Some(Trust::TagsChanged) {
            return self.make_do(read, trust);
        }
        if let Some(cached) = &mut read.cached
            && let Some(freshness) = cached.freshness.renewed(self.now())
        {
            cached.freshness = freshness;
            self.l1.keep_read(&read.snapshot, read.cached.clone());
        }
    }

    /// Gives out the sighting's value, and counts it.
    pub(crate) fn answer(&self, read: ReadResult<'_, V>, now: Timestamp) -> Option<Answer<V>> {
        let CachedValue { value, freshness } = read.cached?;
        let value = value?;
        if !freshness.is_fresh(now) {
            self.observer().note(EventKind::StaleAnswer, read.key);
            return Some(Answer::Stale(value));
        }
        match read.level {
            Level::Memory => self.observer().count_hit(),
            Level::Store => self.observer().note(EventKind::L2Hit, read.key),
        }
        Some(Answer::Fresh(value))
    }

    /// Reads without loading. A value is returned until the time that `served_until` picks.
    pub(crate) fn read(
        &self,
        keys: &[&str],
        served_until: impl Fn(&Freshness) -> Timestamp,
    ) -> Vec<Option<Answer<V>>> {
        let reads = self.look(keys, |_| true);
        let now = self.now();
        let answer = |read: ReadResult<'_, V>| {
            if !read.freshness().is_some_and(|freshness| freshness.is_fresh(now)) {
                self.observer().note(EventKind::Miss, read.key);
            }
            let is_served = now < served_until(read.freshness()?);
            is_served.then(|| self.answer(read, now))?
        };
        reads.into_iter().map(answer).collect()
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
