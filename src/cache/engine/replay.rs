//! The thread that pays what the backlog holds. It runs only while there is something to pay.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Weak;
use std::time::Duration;

use super::{Engine, Value};
use crate::base::process::spawn;
use crate::cache::stats::EventKind;
use crate::cache::store::backlog::{Backlog, Debt};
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
    backlog.ensure_collector(|| {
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
        let debts = self.store.backlog.collect();
        // Even a failed removal drops copies, so it is tried only if the store answers.
        let probe = || self.store.read(&[Address::Removals]);
        self.remove_outdated(&debts);
        for (subject, debt) in debts.iter().filter(|it| self.store.backlog.owed(&it.0).is_some()) {
            let (target, began) = (subject.target(), self.store.backlog.now());
            let is_ready = if *debt == Debt::Announcement { Ok(()) } else { probe().map(drop) };
            // A later write may have paid it meanwhile, whose value the removal would destroy.
            let Some(debt) = &self.store.backlog.owed(subject) else { continue };
            let paid = is_ready.and_then(|()| match debt {
                Debt::Both => self.apply(target, Action::Remove),
                Debt::Removal => self.change(target, Action::Remove),
                Debt::Expiry => self.change(target, Action::Expire),
                Debt::Announcement => self.announce(target, Action::Remove),
            });
            match paid {
                // The store can never have held a key that it refuses.
                Err(error) if error.kind() != ErrorKind::InvalidInput => {
                    log::debug!(
                        "cache {:?}: cannot replay an invalidation: {error}",
                        self.observer().cache
                    );
                    self.store.backlog.postpone(subject);
                    return Pass::Failed;
                }
                _ => self.store.backlog.settle(target, *debt, began),
            }
            self.observer().record(EventKind::InvalidationReplayed, target.name(), None);
        }
        if debts.is_empty() { Pass::NothingToDo } else { Pass::Paid }
    }
}
