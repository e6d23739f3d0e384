//! The right to work on some keys alone: their permits in this process, and their leases in the store.

use super::{Engine, Value};
use crate::base::wait::Deadline;
use crate::cache::memory::change_log::WRITE_POLL;
use crate::cache::memory::in_flight::KeyWatch;
use crate::parts::backend::{Backend, IfHeld, Leases};

/// Dropping it lets one waiter in.
pub(crate) struct Claim {
    /// `None` if the store failed.
    pub(crate) leases: Option<Box<dyn Leases>>,
    /// Empty for a caller that ran out of patience, and loads alongside the rival. They are
    /// dropped after the leases, so that the threads which they wake find the leases free.
    pub(crate) permits: Vec<KeyWatch>,
}

/// Who has claimed a key that a caller wants.
pub(crate) enum Rival {
    InProcess(KeyWatch),
    /// This caller keeps its permits while it waits, so that its process sends only one waiter.
    AtStore(Box<dyn Leases>, Vec<KeyWatch>),
}

/// The outcome of trying to claim keys.
pub(crate) type Attempt = Result<Claim, Rival>;

impl Claim {
    pub(super) fn unless_contended(
        leases: Option<Box<dyn Leases>>,
        permits: Vec<KeyWatch>,
    ) -> Attempt {
        match leases {
            Some(leases) if leases.is_contended() => Err(Rival::AtStore(leases, permits)),
            leases => Ok(Self { leases, permits }),
        }
    }
}

impl<V: Value> Engine<V> {
    /// If the store fails, the claim has no leases, and keeps out only this process's threads.
    pub(super) fn claim(&self, keys: &[&str]) -> Attempt {
        let permits = self.l1.permits(keys).map_err(Rival::InProcess)?;
        Claim::unless_contended(
            self.observer().tolerate(self.l2.claim(keys, IfHeld::Stop)),
            permits,
        )
    }

    /// It may return early. A watch tells the next read when the awaited load began.
    pub(super) fn wait_for(&self, rival: Rival, deadline: Deadline) -> Option<KeyWatch> {
        match rival {
            Rival::InProcess(watch) => {
                self.l1.await_load(&watch, deadline);
                Some(watch)
            }
            Rival::AtStore(leases, _permits) => {
                if self.observer().tolerate(leases.wait(deadline)).is_none() {
                    deadline.sleep(WRITE_POLL);
                }
                None
            }
        }
    }
}
