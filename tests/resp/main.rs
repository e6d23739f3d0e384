//! The client and the parts on a server, as `src/resp` implements them.

#[path = "../support/mod.rs"]
mod support;

mod client;
mod failover;
mod fleet;
mod live;
