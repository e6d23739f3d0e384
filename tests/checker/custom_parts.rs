//! A user's own store and locker, for the run on a custom store.

use std::cell::Cell;
use std::time::Duration;

use hostcache::{Directory, Expiry, FileLocker, LockGuard, Locker, Result, Store};

use crate::history::Kind;
use crate::support::folder_store::FolderStore;
use crate::support::{PATIENCE, millis};

const LONGEST_PAUSE_MICROS: u64 = 3000;

thread_local! {
    /// Only the cache's own threads keep this first pace. They refresh, which holds up few callers.
    static READS_PER_PAUSE: Cell<u32> = const { Cell::new(5) };
}

/// Sets how often this thread pauses, to suit the call that it is about to make.
pub fn set_pace(call: Kind) {
    let is_write_in_steps = matches!(call, Kind::Expire | Kind::RemoveTag);
    READS_PER_PAUSE.set(if is_write_in_steps { 2 } else { 64 });
}

fn pause_at_random() {
    if rand::random_ratio(1, READS_PER_PAUSE.get()) {
        std::thread::sleep(Duration::from_micros(rand::random_range(0..LONGEST_PAUSE_MICROS)));
    }
}

/// Pauses before some reads, so that others' calls fall between the cache's steps.
pub struct PausingStore(FolderStore);

impl PausingStore {
    pub fn new(folder: &str) -> Self {
        Self(FolderStore::new(folder, None))
    }
}

impl Store for PausingStore {
    fn get(&self, key: &str) -> Result<Option<Vec<u8>>> {
        pause_at_random();
        self.0.get(key)
    }

    fn set(&self, key: &str, value: &[u8], expiry: Expiry) -> Result<()> {
        self.0.set(key, value, expiry)
    }

    fn remove(&self, key: &str) -> Result<()> {
        self.0.remove(key)
    }
}

/// A cache gives up on the lock around one step after a second, and then promises nothing. This
/// locker waits on, so that a stopped or starved worker is no excuse and causes no false alarm.
pub struct PatientLocker(FileLocker);

impl PatientLocker {
    pub fn new(directory: &Directory) -> Self {
        Self(FileLocker::new(directory, "checked").unwrap())
    }
}

impl Locker for PatientLocker {
    fn acquire(&self, name: &str, timeout: Duration) -> Result<Option<LockGuard>> {
        // A loader's turn is awaited in shorter slices, which must stay short.
        let is_for_a_step = timeout > millis(500);
        self.0.acquire(name, if is_for_a_step { PATIENCE } else { timeout })
    }
}
