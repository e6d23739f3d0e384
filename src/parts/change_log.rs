//! The log of writes that the processes on a directory share, in mapped memory.
//!
//! A write notes its intent, appends its target to a ring, changes the store, and clears the intent.
//! A reader applies the ring up to its head, checks the intents, and reads the store. It keeps a
//! copy only if there was no intent, and until the ring names the key.
//!
//! So a copy that predates the change is never kept, wherever the writer is killed. Nobody takes a
//! lock, so a frozen process holds up no other. An intent does lapse, so that a dead writer's key is
//! cached again, and a writer that was only frozen for that long logs its write a second time.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use xxhash_rust::xxh3::xxh3_64;

use crate::Target;
use crate::base::atomic::try_update;
use crate::base::clock::Tick;
#[cfg(feature = "cli")]
use crate::base::clock::Timestamp;

pub(crate) const LOG_WORDS: usize = 16_384;

#[cfg(feature = "cli")]
const CREATED_AT: usize = 1;
const AGING_PERIOD: usize = 2;
const TOTALS: [usize; 6] = [3, 4, 5, 6, 7, 10];
/// The last cache line of intent group 0 counts the misses by their reason instead.
pub(crate) const MISS_REASONS: std::ops::Range<usize> = 40..48;
/// It shares its cache line with nothing that changes often. Positions count up through all laps.
const HEAD: usize = 8;
const CLEARED_AT: usize = 9;
const FIRST_INTENT: usize = 16;
const INTENTS_PER_GROUP: usize = 32;
/// Group 0 is for tags and `clear`.
const INTENT_GROUPS: usize = 16;
const FIRST_CHANGE: usize = FIRST_INTENT + INTENT_GROUPS * INTENTS_PER_GROUP;

/// How many writes a process can fall behind before it has lost track.
pub(crate) const RING_LEN: u64 = (LOG_WORDS - FIRST_CHANGE) as u64;

/// A change is 48 bits of hash, two for its kind, and 14 of the lap that wrote it.
const HASH_BITS: u32 = 48;
const LAP_SHIFT: u32 = 50;

/// An intent is 40 bits of the time in milliseconds, and 24 that stand for its target.
const TIME_BITS: u32 = 40;
const TIME_MASK: u64 = (1 << TIME_BITS) - 1;

/// After this long, an intent's writer is taken for dead.
const INTENT_MILLIS: u64 = 10_000;

/// Stands for a key or a tag, and is the same in every process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct NameHash(pub(crate) u64);

impl NameHash {
    #[inline]
    pub(crate) fn of(name: impl AsRef<[u8]>) -> Self {
        Self(xxh3_64(name.as_ref()) >> (u64::BITS - HASH_BITS))
    }

    #[inline]
    pub(crate) fn place_among(self, places: usize) -> usize {
        (self.0 % places as u64) as usize
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Change {
    Key(NameHash),
    Tag(NameHash),
    All,
    /// Only moves the log on, so that its readers look at it.
    Nothing,
}

impl From<Target<'_>> for Change {
    fn from(target: Target<'_>) -> Self {
        match target {
            Target::Key(key) => Self::Key(NameHash::of(key)),
            Target::Tag(tag) => Self::Tag(NameHash::of(tag)),
            Target::All => Self::All,
        }
    }
}

impl Change {
    pub(crate) fn encode(self) -> u64 {
        match self {
            Self::Key(NameHash(hash)) => hash,
            Self::Tag(NameHash(hash)) => 1 << HASH_BITS | hash,
            Self::All => 2 << HASH_BITS,
            Self::Nothing => 3 << HASH_BITS,
        }
    }

    pub(crate) fn decode(word: u64) -> Self {
        let hash = NameHash(word & ((1 << HASH_BITS) - 1));
        [Self::Key(hash), Self::Tag(hash), Self::All, Self::Nothing]
            [(word >> HASH_BITS) as usize & 3]
    }

    fn intent_group(self) -> usize {
        if let Self::Key(hash) = self { 1 + hash.place_among(INTENT_GROUPS - 1) } else { 0 }
    }

    fn intent_name(self) -> u64 {
        self.encode() >> (LAP_SHIFT - (u64::BITS - TIME_BITS))
    }
}

/// A count that moves on as a store is written to, a few times for each turnover of its contents.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct AgingPeriod(pub(crate) u8);

/// What the processes on a directory count together, for the command line.
#[derive(Clone, Copy)]
pub(crate) enum Total {
    Hits,
    Misses,
    Loads,
    LoadFailures,
    Waits,
    NotStored,
}

#[derive(Clone, Copy)]
pub(crate) struct ChangeLog<'a>(pub(crate) &'a [AtomicU64; LOG_WORDS]);

impl<'a> ChangeLog<'a> {
    #[inline]
    pub(crate) fn head(self) -> u64 {
        self.0[HEAD].load(SeqCst)
    }

    /// The word for `position`, and the lap that it shows once it has been written. Laps count
    /// from one, so that a new log's zeros are no changes.
    fn place(self, position: u64) -> (&'a AtomicU64, u64) {
        let word = &self.0[FIRST_CHANGE + (position % RING_LEN) as usize];
        (word, (position / RING_LEN + 1) << LAP_SHIFT >> LAP_SHIFT)
    }

    /// Returns the change's position. The head moves only over a whole change, and anyone moves it
    /// for a writer that stopped in between.
    pub(crate) fn append(self, change: Change) -> u64 {
        if change == Change::All {
            self.0[CLEARED_AT].store(Tick::now().millis(), Relaxed);
        }
        loop {
            let position = self.head();
            let (word, lap) = self.place(position);
            let (old, new) = (word.load(SeqCst), lap << LAP_SHIFT | change.encode());
            // If the head has moved, the word may be a later lap's, which must not be overwritten.
            if self.head() != position {
                continue;
            }
            let is_ours =
                old >> LAP_SHIFT != lap && word.compare_exchange(old, new, SeqCst, SeqCst).is_ok();
            self.0[HEAD].compare_exchange(position, position.wrapping_add(1), SeqCst, SeqCst).ok();
            if is_ours {
                return position;
            }
        }
    }

    /// Gives `apply` each change from `start` up to `end`. `None` if some have been overwritten.
    pub(crate) fn replay(self, start: u64, end: u64, mut apply: impl FnMut(Change)) -> Option<()> {
        let count = Some(end.wrapping_sub(start)).filter(|count| *count <= RING_LEN)?;
        (0..count).try_for_each(|offset| {
            let (word, lap) = self.place(start.wrapping_add(offset));
            let word = word.load(SeqCst);
            (word >> LAP_SHIFT == lap).then(|| apply(Change::decode(word)))
        })
    }

    /// A group's words for one writer each, and its overflow word.
    fn intents(self, group: usize) -> (&'a [AtomicU64], &'a AtomicU64) {
        let words = &self.0[FIRST_INTENT + group * INTENTS_PER_GROUP..][..INTENTS_PER_GROUP];
        let seats = if group == 0 { MISS_REASONS.start - FIRST_INTENT } else { words.len() };
        (&words[1..seats], &words[0])
    }

    /// A live intent never gives way, since its writer could change the store and then be killed. Nor
    /// does this wait for room, which batches that hold several intents would deny each other. The
    /// writer is counted in the overflow word instead, which stands for every target in its group.
    pub(crate) fn intend(self, change: Change) -> Intent<'a> {
        let (words, overflow) = self.intents(change.intent_group());
        let value = stamp(change.intent_name(), Tick::now().millis());
        // The clock is read after the word, or a newer intent could seem to have lapsed.
        let take = |old| (old == 0 || !is_live(old, Tick::now().millis())).then_some(value);
        if let Some(word) = words.iter().find(|word| try_update(word, take)) {
            return Intent { log: self, change, seat: Seat::Own(word), value };
        }
        try_update(overflow, |old| {
            let now = Tick::now().millis();
            let writers = if is_live(old, now) { old >> TIME_BITS } else { 0 };
            Some(stamp((writers + 1).min(u64::MAX >> TIME_BITS), now))
        });
        Intent { log: self, change, seat: Seat::Overflow(overflow), value }
    }

    /// Runs `step`, which takes this log's file away, and has its readers look for the next one.
    pub(crate) fn retire<T>(self, step: impl FnOnce() -> T) -> T {
        // While this intent stands, no process keeps a copy, which a write to the next log would miss.
        let _intent = self.intend(Change::All);
        self.append(Change::All);
        let outcome = step();
        self.append(Change::All);
        outcome
    }

    /// The writes that could touch `key` and are under way now, apart from `own`.
    pub(crate) fn writes_under_way(
        self,
        key: NameHash,
        own: Option<&Intent<'_>>,
    ) -> WritesUnderWay {
        let (key, now) = (Change::Key(key), Tick::now().millis());
        let groups = [0, key.intent_group()].map(|group| self.intents(group));
        if groups.iter().any(|(_, overflow)| is_live(overflow.load(SeqCst), now)) {
            return WritesUnderWay(vec![Change::All.intent_name()]);
        }
        let is_own = |word| matches!(own, Some(Intent { seat: Seat::Own(own), .. }) if std::ptr::eq(*own, word));
        let others = groups.iter().flat_map(|(words, _)| *words).filter(|word| !is_own(*word));
        let live = others.map(|word| word.load(SeqCst)).filter(|intent| is_live(*intent, now));
        let is_other_key = |name: &u64| {
            *name != key.intent_name() && *name < Change::Tag(NameHash(0)).intent_name()
        };
        WritesUnderWay(
            live.map(|intent| intent >> TIME_BITS).filter(|name| !is_other_key(name)).collect(),
        )
    }

    pub(crate) fn total(self, total: Total) -> &'a AtomicU64 {
        &self.0[TOTALS[total as usize]]
    }

    /// `reason` is the number of a `MissReason`.
    pub(crate) fn misses(self, reason: usize) -> &'a AtomicU64 {
        &self.0[MISS_REASONS.start + reason]
    }

    /// The totals count from then.
    #[cfg(feature = "cli")]
    pub(crate) fn created_at(self) -> Timestamp {
        Timestamp(self.0[CREATED_AT].load(Relaxed))
    }

    #[cfg(feature = "cli")]
    pub(crate) fn cleared_at(self) -> Option<Timestamp> {
        Some(Timestamp(self.0[CLEARED_AT].load(Relaxed))).filter(|time| *time > Timestamp::ZERO)
    }

    pub(crate) fn aging_period(self) -> AgingPeriod {
        AgingPeriod(self.0[AGING_PERIOD].load(SeqCst) as u8)
    }

    pub(crate) fn set_aging_period(self, period: AgingPeriod) {
        self.0[AGING_PERIOD].store(period.0.into(), SeqCst);
    }
}

fn stamp(high_bits: u64, now: u64) -> u64 {
    high_bits << TIME_BITS | now & TIME_MASK
}

/// An intent from a little in the future is new, and one from further on predates a step of the clock.
fn age(intent: u64, now: u64) -> u64 {
    (now & TIME_MASK).abs_diff(intent & TIME_MASK)
}

fn is_live(intent: u64, now: u64) -> bool {
    intent != 0 && age(intent, now) < INTENT_MILLIS
}

/// Says that a write is under way, until it is dropped.
pub(crate) struct Intent<'a> {
    log: ChangeLog<'a>,
    change: Change,
    seat: Seat<'a>,
    value: u64,
}

enum Seat<'a> {
    Own(&'a AtomicU64),
    /// It holds a count of writers, and the time at which the latest came.
    Overflow(&'a AtomicU64),
}

impl Drop for Intent<'_> {
    fn drop(&mut self) {
        let is_recent = || age(self.value, Tick::now().millis()) < INTENT_MILLIS / 2;
        let is_intact = match self.seat {
            Seat::Own(word) => word.compare_exchange(self.value, 0, SeqCst, SeqCst).is_ok(),
            // A count that may have lapsed and begun again is no longer ours to lower.
            Seat::Overflow(word) => try_update(word, |old| {
                let others = (old >> TIME_BITS).checked_sub(1).filter(|_| is_recent())?;
                Some(if others == 0 { 0 } else { stamp(others, old) })
            }),
        };
        // Readers took this writer for dead, and may have kept what it has replaced since.
        if !is_intact || !is_recent() {
            self.log.append(self.change);
        }
    }
}

/// The intents that a reader found for one key.
#[derive(Default)]
pub(crate) struct WritesUnderWay(Vec<u64>);

impl WritesUnderWay {
    /// Whether any of them is to the key, to one of `tags`, or to everything.
    pub(crate) fn touch(&self, key: NameHash, tags: impl Iterator<Item = NameHash>) -> bool {
        let mut targets = [Change::Key(key), Change::All].into_iter().chain(tags.map(Change::Tag));
        !self.0.is_empty() && targets.any(|target| self.0.contains(&target.intent_name()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::sys::Words;

    fn with_log(test: impl FnOnce(ChangeLog<'_>)) {
        test(ChangeLog(Words::private(LOG_WORDS).unwrap()[..].try_into().unwrap()));
    }

    #[test]
    fn racing_writers_each_get_a_position_of_their_own() {
        with_log(|log| {
            let append = |thread: u64| {
                let change = |number| Change::Key(NameHash(thread << 32 | number));
                (0..3000)
                    .map(|number| (log.append(change(number)), change(number)))
                    .collect::<Vec<_>>()
            };
            let mut appended: Vec<_> = std::thread::scope(|scope| {
                let threads = [0, 1, 2, 3].map(|thread| scope.spawn(move || append(thread)));
                threads.into_iter().flat_map(|thread| thread.join().unwrap()).collect()
            });
            appended.sort_by_key(|(position, _)| *position);
            let mut replayed = Vec::new();
            log.replay(0, log.head(), |change| replayed.push((replayed.len() as u64, change)))
                .unwrap();
            assert_eq!(replayed, appended);
        });
    }

    #[test]
    fn a_reader_that_is_a_whole_ring_behind_is_told() {
        with_log(|log| {
            (0..RING_LEN).for_each(|_| _ = log.append(Change::All));
            assert_eq!(log.replay(0, RING_LEN, drop), Some(()));
            log.append(Change::All);
            assert_eq!([log.replay(0, RING_LEN + 1, drop), log.replay(0, 1, drop)], [None; 2]);
        });
    }

    #[test]
    fn an_intent_covers_only_its_target_and_a_lost_one_is_logged_again() {
        with_log(|log| {
            let [key, other, tag] = ["key", "other", "tag"].map(NameHash::of);
            let touches =
                |key, tags: &[_]| log.writes_under_way(key, None).touch(key, tags.iter().copied());
            let intents = (log.intend(Change::Key(key)), log.intend(Change::Tag(tag)));
            assert_eq!(
                [touches(key, &[]), touches(other, &[]), touches(other, &[tag])],
                [true, false, true]
            );
            drop(intents);
            assert_eq!((touches(key, &[tag]), log.head()), (false, 0));

            let intent = log.intend(Change::Key(key));
            log.intents(Change::Key(key).intent_group()).0[0].store(0, SeqCst);
            drop(intent);
            assert_eq!(log.head(), 1);
        });
    }

    #[test]
    fn every_write_in_a_crowded_group_is_seen_until_it_ends() {
        with_log(|log| {
            let key = |number: u64| NameHash((number * (INTENT_GROUPS as u64 - 1)) << 32);
            let is_seen = |key| log.writes_under_way(key, None).touch(key, std::iter::empty());
            let mut intents: Vec<_> = (0..100).map(|it| log.intend(Change::Key(key(it)))).collect();
            assert!(!is_seen(NameHash(1)), "another group is affected");
            while !intents.is_empty() {
                assert!((100 - intents.len() as u64..100).map(key).all(is_seen));
                intents.remove(0);
            }
            assert_eq!(((0..100).map(key).any(is_seen), log.head()), (false, 0));
        });
    }

    #[test]
    fn a_writer_whose_count_has_lapsed_leaves_the_next_count_alone() {
        with_log(|log| {
            let (overflow, then) = (log.intents(0).1, Tick::now().millis() - INTENT_MILLIS);
            overflow.store(stamp(1, then), SeqCst);
            let frozen = Intent {
                log,
                change: Change::All,
                seat: Seat::Overflow(overflow),
                value: stamp(0, then),
            };
            let _intents: Vec<_> =
                (0..=log.intents(0).0.len()).map(|_| log.intend(Change::All)).collect();
            drop(frozen);
            assert_eq!((overflow.load(SeqCst) >> TIME_BITS, log.head()), (1, 1));
        });
    }
}
