//! The names in a store's folder, and where its table keeps each shard's words.

use super::shard::SHARDS;
use crate::host::table::Table;

/// Every format has had this name, so that earlier releases refuse the table for its version.
pub(super) const USAGE: Table = Table { name: "usage", magic: *b"HCUSAGE", version: 3 };
pub(super) const USAGE_WORDS: usize = 512;

/// What became of recent keys. Only a cache makes it, and nothing but statistics depends on it.
pub(super) const RECENT: Table = Table { name: "recent", magic: *b"HCRECNT", version: 1 };

/// A listing of the store's folder stops here, whatever was planted in it.
pub(super) const MAX_NAMES: usize = 1 << 20;

/// Each counts the claims that met a lease of certain holders, as `holder.rs` describes.
pub(super) const FIRST_RIVALS: usize = 32;
pub(super) const RIVAL_COUNTS: usize = 32;

/// For each shard: an odd number that names its file, or one that ends in `NO_FILE`, or else unknown.
/// The numbers are random, so that a process which was frozen cannot mistake one for another.
pub(super) const FIRST_FILE: usize = 64;
/// So many bits that damage does not make this of a file's number, which would hide the file.
pub(super) const NO_FILE: u32 = 2;
/// For each shard, the bytes that count against the limit.
pub(super) const FIRST_SIZE: usize = FIRST_FILE + SHARDS;
/// For each shard, the count of writes that its file must have.
pub(super) const FIRST_WRITES: usize = FIRST_SIZE + SHARDS;
/// For each shard, the fingerprint that its file had when it was last flushed.
pub(super) const FIRST_FLUSHED: usize = FIRST_WRITES + SHARDS;
/// The rest of the table, as `bookmark.rs` describes.
pub(super) const FIRST_BOOKMARK: usize = FIRST_FLUSHED + SHARDS;
pub(super) const BOOKMARKS: usize = USAGE_WORDS - FIRST_BOOKMARK;

pub(super) const SHARD_PREFIX: &str = "shard-";
