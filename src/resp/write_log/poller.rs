//! The one thread that reads the write logs of all a client's caches, in one round trip a server.

use std::collections::HashMap;
use std::sync::{Arc, Condvar, Mutex, Weak};
use std::time::Duration;

use super::reader::{POLL_INTERVAL, Reading};
use crate::base::process::{lock, spawn};
use crate::base::wait::Deadline;
use crate::{Client, Command, Result};

pub(super) struct Poller {
    client: Client,
    state: Mutex<State>,
    woken: Condvar,
}

#[derive(Default)]
struct State {
    readings: Vec<Weak<Reading>>,
    has_thread: bool,
    is_woken: bool,
}

impl Poller {
    pub(super) fn of(client: &Client) -> Arc<Self> {
        let make =
            || Self { client: client.clone(), state: Mutex::default(), woken: Condvar::new() };
        client.service(Duration::ZERO, make)
    }

    /// The thread ends with the last reading.
    pub(super) fn add(self: &Arc<Self>, reading: &Arc<Reading>) -> Result<()> {
        let mut state = lock(&self.state);
        if !state.has_thread {
            let poller = self.clone();
            spawn("log", move || poller.run())?;
            state.has_thread = true;
        }
        state.readings.push(Arc::downgrade(reading));
        Ok(())
    }

    pub(super) fn wake(&self) {
        lock(&self.state).is_woken = true;
        self.woken.notify_one();
    }

    fn run(&self) {
        loop {
            let mut state = lock(&self.state);
            state.readings.retain(|reading| reading.strong_count() > 0);
            (state.has_thread, state.is_woken) = (!state.readings.is_empty(), false);
            if !state.has_thread {
                return;
            }
            let readings: Vec<_> = state.readings.iter().filter_map(Weak::upgrade).collect();
            drop(state);
            let next = self.poll(&readings);
            drop(readings);
            drop(next.wait_while(&self.woken, lock(&self.state), |state| !state.is_woken));
        }
    }

    /// Returns when the next is due.
    fn poll(&self, readings: &[Arc<Reading>]) -> Deadline {
        // Apart, so that one server's failure is not the failure of all.
        let mut by_node = HashMap::<_, Vec<_>>::new();
        for reading in readings.iter().filter(|reading| reading.is_due()) {
            by_node.entry(self.client.node_of(&reading.log.stream)).or_default().push(reading);
        }
        for readings in by_node.into_values() {
            let fetches: Vec<_> =
                readings.iter().filter_map(|reading| reading.begin_fetch()).collect();
            let commands: Vec<_> = fetches.iter().map(|fetch| fetch.command()).collect();
            let replies = self.client.as_executor().run_all(&commands);
            let accepted = |(place, command): (usize, &Command<'_>)| {
                replies
                    .as_ref()
                    .map_err(Clone::clone)
                    .and_then(|it| command.accepted(it[place].clone()))
            };
            let replies: Vec<_> = commands.iter().enumerate().map(accepted).collect();
            fetches.into_iter().zip(replies).for_each(|(fetch, reply)| drop(fetch.end(reply)));
        }
        readings
            .iter()
            .map(|reading| reading.next_due())
            .fold(Deadline::after(POLL_INTERVAL), Ord::min)
    }
}
