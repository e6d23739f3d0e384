//! All that a cache keeps in a directory, for tools that measure it or delete it.

use std::io;
use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;
use std::time::SystemTime;

use super::cache_folder::{CHANGES, holds_values, upgrade};
use super::directory::Area;
use super::folder::{Folder, if_present};
use super::mailbox::remove_message_log;
use super::names::escape;
use super::store::shard::PAGE_BYTES;
use super::store::{blobs_in_use, stored_limit};
use super::table::MappedTable;
use crate::base::process::random;
use crate::parts::change_log::{ChangeLog, LOG_WORDS, Total};
use crate::parts::recent_keys::MissReason;
use crate::{Access, Directory, Error, Result};

/// Starts the name of a cache's folder while that is being deleted.
const DROPPED_PREFIX: &str = ".dropped-";

/// How often a deletion starts over, because a process was still adding a file.
const MAX_ATTEMPTS: usize = 8;

/// Deeper folders are not a cache's.
const MAX_DEPTH: usize = 2;
const MAX_NAMES: usize = 1 << 20;

/// What the processes on a directory have done together, including those that have exited.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs, reason = "each is the sum of the same count of `Stats`")]
pub struct Totals {
    pub since: Option<SystemTime>,
    pub cleared_at: Option<SystemTime>,
    pub hits: u64,
    pub misses: u64,
    pub loads: u64,
    pub load_failures: u64,
    pub waits: u64,
    pub not_stored: u64,
    /// In the order of `MissReason::ALL`.
    pub miss_reasons: [u64; MissReason::ALL.len()],
}

pub(crate) struct Footprint<'a> {
    pub(crate) directory: &'a Directory,
    pub(crate) cache: &'a str,
}

impl Footprint<'_> {
    fn folder(&self, area: Area) -> Result<Option<Folder>> {
        self.directory.require_local()?;
        let area = self.directory.existing_area(area)?;
        area.map_or(Ok(None), |area| area.existing_child(&escape(self.cache)))
    }

    /// In a directory that is open to everyone, anyone could plant a table.
    fn private_folder(&self) -> Result<Option<Folder>> {
        Ok(self.folder(Area::Caches)?.filter(|_| *self.directory.access() != Access::Everyone))
    }

    fn change_log(&self) -> Result<Option<MappedTable<LOG_WORDS>>> {
        let Some(folder) = self.private_folder()? else { return Ok(None) };
        upgrade(&folder)?;
        CHANGES.map(&folder)
    }

    pub(crate) fn totals(&self) -> Result<Option<Totals>> {
        Ok(self.change_log()?.map(|words| {
            let log = ChangeLog(words.get());
            let total = |total| log.total(total).load(Relaxed);
            let mut miss_reasons = MissReason::ALL.map(|it| log.misses(it as usize).load(Relaxed));
            // Release 0.2 counted its misses without reasons.
            let explained = miss_reasons.into_iter().fold(0, u64::saturating_add);
            miss_reasons[MissReason::Unknown as usize] +=
                total(Total::Misses).saturating_sub(explained);
            Totals {
                miss_reasons,
                since: log.created_at().to_system_time(),
                cleared_at: log.cleared_at().and_then(|time| time.to_system_time()),
                hits: total(Total::Hits),
                misses: total(Total::Misses),
                loads: total(Total::Loads),
                load_failures: total(Total::LoadFailures),
                waits: total(Total::Waits),
                not_stored: total(Total::NotStored),
            }
        }))
    }

    pub(crate) fn limit(&self) -> Result<Option<u64>> {
        self.private_folder()?.filter(holds_values).map(stored_limit).transpose()
    }

    /// In whole blocks, with its messages.
    pub(crate) fn bytes(&self) -> Result<u64> {
        let folders = [self.folder(Area::Caches)?, self.folder(Area::Channels)?];
        Ok(folders.iter().flatten().map(|folder| bytes_in(folder, MAX_DEPTH)).sum())
    }

    /// To the cache's processes this is a wipe, which they notice at their next call. Its locks
    /// stay, since a locker of the same name may be holding one.
    ///
    /// Clear the cache first. If blobs are still in use, whose paths must stay valid, this only
    /// says how many.
    pub(crate) fn delete(&self) -> Result<usize> {
        match self.private_folder()?.filter(holds_values).map_or(Ok(0), blobs_in_use)? {
            0 => self.delete_folder().map(|()| 0),
            in_use => Ok(in_use),
        }
    }

    fn delete_folder(&self) -> Result<()> {
        let Some(caches) = self.directory.existing_area(Area::Caches)? else { return Ok(()) };
        // Windows moves no folder that is in use, not even by us, so there is nobody to tell.
        let words = if cfg!(windows) { None } else { self.change_log()? };
        let (name, aside) = (escape(self.cache), format!("{DROPPED_PREFIX}{:016x}", random()));
        let move_aside = || std::fs::rename(caches.path.join(&name), caches.path.join(aside));
        let moved = match &words {
            Some(words) => ChangeLog(words.get()).retire(move_aside),
            None => move_aside(),
        };
        if_present(moved).map_err(caches.failed("delete", &name))?;

        if let Some(channel) = self.folder(Area::Channels)? {
            remove_message_log(&channel)?;
        }
        finish_deletions(self.directory)
    }
}

/// All that a directory's parts take, in whole blocks.
pub(crate) fn directory_bytes(directory: &Directory) -> Result<u64> {
    Ok(bytes_in(&*directory.root()?, MAX_DEPTH + 2))
}

/// Files come and go meanwhile, so one that cannot be looked at counts for nothing.
fn bytes_in(folder: &Folder, depth: usize) -> u64 {
    let bytes = |name: &String| {
        let own = folder.handle.info(name).ok()?.len.next_multiple_of(PAGE_BYTES as u64);
        let child = folder.existing_child(name).ok().flatten().filter(|_| depth > 1);
        Some(own + child.map_or(0, |child| bytes_in(&child, depth - 1)))
    };
    folder.names(MAX_NAMES).unwrap_or_default().iter().filter_map(bytes).sum()
}

/// Deletes the folders that were moved aside, also by a process that was then killed.
pub(crate) fn finish_deletions(directory: &Directory) -> Result<()> {
    let Some(caches) = directory.existing_area(Area::Caches)? else { return Ok(()) };
    let names = caches.names(MAX_NAMES)?;
    names.iter().filter(|name| name.starts_with(DROPPED_PREFIX)).try_for_each(|name| {
        let path = caches.path.join(name);
        remove_all(&path).map_err(|cause| Error::io("delete", &path, cause))
    })
}

fn remove_all(path: &Path) -> io::Result<()> {
    let remove = || if_present(std::fs::remove_dir_all(path)).map(drop);
    (1..MAX_ATTEMPTS).fold(remove(), |outcome, _| outcome.or_else(|_| remove()))
}
