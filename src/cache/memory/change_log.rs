//! Keeps memory in step with the directory's change log, and logs this handle's writes.

use std::sync::MutexGuard;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use super::in_flight::{KeyWatch, LoadStart};
use super::l1::{KeySnapshot, L1, Levels};
use crate::base::process::{lock, try_lock};
use crate::base::wait::Deadline;
use crate::cache::model::entry::Value;
use crate::parts::change_log::{AgingPeriod, Change, ChangeLog, Intent};
use crate::parts::message::Subject;
use crate::parts::shared_log::Liveness;
use crate::{Action, Error, ErrorKind, Result, Target};

/// How often a thread that waits for another looks for a write by a different process.
pub(crate) const WRITE_POLL: Duration = Duration::from_millis(25);

/// How often a write is logged again because the log was replaced under it.
const MAX_ATTEMPTS: usize = 8;

/// Writes that are in the change log. Until they end, no other process keeps a copy of what they name.
#[must_use]
pub(crate) struct LoggedWrites<'a> {
    subjects: &'a [Subject<'a>],
    /// One for each write, if it sets a value.
    snapshots: Vec<Option<KeySnapshot>>,
    intents: Vec<Intent<'a>>,
    is_log_current: Option<Liveness>,
}

impl<V: Value> L1<V> {
    /// Whether other handles have logged writes that have yet to be applied.
    #[inline]
    pub(crate) fn is_behind(&self) -> bool {
        self.shared_log.as_ref().is_some_and(|log| log.get().head() != self.applied.load(SeqCst))
    }

    /// Applies those writes. Do this before looking a key up, never after: another thread could
    /// apply a write in between, and so hide it.
    pub(crate) fn catch_up(&self) {
        self.edit(|| self.catch_up_under(|| Some(lock(&self.applying))));
    }

    /// Like [`catch_up`](Self::catch_up), but false in place of waiting for another thread.
    pub(crate) fn try_catch_up(&self) -> bool {
        self.catch_up_under(|| try_lock(&self.applying))
    }

    fn catch_up_under<'a>(&self, applying: impl FnOnce() -> Option<MutexGuard<'a, ()>>) -> bool {
        let Some(log) = &self.shared_log else { return true };
        let apply = |_lock| self.apply_up_to(log.get(), log.get().head());
        let has_caught_up = !self.is_behind() || applying().map(apply).is_some();
        // Zeros can pass for a log in which nothing has happened.
        if log.is_lost() {
            self.apply(Change::All);
        }
        has_caught_up
    }

    fn apply_up_to(&self, log: ChangeLog<'_>, end: u64) {
        let apply = |change| {
            self.apply(change);
            // It is the last entry in the log of a cache that was dropped.
            if change == Change::All {
                self.schedule.request();
            }
        };
        if log.replay(self.applied.load(SeqCst), end, apply).is_none() {
            self.drop_all();
        }
        self.map.set_aging_period(log.aging_period());
        self.applied.store(end, SeqCst);
    }

    /// Logs writes that are about to change the store. The log does not apply them to this handle.
    pub(crate) fn log_writes<'a>(&'a self, subjects: &'a [Subject<'a>]) -> LoggedWrites<'a> {
        let is_log_current = self.shared_log.as_ref().map(|log| log.liveness());
        let mut intents = Vec::new();
        let log_one = |(target, action): &Subject<'_>| {
            let snapshot = |own| {
                target.name().filter(|_| *action == Action::Set).map(|key| self.snapshot(key, own))
            };
            let Some(shared) = &self.shared_log else { return snapshot(None) };
            let change = Change::from(*target);
            // With no store, the log's entry is the whole write.
            let intent =
                (self.levels == Levels::MemoryAndStore).then(|| shared.get().intend(change));
            // The snapshot must follow each write that was logged before ours, and no later one.
            let (_applying, log) = (lock(&self.applying), shared.get());
            let position = log.append(change);
            self.apply_up_to(log, position);
            self.applied.store(position.wrapping_add(1), SeqCst);
            let snapshot = snapshot(intent.as_ref());
            intents.extend(intent);
            snapshot
        };
        let snapshots = self.edit(|| subjects.iter().map(log_one).collect());
        LoggedWrites { subjects, snapshots, intents, is_log_current }
    }

    /// Ends writes once they have changed the store, and gives their snapshots. If the log was
    /// replaced meanwhile, its successor's readers have yet to hear of them.
    pub(crate) fn end_writes(&self, logged: LoggedWrites<'_>) -> Result<Vec<Option<KeySnapshot>>> {
        let LoggedWrites { subjects, mut snapshots, intents, mut is_log_current } = logged;
        drop(intents);
        for _ in 0..MAX_ATTEMPTS {
            if is_log_current.is_none_or(|is_current| is_current()) {
                return Ok(snapshots);
            }
            self.rejoin().map_err(Error::uncertain)?;
            let again = self.log_writes(subjects);
            is_log_current = again.is_log_current;
            // A store may have taken another write since ours, which these snapshots would hide.
            if self.levels == Levels::MemoryOnly {
                snapshots = again.snapshots;
            }
        }
        let message = "the change log keeps being deleted or truncated, or its disk is full";
        Err(Error::new(ErrorKind::Io, message).uncertain())
    }

    /// Logs a write that changes nothing in the store, or whose effect on it is not known.
    pub(crate) fn log_only(&self, target: Target<'_>) -> Result<()> {
        self.end_writes(self.log_writes(&[(target, Action::Remove)])).map(drop)
    }

    /// Moves to the directory's present log, if ours was deleted, replaced or lost.
    pub(super) fn rejoin(&self) -> Result<()> {
        let Some(log) = &self.shared_log else { return Ok(()) };
        log.rejoin(|switch| {
            let _applying = lock(&self.applying);
            // Before, for hits meanwhile, and after, for the copies that were made meanwhile.
            self.apply(Change::All);
            switch();
            self.applied.store(log.get().head(), SeqCst);
            self.apply(Change::All);
        })
    }

    /// Has every handle on the directory touch its hot keys again, if the store has moved on.
    pub(crate) fn note_aging_period(&self, period: AgingPeriod) {
        match self.shared_log.as_ref().map(|log| log.get()) {
            Some(log) if log.aging_period() == period => {}
            Some(log) => {
                log.set_aging_period(period);
                log.append(Change::Nothing);
            }
            None => self.map.set_aging_period(period),
        }
    }

    /// The watched key's load in this process, unless a write has outdated it.
    pub(crate) fn current_load(&self, watch: &KeyWatch) -> Option<LoadStart> {
        self.catch_up();
        watch.present_load().filter(|load| load.generation == self.generation())
    }

    /// Waits until the watched key's load has ended, or has been outdated.
    pub(crate) fn await_load(&self, watch: &KeyWatch, deadline: Deadline) {
        while !watch.await_load(deadline.min(Deadline::after(WRITE_POLL)))
            && !deadline.has_passed()
            && self.current_load(watch).is_some()
        {}
    }
}
