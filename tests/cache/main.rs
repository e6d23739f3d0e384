//! The two-level cache, as `src/cache` implements it.

#[path = "../support/mod.rs"]
mod support;

mod api;
mod blobs;
mod loading;
mod memoize;
mod resilience;
mod sharing;
