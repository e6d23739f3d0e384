//! Leaves a failing store or backplane alone, so that it costs one time-out and not one per call.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use crate::base::clock::Clock;
use crate::base::process::lock;
use crate::base::wait::Deadline;
use crate::cache::stats::{EventKind, Observer, Refusal};
use crate::{Error, ErrorKind, Result};

pub(crate) struct Breaker {
    /// What it guards, for messages.
    part: &'static str,
    /// Zero turns it off.
    pause: Duration,
    clock: Clock,
    observer: Arc<Observer>,
    open: Mutex<Option<Open>>,
}

struct Open {
    cause: Error,
    /// The pause ends by the cache's clock or in real time, so that a test clock which stands
    /// still does not make an outage last for ever.
    until: (Duration, Deadline),
}

impl Breaker {
    pub(crate) fn new(
        part: &'static str,
        pause: Duration,
        clock: Clock,
        observer: Arc<Observer>,
    ) -> Self {
        Self { part, pause, clock, observer, open: Mutex::new(None) }
    }

    /// Runs `call` unless the breaker is open. After each pause, one caller is let through to try.
    pub(crate) fn call<T>(&self, call: impl FnOnce() -> Result<T>) -> Result<T> {
        if let Some(open) = &mut *lock(&self.open) {
            if self.clock.elapsed() < open.until.0 && !open.until.1.has_passed() {
                let message = format!(
                    "the {} is skipped for now, after this failure: {}",
                    self.part,
                    open.cause.clone().not_applied()
                );
                return Err(Error::new(ErrorKind::Unavailable, message).caused_by(Refusal));
            }
            open.until = self.end_of_pause();
        }
        let result = call();
        self.note(result.as_ref().err());
        result
    }

    /// Learns from the outcome of a call. An error that the other side sent shows that it is up.
    pub(crate) fn note(&self, error: Option<&Error>) {
        let is_outage = |error: &&Error| {
            matches!(
                error.kind(),
                ErrorKind::Timeout
                    | ErrorKind::Unavailable
                    | ErrorKind::Protocol
                    | ErrorKind::Other
            )
        };
        let Some(cause) = error.filter(is_outage).filter(|_| !self.pause.is_zero()) else {
            return self.close();
        };
        let was_open = lock(&self.open)
            .replace(Open { cause: cause.clone(), until: self.end_of_pause() })
            .is_some();
        if !was_open {
            log::warn!(
                "cache {:?}: skipping the {} until it recovers: {cause}",
                self.observer.cache,
                self.part
            );
            self.observer.record(EventKind::BreakerOpened, None, Some(cause));
        }
    }

    pub(crate) fn is_open(&self) -> bool {
        lock(&self.open).is_some()
    }

    pub(crate) fn close(&self) {
        if lock(&self.open).take().is_some() {
            log::info!("cache {:?}: the {} is back", self.observer.cache, self.part);
        }
    }

    fn end_of_pause(&self) -> (Duration, Deadline) {
        (self.clock.elapsed().saturating_add(self.pause), Deadline::after(self.pause))
    }
}
