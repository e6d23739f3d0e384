//! The directory, the file locker and the file store, across real processes and users.

#[path = "../support/mod.rs"]
mod support;

mod directory;
mod file_store;
mod file_store_size;
mod locker;
mod own_store;
#[cfg(unix)]
mod permissions;
#[cfg(unix)]
mod shared_store;
#[cfg(unix)]
mod unix;
