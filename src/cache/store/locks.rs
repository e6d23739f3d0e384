//! One loader at a time through a [`Locker`], for second levels that have no leases.

use std::collections::HashSet;
use std::sync::{Arc, Condvar, Mutex};
use std::time::Duration;

use crate::base::process::{PerProcess, lock};
use crate::base::wait::Deadline;
use crate::cache::stats::{EventKind, Observer};
use crate::{LockGuard, Locker, Result};

/// A lock may take a descriptor, so a larger batch loads its other keys without one.
const MAX_LOCKS_PER_BATCH: usize = 128;

/// A waiter looks this often for a value that a write has brought.
const WAIT_SLICE: Duration = Duration::from_millis(100);

/// A locker whose failures are counted, and cost only duplicate work.
#[derive(Clone)]
pub(crate) struct LoadLocks {
    pub(crate) locker: Arc<dyn Locker>,
    pub(crate) observer: Arc<Observer>,
}

/// The locks that a caller got, up to the first that it did not.
#[derive(Default)]
pub(crate) struct Taken {
    pub(crate) guards: Vec<LockGuard>,
    pub(crate) busy: Option<String>,
}

impl LoadLocks {
    /// `Err` if the locker failed.
    pub(crate) fn acquire(&self, name: &str, timeout: Duration) -> Result<Option<LockGuard>> {
        self.locker
            .acquire(name, timeout)
            .inspect_err(|error| self.observer.swallow(EventKind::LockerError, error))
    }

    pub(crate) fn try_take(&self, names: impl Iterator<Item = String>) -> Taken {
        let mut taken = Taken::default();
        for name in names.take(MAX_LOCKS_PER_BATCH) {
            match self.acquire(&name, Duration::ZERO) {
                Ok(Some(guard)) => taken.guards.push(guard),
                Ok(None) => return Taken { busy: Some(name), ..taken },
                Err(_) => break,
            }
        }
        taken
    }

    pub(crate) fn wait(&self, taken: Taken, deadline: Deadline) {
        drop(taken.guards);
        let slice = deadline.min(Deadline::after(WAIT_SLICE));
        if let Some(Ok(None) | Err(_)) =
            taken.busy.map(|name| self.acquire(&name, slice.remaining()))
        {
            // A locker that gives up early must not make its waiters spin.
            slice.sleep(WAIT_SLICE);
        }
    }
}

/// Stands in where the user gave no locker. It excludes only threads.
#[derive(Default)]
pub(crate) struct ThreadLocker(PerProcess<Names>);

#[derive(Default)]
struct Names {
    held: Mutex<HashSet<String>>,
    released: Condvar,
}

struct HeldName(Arc<Names>, String);

impl Locker for ThreadLocker {
    fn acquire(&self, name: &str, timeout: Duration) -> Result<Option<LockGuard>> {
        let names = self.0.get();
        let mut held =
            Deadline::after(timeout)
                .wait_while(&names.released, lock(&names.held), |held| held.contains(name));
        Ok(held
            .insert(name.to_owned())
            .then(|| LockGuard::new(HeldName(names.clone(), name.to_owned()))))
    }
}

impl Drop for HeldName {
    fn drop(&mut self) {
        lock(&self.0.held).remove(&self.1);
        self.0.released.notify_all();
    }
}
