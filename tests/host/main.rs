//! The directory, the file locker and the file store, across real processes and users.

#[path = "../support/mod.rs"]
mod support;

mod own_store;
