//! Checks a cache's settings, and wires its parts.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;
use xxhash_rust::xxh3::xxh3_64;

use crate::base::clock::{Clock, millis};
use crate::base::limits::check_size;
use crate::base::process::{PerProcess, random};
use crate::cache::engine::{Engine, Publisher};
use crate::cache::memory::l1::{L1, Levels, Limits, Weigher};
use crate::cache::model::codec::ValueCodec;
use crate::cache::model::options::for_each_setting;
use crate::cache::stats::Observer;
use crate::cache::store::breaker::Breaker;
use crate::cache::store::custom::CustomStore;
use crate::cache::store::l2::L2;
use crate::cache::store::locks::{LoadLocks, ThreadLocker};
use crate::cache::store::no_store::NoStore;
use crate::host::{Area, CacheChannel, Medium, StoreName, join_cache};
use crate::parts::backend::{Backend, Binding, Reach};
use crate::{
    Access, Backplane, Cache, Client, Codec, Directory, Error, FileBackplane, FileLocker,
    FileStore, Locker, OnWaitTimeout, Options, RespBackplane, RespStore, Result, Store, TestClock,
};

const DEFAULT_CAPACITY: u64 = 10_000;
const MAX_NAME_BYTES: usize = 1024;

/// Configures a [`Cache`].
///
/// With no directory, server or store, the cache lives in this process's memory alone.
///
/// Processes that share a cache must agree on its value type. A stored value that does not decode
/// is a miss, so put a version in the name when the type changes.
///
/// ```
/// use hostcache::{Access, Cache, Directory};
/// use std::time::Duration;
///
/// # let temp = tempfile::tempdir()?;
/// # let dir = Directory::open(temp.path(), Access::Owner)?;
/// let cache = Cache::<String>::builder("pages-v2")
///     .directory(&dir)
///     .ttl(Duration::from_secs(60))
///     .stale_if_error(Duration::from_secs(3600))
///     .max_weight(16 << 20, |key, page| (key.len() + page.len()) as u64)
///     .build()?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[must_use]
pub struct CacheBuilder<V> {
    name: String,
    codec: ValueCodec<V>,
    options: Options,
    directory: Option<Directory>,
    /// Each choice that was made. More than one is a conflict.
    second_levels: Vec<SecondLevel>,
    backplane: Option<Arc<dyn Backplane>>,
    locker: Option<Arc<dyn Locker>>,
    capacity: Option<u64>,
    weight: Option<(u64, Weigher<V>)>,
    memory_ttl: Option<Duration>,
    max_disk_bytes: Option<u64>,
    breaker: Duration,
    background_threads: usize,
    clock: Option<TestClock>,
}

enum SecondLevel {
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
    /// survives a trip through JSON survives this too, with two exceptions: `RawValue` cannot be
    /// read back, and an untagged enum may take a byte string for text.
    ///
    /// Some things no codec can keep. `Some(None)` and `Some(())` come back as `None`, and a field
    /// with `skip_serializing` comes back as its default. The process that stored such a value
    /// has the original in memory, so it may differ from the others.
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
    fn new(name: &str, codec: ValueCodec<V>) -> Self {
        Self {
            name: name.to_owned(),
            codec,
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
        }
    }

    /// Shares the cache with every process that opens it under the same name in `directory`.
    ///
    /// An owner's or group's directory holds the values, unless another store is given, and no
    /// read there is stale. One that is open to everyone carries only notifications and locks, so
    /// it needs a store or [`memory_only`](Self::memory_only).
    pub fn directory(self, directory: &Directory) -> Self {
        Self { directory: Some(directory.clone()), ..self }
    }

    /// Keeps values on a Redis, Valkey or Ruvio server, under the cache's name, and announces
    /// writes on its channel `{name}.Backplane:v2`. With a [`directory`](Self::directory) as well,
    /// no read is stale for a write on this host.
    ///
    /// The cache can be built while the server is down. For as long as it cannot hear the
    /// channel, it serves nothing from memory as fresh.
    pub fn server(mut self, client: &Client) -> Self {
        self.second_levels.push(SecondLevel::Server(client.clone()));
        self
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
    pub fn backplane(self, backplane: impl Backplane + 'static) -> Self {
        Self { backplane: Some(Arc::new(backplane)), ..self }
    }

    /// Lets one process at a time load a key, where the store cannot see to that. This crate's
    /// stores can, and do not use it.
    pub fn locker(self, locker: impl Locker + 'static) -> Self {
        Self { locker: Some(Arc::new(locker)), ..self }
    }

    /// The most entries in memory. Default: 10,000.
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
    /// The limit is kept with the cache, and applies to every process until one gives another.
    /// Default: 1 GiB.
    pub fn max_disk_bytes(self, limit: u64) -> Self {
        Self { max_disk_bytes: Some(limit), ..self }
    }

    /// How long a server, or a store or backplane of your own, is left alone after it fails. Reads
    /// then miss and writes fail at once, until one call tries again. Zero turns this off.
    /// Default: 3 s.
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

    fn check(&self) -> Result<()> {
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

impl<V: Clone + Send + Sync + 'static> CacheBuilder<V> {
    /// Opens the cache.
    ///
    /// # Errors
    /// Fails if a setting is invalid or conflicts with another, if the directory or backplane
    /// cannot be used, if the server refuses scripts, or if the directory records another store
    /// for this cache.
    pub fn build(self) -> Result<Cache<V>> {
        let name = self.name.clone();
        self.check()
            .and_then(|()| self.wire())
            .map_err(|error| error.at(format_args!("cache {name:?}")))
    }

    fn wire(mut self) -> Result<Cache<V>> {
        let clock = self.clock.clone().map_or(Clock::System, Clock::Test);
        let observer = Arc::new(Observer::new(&self.name));
        let binding = match self.second_levels.first() {
            Some(SecondLevel::Store(store)) => store.bind(&self.name),
            Some(SecondLevel::Server(client)) => Some(RespStore::for_cache(client, &self.name)?),
            _ => None,
        };
        let store_name = match (&binding, self.second_levels.first()) {
            (Some(Binding { identity, .. }), _) => identity,
            (None, Some(SecondLevel::MemoryOnly)) => StoreName::NONE,
            (None, Some(_)) => StoreName::CUSTOM,
            (None, None) => StoreName::DIRECTORY,
        };
        let tables = match &self.directory {
            Some(directory) => join_cache(directory, &self.name, store_name)?.map(Arc::new),
            None => None,
        };
        let levels = match (self.second_levels.first(), &self.directory) {
            (Some(SecondLevel::MemoryOnly), _) | (None, None) => Levels::MemoryOnly,
            _ => Levels::MemoryAndStore,
        };
        let identity = self.identity(binding.as_ref());
        let (capacity, weigher) = self.weight.take().unzip();
        let capacity = capacity.or(self.capacity).unwrap_or(DEFAULT_CAPACITY);
        let limits =
            Limits { capacity, weigher, memory_ttl: self.memory_ttl.unwrap_or(Duration::MAX) };
        let l1 = Arc::new(L1::new(limits, levels, tables, clock, observer));
        let breaker = |part, pause| {
            Arc::new(Breaker::new(part, pause, l1.clock.clone(), l1.observer.clone()))
        };
        // A directory does not go away as a whole: its time-outs are those of one lock.
        let is_remote = !self.second_levels.is_empty()
            && binding.as_ref().is_none_or(|binding| binding.reach == Reach::Network);
        let store_breaker = breaker("store", if is_remote { self.breaker } else { Duration::ZERO });
        let backend = match binding {
            Some(binding) => binding.backend,
            None => self.open_backend(&l1)?,
        };
        let listen = |backplane: Arc<dyn Backplane>| {
            let subscription = backplane.subscribe()?;
            let breaker = breaker("backplane", self.breaker);
            Ok::<_, Error>(Publisher::Backplane { backplane, subscription, breaker })
        };
        let backplane = match (self.backplane, self.second_levels.first()) {
            (None, Some(SecondLevel::Server(client))) => {
                Some(Arc::new(RespBackplane::for_cache(client, &self.name)?) as _)
            }
            (backplane, _) => backplane,
        };
        let publisher = match (backplane, &self.directory) {
            (Some(backplane), _) => listen(backplane)?,
            (None, Some(directory)) if l1.tables.is_none() => {
                listen(Arc::new(FileBackplane::new(directory, &self.name)?))?
            }
            (None, Some(directory)) => {
                let medium =
                    if self.second_levels.is_empty() { Medium::Log } else { Medium::Files };
                Publisher::Mailbox(CacheChannel::new(directory, &self.name, medium)?)
            }
            (None, None) => Publisher::None,
        };
        let engine = Arc::new(Engine {
            l1,
            l2: L2 { backend, breaker: store_breaker, backlog: Arc::default() },
            codec: self.codec,
            publisher,
            identity,
            workers: PerProcess::new(),
            max_threads: self.background_threads,
        });
        engine.retry_backlog();
        engine.follow_backplane();
        // A server that did not take the subscription is not made to cost a second time-out.
        if let Some(SecondLevel::Server(client)) = self.second_levels.first()
            && !engine.l1.is_disconnected()
        {
            RespStore::require_scripts(client, &self.name)?;
        }
        Ok(Cache { engine, options: Arc::new(self.options) })
    }

    /// The second level, where it is not a store with leases of its own.
    fn open_backend(&self, l1: &Arc<L1<V>>) -> Result<Arc<dyn Backend>> {
        let observer = &l1.observer;
        let locks = || {
            let locker = match (&self.locker, &self.directory) {
                (Some(locker), _) => Some(locker.clone()),
                (None, Some(directory)) => {
                    Some(Arc::new(FileLocker::new(directory, &self.name)?) as _)
                }
                (None, None) => None,
            };
            Ok::<_, Error>(locker.map(|locker| LoadLocks { locker, observer: observer.clone() }))
        };
        Ok(match (self.second_levels.first(), &self.directory) {
            (Some(SecondLevel::Store(store)), _) => {
                let threads_only = || LoadLocks {
                    locker: Arc::new(ThreadLocker::default()),
                    observer: observer.clone(),
                };
                let custom = CustomStore::new(
                    &self.name,
                    store.clone(),
                    locks()?.unwrap_or_else(threads_only),
                );
                Arc::new(custom)
            }
            (None, Some(directory)) => {
                let mut files = FileStore::builder(directory, &self.name);
                if let Some(limit) = self.max_disk_bytes {
                    files = files.max_bytes(limit);
                }
                if let Some(clock) = &self.clock {
                    files = files.clock(clock);
                }
                files.build_in(Area::Caches)?.into_backend()
            }
            _ => Arc::new(NoStore::new(&self.name, locks()?, l1.tables.clone())),
        })
    }

    /// Lets a loader be told that it waits for itself, even through a handle built separately.
    fn identity(&self, binding: Option<&Binding>) -> u64 {
        let place = match (binding, &self.directory, &self.locker) {
            (Some(binding), ..) => binding.identity.clone(),
            (None, Some(directory), _) => directory.path().display().to_string(),
            (None, None, Some(_)) => "a locker".to_owned(),
            (None, None, None) => return random(),
        };
        xxh3_64(format!("{place}\0{}", self.name).as_bytes())
    }
}

impl<V> fmt::Debug for CacheBuilder<V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("CacheBuilder");
        fields.field("name", &self.name).field("directory", &self.directory).finish_non_exhaustive()
    }
}
