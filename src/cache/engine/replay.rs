//! The thread that pays what the backlog holds. It runs only while there is something to pay.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Weak;
use std::time::Duration;

use super::{Engine, Value};
use crate::base::process::spawn;
use crate::cache::stats::EventKind;
use crate::cache::store::backlog::{Backlog, Pending};
use crate::parts::backend::{Address, Backend};
use crate::{Action, ErrorKind};

const RETRY_INTERVAL: Duration = Duration::from_millis(100);

enum Pass {
    NothingToDo,
    Paid,
    Failed,
}

/// Makes sure that a thread is at work, if there are debts.
pub(crate) fn work_off<V: Value>(backlog: &Backlog, engine: &Weak<Engine<V>>) {
    backlog.ensure_retry_thread(|| {
        let engine = engine.clone();
        let work = move || loop {
            // The user's store may panic, and no other thread would take this one's place.
            let pass = catch_unwind(AssertUnwindSafe(|| engine.upgrade().map(|it| it.replay())));
            match pass.unwrap_or(Some(Pass::Failed)) {
                None | Some(Pass::NothingToDo) => return,
                Some(Pass::Paid) => {}
                Some(Pass::Failed) => std::thread::sleep(RETRY_INTERVAL),
            }
        };
        spawn("replay", work).inspect_err(|error| log::warn!("{error}")).is_ok()
    });
}

impl<V: Value> Engine<V> {
    fn replay(&self) -> Pass {
        let queue = self.store.backlog.collect();
        // Even a failed removal drops copies, so it is tried only if the store answers.
        let probe = || self.store.read(&[Address::Removals]);
        self.remove_outdated(&queue);
        for (owned, pending) in
            queue.iter().filter(|it| self.store.backlog.pending_for(&it.0).is_some())
        {
            let (target, began) = (owned.target(), self.store.backlog.now());
            let is_ready =
                if *pending == Pending::Publication { Ok(()) } else { probe().map(drop) };
            // A later write may have paid it meanwhile, whose value the removal would destroy.
            let Some(pending) = &self.store.backlog.pending_for(owned) else { continue };
            let paid = is_ready.and_then(|()| match pending {
                Pending::Both => self.apply(target, Action::Remove),
                Pending::Removal => self.change(target, Action::Remove),
                Pending::Expiry => self.change(target, Action::Expire),
                Pending::Publication => self.publish(target, Action::Remove),
            });
            match paid {
                // The store can never have held a key that it refuses.
                Err(error) if error.kind() != ErrorKind::InvalidInput => {
                    log::debug!(
                        "cache {:?}: cannot replay an invalidation: {error}",
                        self.observer().cache
                    );
                    self.store.backlog.postpone(owned);
                    return Pass::Failed;
                }
                _ => self.store.backlog.settle(target, *pending, began),
            }
            self.observer().record(EventKind::InvalidationReplayed, target.name(), None);
        }
        if queue.is_empty() { Pass::NothingToDo } else { Pass::Paid }
    }
}
