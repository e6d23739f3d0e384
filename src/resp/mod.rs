//! The parts that work through a Redis, Valkey or Ruvio server.

mod backplane;
mod client;
pub(crate) mod codec;
mod command;
pub(crate) mod envelope;
mod fill;
pub(crate) mod info;
mod lease;
mod listener;
mod locker;
mod refusal;
mod renewal;
mod scripts;
mod slot;
mod store;
pub(crate) mod write_log;

pub use backplane::{RespBackplane, RespBackplaneBuilder};
pub use client::{Client, ClientBuilder};
pub use codec::Reply;
pub use command::{Command, Executor};
pub use fill::{Fill, FillToken};
pub use locker::{RespLocker, RespLockerBuilder};
pub use store::{FillProtocol, RespStore, RespStoreBuilder};
