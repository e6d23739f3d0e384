//! A synchronous cache that the processes of one machine share through a directory, with no
//! server and no async runtime.
//!
//! Hits come from each process's own memory. One process loads a missing value for all, and once
//! a write returns, no process on an owner's or group's directory reads the older value as fresh.
//!
//! ```
//! use hostcache::{Access, Cache, Directory};
//!
//! # let temp = tempfile::tempdir()?;
//! # let path = temp.path().join("shop");
//! let dir = Directory::open(path, Access::Owner)?;
//! let cache = Cache::<u32>::builder("prices").directory(&dir).build()?;
//! assert_eq!(cache.get_or_load("tea", || "3".parse())?, 3);
//!
//! // This could be in another process.
//! let other = Cache::<u32>::builder("prices").directory(&dir).build()?;
//! other.set("tea", 4)?;
//!
//! assert_eq!(cache.get("tea")?, Some(4));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! Start with [`Directory`], [`Cache`] and [`CacheBuilder`]. For keys that are not strings, use
//! [`Cache::keyed`]. To cache a whole function, use `#[memoize]` from the `hostcache-macros` crate.
//! For values of any size, as files, use [`BlobCache`].
//! With a [`Client`], the same cache runs on Redis, Valkey or Ruvio. `docs/guide.md`, in the source,
//! shows the common tasks.
//!
//! A cache is made of three parts. Each also works alone, and a cache takes your own in its place.
//!
//! | Trait | Its job | In a directory | On a server |
//! |---|---|---|---|
//! | [`Store`] | It keeps the values. | [`FileStore`] | [`RespStore`] |
//! | [`Backplane`] | It tells other processes of changes. | [`FileBackplane`] | [`RespBackplane`] |
//! | [`Locker`] | It lets one process load at a time. | [`FileLocker`] | [`RespLocker`] |
//!
//! No feature is on by default. `tls` adds `rediss://` URLs, `metrics` reports [`Stats`] to the
//! `metrics` facade, and `cli` builds the `hostcache` program.

mod base;
mod cache;
#[cfg(fuzzing)]
pub mod fuzzing;
#[cfg(all(test, not(fuzzing)))]
mod fuzzing;
mod host;
mod inspect;
mod parts;
mod resp;

pub use base::access::{Access, Filesystem};
pub use base::clock::TestClock;
pub use base::error::{Error, ErrorKind, LoadError, Outcome, Result};
#[doc(hidden)]
pub use cache::memo as __memo;
pub use cache::{
    Answer, Blob, BlobCache, BlobCacheBuilder, BlobLookup, BlobWriter, Cache, CacheBuilder, Codec,
    Entry, Event, EventKind, KeyedCache, LoadGuard, Lookup, MissReasons, OnFailover, OnWaitTimeout,
    Options, Progress, RawBytes, Stats,
};
pub use host::{
    Directory, FileBackplane, FileBackplaneBuilder, FileLocker, FileLockerBuilder, FileStore,
    FileStoreBuilder,
};
#[cfg(feature = "cli")]
#[doc(hidden)]
pub use inspect::admin as __admin;
pub use inspect::{EntryInfo, Inspector};
pub use parts::backplane::{Backplane, Notification, Notifier, Subscription};
pub use parts::expiry::Expiry;
pub use parts::locker::{LockGuard, Locker};
pub use parts::message::{Action, Message, Target};
pub use parts::store::Store;
pub use resp::{
    Client, ClientBuilder, Command, Executor, Fill, FillProtocol, FillToken, Reply, RespBackplane,
    RespBackplaneBuilder, RespLocker, RespLockerBuilder, RespStore, RespStoreBuilder,
};

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;

#[cfg(doctest)]
#[doc = include_str!("../docs/guide.md")]
struct Guide;

#[cfg(doctest)]
#[doc = include_str!("../docs/deployment.md")]
struct Deployment;

#[cfg(doctest)]
#[doc = include_str!("../docs/containers.md")]
struct Containers;

#[cfg(doctest)]
#[doc = include_str!("../docs/fusioncache.md")]
struct FusionCache;
