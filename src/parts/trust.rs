//! Until when a member of a strict cache may serve from memory.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use crate::base::clock::{Timestamp, millis};
use crate::base::sys;

/// Trust lasts this part of a lease less than the lease, for clocks that run at different rates.
const MARGIN_SHARE: u32 = 10;

/// A moment by two clocks. The wall clock can be set back, and the steady one stops while the
/// machine sleeps, so trust ends as soon as either says so.
#[derive(Clone, Copy)]
pub(crate) struct Moment {
    wall: u64,
    steady: u64,
}

impl Moment {
    /// The coarse clocks lag, which only ends trust sooner.
    pub(crate) fn now() -> Self {
        Self { wall: sys::coarse_wall_millis(), steady: sys::coarse_steady_millis() }
    }

    /// `wall` is the system's time, or a little later.
    #[inline]
    pub(crate) fn is_ahead(self, wall: Timestamp) -> bool {
        wall.0 < self.wall
            && sys::coarse_steady_millis() + sys::COARSE_CLOCK_LAG_MILLIS < self.steady
    }
}

#[derive(Default)]
pub(crate) struct Trust {
    wall: AtomicU64,
    steady: AtomicU64,
}

impl Trust {
    /// Read this before a copy is looked up. Afterwards, it could vouch for an entry that was
    /// outdated in between.
    #[inline]
    pub(crate) fn end(&self) -> Moment {
        Moment { wall: self.wall.load(SeqCst), steady: self.steady.load(SeqCst) }
    }

    /// Call this only once every write that the renewal brought has been applied. `asked` is from
    /// before the renewal was sent, so that trust ends before the server ends the lease.
    pub(crate) fn extend(&self, asked: Moment, lease: Duration) {
        let term = millis(lease - lease / MARGIN_SHARE);
        self.wall.store(asked.wall + term, SeqCst);
        self.steady.store(asked.steady + term, SeqCst);
    }

    pub(crate) fn revoke(&self) {
        self.wall.store(0, SeqCst);
    }
}
