//! Stands in for the second level of a cache that has none.
//!
//! It keeps nothing. With memory as the only level, a key's watch already tells a late load from a
//! timely one.
//!
//! A write must still end the loader's turn. With a shared table, the lock is named after the
//! key's stamp. Without one, the holder's process releases the lock when it hears of the write.

use std::collections::HashMap;

use super::locks::{Taken, Turns};
use crate::base::process::random;
use crate::base::wait::Deadline;
use crate::cache::memory::sync::{Mutex, lock};
use crate::parts::backend::{Address, Backend, Found, IfHeld, Leases, Put};
use crate::parts::versions::Stamp;
use crate::{Expiry, LockGuard, Result};

pub(crate) struct Storeless {
    cache: String,
    turns: Option<Turns>,
    shared_stamp: Option<StampOf>,
    /// The guard of each key that is being loaded, and the claim that it belongs to.
    held: Mutex<HashMap<String, (u64, LockGuard)>>,
}

pub(crate) type StampOf = Box<dyn Fn(&str) -> Stamp + Send + Sync>;

impl Storeless {
    pub(crate) fn new(cache: &str, turns: Option<Turns>, shared_stamp: Option<StampOf>) -> Self {
        Self { cache: cache.to_owned(), turns, shared_stamp, held: Mutex::default() }
    }
}

impl Backend for Storeless {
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

    fn revoke(&self, key: &str) -> Result<()> {
        // Bound to a name, so that the user's guard is dropped after the map is unlocked.
        let _guard = lock(&self.held).remove(key);
        Ok(())
    }

    fn claim<'a>(&'a self, keys: &[&str], _: IfHeld) -> Result<Box<dyn Leases + 'a>> {
        let mut locks =
            Locks { storeless: self, taken: Taken::default(), id: random(), keys: Vec::new() };
        let Some(turns) = &self.turns else { return Ok(Box::new(locks)) };
        let name = |key: &&str| {
            let stamp = self.shared_stamp.as_ref().map(|stamp| stamp(key).to_string());
            let (cache, stamp) = (&self.cache, stamp.unwrap_or_default());
            format!("hostcache:{}:{cache}:lease:{key}:{stamp}", cache.len())
        };
        locks.taken = turns.try_take(keys.iter().map(name));
        if self.shared_stamp.is_none() && !locks.is_contended() {
            for (key, guard) in keys.iter().zip(locks.taken.guards.drain(..)) {
                let _replaced = lock(&self.held).insert((*key).to_owned(), (locks.id, guard));
                locks.keys.push((*key).to_owned());
            }
        }
        Ok(Box::new(locks))
    }
}

struct Locks<'a> {
    storeless: &'a Storeless,
    taken: Taken,
    id: u64,
    /// The keys whose guards were put in [`Storeless::held`].
    keys: Vec<String>,
}

impl Drop for Locks<'_> {
    fn drop(&mut self) {
        for key in &self.keys {
            let mut held = lock(&self.storeless.held);
            // A write may have ended this turn already, and another begun.
            if held.get(key).is_some_and(|(id, _)| *id == self.id) {
                let _guard = held.remove(key);
                drop(held);
            }
        }
    }
}

impl Leases for Locks<'_> {
    fn is_contended(&self) -> bool {
        self.taken.busy.is_some()
    }

    fn wait(mut self: Box<Self>, deadline: Deadline) -> Result<()> {
        if let Some(turns) = &self.storeless.turns {
            turns.wait(std::mem::take(&mut self.taken), deadline);
        }
        Ok(())
    }

    fn commit(self: Box<Self>, puts: &[Option<Put<'_>>]) -> Vec<Result<bool>> {
        puts.iter().map(|put| Ok(put.is_some())).collect()
    }
}
