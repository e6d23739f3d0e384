//! A synchronous cache that the processes of one machine share through a directory.

mod backend;
mod backplane;
mod bytes;
mod cache;
mod clock;
mod error;
mod expiry;
mod host;
mod limits;
mod locker;
mod message;
mod process;
mod store;
mod versions;
mod wait;

use host::sys;

pub use backplane::{Backplane, Notification, Notifier, Subscription};
pub use cache::{
    Answer, Cache, CacheBuilder, Codec, Entry, OnWaitTimeout, Options, RawBytes, Stats,
};
pub use clock::TestClock;
pub use error::{Error, ErrorKind, LoadError, Outcome, Result};
pub use expiry::Expiry;
pub use host::*;
pub use locker::{LockGuard, Locker};
pub use message::{Action, Message, Target};
pub use store::Store;
