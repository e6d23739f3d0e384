//! Pairs the intents in the log with the messages that were heard, to find the writes that had none.
//!
//! A message names no intent, so they are only counted, for each target. A message settles the
//! oldest intent, which leaves the latest deadline for the one that is short.

use std::collections::{HashMap, VecDeque};

use crate::base::wait::Deadline;
use crate::parts::change_log::Change;

/// Past this many targets, messages are forgotten, which costs only needless evictions.
const MAX_TARGETS: usize = 1 << 16;

/// The latest deadlines are the ones to keep.
const MAX_INTENTS_PER_TARGET: usize = 256;

#[derive(Default)]
pub(super) struct Unheard {
    /// The messages whose intents have not been read, from since the last fetch was sent.
    recent: HashMap<Change, usize>,
    /// The same from before. That fetch will bring their intents, if they have any.
    earlier: HashMap<Change, usize>,
    intents: HashMap<Change, VecDeque<Deadline>>,
    /// By when the writes have landed whose intents came before the first that was read.
    unknown: Option<Deadline>,
}

impl Unheard {
    pub(super) fn hear(&mut self, change: Change) {
        if self.intents.get_mut(&change).and_then(VecDeque::pop_front).is_none()
            && self.recent.len() < MAX_TARGETS
        {
            *self.recent.entry(change).or_default() += 1;
        }
    }

    /// Call this just before a fetch is sent.
    pub(super) fn begin_fetch(&mut self) {
        self.earlier = std::mem::take(&mut self.recent);
    }

    pub(super) fn expect(&mut self, change: Change, deadline: Deadline) {
        let heard = [&mut self.earlier, &mut self.recent].into_iter();
        if let Some(count) = heard.filter_map(|it| it.get_mut(&change)).find(|count| **count > 0) {
            *count -= 1;
            return;
        }
        let deadlines = self.intents.entry(change).or_default();
        deadlines.insert(deadlines.partition_point(|earlier| *earlier <= deadline), deadline);
        if deadlines.len() > MAX_INTENTS_PER_TARGET {
            deadlines.pop_front();
        }
    }

    pub(super) fn expect_unknown(&mut self, deadline: Deadline) {
        self.unknown = self.unknown.max(Some(deadline));
    }

    /// The targets of writes that can no longer land, and that nothing was heard of.
    pub(super) fn take_overdue(&mut self) -> Vec<Change> {
        let unknown = self.unknown.take_if(|deadline| deadline.has_passed());
        let mut overdue = Vec::from_iter(unknown.map(|_| Change::All));
        self.intents.retain(|change, deadlines| {
            let passed = deadlines.partition_point(|deadline| deadline.has_passed());
            overdue.extend(deadlines.drain(..passed).next().map(|_| *change));
            !deadlines.is_empty()
        });
        overdue
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn only_an_intent_with_no_message_of_its_own_is_overdue() {
        let (mut unheard, now) = (Unheard::default(), Deadline::after(Duration::ZERO));
        unheard.hear(Change::All);
        unheard.begin_fetch();
        (0..2).for_each(|_| unheard.expect(Change::All, now));
        unheard.hear(Change::All);
        assert_eq!(unheard.take_overdue(), []);

        // A message that had no intent, as from 0.1, does not settle a later write's.
        unheard.hear(Change::All);
        (0..2).for_each(|_| unheard.begin_fetch());
        unheard.expect(Change::All, now);
        unheard.expect(Change::Nothing, Deadline::after(Duration::MAX));
        assert_eq!([unheard.take_overdue(), unheard.take_overdue()], [vec![Change::All], vec![]]);
    }

    #[test]
    fn no_message_settles_the_writes_that_are_unknown() {
        let mut unheard = Unheard::default();
        unheard.expect_unknown(Deadline::after(Duration::ZERO));
        unheard.hear(Change::All);
        assert_eq!([unheard.take_overdue(), unheard.take_overdue()], [vec![Change::All], vec![]]);
    }
}
