//! The keys that this process is reading from the store, loading or writing.
//!
//! A write uses this to tell those calls that what they hold is outdated. It also lets all but one
//! of a key's callers wait here instead of at the store.

use std::collections::HashMap;
use std::collections::hash_map::Entry::Occupied;
use std::sync::{Arc, PoisonError};
use std::time::{Duration, Instant};

use foldhash::fast::RandomState;

use super::generation::Generation;
use super::sync::{Condvar, Mutex, lock};
use crate::base::sys;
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
    began_at_millis: u64,
}

impl LoadStart {
    pub(crate) fn elapsed(self) -> Duration {
        Duration::from_millis(sys::coarse_steady_millis().saturating_sub(self.began_at_millis))
    }
}

impl KeyState {
    #[inline]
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
    #[inline]
    fn shard(&self, key: NameHash) -> &Arc<Shard> {
        &self.0[key.place_among(SHARDS)]
    }

    pub(crate) fn watch(&self, key: NameHash) -> KeyWatch {
        let shard = self.shard(key);
        KeyWatch::new(shard, key, lock(shard).states.entry(key).or_default())
    }

    /// Outdates every watch on `key`, takes back its permit, and runs `apply`, all in one step.
    pub(crate) fn change(&self, key: NameHash, apply: impl FnOnce()) {
        let mut keys = lock(self.shard(key));
        keys.states.get_mut(&key).into_iter().for_each(|state| state.change(None));
        apply();
    }

    /// A watch that has the permit to load `key`, or else one to wait on. `generation` is read under
    /// the lock, or a caller that stalled would outdate a newer load, and `None` declines the permit.
    /// A load that began at another generation has been outdated, and loses its own.
    #[inline(always)]
    pub(crate) fn permit(
        &self,
        key: NameHash,
        generation: impl FnOnce() -> Option<Generation>,
    ) -> Result<KeyWatch, KeyWatch> {
        let shard = self.shard(key);
        let Keys { states, permits_given } = &mut *lock(shard);
        let (generation, state) = (generation(), states.entry(key).or_default());
        let mut watch = KeyWatch::new(shard, key, state);
        let is_free = |generation: &_| state.load.is_none_or(|load| load.generation != *generation);
        let Some(generation) = generation.filter(is_free) else { return Err(watch) };
        *permits_given += 1;
        let (permit, began_at_millis) = (*permits_given, sys::coarse_steady_millis());
        state.end_load();
        (state.load, watch.permit) =
            (Some(LoadStart { permit, generation, began_at_millis }), Some(permit));
        Ok(watch)
    }

    /// For a forked child, in which the loading threads do not exist.
    pub(crate) fn end_all_loads(&self) {
        for shard in &self.0 {
            lock(shard).states.values_mut().for_each(KeyState::end_load);
        }
    }
}

/// Notices changes to one key for as long as it lives. It may also have the key's permit, which is
/// the right to load it within this process. Dropping that wakes the key's waiters.
pub(crate) struct KeyWatch {
    shard: Arc<Shard>,
    pub(crate) key: NameHash,
    changes: u64,
    /// When the load began that made the present copy. It is known only while the key is watched.
    pub(crate) loaded_from: Option<Instant>,
    unstored_loads: u64,
    permit: Option<u64>,
}

impl KeyWatch {
    #[inline]
    fn new(shard: &Arc<Shard>, key: NameHash, state: &mut KeyState) -> Self {
        state.watches += 1;
        let KeyState { changes, loaded_from, unstored_loads, .. } = *state;
        Self { shard: shard.clone(), key, changes, loaded_from, unstored_loads, permit: None }
    }

    /// Moves its permit to a new watch.
    pub(crate) fn split_off_permit(&mut self) -> Self {
        let mut keys = lock(&self.shard);
        let mut other = Self::new(&self.shard, self.key, keys.states.entry(self.key).or_default());
        other.permit = self.permit.take();
        other
    }

    /// Runs `apply` unless the key has changed. No change can come between the check and it.
    pub(crate) fn if_unchanged<T>(&self, apply: impl FnOnce() -> T) -> Option<T> {
        let keys = lock(&self.shard);
        keys.states.get(&self.key).is_some_and(|it| it.changes == self.changes).then(apply)
    }

    /// Like [`InFlight::change`], but only if `apply` returns true.
    pub(crate) fn change(
        &self,
        loaded_from: Option<Instant>,
        apply: impl FnOnce(Since) -> bool,
    ) -> bool {
        let mut keys = lock(&self.shard);
        let state = keys.states.entry(self.key).or_default();
        let is_same = state.changes == self.changes;
        let is_applied = apply(if is_same { Since::Unchanged } else { Since::Changed });
        if is_applied {
            state.change(loaded_from);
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
        let Occupied(mut entry) = keys.states.entry(self.key) else { return };
        let state = entry.get_mut();
        // A write may have taken the permit back already, and another load begun.
        if state.load.is_some_and(|load| Some(load.permit) == self.permit) {
            state.end_load();
        }
        state.watches -= 1;
        if state.watches == 0 {
            entry.remove();
        }
    }
}
