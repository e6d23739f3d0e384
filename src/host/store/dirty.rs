//! The dirty flag, which keeps a power cut from bringing back what a write replaced or removed.
//!
//! The flag is an empty file that is named after the present boot. It is on the disk before a write
//! returns, and is deleted only once the store has been flushed. So one from another boot means that
//! writes may have been lost, and `power_cut.rs` then empties the store.
//!
//! 1. A writer holds a shared lock on a flag, from its first write until its writes pause.
//! 2. Whoever then gets the exclusive lock flushes the store, and deletes that flag. This also covers
//!    the writers that were killed.
//! 3. A writer that meets the exclusive lock makes another flag, so nobody waits for a flush.
//!
//! Losing a load brings nothing back, so a load needs no flag.

use std::fs::File;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, LazyLock, Mutex, Once, Weak};
use std::time::Duration;

use super::flush::flush;
use super::layout::MAX_NAMES;
use crate::base::log;
use crate::base::process::{AtExit, PerProcess, call_at_exit, lock, random, spawn, try_lock};
use crate::base::sys::{self, FileId, FileRole, OpenMode};
use crate::host::flock;
use crate::host::folder::Folder;
use crate::{Error, Result};

pub(super) const FLAG_PREFIX: &str = "dirty-";

/// Writes have paused once a whole one of these has gone by without any.
const TICK: Duration = Duration::from_secs(2);

/// How often a new flag is made, while other processes keep deleting it before it is locked.
const MAX_ATTEMPTS: usize = 8;

/// A process that cannot tell its boot has one of its own, which costs the entries only if it is
/// killed.
pub(super) static BOOT: LazyLock<u64> = LazyLock::new(|| {
    sys::boot_id().map_or_else(|_| random(), |id| xxhash_rust::xxh3::xxh3_64(&id))
});

/// What the names of this boot's flags start with.
pub(super) static THIS_BOOT: LazyLock<String> =
    LazyLock::new(|| format!("{FLAG_PREFIX}{:016x}.", *BOOT));

#[derive(Debug)]
pub(super) struct DirtyFlag {
    folder: Arc<Folder>,
    /// [`this_process`] while that holds the flag and has written since the last tick, or else 0.
    active: Arc<AtomicU64>,
    flag_lock: PerProcess<FlagLock>,
}

/// Differs in a forked child, which cannot rely on its parent's lock.
#[inline]
fn this_process() -> u64 {
    sys::forks() + 1
}

impl DirtyFlag {
    pub(super) fn new(folder: Arc<Folder>) -> Self {
        Self { folder, active: Arc::default(), flag_lock: PerProcess::new() }
    }

    /// Runs `write`, and returns only once a power cut can no longer undo it unnoticed.
    ///
    /// The outer error is that of `write`. After the inner one, the write has been made.
    #[inline]
    pub(super) fn cover<T>(&self, write: impl FnOnce() -> Result<T>) -> Result<Result<T>> {
        // Before, because others see the write at once, and this process may be killed in it.
        self.raise().ok();
        let written = write();
        // Again, because the flag may have been lowered meanwhile. A disk that has no room for a
        // flag can still be flushed.
        let covered = self.raise().or_else(|_| flush(&self.folder));
        written.map(|it| covered.map(|()| it).map_err(Error::uncertain))
    }

    #[inline]
    fn raise(&self) -> Result<()> {
        if self.active.load(SeqCst) == this_process() {
            return Ok(());
        }
        self.flag_lock().raise().inspect(|()| Flusher::keep_to_share())
    }

    #[cold]
    fn flag_lock(&self) -> Arc<FlagLock> {
        self.flag_lock.get_or_init(|| FlagLock {
            folder: self.folder.clone(),
            active: self.active.clone(),
            flag: Mutex::default(),
            lowering: Mutex::default(),
            registered: Once::new(),
        })
    }
}

impl Drop for DirtyFlag {
    fn drop(&mut self) {
        self.flag_lock().lower();
    }
}

/// One process's shared lock on a store's flag.
#[derive(Debug)]
struct FlagLock {
    folder: Arc<Folder>,
    /// Changed only under the lock of `flag`.
    active: Arc<AtomicU64>,
    flag: Mutex<Option<Flag>>,
    /// Keeps the process from exiting in the middle of the thread's flush.
    lowering: Mutex<()>,
    registered: Once,
}

impl FlagLock {
    fn raise(self: &Arc<Self>) -> Result<()> {
        let mut flag = lock(&self.flag);
        if flag.is_none() {
            let joined = Flag::join(&self.folder)?;
            // Even if another process made the flag, which may not have got this far.
            self.folder.flush().inspect_err(|_| flock::unlock(&joined.file))?;
            *flag = Some(joined);
            self.registered.call_once(|| call_at_exit(self));
            Flusher::watch(self);
        }
        self.active.store(this_process(), SeqCst);
        Ok(())
    }

    /// Lowers the flag if writes have paused, or a cleaner has deleted it.
    fn tick(&self) {
        let _lowering = lock(&self.lowering);
        let Some(mut flag) = try_lock(&self.flag) else { return };
        let is_idle = self.active.swap(0, SeqCst) == 0;
        let ended = flag.take_if(|flag| is_idle || !flag.is_in(&self.folder));
        drop(flag);
        ended.into_iter().for_each(|flag| flag.leave(&self.folder));
    }

    fn lower(&self) {
        let _lowering = lock(&self.lowering);
        let mut flag = lock(&self.flag);
        // Before the flush, so that a write which the flush misses raises the flag again.
        self.active.store(0, SeqCst);
        let ended = flag.take();
        drop(flag);
        ended.into_iter().for_each(|flag| flag.leave(&self.folder));
    }

    fn is_lowered(&self) -> bool {
        try_lock(&self.flag).is_some_and(|flag| flag.is_none())
    }
}

impl AtExit for FlagLock {
    fn at_exit(&self) {
        self.lower();
    }
}

/// A flag's open file.
#[derive(Debug)]
pub(super) struct Flag {
    name: String,
    file: File,
    id: FileId,
}

impl Flag {
    pub(super) fn open(folder: &Folder, name: &str) -> Result<Option<Self>> {
        let opened = folder.open(name, OpenMode::Read)?;
        Ok(opened.map(|(file, info)| Self { name: name.to_owned(), file, id: info.id }))
    }

    /// Takes the exclusive lock, unless some process has a lock.
    pub(super) fn claim(&self, folder: &Folder) -> Result<bool> {
        flock::try_exclusive(&self.file).map_err(folder.failed("lock", &self.name))
    }

    fn is_in(&self, folder: &Folder) -> bool {
        folder.holds(&self.name, self.id)
    }

    /// Those that can be opened.
    fn of_this_boot(folder: &Folder) -> Result<impl Iterator<Item = Self>> {
        let names = folder.names(MAX_NAMES)?.into_iter();
        let ours = names.filter(|name| name.starts_with(&*THIS_BOOT));
        Ok(ours.filter_map(|name| Self::open(folder, &name).ok()?))
    }

    /// Steps 1 and 3.
    fn join(folder: &Folder) -> Result<Self> {
        for _ in 0..MAX_ATTEMPTS {
            // The name is checked under the lock, as a flush may have ended just before.
            let is_joined = |flag: &Self| {
                flock::try_shared(&flag.file).is_ok_and(|is_locked| is_locked) && flag.is_in(folder)
            };
            if let Some(flag) = Self::of_this_boot(folder)?.find(is_joined) {
                return Ok(flag);
            }
            folder.create(&format!("{}{:016x}", *THIS_BOOT, random()), &[], FileRole::Lock)?;
        }
        Err(folder.failed("lock a dirty flag in", "")(std::io::ErrorKind::WouldBlock.into()))
    }

    /// Step 2. After a failure the flag stays, for the next writer to lower.
    fn leave(self, folder: &Folder) {
        flock::unlock(&self.file);
        let flush_unless_shared = || {
            // Claimed before the flush, which must begin after their holders' last writes.
            let is_claimed = |flag: &Self| flag.claim(folder).is_ok_and(|is_claimed| is_claimed);
            let claimed: Vec<_> = Self::of_this_boot(folder)?.filter(is_claimed).collect();
            if claimed.is_empty() && self.is_in(folder) {
                return Ok(());
            }
            let lowered = flush(folder)
                .and_then(|()| claimed.iter().try_for_each(|flag| folder.remove(&flag.name)));
            claimed.iter().for_each(|flag| flock::unlock(&flag.file));
            lowered
        };
        if let Err(error) = flush_unless_shared()
            && folder.is_in_place()
        {
            log::warn!("a reboot before the next write will empty the store: {error}");
        }
    }
}

/// The process's thread that lowers flags. It runs only while some are raised.
#[derive(Default)]
struct Flusher {
    locks: Vec<Weak<FlagLock>>,
    is_running: bool,
}

static FLUSHER: PerProcess<Mutex<Flusher>> = PerProcess::new();

impl Flusher {
    /// Each raised flag takes a descriptor, so the oldest are lowered early. Call this under no lock.
    fn keep_to_share() {
        let shared = FLUSHER.get();
        let mut flusher = lock(&shared);
        let excess = flusher.locks.len().saturating_sub(sys::shares::dirty_flags());
        let oldest: Vec<_> = flusher.locks.drain(..excess).collect();
        drop(flusher);
        oldest.iter().filter_map(Weak::upgrade).for_each(|flag_lock| flag_lock.lower());
    }

    fn watch(flag_lock: &Arc<FlagLock>) {
        let (shared, flag_lock) = (FLUSHER.get(), Arc::downgrade(flag_lock));
        let mut flusher = lock(&shared);
        flusher.locks.retain(|other| other.strong_count() > 0 && !other.ptr_eq(&flag_lock));
        flusher.locks.push(flag_lock);
        if !flusher.is_running {
            let shared = shared.clone();
            let started = spawn("flush", move || Self::run(&shared));
            flusher.is_running = started
                .inspect_err(|error| log::warn!("writes are flushed only on exit: {error}"))
                .is_ok();
        }
    }

    fn run(shared: &Mutex<Self>) {
        loop {
            std::thread::sleep(TICK);
            let locks = lock(shared).locks.clone();
            locks.iter().filter_map(Weak::upgrade).for_each(|flag_lock| flag_lock.tick());
            let mut flusher = lock(shared);
            flusher
                .locks
                .retain(|flag_lock| flag_lock.upgrade().is_some_and(|it| !it.is_lowered()));
            flusher.is_running = !flusher.locks.is_empty();
            if !flusher.is_running {
                return;
            }
        }
    }
}
