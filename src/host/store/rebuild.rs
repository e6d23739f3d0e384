//! Gives a shard a new file: to grow or shrink it, to mend it, or to get past a stuck writer.
//!
//! 1. Allocate the new file, so that a full disk leaves the old one in service.
//! 2. Retire the old file, and freeze each slot of its index. A write whose slot changed first is
//!    in the frozen index. Any later one fails, and is made again in the new file.
//! 3. Copy the records that the frozen index names. Readers go on using the old file meanwhile.
//! 4. Name the new file in the table. Several processes may be doing all this, and the first wins.
//! 5. Delete the files that were there before step 4, and that the new file does not need.

use std::collections::HashSet;
use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use super::large;
use super::layout::{MAX_NAMES, USAGE};
use super::record::{Head, Name};
use super::shard::{Field, Geometry, Shard};
use super::shards::{Shards, file_name, file_prefix, new_file_id};
use super::slot::{Slot, Standing};
use crate::base::log;
use crate::base::sys::{FileRole, Words, file_info, shares};
use crate::{Error, ErrorKind, Result};

/// The copying shows progress after this many records.
const RECORDS_PER_STEP: usize = 64;

/// A new file is written in pieces of this size. Linux caches it in units as large as these writes,
/// and the first change to a page after each write-back costs time in proportion to its unit.
const CHUNK_BYTES: usize = 16 << 10;

impl Shards {
    /// Replaces the file `id`, which is `old` if it can be read, with one that has the records that
    /// `keep` accepts.
    pub(super) fn rebuild(
        &self,
        index: usize,
        (id, old): (u64, Option<&Shard>),
        geometry: Geometry,
        keep: impl Fn(&Name<'_>) -> bool,
    ) -> Result<()> {
        let new = Arc::new(self.allocate(index, geometry, old)?);
        let needed = old.map(|old| copy(old, &new, keep)).unwrap_or_default();
        self.inherit_writes(index, old, &new);
        if new.is_lost() || old.is_some_and(Shard::is_lost) {
            let name = file_name(index, new.id);
            return self.folder.remove(&name).and(Err(self.lost(&name)));
        }
        self.publish(index, id, Some(new), &needed)
    }

    /// Leaves the shard with no file and no records. This needs no free space.
    pub(super) fn discard(&self, index: usize, (id, old): (u64, Option<&Shard>)) -> Result<()> {
        old.map(freeze);
        self.publish(index, id, None, &HashSet::new())
    }

    fn allocate(&self, index: usize, geometry: Geometry, old: Option<&Shard>) -> Result<Shard> {
        static ZEROS: [u8; CHUNK_BYTES] = [0; CHUNK_BYTES];
        let (folder, id) = (&self.folder, new_file_id());
        let (name, len) = (file_name(index, id), geometry.bytes() as usize);
        let words = folder.handle.create_file(&name, &folder.sharing, FileRole::Data).and_then(
            |mut file| {
                shares::check_file_size(len as u64)?;
                // Mapped first, so that nothing is written if the address space has no room.
                file.set_len(len as u64)?;
                let words = Words::shared(&file, len as u64)?;
                // Real zeros, because a hole would need room when it is first touched.
                for done in (0..len).step_by(CHUNK_BYTES) {
                    old.iter().for_each(|old| old.show_progress());
                    file.write_all(&ZEROS[..CHUNK_BYTES.min(len - done)])?;
                }
                Ok((words, file_info(&file)?.id))
            },
        );
        let (words, file) = words
            .map_err(folder.failed("write", &name))
            .inspect_err(|_| drop(folder.remove(&name)))?;
        let shard = Shard::format(id, words, geometry.buckets);
        shard.set(Field::Inode, file.inode());
        shard.mark_unpublished();
        Ok(shard)
    }

    fn publish(
        &self,
        index: usize,
        id: u64,
        new: Option<Arc<Shard>>,
        needed: &HashSet<String>,
    ) -> Result<()> {
        let new_name = new.as_ref().map(|new| file_name(index, new.id));
        // Listed first. Afterwards, the folders may hold files of the new file's writers.
        let (prefix, mut shards) =
            (file_prefix(index), self.folder.names(MAX_NAMES).unwrap_or_default());
        shards.retain(|name| name.starts_with(&prefix) && Some(name) != new_name.as_ref());
        let values = self.large_files(index);

        // Under a table that has been replaced, we would delete the files that the new one names.
        let is_current = self.is_current();
        if !(is_current && self.replace(index, id, new)) {
            new_name.iter().try_for_each(|name| self.folder.remove(name))?;
            let deleted =
                || Error::new(ErrorKind::Io, format!("{} was deleted", self.folder.path.display()));
            return is_current.then_some(()).ok_or_else(deleted);
        }
        // The replacement may have reached no other process.
        if self.is_lost() {
            return Err(self.lost(USAGE.name));
        }
        let unneeded = values.iter().filter(|name| !needed.contains(*name));
        unneeded.for_each(|name| self.discard_file(index, name));
        if let Err(error) = shards.iter().try_for_each(|name| self.folder.remove(name)) {
            log::warn!("cannot delete a file that the store no longer needs: {error}");
        }
        Ok(())
    }
}

/// Returns the slots that point to records.
fn freeze(old: &Shard) -> Vec<Slot> {
    old.retire();
    let slots = old.index().iter().map(|word| Slot(word.fetch_or(Slot::FROZEN, SeqCst)));
    slots.filter(|slot| slot.place().is_some()).collect()
}

/// Returns the names of the files that the copied records need.
pub(crate) fn copy(old: &Shard, new: &Shard, keep: impl Fn(&Name<'_>) -> bool) -> HashSet<String> {
    let (from, to, mut slots) = (old.log(), new.log(), freeze(old));
    // Oldest first, as eviction expects.
    let tail = from.place_of(old.get(Field::Tail));
    slots.sort_unstable_by_key(|slot| slot.place().map(|at| at.wrapping_sub(tail)));
    let mut needed = HashSet::new();
    for (count, slot) in slots.into_iter().enumerate() {
        if count.is_multiple_of(RECORDS_PER_STEP) {
            old.show_progress();
        }
        let Some((at, head)) = slot.place().and_then(|at| Some((at, Head::live_at(from, at)?)))
        else {
            continue;
        };
        let (name, end) = (head.name(from, at), new.get(Field::Head) as usize);
        // A slot whose hash was damaged hid its record from later writes, so it must stay hidden.
        let is_kept = slot.may_be(&name) && keep(&name) && end + head.words() <= to.len();
        if let Some(word) = new.free_slot(&name).filter(|_| is_kept) {
            to.store(end, from.load(at, head.words()));
            word.store(slot.moved_to(end).0, Relaxed);
            new.set(Field::Head, (end + head.words()) as u64);
            new.count_in(&head, slot);
            needed.extend(large::file_names(&head));
        }
    }
    needed
}

impl Shard {
    /// Adds a record to the header's counts. Damage may have set them to anything.
    pub(super) fn count_in(&self, head: &Head, slot: Slot) {
        self.count(head, slot, u64::saturating_add);
        self.set(Field::LongestRecord, self.get(Field::LongestRecord).max(head.words() as u64));
        self.set(Field::FirstExpiry, self.get(Field::FirstExpiry).min(head.expires_at.0));
    }

    pub(super) fn count_out(&self, head: &Head, slot: Slot) {
        self.count(head, slot, u64::saturating_sub);
    }

    pub(super) fn count_in_queue(&self, head: &Head, slot: Slot, change: fn(u64, u64) -> u64) {
        if slot.standing() != Standing::Probation {
            self.set(Field::MainBytes, change(self.get(Field::MainBytes), large::whole_size(head)));
        }
    }

    fn count(&self, head: &Head, slot: Slot, change: fn(u64, u64) -> u64) {
        self.count_in_queue(head, slot, change);
        let large = large::footprint(head);
        for (field, amount) in [
            (Field::Records, 1),
            (Field::LiveWords, head.words() as u64),
            (Field::LargeBytes, large),
        ] {
            self.set(field, change(self.get(field), amount));
        }
    }
}
