//! The keys that threads of this process are reading from the store, loading or writing.
//!
//! It lets a write tell those threads that what they hold is outdated, exactly and per key, and
//! lets all but one of a key's callers wait here instead of at the store.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use foldhash::fast::RandomState;

use super::sync::{Condvar, Mutex, lock, wait_while};
use crate::base::wait::Deadline;
use crate::parts::versions::Version;

/// Lock order: this lock, then memory's. Changes to memory are made under it, so that none can
/// slip between a write's notice and its eviction.
#[derive(Default)]
pub(crate) struct InFlight(Mutex<State>);

#[derive(Default)]
struct State {
    keys: HashMap<Box<str>, KeyState, RandomState>,
    turns_given: u64,
}

#[derive(Default)]
struct KeyState {
    watches: usize,
    changes: u64,
    /// The turn that is loading this key.
    turn: Option<LoadStart>,
    turn_ended: Option<Arc<Condvar>>,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) struct LoadStart {
    number: u64,
    /// The key's, at that moment.
    pub(crate) version: Version,
    pub(crate) at: Instant,
}

impl KeyState {
    fn end_turn(&mut self) {
        self.turn = None;
        if let Some(waiters) = self.turn_ended.take() {
            waiters.notify_all();
        }
    }

    fn change(&mut self) {
        self.changes += 1;
        self.end_turn();
    }
}

/// Whether a key changed in this process since a watch was taken.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Since {
    Unchanged,
    Changed,
}

impl InFlight {
    pub(crate) fn watch<'a>(&'a self, key: &'a str) -> KeyWatch<'a> {
        let mut state = lock(&self.0);
        let found = state.keys.entry(key.into()).or_default();
        found.watches += 1;
        KeyWatch { in_flight: self, key, changes: found.changes }
    }

    /// Outdates every watch for `key`, ends its turn, and runs `apply`, all in one step.
    pub(crate) fn change(&self, key: &str, apply: impl FnOnce()) {
        let mut state = lock(&self.0);
        state.keys.get_mut(key).map(KeyState::change);
        apply();
    }

    /// Takes the turn to load all of `keys`, or none of them, so that batches cannot deadlock.
    /// The error is a watch for a key that another thread is loading.
    pub(crate) fn take_turn<'a>(
        &'a self,
        keys: &[&'a str],
        version: impl Fn(&str) -> Version,
    ) -> Result<LoadPermit<'a>, KeyWatch<'a>> {
        let watches: Vec<_> = keys.iter().map(|key| self.watch(key)).collect();
        let mut state = lock(&self.0);
        let is_taken = |key: &&str| state.keys.get(*key).is_some_and(|found| found.turn.is_some());
        if let Some(busy) = keys.iter().copied().find(|key| is_taken(key)) {
            drop(state);
            return Err(self.watch(busy));
        }
        state.turns_given += 1;
        let (number, at) = (state.turns_given, Instant::now());
        for key in keys {
            if let Some(found) = state.keys.get_mut(*key) {
                found.turn = Some(LoadStart { number, version: version(key), at });
            }
        }
        drop(state);
        Ok(LoadPermit { number, watches })
    }

    /// For a forked child, in which the loading threads do not exist.
    pub(crate) fn end_all_turns(&self) {
        lock(&self.0).keys.values_mut().for_each(KeyState::end_turn);
    }
}

/// Notices changes to one key for as long as it lives.
pub(crate) struct KeyWatch<'a> {
    in_flight: &'a InFlight,
    pub(crate) key: &'a str,
    changes: u64,
}

impl KeyWatch<'_> {
    fn since(&self, state: &State) -> Since {
        let is_same = state.keys.get(self.key).is_some_and(|found| found.changes == self.changes);
        if is_same { Since::Unchanged } else { Since::Changed }
    }

    /// Runs `apply` unless the key has changed. No change can come between the check and it.
    pub(crate) fn if_unchanged(&self, apply: impl FnOnce()) {
        let state = lock(&self.in_flight.0);
        if self.since(&state) == Since::Unchanged {
            apply();
        }
    }

    /// Like [`InFlight::change`], but only if `apply` returns true.
    pub(crate) fn change(&self, apply: impl FnOnce(Since) -> bool) -> bool {
        let mut state = lock(&self.in_flight.0);
        let is_applied = apply(self.since(&state));
        if is_applied {
            state.keys.get_mut(self.key).map(KeyState::change);
        }
        is_applied
    }

    pub(crate) fn present_turn(&self) -> Option<LoadStart> {
        lock(&self.in_flight.0).keys.get(self.key)?.turn
    }

    /// Waits for the key's present turn to end, and says whether it did.
    pub(crate) fn await_turn(&self, deadline: Deadline) -> bool {
        let mut state = lock(&self.in_flight.0);
        let Some(found) = state.keys.get_mut(self.key).filter(|found| found.turn.is_some()) else {
            return true;
        };
        let (turn, ended) = (found.turn, found.turn_ended.get_or_insert_default().clone());
        let goes_on =
            |state: &mut State| state.keys.get(self.key).is_some_and(|found| found.turn == turn);
        !goes_on(&mut wait_while(deadline, &ended, state, goes_on))
    }
}

impl Drop for KeyWatch<'_> {
    fn drop(&mut self) {
        let mut state = lock(&self.in_flight.0);
        if let Some(found) = state.keys.get_mut(self.key) {
            found.watches -= 1;
            if found.watches == 0 {
                state.keys.remove(self.key);
            }
        }
    }
}

/// This thread's right, within the process, to load some keys. Dropping it wakes their waiters.
pub(crate) struct LoadPermit<'a> {
    number: u64,
    watches: Vec<KeyWatch<'a>>,
}

impl Drop for LoadPermit<'_> {
    fn drop(&mut self) {
        for watch in &self.watches {
            let mut state = lock(&watch.in_flight.0);
            // A write may have ended this turn already, and another begun.
            if let Some(found) = state
                .keys
                .get_mut(watch.key)
                .filter(|found| found.turn.is_some_and(|turn| turn.number == self.number))
            {
                found.end_turn();
            }
        }
    }
}
