//! What every other layer stands on: errors, time, waiting, and the operating system.

pub(crate) mod access;
pub(crate) mod atomic;
pub(crate) mod batch;
pub(crate) mod build;
pub(crate) mod bytes;
pub(crate) mod circle;
pub(crate) mod clock;
pub(crate) mod environment;
pub(crate) mod error;
pub(crate) mod limits;
pub(crate) mod log;
pub(crate) mod node;
pub(crate) mod per_thread;
pub(crate) mod process;
pub(crate) mod sys;
pub(crate) mod text;
pub(crate) mod wait;
