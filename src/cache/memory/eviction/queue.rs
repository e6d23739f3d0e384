//! A first-in, first-out queue of tickets. The ticket of a removed key stays until its turn comes.

use std::collections::VecDeque;

use super::usage::{Ticket, Usage};

/// The tickets lie in chunks of this many, so that growing never copies them all.
const CHUNK: usize = 512;

/// Once most tickets are void, each removal turns the queue by this many to drop some.
const TURNS_PER_REMOVAL: usize = 3;

#[derive(Default)]
pub(super) struct Queue {
    oldest: VecDeque<Ticket>,
    middle: VecDeque<Vec<Ticket>>,
    newest: Vec<Ticket>,
    /// These two count only the keys that are still there.
    pub(super) len: usize,
    pub(super) weight: u64,
}

impl Queue {
    #[inline]
    pub(super) fn front(&mut self) -> Option<Ticket> {
        if self.oldest.is_empty() {
            self.refill();
        }
        self.oldest.front().copied()
    }

    fn refill(&mut self) {
        let spare = Vec::from(std::mem::take(&mut self.oldest));
        let next = self.middle.pop_front();
        self.oldest = next.unwrap_or_else(|| std::mem::replace(&mut self.newest, spare)).into();
    }

    #[inline]
    fn push_ticket(&mut self, ticket: Ticket) {
        if self.newest.len() == CHUNK {
            self.middle.push_back(std::mem::replace(&mut self.newest, Vec::with_capacity(CHUNK)));
        }
        self.newest.push(ticket);
    }

    #[inline]
    fn pop_ticket(&mut self) -> Option<Ticket> {
        self.front().and_then(|_| self.oldest.pop_front())
    }

    #[inline]
    pub(super) fn push(&mut self, usage: &Usage) {
        (self.len, self.weight) = (self.len + 1, self.weight + u64::from(usage.weight));
        self.push_ticket(usage.ticket);
    }

    #[inline]
    fn count_out(&mut self, usage: &Usage) {
        (self.len, self.weight) = (self.len - 1, self.weight - u64::from(usage.weight));
    }

    /// `None` if the oldest ticket was void.
    pub(super) fn pop<'a, K: AsRef<Usage>>(
        &mut self,
        find: impl Fn(Ticket) -> Option<&'a K>,
    ) -> Option<&'a K> {
        find(self.pop_ticket()?).inspect(|key| self.count_out(key.as_ref()))
    }

    pub(super) fn forget<K>(&mut self, removed: &Usage, find: impl Fn(Ticket) -> Option<K>) {
        self.count_out(removed);
        let tickets = self.oldest.len() + self.middle.len() * CHUNK + self.newest.len();
        if tickets > 2 * self.len + CHUNK {
            for _ in 0..TURNS_PER_REMOVAL {
                let valid = self.pop_ticket().filter(|ticket| find(*ticket).is_some());
                valid.into_iter().for_each(|ticket| self.push_ticket(ticket));
            }
        }
    }
}
