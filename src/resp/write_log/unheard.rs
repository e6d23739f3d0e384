//! Pairs the intents in the log with the messages that were heard, to find the writes that had none.

use std::collections::{HashMap, HashSet};

use crate::base::wait::Deadline;
use crate::parts::change_log::Change;
use crate::parts::message::Receipt;

/// Past this many, a message is forgotten and an intent is taken to name everything. Either costs
/// only needless evictions.
const MAX_WRITES: usize = 1 << 16;

/// One write. A receipt is short, so it tells apart only the writes to one target.
pub(super) type Write = (Receipt, Change);

#[derive(Default)]
pub(super) struct Unheard {
    /// The messages whose intents have not been read, from since the last fetch was sent.
    recent: HashSet<Write>,
    /// The same from before. That fetch will bring their intents.
    earlier: HashSet<Write>,
    intents: HashMap<Write, Deadline>,
    /// By when the writes have landed whose intents are not listed.
    unknown: Option<Deadline>,
}

impl Unheard {
    pub(super) fn hear(&mut self, write: Write) {
        if self.intents.remove(&write).is_none() && self.recent.len() < MAX_WRITES {
            self.recent.insert(write);
        }
    }

    /// Call this just before a fetch is sent.
    pub(super) fn begin_fetch(&mut self) {
        self.earlier = std::mem::take(&mut self.recent);
    }

    pub(super) fn expect(&mut self, write: Write, deadline: Deadline) {
        if self.earlier.remove(&write) || self.recent.remove(&write) {
            return;
        }
        if self.intents.len() < MAX_WRITES {
            self.intents.insert(write, deadline);
        } else {
            self.expect_unknown(deadline);
        }
    }

    pub(super) fn expect_unknown(&mut self, deadline: Deadline) {
        self.unknown = self.unknown.max(Some(deadline));
    }

    /// The targets of writes that can no longer land, and that nothing was heard of.
    pub(super) fn take_overdue(&mut self) -> Vec<Change> {
        let unknown = self.unknown.take_if(|deadline| deadline.has_passed());
        let overdue = self.intents.extract_if(|_, deadline| deadline.has_passed());
        unknown.map(|_| Change::All).into_iter().chain(overdue.map(|((_, it), _)| it)).collect()
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    fn write(number: u64) -> Write {
        (Receipt::of(number), Change::All)
    }

    #[test]
    fn only_an_intent_with_no_message_of_its_own_is_overdue() {
        let (mut unheard, now) = (Unheard::default(), Deadline::after(Duration::ZERO));
        unheard.hear(write(1));
        unheard.begin_fetch();
        (1..=2).for_each(|number| unheard.expect(write(number), now));
        unheard.hear(write(2));
        assert_eq!(unheard.take_overdue(), []);

        unheard.hear(write(3));
        unheard.expect(write(4), now);
        unheard.expect(write(5), Deadline::after(Duration::MAX));
        assert_eq!([unheard.take_overdue(), unheard.take_overdue()], [vec![Change::All], vec![]]);
    }

    #[test]
    fn no_message_settles_the_writes_that_are_unknown() {
        let mut unheard = Unheard::default();
        unheard.expect_unknown(Deadline::after(Duration::ZERO));
        unheard.hear(write(1));
        assert_eq!([unheard.take_overdue(), unheard.take_overdue()], [vec![Change::All], vec![]]);
    }
}
