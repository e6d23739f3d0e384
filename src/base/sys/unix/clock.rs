//! The clocks, without the checks that make the standard library's slower.

use std::time::Duration;

use rustix::time::{ClockId, Timespec, clock_gettime};

/// The coarse clock moves once per kernel tick, at most 10 ms. This leaves room for late ticks.
pub(crate) const COARSE_CLOCK_LAG_MILLIS: u64 = 50;

#[inline]
pub(crate) fn wall_time() -> Duration {
    since_start(clock_gettime(ClockId::Realtime))
}

#[inline]
fn since_start(time: Timespec) -> Duration {
    Duration::new(time.tv_sec.max(0) as u64, (time.tv_nsec as u32).min(999_999_999))
}

#[inline]
pub(crate) fn coarse_wall_time() -> Duration {
    #[cfg(target_os = "linux")]
    let time = clock_gettime(ClockId::RealtimeCoarse);
    #[cfg(not(target_os = "linux"))]
    let time = clock_gettime(ClockId::Realtime);
    since_start(time)
}

/// Time since some fixed moment. It never steps, and may stand still while the machine sleeps.
#[inline]
pub(crate) fn coarse_steady_millis() -> u64 {
    #[cfg(target_os = "linux")]
    let time = clock_gettime(ClockId::MonotonicCoarse);
    #[cfg(not(target_os = "linux"))]
    let time = clock_gettime(ClockId::Monotonic);
    time.tv_sec.max(0) as u64 * 1000 + time.tv_nsec as u64 / 1_000_000
}
