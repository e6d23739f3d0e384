//! Notices what no write tells of: a wiped directory, a lost link, a clock set back, and a fork.

use std::sync::atomic::Ordering::{Acquire, Release, SeqCst};
use std::time::Duration;

use super::l1::{L1, LINK_DOWN, OUTAGE, TABLES_LOST};
use crate::Result;
use crate::base::clock::{Clock, Timestamp};
use crate::base::process::lock;
use crate::base::sys;
use crate::cache::stats::EventKind;
use crate::parts::change_log::Change;

/// How often a cache that is in use checks on its directory and the clock.
const UPKEEP_MILLIS: u64 = 250;

/// In place of the time of the last upkeep. Both make one due, and a request outlasts one that
/// began before it.
const REQUESTED: u64 = 0;
const UNDER_WAY: u64 = 1;

/// Wall time that falls this far behind elapsed time was stepped back.
const CLOCK_STEP: Duration = Duration::from_secs(1);

impl<V: Clone + Send + Sync> L1<V> {
    /// `silence` is how long messages may have been missed already.
    pub(crate) fn lose_link(&self, silence: Duration) {
        if self.disconnection.load(SeqCst) & LINK_DOWN != 0 {
            return;
        }
        log::warn!(
            "cache {:?}: cannot hear of other processes' writes; while the store is unreachable \
             too, memory serves a value only for outage_ttl, which is {:?}",
            self.observer.cache,
            self.outage_ttl
        );
        if self.outage_ttl.is_zero() {
            return self.disconnect(LINK_DOWN);
        }
        self.heard_until.store(self.clock.now().earlier_by(silence).0, SeqCst);
        self.disconnection.fetch_or(LINK_DOWN, SeqCst);
        self.generation.fetch_or(OUTAGE, SeqCst);
    }

    pub(crate) fn regain_link(&self) {
        self.reconnect(LINK_DOWN);
        // Last, since this also outdates the copies that were made up to now.
        self.generation.fetch_and(!OUTAGE, SeqCst);
    }

    fn disconnect(&self, reason: u8) {
        if self.disconnection.fetch_or(reason, SeqCst) & reason == 0 {
            self.drop_all();
        }
    }

    fn reconnect(&self, reason: u8) {
        if self.disconnection.load(SeqCst) & reason != 0 {
            // First, so that no copy from the disconnection is taken for fresh once it has ended.
            self.drop_all();
            self.disconnection.fetch_and(!reason, SeqCst);
        }
    }

    #[inline]
    pub(crate) fn needs_upkeep(&self, now: Timestamp) -> bool {
        // The subtraction wraps, so a clock that went back asks for upkeep too.
        now.0.wrapping_sub(self.upkept_at.load(Acquire)) >= UPKEEP_MILLIS
            || self.upkept_forks.load(Acquire) != sys::forks()
    }

    pub(super) fn request_upkeep(&self) {
        self.upkept_at.store(REQUESTED, SeqCst);
    }

    /// No copy is served until this is done. `more` is the upkeep of the cache's other parts.
    pub(crate) fn upkeep(&self, more: impl FnOnce() -> Result<()>) {
        if !self.needs_upkeep(self.clock.at_latest()) {
            return;
        }
        let mut reading = lock(&self.clock_reading);
        let started = self.clock.at_latest();
        // Another thread may have done it while this one waited.
        if !self.needs_upkeep(started) {
            return;
        }
        self.upkept_at.store(UNDER_WAY, SeqCst);
        // Elapsed time is read on both sides, so that a pause in here cannot look like a step.
        let expected = reading.0 + self.clock.elapsed().saturating_sub(reading.1);
        *reading = (self.clock.now(), self.clock.elapsed());
        if reading.0 + CLOCK_STEP < expected {
            log::warn!("cache {:?}: the clock was set back; dropping memory", self.observer.cache);
            self.apply(Change::All);
        }
        match self.observer.tolerate(self.rejoin()) {
            Some(()) => self.reconnect(TABLES_LOST),
            None => self.disconnect(TABLES_LOST),
        }
        if self.upkept_forks.load(Acquire) != sys::forks() {
            self.in_flight.end_all_loads();
            self.observer.resume_after_fork();
        }
        if let Err(error) = more() {
            self.observer.swallow(EventKind::BackplaneError, &error);
        }
        self.observer.export_hits();
        self.upkept_forks.store(sys::forks(), Release);
        // A test clock may stand still, so with one, every read does upkeep.
        if matches!(self.clock, Clock::System) {
            self.upkept_at.compare_exchange(UNDER_WAY, started.0, SeqCst, SeqCst).ok();
        }
    }
}
