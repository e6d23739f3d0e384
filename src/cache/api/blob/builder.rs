//! The settings of a cache of blobs.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use super::cache::BlobCache;
use super::reader::Blob;
use crate::cache::api::builder::CacheBuilder;
use crate::cache::model::codec::ValueCodec;
use crate::host::store::blobs::BlobStore;
use crate::{Directory, OnWaitTimeout, Result, TestClock};

/// Configures a [`BlobCache`]. It needs a [`directory`](Self::directory).
#[derive(Debug)]
#[must_use]
pub struct BlobCacheBuilder {
    cache: CacheBuilder<Blob>,
    /// The codec's way to the files, which are opened only by `build`.
    store: Arc<OnceLock<BlobStore>>,
}

impl BlobCache {
    /// Starts configuring the cache called `name`.
    pub fn builder(name: &str) -> BlobCacheBuilder {
        let store = Arc::<OnceLock<BlobStore>>::default();
        let files = store.clone();
        let codec = ValueCodec::new(
            |blob: &Blob| Ok(blob.encode()),
            move |value, form| files.get().map_or(Ok(None), |it| Blob::open(it, value, form)),
        );
        BlobCacheBuilder { cache: CacheBuilder::new(name, codec), store }
    }
}

#[cfg(feature = "cli")]
impl<V> CacheBuilder<V> {
    /// The same cache and limit for blobs, if the values are in a private directory.
    pub(crate) fn for_blobs(&self) -> Option<BlobCacheBuilder> {
        let directory = self.private_directory().filter(|_| self.second_levels.is_empty())?;
        let blobs = BlobCache::builder(&self.name).directory(directory);
        Some(self.max_disk_bytes.into_iter().fold(blobs, BlobCacheBuilder::max_disk_bytes))
    }
}

macro_rules! forward_settings {
    ($($(#[$doc:meta])* $name:ident($value:ident: $type:ty);)+) => {
        $(#[doc = concat!("As [`CacheBuilder::", stringify!($name), "`].")]
        $(#[$doc])*
        pub fn $name(self, $value: $type) -> Self {
            Self { cache: self.cache.$name($value), ..self }
        })+
    };
}

impl BlobCacheBuilder {
    forward_settings! {
        /// It must be an owner's or a group's.
        directory(directory: &Directory);
        /// It covers the loads under way, but not the blobs that are still held after their removal.
        max_disk_bytes(limit: u64);
        value_version(version: u32);
        clock(clock: &TestClock);
        ttl(lifetime: Duration);
        sliding(window: Duration);
        jitter(limit: Duration);
        stale_if_error(window: Duration);
        retry_after(pause: Duration);
        share_failures(window: Duration);
        keep_previous(window: Duration);
        /// It starts again whenever that loader writes, so it bounds only a pause.
        wait(patience: Duration);
        on_wait_timeout(choice: OnWaitTimeout);
    }

    /// Opens the cache.
    ///
    /// # Errors
    /// Fails if there is no directory, if it is open to everyone or cannot be used, if it records
    /// another store for this cache, or if a setting is invalid.
    pub fn build(self) -> Result<BlobCache> {
        let (cache, store) = self.cache.build_for_blobs()?;
        Ok(BlobCache::new(cache, self.store.get_or_init(|| store).clone()))
    }
}
