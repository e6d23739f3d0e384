//! What a loader sees of the entry that it fills, and may decide about it.

use std::fmt;
use std::time::{Duration, SystemTime};

use super::equality::Equality;
use super::freshness::Freshness;
use super::record::check_limits;
use crate::base::clock::Timestamp;
use crate::{Options, Result};

/// What a cache can hold.
pub(crate) trait Value: Clone + Send + Sync + 'static {}

impl<V: Clone + Send + Sync + 'static> Value for V {}

/// A decoded record. The value comes first, because a hit reads nothing after it.
#[derive(Clone)]
#[repr(C)]
pub(crate) struct CachedValue<V> {
    /// `None` if it only says that a load failed, or could not be stored.
    pub(crate) value: Option<V>,
    pub(crate) freshness: Freshness,
}

/// The entry that a loader is filling. Its settings apply to this value only.
///
/// ```
/// use std::time::Duration;
///
/// let cache = hostcache::Cache::<Option<String>>::builder("users").build()?;
/// let user = cache.get_or_load_with("42", |entry| {
///     let row: Option<String> = None;
///     if row.is_none() {
///         entry.fresh_for(Duration::from_secs(5));
///     }
///     entry.tag("users");
///     Ok::<_, std::io::Error>(row)
/// })?;
/// assert_eq!(user, None);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Entry<V> {
    key: String,
    pub(crate) previous: Option<CachedValue<V>>,
    pub(crate) options: Options,
    /// Both lifetimes count from when the loader returns.
    soft_lifetime: Option<Duration>,
    hard_lifetime: Option<Duration>,
    deadline: Option<Timestamp>,
    validator: Option<String>,
    storing: Storing,
    pub(crate) source: Source,
    /// If this is given, the value is shared only if it equals what its encoding gives back.
    pub(crate) equality: Option<Equality<V>>,
}

impl<V> Entry<V> {
    #[inline(always)]
    pub(crate) fn new(key: &str, previous: Option<CachedValue<V>>, options: &Options) -> Self {
        Self {
            key: key.to_owned(),
            previous,
            options: options.clone(),
            soft_lifetime: None,
            hard_lifetime: None,
            deadline: None,
            validator: None,
            storing: Storing::Store,
            source: Source::MayHaveChanged,
            equality: None,
        }
    }

    /// The key that is being loaded.
    pub fn key(&self) -> &str {
        &self.key
    }

    /// The latest value that any process stored, unless it was removed, evicted, or is older than
    /// [`keep_previous`](Options::keep_previous) allows. It may be past its hard expiry.
    pub fn previous(&self) -> Option<&V> {
        self.previous.as_ref()?.value.as_ref()
    }

    /// The [`validator`](Self::validator) that was stored with the previous value.
    pub fn previous_validator(&self) -> Option<&str> {
        self.previous.as_ref()?.freshness.details().validator.as_deref()
    }

    /// Sets a hard expiry, such as a token's: the value is not served after `lifetime`, whatever
    /// jitter, sliding and `stale_if_error` say. It replaces the cache's `ttl`. If the next
    /// loader needs this value, as for a refresh token, set [`Options::keep_previous`] too.
    ///
    /// The counterpart of [`Options::ttl`] is [`fresh_for`](Self::fresh_for), not this.
    pub fn ttl(&mut self, lifetime: Duration) -> &mut Self {
        self.hard_lifetime = Some(lifetime);
        self
    }

    /// Like [`ttl`](Self::ttl), but at a fixed time. Of two hard expiries, the sooner applies. If
    /// it has passed, the value is returned, and stored only if `keep_previous` asks for that.
    pub fn expires_at(&mut self, deadline: SystemTime) -> &mut Self {
        self.deadline = Some(deadline.into());
        self
    }

    /// Sets how long the value is fresh. Unlike with [`ttl`](Self::ttl), it may serve as a
    /// fallback afterwards.
    pub fn fresh_for(&mut self, lifetime: Duration) -> &mut Self {
        self.soft_lifetime = Some(lifetime);
        self
    }

    /// Overrides [`Options::stale_if_error`], for this value and for a failure of this loader.
    pub fn stale_if_error(&mut self, window: Duration) -> &mut Self {
        self.options.stale_if_error = Some(window);
        self
    }

    /// Adds a tag, as [`Options::tag`] does. A removal of the tag since the load began still
    /// applies to this value.
    pub fn tag(&mut self, tag: impl Into<String>) -> &mut Self {
        self.options.tags.push(tag.into());
        self
    }

    /// Stores up to 1 KiB of text, such as an ETag, for the next loader to ask its source with.
    pub fn validator(&mut self, validator: impl Into<String>) -> &mut Self {
        self.validator = Some(validator.into());
        self
    }

    /// Returns the value to this caller only, and leaves the cache as it is.
    pub fn do_not_store(&mut self) -> &mut Self {
        self.storing = Storing::Skip;
        self
    }

    /// For a source that answered "not modified": gives the previous value for the loader to
    /// return, and carries over its validator and tags. It gets a new, full lifetime.
    pub fn not_modified(&mut self) -> Option<V>
    where
        V: Clone,
    {
        self.source = Source::Unmodified;
        let previous = self.previous.as_ref()?;
        let details = previous.freshness.details();
        self.validator = self.validator.take().or_else(|| details.validator.clone());
        self.options.tags.extend(details.tags.iter().map(|tag| tag.name.clone()));
        previous.value.clone()
    }

    /// The life of the loaded value, or `None` if it is not to be stored.
    #[inline]
    pub(crate) fn freshness(&mut self, now: Timestamp) -> Result<Option<Freshness>> {
        let hard_limit = self
            .hard_lifetime
            .map(|lifetime| now + lifetime)
            .into_iter()
            .chain(self.deadline)
            .min();
        if self.soft_lifetime.is_some() || hard_limit.is_some() {
            self.options.ttl = Some(self.soft_lifetime.unwrap_or(Duration::MAX));
        }
        let mut freshness =
            Freshness::begin(&self.options, hard_limit.unwrap_or(Timestamp::NEVER), now);
        if let Some(validator) = self.validator.take() {
            freshness.details_mut().validator = Some(validator);
        }
        if freshness.has_details() {
            check_limits(freshness.details())?;
        }
        // Or the next loader would see an older value, such as a token that is already spent.
        let is_wanted_later = self.options.keep_previous.is_some() && now < freshness.kept_until;
        Ok((self.storing == Storing::Store && (freshness.is_fresh(now) || is_wanted_later))
            .then_some(freshness))
    }
}

/// What the loader has said of its source.
#[derive(PartialEq)]
pub(crate) enum Source {
    MayHaveChanged,
    Unmodified,
}

#[derive(PartialEq)]
enum Storing {
    Store,
    Skip,
}

impl<V> fmt::Debug for Entry<V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Entry").field("options", &self.options).finish_non_exhaustive()
    }
}
