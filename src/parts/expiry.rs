//! When a stored value ends.

use std::time::{Duration, SystemTime};

use crate::base::clock::{Timestamp, millis};
use crate::{Error, Result};

/// When a value in a [`Store`](crate::Store) expires.
///
/// Times count in whole milliseconds, rounded down. A store refuses a duration under 1 ms, a
/// deadline that is not in the future, and anything past the year 9999.
///
/// ```
/// use hostcache::Expiry;
/// use std::time::Duration;
///
/// // Gone after five idle minutes, and after an hour at the latest.
/// let expiry = Expiry::after(Duration::from_secs(3600)).sliding(Duration::from_secs(300));
/// assert_eq!(expiry.sliding_window(), Some(Duration::from_secs(300)));
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct Expiry {
    relative: Option<Duration>,
    absolute: Option<SystemTime>,
    sliding: Option<Duration>,
}

impl Expiry {
    /// No deadline. The store may still evict the value to make room.
    pub fn never() -> Self {
        Self::default()
    }

    /// A deadline this long after the write.
    pub fn after(lifetime: Duration) -> Self {
        Self { relative: Some(lifetime), ..Self::never() }
    }

    /// A deadline at this time.
    pub fn at(deadline: SystemTime) -> Self {
        Self::never().not_after(deadline)
    }

    /// Adds a deadline. Of two deadlines, the sooner applies.
    pub fn not_after(self, deadline: SystemTime) -> Self {
        Self { absolute: Some(self.absolute.map_or(deadline, |own| own.min(deadline))), ..self }
    }

    /// Also expires the value when nobody has read it for `window`. Reads never carry it past
    /// the deadline.
    pub fn sliding(self, window: Duration) -> Self {
        Self { sliding: Some(window), ..self }
    }

    /// The deadline of a value written at `now`, for use in your own store. `None` if it has none
    /// that a `SystemTime` can hold.
    pub fn deadline(&self, now: SystemTime) -> Option<SystemTime> {
        let relative = self.relative.and_then(|lifetime| now.checked_add(lifetime));
        relative.into_iter().chain(self.absolute).min()
    }

    /// The sliding window, for use in your own store.
    pub fn sliding_window(&self) -> Option<Duration> {
        self.sliding
    }

    /// The expiry that keeps a value from `now` until `end`, which is later.
    pub(crate) fn between(now: Timestamp, end: Timestamp) -> Self {
        // The store reads its own clock a little later, so stay clear of the end of the calendar.
        const FAR: Timestamp = Timestamp(Timestamp::LATEST.0 / 2);
        if end > FAR { Self::never() } else { Self::after(end - now) }
    }

    /// Checks the expiry and fixes it for a write at `now`.
    pub(crate) fn resolve(&self, now: Timestamp) -> Result<Lifetime> {
        let relative = self.relative.map(|d| whole_millis("lifetime", d)).transpose()?;
        let sliding = self.sliding.map(|d| whole_millis("sliding window", d)).transpose()?;
        let deadlines =
            [relative.map(|lifetime| now + lifetime), self.absolute.map(Timestamp::from)];
        for deadline in deadlines.into_iter().flatten() {
            if deadline <= now {
                return Err(Error::invalid("the expiry's deadline is not in the future"));
            }
            if deadline > Timestamp::LATEST {
                return Err(past_the_calendar("deadline"));
            }
        }
        Ok(Lifetime { deadline: deadlines.into_iter().flatten().min(), sliding })
    }
}

fn whole_millis(what: &str, duration: Duration) -> Result<Duration> {
    match millis(duration) {
        0 => Err(Error::invalid(format!("the expiry's {what} is under 1 ms"))),
        count if count > Timestamp::LATEST.0 => Err(past_the_calendar(what)),
        count => Ok(Duration::from_millis(count)),
    }
}

fn past_the_calendar(what: &str) -> Error {
    Error::invalid(format!("the expiry's {what} goes past the year 9999; use Expiry::never()"))
}

/// An [`Expiry`] as it is stored.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Lifetime {
    pub(crate) deadline: Option<Timestamp>,
    pub(crate) sliding: Option<Duration>,
}

impl Lifetime {
    /// Reads the stored form, in which zero means none.
    pub(crate) fn from_millis(deadline: u64, sliding: u64) -> Self {
        Self {
            deadline: (deadline > 0).then_some(Timestamp(deadline)),
            sliding: (sliding > 0).then(|| Duration::from_millis(sliding)),
        }
    }

    pub(crate) fn to_millis(self) -> (u64, u64) {
        (self.deadline.map_or(0, |deadline| deadline.0), self.sliding.map_or(0, millis))
    }

    /// When a value that is written or read at `now` expires, unless it is read again.
    pub(crate) fn end(self, now: Timestamp) -> Timestamp {
        let idle = self.sliding.map_or(Timestamp::NEVER, |window| now + window);
        idle.min(self.deadline.unwrap_or(Timestamp::NEVER))
    }
}

#[cfg(test)]
mod tests {
    use std::time::UNIX_EPOCH;

    use proptest::option;
    use proptest::prelude::*;

    use super::*;
    use crate::fuzzing::seeded;
    use crate::resp::envelope::NativeExpiry;

    /// The last millisecond of the year 9999.
    const MAX: i128 = 253_402_300_799_999;

    /// The stored deadline and window, with zero for none. `None` if the expiry is refused.
    fn model(
        now: i128,
        relative: Option<i128>,
        absolute: Option<i128>,
        sliding: Option<i128>,
    ) -> Option<(i128, i128)> {
        let is_valid = relative.is_none_or(|relative| relative >= 1 && now + relative <= MAX)
            && absolute.is_none_or(|absolute| now < absolute && absolute <= MAX)
            && sliding.is_none_or(|sliding| (1..=MAX).contains(&sliding));
        let deadline = match (relative, absolute) {
            (Some(relative), Some(absolute)) => absolute.min(now + relative),
            (Some(relative), None) => now + relative,
            (None, absolute) => absolute.unwrap_or(0),
        };
        is_valid.then_some((deadline, sliding.unwrap_or(0)))
    }

    /// Small enough for ties, or near the end of the calendar.
    fn milliseconds() -> impl Strategy<Value = i128> {
        prop_oneof![6 => 0..8_i128, 2 => MAX - 4..MAX + 3, 1 => 0..MAX]
    }

    /// The last choices overflow a count of milliseconds.
    fn durations() -> impl Strategy<Value = Option<i128>> {
        option::of(prop_oneof![15 => milliseconds(), 1 => (1_i128 << 64) - 2..(1_i128 << 64) + 3])
    }

    proptest! {
        #![proptest_config(seeded(8192))]

        #[test]
        fn expiry_follows_the_millisecond_rules(
            now in milliseconds(),
            relative in durations(),
            absolute in option::of(prop_oneof![15 => milliseconds(), 1 => -3..0_i128]),
            sliding in durations(),
            spare_nanos in prop_oneof![Just(0), Just(999_900), 0..999_900_u32],
            read_after in 0..8_i128,
        ) {
            let duration = |millis: i128| {
                Duration::new((millis / 1000) as u64, (millis % 1000) as u32 * 1_000_000 + spare_nanos)
            };
            let mut expiry = relative.map_or(Expiry::never(), |ms| Expiry::after(duration(ms)));
            if let Some(ms) = absolute {
                let time = if ms < 0 { UNIX_EPOCH - duration(-ms) } else { UNIX_EPOCH + duration(ms) };
                expiry = expiry.not_after(time).not_after(time + Duration::from_secs(1));
            }
            if let Some(ms) = sliding {
                expiry = expiry.sliding(duration(ms));
            }

            let resolved = expiry.resolve(Timestamp(now as u64)).ok();
            let expected = model(now, relative, absolute, sliding);
            let stored = expected.map(|(deadline, window)| (deadline as u64, window as u64));
            prop_assert_eq!(resolved.map(Lifetime::to_millis), stored);
            let Some((lifetime, (deadline, window))) = resolved.zip(stored) else { return Ok(()) };
            prop_assert_eq!(Lifetime::from_millis(deadline, window), lifetime);

            for now in [now as u64, (now + read_after) as u64] {
                let (native, end) = if window > 0 && (deadline == 0 || now + window < deadline) {
                    (NativeExpiry::After(window), now + window)
                } else if deadline > 0 {
                    (NativeExpiry::At(deadline), deadline)
                } else {
                    (NativeExpiry::None, u64::MAX)
                };
                prop_assert_eq!(NativeExpiry::of(lifetime, Timestamp(now)), native);
                prop_assert_eq!(lifetime.end(Timestamp(now)), Timestamp(end));
            }
        }
    }

    #[test]
    fn a_stored_window_of_any_size_saturates() {
        assert_eq!(Lifetime::from_millis(0, u64::MAX).end(Timestamp(5)), Timestamp::NEVER);
        assert_eq!(Lifetime::from_millis(9, u64::MAX).end(Timestamp(5)), Timestamp(9));
    }
}
