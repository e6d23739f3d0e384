//! Gives disk back: when the store is past its limit, when the disk is full, and after `clear`.

use std::cell::Cell;
use std::cmp::Reverse;

use super::eviction::Evict;
use super::large::footprint;
use super::record::{Head, Name};
use super::room::{GROWN_AT, MAX_LAPS, Outcome, is_pinned};
use super::shard::{Field, Geometry, PAGE_BYTES, SHARDS, Shard};
use super::shards::{Shards, Shared};
use super::writer::{IfEmpty, Stop, Writer, is_disk_full};
use crate::base::clock::Timestamp;
use crate::base::log;
use crate::{Error, Result};

/// A log that is at most this many hundredths live is worth a smaller file.
const SHRUNK_AT: usize = 62;

/// The steps that any write may take, and the bytes that earn it one more.
const BASIC_STEPS: u64 = 4 * SHARDS as u64;
const BYTES_PER_STEP: u64 = 512;

/// How often a write makes room on a full disk, where other writers may take that room first.
const MAX_FULL_DISK_RETRIES: usize = 8;

impl Shard {
    fn smaller_geometry(&self) -> Option<Geometry> {
        let is_sparse = self.needed_with(0) * 100 <= self.log().len() * SHRUNK_AT;
        let smaller = is_sparse.then(|| self.geometry_with(0, GROWN_AT));
        smaller.filter(|smaller| smaller.words < self.geometry.words)
    }
}

impl Shards {
    /// Steps towards `target`, with an effort in proportion to the `added` bytes. It frees what is
    /// dead first, and then roughly the coldest records. Call it with no shard locked.
    pub(super) fn shrink(
        &self,
        target: u64,
        added: u64,
        spared: Option<&Name<'_>>,
        now: Timestamp,
    ) {
        let (steps, mut is_spent) = (BASIC_STEPS + added / BYTES_PER_STEP, [false; SHARDS]);
        if self.total_size() > target {
            self.check_sizes();
        }
        for step in 0..steps {
            if self.total_size() <= target {
                return;
            }
            let written = self.get(Shared::BytesWritten);
            let urgency = |index: &usize| {
                let Ok(Some(shard)) = self.shard(*index).1 else {
                    return Reverse((true, u64::MAX));
                };
                let has_waste = self.size(*index) / 2 > self.limit()
                    || shard.is_reaping_due(now)
                    || shard.smaller_geometry().is_some();
                Reverse((has_waste, written.wrapping_sub(shard.oldest_stamp())))
            };
            let candidates = (0..SHARDS).filter(|index| self.size(*index) > 0 && !is_spent[*index]);
            let Some(index) = candidates.min_by_key(urgency) else { return };
            let evict = if step < steps / 2 {
                self.evict_in_turn(spared.map_or(0, |_| added))
            } else {
                Evict::Anything
            };
            let mut has_run = false;
            let stepped = self.edit(index, IfEmpty::Skip, now, |writer| {
                // After a rebuild, the next step chooses a shard afresh.
                if std::mem::replace(&mut has_run, true) {
                    Ok(true)
                } else {
                    writer.shrink(evict, spared)
                }
            });
            is_spent[index] =
                !stepped.inspect_err(|error| log::warn!("cannot evict: {error}")).unwrap_or(false);
        }
    }

    /// Large values are few in each shard, so the queues' shares are those of the whole store.
    fn evict_in_turn(&self, spared: u64) -> Evict {
        let shards: Vec<_> = (0..SHARDS).filter_map(|index| self.shard(index).1.ok()?).collect();
        Evict::in_turn(shards.iter().map(|shard| &**shard), spared)
    }

    /// A size that damage has raised in the table would have all other shards evicted for it.
    fn check_sizes(&self) {
        for index in (0..SHARDS).filter(|index| self.size(*index) > 0) {
            if let Ok(shard) = self.shard(index).1
                && self.size(index) > shard.as_deref().map_or(0, Shard::counted_bytes)
            {
                self.note_size(index, shard.as_deref());
            }
        }
    }

    /// Runs `write`, and while the disk is too full for its `len` bytes, frees as many and runs it
    /// again. Call this with no shard locked.
    pub(super) fn with_disk_space<T>(
        &self,
        (name, len): (&Name<'_>, u64),
        now: Timestamp,
        mut write: impl FnMut() -> Result<T>,
    ) -> Result<T> {
        for attempt in 1..=MAX_FULL_DISK_RETRIES {
            let error = match write() {
                Err(error) if is_disk_full(&error) => error,
                done => return done,
            };
            self.follow_replacements();
            let (used, free) =
                (self.total_size(), fs2::available_space(&self.folder.path).unwrap_or(0));
            // A value that can never fit must not empty the store.
            if used.saturating_add(free) < len {
                return Err(error);
            }
            let needed = len.saturating_add((attempt * PAGE_BYTES) as u64);
            self.shrink(used.saturating_sub(needed), needed, Some(name), now);
        }
        write()
    }

    /// Drops every record that `is_doomed`, apart from those that are never evicted, and gives each
    /// shard a file that fits what is left.
    pub(super) fn purge(
        &self,
        is_doomed: impl Fn(&Name<'_>) -> bool,
        now: Timestamp,
    ) -> Result<()> {
        let keep = |name: &Name<'_>| is_pinned(name.kind) || !is_doomed(name);
        let purge = |writer: &Writer<'_>| {
            let (shard, old) = (writer.shard, (writer.shard.id, Some(writer.shard)));
            writer.reap()?;
            let (mut count, mut words, mut longest, mut is_any_doomed) = (0, 0_usize, 0, false);
            for (at, head) in shard.heads() {
                shard.show_progress();
                if keep(&head.name(shard.log(), at)) {
                    (count, words, longest) =
                        (count + 1, words + head.words(), head.words().max(longest));
                } else {
                    is_any_doomed = true;
                }
            }
            let fitting = |average| Geometry::new((words + longest) * 100 / GROWN_AT, average);
            match words.checked_div(count).map(fitting) {
                None => self.discard(writer.index, old)?,
                Some(geometry) if is_any_doomed || geometry.words < shard.geometry.words => {
                    self.rebuild(writer.index, old, geometry, keep)?;
                }
                Some(_) => {}
            }
            Ok(())
        };
        // Every shard is tried, since one that fails for want of room must not keep the others full.
        let outcomes: Vec<_> =
            (0..SHARDS).map(|index| self.edit(index, IfEmpty::Skip, now, purge)).collect();
        self.sweep_blobs();
        outcomes.into_iter().collect()
    }
}

impl Writer<'_> {
    /// Takes one step, and says whether another could be of use.
    fn shrink(&self, evict: Evict, spared: Option<&Name<'_>>) -> Result<bool, Stop> {
        let (shard, alive) = (self.shard, Cell::new(None));
        if shard.get(Field::LargeBytes) / 2 > self.shards.limit() || shard.used_words() == 0 {
            // A count that damage has raised would keep the whole store empty.
            shard.set(
                Field::LargeBytes,
                shard.heads().map(|(_, head)| footprint(&head)).fold(0, u64::saturating_add),
            );
        }
        if self.shards.size(self.index) != shard.counted_bytes() {
            return Ok(true);
        }
        let (large_before, used) = (shard.get(Field::LargeBytes), shard.used_words() as u64);
        let (start, was_reaping_due) = (shard.get(Field::Tail), shard.is_reaping_due(self.now));
        // Packed records free nothing until the shard has lost enough for a smaller file, which is
        // more than those on probation.
        let is_packed = large_before < shard.counted_bytes() / 2;
        let (evict, laps) = match evict {
            Evict::Probationary | Evict::Cold if is_packed => (Evict::Cold, MAX_LAPS),
            _ => (evict, 1),
        };
        self.reap()?;
        loop {
            if let Some(smaller) = shard.smaller_geometry() {
                return Err(match self.resize(smaller) {
                    Stop::Failed(error) if is_disk_full(&error) => {
                        self.discard_unless_pinned(error)
                    }
                    stop => stop,
                });
            }
            if was_reaping_due || shard.get(Field::LargeBytes) < large_before {
                return Ok(true);
            }
            if shard.get(Field::Tail) == start && !self.has_evictable(spared) {
                return Ok(false);
            }
            if shard.get(Field::Tail).wrapping_sub(start) >= laps * used {
                return Ok(used > 0 && evict != Evict::Anything);
            }
            let outcome = self.advance_tail(evict, spared, &alive)?;
            shard.show_progress();
            // Among large values, each step must choose the oldest of all shards again.
            let tail = Head::live_at(shard.log(), shard.log().place_of(shard.get(Field::Tail)));
            if outcome != Outcome::Removed && tail.is_some_and(|head| footprint(&head) > 0) {
                return Ok(true);
            }
        }
    }

    fn has_evictable(&self, spared: Option<&Name<'_>>) -> bool {
        let is_spared =
            |at, head: Head| spared.is_some_and(|it| head.has_name(self.shard.log(), at, it));
        self.shard.heads().any(|(at, head)| !is_pinned(head.kind) && !is_spared(at, head))
    }

    /// The disk has no room even for a smaller file.
    fn discard_unless_pinned(&self, error: Error) -> Stop {
        if self.shard.heads().any(|(_, head)| is_pinned(head.kind)) {
            return Stop::Failed(error);
        }
        let old = (self.shard.id, Some(self.shard));
        self.shards.discard(self.index, old).map_or_else(Stop::Failed, |()| Stop::Rebuilt)
    }
}
