//! Fork detection and the coarse clock.

use std::sync::Once;
use std::sync::atomic::{AtomicU64, Ordering};

use rustix::time::{ClockId, clock_gettime};

static FORKS: AtomicU64 = AtomicU64::new(0);

/// Makes [`forks`] count from now on.
pub(crate) fn count_forks() {
    extern "C" fn in_child() {
        FORKS.fetch_add(1, Ordering::Relaxed);
    }
    static REGISTER: Once = Once::new();
    REGISTER.call_once(|| {
        // SAFETY: the handler only adds to an atomic, which is allowed in a forked child.
        unsafe { libc::pthread_atfork(None, None, Some(in_child)) };
    });
}

/// A number that is higher in a forked child than in its parent. Unlike the process id, it takes
/// no system call.
#[inline]
pub(crate) fn forks() -> u64 {
    FORKS.load(Ordering::Relaxed)
}

/// The coarse clock moves once per kernel tick, at most 10 ms. This leaves room for late ticks.
pub(crate) const COARSE_CLOCK_LAG_MILLIS: u64 = 50;

#[inline]
pub(crate) fn coarse_wall_millis() -> u64 {
    #[cfg(target_os = "linux")]
    let time = clock_gettime(ClockId::RealtimeCoarse);
    #[cfg(not(target_os = "linux"))]
    let time = clock_gettime(ClockId::Realtime);
    time.tv_sec.max(0) as u64 * 1000 + time.tv_nsec as u64 / 1_000_000
}
