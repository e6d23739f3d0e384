//! What the `hostcache` program needs beyond [`Inspector`]. It may change in any release.

use std::ops::ControlFlow;
use std::time::{Duration, SystemTime};

pub use super::loading;
pub use super::reclaim::{Doomed, Reclaimed};
pub use super::validity::Validity;
use super::{Home, Inspector, Scope, judged_record, reclaim, validity};
use crate::base::clock::{Clock, Timestamp};
pub use crate::base::environment::is_caching_disabled;
#[cfg(unix)]
pub use crate::base::sys::signals::{is_from_terminal, is_signal_ignored};
pub use crate::base::sys::streams;
pub use crate::base::text::abridged;
use crate::cache::model::record::{Record, check_tags};
use crate::cache::store::markers::generation;
pub use crate::host::footprint::Totals;
use crate::host::footprint::{Footprint, directory_bytes, finish_deletions};
use crate::host::mailbox::sweep_channels;
use crate::host::store::quota;
use crate::parts::backend::Address;
pub use crate::parts::claimant::{Claimant, RunningLoad};
pub use crate::parts::recent_keys::MissReason;
pub use crate::resp::info::Info;
pub use crate::resp::write_log::roster::Member;
use crate::{
    Access, Blob, BlobCache, CacheBuilder, Directory, EntryInfo, Error, RespStore, Result,
};

/// The largest value that a cache takes.
pub const MAX_VALUE_BYTES: usize = crate::cache::model::record::MAX_ENCODED_BYTES;

/// Fails if an entry could not have these tags.
pub fn check_tag_limits(tags: &[String]) -> Result<()> {
    check_tags(tags.iter().map(String::as_str))
}

/// Fails if caches would refuse `directory` for being on the network.
pub fn require_local(directory: &Directory) -> Result<()> {
    directory.require_local()
}

/// The operator's view of an inspector's caches.
#[derive(Debug)]
pub struct Admin(pub Inspector);

/// What a directory knows of a cache without reading its entries.
#[derive(Clone, Copy, Debug)]
pub struct Usage {
    /// The disk that its files take.
    pub disk_bytes: u64,
    /// `None` unless the directory holds the values.
    pub disk_limit: Option<u64>,
    /// `None` in a directory that is open to everyone, or that only release 0.1 has used.
    pub totals: Option<Totals>,
}

/// How many entries a cache has, and how large they are.
#[derive(Clone, Copy, Debug, Default)]
pub struct Census {
    /// Those that a process could use.
    pub entries: u64,
    /// Those of them that are fresh.
    pub fresh: u64,
    /// The bytes of their values.
    pub value_bytes: u64,
    /// The bytes of all keys and records, also of those that no process could use.
    pub stored_bytes: u64,
}

/// What deleting a cache did.
#[derive(Clone, Copy, Debug)]
pub struct Deleted {
    /// How much room it freed.
    pub bytes: u64,
    /// How many blobs it left, because they are held or being loaded.
    pub held_blobs: usize,
}

/// A stored record's validity and times. A time is `None` if it never comes.
#[derive(Clone, Debug)]
#[allow(missing_docs, reason = "the fields are those of a record")]
pub struct RecordStatus {
    pub validity: Validity,
    pub seen_at: SystemTime,
    /// `None` if the record only says that a load failed.
    pub value_bytes: Option<u64>,
    pub value_version: u32,
    pub written_at: SystemTime,
    /// The Unix epoch after `expire`.
    pub fresh_until: Option<SystemTime>,
    pub stale_until: Option<SystemTime>,
    pub kept_until: Option<SystemTime>,
    /// While a loader's failure is covered by the stale value, when the next may run.
    pub retry_at: Option<SystemTime>,
    /// While a loader's failure is shared, when that ends.
    pub failed_until: Option<SystemTime>,
    pub tags: Vec<String>,
}

impl RecordStatus {
    fn of((record, validity, now): (Record, Validity, Timestamp)) -> Self {
        let (freshness, details) = (&record.freshness, record.freshness.details());
        let time = |time: Timestamp| time.min(Timestamp::LATEST).to_system_time();
        let if_ahead = |end: Timestamp| time(end).filter(|_| now < end);
        Self {
            validity,
            seen_at: time(now).unwrap_or(SystemTime::UNIX_EPOCH),
            value_bytes: record.size(),
            value_version: record.value_version,
            written_at: time(record.written_at).unwrap_or(SystemTime::UNIX_EPOCH),
            fresh_until: freshness.fresh_until.to_system_time(),
            stale_until: freshness.stale_until.to_system_time(),
            kept_until: freshness.kept_until.to_system_time(),
            retry_at: if_ahead(details.retry_at),
            failed_until: if_ahead(details.failed_until),
            tags: details.tags.iter().map(|tag| tag.name.clone()).collect(),
        }
    }
}

impl Admin {
    fn footprint<'a>(&'a self, cache: &'a str) -> Option<Footprint<'a>> {
        let Scope::Directory(directory, _) = &self.0.scope else { return None };
        Some(Footprint { directory, cache })
    }

    /// The `only` cache that was asked for, or else all of them.
    pub fn caches(&self, only: Option<&str>) -> Result<Vec<String>> {
        only.map_or_else(|| self.0.caches(), |cache| Ok(vec![cache.to_owned()]))
    }

    /// What [`Inspector::open`] would build.
    pub fn builder(&self, cache: &str) -> Result<CacheBuilder<Vec<u8>>> {
        self.0.builder(cache)
    }

    /// `None` without a directory.
    pub fn usage(&self, cache: &str) -> Result<Option<Usage>> {
        let usage = |it: Footprint<'_>| {
            Ok(Usage { disk_bytes: it.bytes()?, disk_limit: it.limit()?, totals: it.totals()? })
        };
        self.footprint(cache).map(usage).transpose()
    }

    /// Reads every entry.
    pub fn census(&self, cache: &str) -> Result<Census> {
        let mut census = Census::default();
        validity::scan(&*self.0.store(cache)?, |key, record, validity, now| {
            census.stored_bytes += (key.len() + record.bytes().len()) as u64;
            census.stored_bytes += record.blob().map_or(0, |blob| blob.len);
            if let (Validity::Valid, Some(size)) = (validity, record.size()) {
                census.entries += 1;
                census.fresh += u64::from(record.freshness.is_fresh(now));
                census.value_bytes += size;
            }
            Ok(ControlFlow::Continue(()))
        })?;
        Ok(census)
    }

    /// `None` if the store has no record for `key`.
    pub fn status(&self, cache: &str, key: &str) -> Result<Option<RecordStatus>> {
        Ok(judged_record(&*self.0.store(cache)?, key)?.map(RecordStatus::of))
    }

    /// Why the store has no record for `key`.
    pub fn recall(&self, cache: &str, key: &str) -> Result<MissReason> {
        let store = self.0.store(cache)?;
        let epoch = generation(&store.peek(Address::Epoch))?.unwrap_or(0);
        Ok(store.recall(key, (epoch, Clock::System.now())))
    }

    fn private_directory(&self) -> Result<&Directory> {
        match &self.0.scope {
            Scope::Directory(directory, _) if *directory.access() != Access::Everyone => {
                Ok(directory)
            }
            _ => Err(Error::config("only an owner's or group's directory holds values to limit")),
        }
    }

    /// What the whole directory takes.
    pub fn disk_bytes(&self) -> Result<u64> {
        directory_bytes(self.private_directory()?)
    }

    /// The limit on the values of all its caches together.
    pub fn directory_limit(&self) -> Result<Option<u64>> {
        quota::limit_of(self.private_directory()?)
    }

    /// Sets or removes that limit, and evicts until it is kept.
    pub fn set_directory_limit(&self, limit: Option<u64>) -> Result<()> {
        if limit.is_some_and(|limit| limit < 1 << 20) {
            return Err(Error::config("a directory's limit must be at least 1 MiB"));
        }
        quota::set_limit(self.private_directory()?, limit)
    }

    /// The highest value version of `key` and a sample of the other entries, if there are any.
    pub fn value_version(&self, cache: &str, key: &str) -> Result<Option<u32>> {
        const SAMPLE: usize = 32;
        let mut versions = Vec::from_iter(self.status(cache, key)?.map(|it| it.value_version));
        validity::scan(&*self.0.store(cache)?, |_, record, validity, _| {
            versions.extend((validity == Validity::Valid).then_some(record.value_version));
            Ok(if versions.len() < SAMPLE {
                ControlFlow::Continue(())
            } else {
                ControlFlow::Break(())
            })
        })?;
        Ok(versions.into_iter().max())
    }

    /// As [`Inspector::entry`], with the entry's blob if it has one.
    pub fn entry(&self, cache: &str, key: &str) -> Result<Option<(EntryInfo, Option<Blob>)>> {
        let mut vanished = None;
        while let Some((record, Validity::Valid, now)) = judged_record(&*self.0.store(cache)?, key)?
        {
            let entry = EntryInfo::of(key, &record, now);
            let (Some(file), Some((value, form)), Home::Directory(directory)) =
                (record.blob(), record.value(), self.0.home(cache)?)
            else {
                return Ok(entry.map(|entry| (entry, None)));
            };
            let blobs = BlobCache::builder(cache).directory(directory).build()?;
            match Blob::open(&blobs.store, value, form)? {
                Some(blob) => return Ok(entry.map(|entry| (entry, Some(blob)))),
                None if vanished == Some(file) => break,
                // A writer may have replaced the record meanwhile.
                None => vanished = Some(file),
            }
        }
        Ok(None)
    }

    /// `None` if no process is loading `key`.
    pub fn running_load(&self, cache: &str, key: &str) -> Result<Option<RunningLoad>> {
        self.0.store(cache)?.running_load(key)
    }

    /// The term and the members, if the cache is strict.
    pub fn members(&self, cache: &str) -> Result<Option<(Duration, Vec<Member>)>> {
        let Home::Server(client) = self.0.home(cache)? else { return Ok(None) };
        let log = RespStore::browse(client, cache)?.log;
        log.strict_term()?.map(|term| Ok((term, log.members()?))).transpose()
    }

    /// About how often [`reclaim`](Self::reclaim) will report progress.
    pub fn count(&self, cache: &str) -> Result<u64> {
        self.0.store(cache)?.count()
    }

    /// Deletes the `doomed` entries, and calls `progress` for each entry that it has looked at.
    pub fn reclaim(&self, cache: &str, doomed: Doomed, progress: &dyn Fn()) -> Result<Reclaimed> {
        self.footprint(cache).iter().try_for_each(|it| finish_deletions(it.directory))?;
        let reclaim = || reclaim::reclaim(&*self.0.store(cache)?, doomed, progress);
        let Home::Directory(directory) = self.0.home(cache)? else { return reclaim() };
        let footprint = Footprint { directory, cache };
        let (before, reclaimed) = (footprint.bytes()?, reclaim()?);
        Ok(Reclaimed { bytes: before.saturating_sub(footprint.bytes()?), ..reclaimed })
    }

    /// Deletes the message files whose time is up, of one channel or of all, and counts them.
    pub fn sweep_messages(&self, channel: Option<&str>) -> Result<usize> {
        let Scope::Directory(directory, _) = &self.0.scope else { return Ok(0) };
        sweep_channels(directory, channel)
    }

    /// Deletes a cache whole, or only empties it if blobs are in use. A process that still uses it
    /// starts it again, empty.
    pub fn delete(&self, cache: &str, progress: &dyn Fn()) -> Result<Deleted> {
        let (home, footprint) = (self.0.home(cache)?, self.footprint(cache));
        let mut bytes = footprint.as_ref().map_or(Ok(0), Footprint::bytes)?;
        // First, so that every process stops using the entries at once, and is told why.
        self.0.open(cache)?.clear()?;
        if let Home::Server(client) = home {
            let store = RespStore::browse(client, cache)?;
            bytes += reclaim::reclaim(&store, Doomed::All, progress)?.bytes;
            store.delete_side_keys()?;
        }
        let held_blobs = footprint.as_ref().map_or(Ok(0), Footprint::delete)?;
        let left = footprint.filter(|_| held_blobs > 0).map_or(Ok(0), |it| it.bytes())?;
        Ok(Deleted { bytes: bytes.saturating_sub(left), held_blobs })
    }
}
