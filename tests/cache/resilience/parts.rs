//! A store and a backplane that count their calls, and fail on request.

use std::collections::HashSet;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use hostcache::{
    Action, Backplane, Cache, CacheBuilder, Error, Expiry, FileBackplane, Notifier, Result, Store,
    Subscription, TestClock,
};

use crate::support::setups::NAME;
use crate::support::{MemoryStore, Sandbox};

#[derive(Clone, Default)]
pub struct Switch {
    is_down: Arc<AtomicBool>,
    is_to_panic: Arc<AtomicBool>,
    calls: Arc<AtomicUsize>,
}

impl Switch {
    pub fn cut(&self) {
        self.is_down.store(true, SeqCst);
    }

    pub fn mend(&self) {
        self.is_down.store(false, SeqCst);
    }

    pub fn panic_once(&self) {
        self.is_to_panic.store(true, SeqCst);
    }

    /// How many calls came since this was last asked.
    pub fn take_calls(&self) -> usize {
        self.calls.swap(0, SeqCst)
    }

    /// Returns once `count` more calls have come.
    pub fn await_calls(&self, count: usize) {
        self.take_calls();
        crate::support::eventually("the calls come", || self.calls.load(SeqCst) >= count);
    }

    fn pass(&self) -> Result<()> {
        let is_down = self.is_down.load(SeqCst);
        self.calls.fetch_add(1, SeqCst);
        assert!(!self.is_to_panic.swap(false, SeqCst), "the test asked for this panic");
        if is_down { Err(Error::other("the line is cut")) } else { Ok(()) }
    }
}

#[derive(Clone)]
pub struct FlakyStore {
    pub entries: MemoryStore,
    pub switch: Switch,
    written: Arc<Mutex<HashSet<String>>>,
}

impl FlakyStore {
    pub fn new(clock: &TestClock) -> Self {
        let entries = MemoryStore::with_clock(clock);
        Self { entries, switch: Switch::default(), written: Arc::default() }
    }

    /// The names of all that it holds now.
    pub fn names(&self) -> Vec<String> {
        let written = self.written.lock().unwrap();
        written.iter().filter(|name| self.entries.get(name).unwrap().is_some()).cloned().collect()
    }
}

impl Store for FlakyStore {
    fn get(&self, key: &str) -> Result<Option<Vec<u8>>> {
        self.switch.pass().and_then(|()| self.entries.get(key))
    }

    fn set(&self, key: &str, value: &[u8], expiry: Expiry) -> Result<()> {
        self.switch.pass()?;
        self.written.lock().unwrap().insert(key.to_owned());
        self.entries.set(key, value, expiry)
    }

    fn remove(&self, key: &str) -> Result<()> {
        self.switch.pass().and_then(|()| self.entries.remove(key))
    }
}

/// Publishes through a directory. It hears only what a test gives to its notifier.
#[derive(Clone)]
pub struct FlakyBackplane {
    files: Arc<FileBackplane>,
    pub switch: Switch,
    notifier: Arc<Mutex<Option<Notifier>>>,
}

impl FlakyBackplane {
    pub fn notifier(&self) -> Notifier {
        self.notifier.lock().unwrap().clone().unwrap()
    }
}

impl Backplane for FlakyBackplane {
    fn publish(&self, action: Action, key: &str) -> Result<()> {
        self.switch.pass().and_then(|()| self.files.publish(action, key))
    }

    fn subscribe(&self) -> Result<Subscription> {
        let slot = self.notifier.clone();
        Subscription::new(move |notifier| Ok(slot.lock().unwrap().replace(notifier)))
    }
}

/// One store, which some caches reach through its switch and others directly.
pub struct Rig {
    pub clock: TestClock,
    pub store: FlakyStore,
    sandbox: Sandbox,
}

impl Rig {
    pub fn new() -> Self {
        let clock = TestClock::new();
        Self { store: FlakyStore::new(&clock), clock, sandbox: Sandbox::new() }
    }

    pub fn flaky(&self) -> CacheBuilder<String> {
        Cache::builder(NAME).clock(&self.clock).store(self.store.clone())
    }

    pub fn sound(&self) -> CacheBuilder<String> {
        Cache::builder(NAME).clock(&self.clock).store(self.store.entries.clone())
    }

    /// What a cache with nothing in memory reads.
    pub fn stored(&self, key: &str) -> String {
        super::read(&self.sound().build().unwrap(), key)
    }

    pub fn backplane(&self) -> FileBackplane {
        FileBackplane::new(&self.sandbox.directory(), NAME).unwrap()
    }

    pub fn flaky_backplane(&self) -> FlakyBackplane {
        let files = Arc::new(self.backplane());
        FlakyBackplane { files, switch: Switch::default(), notifier: Arc::default() }
    }
}
