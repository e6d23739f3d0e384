//! Values of any size, as files. A [`BlobCache`] is a [`Cache`](crate::Cache) that keeps nothing in
//! memory, and whose codec opens the file that a record names.

mod builder;
mod cache;
mod checksums;
mod draft;
mod reader;
mod writer;

pub use builder::BlobCacheBuilder;
pub use cache::{BlobCache, BlobLookup};
pub use reader::Blob;
pub use writer::{BlobWriter, Progress};
