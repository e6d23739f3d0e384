//! The one load path. A single key is a batch of one.
//!
//! 1. Look in memory and the store.
//! 2. Take the keys' turn in this process, then their leases in the store. If another caller has
//!    either, give up what is held, wait, and start again: a waiter never takes a loader's result
//!    directly, because a write may have outdated it.
//! 3. Look again, since the last holder may have just finished.
//! 4. Run the loader, and commit.

use std::time::Duration;

use super::commit::Commit;
use super::read::ReadResult;
use super::{Engine, Value};
use crate::base::clock::Timestamp;
use crate::base::wait::Deadline;
use crate::cache::memory::in_flight::{KeyWatch, LoadPermit};
use crate::cache::memory::l1::Levels;
use crate::cache::memory::reentry::InsideLoader;
use crate::cache::model::freshness::Freshness;
use crate::cache::model::record::check_tags;
use crate::cache::stats::EventKind;
use crate::parts::backend::{Backend, IfHeld, Leases};
use crate::parts::versions::Counter;
use crate::{Answer, Entry, Error, ErrorKind, LoadError, OnWaitTimeout, Options, Result};

/// How often a thread that waits for another looks for a write by a different process.
const TABLE_POLL: Duration = Duration::from_millis(25);

/// One call's progress through the load path.
pub(crate) struct Load<'a, V> {
    pub(crate) engine: &'a Engine<V>,
    pub(crate) options: &'a Options,
    keys: &'a [&'a str],
    answers: Vec<Option<Answer<V>>>,
    /// The places in `keys` that have no answer yet.
    missing: Vec<usize>,
    purpose: Purpose,
    /// Whether the missing keys have been counted as misses.
    has_looked: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Purpose {
    Answer,
    /// To replace a value that is still fresh. It waits for nobody.
    Refresh,
}

/// What a caller could have of one key without loading.
pub(crate) enum Peek<V> {
    Answer(Answer<V>),
    RefreshDue(Answer<V>),
    /// A value that may stand in if the load fails.
    Fallback,
    Nothing,
}

/// The right to load the missing keys.
pub(crate) struct Claim<'a> {
    /// `None` if the store failed, in which case only memory gets the result.
    pub(crate) leases: Option<Box<dyn Leases + 'a>>,
    pub(crate) tenure: Tenure,
    /// The keys that `leases` is for. Some may have found an answer since.
    pub(crate) keys: Vec<&'a str>,
    /// Dropped after the leases, so that the threads which it wakes find them free.
    _turn: Option<LoadPermit<'a>>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Tenure {
    Sole,
    /// This caller ran out of patience, and loads alongside the holder.
    Shared,
}

/// Whether a caller queues behind the other threads of its process.
#[derive(Clone, Copy, PartialEq)]
enum Queue {
    InProcess,
    /// Another process may have revoked their lease, which only the store can tell.
    AtStore,
}

impl<'a, V: Value> Load<'a, V> {
    /// `keys` are distinct.
    pub(crate) fn new(
        engine: &'a Engine<V>,
        keys: &'a [&'a str],
        options: &'a Options,
        purpose: Purpose,
    ) -> Self {
        Self {
            engine,
            options,
            keys,
            answers: vec![None; keys.len()],
            missing: (0..keys.len()).collect(),
            purpose,
            has_looked: false,
        }
    }

    /// For a load whose caller has counted its miss already.
    pub(crate) fn resumed(self) -> Self {
        Self { has_looked: true, ..self }
    }

    /// For a load of one key.
    pub(crate) fn peek(&mut self) -> Result<Peek<V>> {
        let reads = self.look()?;
        let now = self.engine.now();
        Ok(match (self.answers[0].take(), reads.first().and_then(ReadResult::freshness)) {
            (Some(answer), _) if self.engine.l1.is_refresh_due(self.keys[0], now) => {
                Peek::RefreshDue(answer)
            }
            (Some(answer), _) => Peek::Answer(answer),
            (None, Some(freshness)) if freshness.is_fallback(self.options, now) => Peek::Fallback,
            (None, _) => Peek::Nothing,
        })
    }

    /// For a load of one key.
    pub(crate) fn fall_back_one(&mut self) -> Option<Answer<V>> {
        let options = self.options;
        self.fall_back(|_| options)?.pop()?
    }

    /// For a load of one key.
    pub(crate) fn run_one<E>(
        self,
        loader: impl FnOnce(&mut Entry<V>) -> Result<V, E>,
    ) -> Result<Answer<V>, LoadError<E>> {
        let answer = self
            .run(|entries| loader(&mut entries[0]).map(|value| vec![Some(value)]))?
            .pop()
            .flatten();
        // Only a refresh that was not needed, whose result nobody reads, or a forged record.
        Ok(answer
            .ok_or_else(|| Error::new(ErrorKind::Damaged, "the stored record has no value"))?)
    }

    /// `loader` returns a value or `None` for each of its entries.
    pub(crate) fn run<E>(
        mut self,
        loader: impl FnOnce(&mut [Entry<V>]) -> Result<Vec<Option<V>>, E>,
    ) -> Result<Vec<Option<Answer<V>>>, LoadError<E>> {
        let Some(claim) = self.await_claim()? else { return Ok(self.answers) };
        let engine = self.engine;
        let observer = engine.observer();
        // Before the last look, or a `clear` between the two would leave the loader a previous
        // value from the old epoch to store in the new one.
        let markers_before = (claim.leases.is_some() && engine.levels == Levels::MemoryAndStore)
            .then(|| observer.tolerate(engine.markers().begin_load()))
            .flatten();
        let mut reads = self.look()?;
        if reads.is_empty() {
            return Ok(self.answers);
        }
        let entry =
            |read: &mut ReadResult<'_, V>| Entry::new(read.key, read.cached.take(), self.options);
        let mut entries: Vec<_> = reads.iter_mut().map(entry).collect();
        let keys = self.missing_keys();
        observer.note_each(EventKind::Load, &keys);
        if self.purpose == Purpose::Refresh {
            observer.note_each(EventKind::Refresh, &keys);
        }
        let loaded = {
            let _loading = InsideLoader::begin(engine.identity, &keys);
            loader(&mut entries)
        };
        let commit = Commit { engine, claim, markers_before };
        match loaded {
            Ok(values) => {
                commit.values(&reads, &mut entries, &values)?;
                self.missing
                    .iter()
                    .zip(values)
                    .for_each(|(place, value)| self.answers[*place] = value.map(Answer::Fresh));
                Ok(self.answers)
            }
            Err(error) => {
                observer.note_each(EventKind::LoadFailure, &keys);
                commit.failure(&reads, &entries);
                let is_awaited = self.purpose == Purpose::Answer;
                let answers = is_awaited.then(|| self.fall_back(|index| &entries[index].options));
                answers.flatten().ok_or(LoadError::Loader(error))
            }
        }
    }

    fn missing_keys(&self) -> Vec<&'a str> {
        self.missing.iter().map(|place| self.keys[*place]).collect()
    }

    /// Answers the missing keys that need no load, and returns what is known of the others.
    fn look(&mut self) -> Result<Vec<ReadResult<'a, V>>> {
        let before = self.engine.now();
        let reads = self
            .engine
            .look(&self.missing_keys(), |freshness| self.need(freshness, before) != NextStep::Load);
        let now = self.engine.now();
        let mut unanswered = Vec::new();
        for (place, read) in std::mem::take(&mut self.missing).into_iter().zip(reads) {
            match read
                .cached
                .as_ref()
                .map_or(NextStep::Load, |cached| self.need(&cached.freshness, now))
            {
                NextStep::Nothing if self.purpose == Purpose::Refresh => {}
                NextStep::Nothing => self.answers[place] = self.engine.answer(read, now),
                NextStep::Pause => {
                    let message =
                        "a loader for this key failed a moment ago, and the failure is shared";
                    return Err(Error::new(ErrorKind::LoadFailed, message));
                }
                NextStep::Load => {
                    self.missing.push(place);
                    unanswered.push(read);
                }
            }
        }
        if !std::mem::replace(&mut self.has_looked, true) {
            self.engine.observer().note_each(EventKind::Miss, &self.missing_keys());
            InsideLoader::refuse_reentry(self.engine.identity, &self.missing_keys())?;
            check_tags(self.options.tags.iter().map(String::as_str))?;
        }
        Ok(unanswered)
    }

    fn need(&self, freshness: &Freshness, now: Timestamp) -> NextStep {
        if self.purpose == Purpose::Refresh && freshness.is_refresh_due(now) {
            NextStep::Load
        } else if freshness.is_fresh(now)
            || (now < freshness.paused_until() && freshness.is_fallback(self.options, now))
        {
            NextStep::Nothing
        } else if now < freshness.details().failed_until && self.options.failure_window().is_some()
        {
            NextStep::Pause
        } else {
            NextStep::Load
        }
    }

    /// Waits for the right to load. `None` if every key has its answer.
    fn await_claim(&mut self) -> Result<Option<Claim<'a>>> {
        let (engine, observer) = (self.engine, self.engine.observer());
        let deadline = Deadline::after(self.options.patience());
        let mut queue = Queue::InProcess;
        self.look()?;
        for round in 0usize.. {
            let keys = self.missing_keys();
            if keys.is_empty() {
                break;
            }
            let is_patient = self.purpose == Purpose::Answer && !deadline.has_passed();
            let note_wait = || {
                if round == 0 {
                    observer.note(EventKind::Wait, keys[0]);
                }
            };
            let turn = engine
                .l1
                .in_flight
                .take_turn(&keys, |key| engine.l1.versions.version(Counter::of_key(key)));
            if let (Err(busy), Queue::InProcess, true) = (&turn, queue, is_patient) {
                note_wait();
                queue = self.await_thread(busy, deadline);
            } else {
                let if_held = if is_patient { IfHeld::Stop } else { IfHeld::Share };
                let leases = observer.tolerate(engine.store.claim(&keys, if_held));
                let is_contended = leases.as_ref().is_some_and(|leases| leases.is_contended());
                if is_contended && is_patient {
                    note_wait();
                    if leases
                        .is_some_and(|leases| observer.tolerate(leases.wait(deadline)).is_none())
                    {
                        deadline.sleep(TABLE_POLL);
                    }
                } else {
                    let is_shared = is_contended || (turn.is_err() && queue == Queue::InProcess);
                    let tenure = if is_shared { Tenure::Shared } else { Tenure::Sole };
                    return self.accept(Claim { leases, tenure, keys, _turn: turn.ok() });
                }
            }
            drop(turn);
            self.look()?;
        }
        Ok(None)
    }

    fn await_thread(&self, busy: &KeyWatch<'_>, deadline: Deadline) -> Queue {
        let (versions, counter) = (&self.engine.l1.versions, Counter::of_key(busy.key));
        if !versions.is_shared() {
            busy.await_turn(deadline);
            return Queue::InProcess;
        }
        while !busy.await_turn(deadline.min(Deadline::after(TABLE_POLL))) && !deadline.has_passed()
        {
            if busy.present_turn().is_some_and(|turn| turn.version != versions.version(counter)) {
                return Queue::AtStore;
            }
        }
        Queue::InProcess
    }

    /// Decides whether a caller that ran out of patience goes on.
    fn accept(&mut self, claim: Claim<'a>) -> Result<Option<Claim<'a>>> {
        if claim.tenure == Tenure::Sole {
            return Ok(Some(claim));
        }
        if self.purpose == Purpose::Refresh {
            return Ok(None);
        }
        self.engine.observer().note(EventKind::WaitTimeout, claim.keys[0]);
        if self.options.on_wait_timeout.unwrap_or_default() == OnWaitTimeout::Load {
            return Ok(Some(claim));
        }
        drop(claim);
        let options = self.options;
        self.answers = self.fall_back(|_| options).ok_or_else(|| {
            let message = format!(
                "another loader of this key took longer than the wait of {:?}",
                options.patience()
            );
            Error::new(ErrorKind::Timeout, message)
        })?;
        Ok(None)
    }

    /// All the answers, if every missing key has a value to fall back on. It looks again, because
    /// a removal or the passing of time may have ended a fallback since.
    fn fall_back<'o>(
        &mut self,
        options_of: impl Fn(usize) -> &'o Options,
    ) -> Option<Vec<Option<Answer<V>>>> {
        (0..self.missing.len()).try_for_each(|index| options_of(index).stale_window().map(drop))?;
        let reads = self.engine.look(&self.missing_keys(), |_| true);
        let now = self.engine.now();
        for (index, read) in reads.iter().enumerate() {
            read.freshness().filter(|freshness| {
                freshness.is_fresh(now) || freshness.is_fallback(options_of(index), now)
            })?;
        }
        for (place, read) in self.missing.iter().zip(reads) {
            self.answers[*place] = self.engine.answer(read, now);
        }
        Some(std::mem::take(&mut self.answers))
    }
}

/// What a caller must do about a record.
#[derive(PartialEq)]
enum NextStep {
    Nothing,
    /// Give up for now, as a load has just failed.
    Pause,
    Load,
}
