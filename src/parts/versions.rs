//! Counters that say whether a copy in memory is still current.
//!
//! 1. A writer changes the store, then bumps the key's counter.
//! 2. A reader notes the counter, then reads the store, and keeps both.
//! 3. A hit compares the counter again.
//!
//! So once a write returns, no copy made before it passes step 3. Keys share counters, and a
//! collision costs one read of the store.

use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use xxhash_rust::xxh3::xxh3_64;

use crate::base::process::{lock, random};
use crate::base::sys::Counters;
use crate::{Error, ErrorKind, Result};

pub(crate) const TABLE_COUNTERS: usize = 16_384;

/// The counters before this one hold the header and the two that cover many keys.
const FIRST_KEY_COUNTER: usize = 8;

/// How often a write starts over because the table was replaced under it.
const MAX_ATTEMPTS: usize = 8;

/// Two tables whose [`Counter::ALL`] are closer than this began as one.
const KINSHIP: u64 = 1 << 40;

/// Stands for a key or a tag, and is the same in every process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct NameHash(u64);

impl NameHash {
    pub(crate) fn of(name: &str) -> Self {
        Self(xxh3_64(name.as_bytes()))
    }

    pub(crate) fn place_among(self, places: usize) -> usize {
        (self.0 % places as u64) as usize
    }
}

/// A place in the table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Counter(u16);

impl Counter {
    /// Covers every entry. It starts at random, so that no version fits a later table.
    pub(crate) const ALL: Self = Self(1);
    /// Covers every entry that has a tag.
    pub(crate) const TAGS: Self = Self(2);

    pub(crate) fn of_key(key: NameHash) -> Self {
        Self((FIRST_KEY_COUNTER + key.place_among(TABLE_COUNTERS - FIRST_KEY_COUNTER)) as u16)
    }
}

/// The sum of a counter, [`Counter::ALL`] and the handle's own count of gaps. They only grow, so it
/// changes when any of them does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Version(u64);

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Says whether a mapped table is still the one that other processes find.
pub(crate) type Liveness = Arc<dyn Fn() -> bool + Send + Sync>;

/// Maps the table that the directory holds now.
pub(crate) type Opener =
    Box<dyn Fn() -> Result<(Counters<TABLE_COUNTERS>, Liveness)> + Send + Sync>;

pub(crate) struct Versions {
    counters: Counters<TABLE_COUNTERS>,
    /// Outdates the copies of this handle alone.
    gaps: AtomicU64,
    shared: Option<(Opener, Mutex<Liveness>)>,
}

impl Versions {
    /// A table for this process alone.
    pub(crate) fn private() -> Result<Self> {
        let counters = Counters::private().map_err(|cause| {
            Error::new(ErrorKind::Io, format!("cannot allocate the version table: {cause}"))
        })?;
        Ok(Self { counters, gaps: AtomicU64::new(0), shared: None })
    }

    pub(crate) fn shared(open: Opener) -> Result<Self> {
        let (counters, liveness) = open()?;
        Ok(Self { counters, gaps: AtomicU64::new(0), shared: Some((open, Mutex::new(liveness))) })
    }

    pub(crate) fn is_shared(&self) -> bool {
        self.shared.is_some()
    }

    #[inline]
    pub(crate) fn version(&self, counter: Counter) -> Version {
        Version(self.shared_version(counter).0.wrapping_add(self.gaps.load(SeqCst)))
    }

    /// Outdates every copy of this handle, and none of another's.
    pub(crate) fn outdate_all(&self) {
        self.gaps.fetch_add(1, SeqCst);
    }

    /// The part of a version that all processes agree on.
    #[inline]
    pub(crate) fn shared_version(&self, counter: Counter) -> Version {
        let counters = self.counters.get();
        let read =
            |counter: Counter| counters[usize::from(counter.0) % TABLE_COUNTERS].load(SeqCst);
        Version(read(Counter::ALL).wrapping_add(read(counter)))
    }

    pub(crate) fn bump(&self, counter: Counter) {
        self.counter(counter).fetch_add(1, SeqCst);
    }

    fn counter(&self, counter: Counter) -> &AtomicU64 {
        &self.counters.get()[usize::from(counter.0)]
    }

    /// What a key's version becomes through one write of ours, if nobody else writes.
    pub(crate) fn after_own_write(&self, before: Version) -> Version {
        Version(before.0.wrapping_add(self.is_shared().into()))
    }

    /// Runs `write` and then bumps `counter`, even if the write failed, since it may have landed.
    pub(crate) fn after_write<T>(
        &self,
        counter: Counter,
        mut write: impl FnMut() -> Result<T>,
    ) -> Result<T> {
        for _ in 0..MAX_ATTEMPTS {
            // Taken before the bump: if this table is current afterwards, the bump went to it.
            let liveness = self.shared.as_ref().map(|(_, liveness)| lock(liveness).clone());
            let written = write();
            // Within a process, writes to a key or a tag are tracked exactly, with no collisions.
            if self.is_shared() || counter == Counter::ALL {
                self.bump(counter);
            }
            if liveness.is_none_or(|is_current| is_current()) {
                return written;
            }
            self.rejoin().map_err(Error::uncertain)?;
        }
        Err(Error::new(ErrorKind::Io, "the version table keeps being deleted").uncertain())
    }

    /// Moves to the directory's present table, if ours was deleted or replaced.
    pub(crate) fn rejoin(&self) -> Result<()> {
        let Some((open, liveness)) = &self.shared else { return Ok(()) };
        let mut is_current = lock(liveness);
        if !is_current() {
            let (counters, liveness) = open()?;
            // A restored copy of our table would count through our versions a second time.
            let all = &counters.get()[usize::from(Counter::ALL.0)];
            if all.load(SeqCst).abs_diff(self.counter(Counter::ALL).load(SeqCst)) < KINSHIP {
                all.store(random(), SeqCst);
            }
            self.counters.switch_to(counters);
            *is_current = liveness;
        }
        Ok(())
    }
}
