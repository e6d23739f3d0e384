//! A cache's entries in a directory, for tools.

use std::ops::ControlFlow;

use super::migrate;
use super::record::{Kind, Name};
use super::shard::{Damage, SHARDS, Use};
use super::shards::{Shards, file_name};
use crate::host::cache_folder::upgrade;
use crate::host::directory::Area;
use crate::parts::backend::{Address, Found};
use crate::parts::browse::Browse;
use crate::{Directory, Result};
#[cfg(feature = "cli")]
use {
    super::holder::{self, Token},
    super::layout::RECENT,
    super::shard::{Field, shard_of},
    super::writer::IfEmpty,
    crate::base::clock::{Clock, Timestamp},
    crate::host::folder::Folder,
    crate::parts::backend::Replaces,
    crate::parts::change_log::NameHash,
    crate::parts::claimant::RunningLoad,
    crate::parts::recent_keys::{Fate, MissReason, RECENT_WORDS, RecentKeys},
};

pub(crate) fn browse(directory: &Directory, cache: &str) -> Result<Box<dyn Browse>> {
    let folder = directory.folder(Area::Caches, cache)?;
    upgrade(&folder)?;
    Ok(Box::new(migrate::open(folder)?))
}

#[cfg(feature = "cli")]
pub(in crate::host) fn stored_limit(folder: Folder) -> Result<u64> {
    Ok(migrate::open(folder)?.limit())
}

/// How many blobs are being loaded, or are held although their records are gone.
#[cfg(feature = "cli")]
pub(in crate::host) fn blobs_in_use(folder: Folder) -> Result<usize> {
    let in_use = migrate::open(folder)?.sweep_blobs();
    Ok(in_use.loads.len() + in_use.held)
}

impl Browse for Shards {
    fn peek(&self, address: Address<'_>) -> Found {
        let name = Name::of("", address);
        self.read(&name, Use::Uncounted)?.map_or(Ok(None), |stored| self.value_of(&name, stored))
    }

    fn scan(&self, visit: &mut dyn FnMut(&str, Found) -> ControlFlow<()>) -> Result<()> {
        let ours = Name::of("", Address::Entry(""));
        let mut scan_shard = |index| {
            let shard = match self.shard(index).1 {
                Ok(Some(shard)) => shard,
                Ok(None) => return ControlFlow::Continue(()),
                Err(error) => return visit("", Err(error)),
            };
            shard.index().iter().try_for_each(|word| {
                match shard.through(word, |at| shard.record(at)) {
                    Ok(Some((name, stored))) => {
                        match name.within(&ours).filter(|_| name.kind == Kind::Entry) {
                            Some(key) => visit(key, self.value_of(&name, stored)),
                            None => ControlFlow::Continue(()),
                        }
                    }
                    Ok(None) => ControlFlow::Continue(()),
                    Err(Damage) => visit("", Err(self.damaged(index, shard.id))),
                }
            })?;
            // Zeros pass for empty slots, and the page in which a file was cut raises no fault.
            let name = file_name(index, shard.id);
            let is_cut =
                self.folder.handle.info(&name).is_ok_and(|it| it.len < shard.geometry.bytes());
            if is_cut || shard.is_lost() {
                visit("", Err(self.lost(&name)))
            } else {
                ControlFlow::Continue(())
            }
        };
        _ = (0..SHARDS).try_for_each(&mut scan_shard);
        Ok(())
    }

    #[cfg(feature = "cli")]
    fn count(&self) -> Result<u64> {
        let shards = (0..SHARDS).filter_map(|index| self.shard(index).1.ok()?);
        Ok(shards.map(|shard| shard.words_in(Field::Records) as u64).sum())
    }

    #[cfg(feature = "cli")]
    fn running_load(&self, key: &str) -> Result<Option<RunningLoad>> {
        let lease = self.read(&Name::of("", Address::Entry(key)).lease(), Use::Uncounted)?;
        let lease = lease.map(|lease| lease.packed).unwrap_or_default();
        let Some(token) = Token::read(&lease) else { return Ok(None) };
        Ok(token.live_holder(&self.folder)?.map(|_| RunningLoad::read(&lease[Token::BYTES..])))
    }

    #[cfg(feature = "cli")]
    fn recall(&self, key: &str, present: (u64, Timestamp)) -> MissReason {
        let table = RECENT.map::<RECENT_WORDS>(&self.folder).ok().flatten();
        table.map_or(MissReason::Unknown, |it| {
            RecentKeys(it.get()).recall(NameHash::of(key), present)
        })
    }

    #[cfg(feature = "cli")]
    fn note_invalidated(&self, key: &str) {
        if let Some(recent) = self.recent_keys() {
            recent.note(NameHash::of(key), Fate::Invalidated, Timestamp::ZERO);
        }
    }

    #[cfg(feature = "cli")]
    fn evict(&self, seen: &[(String, Replaces)]) -> Result<Vec<bool>> {
        let evict = |(key, seen): &(String, Replaces)| {
            let name = Name::of("", Address::Entry(key));
            // As of the beginning of time, so that an expired record is still found.
            self.edit(shard_of(&name), IfEmpty::Skip, Timestamp::ZERO, |writer| {
                let is_same = seen.matches(&writer.present_value(&name));
                if is_same { writer.remove(&name).map(|()| true) } else { Ok(false) }
            })
        };
        seen.iter().map(evict).collect()
    }

    #[cfg(feature = "cli")]
    fn compact(&self) -> Result<()> {
        holder::sweep(&self.folder);
        let compact = || self.purge(|_| false, Clock::System.now());
        // On a full disk, the first pass may make the room that the second needs.
        compact().or_else(|_| compact()).and(self.discard_strays())
    }
}
