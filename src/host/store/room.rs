//! Finds room for a record in its shard: by reusing the log, by growing the file, or by evicting.
//!
//! The log is reused from its tail. A dead record there is passed over, and a live one is moved to
//! the head. In a store at its limit, a live one is evicted instead, if `eviction.rs` says so.

use std::cell::Cell;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use super::eviction::Evict;
use super::holder::Token;
use super::mapped::largest_shard;
use super::record::{Contents, Head, Kind, Name};
use super::shard::{Field, Geometry, Shard};
use super::shards::{Shared, is_out_of_address_space};
use super::slot::Slot;
use super::writer::{Located, NewRecord, Stop, Writer, is_disk_full};
use crate::Result;
use crate::base::clock::Timestamp;
use crate::base::limits::MAX_VALUE_BYTES;

/// A log that is more than this many hundredths live grows if it may, until it is that full again.
pub(super) const GROWN_AT: usize = 80;
/// One that may not grow evicts once it is this full.
const EVICTING_AT: usize = 87;

/// A log this short doubles while the store is far from its limit, to be rebuilt less often.
const DOUBLED_WORDS: usize = 32 << 10;

/// A write at the limit moves at most this many records, and for at most this many laps, before it
/// evicts whatever it meets.
const MAX_MOVES: usize = 512;
pub(super) const MAX_LAPS: u64 = 8;

/// A reaping reads every record, so the next waits a millisecond for each of this many.
const REAPED_PER_MILLISECOND: u64 = 64;

const FULL_DISK_PAUSE: Duration = Duration::from_secs(1);

/// What became of the record at the tail.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Outcome {
    WasDead,
    Moved,
    Removed,
}

impl Shard {
    /// A count of words from the header, where damage may have put any number.
    pub(super) fn words_in(&self, field: Field) -> usize {
        self.get(field).min(self.log().len() as u64) as usize
    }

    /// The length of the log from its tail to its head.
    pub(super) fn used_words(&self) -> usize {
        let used = self.get(Field::Head).wrapping_sub(self.get(Field::Tail));
        used.min(self.log().len() as u64) as usize
    }

    /// The stamp of the oldest record.
    pub(super) fn oldest_stamp(&self) -> u64 {
        Head::stamp_at(self.log(), self.log().place_of(self.get(Field::Tail)))
    }

    pub(super) fn is_reaping_due(&self, now: Timestamp) -> bool {
        self.get(Field::FirstExpiry).max(self.get(Field::NextReaping)) <= now.0
    }

    /// What the log must hold with one more record of `words`, and room to move its longest.
    pub(super) fn needed_with(&self, words: usize) -> usize {
        let live = self.words_in(Field::LiveWords);
        live + words + self.words_in(Field::LongestRecord).min(live).max(words)
    }

    /// A file for the live records and one more of `words`, whose log they fill by `hundredths`.
    pub(super) fn geometry_with(&self, words: usize, hundredths: usize) -> Geometry {
        let average =
            (self.words_in(Field::LiveWords) + words) / (self.words_in(Field::Records) + 1);
        Geometry::new((self.needed_with(words) * 100).div_ceil(hundredths), average)
    }
}

impl Writer<'_> {
    pub(super) fn put(&self, record: &NewRecord<'_>) -> Result<(), Stop> {
        let head = self.draft(record);
        self.make_room(head.words())?;
        let mut found = self.find(record.name);
        let old = found.next();
        // A second record would come back once the first is evicted. Both buckets may be the same.
        let is_second =
            |it: &Located<'_>| !old.as_ref().is_some_and(|old| std::ptr::eq(old.word, it.word));
        found.filter(is_second).try_for_each(|second| self.remove_found(&second))?;
        let (word, slot) = match &old {
            Some(old) => (old.word, Slot::load(old.word)),
            None => {
                let (word, standing) = self.shard.admit_new(record.name);
                let word = word.map_or_else(|| self.make_slot(record.name, head.words()), Ok)?;
                (word, Slot::new(record.name, standing))
            }
        };
        self.append(record, head, (word, slot), old.as_ref())
    }

    fn make_room(&self, words: usize) -> Result<(), Stop> {
        let (shard, capacity) = (self.shard, self.shard.log().len());
        let wanted = shard.needed_with(words) - shard.words_in(Field::LiveWords);
        if capacity - shard.used_words() >= wanted {
            return Ok(());
        }
        let is_fuller_than = |hundredths| shard.needed_with(words) * 100 > capacity * hundredths;
        if is_fuller_than(GROWN_AT) {
            self.reap()?;
        }
        let is_at_limit = is_fuller_than(GROWN_AT);
        if is_at_limit {
            self.grow_if_allowed(words)?;
        }
        let (start, mut moves, alive) = (shard.get(Field::Tail), 0, Cell::new(None));
        while capacity - shard.used_words() < wanted {
            let is_past_lap =
                |lap| shard.get(Field::Tail).wrapping_sub(start) > lap * capacity as u64;
            // What is left must stay, so the store goes past its limit and shrinks elsewhere.
            let must_grow = wanted > capacity || is_past_lap(MAX_LAPS + 2);
            if must_grow {
                let grown = shard.geometry_with(words, GROWN_AT);
                if grown.bytes() <= largest_shard()
                    || shard.used_words() == 0
                    || is_past_lap(MAX_LAPS + 3)
                {
                    return Err(self.resize(grown));
                }
            }
            let evict = match is_at_limit {
                _ if must_grow => Evict::Anything,
                true if moves >= MAX_MOVES || is_past_lap(MAX_LAPS) => Evict::Anything,
                true if is_fuller_than(EVICTING_AT) => Evict::in_turn([shard], 0),
                _ => Evict::Nothing,
            };
            if self.advance_tail(evict, None, &alive)? == Outcome::Moved {
                moves += 1;
                shard.show_progress();
            }
        }
        Ok(())
    }

    /// Returns only if the shard has not grown.
    fn grow_if_allowed(&self, words: usize) -> Result<(), Stop> {
        let (shards, shard) = (self.shards, self.shard);
        if self.now.0 < shards.get(Shared::DiskFullUntil)
            && shards.get(Shared::DiskFullUntil) <= (self.now + FULL_DISK_PAUSE).0
        {
            return Ok(());
        }
        let (limit, present) = (shards.limit(), shard.geometry);
        let room = limit.saturating_sub(shards.total_size());
        let doubles = present.words < DOUBLED_WORDS && room > limit / 2;
        let ideal = shard.geometry_with(words, if doubles { 50 } else { GROWN_AT });
        // Where other shards have taken more than their share, this one's records would die young.
        let is_starved =
            shards.get(Shared::BytesWritten).wrapping_sub(shard.oldest_stamp()) < limit / 4;
        let fits = |geometry: &Geometry| geometry.bytes() <= present.bytes().saturating_add(room);
        let modest = || Some(shard.geometry_with(words, 92)).filter(|it| it.words > present.words);
        let Some(geometry) =
            Some(ideal).filter(|it| is_starved || fits(it)).or_else(|| modest().filter(fits))
        else {
            return Ok(());
        };
        if geometry.bytes() > largest_shard() {
            return Ok(());
        }
        // Some of the disk is left for large values, and for the copies that shrink a shard.
        let wanted = geometry.bytes() + (shards.total_size() / 4).min(MAX_VALUE_BYTES as u64);
        let has_room =
            fs2::available_space(&shards.folder.path).map_or(true, |free| free >= wanted);
        match has_room.then(|| self.resize(geometry)) {
            Some(Stop::Failed(error))
                if is_disk_full(&error) || is_out_of_address_space(&error) => {}
            Some(stop) => return Err(stop),
            None => {}
        }
        shards.set(Shared::DiskFullUntil, (self.now + FULL_DISK_PAUSE).0);
        Ok(())
    }

    pub(super) fn resize(&self, geometry: Geometry) -> Stop {
        let old = (self.shard.id, Some(self.shard));
        self.shards
            .rebuild(self.index, old, geometry, |_| true)
            .map_or_else(Stop::Failed, |()| Stop::Rebuilt)
    }

    /// Both of the name's buckets are full.
    fn make_slot(&self, name: &Name<'_>, words: usize) -> Result<&AtomicU64, Stop> {
        let (shard, present) = (self.shard, self.shard.geometry);
        let log_words = present.log_words().max(shard.needed_with(words));
        let fitting = Geometry::new(
            log_words,
            shard.words_in(Field::LiveWords) / (shard.words_in(Field::Records) + 1),
        );
        let buckets = fitting.buckets.clamp(present.buckets * 5 / 4 + 1, present.buckets * 4 + 1);
        let grown = Geometry::with_buckets(log_words, buckets);
        // In an index this empty, the keys were chosen to collide, and no size would part them.
        if shard.words_in(Field::Records) < present.slots() / 4 || grown.bytes() > largest_shard() {
            for word in shard.slots_for(name) {
                let Some(at) = Slot::load(word).place() else { continue };
                let head = Head::live_at(shard.log(), at);
                if !head.is_some_and(|head| is_pinned(head.kind)) {
                    return self.remove_found(&Located { word, at, head }).map(|()| word);
                }
            }
        }
        Err(self.resize(grown))
    }

    /// Frees the oldest record's words. `spared` is not evicted, and `alive` remembers the last
    /// holder of a lease that was found alive.
    pub(super) fn advance_tail(
        &self,
        evict: Evict,
        spared: Option<&Name<'_>>,
        alive: &Cell<Option<Token>>,
    ) -> Result<Outcome, Stop> {
        let (shard, log, tail) = (self.shard, self.shard.log(), self.shard.get(Field::Tail));
        let at = log.place_of(tail);
        let pass = |words: usize, outcome| {
            shard.set(Field::Tail, tail.wrapping_add(words as u64));
            Ok(outcome)
        };
        let head = match Head::at(log, at) {
            Some(Contents::Dead(words)) if words <= shard.used_words() => {
                return pass(words, Outcome::WasDead);
            }
            Some(Contents::Live(head)) if head.words() <= shard.used_words() => head,
            _ => return Err(self.mend()),
        };
        let name = head.name(log, at);
        let found = self.locate(&name, at, head)?;
        let slot = Slot::load(found.word);
        let is_over =
            head.expires_at <= self.now || head.kind == Kind::Lease && !self.is_held(at, alive);
        let is_spared = is_pinned(head.kind) || spared == Some(&name);
        let kept = if is_spared { Some(slot) } else { evict.pass(slot) };
        let Some(kept) = kept.filter(|_| !is_over) else {
            self.vacate(&found, if is_over { Slot::EMPTY } else { shard.ghost_of(slot) })?;
            return pass(head.words(), Outcome::Removed);
        };
        if log.len() - shard.used_words() < head.words() {
            return Err(self.resize(shard.geometry_with(head.words(), GROWN_AT)));
        }
        let to = self.advance_head(head.words());
        log.store(to, log.load(at, head.words()));
        if evict != Evict::Nothing {
            Head::set_stamp(log, to, self.stamp(&head));
        }
        self.commit(found.word, kept.moved_to(to))?;
        shard.count_in_queue(&head, slot, u64::saturating_sub);
        shard.count_in_queue(&head, kept, u64::saturating_add);
        head.erase(log, at);
        pass(head.words(), Outcome::Moved)
    }

    /// The slot of a live record that was met in the log.
    fn locate(&self, name: &Name<'_>, at: usize, head: Head) -> Result<Located<'_>, Stop> {
        let is_ours = |slot: Slot| slot.may_be(name) && slot.place() == Some(at);
        let word = self.shard.slots_for(name).find(|word| is_ours(Slot::load(word)));
        Ok(Located { word: word.ok_or_else(|| self.mend())?, at, head: Some(head) })
    }

    fn is_held(&self, at: usize, alive: &Cell<Option<Token>>) -> bool {
        let token = self.shard.record(at).ok().and_then(|(_, lease)| Token::read(&lease.packed));
        let is_held = token.is_some_and(|token| {
            alive.get() == Some(token)
                || !matches!(token.live_holder(&self.shards.folder), Ok(None))
        });
        alive.set(token.filter(|_| is_held));
        is_held
    }

    /// Removes every expired record, if there may be one.
    pub(super) fn reap(&self) -> Result<(), Stop> {
        let (shard, log) = (self.shard, self.shard.log());
        if !shard.is_reaping_due(self.now) {
            return Ok(());
        }
        let (tail, mut walked, mut first_expiry) = (shard.get(Field::Tail), 0, Timestamp::NEVER);
        let mut at = log.place_of(tail);
        while walked < shard.used_words() {
            let words = match Head::at(log, at).ok_or_else(|| self.mend())? {
                Contents::Dead(words) => words,
                Contents::Live(head) if self.now < head.expires_at => {
                    first_expiry = first_expiry.min(head.expires_at);
                    head.words()
                }
                Contents::Live(head) => {
                    self.remove_found(&self.locate(&head.name(log, at), at, head)?)?;
                    shard.show_progress();
                    head.words()
                }
            };
            (walked, at) =
                (walked + words, (at + words).checked_sub(log.len()).unwrap_or(at + words));
        }
        shard.set(Field::FirstExpiry, first_expiry.0);
        let pause =
            Duration::from_millis(shard.words_in(Field::Records) as u64 / REAPED_PER_MILLISECOND);
        shard.set(Field::NextReaping, (self.now + pause).0);
        Ok(())
    }
}

/// The loss of one of these would cost a whole cache, or let a second loader in.
pub(super) fn is_pinned(kind: Kind) -> bool {
    matches!(kind, Kind::Epoch | Kind::Removals | Kind::Lease)
}
