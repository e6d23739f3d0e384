//! What a release stored opens whole in every later one, and what a newer one stored is left alone.

#[path = "../support/mod.rs"]
mod support;

mod blobs;
mod contents;
mod migration;
mod newer;
mod records;
mod release_0_2;
mod released;
