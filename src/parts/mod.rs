//! What a store, a backplane and a locker are, whether in a directory or on a server.

pub(crate) mod backend;
pub(crate) mod backplane;
pub(crate) mod blob;
pub(crate) mod browse;
pub(crate) mod change_log;
pub(crate) mod claimant;
pub(crate) mod expiry;
pub(crate) mod history;
pub(crate) mod locker;
pub(crate) mod message;
pub(crate) mod recent_keys;
pub(crate) mod shared_log;
pub(crate) mod store;
pub(crate) mod trust;
