//! One file for each command, or for a few that belong together.

pub mod directories;
pub mod doctor;
pub mod entries;
pub mod get;
pub mod invalidate;
pub mod lock;
mod misses;
pub mod run;
pub mod set;
pub mod space;
pub mod stats;
pub mod watch;
pub mod why;
