//! Finds what memory and the store hold for some keys.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use smallvec::SmallVec;

use super::claim::{Attempt, Claim};
use super::misses::{Clue, why_not_fresh};
use super::{Engine, Value};
use crate::base::batch::Batch;
use crate::base::clock::Timestamp;
use crate::cache::memory::l1::{KeySnapshot, Levels};
use crate::cache::memory::outage::Validity;
use crate::cache::model::digest::Fingerprint;
use crate::cache::model::entry::CachedValue;
use crate::cache::model::freshness::Freshness;
use crate::cache::model::record::Record;
use crate::cache::stats::EventKind;
use crate::cache::store::markers::{MarkerSnapshot, generation};
use crate::parts::backend::{Address, Backend, Found, Replaces};
use crate::parts::recent_keys::MissReason;
use crate::{Answer, Error, ErrorKind, Options, Result};

/// Where a value was found.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Source {
    Memory(Validity),
    Store,
}

/// What is known of one key.
pub(crate) struct ReadResult<V> {
    pub(crate) snapshot: KeySnapshot,
    /// No write has invalidated it, but it may have expired.
    pub(crate) cached: Option<CachedValue<V>>,
    source: Source,
    /// The end of freshness of a copy that is not served as fresh, because nothing vouches for it.
    withheld: Option<Timestamp>,
    pub(crate) in_store: InStore,
    /// Why `cached` is `None`.
    absence: Clue,
}

/// What the store holds for a key, as far as a load is concerned.
pub(crate) enum InStore {
    /// The store was not read.
    Unknown,
    Found(Replaces),
    /// Something that a load must not replace.
    Protected,
}

impl InStore {
    pub(super) fn replaceable(&self) -> Option<Replaces> {
        match self {
            Self::Unknown => Some(Replaces::Anything),
            Self::Found(found) => Some(found.clone()),
            Self::Protected => None,
        }
    }
}

impl<V> ReadResult<V> {
    /// A load that began after the caller `arrived` is as fresh as its own would be, even in an outage.
    pub(crate) fn accept_load_since(&mut self, arrived: Instant) {
        if let (Some(cached), Some(fresh_until)) = (&mut self.cached, self.withheld)
            && self.snapshot.was_loaded_since(arrived)
        {
            cached.freshness.fresh_until = fresh_until;
        }
    }

    pub(super) fn clue(&self) -> Clue {
        match &self.cached {
            Some(_) if self.withheld.is_some() => Clue::Known(MissReason::Unknown),
            cached => cached.as_ref().map_or(self.absence, Clue::of),
        }
    }

    pub(crate) fn unstored_load(&self) -> Option<u64> {
        self.cached.as_ref()?.freshness.details().unstored_load
    }

    /// The freshness of the value, if there is one.
    pub(crate) fn freshness(&self) -> Option<&Freshness> {
        self.cached.as_ref().filter(|cached| cached.value.is_some()).map(|cached| &cached.freshness)
    }
}

/// What a read does besides finding the entries.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum ReadScope {
    Entries,
    /// It notes where the markers stand, for a load that is about to begin.
    EntriesAndMarkers,
    /// It does that too if it can claim a single absent key in the same round trip.
    EntriesAndClaim,
}

/// What a read has made ready for a load.
#[derive(Default)]
pub(crate) struct Groundwork {
    pub(crate) markers: Option<MarkerSnapshot>,
    pub(crate) attempt: Option<Attempt>,
}

impl<V: Value> Engine<V> {
    /// Serves the calls that never load. A value is returned until the time that `served_until`
    /// picks.
    pub(crate) fn get(
        &self,
        keys: &[&str],
        served_until: impl Fn(&Freshness) -> Timestamp,
    ) -> Vec<Option<Answer<V>>> {
        let (reads, _) = self.read(keys, None, |_| true, ReadScope::Entries);
        let now = self.now();
        let answer = |(key, read): (&&str, ReadResult<V>)| {
            self.count_read(key, &read, now);
            let is_served = now < served_until(read.freshness()?);
            is_served.then(|| self.answer(key, read, now))?
        };
        keys.iter().zip(reads).map(answer).collect()
    }

    /// Reads memory, and then the store for keys whose copy is in doubt or not `enough`. A failure
    /// of the store is counted, and leaves what memory has. A value that lacks the `wanted`
    /// fingerprint counts as absent.
    pub(crate) fn read(
        &self,
        keys: &[&str],
        wanted: Option<Fingerprint>,
        enough: impl Fn(&CachedValue<V>) -> bool,
        scope: ReadScope,
    ) -> (Vec<ReadResult<V>>, Groundwork) {
        self.coherence.before_read();
        let now = self.now();
        let mut reads: Vec<_> = keys.iter().map(|key| self.read_memory(key, wanted, now)).collect();
        let is_settled = |read: &ReadResult<V>| {
            read.source == Source::Memory(Validity::Current)
                && read.cached.as_ref().is_some_and(&enough)
        };
        let is_batch = keys.len() > 1;
        let (keys, mut in_doubt): (Batch<&str>, Batch<_>) =
            keys.iter().copied().zip(&mut reads).filter(|(_, read)| !is_settled(read)).unzip();
        let mut groundwork = Groundwork::default();
        // A batch claims only once it knows what it lacks, so that it holds up no other key.
        let scope = if scope == ReadScope::EntriesAndClaim && is_batch {
            ReadScope::Entries
        } else {
            scope
        };
        match self.l1.levels {
            _ if keys.is_empty() => {}
            Levels::MemoryOnly => keys
                .iter()
                .zip(&mut in_doubt)
                .for_each(|(key, read)| self.renew_in_memory(key, read)),
            Levels::MemoryAndStore => match self.read_store(&keys, &mut in_doubt, wanted, scope) {
                Ok(made) => groundwork = made,
                Err(error) => {
                    self.observer().swallow(EventKind::StoreError, &error);
                    in_doubt.iter_mut().for_each(|read| self.do_without_store(read));
                }
            },
        }
        drop(in_doubt);
        (reads, groundwork)
    }

    fn read_memory(&self, key: &str, wanted: Option<Fingerprint>, now: Timestamp) -> ReadResult<V> {
        let snapshot = self.l1.snapshot(key, None);
        let copy = self.l1.copy(key, now);
        let absence = match (&copy, self.l1.levels) {
            (_, Levels::MemoryAndStore) => Clue::Known(MissReason::Unknown),
            (Some(_), _) => Clue::Known(MissReason::OtherVersion),
            (None, _) => Clue::Absent(None),
        };
        let (cached, validity) =
            copy.filter(|(it, _)| it.freshness.has_fingerprint(wanted)).unzip();
        let source = Source::Memory(validity.unwrap_or(Validity::Due));
        ReadResult { snapshot, cached, source, withheld: None, in_store: InStore::Unknown, absence }
    }

    /// Reads the records and the epoch in one call, and checks each record against its markers.
    ///
    /// A load stores its value under the very epoch that its previous value was checked against.
    /// With two reads, a `clear` between them could carry that value into the new epoch.
    fn read_store(
        &self,
        keys: &[&str],
        reads: &mut [&mut ReadResult<V>],
        wanted: Option<Fingerprint>,
        scope: ReadScope,
    ) -> Result<Groundwork> {
        let (mut found, attempt) = self.read_records(keys, scope)?;
        let mut markers = found.drain(keys.len()..);
        let (epoch, log) = (markers.next().unwrap_or(Ok(None)), markers.next());
        drop(markers);
        let (present, now) = (generation(&epoch)?, self.now());
        if let Some(epoch) = present.filter(|_| self.coherence.spans_hosts()) {
            self.last_epoch.store(epoch, Relaxed);
        }
        let will_load = scope == ReadScope::EntriesAndMarkers || matches!(attempt, Some(Ok(_)));
        let log = log.filter(|_| will_load);
        // Before the tags are checked, so that a removal shows in one or the other.
        let noted =
            log.and_then(|log| self.observer().tolerate(self.markers().snapshot(epoch, log)));

        let check = |(key, found): (&&str, Found)| self.check(key, found, present, now);
        let stored: Batch<_> = keys.iter().zip(found).map(check).collect();
        let records = stored.iter().filter_map(|it| it.valid.as_ref().ok()?.as_ref());
        let tags = self.markers().generations(records.map(|record| &record.freshness))?;
        let objection = |Record { freshness, epoch, .. }: &Record| {
            // A tag's marker may have come from a node whose failover has only now shown.
            let is_covered = freshness.details().tags.is_empty() || self.l2.still_covers(*epoch);
            match is_covered && tags.are_those_of(freshness) {
                false => Some(MissReason::Invalidated),
                true => (!freshness.has_fingerprint(wanted)).then_some(MissReason::OtherVersion),
            }
        };
        for ((key, read), stored) in keys.iter().zip(reads).zip(stored) {
            read.in_store = InStore::Found(stored.replaces);
            match stored.valid {
                Ok(valid) => {
                    let objection = valid.as_ref().and_then(objection).or(stored.objection);
                    read.absence =
                        objection.map_or(Clue::Absent(Some(present.unwrap_or(0))), Clue::Known);
                    self.adopt(key, read, valid.filter(|_| objection.is_none()));
                }
                Err(error) => self.do_without_record(read, &error),
            }
        }
        Ok(Groundwork { markers: noted, attempt })
    }

    /// Reads the entries, the epoch, and for a load, the removal log.
    fn read_records(
        &self,
        keys: &[&str],
        scope: ReadScope,
    ) -> Result<(Vec<Found>, Option<Attempt>)> {
        let may_claim = scope == ReadScope::EntriesAndClaim && self.l2.backend.claims_on_read();
        let permits = may_claim.then(|| self.l1.permits(keys).ok()).flatten();
        let mut addresses: SmallVec<[_; 3]> = keys.iter().map(|key| Address::Entry(key)).collect();
        addresses.push(Address::Epoch);
        if scope == ReadScope::EntriesAndMarkers || permits.is_some() {
            addresses.push(Address::Removals);
        }
        let Some(permits) = permits else { return Ok((self.l2.read(&addresses)?, None)) };
        let (found, leases) = self.l2.read_claiming(keys[0], &addresses)?;
        Ok((found, leases.map(|leases| Claim::unless_contended(Some(leases), permits))))
    }

    fn do_without_record(&self, read: &mut ReadResult<V>, error: &Error) {
        self.observer().swallow(EventKind::StoreError, error);
        // Memory's copy was taken before the epoch was read.
        self.l1.catch_up();
        read.cached.take_if(|_| !self.l1.is_unchanged(&read.snapshot));
        self.do_without_store(read);
        // Another host's `clear` may be on its way, and the copy must not outlive it.
        let may_be_cleared = self.coherence.spans_hosts() && read.cached.is_some();
        if may_be_cleared || error.kind() == ErrorKind::UnsupportedFormat {
            read.in_store = InStore::Protected;
        }
    }

    pub(super) fn check(
        &self,
        key: &str,
        found: Found,
        epoch: Option<u64>,
        now: Timestamp,
    ) -> Stored {
        let objection = |record: &Record| match record {
            _ if Some(record.epoch) != epoch => Some(MissReason::Invalidated),
            _ if record.value_version != self.value_version => Some(MissReason::OtherVersion),
            _ => (!record.is_current(epoch, now)).then(|| why_not_fresh(&record.freshness)),
        };
        let replaces = Replaces::found(&found);
        let decoded = found.and_then(|bytes| bytes.map(|it| Record::decode(key, it)).transpose());
        let objection = decoded.as_ref().ok().and_then(|record| objection(record.as_ref()?));
        Stored { replaces, valid: decoded.map(|it| it.filter(|_| objection.is_none())), objection }
    }

    /// `None` if the value has another shape, which is a miss like another version.
    pub(super) fn decode(&self, record: &Record) -> Result<Option<CachedValue<V>>> {
        let cached = |value| CachedValue { value, freshness: record.freshness.clone() };
        let Some((bytes, form)) = record.value() else { return Ok(Some(cached(None))) };
        Ok(self.codec.decode(bytes, form)?.map(|value| cached(Some(value))))
    }

    /// Takes the store's word for a key, and gives memory a copy.
    fn adopt(&self, key: &str, read: &mut ReadResult<V>, valid: Option<Record>) {
        (read.cached, read.source) = (None, Source::Store);
        if let Some(mut record) = valid {
            read.absence = Clue::Known(MissReason::OtherVersion);
            match self.decode(&record) {
                Ok(Some(mut cached)) => {
                    if self.observer().tolerate(self.renew_record(key, &mut record)) == Some(true) {
                        read.in_store = InStore::Found(Replaces::record(record.bytes()));
                        cached.freshness = record.freshness;
                    }
                    read.cached = Some(cached);
                }
                Ok(None) => {}
                Err(error) => self.observer().swallow(EventKind::CodecError, &error),
            }
        }
        // The record has been dropped, so a large value exists only twice.
        self.l1.keep_read(key, &read.snapshot, read.cached.clone());
    }

    /// Records a read of a sliding value, and says whether the store took the changed record.
    fn renew_record(&self, key: &str, record: &mut Record) -> Result<bool> {
        let now = self.now();
        let Some(freshness) = record.freshness.renewed(now) else { return Ok(false) };
        self.markers().prolong(&freshness, now)?;
        let replaces = Replaces::record(record.bytes());
        record.freshness = freshness;
        self.l2.swap(Address::Entry(key), &record.put(key, now, replaces))
    }

    /// With no store, only a sliding value has anything to gain from a second look.
    fn renew_in_memory(&self, key: &str, read: &mut ReadResult<V>) {
        self.do_without_store(read);
        if let Some(cached) = &mut read.cached
            && !matches!(read.source, Source::Memory(Validity::Unheard(_)))
            && let Some(freshness) = cached.freshness.renewed(self.now())
        {
            cached.freshness = freshness;
            self.l1.keep_read(key, &read.snapshot, read.cached.clone());
        }
    }

    /// Keeps of a doubted copy what holds without the store's word.
    fn do_without_store(&self, read: &mut ReadResult<V>) {
        if let (Some(cached), Source::Memory(Validity::Unheard(until))) =
            (&mut read.cached, read.source)
            && self.now() >= until
        {
            read.withheld = Some(std::mem::take(&mut cached.freshness.fresh_until));
        }
    }

    /// Counts a call that ends with this read.
    pub(super) fn count_read(&self, key: &str, read: &ReadResult<V>, now: Timestamp) {
        match (read.freshness().filter(|freshness| freshness.is_fresh(now)), read.source) {
            (None, _) => self.count_miss(key, read.clue()),
            (_, Source::Memory(_)) => self.observer().count_hit(),
            (_, Source::Store) => self.observer().note(EventKind::L2Hit, key),
        }
    }

    /// Gives out the value that was read.
    pub(crate) fn answer(
        &self,
        key: &str,
        read: ReadResult<V>,
        now: Timestamp,
    ) -> Option<Answer<V>> {
        let CachedValue { value, freshness } = read.cached?;
        let value = value?;
        if !freshness.is_fresh(now) {
            self.observer().note(EventKind::StaleAnswer, key);
            return Some(Answer::Stale(value));
        }
        Some(Answer::Fresh(value))
    }

    /// An answer for each key, if each has a value that its options accept in place of a load. It
    /// reads again, because a removal or the passing of time may have ended a fallback.
    pub(crate) fn fallbacks(&self, keys: &[&str], options: &[&Options]) -> Option<Vec<Answer<V>>> {
        options.iter().try_for_each(|options| options.stale_window().map(drop))?;
        let (reads, _) =
            self.read(keys, options.first()?.fingerprint, |_| true, ReadScope::Entries);
        let now = self.now();
        for (read, options) in reads.iter().zip(options) {
            read.freshness().filter(|it| it.is_fresh(now) || it.is_fallback(options, now))?;
        }
        keys.iter().zip(reads).map(|(key, read)| self.answer(key, read, now)).collect()
    }
}

/// What the store holds for a key.
pub(super) struct Stored {
    pub(super) replaces: Replaces,
    /// A whole record that nothing has invalidated.
    pub(super) valid: Result<Option<Record>>,
    /// Why a record that is there is not valid.
    objection: Option<MissReason>,
}
