//! What was opened before `fork` works in each child, as pre-fork servers need.

mod blobs;
mod caches;
#[cfg(target_os = "linux")]
mod dirty_flag;
mod forked;
mod logging;
mod parts;
