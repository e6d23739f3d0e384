//! Deadlines and backoff. Waits always take real, monotonic time.

use std::sync::{Condvar, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use crate::base::process::random;

/// Longer waits are cut to this, which no platform's timer overflows on.
const LONGEST_WAIT: Duration = Duration::from_secs(30 * 365 * 24 * 3600);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Deadline(Instant);

impl Deadline {
    pub(crate) fn after(timeout: Duration) -> Self {
        Self::counted_from(Instant::now(), timeout)
    }

    pub(crate) fn counted_from(start: Instant, timeout: Duration) -> Self {
        Self(start + timeout.min(LONGEST_WAIT))
    }

    pub(crate) fn remaining(self) -> Duration {
        self.0.saturating_duration_since(Instant::now())
    }

    pub(crate) fn has_passed(self) -> bool {
        self.remaining().is_zero()
    }

    /// Sleeps for `pause`, or until the deadline if that is sooner.
    pub(crate) fn sleep(self, pause: Duration) {
        std::thread::sleep(pause.min(self.remaining()));
    }

    /// Waits on `condvar` until `blocked` is false or the deadline passes.
    pub(crate) fn wait_while<'a, T>(
        self,
        condvar: &Condvar,
        guard: MutexGuard<'a, T>,
        blocked: impl FnMut(&mut T) -> bool,
    ) -> MutexGuard<'a, T> {
        let woken = condvar.wait_timeout_while(guard, self.remaining(), blocked);
        woken.unwrap_or_else(PoisonError::into_inner).0
    }
}

/// Pauses that double up to a cap, each shortened at random so that waiters drift apart.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Backoff {
    next: Duration,
    cap: Duration,
}

impl Backoff {
    pub(crate) const fn new(start: Duration, cap: Duration) -> Self {
        Self { next: start, cap }
    }

    pub(crate) fn pause(&mut self) -> Duration {
        let half = self.next / 2;
        self.next = self.next.saturating_mul(2).min(self.cap);
        half + jitter(half)
    }
}

/// A uniformly random duration below `limit`.
#[inline]
pub(crate) fn jitter(limit: Duration) -> Duration {
    match limit.min(LONGEST_WAIT).as_nanos() as u64 {
        0 => Duration::ZERO,
        nanos => Duration::from_nanos(random() % nanos),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pauses_double_up_to_the_cap_and_vary() {
        let ms = Duration::from_millis;
        let mut backoff = Backoff::new(ms(2), ms(16));
        let pauses: Vec<_> = (0..8).map(|_| backoff.pause()).collect();
        for (pause, ceiling) in pauses.iter().zip([2, 4, 8, 16, 16, 16, 16, 16]) {
            assert!((ms(ceiling) / 2..ms(ceiling)).contains(pause), "{pause:?} for {ceiling} ms");
        }
        assert!(pauses[3..].iter().any(|pause| *pause != pauses[3]));
    }

    #[test]
    fn extreme_durations_do_not_overflow() {
        assert!(!Deadline::after(Duration::MAX).has_passed());
        let mut backoff = Backoff::new(Duration::MAX, Duration::MAX);
        assert!(backoff.pause() > LONGEST_WAIT && backoff.pause() > LONGEST_WAIT);
    }
}
