//! A stored entry as a tool sees it.

use std::fmt;
use std::time::SystemTime;

use crate::base::clock::Timestamp;
use crate::cache::model::freshness::Freshness;
use crate::cache::model::record::Record;

/// One entry of a cache, as an [`Inspector`](crate::Inspector) found it.
#[derive(Clone)]
pub struct EntryInfo {
    key: String,
    /// `None` for a blob.
    value: Option<Vec<u8>>,
    size: u64,
    written_at: Timestamp,
    freshness: Freshness,
    seen_at: Timestamp,
}

impl EntryInfo {
    /// `None` if the record only says that a load failed.
    pub(super) fn of(key: &str, record: &Record, seen_at: Timestamp) -> Option<Self> {
        Some(Self {
            key: key.to_owned(),
            value: record.value().filter(|_| record.blob().is_none()).map(|it| it.0.to_vec()),
            size: record.size()?,
            written_at: record.written_at,
            freshness: record.freshness.clone(),
            seen_at,
        })
    }

    /// The key.
    pub fn key(&self) -> &str {
        &self.key
    }

    /// The value, as the cache's codec encoded it. It is empty for a blob.
    pub fn value(&self) -> &[u8] {
        self.value.as_deref().unwrap_or_default()
    }

    /// Whether it belongs to a [`BlobCache`](crate::BlobCache).
    pub fn is_blob(&self) -> bool {
        self.value.is_none()
    }

    /// The length of the value or the blob, in bytes.
    pub fn size(&self) -> u64 {
        self.size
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
            .field("bytes", &self.size)
            .field("expires_at", &self.expires_at())
            .finish_non_exhaustive()
    }
}
