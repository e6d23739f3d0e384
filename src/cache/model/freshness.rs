//! The stages of a cached value's life. Every decision takes `now` as an argument.

use std::time::Duration;

pub(crate) use super::digest::Fingerprint;
use crate::Options;
use crate::base::clock::Timestamp;
use crate::base::wait::jitter;

/// A sliding value's reads are recorded at most this many times per window.
const RENEWALS_PER_WINDOW: u32 = 16;

/// A value is fresh, then a fallback, then only something to show its next loader, then gone.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Freshness {
    /// Zero once the value was expired on purpose, so that no clock step can revive it.
    pub(crate) fresh_until: Timestamp,
    pub(crate) stale_until: Timestamp,
    pub(crate) kept_until: Timestamp,
    /// Boxed, because most entries have none and memory holds many.
    details: Option<Box<Details>>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Details {
    pub(crate) sliding: Option<Sliding>,
    /// When to reload ahead of expiry.
    pub(crate) refresh_at: Option<Timestamp>,
    /// Until then, whoever accepts the stale value runs no loader.
    pub(crate) retry_at: Timestamp,
    /// Until then, whoever shares failures runs no loader.
    pub(crate) failed_until: Timestamp,
    /// A random number for the latest load whose value the store could not take. Whoever was
    /// waiting for that load waits for no other.
    pub(crate) unstored_load: Option<u64>,
    pub(crate) validator: Option<String>,
    pub(crate) tags: Vec<Tag>,
    pub(crate) fingerprint: Fingerprint,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Sliding {
    pub(crate) window: Duration,
    /// Reads never carry freshness past this.
    pub(crate) fresh_limit: Timestamp,
    /// Nor the fallback past this.
    pub(crate) hard_limit: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Tag {
    pub(crate) name: String,
    /// The entry is valid while the tag's marker holds this.
    pub(crate) generation: u64,
}

static NO_DETAILS: Details = Details {
    sliding: None,
    refresh_at: None,
    retry_at: Timestamp::ZERO,
    failed_until: Timestamp::ZERO,
    unstored_load: None,
    validator: None,
    tags: Vec::new(),
    fingerprint: Fingerprint::NONE,
};

impl Freshness {
    /// The life of a value stored at `now`, which nothing may serve past `hard_limit`.
    pub(crate) fn begin(options: &Options, hard_limit: Timestamp, now: Timestamp) -> Self {
        let lifetime = match options.lifetime() {
            Duration::ZERO => Duration::ZERO,
            lifetime => lifetime.saturating_add(jitter(options.jitter.unwrap_or_default())),
        };
        let fresh_limit = (now + lifetime).min(hard_limit);
        let sliding =
            options.sliding_window().map(|window| Sliding { window, fresh_limit, hard_limit });
        let fresh_until =
            sliding.map_or(fresh_limit, |sliding| fresh_limit.min(now + sliding.window));
        let stale_window = options.stale_window().unwrap_or_default();
        // `expire` reads the window off the two ends, so even "for ever" must leave room for it.
        let fresh_until =
            fresh_until.min(Timestamp::NEVER.earlier_by(stale_window).max(Timestamp::LATEST));
        let stale_until = (fresh_until + stale_window).min(hard_limit);
        let kept_until =
            stale_until.max(fresh_until + options.keep_previous.unwrap_or(fresh_until - now));
        // A value that does not even live that long is reloaded at expiry.
        let refresh_at =
            options.refresh_ahead.filter(|lead| !lead.is_zero() && fresh_limit != Timestamp::NEVER);
        let refresh_at = refresh_at.map(|lead| fresh_limit.earlier_by(lead)).filter(|at| *at > now);
        let is_plain = options.tags.is_empty() && options.fingerprint.is_none();
        if is_plain && sliding.is_none() && refresh_at.is_none() {
            return Self { fresh_until, stale_until, kept_until, details: None };
        }
        let mut tags: Vec<_> =
            options.tags.iter().map(|name| Tag { name: name.clone(), generation: 0 }).collect();
        tags.sort_by(|a, b| a.name.cmp(&b.name));
        tags.dedup();
        let fingerprint = options.fingerprint.unwrap_or_default();
        Self::new(
            fresh_until,
            stale_until,
            kept_until,
            Details { sliding, refresh_at, tags, fingerprint, ..Details::default() },
        )
    }

    /// For a record that only tells of a load.
    pub(crate) fn without_value(options: &Options, kept_until: Timestamp) -> Self {
        let fingerprint = options.fingerprint.unwrap_or_default();
        Self::new(
            Timestamp::ZERO,
            Timestamp::ZERO,
            kept_until,
            Details { fingerprint, ..Details::default() },
        )
    }

    pub(crate) fn new(
        fresh_until: Timestamp,
        stale_until: Timestamp,
        kept_until: Timestamp,
        details: Details,
    ) -> Self {
        Self {
            fresh_until,
            stale_until,
            kept_until,
            details: (details != NO_DETAILS).then(|| Box::new(details)),
        }
    }

    #[inline]
    pub(crate) fn details(&self) -> &Details {
        self.details.as_deref().unwrap_or(&NO_DETAILS)
    }

    #[inline]
    pub(crate) fn has_details(&self) -> bool {
        self.details.is_some()
    }

    pub(crate) fn details_mut(&mut self) -> &mut Details {
        self.details.get_or_insert_default()
    }

    #[inline]
    pub(crate) fn is_fresh(&self, now: Timestamp) -> bool {
        now < self.fresh_until
    }

    /// Whether a caller may be given the value. One that wants no fingerprint takes any.
    #[inline]
    pub(crate) fn has_fingerprint(&self, wanted: Option<Fingerprint>) -> bool {
        wanted.is_none_or(|wanted| wanted == self.details().fingerprint)
    }

    /// A sliding value is due only once reads have stopped rewriting its record, since each
    /// rewrite would defeat the refresh.
    #[inline]
    pub(crate) fn is_refresh_due(&self, now: Timestamp) -> bool {
        self.details().refresh_at.is_some_and(|at| at <= now)
            && self.is_fresh(now)
            && self.renewal_due() == Timestamp::NEVER
    }

    /// Whether a caller with these options may be given the value when loading fails.
    pub(crate) fn is_fallback(&self, options: &Options, now: Timestamp) -> bool {
        options.stale_window().is_some_and(|window| {
            now < self.stale_until
                && (self.fresh_until == Timestamp::ZERO || now < self.fresh_until + window)
        })
    }

    /// Until when a failed load keeps some callers from trying again.
    pub(crate) fn paused_until(&self) -> Timestamp {
        self.details().retry_at.max(self.details().failed_until)
    }

    /// Ends freshness now, and lets the next caller load at once.
    pub(crate) fn expire(&mut self, now: Timestamp) {
        let stale_window = self.stale_until - self.fresh_until;
        if !stale_window.is_zero() {
            self.stale_until = self.stale_until.min(now + stale_window);
        }
        self.fresh_until = Timestamp::ZERO;
        if let Some(details) = &mut self.details {
            (details.retry_at, details.failed_until) = (Timestamp::ZERO, Timestamp::ZERO);
        }
    }

    /// Records that a loader failed. Returns false if other callers have nothing to learn.
    pub(crate) fn note_failure(&mut self, options: &Options, now: Timestamp) -> bool {
        if let Some(fingerprint) = options.fingerprint {
            self.details_mut().fingerprint = fingerprint;
        }
        let before = self.clone();
        if self.is_fresh(now) {
            // An early reload failed. The next try is at expiry.
            self.details_mut().refresh_at = None;
        } else {
            if self.is_fallback(options, now) {
                self.details_mut().retry_at = now + options.retry_pause();
            }
            if let Some(window) = options.failure_window() {
                self.details_mut().failed_until = now + window;
                self.kept_until = self.kept_until.max(now + window);
            }
        }
        self.details() != before.details()
    }

    /// From when a read should be recorded.
    #[inline]
    pub(crate) fn renewal_due(&self) -> Timestamp {
        match self.details().sliding {
            Some(Sliding { window, fresh_limit, .. }) if self.fresh_until < fresh_limit => {
                self.fresh_until.earlier_by(window)
                    + (window / RENEWALS_PER_WINDOW).max(Duration::from_millis(1))
            }
            _ => Timestamp::NEVER,
        }
    }

    /// The life after a read at `now`, if that read should be recorded.
    pub(crate) fn renewed(&self, now: Timestamp) -> Option<Self> {
        let sliding =
            self.details().sliding.filter(|_| self.is_fresh(now) && now >= self.renewal_due())?;
        let fresh_until = (now + sliding.window).min(sliding.fresh_limit);
        let gain = fresh_until - self.fresh_until;
        Some(Self {
            fresh_until,
            stale_until: (self.stale_until + gain).min(sliding.hard_limit),
            kept_until: self.kept_until + gain,
            details: self.details.clone(),
        })
    }
}
