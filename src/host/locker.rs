//! Named locks that are OS locks on files.
//!
//! Lock files are removed, so a locked file may no longer be the one that its name leads to.
//! Two rules keep that from making two holders:
//!
//! 1. After locking, check that the name still leads to the file, and start over if not.
//! 2. Remove a file only while locking it, after that same check.

use std::fs::File;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use xxhash_rust::xxh3::xxh3_64;

use super::directory::Area;
use super::flock;
use super::folder::Folder;
use super::names::escape;
use super::part_folder::PartFolder;
use crate::base::log;
use crate::base::process::{Origin, random};
use crate::base::sys::{self, FileId, FileRole, OpenMode};
use crate::base::wait::{Backoff, Deadline};
use crate::parts::locker::Held;
use crate::{Directory, Error, ErrorKind, LockGuard, Locker, Result};

const SUFFIX: &str = ".lock";

/// Keeps sweepers apart. They lock files shared, so two could otherwise both pass rule 2.
const SWEEP_LOCK: &str = ".sweep";

/// One in this many new lock files starts a sweep.
const SWEEP_ODDS: u64 = 32;
const SWEEP_STEP: usize = 256;

/// How many names a handle remembers having taken.
const RECENT_NAMES: usize = 64;

/// How often one try starts over because the file changed under it.
const MAX_RESTARTS: usize = 64;

/// Locks that exclude threads, processes and users through a [`Directory`].
///
/// Each lock is an OS lock on a file, so it has no expiry, and the OS releases it when its holder
/// dies. Waiters are not served in order.
///
/// It saves duplicate work. It is not a guard for data that must stay correct: deleting the
/// directory lets in a second holder, and anyone with access can hold a lock for ever.
///
/// ```
/// use hostcache::{FileLocker, Locker};
/// use std::time::Duration;
///
/// # let temp = tempfile::tempdir()?;
/// # let dir = hostcache::Directory::open(temp.path(), hostcache::Access::Owner)?;
/// let locker = FileLocker::new(&dir, "jobs")?;
/// let _guard = locker.lock("nightly", Duration::from_secs(5))?;
/// assert!(locker.acquire("nightly", Duration::ZERO)?.is_none());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct FileLocker(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    folder: PartFolder<Folder>,
    backoff: Backoff,
    recent: [AtomicU64; RECENT_NAMES],
}

/// Configures a [`FileLocker`].
#[derive(Clone, Debug)]
#[must_use]
pub struct FileLockerBuilder {
    directory: Directory,
    name: String,
    backoff_start: Duration,
    backoff_cap: Duration,
}

impl FileLockerBuilder {
    /// The first pause between tries of a contended lock, and the longest. Pauses double, with
    /// jitter, and a release normally cuts them short. Default: 2 ms and 50 ms.
    pub fn backoff(self, start: Duration, cap: Duration) -> Self {
        Self { backoff_start: start, backoff_cap: cap, ..self }
    }

    /// Opens the locker.
    ///
    /// # Errors
    /// Fails if the backoff starts at zero or above its cap, or the folder cannot be created.
    pub fn build(self) -> Result<FileLocker> {
        if self.backoff_start.is_zero() || self.backoff_start > self.backoff_cap {
            return Err(Error::config("backoff must start above zero and no higher than its cap"));
        }
        Ok(FileLocker(Arc::new(Shared {
            folder: PartFolder::open(&self.directory, Area::Locks, &self.name)?,
            backoff: Backoff::new(self.backoff_start, self.backoff_cap),
            recent: std::array::from_fn(|_| AtomicU64::new(0)),
        })))
    }
}

impl FileLocker {
    /// Opens the locker called `name`, with default settings.
    ///
    /// # Errors
    /// Fails if its folder cannot be created.
    pub fn new(directory: &Directory, name: &str) -> Result<Self> {
        Self::builder(directory, name).build()
    }

    /// Starts configuring the locker called `name`.
    pub fn builder(directory: &Directory, name: &str) -> FileLockerBuilder {
        FileLockerBuilder {
            directory: directory.clone(),
            name: name.to_owned(),
            backoff_start: Duration::from_millis(2),
            backoff_cap: Duration::from_millis(50),
        }
    }

    /// Creating a file costs several times as much as locking it, so the file of a name that is
    /// taken repeatedly stays until a sweep.
    fn disposal(&self, file_name: &str) -> Disposal {
        let hash = xxh3_64(file_name.as_bytes());
        let previous = self.0.recent[hash as usize % RECENT_NAMES].swap(hash, Ordering::Relaxed);
        if previous == hash { Disposal::Keep } else { Disposal::Remove }
    }
}

impl Locker for FileLocker {
    fn acquire(&self, name: &str, timeout: Duration) -> Result<Option<LockGuard>> {
        let file_name = escape(name) + SUFFIX;
        let deadline = Deadline::after(timeout);
        let mut backoff = self.0.backoff;
        loop {
            let busy = match self.0.folder.run(|folder| try_take(folder, &file_name))? {
                Attempt::Taken(mut held) => {
                    held.disposal = self.disposal(&file_name);
                    return Ok(Some(LockGuard::holding(held)));
                }
                Attempt::Busy(_) if deadline.has_passed() => return Ok(None),
                Attempt::Busy(busy) => busy,
            };
            let pause = backoff.pause().min(deadline.remaining());
            match busy {
                Some((file, id)) => flock::await_release(id, pause, file),
                None => deadline.sleep(pause),
            }
        }
    }
}

enum Attempt {
    Taken(HeldFile),
    /// With the holder's file, unless holders come and go too fast to catch one.
    Busy(Option<(File, FileId)>),
}

fn try_take(folder: &Arc<Folder>, name: &str) -> Result<Attempt> {
    for _ in 0..MAX_RESTARTS {
        let Some((file, id)) = open_or_create(folder, name)? else { continue };
        if !flock::try_hold(&file).map_err(folder.failed("lock", name))? {
            return Ok(Attempt::Busy(Some((file, id))));
        }
        if folder.holds(name, id) {
            let (folder, name, origin) = (folder.clone(), name.to_owned(), Origin::here());
            let disposal = Disposal::Remove;
            return Ok(Attempt::Taken(HeldFile { folder, name, file, id, origin, disposal }));
        }
        flock::unlock(&file);
    }
    Ok(Attempt::Busy(None))
}

/// `None` if the name has changed, and the caller must start over.
fn open_or_create(folder: &Arc<Folder>, name: &str) -> Result<Option<(File, FileId)>> {
    // Opening never creates, because `fs.protected_regular` refuses that on another user's file.
    match folder.open(name, OpenMode::Read) {
        Ok(Some((file, info))) => return Ok(Some((file, info.id))),
        Ok(None) => {}
        Err(error) if error.kind() == ErrorKind::Damaged => {
            remove_planted(folder, name)?;
            return Ok(None);
        }
        Err(error) => return Err(error),
    }
    if name != SWEEP_LOCK && random().is_multiple_of(SWEEP_ODDS) {
        sweep(folder).unwrap_or_else(|error| log::debug!("cannot sweep lock files: {error}"));
    }
    let Some(file) = folder.create(name, &[], FileRole::Lock)? else { return Ok(None) };
    let id = sys::file_info(&file).map_err(folder.failed("inspect", name))?.id;
    Ok(Some((file, id)))
}

/// Removes something that is not a file, and so cannot be locked for rule 2. The sweep lock stands
/// in: without it, a slower caller would remove the file that a faster one has since locked.
fn remove_planted(folder: &Arc<Folder>, name: &str) -> Result<()> {
    let only_remover = (name != SWEEP_LOCK).then(|| try_take(folder, SWEEP_LOCK)).transpose()?;
    if !matches!(only_remover, Some(Attempt::Busy(_)))
        && let Err(error) = folder.open(name, OpenMode::Read)
        && error.kind() == ErrorKind::Damaged
    {
        log::warn!("replacing a planted lock file: {error}");
        folder.remove(name).map_err(|_| error)?;
    }
    Ok(())
}

/// Removes files that were kept, or whose holder died.
fn sweep(folder: &Arc<Folder>) -> Result<()> {
    let Attempt::Taken(_only_sweeper) = try_take(folder, SWEEP_LOCK)? else { return Ok(()) };
    for name in folder.names(SWEEP_STEP)? {
        if name.ends_with(SUFFIX) {
            remove_if_free(folder, &name);
        } else {
            folder.remove_if_abandoned(&name);
        }
    }
    Ok(())
}

fn remove_if_free(folder: &Folder, name: &str) {
    if let Ok(Some((file, info))) = folder.open(name, OpenMode::Read)
        && flock::try_shared(&file).unwrap_or(false)
    {
        if folder.holds(name, info.id) {
            // In a sticky folder, another user's file stays for its owner to sweep.
            folder.remove(name).ok();
        }
        flock::unlock(&file);
    }
}

/// What becomes of a lock's file on release.
#[derive(PartialEq)]
enum Disposal {
    Keep,
    Remove,
}

struct HeldFile {
    folder: Arc<Folder>,
    name: String,
    file: File,
    id: FileId,
    origin: Origin,
    disposal: Disposal,
}

impl Held for HeldFile {
    fn is_held(&self) -> bool {
        self.origin.is_here() && self.folder.is_in_place() && self.folder.holds(&self.name, self.id)
    }
}

impl Drop for HeldFile {
    fn drop(&mut self) {
        // A forked child's copy must leave the parent's lock alone.
        if !self.origin.is_here() {
            return;
        }
        let folder = &self.folder;
        if self.disposal == Disposal::Remove && folder.holds(&self.name, self.id) {
            folder.remove(&self.name).ok();
        }
        flock::unlock(&self.file);
    }
}
