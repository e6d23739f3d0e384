//! Stands in for the second level of a cache that has none.
//!
//! It keeps nothing. With memory as the only level, a key's watch already tells a late load from a
//! timely one.
//!
//! A write must still let the next loader in. With 0.1's table, the lock is named after the
//! key's counter. Without one, the holder's process releases the lock when it hears of the write.

use std::collections::HashMap;
use std::sync::Arc;

use super::locks::{LoadLocks, Taken};
use crate::base::process::random;
use crate::base::wait::Deadline;
use crate::cache::memory::sync::{Mutex, lock};
use crate::parts::backend::{Address, Backend, EntryWrite, Found, IfHeld, Leases, Put, Replaces};
use crate::parts::tables::Tables;
use crate::parts::versions::Counter;
use crate::{Expiry, LockGuard, Result};

#[derive(Clone)]
pub(crate) struct NoStore {
    cache: String,
    locks: Option<LoadLocks>,
    tables: Option<Arc<Tables>>,
    /// The guard of each key that is being loaded, and the claim that it belongs to.
    held: Arc<Mutex<HashMap<String, (u64, LockGuard)>>>,
}

impl NoStore {
    pub(crate) fn new(cache: &str, locks: Option<LoadLocks>, tables: Option<Arc<Tables>>) -> Self {
        Self { cache: cache.to_owned(), locks, tables, held: Arc::default() }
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
        // Bound to a name, so that the user's guard is dropped after the map is unlocked.
        let _guard = lock(&self.held).remove(key);
        Ok(())
    }

    fn claim(&self, keys: &[&str], if_held: IfHeld) -> Result<Box<dyn Leases>> {
        let mut claim = Locks {
            no_store: self.clone(),
            taken: Taken::default(),
            id: random(),
            keys: Vec::new(),
        };
        let Some(locks) = &self.locks else { return Ok(Box::new(claim)) };
        let table = self.tables.as_ref().and_then(|tables| tables.versions());
        let name = |key: &&str| {
            let version = table.map(|table| table.sum(Counter::of_key(key)).to_string());
            let (cache, version) = (&self.cache, version.unwrap_or_default());
            format!("hostcache:{}:{cache}:lease:{key}:{version}", cache.len())
        };
        claim.taken = locks.try_take(keys.iter().map(name));
        if let Some(table) = table.filter(|_| claim.is_contended() && if_held == IfHeld::Share) {
            // The holder seems frozen. Under a new name, it will not be waited for at every expiry.
            claim.taken = Taken::default();
            keys.iter().for_each(|key| table.bump(Counter::of_key(key)));
            claim.taken = locks.try_take(keys.iter().map(name));
        }
        if table.is_none() && !claim.is_contended() {
            for (key, guard) in keys.iter().zip(claim.taken.guards.drain(..)) {
                let _replaced = lock(&self.held).insert((*key).to_owned(), (claim.id, guard));
                claim.keys.push((*key).to_owned());
            }
        }
        Ok(Box::new(claim))
    }
}

struct Locks {
    no_store: NoStore,
    taken: Taken,
    id: u64,
    /// The keys whose guards were put in [`NoStore::held`].
    keys: Vec<String>,
}

impl Drop for Locks {
    fn drop(&mut self) {
        for key in &self.keys {
            let mut held = lock(&self.no_store.held);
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
        if let Some(locks) = &self.no_store.locks {
            locks.wait(std::mem::take(&mut self.taken), deadline);
        }
        Ok(())
    }

    fn commit(self: Box<Self>, puts: &[Option<Put<'_>>]) -> Vec<Result<bool>> {
        puts.iter().map(|put| Ok(put.is_some())).collect()
    }
}
