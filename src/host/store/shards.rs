//! A store's folder: the table that names each shard's present file, and those files as mapped.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::{Arc, OnceLock};

use super::dirty::DirtyFlag;
use super::holder::{IdleHolders, Token};
use super::layout::{
    FIRST_BOOKMARK, FIRST_FILE, FIRST_RIVALS, FIRST_SIZE, FIRST_WRITES, MAX_NAMES, NO_FILE, RECENT,
    RIVAL_COUNTS, SHARD_PREFIX, USAGE, USAGE_WORDS,
};
use super::limit;
use super::mapped::{self, MappedShards};
use super::record::Name;
use super::shard::{Damage, PAGE_BYTES, SHARDS, Shard, Stored, Use, shard_of};
use crate::base::process::random;
use crate::base::sys::{OpenMode, Words};
use crate::host::folder::Folder;
use crate::host::table::MappedTable;
use crate::parts::recent_keys::{RECENT_WORDS, RecentKeys};
use crate::{Error, ErrorKind, Result};

pub(super) const DEFAULT_LIMIT: u64 = 1 << 30;

/// The words of the table.
#[derive(Clone, Copy)]
pub(super) enum Shared {
    Migration = 1,
    /// As `limit` encodes it.
    Limit,
    /// Set by the first process to find that the directory has another table now.
    Abandoned,
    /// Until then no shard tries to grow.
    DiskFullUntil,
    /// Of all the directory's stores together, encoded like the other.
    DirectoryLimit,
    /// Counts all bytes ever written. It dates records without a clock.
    BytesWritten = 8,
}

pub(super) fn new_file_id() -> u64 {
    random() | 1
}

pub(super) fn file_prefix(index: usize) -> String {
    format!("{SHARD_PREFIX}{index:02x}.")
}

pub(super) fn file_name(index: usize, id: u64) -> String {
    format!("{}{id:016x}", file_prefix(index))
}

#[derive(Debug)]
pub(super) struct Shards {
    pub(super) folder: Arc<Folder>,
    pub(super) dirty: DirtyFlag,
    pub(super) holders: Arc<IdleHolders>,
    table: MappedTable<USAGE_WORDS>,
    recent: OnceLock<Option<MappedTable<RECENT_WORDS>>>,
    mapped: Arc<MappedShards>,
}

impl Shards {
    pub(super) fn open(folder: Folder) -> Result<Self> {
        let table = USAGE.open(&folder, 0)?;
        let folder = Arc::new(folder);
        let dirty = DirtyFlag::new(folder.clone());
        let shards = Self {
            folder,
            dirty,
            holders: Arc::default(),
            table,
            recent: OnceLock::new(),
            mapped: mapped::for_new_store(),
        };
        if (0..SHARDS).any(|index| shards.file_id(index) == 0) {
            let names = shards.folder.names(MAX_NAMES)?;
            (0..SHARDS).try_for_each(|index| shards.recover(index, 0, &names))?;
        }
        Ok(shards)
    }

    /// Whether the directory's path still leads here.
    pub(super) fn is_current(&self) -> bool {
        let is_current = self.table.is_current();
        self.set(Shared::Abandoned, u64::from(!is_current));
        is_current && !self.is_lost()
    }

    /// Whether the table has turned into private zeros. Ask after using it.
    #[inline]
    pub(super) fn is_lost(&self) -> bool {
        self.table.is_lost()
    }

    #[inline]
    pub(super) fn shared(&self, word: Shared) -> &AtomicU64 {
        &self.table.get()[word as usize]
    }

    #[inline]
    pub(super) fn get(&self, word: Shared) -> u64 {
        self.shared(word).load(SeqCst)
    }

    pub(super) fn set(&self, word: Shared, value: u64) {
        store_if_changed(self.shared(word), value);
    }

    pub(super) fn limit(&self) -> u64 {
        self.given_limit().unwrap_or(DEFAULT_LIMIT).min(self.directory_limit().unwrap_or(u64::MAX))
    }

    pub(super) fn directory_limit(&self) -> Option<u64> {
        limit::decode(Some(self.get(Shared::DirectoryLimit)).filter(|word| *word != 0)?)
    }

    pub(super) fn set_directory_limit(&self, limit: Option<u64>) {
        self.set(Shared::DirectoryLimit, limit::encode(limit));
    }

    /// The table is made when it is first needed. `None` if that failed.
    pub(super) fn recent_keys(&self) -> Option<RecentKeys<'_>> {
        let table = self.recent.get_or_init(|| RECENT.open(&self.folder, 0).ok()).as_ref()?;
        Some(RecentKeys(table.get()))
    }

    pub(super) fn given_limit(&self) -> Option<u64> {
        limit::decode(self.get(Shared::Limit))
    }

    pub(super) fn set_limit(&self, limit: Option<u64>) {
        self.set(Shared::Limit, limit::encode(limit));
    }

    pub(super) fn size(&self, index: usize) -> u64 {
        self.table.get()[FIRST_SIZE + index].load(Relaxed)
    }

    pub(super) fn total_size(&self) -> u64 {
        (0..SHARDS).map(|index| self.size(index)).fold(0, u64::saturating_add)
    }

    pub(super) fn note_size(&self, index: usize, shard: Option<&Shard>) {
        store_if_changed(
            &self.table.get()[FIRST_SIZE + index],
            shard.map_or(0, Shard::counted_bytes),
        );
    }

    #[inline]
    pub(super) fn file_id(&self, index: usize) -> u64 {
        self.table.get()[FIRST_FILE + index].load(SeqCst)
    }

    #[inline]
    pub(super) fn writes(&self, index: usize) -> &AtomicU64 {
        &self.table.get()[FIRST_WRITES + index]
    }

    pub(super) fn rivals(&self, token: Token) -> &AtomicU64 {
        &self.table.get()[FIRST_RIVALS + token.holder as usize % RIVAL_COUNTS]
    }

    pub(super) fn bookmark(&self, index: usize) -> &AtomicU64 {
        &self.table.get()[FIRST_BOOKMARK + index]
    }

    /// Gives the shard `successor`, or no file, unless another process has replaced `id` first.
    pub(super) fn replace(&self, index: usize, id: u64, successor: Option<Arc<Shard>>) -> bool {
        let new_id = successor
            .as_ref()
            .map_or_else(|| random() << 32 | u64::from(NO_FILE), |shard| shard.id);
        let word = &self.table.get()[FIRST_FILE + index];
        let is_replaced = word.compare_exchange(id, new_id, SeqCst, SeqCst).is_ok();
        if is_replaced {
            self.note_size(index, successor.as_deref());
            match successor {
                Some(shard) => {
                    shard.mark_published();
                    self.keep_mapped(index, shard);
                }
                None => self.mapped[index].store(None),
            }
        }
        is_replaced
    }

    /// The shard's present id, and its file if it has one.
    #[inline]
    pub(super) fn shard(&self, index: usize) -> (u64, Result<Option<Arc<Shard>>>) {
        let id = self.file_id(index);
        match &*self.mapped[index].load() {
            Some(shard) if shard.id == id && !self.is_behind(index, shard) && !shard.is_lost() => {
                (id, Ok(Some(shard.clone())))
            }
            _ => self.map(index),
        }
    }

    #[cold]
    fn map(&self, index: usize) -> (u64, Result<Option<Arc<Shard>>>) {
        loop {
            let id = self.file_id(index);
            if self.is_lost() {
                return (id, Err(self.lost(USAGE.name)));
            }
            if id as u32 == NO_FILE {
                return (id, Ok(None));
            }
            let recovered = match self.open_file(index, id) {
                Ok(Some(shard)) => {
                    self.keep_mapped(index, shard.clone());
                    return (id, Ok(Some(shard)));
                }
                Ok(None) if self.file_id(index) != id => Ok(()),
                Ok(None) => {
                    self.folder.names(MAX_NAMES).and_then(|it| self.recover(index, id, &it))
                }
                Err(error) if is_out_of_address_space(&error) && mapped::unmap_half() => Ok(()),
                Err(error) => Err(error),
            };
            if let Err(error) = recovered {
                return (id, Err(error));
            }
        }
    }

    fn keep_mapped(&self, index: usize, shard: Arc<Shard>) {
        self.mapped[index].store(Some(shard));
        mapped::keep_to_share();
    }

    fn open_file(&self, index: usize, id: u64) -> Result<Option<Arc<Shard>>> {
        let name = file_name(index, id);
        let Some((file, info)) = self.folder.open(&name, OpenMode::ReadWrite)? else {
            return Ok(None);
        };
        if info.len < PAGE_BYTES as u64 || self.folder.is_planted(&file, &info) {
            return Err(self.damaged(index, id));
        }
        let words = Words::shared(&file, info.len).map_err(self.folder.failed("map", &name))?;
        let shard = Shard::open(id, words).map_err(|Damage| self.damaged(index, id))?;
        let is_admitted = self.admit(index, &shard, info.id);
        if shard.is_lost() || self.is_lost() {
            return Err(self.lost(&name));
        }
        if !is_admitted {
            return self.drop_rolled_back(index, &shard).map(|()| None);
        }
        Ok(Some(Arc::new(shard)))
    }

    /// Finds a shard's file among `names`, because the table is new or names a file that is gone.
    fn recover(&self, index: usize, lost: u64, names: &[String]) -> Result<()> {
        let (prefix, mut found) = (file_prefix(index), None);
        let ids =
            names.iter().filter_map(|it| u64::from_str_radix(it.strip_prefix(&prefix)?, 16).ok());
        for id in ids.filter(|id| id % 2 == 1 && self.file_id(index) == lost) {
            match self.open_file(index, id) {
                Ok(shard) => found = found.or(shard.filter(|shard| shard.is_in_service())),
                Err(error) if error.kind() == ErrorKind::Damaged => {}
                Err(error) => return Err(error),
            }
        }
        self.replace(index, lost, found);
        Ok(())
    }

    /// Maps the successors of files that have been replaced, whose disk is free only once every
    /// process has let go of them.
    pub(super) fn follow_replacements(&self) {
        for (index, mapped) in self.mapped.iter().enumerate() {
            if mapped.load().as_ref().is_some_and(|shard| shard.id != self.file_id(index)) {
                mapped.store(None);
                // If this fails, so does the next read, which reports it.
                self.map(index).1.ok();
            }
        }
    }

    /// Counts a use of a record. A file that has been replaced stays mapped, since letting go of it
    /// can be slow.
    pub(super) fn touch(&self, name: &Name<'_>) {
        let (index, id) = (shard_of(name), self.file_id(shard_of(name)));
        match &*self.mapped[index].load() {
            Some(shard) if shard.id == id => shard.touch(name),
            _ => self.open_file(index, id).iter().flatten().for_each(|shard| shard.touch(name)),
        }
    }

    #[cold]
    pub(super) fn damaged(&self, index: usize, id: u64) -> Error {
        self.folder.damaged(&file_name(index, id))
    }

    /// False only if there is surely no record called `name`.
    pub(super) fn may_have(&self, name: &Name<'_>) -> bool {
        self.shard(shard_of(name)).1.map_or(true, |shard| shard.is_some_and(|it| it.may_have(name)))
    }

    /// The record called `name`. It may have expired.
    #[inline]
    pub(super) fn read(&self, name: &Name<'_>, counting: Use) -> Result<Option<Stored>> {
        let index = shard_of(name);
        if let Some(shard) = &*self.mapped[index].load()
            && shard.id == self.file_id(index)
            && !self.is_behind(index, shard)
        {
            // Without cloning the `Arc`, whose count all threads would contend for.
            let found = shard.read(name, counting);
            if !shard.is_lost() && !self.is_lost() {
                return found.map_err(|Damage| self.damaged(index, shard.id));
            }
        }
        self.map_and_read(index, name, counting)
    }

    #[cold]
    fn map_and_read(&self, index: usize, name: &Name<'_>, counting: Use) -> Result<Option<Stored>> {
        let Some(shard) = self.map(index).1? else { return Ok(None) };
        match shard.read(name, counting) {
            found if !shard.is_lost() => found.map_err(|Damage| self.damaged(index, shard.id)),
            // Counting a use changes a page, for which a full disk may have no room.
            _ if counting == Use::Counted => self.map_and_read(index, name, Use::Uncounted),
            _ => Err(self.lost(&file_name(index, shard.id))),
        }
    }
}

pub(super) fn is_out_of_address_space(error: &Error) -> bool {
    let cause = error.downcast_ref::<std::io::Error>();
    cause.is_some_and(|cause| cause.kind() == std::io::ErrorKind::OutOfMemory)
}

/// Every process reads these words all the time, so a needless store would be dear.
fn store_if_changed(word: &AtomicU64, value: u64) {
    if word.load(Relaxed) != value {
        word.store(value, SeqCst);
    }
}
