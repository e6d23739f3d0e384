//! A shard's file, and reading it with no lock and no system call.
//!
//! The file is a header, a hash index and a circular log of records. A record exists once a slot
//! of the index points to it, so one atomic step commits a write. The index is never rebuilt from
//! the log, which is why damage can lose a record but not revive one.

use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::sync::atomic::{AtomicU64, fence};

use super::record::{Head, Name};
use super::slot::{Slot, Standing};
use crate::base::circle::{Circle, WORD_BYTES};
use crate::base::sys::Words;

pub(crate) const SHARDS: usize = 64;
pub(crate) const PAGE_BYTES: usize = 4096;

const MAGIC: u64 = u64::from_ne_bytes(*b"HCSHARD\x02");
/// Version 2 only adds to version 1, so such a file is used as it is.
const FIRST_MAGIC: u64 = u64::from_ne_bytes(*b"HCSHARD\x01");
pub(super) const HEADER_WORDS: usize = 16;
const BUCKET_SLOTS: usize = 8;
const MIN_LOG_WORDS: usize = HEADER_WORDS;
const MIN_BUCKETS: usize = 8;

/// The index is sized to be this many hundredths full when the log is. A name may lie in either of
/// two buckets, so both are then almost never full.
const INDEX_LOAD: usize = 55;

/// As in 2Q, a read does not count while the record is within this part of the log's head.
const WINDOW_SHARE: usize = 16;

/// A torn read can look like damage, but not this many times over with the slot unchanged.
const READS_BEFORE_DAMAGE: usize = 3;

/// The words of the header. All after `Lock` are changed only under it.
#[derive(Clone, Copy)]
pub(crate) enum Field {
    Magic,
    Buckets,
    /// The file's length in words, plus its buckets.
    Check,
    /// The file that this header was made for or adopted in, to tell it from a copy.
    Inode,
    Lock,
    /// Where the next record goes, and where the oldest lies. Both count words through all laps.
    Head,
    Tail,
    LiveWords,
    Records,
    /// The longest record there has been. The log keeps room to move one such.
    LongestRecord,
    LargeBytes,
    /// No record expires sooner.
    FirstExpiry,
    NextReaping,
    /// Counts writes, as `rollback.rs` describes. Adopting a copy raises it without the lock.
    Writes,
    /// The bytes of the records in the main queue, with their files.
    MainBytes,
    Evictions,
}

#[inline]
pub(crate) fn shard_of(name: &Name<'_>) -> usize {
    name.hash as usize % SHARDS
}

/// How a shard's file is divided.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Geometry {
    pub(crate) words: usize,
    pub(crate) buckets: usize,
}

impl Geometry {
    /// For a log of at least `log_words`, whose records have `record_words` on average.
    pub(crate) fn new(log_words: usize, record_words: usize) -> Self {
        // Or the index of an empty shard would take the whole page.
        let log_words = log_words.max(MIN_LOG_WORDS);
        let buckets_for = |log_words: usize| {
            (log_words * 100 / (record_words.max(1) * INDEX_LOAD * BUCKET_SLOTS)).max(MIN_BUCKETS)
        };
        // Twice, so that the index also covers what rounding up to a page adds to the log.
        let rounded = Self::with_buckets(log_words, buckets_for(log_words));
        let buckets = buckets_for(rounded.log_words())
            .min((rounded.words - HEADER_WORDS - log_words) / BUCKET_SLOTS);
        Self { buckets, ..rounded }
    }

    pub(crate) fn with_buckets(log_words: usize, buckets: usize) -> Self {
        let words = HEADER_WORDS + buckets * BUCKET_SLOTS + log_words;
        Self { words: words.next_multiple_of(PAGE_BYTES / WORD_BYTES), buckets }
    }

    pub(crate) fn slots(self) -> usize {
        self.buckets * BUCKET_SLOTS
    }

    pub(crate) fn log_words(self) -> usize {
        self.words - HEADER_WORDS - self.slots()
    }

    pub(crate) fn bytes(self) -> u64 {
        (self.words * WORD_BYTES) as u64
    }
}

/// A record that a reader found whole. It may have expired.
pub(crate) struct Stored {
    pub(crate) head: Head,
    /// Empty if the value has a file of its own.
    pub(crate) packed: Vec<u8>,
}

/// A slot points to something that is not a whole record.
#[derive(Debug)]
pub(crate) struct Damage;

/// Whether a read makes a record less likely to be evicted.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Use {
    Counted,
    Uncounted,
}

#[derive(Debug)]
pub(crate) struct Shard {
    /// Names the file.
    pub(crate) id: u64,
    pub(crate) geometry: Geometry,
    words: Words,
}

impl Shard {
    /// Makes an empty shard of words that are all zero.
    pub(crate) fn format(id: u64, words: Words, buckets: usize) -> Self {
        let shard = Self { id, geometry: Geometry { words: words.len(), buckets }, words };
        shard.set(Field::Magic, MAGIC);
        shard.set(Field::Buckets, buckets as u64);
        shard.set(Field::Check, (shard.words.len() + buckets) as u64);
        shard.set(Field::FirstExpiry, u64::MAX);
        shard
    }

    pub(crate) fn open(id: u64, words: Words) -> Result<Self, Damage> {
        let header = words.get(..HEADER_WORDS).ok_or(Damage)?;
        let [magic, buckets, check] = [Field::Magic, Field::Buckets, Field::Check]
            .map(|it| header[it as usize].load(Relaxed));
        // The log must be longer than any record's head.
        let most_buckets = words.len().saturating_sub(HEADER_WORDS + MIN_LOG_WORDS) / BUCKET_SLOTS;
        let is_whole = matches!(magic, MAGIC | FIRST_MAGIC)
            && (1..=most_buckets as u64).contains(&buckets)
            && check == words.len() as u64 + buckets;
        let geometry = Geometry { words: words.len(), buckets: buckets as usize };
        is_whole.then_some(Self { id, geometry, words }).ok_or(Damage)
    }

    /// Whether the file has turned into private zeros. Ask after using it.
    #[inline]
    pub(crate) fn is_lost(&self) -> bool {
        self.words.is_lost()
    }

    #[inline]
    pub(crate) fn field(&self, field: Field) -> &AtomicU64 {
        &self.words[field as usize]
    }

    #[inline]
    pub(crate) fn get(&self, field: Field) -> u64 {
        self.field(field).load(Relaxed)
    }

    #[inline]
    pub(crate) fn set(&self, field: Field, value: u64) {
        self.field(field).store(value, Relaxed);
    }

    /// What counts against the limit. The first page does not, or a small limit would be spent on
    /// shards that are all but empty.
    pub(crate) fn counted_bytes(&self) -> u64 {
        let file = self.geometry.bytes().saturating_sub(PAGE_BYTES as u64);
        file.saturating_add(self.get(Field::LargeBytes))
    }

    #[inline]
    pub(crate) fn index(&self) -> &[AtomicU64] {
        &self.words[HEADER_WORDS..][..self.geometry.slots()]
    }

    #[inline]
    pub(crate) fn log(&self) -> Circle<'_> {
        Circle(&self.words[HEADER_WORDS + self.geometry.slots()..])
    }

    #[inline]
    fn buckets(&self, name: &Name<'_>) -> [&[AtomicU64]; 2] {
        let second = (name.hash ^ name.kind as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        [name.hash, second].map(|hash| {
            let bucket = ((hash >> 32) * self.geometry.buckets as u64) >> 32;
            &self.index()[bucket as usize * BUCKET_SLOTS..][..BUCKET_SLOTS]
        })
    }

    /// Every slot that could hold `name`.
    #[inline]
    pub(crate) fn slots_for(&self, name: &Name<'_>) -> impl Iterator<Item = &AtomicU64> + use<'_> {
        let [first, second] = self.buckets(name);
        first.iter().chain(second)
    }

    /// The first bucket is preferred while it is half empty, so that most reads look at just one.
    pub(crate) fn free_slot(&self, name: &Name<'_>) -> Option<&AtomicU64> {
        let is_free = |word: &&AtomicU64| Slot::load(word).place().is_none();
        let [first, second] = self.buckets(name);
        let room = first.iter().filter(is_free).count();
        let prefers_first =
            room >= BUCKET_SLOTS / 2 || room >= second.iter().filter(is_free).count();
        let free = (if prefers_first { first } else { second }).iter().filter(is_free);
        free.min_by_key(|word| std::cmp::Reverse(self.age_of_ghost(Slot::load(word))))
    }

    /// How many evictions ago it was made. An empty slot is older than any.
    pub(super) fn age_of_ghost(&self, slot: Slot) -> u32 {
        let age = (self.get(Field::Evictions) as u32).wrapping_sub(slot.0 as u32);
        if slot.standing() == Standing::Ghost { age } else { u32::MAX }
    }

    pub(super) fn ghost(&self, name: &Name<'_>) -> Option<&AtomicU64> {
        let is_it = |slot: Slot| slot.may_be(name) && slot.standing() == Standing::Ghost;
        self.slots_for(name).find(|word| is_it(Slot::load(word)))
    }

    #[inline]
    pub(crate) fn read(&self, name: &Name<'_>, counting: Use) -> Result<Option<Stored>, Damage> {
        for word in self.slots_for(name).filter(|word| Slot::load(word).may_be(name)) {
            let read = |at| self.record_named(at, name);
            if let Some(stored) = self.through(word, read)?.flatten() {
                let slot = Slot::load(word);
                let is_new = |at| {
                    slot.standing() == Standing::Probation && self.is_in_window(at, &stored.head)
                };
                if counting == Use::Counted && !slot.is_used() && !slot.place().is_some_and(is_new)
                {
                    Self::count_use(word);
                }
                return Ok(Some(stored));
            }
        }
        Ok(None)
    }

    pub(crate) fn may_have(&self, name: &Name<'_>) -> bool {
        self.slots_for(name).map(Slot::load).any(|slot| slot.may_be(name) && slot.place().is_some())
    }

    /// Whether the packed record at `at` is so new that reading it says nothing of its future.
    #[inline]
    fn is_in_window(&self, at: usize, head: &Head) -> bool {
        let (log, end) = (self.log(), self.log().place_of(self.get(Field::Head)));
        let behind = if end > at { end - at } else { end + log.len() - at };
        behind < self.used_words() / WINDOW_SHARE && head.large.is_none() && head.blob.is_none()
    }

    /// `Ok(None)` if the record at `at` is whole, but another name's.
    #[inline]
    fn record_named(&self, at: usize, name: &Name<'_>) -> Result<Option<Stored>, Damage> {
        let (log, head) = (self.log(), Head::live_at(self.log(), at).ok_or(Damage)?);
        if !head.has_name(log, at, name) {
            return self.record(at).map(|_| None);
        }
        Ok(Some(Stored { packed: head.value(log, at, name).ok_or(Damage)?, head }))
    }

    pub(crate) fn record(&self, at: usize) -> Result<(Name<'static>, Stored), Damage> {
        let (log, head) = (self.log(), Head::live_at(self.log(), at).ok_or(Damage)?);
        let name = head.name(log, at);
        let packed = head.value(log, at, &name).ok_or(Damage)?;
        Ok((name, Stored { head, packed }))
    }

    /// Runs `read` on the place that a slot points to, and again if the slot changed meanwhile.
    /// A writer reuses a record's words only after it has changed the slot.
    #[inline]
    pub(crate) fn through<T>(
        &self,
        word: &AtomicU64,
        read: impl Fn(usize) -> Result<T, Damage>,
    ) -> Result<Option<T>, Damage> {
        let mut failures = 0;
        while let Some(at) = Slot::load(word).place() {
            let found = read(at);
            fence(Acquire);
            if Slot::load(word).place() == Some(at) {
                failures += 1;
                if found.is_ok() || failures == READS_BEFORE_DAMAGE {
                    return found.map(Some);
                }
            }
        }
        Ok(None)
    }

    /// The heads of the records, in no order. Call this under the lock.
    pub(super) fn heads(&self) -> impl Iterator<Item = (usize, Head)> {
        let places = self.index().iter().filter_map(|word| Slot::load(word).place());
        places.filter_map(|at| Some((at, Head::live_at(self.log(), at)?)))
    }

    /// Counts a use of the record without reading it.
    pub(crate) fn touch(&self, name: &Name<'_>) {
        self.slots_for(name).filter(|word| Slot::load(word).may_be(name)).for_each(Self::count_use);
    }

    #[inline]
    fn count_use(word: &AtomicU64) {
        let slot = Slot::load(word);
        if !slot.is_used() && slot.place().is_some() {
            // A failure only makes the record seem colder.
            word.compare_exchange(slot.0, slot.0 | Slot::USED, Relaxed, Relaxed).ok();
        }
    }
}
