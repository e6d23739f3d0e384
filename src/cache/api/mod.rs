//! What users call.

mod background;
mod batch;
pub(crate) mod blob;
pub(crate) mod builder;
pub(crate) mod cache;
mod conditional;
pub(crate) mod guard;
#[cfg(test)]
mod interleavings;
pub(crate) mod keyed;
pub mod memo;
mod plan;
