//! The invalidations that failed writes still owe.
//!
//! Whatever the write was, it is made good by a removal: repeating that costs at most a miss,
//! while repeating a `set` could overwrite a newer value.

use std::collections::BTreeMap;
use std::sync::{Condvar, Mutex};

use crate::Target;
use crate::base::process::{Origin, lock};
use crate::base::wait::Deadline;
use crate::parts::backend::Address;

/// Past either limit, the whole backlog becomes one `clear`.
const MAX_DEBTS: usize = 10_000;
const MAX_NAME_BYTES: usize = 4 << 20;

const DEBTS_PER_PASS: usize = 256;

/// An owned [`Target`].
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Subject {
    All,
    Tag(String),
    Key(String),
}

impl Subject {
    fn of(target: Target<'_>) -> Self {
        match target {
            Target::All => Self::All,
            Target::Tag(tag) => Self::Tag(tag.to_owned()),
            Target::Key(key) => Self::Key(key.to_owned()),
        }
    }

    pub(crate) fn target(&self) -> Target<'_> {
        match self {
            Self::All => Target::All,
            Self::Tag(tag) => Target::Tag(tag),
            Self::Key(key) => Target::Key(key),
        }
    }

    fn bytes(&self) -> usize {
        self.target().name().map_or(0, str::len)
    }
}

/// What is left to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Debt {
    Announcement,
    /// From the store, of something that all have heard of.
    Removal,
    /// Likewise, but the value stays as a fallback.
    Expiry,
    Both,
}

impl Debt {
    fn and(self, other: Self) -> Self {
        match (self, other) {
            _ if self == other => self,
            (Self::Removal | Self::Expiry, Self::Removal | Self::Expiry) => Self::Removal,
            _ => Self::Both,
        }
    }
}

/// Orders debts and the writes that pay them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Moment(u64);

#[derive(Default)]
pub(crate) struct Backlog {
    state: Mutex<State>,
    emptied: Condvar,
}

#[derive(Default)]
struct State {
    debts: BTreeMap<Subject, (Debt, Moment)>,
    name_bytes: usize,
    latest: Moment,
    /// The process in which a thread is paying the debts.
    collector: Option<Origin>,
}

impl Backlog {
    pub(crate) fn now(&self) -> Moment {
        lock(&self.state).latest
    }

    pub(crate) fn add(&self, target: Target<'_>, debt: Debt) {
        let mut state = lock(&self.state);
        state.latest.0 += 1;
        let (mut subject, mut debt) = (Subject::of(target), debt);
        if let Some((earlier, _)) = state.debts.remove(&subject) {
            debt = debt.and(earlier);
            state.name_bytes -= subject.bytes();
        }
        if state.debts.len() >= MAX_DEBTS || state.name_bytes + subject.bytes() > MAX_NAME_BYTES {
            log::warn!("too many writes have failed to remember each; the cache will be cleared");
            debt = std::mem::take(&mut state.debts)
                .into_values()
                .fold(debt, |most, (debt, _)| most.and(debt));
            (subject, state.name_bytes) = (Subject::All, 0);
        }
        state.name_bytes += subject.bytes();
        let moment = state.latest;
        state.debts.insert(subject, (debt, moment));
    }

    pub(crate) fn owed(&self, subject: &Subject) -> Option<Debt> {
        lock(&self.state).debts.get(subject).map(|(debt, _)| *debt)
    }

    /// Moves a debt behind the others.
    pub(crate) fn postpone(&self, subject: &Subject) {
        let state = &mut *lock(&self.state);
        if let Some((_, moment)) = state.debts.get_mut(subject) {
            state.latest.0 += 1;
            *moment = state.latest;
        }
    }

    /// Notes that a write which `began` then is in the store, so that a backplane which stays down
    /// does not have the removal repeated.
    pub(crate) fn note_stored(&self, target: Target<'_>, began: Moment) {
        let mut state = lock(&self.state);
        if !state.debts.is_empty()
            && let Some((debt, moment)) = state.debts.get_mut(&Subject::of(target))
            && *moment <= began
        {
            *debt = Debt::Announcement;
        }
    }

    /// Notes that a write which `began` then has done all that `paid` names. A write that failed
    /// since may have landed after it, so that debt stays.
    pub(crate) fn settle(&self, target: Target<'_>, paid: Debt, began: Moment) {
        let mut state = lock(&self.state);
        if state.debts.is_empty() {
            return;
        }
        let subject = Subject::of(target);
        if state
            .debts
            .get(&subject)
            .is_some_and(|(debt, moment)| debt.and(paid) == paid && *moment <= began)
        {
            state.debts.remove(&subject);
            state.name_bytes -= subject.bytes();
            self.emptied.notify_all();
        }
    }

    /// Whether the store may still hold what a failed write should have removed.
    pub(crate) fn hides(&self, address: Address<'_>) -> bool {
        let state = lock(&self.state);
        let target = match address {
            _ if state.debts.is_empty() => return false,
            Address::Entry(key) => Target::Key(key),
            Address::Tag(tag) => Target::Tag(tag),
            Address::Epoch => Target::All,
            Address::Removals => return false,
        };
        state.debts.get(&Subject::of(target)).is_some_and(|(debt, _)| *debt != Debt::Announcement)
    }

    /// Calls `start` if there are debts and no thread of this process is paying them.
    pub(crate) fn ensure_collector(&self, start: impl FnOnce() -> bool) {
        let mut state = lock(&self.state);
        if !state.debts.is_empty() && !state.collector.is_some_and(Origin::is_here) {
            state.collector = start().then(Origin::here);
        }
    }

    /// The oldest debts; one that fails again counts as new. If there are none, the collector must end.
    pub(crate) fn collect(&self) -> Vec<(Subject, Debt)> {
        let mut state = lock(&self.state);
        if state.debts.is_empty() {
            state.collector = None;
            self.emptied.notify_all();
        }
        let mut debts: Vec<_> = state.debts.iter().collect();
        debts.sort_unstable_by_key(|(_, (_, moment))| *moment);
        debts
            .into_iter()
            .take(DEBTS_PER_PASS)
            .map(|(subject, (debt, _))| (subject.clone(), *debt))
            .collect()
    }

    /// Also waits for the collector, so that what it paid has been counted.
    pub(crate) fn await_empty(&self, deadline: Deadline) -> bool {
        let is_busy =
            |state: &State| !state.debts.is_empty() || state.collector.is_some_and(Origin::is_here);
        deadline
            .wait_while(&self.emptied, lock(&self.state), |state| is_busy(state))
            .debts
            .is_empty()
    }
}

impl Drop for Backlog {
    fn drop(&mut self) {
        let count = lock(&self.state).debts.len();
        if count > 0 {
            log::warn!("a cache was dropped with {count} invalidations still queued");
        }
    }
}
