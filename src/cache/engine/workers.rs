//! A bounded set of threads for loads that outlast their caller. They run only while there is work.

use std::collections::{HashSet, VecDeque};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Condvar, Mutex};

use crate::base::process::{lock, spawn};
use crate::base::wait::Deadline;
use crate::{Error, ErrorKind, Result};

const MAX_QUEUED: usize = 1024;

pub(crate) type Job = Box<dyn FnOnce(Reservation) + Send>;

pub(crate) struct Workers {
    max_threads: usize,
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    queue: VecDeque<(Job, Reservation)>,
    threads: usize,
    reserved: HashSet<String>,
}

/// Keeps other callers from starting a job for a key, until this one has the key's permit.
pub(crate) struct Reservation {
    workers: Arc<Workers>,
    pub(crate) key: String,
}

impl Drop for Reservation {
    fn drop(&mut self) {
        lock(&self.workers.state).reserved.remove(&self.key);
        self.workers.changed.notify_all();
    }
}

impl Workers {
    pub(crate) fn new(max_threads: usize) -> Self {
        Self { max_threads, state: Mutex::default(), changed: Condvar::new() }
    }

    /// `None` if a job for `key` is on its way already.
    pub(crate) fn reserve(self: &Arc<Self>, key: &str) -> Option<Reservation> {
        let is_free = lock(&self.state).reserved.insert(key.to_owned());
        is_free.then(|| Reservation { workers: self.clone(), key: key.to_owned() })
    }

    pub(crate) fn await_reservation(&self, key: &str, deadline: Deadline) {
        drop(
            deadline
                .wait_while(&self.changed, lock(&self.state), |state| state.reserved.contains(key)),
        );
    }

    /// Says whether all jobs have ended.
    pub(crate) fn await_idle(&self, deadline: Deadline) -> bool {
        deadline.wait_while(&self.changed, lock(&self.state), |state| state.threads > 0).threads
            == 0
    }

    fn work(&self) {
        loop {
            let mut state = lock(&self.state);
            let Some((job, reservation)) = state.queue.pop_front() else {
                state.threads -= 1;
                return self.changed.notify_all();
            };
            drop(state);
            // Jobs catch their loader's panic. This is for a codec's or a weigher's.
            catch_unwind(AssertUnwindSafe(|| job(reservation))).ok();
        }
    }
}

impl Reservation {
    pub(crate) fn submit(self, job: Job) -> Result<()> {
        let workers = self.workers.clone();
        // Declared after `self`, so it is unlocked before a refused reservation is dropped.
        let mut state = lock(&workers.state);
        if state.queue.len() >= MAX_QUEUED {
            return Err(Error::new(
                ErrorKind::Unavailable,
                format!("{MAX_QUEUED} loads are waiting for a background thread"),
            ));
        }
        if state.threads < workers.max_threads {
            let worker = workers.clone();
            match spawn("load", move || worker.work()) {
                Ok(()) => state.threads += 1,
                Err(error) if state.threads == 0 => return Err(error),
                Err(_) => {}
            }
        }
        state.queue.push_back((job, self));
        Ok(())
    }
}
