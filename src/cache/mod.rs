//! The two-level cache. Each layer imports only those before it: `model`, `stats`, `memory`,
//! `store`, `coherence`, `engine`, `api`.

mod api;
mod coherence;
pub(crate) mod engine;
mod memory;
pub(crate) mod model;
mod stats;
pub(crate) mod store;

pub use api::blob::{Blob, BlobCache, BlobCacheBuilder, BlobLookup, BlobWriter, Progress};
pub use api::builder::CacheBuilder;
pub use api::cache::Cache;
pub use api::guard::{LoadGuard, Lookup};
pub use api::keyed::KeyedCache;
pub use api::memo;
pub use model::answer::Answer;
pub use model::codec::{Codec, RawBytes};
pub use model::entry::Entry;
pub use model::options::{OnWaitTimeout, Options};
pub use stats::{Event, EventKind, MissReasons, Stats};
pub use store::failover::OnFailover;
