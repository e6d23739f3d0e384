//! A cache's settings, and the checks on them.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::base::clock::millis;
use crate::base::limits::check_size;
use crate::cache::memory::l1::Weigher;
use crate::cache::model::codec::ValueCodec;
use crate::cache::model::options::for_each_setting;
use crate::resp::write_log::{MAX_TERM, MIN_TERM};
use crate::{
    Access, Backplane, Cache, Client, Codec, Directory, Error, Locker, OnFailover, OnWaitTimeout,
    Options, Result, Store, TestClock,
};

const MAX_NAME_BYTES: usize = 1024;

/// Configures a [`Cache`].
///
/// With no directory, server or store, the cache lives in this process's memory alone.
///
/// Processes that share a cache must agree on its value type. A value that lacks a field, or has
/// an integer in place of a float, is a miss. For any other change, raise
/// [`value_version`](Self::value_version) and keep the name.
///
/// ```
/// use hostcache::{Access, Cache, Directory};
/// use std::time::Duration;
///
/// # let temp = tempfile::tempdir()?;
/// # let dir = Directory::open(temp.path(), Access::Owner)?;
/// let cache = Cache::<String>::builder("pages")
///     .directory(&dir)
///     .ttl(Duration::from_secs(60))
///     .stale_if_error(Duration::from_secs(3600))
///     .max_weight(16 << 20, |key, page| (key.len() + page.len()) as u64)
///     .build()?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[must_use]
pub struct CacheBuilder<V> {
    pub(super) name: String,
    pub(super) codec: ValueCodec<V>,
    pub(super) value_version: u32,
    pub(super) options: Options,
    pub(super) directory: Option<Directory>,
    /// Each choice that was made. More than one is a conflict.
    pub(super) second_levels: Vec<SecondLevel>,
    pub(super) backplane: Option<Arc<dyn Backplane>>,
    pub(super) locker: Option<Arc<dyn Locker>>,
    pub(super) capacity: Option<u64>,
    pub(super) weight: Option<(u64, Weigher<V>)>,
    pub(super) memory_ttl: Option<Duration>,
    pub(super) max_disk_bytes: Option<u64>,
    pub(super) breaker: Duration,
    pub(super) background_threads: usize,
    pub(super) clock: Option<TestClock>,
    pub(super) outage_ttl: Duration,
    pub(super) strict_term: Option<Duration>,
    pub(super) on_failover: Option<OnFailover>,
}

pub(super) enum SecondLevel {
    Store(Arc<dyn Store>),
    Server(Client),
    MemoryOnly,
}

impl SecondLevel {
    fn setting(&self) -> &'static str {
        match self {
            Self::Store(_) => "store",
            Self::Server(_) => "server",
            Self::MemoryOnly => "memory_only",
        }
    }
}

impl<V: Clone + Send + Sync + 'static> Cache<V> {
    /// Starts configuring the cache called `name`.
    ///
    /// Values are stored as MessagePack with named fields, nested up to 128 deep. A value that
    /// survives a trip through JSON survives this too, except for `RawValue`. So do `Some(None)`
    /// and `Some(())`.
    ///
    /// Each write of up to 8 MiB reads its value back, and fails with
    /// [`ErrorKind::Codec`](crate::ErrorKind::Codec) if that gives a different one. It cannot see
    /// what `Serialize` hides: a field with `skip` comes back as its default, and of two untagged
    /// variants with the same contents, the first comes back.
    ///
    /// A value that cannot be decoded is never shared. To notice that, the cache decodes the first
    /// value of up to 8 MiB that it writes, and in a debug build every such value. A failure is
    /// logged, and counted in [`Stats::codec_errors`](crate::Stats::codec_errors).
    pub fn builder(name: &str) -> CacheBuilder<V>
    where
        V: Serialize + DeserializeOwned,
    {
        CacheBuilder::new(name, ValueCodec::message_pack())
    }

    /// Like [`builder`](Self::builder), for values that `codec` encodes, such as [`RawBytes`](crate::RawBytes).
    pub fn with_codec(name: &str, codec: impl Codec<V> + 'static) -> CacheBuilder<V> {
        CacheBuilder::new(name, ValueCodec::custom(codec))
    }
}

impl<V> CacheBuilder<V> {
    pub(super) fn new(name: &str, codec: ValueCodec<V>) -> Self {
        Self {
            name: name.to_owned(),
            codec,
            value_version: 0,
            options: Options::new(),
            directory: None,
            second_levels: Vec::new(),
            backplane: None,
            locker: None,
            capacity: None,
            weight: None,
            memory_ttl: None,
            max_disk_bytes: None,
            breaker: Duration::from_secs(3),
            background_threads: 32,
            clock: None,
            outage_ttl: Duration::ZERO,
            strict_term: None,
            on_failover: None,
        }
    }

    /// Shares the cache with every process that opens it under the same name in `directory`.
    ///
    /// An owner's or group's directory holds the values, unless another store is given, and no
    /// read there is stale. One that is open to everyone carries only notifications and locks, so
    /// it needs a store or [`memory_only`](Self::memory_only).
    ///
    /// systemd-tmpfiles skips a directory that is open. Each deletion of the directory that a
    /// process outlives costs it 128 KiB of memory. A backup by hard links shares the live files,
    /// so it is no snapshot, and on Windows it costs a group's directory its entries. After
    /// restoring any backup, [`clear`](Cache::clear) the cache, since running processes can miss
    /// the restore.
    pub fn directory(self, directory: &Directory) -> Self {
        Self { directory: Some(directory.clone()), ..self }
    }

    /// Keeps values on a Redis, Valkey or Ruvio server, under the cache's name, and announces
    /// writes on its channel `{name}.Backplane:v2`. With a [`directory`](Self::directory) as well,
    /// no read is stale for a write on this host.
    ///
    /// The cache can be built while the server is down. For as long as it cannot hear the
    /// channel, it asks the server for every read; see [`outage_ttl`](Self::outage_ttl).
    ///
    /// A server that answers `LOADING`, `READONLY`, `NOREPLICAS` or `MISCONF`, or is at a limit on
    /// connections or commands, counts as down. While a cluster moves a key's slot, a load may take
    /// 300 ms longer and not be stored. A strict write fails if a move keeps the write log and the
    /// table of members apart for half the client's `timeout`.
    ///
    /// Other hosts learn of a write when its message arrives, and within 5 s if that is lost. To
    /// have them learn of it before it returns, see [`strict`](Self::strict).
    pub fn server(mut self, client: &Client) -> Self {
        self.second_levels.push(SecondLevel::Server(client.clone()));
        self
    }

    /// How long memory may serve a value as fresh while neither the backplane nor the store can be
    /// reached. It counts from when the value was loaded, or was last known to be current.
    ///
    /// Writes by other hosts go unseen for that long. Writes in this process or on its directory
    /// still take effect at once, and memory is dropped when the backplane is back. Default: zero,
    /// so that in an outage every call runs its loader, or shares one that began after it arrived.
    ///
    /// ```no_run
    /// use hostcache::{Cache, Client};
    /// use std::time::Duration;
    ///
    /// let client = Client::connect("redis://127.0.0.1:6379")?;
    /// let cache = Cache::<String>::builder("products")
    ///     .server(&client)
    ///     .outage_ttl(Duration::from_secs(10))
    ///     .build()?;
    /// # Ok::<(), hostcache::Error>(())
    /// ```
    pub fn outage_ttl(self, lifetime: Duration) -> Self {
        Self { outage_ttl: lifetime, ..self }
    }

    /// Makes sure that once a write has returned, no strict process on any host reads the older value
    /// as fresh. A process that is not strict neither waits nor is waited for, so its reads may be
    /// stale, and its writes reach the others only as a default cache's do.
    ///
    /// A process that reads holds a `lease` on its memory, which it renews in the background, so a
    /// hit still makes no round trip. A write waits until every such process has applied it. One
    /// that is frozen, killed or cut off makes writers wait out its lease, once, and so does a
    /// server that is new to the cache or has lost its data.
    ///
    /// All processes must give the same lease, which may be from 200 ms to 60 s. This needs a
    /// [`server`](Self::server) that is Redis or Valkey, and rules out
    /// [`outage_ttl`](Self::outage_ttl). The manual's page on deployment has the limits.
    ///
    /// ```no_run
    /// use hostcache::{Cache, Client};
    /// use std::time::Duration;
    ///
    /// let client = Client::connect("redis://127.0.0.1:6379")?;
    /// let cache = Cache::<bool>::builder("permissions")
    ///     .server(&client)
    ///     .strict(Duration::from_secs(1))
    ///     .build()?;
    /// cache.set("42:admin", false)?;
    /// # Ok::<(), hostcache::Error>(())
    /// ```
    pub fn strict(self, lease: Duration) -> Self {
        Self { strict_term: Some(lease), ..self }
    }

    /// What becomes of the values when a server may have lost writes, as after a failover or a
    /// restart from a snapshot.
    ///
    /// The choice is kept on the server, and applies to the command line and to every process that
    /// makes none, until one makes another. It has no effect on a cache with no server. Default:
    /// [`OnFailover::Clear`].
    ///
    /// If processes disagree, the first to notice a failover decides. A `clear` by release 0.2
    /// erases the choice and the servers' identities, until a newer process reads the cache again.
    ///
    /// ```no_run
    /// use hostcache::{Cache, Client, OnFailover};
    ///
    /// let client = Client::connect("redis://127.0.0.1:6379")?;
    /// let cache = Cache::<Vec<u8>>::builder("thumbnails")
    ///     .server(&client)
    ///     .on_failover(OnFailover::KeepValues)
    ///     .build()?;
    /// # Ok::<(), hostcache::Error>(())
    /// ```
    pub fn on_failover(self, policy: OnFailover) -> Self {
        Self { on_failover: Some(policy), ..self }
    }

    /// The version of the values' type. Raise it whenever their shape or meaning changes.
    ///
    /// A value that was stored under another version is a miss, and the next load replaces it. All
    /// versions still share one entry for each key, so during a rolling deploy, a write by either
    /// build invalidates the value for both. Default: 0.
    ///
    /// ```
    /// use hostcache::Cache;
    ///
    /// # let temp = tempfile::tempdir()?;
    /// # let dir = hostcache::Directory::open(temp.path(), hostcache::Access::Owner)?;
    /// let euros = Cache::<u32>::builder("prices").directory(&dir).build()?;
    /// let cents = Cache::<u32>::builder("prices").directory(&dir).value_version(2).build()?;
    /// euros.set("tea", 3)?;
    /// assert_eq!(cents.get_or_compute("tea", || 300)?, 300);
    /// euros.remove("tea")?;
    /// assert_eq!(cents.get("tea")?, None);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn value_version(self, version: u32) -> Self {
        Self { value_version: version, ..self }
    }

    /// Keeps values in `store`. Caches of different names may share one.
    pub fn store(mut self, store: impl Store + 'static) -> Self {
        self.second_levels.push(SecondLevel::Store(Arc::new(store)));
        self
    }

    /// Keeps values in each process's memory only, even with a directory. Processes still see
    /// each other's writes as invalidations, but each loads for itself. A process that makes no call
    /// while the others make 15,856 writes loses all its entries.
    pub fn memory_only(mut self) -> Self {
        self.second_levels.push(SecondLevel::MemoryOnly);
        self
    }

    /// Announces writes on `backplane`, and drops copies when others announce theirs.
    ///
    /// With a [`server`](Self::server), a backplane of your own cannot name a write's entry in the
    /// write log. Each write then drops its key from memory a second time, a few seconds later.
    pub fn backplane(self, backplane: impl Backplane + 'static) -> Self {
        Self { backplane: Some(Arc::new(backplane)), ..self }
    }

    /// Lets one process at a time load a key, where the store cannot see to that. This crate's
    /// stores can, and so can an owner's or group's directory for a
    /// [`memory_only`](Self::memory_only) cache. They do not use it.
    pub fn locker(self, locker: impl Locker + 'static) -> Self {
        Self { locker: Some(Arc::new(locker)), ..self }
    }

    /// The most entries in memory. Default: 10,000.
    ///
    /// A replaced value is freed once its readers are done, by a later write or miss, in batches of
    /// at most 1/64 of the limit.
    pub fn capacity(self, entries: u64) -> Self {
        Self { capacity: Some(entries), ..self }
    }

    /// Bounds memory by the sum of `weigh(key, value)` instead of by count. A weight counts as at
    /// least 1 and at most `u32::MAX`, and a value heavier than `limit` is not kept in memory.
    pub fn max_weight(
        self,
        limit: u64,
        weigh: impl Fn(&str, &V) -> u64 + Send + Sync + 'static,
    ) -> Self {
        Self { weight: Some((limit, Box::new(weigh))), ..self }
    }

    /// How long a copy in memory is used before the store is asked again. It bounds staleness
    /// where no directory or backplane tells of writes, while the store answers. Default: as long
    /// as the value is fresh.
    pub fn memory_ttl(self, lifetime: Duration) -> Self {
        Self { memory_ttl: Some(lifetime), ..self }
    }

    /// The limit on the values in the directory. The cache's tables take up to 2.5 MiB more.
    ///
    /// The room of a deleted file is free once every process that mapped it has made another call
    /// or ended. Under `ulimit -v`, each of the 64 files of values stops growing at a sixteenth of
    /// that limit.
    ///
    /// The limit is kept with the cache, and applies to every process until one gives another.
    /// Default: 1 GiB.
    pub fn max_disk_bytes(self, limit: u64) -> Self {
        Self { max_disk_bytes: Some(limit), ..self }
    }

    /// How long a server, or a store or backplane of your own, is left alone after it fails. Reads
    /// then miss and writes fail at once, until one call tries again. A server that could not be
    /// reached is used again as soon as it answers, and each node of a cluster counts apart. Zero
    /// turns this off. Default: 3 s.
    pub fn circuit_breaker(self, pause: Duration) -> Self {
        Self { breaker: pause, ..self }
    }

    /// The most threads for [`fetch_detached`](Cache::fetch_detached). They run only while there
    /// is work, and up to 1,024 further loads wait for one. Default: 32.
    pub fn background_threads(self, count: usize) -> Self {
        Self { background_threads: count, ..self }
    }

    /// Judges lifetimes by `clock`, in memory and in the directory. Default: the system's clock.
    pub fn clock(self, clock: &TestClock) -> Self {
        Self { clock: Some(clock.clone()), ..self }
    }

    pub(super) fn private_directory(&self) -> Option<&Directory> {
        self.directory.as_ref().filter(|it| *it.access() != Access::Everyone)
    }

    pub(super) fn check(&self) -> Result<()> {
        let refuse = |message: &str| Err(Error::config(message));
        let is_too_short =
            |duration: Option<Duration>| duration.is_some_and(|duration| millis(duration) == 0);
        let is_public = self
            .directory
            .as_ref()
            .is_some_and(|directory| *directory.access() == Access::Everyone);
        let has_files = self.directory.is_some() && self.second_levels.is_empty();
        let has_store = has_files
            || self.second_levels.iter().any(|level| !matches!(level, SecondLevel::MemoryOnly));
        check_size("cache's name", self.name.len(), MAX_NAME_BYTES)
            .map_err(|error| Error::config(error.to_string()))?;
        match &self.second_levels[..] {
            [first, second, ..] => refuse(&format!(
                "{} and {} conflict: a cache has one store",
                first.setting(),
                second.setting()
            )),
            [] if is_public => refuse(
                "a directory with Access::Everyone holds no values, because any user could plant one; \
                 use Access::Group, give the cache a store or server, or ask for memory_only",
            ),
            [] | [SecondLevel::Store(_) | SecondLevel::MemoryOnly]
                if self.strict_term.is_some() =>
            {
                refuse("strict needs a server; on a directory alone, no read is stale anyway")
            }
            _ if self.strict_term.is_some_and(|lease| !(MIN_TERM..=MAX_TERM).contains(&lease)) => {
                refuse("strict's lease must be from 200 ms to 60 s")
            }
            _ if self.strict_term.is_some() && !self.outage_ttl.is_zero() => {
                refuse("strict and outage_ttl conflict: in an outage, memory could miss a write")
            }
            _ if is_too_short(self.options.ttl) => refuse("ttl must be at least 1 ms"),
            _ if is_too_short(self.options.sliding) => refuse("sliding must be at least 1 ms"),
            _ if self.options.refresh_ahead >= Some(self.options.lifetime()) => {
                refuse("refresh_ahead must be shorter than ttl")
            }
            _ if self.options.soft_timeout.is_some() && self.options.stale_window().is_none() => {
                refuse("soft_timeout needs stale_if_error, for a value to return")
            }
            _ if self.background_threads == 0 => refuse("background_threads must be at least 1"),
            _ if self.capacity == Some(0) => refuse("capacity must be at least 1"),
            _ if self.weight.as_ref().is_some_and(|(limit, _)| *limit == 0) => {
                refuse("max_weight must be at least 1")
            }
            _ if self.capacity.is_some() && self.weight.is_some() => {
                refuse("capacity and max_weight conflict: choose one")
            }
            _ if self.memory_ttl.is_some() && !has_store => {
                refuse("memory_ttl needs a store to ask; use ttl")
            }
            _ if self.max_disk_bytes.is_some() && !has_files => {
                refuse("max_disk_bytes needs a directory that holds the values")
            }
            _ if self.max_disk_bytes.is_some_and(|limit| limit < 64 << 10) => {
                refuse("max_disk_bytes must be at least 64 KiB")
            }
            _ => Ok(()),
        }
    }
}

macro_rules! declare_setters {
    ($($(#[$doc:meta])+ $name:ident($value:ident: $type:ty);)+) => {
        impl<V> CacheBuilder<V> {
            $($(#[$doc])+
            pub fn $name(mut self, $value: $type) -> Self {
                self.options.$name = Some($value);
                self
            })+
        }
    };
}

for_each_setting!(declare_setters);

impl<V> fmt::Debug for CacheBuilder<V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("CacheBuilder");
        fields.field("name", &self.name).field("directory", &self.directory).finish_non_exhaustive()
    }
}
