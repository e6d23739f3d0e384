//! A miss, from the first read to the stored value. One key is a batch of one.
//!
//! 1. Read memory and the store. Keys that have a value are answered.
//! 2. Claim the other keys: their permits in this process, then their leases in the store.
//! 3. If another caller has either, wait for it, and go back to step 1. A waiter never takes a
//!    loader's result directly, because a write may have outdated it. If that result could not be
//!    stored, the waiters all load, since taking turns would be slower than having no cache.
//! 4. Read again, since the last holder may have just finished, and note where the markers stand.
//! 5. Hand the caller a [`Load`], which owns the claim, and let it fetch the values.
//! 6. Store the values, unless a write came first. After a failure, look for a fallback instead.
//!
//! On a server or in a directory, step 1 claims a single key as it finds it absent, and so does
//! the work of steps 2 and 4. A cache that shares nothing has a shorter way, in `unshared.rs`.

use std::cell::LazyCell;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use super::claim::Claim;
use super::commit::{Commit, Destination};
use super::misses::Clue;
use super::read::{Groundwork, InStore, ReadResult, ReadScope};
use super::{Engine, Value};
use crate::base::batch::Batch;
use crate::base::clock::Timestamp;
use crate::base::wait::Deadline;
use crate::cache::memory::in_flight::KeyWatch;
use crate::cache::memory::l1::KeySnapshot;
use crate::cache::memory::reentry::InsideLoader;
use crate::cache::model::entry::CachedValue;
use crate::cache::model::record::check_tags;
use crate::cache::stats::{EventKind, LoadTimer};
use crate::cache::store::markers::MarkerSnapshot;
use crate::parts::backend::{Backend, IfHeld};
use crate::parts::recent_keys::Fate;
use crate::{Answer, Entry, Error, ErrorKind, LoadError, OnWaitTimeout, Options, Result};

/// How often a waiter looks at the progress of a load that shows any.
const PROGRESS_POLL: Duration = Duration::from_millis(50);

/// One for each key of a request. `None` where a batch's loader found nothing.
pub(crate) type Answers<V> = Vec<Option<Answer<V>>>;

/// A call on its way through steps 1 to 4.
pub(crate) struct Request<'a, V> {
    engine: &'a Arc<Engine<V>>,
    options: &'a Options,
    keys: &'a [&'a str],
    purpose: Purpose,
    answers: Answers<V>,
    /// The places in `keys` that have no answer yet.
    missing: Batch<usize>,
    /// For each of those, why it has none.
    clues: Batch<Clue>,
    count: Count,
    arrived: Instant,
    is_usable: &'a dyn Fn(&V) -> bool,
    has_advanced: Option<&'a dyn Fn() -> bool>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Purpose {
    Answer,
    /// To replace a value that is still fresh.
    Refresh,
}

/// A call is counted once, as it ends or begins to load.
pub(crate) enum Count {
    Due,
    Done,
    /// With the request of a background job. The first to know the outcome sets it, and counts.
    Shared(Arc<AtomicBool>),
}

impl Count {
    /// Whether this request may count one of its keys.
    fn is_ours(&self) -> bool {
        match self {
            Self::Due => true,
            Self::Done => false,
            Self::Shared(is_counted) => !is_counted.swap(true, Relaxed),
        }
    }
}

/// What a caller that finds another's load does, and how it is counted.
#[derive(Clone, Copy, Debug)]
#[cfg_attr(not(feature = "cli"), allow(dead_code, reason = "only the command line has all kinds"))]
pub enum Caller {
    /// It waits.
    Waiting,
    /// It goes without.
    Polling,
    /// It goes without, and is neither a hit nor a miss, since it serves nobody.
    Refreshing,
}

/// How steps 1 to 4 ended.
pub(crate) enum Start<V> {
    Answered(Answers<V>),
    MustLoad(Box<Load<V>>),
}

/// What a caller must do about the record that it found.
#[derive(PartialEq)]
enum NextStep {
    Answer,
    /// Give up for now, as a load has just failed.
    Fail,
    Load,
}

impl<'a, V: Value> Request<'a, V> {
    /// `keys` are distinct.
    pub(crate) fn new(
        engine: &'a Arc<Engine<V>>,
        keys: &'a [&'a str],
        options: &'a Options,
        purpose: Purpose,
    ) -> Self {
        let (answers, missing) = (vec![None; keys.len()], (0..keys.len()).collect());
        Self {
            engine,
            options,
            keys,
            purpose,
            answers,
            missing,
            clues: Batch::new(),
            count: Count::Due,
            arrived: Instant::now(),
            is_usable: &|_| true,
            has_advanced: None,
        }
    }

    pub(crate) fn counted_as(self, count: Count) -> Self {
        Self { count, ..self }
    }

    /// For a request of one key that a background job will carry on. Gives the job's count.
    pub(crate) fn share_count(&mut self) -> Count {
        let is_counted = Arc::new(AtomicBool::new(!self.count.is_ours()));
        self.count = Count::Shared(is_counted.clone());
        Count::Shared(is_counted)
    }

    /// Takes a value that is not usable for an expired one. Other callers may still be given it.
    pub(crate) fn accepting(self, is_usable: &'a dyn Fn(&V) -> bool) -> Self {
        Self { is_usable, ..self }
    }

    /// Starts the wait again whenever the other's load has advanced since this was last asked.
    pub(crate) fn waiting_while(self, has_advanced: &'a dyn Fn() -> bool) -> Self {
        Self { has_advanced: Some(has_advanced), ..self }
    }

    /// Steps 1 to 4.
    pub(crate) fn start(mut self) -> Result<Start<V>> {
        let mut deadline = Deadline::counted_from(self.arrived, self.options.patience());
        // The unstored loads that had ended before the wait, once there has been one.
        let mut earlier: Option<Vec<u64>> = None;
        // Kept until the next read, which learns through it when the awaited load began.
        let mut awaited: Option<KeyWatch> = None;
        loop {
            let (reads, Groundwork { markers, attempt }) = self.read(ReadScope::EntriesAndClaim)?;
            if let Some(Ok(claim)) = attempt {
                return Ok(self.hand_over(claim, None, reads, markers));
            }
            let unstored: Vec<_> = reads.iter().filter_map(ReadResult::unstored_load).collect();
            drop(reads);
            let Some(&first) = self.missing.first() else {
                return Ok(Start::Answered(self.answers));
            };
            let rival = match attempt.unwrap_or_else(|| self.engine.claim(&self.missing_keys())) {
                Ok(claim) => return self.begin_load(claim),
                Err(rival) => rival,
            };
            if earlier.as_ref().is_some_and(|it| unstored.iter().any(|load| !it.contains(load)))
                || awaited.as_ref().is_some_and(KeyWatch::has_seen_unstored_load)
            {
                drop(rival);
                return self.load_alongside();
            }
            if self.has_advanced.is_some_and(|has_advanced| has_advanced()) {
                deadline = Deadline::after(self.options.patience());
            }
            if deadline.has_passed() {
                drop(rival);
                return self.stop_waiting();
            }
            if earlier.replace(unstored).is_none() {
                self.engine.observer().note(EventKind::Wait, self.keys[first]);
            }
            let poll = self.has_advanced.map_or(deadline, |_| Deadline::after(PROGRESS_POLL));
            awaited = self.engine.wait_for(rival, deadline.min(poll));
        }
    }

    /// `None` only if the caller does not wait, and another is loading.
    pub(crate) fn start_as(self, caller: Caller) -> Result<Option<Start<V>>> {
        match caller {
            Caller::Waiting => self.start().map(Some),
            Caller::Polling => self.try_start(),
            Caller::Refreshing => self.counted_as(Count::Done).try_start(),
        }
    }

    /// Like [`start`](Self::start), but `None` in place of step 3.
    pub(crate) fn try_start(mut self) -> Result<Option<Start<V>>> {
        let (reads, Groundwork { markers, attempt }) = self.read(ReadScope::EntriesAndClaim)?;
        if let Some(Ok(claim)) = attempt {
            return Ok(Some(self.hand_over(claim, None, reads, markers)));
        }
        drop(reads);
        if self.missing.is_empty() {
            return Ok(Some(Start::Answered(self.answers)));
        }
        let attempt = attempt.unwrap_or_else(|| self.engine.claim(&self.missing_keys()));
        let Ok(claim) = attempt else { return Ok(None) };
        self.begin_load(claim).map(Some)
    }

    /// Step 1. Answers the keys that need no load, and returns what is known of the others.
    fn read(&mut self, scope: ReadScope) -> Result<(Vec<ReadResult<V>>, Groundwork)> {
        let engine = self.engine;
        let enough =
            |cached: &CachedValue<V>| self.next_step(cached, engine.now()) != NextStep::Load;
        let (reads, groundwork) =
            engine.read(&self.missing_keys(), self.options.fingerprint, enough, scope);
        let now = LazyCell::new(|| engine.now());
        self.clues.clear();
        let mut unanswered = Vec::with_capacity(reads.len());
        for (place, mut read) in std::mem::take(&mut self.missing).into_iter().zip(reads) {
            read.accept_load_since(self.arrived);
            let found = read.cached.as_ref().map(|cached| self.next_step(cached, *now));
            let step = found.unwrap_or(NextStep::Load);
            if step != NextStep::Load && self.count.is_ours() {
                engine.count_read(self.keys[place], &read, *now);
            }
            match step {
                NextStep::Answer if self.purpose == Purpose::Refresh => {}
                NextStep::Answer => {
                    self.answers[place] = engine.answer(self.keys[place], read, *now)
                }
                NextStep::Fail => {
                    let message =
                        "a loader for this key failed a moment ago, and the failure is shared";
                    return Err(Error::new(ErrorKind::LoadFailed, message));
                }
                NextStep::Load => {
                    self.missing.push(place);
                    self.clues.push(read.clue());
                    unanswered.push(read);
                }
            }
        }
        InsideLoader::refuse_reentry(engine.identity, &self.missing_keys())?;
        check_tags(self.options.tags.iter().map(String::as_str))?;
        Ok((unanswered, groundwork))
    }

    fn next_step(&self, cached: &CachedValue<V>, now: Timestamp) -> NextStep {
        let CachedValue { value, freshness } = cached;
        let is_paused = now < freshness.paused_until() && freshness.is_fallback(self.options, now);
        let has_just_failed = now < freshness.details().failed_until;
        if self.purpose == Purpose::Refresh && freshness.is_refresh_due(now) {
            NextStep::Load
        } else if (freshness.is_fresh(now) || is_paused)
            && value.as_ref().is_none_or(self.is_usable)
        {
            NextStep::Answer
        } else if has_just_failed && self.options.failure_window().is_some() {
            NextStep::Fail
        } else {
            NextStep::Load
        }
    }

    /// Ends step 3 for a caller that has run out of patience, as `on_wait_timeout` says.
    fn stop_waiting(mut self) -> Result<Start<V>> {
        let (engine, keys) = (self.engine, self.missing_keys());
        engine.observer().note(EventKind::WaitTimeout, keys[0]);
        if self.options.on_wait_timeout.unwrap_or_default() == OnWaitTimeout::Load {
            return self.load_alongside();
        }
        self.count_misses();
        let fallbacks =
            engine.fallbacks(&keys, &vec![self.options; keys.len()]).ok_or_else(|| {
                let wait = self.options.patience();
                let message =
                    format!("another loader of this key took longer than the wait of {wait:?}");
                Error::new(ErrorKind::Timeout, message)
            })?;
        for (place, fallback) in self.missing.iter().zip(fallbacks) {
            self.answers[*place] = Some(fallback);
        }
        Ok(Start::Answered(self.answers))
    }

    /// Loads on the rival's leases, so that the first result is stored.
    fn load_alongside(self) -> Result<Start<V>> {
        let leases = self.engine.l2.claim(&self.missing_keys(), IfHeld::Share);
        let leases = self.engine.observer().tolerate(leases);
        self.begin_load(Claim { leases, permits: Vec::new() })
    }

    /// Step 4.
    fn begin_load(mut self, claim: Claim) -> Result<Start<V>> {
        let claimed = self.missing.clone();
        let scope =
            if claim.leases.is_some() { ReadScope::EntriesAndMarkers } else { ReadScope::Entries };
        let (reads, Groundwork { markers, .. }) = self.read(scope)?;
        Ok(self.hand_over(claim, Some(claimed), reads, markers))
    }

    /// Step 5, for the keys that still have no answer. `claimed` has the places of the claim's
    /// keys, if there may be others among them.
    fn hand_over(
        mut self,
        claim: Claim,
        claimed: Option<Batch<usize>>,
        reads: Vec<ReadResult<V>>,
        markers: Option<MarkerSnapshot>,
    ) -> Start<V> {
        if reads.is_empty() {
            return Start::Answered(self.answers);
        }
        self.count_misses();
        let claimed = claimed.unwrap_or_else(|| self.missing.clone());
        let (engine, keys) = (self.engine, self.missing_keys());
        engine.observer().note_each(EventKind::Load, &keys);
        if self.purpose == Purpose::Refresh {
            engine.observer().note_each(EventKind::Refresh, &keys);
        }
        let split = |(place, read): (&usize, ReadResult<V>)| {
            let lease = claimed.partition_point(|claimed| claimed < place);
            let entry = Entry::new(self.keys[*place], read.cached, self.options);
            (entry, Destination { lease, snapshot: read.snapshot, in_store: read.in_store })
        };
        let (entries, destinations) = self.missing.iter().zip(reads).map(split).unzip();
        let commit =
            Commit { engine: engine.clone(), claim, claimed: claimed.len(), markers, destinations };
        let Self { purpose, answers, missing, .. } = self;
        Start::MustLoad(Box::new(Load {
            entries,
            commit,
            purpose,
            answers,
            missing,
            timer: LoadTimer::start(),
        }))
    }

    /// For a request of one key: step 1 alone.
    pub(crate) fn read_only(&mut self) -> Result<Available<V>> {
        let (reads, _) = self.read(ReadScope::Entries)?;
        let now = self.engine.now();
        Ok(match (self.answers[0].take(), reads.first().and_then(ReadResult::freshness)) {
            (Some(answer), _) if self.engine.l1.is_refresh_due(self.keys[0], now) => {
                Available::RefreshDue(answer)
            }
            (Some(answer), _) => Available::Answer(answer),
            (None, Some(found)) if found.is_fallback(self.options, now) => Available::Fallback,
            (None, _) => Available::Nothing,
        })
    }

    fn missing_keys(&self) -> Batch<&'a str> {
        self.missing.iter().map(|place| self.keys[*place]).collect()
    }

    /// Counts the keys that had no answer at the last read, unless the call has been counted.
    pub(crate) fn count_misses(&mut self) {
        if std::mem::replace(&mut self.count, Count::Done).is_ours() {
            let missing = self.missing.iter().zip(&self.clues);
            missing.for_each(|(place, clue)| self.engine.count_miss(self.keys[*place], *clue));
        }
    }
}

/// What a caller could have of one key without loading.
pub(crate) enum Available<V> {
    Answer(Answer<V>),
    RefreshDue(Answer<V>),
    /// A value that may stand in if the load fails.
    Fallback,
    Nothing,
}

impl<V: Value> Start<V> {
    /// Steps 5 and 6, with a loader that returns a value or `None` for each of its entries.
    pub(crate) fn run<E>(
        self,
        loader: impl FnOnce(&mut [Entry<V>]) -> Result<Vec<Option<V>>, E>,
    ) -> Result<Answers<V>, LoadError<E>> {
        let mut load = match self {
            Self::Answered(answers) => return Ok(answers),
            Self::MustLoad(load) => load,
        };
        let inside = load.enter();
        let loaded = loader(&mut load.entries);
        drop(inside);
        match loaded {
            Ok(values) => Ok(load.succeed(values)?),
            Err(error) => load.fail().ok_or(LoadError::Loader(error)),
        }
    }

    /// Like [`run`](Self::run), for a request of one key.
    pub(crate) fn run_one<E>(
        self,
        loader: impl FnOnce(&mut Entry<V>) -> Result<V, E>,
    ) -> Result<Answer<V>, LoadError<E>> {
        let answers = self.run(|entries| loader(&mut entries[0]).map(|value| vec![Some(value)]))?;
        Ok(only_answer(answers)?)
    }
}

/// Step 5: a load that is under way. Dropping it releases the claim, which lets one waiter in.
pub(crate) struct Load<V> {
    pub(crate) entries: Vec<Entry<V>>,
    commit: Commit<V>,
    purpose: Purpose,
    answers: Answers<V>,
    /// The place in `answers` of each entry.
    missing: Batch<usize>,
    timer: LoadTimer,
}

impl<V: Value> Load<V> {
    /// The rest of a load that began the short way. `snapshot` has its permit.
    pub(super) fn unshared(
        engine: &Arc<Engine<V>>,
        entry: Entry<V>,
        mut snapshot: KeySnapshot,
        timer: LoadTimer,
    ) -> Self {
        let claim = Claim { leases: None, permits: vec![snapshot.watch.split_off_permit()] };
        let destinations = vec![Destination { lease: 0, snapshot, in_store: InStore::Unknown }];
        let commit =
            Commit { engine: engine.clone(), claim, claimed: 1, markers: None, destinations };
        let (entries, purpose) = (vec![entry], Purpose::Answer);
        Self { entries, commit, purpose, answers: vec![None], missing: [0].into(), timer }
    }

    /// Notes that this thread is running the loader, until the result is dropped.
    pub(crate) fn enter(&self) -> InsideLoader {
        InsideLoader::begin(self.commit.engine.identity, &keys_of(&self.entries))
    }

    /// Step 6, with a value or `None` for each entry.
    pub(crate) fn succeed(mut self, values: Vec<Option<V>>) -> Result<Answers<V>> {
        self.commit.engine.observer().metrics.time_load(&self.timer);
        self.commit.store_values(&mut self.entries, &values)?;
        for (place, value) in self.missing.into_iter().zip(values) {
            self.answers[place] = value.map(Answer::Fresh);
        }
        Ok(self.answers)
    }

    /// Step 6 for values that the caller knows to be too large.
    #[cfg(feature = "cli")]
    pub(crate) fn give_up(self) {
        self.commit.store_nothing(&self.entries);
    }

    /// Step 6 after a failure. There are answers only if every entry has a fallback.
    pub(crate) fn fail(mut self) -> Option<Answers<V>> {
        let (engine, keys) = (self.commit.engine.clone(), keys_of(&self.entries));
        engine.observer().note_each(EventKind::LoadFailure, &keys);
        engine.observer().metrics.time_load(&self.timer);
        let without_value = self.entries.iter().filter(|entry| entry.previous().is_none());
        without_value.for_each(|entry| engine.note_fate(entry.key(), Fate::NotStored));
        self.commit.store_failure(&self.entries);
        if self.purpose == Purpose::Refresh {
            return None;
        }
        let options: Vec<_> = self.entries.iter().map(|entry| &entry.options).collect();
        for (place, fallback) in self.missing.into_iter().zip(engine.fallbacks(&keys, &options)?) {
            self.answers[place] = Some(fallback);
        }
        Some(self.answers)
    }
}

fn keys_of<V>(entries: &[Entry<V>]) -> Batch<&str> {
    entries.iter().map(Entry::key).collect()
}

/// The answer to a request of one key.
pub(crate) fn only_answer<V>(mut answers: Answers<V>) -> Result<Answer<V>> {
    // There is none only after a refresh that was not needed, or with a forged record.
    let answer = answers.pop().flatten();
    answer.ok_or_else(|| Error::new(ErrorKind::Damaged, "the stored record has no value"))
}
