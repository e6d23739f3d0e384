//! L1, this process's copies, and the reads and loads that are in flight.

pub(crate) mod in_flight;
pub(crate) mod l1;
pub(crate) mod logged;
pub(crate) mod map;
mod map_key;
pub(crate) mod reentry;
pub(crate) mod sync;
mod tags;
pub(crate) mod upkeep;
