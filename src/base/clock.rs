//! Wall time for stored entries, which every process can compare.

use std::ops::{Add, Sub};
use std::sync::{Arc, LazyLock, Mutex};
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use crate::base::process::lock;
use crate::base::sys;

/// Milliseconds since the Unix epoch. Arithmetic saturates, so no `Duration` can overflow it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Timestamp(pub(crate) u64);

impl Timestamp {
    pub(crate) const ZERO: Self = Self(0);
    pub(crate) const NEVER: Self = Self(u64::MAX);
    /// The end of the year 9999, the last time that .NET can represent.
    pub(crate) const LATEST: Self = Self(253_402_300_799_999);

    /// `None` if this is later than a calendar can say.
    pub(crate) fn to_system_time(self) -> Option<SystemTime> {
        (self <= Self::LATEST).then(|| UNIX_EPOCH + Duration::from_millis(self.0))
    }

    pub(crate) fn earlier_by(self, duration: Duration) -> Self {
        Self(self.0.saturating_sub(millis(duration)))
    }
}

/// Whole milliseconds, rounded down.
#[inline]
pub(crate) fn millis(duration: Duration) -> u64 {
    u64::try_from(duration.as_millis()).unwrap_or(u64::MAX)
}

impl From<SystemTime> for Timestamp {
    fn from(time: SystemTime) -> Self {
        Self(millis(time.duration_since(UNIX_EPOCH).unwrap_or_default()))
    }
}

impl Add<Duration> for Timestamp {
    type Output = Self;

    #[inline]
    fn add(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(millis(duration)))
    }
}

impl Sub for Timestamp {
    type Output = Duration;

    #[inline]
    fn sub(self, earlier: Self) -> Duration {
        Duration::from_millis(self.0.saturating_sub(earlier.0))
    }
}

/// A reading of the system's coarse wall clock, as the time since the Unix epoch.
#[derive(Clone, Copy)]
pub(crate) struct Tick(pub(crate) Duration);

impl Tick {
    #[inline]
    pub(crate) fn now() -> Self {
        Self(sys::coarse_wall_time())
    }

    #[inline]
    pub(crate) fn millis(self) -> u64 {
        self.0.as_millis() as u64
    }

    #[inline]
    pub(crate) fn nanos(self) -> u64 {
        self.0.as_nanos() as u64
    }

    /// No earlier than the precise time of the reading.
    #[inline]
    pub(crate) fn at_latest(self) -> Timestamp {
        Timestamp(self.millis() + sys::COARSE_CLOCK_LAG_MILLIS)
    }
}

/// A clock that moves only when told to, for testing expiry without sleeping.
///
/// It governs lifetimes. Waits for locks, loaders and servers still take real time. Clones share
/// one time.
///
/// ```
/// use hostcache::{Cache, TestClock};
/// use std::time::Duration;
///
/// let clock = TestClock::new();
/// let cache = Cache::builder("prices").ttl(Duration::from_secs(60)).clock(&clock).build()?;
/// cache.set("tea", 3)?;
/// clock.advance(Duration::from_secs(60));
/// assert_eq!(cache.get("tea")?, None);
/// # Ok::<(), hostcache::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct TestClock(Arc<Mutex<Reading>>);

#[derive(Debug)]
struct Reading {
    wall: Duration,
    elapsed: Duration,
}

impl TestClock {
    /// Starts at the present time.
    pub fn new() -> Self {
        let wall = Clock::System.now() - Timestamp::ZERO;
        Self(Arc::new(Mutex::new(Reading { wall, elapsed: Duration::ZERO })))
    }

    /// The clock's wall time.
    pub fn now(&self) -> SystemTime {
        UNIX_EPOCH + lock(&self.0).wall.min(Timestamp::LATEST - Timestamp::ZERO)
    }

    /// Lets time pass.
    pub fn advance(&self, duration: Duration) {
        let mut reading = lock(&self.0);
        reading.wall = reading.wall.saturating_add(duration);
        reading.elapsed = reading.elapsed.saturating_add(duration);
    }

    /// Steps wall time forwards or backwards while no time passes, as an administrator might.
    pub fn set(&self, time: SystemTime) {
        lock(&self.0).wall = time.duration_since(UNIX_EPOCH).unwrap_or_default();
    }
}

impl Default for TestClock {
    fn default() -> Self {
        Self::new()
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) enum Clock {
    #[default]
    System,
    Test(TestClock),
}

impl Clock {
    #[inline]
    pub(crate) fn now(&self) -> Timestamp {
        match self {
            Self::System => Timestamp(millis(sys::wall_time())),
            Self::Test(clock) => clock.now().into(),
        }
    }

    /// A time that is no earlier than [`now`](Self::now), close to it, and cheaper to read.
    #[inline]
    pub(crate) fn at_latest(&self) -> Timestamp {
        match self {
            Self::System => Tick::now().at_latest(),
            Self::Test(_) => self.now(),
        }
    }

    /// Time that has passed since some fixed moment. It never steps.
    pub(crate) fn elapsed(&self) -> Duration {
        static START: LazyLock<Instant> = LazyLock::new(Instant::now);
        match self {
            Self::System => START.elapsed(),
            Self::Test(clock) => lock(&clock.0).elapsed,
        }
    }
}
