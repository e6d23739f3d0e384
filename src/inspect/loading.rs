//! The steps of a load that only `hostcache run` takes.

pub use crate::cache::engine::load::Caller;
use crate::{
    Blob, BlobCache, BlobCacheBuilder, BlobLookup, BlobWriter, Cache, CacheBuilder, LoadGuard,
    Lookup, Result,
};

/// The same cache for blobs, if its values are in a private directory.
pub fn for_blobs(builder: &CacheBuilder<Vec<u8>>) -> Option<BlobCacheBuilder> {
    builder.for_blobs()
}

/// The limit that the cache has now, whoever gave it.
pub fn disk_limit(cache: &BlobCache) -> u64 {
    cache.store.limit()
}

/// Takes a fresh value that is not usable for a miss, but leaves it for other callers. `None` if
/// the caller does not wait, and another is loading.
pub fn begin_unless(
    cache: &Cache<Vec<u8>>,
    key: &str,
    is_usable: &dyn Fn(&Vec<u8>) -> bool,
    caller: Caller,
) -> Result<Option<Lookup<Vec<u8>>>> {
    cache.begin_load_unless(key, is_usable, caller)
}

/// As [`begin_unless`].
pub fn begin_blob_unless(
    cache: &BlobCache,
    key: &str,
    is_usable: &dyn Fn(&Blob) -> bool,
    caller: Caller,
) -> Result<Option<BlobLookup>> {
    cache.begin_load_unless(key, is_usable, caller)
}

/// Ends a load whose value cannot be stored, so that its waiters go on together.
pub fn give_up(guard: LoadGuard<Vec<u8>>) {
    guard.0.give_up();
}

/// As [`give_up`].
pub fn give_up_blob(writer: BlobWriter) {
    writer.into_guard().0.give_up();
}
