//! Keeps a store within its size limit, in small steps that its writers take.
//!
//! A step looks at a sample of files, going on where the last step of any process stopped. It
//! removes what has expired or was left by dead processes, then the coldest if room is still short.

use std::cmp::Reverse;
use std::time::Duration;

use super::entry::{LEASE_SUFFIX, MAX_SHARD_NAMES, PINNED_SUFFIX, read_header};
use super::format::Header;
use super::lease::holder_of;
use super::shard::{Shard, Shards};
use super::usage::{BLOCK_BYTES, SHARDS, footprint};
use crate::base::clock::Timestamp;
use crate::base::process::random;
use crate::base::sys::is_temporary;
use crate::{ErrorKind, Result};

/// How many live entries a step looks at.
const SAMPLE: usize = 256;

/// How many files a step looks at in all. Above `TIDY_EVERY`, or dead leases could outrun it.
const MAX_EXAMINED: usize = 2 * TIDY_EVERY as usize;

/// A step evicts ahead of need, up to this part of its sample, so that steps are rare.
const EVICTED_SHARE: usize = 8;

/// A store with room to spare still takes a step once per this many new files.
const TIDY_EVERY: u64 = 512;

/// A write may take one more step for each this many bytes that it added.
const BYTES_PER_EXTRA_STEP: u64 = 64 << 10;

struct Candidate {
    shard: u8,
    file: String,
    header: Header,
}

pub(super) struct Sweeper<'a> {
    pub(super) shards: &'a Shards,
    pub(super) max_bytes: u64,
    pub(super) now: Timestamp,
}

impl Sweeper<'_> {
    /// Call this after creating a file or adding `bytes`, with no shard locked.
    pub(super) fn after_adding(&self, bytes: u64) {
        let usage = &self.shards.usage;
        usage.advance_odometer(bytes);
        if usage.count_file().is_multiple_of(TIDY_EVERY) {
            self.step();
        }
        self.shrink(bytes);
    }

    /// Steps towards the limit, with an effort that is in proportion to `bytes`.
    pub(super) fn shrink(&self, bytes: u64) {
        for _ in 0..=bytes / BYTES_PER_EXTRA_STEP {
            if bytes == 0 || self.shards.usage.total() <= self.max_bytes {
                return;
            }
            self.step();
        }
    }

    fn step(&self) {
        let (folder, usage) = (&self.shards.folder, &self.shards.usage);
        let mut candidates = Vec::new();
        let mut examined = 0;
        for _ in 0..SHARDS {
            let index = usage.next_shard_to_sweep();
            if index == 0 {
                folder
                    .names(2 * SHARDS)
                    .iter()
                    .flatten()
                    .for_each(|name| folder.remove_if_abandoned(name));
            }
            match self.examine(index, &mut candidates) {
                Ok(count) => examined += count,
                Err(error) if error.kind() == ErrorKind::Timeout => {}
                Err(error) => log::warn!("cannot sweep: {error}"),
            }
            if candidates.len() >= SAMPLE || examined >= MAX_EXAMINED {
                break;
            }
        }
        if usage.total() > self.max_bytes {
            self.evict_coldest(candidates);
        }
    }

    /// Sweeps a sample of one shard, and returns how many files that was.
    fn examine(&self, index: u8, candidates: &mut Vec<Candidate>) -> Result<usize> {
        let usage = &self.shards.usage;
        let Some(shard) = self.shards.lock_existing(index, Duration::ZERO)? else { return Ok(0) };
        let mut names = shard.folder.names(MAX_SHARD_NAMES)?;
        let unexamined = names.len().saturating_sub(SAMPLE);
        if unexamined > 0 {
            let start = random() as usize % names.len();
            names.rotate_left(start);
        }
        let unexamined_entries =
            names.drain(names.len() - unexamined..).filter(|name| !name.ends_with(LEASE_SUFFIX));
        let unexamined_bytes = unexamined_entries.count() as u64 * BLOCK_BYTES;
        let examined = names.len();
        let mut bytes = 0;
        for name in names {
            match self.sweep_file(&shard, name, candidates) {
                Ok(kept) => bytes += kept,
                Err(error) => log::warn!("cannot sweep: {error}"),
            }
        }
        // Only a whole shard gives its true size. A part gives a lower bound.
        let at_least = bytes + unexamined_bytes;
        usage.set(index, if unexamined == 0 { bytes } else { at_least.max(usage.of(index)) });
        Ok(examined)
    }

    /// Removes the file if it is of no use, and returns the bytes that it still counts for.
    fn sweep_file(
        &self,
        shard: &Shard<'_>,
        file: String,
        candidates: &mut Vec<Candidate>,
    ) -> Result<u64> {
        if file.ends_with(LEASE_SUFFIX) {
            return holder_of(shard, &file).map(|_| 0);
        }
        // Writers stage under the lock that we hold, so this one's writer is dead.
        if is_temporary(&file) {
            return shard.remove(&file).map(|()| 0);
        }
        let (header, len) = match read_header(&shard.folder, &file) {
            Ok(Some((_, header, len)))
                if self.now < header.expires_at
                    && len <= header.file_len() as u64 + BLOCK_BYTES =>
            {
                (header, len)
            }
            Err(error) if error.kind() == ErrorKind::UnsupportedFormat => return Ok(0),
            Err(error) if error.kind() != ErrorKind::Damaged => return Err(error),
            Err(error) => {
                log::warn!("removing {:?} from {}: {error}", file, shard.folder.path.display());
                return shard.remove(&file).map(|()| 0);
            }
            Ok(_) => return shard.remove(&file).map(|()| 0),
        };
        if !file.ends_with(PINNED_SUFFIX) {
            candidates.push(Candidate { shard: shard.index, file, header });
        }
        Ok(footprint(len))
    }

    fn evict_coldest(&self, mut candidates: Vec<Candidate>) {
        let usage = &self.shards.usage;
        candidates.sort_by_cached_key(|candidate| Reverse(usage.age(candidate.header.used_at)));
        let ahead_of_need = candidates.len() / EVICTED_SHARE;
        // Where there is more to sample, its cold entries should go before this sample's hot ones.
        let at_most =
            if candidates.len() >= SAMPLE { candidates.len() / 2 } else { candidates.len() };
        for (evicted, candidate) in candidates.iter().take(at_most).enumerate() {
            let slack = if evicted < ahead_of_need { self.max_bytes / 16 } else { 0 };
            if usage.total() <= self.max_bytes - slack {
                return;
            }
            if let Err(error) = self.evict(candidate) {
                log::debug!("cannot evict: {error}");
            }
        }
    }

    fn evict(&self, candidate: &Candidate) -> Result<()> {
        let Some(shard) = self.shards.lock_existing(candidate.shard, Duration::ZERO)? else {
            return Ok(());
        };
        // It may have been used or rewritten since it was sampled.
        match read_header(&shard.folder, &candidate.file)? {
            Some((_, header, _)) if header == candidate.header => shard.remove(&candidate.file),
            _ => Ok(()),
        }
    }
}
