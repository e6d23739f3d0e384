//! Stands in for the second level of a cache that has none.
//!
//! It keeps nothing. With memory as the only level, a key's watch already tells a late load from a
//! timely one. What is left is to let one process load at a time, and the next one in after a write.

use std::collections::HashMap;
use std::sync::Arc;

use super::locks::{LoadLocks, Taken};
use crate::base::process::random;
use crate::base::wait::Deadline;
use crate::cache::memory::sync::{Mutex, lock};
use crate::cache::stats::{EventKind, Observer};
use crate::parts::backend::{
    Address, Backend, Continuity, EntryWrite, Found, IfHeld, Leases, Put, Replaces,
};
use crate::{Expiry, LockGuard, Result};

pub(crate) enum NoStore {
    /// A file store that holds nothing but leases, which the writer revokes.
    Leases(Arc<dyn Backend>, Arc<Observer>),
    /// Locks, if there is a locker. The holder's process releases one when it hears of a write.
    Locks(Arc<HeldLocks>),
}

pub(crate) struct HeldLocks {
    cache: String,
    locks: Option<LoadLocks>,
    /// The guard of each key that is being loaded, and the claim that it belongs to.
    guards: Mutex<HashMap<String, (u64, LockGuard)>>,
}

impl NoStore {
    pub(crate) fn with_locks(cache: &str, locks: Option<LoadLocks>) -> Self {
        Self::Locks(Arc::new(HeldLocks {
            cache: cache.to_owned(),
            locks,
            guards: Mutex::default(),
        }))
    }
}

impl Backend for NoStore {
    fn read(&self, addresses: &[Address<'_>]) -> Result<Vec<Found>> {
        Ok(vec![Ok(None); addresses.len()])
    }

    fn write(&self, address: Address<'_>, _: &[u8], _: Expiry) -> Result<()> {
        self.delete(address)
    }

    fn delete(&self, address: Address<'_>) -> Result<()> {
        if let Address::Entry(key) = address { self.revoke(key) } else { Ok(()) }
    }

    fn swap(&self, _: Address<'_>, _: &Put<'_>) -> Result<bool> {
        Ok(false)
    }

    fn rewrite(&self, _: &EntryWrite<'_>, _: &Replaces) -> Result<bool> {
        Ok(false)
    }

    fn revoke(&self, key: &str) -> Result<()> {
        match self {
            // The write holds all the same: a lease that stays only makes the next loader wait.
            Self::Leases(files, observer) => {
                if let Err(error) = files.revoke(key) {
                    observer.swallow(EventKind::LockerError, &error);
                }
            }
            Self::Locks(held) => {
                // Bound to a name, so that the user's guard is dropped after the map is unlocked.
                let _guard = lock(&held.guards).remove(key);
            }
        }
        Ok(())
    }

    fn claim(&self, keys: &[&str], if_held: IfHeld) -> Result<Box<dyn Leases>> {
        match self {
            Self::Leases(files, _) => {
                // The holder seems frozen. No commit will end its lease, so it would be waited for
                // at every expiry.
                if if_held == IfHeld::Share {
                    keys.iter().try_for_each(|key| files.revoke(key))?;
                }
                files.claim(keys, if_held)
            }
            Self::Locks(held) => Ok(Box::new(Locks::take(held, keys))),
        }
    }

    fn upkeep(&self) -> Continuity {
        if let Self::Leases(files, _) = self {
            files.upkeep();
        }
        Continuity::Unbroken
    }
}

struct Locks {
    held: Arc<HeldLocks>,
    taken: Taken,
    id: u64,
    /// The keys whose guards were put in [`HeldLocks::guards`].
    keys: Vec<String>,
}

impl Locks {
    fn take(held: &Arc<HeldLocks>, keys: &[&str]) -> Self {
        let name =
            |key: &&str| format!("hostcache:{}:{}:lease:{key}:", held.cache.len(), held.cache);
        let taken = held.locks.as_ref().map(|locks| locks.try_take(keys.iter().map(name)));
        let mut claim = Self {
            held: held.clone(),
            taken: taken.unwrap_or_default(),
            id: random(),
            keys: Vec::new(),
        };
        if !claim.is_contended() {
            for (key, guard) in keys.iter().zip(claim.taken.guards.drain(..)) {
                let _replaced = lock(&held.guards).insert((*key).to_owned(), (claim.id, guard));
                claim.keys.push((*key).to_owned());
            }
        }
        claim
    }
}

impl Drop for Locks {
    fn drop(&mut self) {
        for key in &self.keys {
            let mut held = lock(&self.held.guards);
            // A write may have released this lock already, and another load begun.
            if held.get(key).is_some_and(|(id, _)| *id == self.id) {
                let _guard = held.remove(key);
                drop(held);
            }
        }
    }
}

impl Leases for Locks {
    fn is_contended(&self) -> bool {
        self.taken.busy.is_some()
    }

    fn wait(mut self: Box<Self>, deadline: Deadline) -> Result<()> {
        if let Some(locks) = &self.held.locks {
            locks.wait(std::mem::take(&mut self.taken), deadline);
        }
        Ok(())
    }

    fn commit(&mut self, puts: &[Option<Put<'_>>]) -> Vec<Result<bool>> {
        puts.iter().map(|put| Ok(put.is_some())).collect()
    }
}
