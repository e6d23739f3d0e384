//! L1, this process's copies, and the reads and loads that are in flight.

pub(crate) mod change_log;
mod connection;
mod eviction;
mod generation;
pub(crate) mod in_flight;
pub(crate) mod l1;
pub(crate) mod map;
mod map_key;
pub(crate) mod outage;
pub(crate) mod reentry;
mod schedule;
pub(crate) mod sync;
mod tags;
