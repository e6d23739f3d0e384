//! The locked file that shows that the holder of some leases is alive.
//!
//! Making one takes several system calls, so a process keeps it for its next claim, still locked.
//! Waiters wake when the lock ends, so a holder that anyone has waited for is not kept:
//!
//! 1. A claim that meets another's lease raises that holder's count of rivals, and then looks again.
//! 2. A holder removes its leases, and then reads the count.

use std::fs::File;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use crate::Result;
use crate::base::process::{AtExit, Origin, call_at_exit, lock, random};
use crate::base::sys::{self, FileId, FileRole, OpenMode, shares};
use crate::host::flock;
use crate::host::folder::Folder;
use crate::parts::claimant::Claimant;

const PREFIX: &str = "lease-";

/// One in this many new holders deletes the files of dead ones, as does an old one after this many
/// claims, from a listing of this many names.
const SWEEP_EVERY: u64 = 64;
const CLAIMS_PER_SWEEP: u64 = 16 << 10;
const MAX_LISTED: usize = 4096;

/// A younger file may be about to be locked.
const SWEPT_AFTER: Duration = Duration::from_secs(10);

/// What a lease's record starts with. No two claims have the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Token {
    pub(super) holder: u64,
    claim: u64,
}

impl Token {
    pub(super) const BYTES: usize = 16;

    pub(super) fn read(value: &[u8]) -> Option<Self> {
        let [holder, claim, ..] = value.as_chunks().0 else { return None };
        Some(Self { holder: u64::from_le_bytes(*holder), claim: u64::from_le_bytes(*claim) })
    }

    fn file_name(self) -> String {
        format!("{PREFIX}{:016x}", self.holder)
    }

    /// The holder's file, if the holder is alive.
    pub(super) fn live_holder(self, folder: &Folder) -> Result<Option<(File, FileId)>> {
        open_if_locked(folder, &self.file_name())
    }
}

fn open_if_locked(folder: &Folder, name: &str) -> Result<Option<(File, FileId)>> {
    match folder.open(name, OpenMode::Read) {
        Ok(None) => return Ok(None),
        Ok(Some((file, info))) => {
            if !flock::try_shared(&file).map_err(folder.failed("lock", name))? {
                return Ok(Some((file, info.id)));
            }
            flock::unlock(&file);
        }
        Err(error) if error.kind() == crate::ErrorKind::Damaged => {}
        Err(error) => return Err(error),
    }
    folder.remove(name).map(|()| None)
}

/// It serves one claim at a time. Dropping it wakes the waiters.
#[derive(Debug)]
pub(super) struct Holder {
    pub(super) token: Token,
    /// The holder's count of rivals when it was made.
    pub(super) rivals: u64,
    folder: Arc<Folder>,
    file: File,
    pub(super) origin: Origin,
    forks: u64,
    claimant: String,
    /// Whether it is within the process's share of descriptors, and counts in `KEPT`.
    may_be_kept: bool,
}

static KEPT: AtomicUsize = AtomicUsize::new(0);

impl Holder {
    fn new(folder: &Arc<Folder>, rivals_of: impl FnOnce(Token) -> u64) -> Result<Self> {
        if random().is_multiple_of(SWEEP_EVERY) {
            sweep(folder);
        }
        let (token, origin) = (Token { holder: random(), claim: 0 }, Origin::here());
        let (name, forks) = (token.file_name(), sys::forks_on_either_side());
        let file = folder.handle.create_file(&name, &folder.sharing, FileRole::Lock);
        let file = file.map_err(folder.failed("create", &name))?;
        flock::try_hold(&file).map_err(folder.failed("lock", &name))?;
        let may_be_kept = KEPT.load(Relaxed) < shares::idle_holders();
        KEPT.fetch_add(may_be_kept.into(), Relaxed);
        let (rivals, folder, claimant) = (rivals_of(token), folder.clone(), Claimant::text());
        Ok(Self { token, rivals, folder, file, origin, forks, claimant, may_be_kept })
    }

    /// The value of its leases' records.
    pub(super) fn lease(&self) -> Vec<u8> {
        let mut value = Vec::with_capacity(Token::BYTES + 24 + self.claimant.len());
        value.extend([self.token.holder, self.token.claim].map(u64::to_le_bytes).as_flattened());
        Claimant::write_dated(&self.claimant, &mut value);
        value
    }
}

impl Drop for Holder {
    fn drop(&mut self) {
        KEPT.fetch_sub(self.may_be_kept.into(), Relaxed);
        // A forked child's copy must leave the parent's lock alone.
        if self.origin.is_here() {
            flock::unlock(&self.file);
            // A file that stays behind is swept.
            self.folder.remove(&self.token.file_name()).ok();
        }
    }
}

/// The holders of one store that have no claim at the moment.
#[derive(Debug, Default)]
pub(super) struct IdleHolders {
    idle: Mutex<Vec<Holder>>,
    /// The process whose exit deletes their files.
    watched_in: Mutex<Option<Origin>>,
}

impl IdleHolders {
    /// A holder with a new token.
    pub(super) fn take(
        self: &Arc<Self>,
        folder: &Arc<Folder>,
        rivals_of: impl FnOnce(Token) -> u64,
    ) -> Result<Holder> {
        // A fork shares the lock, and would keep it if this process were killed.
        let is_usable = |holder: &Holder| holder.forks == sys::forks_on_either_side();
        if let Some(mut holder) = std::iter::from_fn(|| lock(&self.idle).pop()).find(is_usable) {
            holder.token.claim += 1;
            if holder.token.claim.is_multiple_of(CLAIMS_PER_SWEEP) {
                sweep(folder);
            }
            return Ok(holder);
        }
        if lock(&self.watched_in).replace(Origin::here()) != Some(Origin::here()) {
            call_at_exit(self);
        }
        Holder::new(folder, rivals_of)
    }

    /// Keeps a holder that no lease names any longer, and that nobody has waited for.
    pub(super) fn keep(&self, holder: Holder) {
        if holder.may_be_kept {
            lock(&self.idle).push(holder);
        }
    }
}

impl AtExit for IdleHolders {
    fn at_exit(&self) {
        lock(&self.idle).clear();
    }
}

pub(super) fn sweep(folder: &Folder) {
    for name in folder.names(MAX_LISTED).unwrap_or_default() {
        let is_old = |modified: SystemTime| modified.elapsed().is_ok_and(|age| age > SWEPT_AFTER);
        if !name.starts_with(PREFIX) {
            folder.remove_if_abandoned(&name);
        } else if folder.handle.info(&name).is_ok_and(|info| is_old(info.modified)) {
            open_if_locked(folder, &name).ok();
        }
    }
}
