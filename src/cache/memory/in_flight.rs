//! The keys that this process is reading from the store, loading or writing.
//!
//! A write uses this to tell those calls that what they hold is outdated. It also lets all but one
//! of a key's callers wait here instead of at the store.

use std::collections::HashMap;
use std::sync::{Arc, PoisonError};
use std::time::Instant;

use foldhash::fast::RandomState;

use super::generation::Generation;
use super::sync::{Condvar, Mutex, lock};
use crate::base::wait::Deadline;
use crate::parts::change_log::NameHash;

const SHARDS: usize = 16;

/// Lock order: one shard's lock, then the map's. A key's entry in memory is changed under its
/// shard's lock, so that no copy can slip in between a write's notice and its eviction.
#[derive(Default)]
pub(crate) struct InFlight([Arc<Shard>; SHARDS]);

type Shard = Mutex<Keys>;

#[derive(Default)]
struct Keys {
    states: HashMap<NameHash, KeyState, RandomState>,
    permits_given: u64,
}

#[derive(Default)]
struct KeyState {
    watches: usize,
    changes: u64,
    load: Option<LoadStart>,
    /// If the last change was a load, when that began.
    loaded_from: Option<Instant>,
    load_ended: Option<Arc<Condvar>>,
    /// How many loads have ended with a value that no level could keep.
    unstored_loads: u64,
}

/// The load that has a key's permit.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct LoadStart {
    permit: u64,
    pub(crate) generation: Generation,
    pub(crate) at: Instant,
}

impl KeyState {
    fn end_load(&mut self) {
        self.load = None;
        if let Some(waiters) = self.load_ended.take() {
            waiters.notify_all();
        }
    }

    fn change(&mut self, loaded_from: Option<Instant>) {
        (self.changes, self.loaded_from) = (self.changes + 1, loaded_from);
        self.end_load();
    }
}

/// Whether a key has changed in this process since a watch began.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Since {
    Unchanged,
    Changed,
}

impl InFlight {
    fn shard(&self, key: NameHash) -> &Arc<Shard> {
        &self.0[key.place_among(SHARDS)]
    }

    pub(crate) fn watch(&self, key: NameHash) -> KeyWatch {
        let shard = self.shard(key);
        let mut keys = lock(shard);
        let state = keys.states.entry(key).or_default();
        state.watches += 1;
        KeyWatch {
            shard: shard.clone(),
            key,
            changes: state.changes,
            loaded_from: state.loaded_from,
            unstored_loads: state.unstored_loads,
        }
    }

    /// Outdates every watch on `key`, takes back its permit, and runs `apply`, all in one step.
    pub(crate) fn change(&self, key: NameHash, apply: impl FnOnce()) {
        let mut keys = lock(self.shard(key));
        keys.states.get_mut(&key).into_iter().for_each(|state| state.change(None));
        apply();
    }

    /// Takes the permit to load `key`, or returns a watch to wait on. A load that began at another
    /// generation has been outdated, and loses its permit.
    pub(crate) fn permit(
        &self,
        key: NameHash,
        generation: impl FnOnce() -> Generation,
    ) -> Result<LoadPermit, KeyWatch> {
        let watch = self.watch(key);
        let mut keys = lock(self.shard(key));
        // Read under the lock, or a caller that stalled would outdate a newer load.
        let generation = generation();
        keys.permits_given += 1;
        let number = keys.permits_given;
        let state = keys.states.entry(key).or_default();
        if state.load.is_some_and(|load| load.generation == generation) {
            return Err(watch);
        }
        state.end_load();
        state.load = Some(LoadStart { permit: number, generation, at: Instant::now() });
        Ok(LoadPermit { number, watch })
    }

    /// For a forked child, in which the loading threads do not exist.
    pub(crate) fn end_all_loads(&self) {
        for shard in &self.0 {
            lock(shard).states.values_mut().for_each(KeyState::end_load);
        }
    }
}

/// Notices changes to one key for as long as it lives.
pub(crate) struct KeyWatch {
    shard: Arc<Shard>,
    pub(crate) key: NameHash,
    changes: u64,
    /// When the load began that made the present copy. It is known only while the key is watched.
    pub(crate) loaded_from: Option<Instant>,
    unstored_loads: u64,
}

impl KeyWatch {
    fn since(&self, keys: &Keys) -> Since {
        let is_same = keys.states.get(&self.key).is_some_and(|it| it.changes == self.changes);
        if is_same { Since::Unchanged } else { Since::Changed }
    }

    /// Runs `apply` unless the key has changed. No change can come between the check and it.
    pub(crate) fn if_unchanged<T>(&self, apply: impl FnOnce() -> T) -> Option<T> {
        let keys = lock(&self.shard);
        (self.since(&keys) == Since::Unchanged).then(apply)
    }

    /// Like [`InFlight::change`], but only if `apply` returns true.
    pub(crate) fn change(
        &self,
        loaded_from: Option<Instant>,
        apply: impl FnOnce(Since) -> bool,
    ) -> bool {
        let mut keys = lock(&self.shard);
        let is_applied = apply(self.since(&keys));
        if is_applied {
            keys.states.get_mut(&self.key).into_iter().for_each(|state| state.change(loaded_from));
        }
        is_applied
    }

    /// Call this before the load ends, which wakes its waiters.
    pub(crate) fn note_unstored_load(&self) {
        lock(&self.shard).states.entry(self.key).and_modify(|state| state.unstored_loads += 1);
    }

    pub(crate) fn has_seen_unstored_load(&self) -> bool {
        let keys = lock(&self.shard);
        keys.states.get(&self.key).is_some_and(|it| it.unstored_loads != self.unstored_loads)
    }

    pub(crate) fn present_load(&self) -> Option<LoadStart> {
        lock(&self.shard).states.get(&self.key)?.load
    }

    /// Waits for the key's present load to end, and says whether it did.
    pub(crate) fn await_load(&self, deadline: Deadline) -> bool {
        let mut keys = lock(&self.shard);
        let Some(state) = keys.states.get_mut(&self.key).filter(|it| it.load.is_some()) else {
            return true;
        };
        let (load, ended) = (state.load, state.load_ended.get_or_insert_default().clone());
        let goes_on =
            |keys: &mut Keys| keys.states.get(&self.key).is_some_and(|it| it.load == load);
        // Under shuttle this never times out, so a lost wake-up is a deadlock.
        let woken = ended.wait_timeout_while(keys, deadline.remaining(), goes_on);
        !goes_on(&mut woken.unwrap_or_else(PoisonError::into_inner).0)
    }
}

impl Drop for KeyWatch {
    fn drop(&mut self) {
        let mut keys = lock(&self.shard);
        if let Some(state) = keys.states.get_mut(&self.key) {
            state.watches -= 1;
            if state.watches == 0 {
                keys.states.remove(&self.key);
            }
        }
    }
}

/// The right, within this process, to load a key. Dropping it wakes the key's waiters.
pub(crate) struct LoadPermit {
    number: u64,
    watch: KeyWatch,
}

impl Drop for LoadPermit {
    fn drop(&mut self) {
        let mut keys = lock(&self.watch.shard);
        // A write may have taken this permit back already, and another load begun.
        if let Some(state) = keys.states.get_mut(&self.watch.key)
            && state.load.is_some_and(|load| load.permit == self.number)
        {
            state.end_load();
        }
    }
}
