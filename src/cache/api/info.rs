//! A stored entry as a tool sees it.

use std::fmt;
use std::time::SystemTime;

use crate::Result;
use crate::base::clock::{Clock, Timestamp};
use crate::cache::model::freshness::Freshness;
use crate::cache::model::record::Record;
use crate::cache::store::markers::generation;
use crate::parts::backend::{Address, Browse};

/// One entry of a cache, as an [`Inspector`](crate::Inspector) found it.
#[derive(Clone)]
pub struct EntryInfo {
    key: String,
    value: Vec<u8>,
    written_at: Timestamp,
    freshness: Freshness,
    seen_at: Timestamp,
}

impl EntryInfo {
    /// The key.
    pub fn key(&self) -> &str {
        &self.key
    }

    /// The value, as the cache's codec encoded it.
    pub fn value(&self) -> &[u8] {
        &self.value
    }

    /// Whether a read would have returned it.
    pub fn is_fresh(&self) -> bool {
        self.freshness.is_fresh(self.seen_at)
    }

    /// When it was set or loaded.
    pub fn written_at(&self) -> SystemTime {
        self.written_at.to_system_time().unwrap_or(SystemTime::UNIX_EPOCH)
    }

    /// When it stops being fresh, or `None` if never. After [`expire`](crate::Cache::expire), it
    /// is the Unix epoch.
    pub fn expires_at(&self) -> Option<SystemTime> {
        self.freshness.fresh_until.to_system_time()
    }

    /// Its tags, sorted.
    pub fn tags(&self) -> impl Iterator<Item = &str> {
        self.freshness.details().tags.iter().map(|tag| tag.name.as_str())
    }
}

impl fmt::Debug for EntryInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("EntryInfo")
            .field("bytes", &self.value.len())
            .field("expires_at", &self.expires_at())
            .finish_non_exhaustive()
    }
}

/// `None` if the record has no value, or a cache would not use it.
pub(crate) fn describe(
    store: &dyn Browse,
    key: &str,
    record: Vec<u8>,
) -> Result<Option<EntryInfo>> {
    let (record, now) = (Record::decode(key, record)?, Clock::System.now());
    let mut is_valid = record.is_current(generation(&store.peek(Address::Epoch))?, now);
    for tag in &record.freshness.details().tags {
        is_valid &= generation(&store.peek(Address::Tag(&tag.name)))? == Some(tag.generation);
    }
    Ok(record.value().filter(|_| is_valid).map(|(value, _)| EntryInfo {
        key: key.to_owned(),
        value: value.to_vec(),
        written_at: record.written_at,
        freshness: record.freshness.clone(),
        seen_at: now,
    }))
}
