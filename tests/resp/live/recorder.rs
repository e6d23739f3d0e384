//! An [`Executor`] that notes what a store sends through a real client.

use std::sync::{Arc, Mutex};

use hostcache::{Client, Command, Executor, Reply, Result};

use crate::support::eventually;

/// The commands of one round trip, each as its words.
pub type Trip = Vec<Vec<String>>;

type Interlude = (&'static str, Box<dyn FnOnce() + Send>);

#[derive(Clone)]
pub struct Recorder {
    client: Client,
    trips: Arc<Mutex<Vec<Trip>>>,
    interlude: Arc<Mutex<Option<Interlude>>>,
}

impl Recorder {
    pub fn new(client: &Client) -> Self {
        Self { client: client.clone(), trips: Arc::default(), interlude: Arc::default() }
    }

    /// The round trips since the last call.
    pub fn take(&self) -> Vec<Trip> {
        std::mem::take(&mut self.trips.lock().unwrap())
    }

    /// The names of the commands since the last [`take`](Self::take).
    pub fn names(&self) -> String {
        let trips = self.trips.lock().unwrap();
        trips.iter().flatten().map(|words| &*words[0]).collect::<Vec<_>>().join(" ")
    }

    #[track_caller]
    pub fn await_waiters(&self, count: usize) {
        eventually("the callers wait", || self.names().matches("XREAD").count() >= count);
    }

    /// Runs `action` once, just before the next command of this name is sent.
    pub fn before(&self, name: &'static str, action: impl FnOnce() + Send + 'static) {
        *self.interlude.lock().unwrap() = Some((name, Box::new(action)));
    }
}

impl Executor for Recorder {
    fn execute(&self, commands: &[Command<'_>]) -> Result<Vec<Reply>> {
        let words = |command: &Command<'_>| {
            command.arguments().map(|word| String::from_utf8_lossy(word).into_owned()).collect()
        };
        let trip: Trip = commands.iter().map(words).collect();
        let due = self.interlude.lock().unwrap().take_if(|(name, _)| trip[0][0] == *name);
        due.into_iter().for_each(|(_, action)| action());
        self.trips.lock().unwrap().push(trip);
        self.client.execute(commands)
    }
}
