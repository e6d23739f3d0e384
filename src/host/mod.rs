//! The parts that work through a directory.

mod directory;
mod flock;
mod folder;
mod locker;
mod names;
mod place;
pub(crate) mod sys;

pub use directory::{Access, Directory};
pub use locker::{FileLocker, FileLockerBuilder};
