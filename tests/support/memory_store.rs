//! The least that a user's own store has to be, written with public API alone.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use hostcache::{Expiry, Result, Store, TestClock};

/// Clones share their entries.
#[derive(Clone, Debug, Default)]
pub struct MemoryStore {
    entries: Arc<Mutex<HashMap<String, Entry>>>,
    clock: Option<TestClock>,
}

#[derive(Debug)]
struct Entry {
    value: Vec<u8>,
    deadline: Option<SystemTime>,
    window: Option<Duration>,
    last_used: SystemTime,
}

impl Entry {
    fn is_live(&self, now: SystemTime) -> bool {
        let idle_end = self.window.and_then(|window| self.last_used.checked_add(window));
        self.deadline.into_iter().chain(idle_end).all(|end| now < end)
    }
}

impl MemoryStore {
    pub fn new() -> Self {
        Self::default()
    }

    pub fn with_clock(clock: &TestClock) -> Self {
        Self { clock: Some(clock.clone()), ..Self::default() }
    }

    fn now(&self) -> SystemTime {
        self.clock.as_ref().map_or_else(SystemTime::now, TestClock::now)
    }
}

impl Store for MemoryStore {
    fn get(&self, key: &str) -> Result<Option<Vec<u8>>> {
        let mut entries = self.entries.lock().unwrap();
        let now = self.now();
        Ok(entries.get_mut(key).filter(|entry| entry.is_live(now)).map(|entry| {
            entry.last_used = now;
            entry.value.clone()
        }))
    }

    fn set(&self, key: &str, value: &[u8], expiry: Expiry) -> Result<()> {
        let now = self.now();
        let entry = Entry {
            value: value.to_vec(),
            deadline: expiry.deadline(now),
            window: expiry.sliding_window(),
            last_used: now,
        };
        self.entries.lock().unwrap().insert(key.to_owned(), entry);
        Ok(())
    }

    fn remove(&self, key: &str) -> Result<()> {
        self.entries.lock().unwrap().remove(key);
        Ok(())
    }
}
