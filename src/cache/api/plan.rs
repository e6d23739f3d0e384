//! Resolves a builder's settings into the parts of a cache, and joins those.

use std::sync::Arc;
use std::time::Duration;

use xxhash_rust::xxh3::xxh3_64;

use super::builder::{CacheBuilder, SecondLevel};
use crate::base::clock::Clock;
use crate::base::process::{PerProcess, random};
use crate::base::text::excerpt;
use crate::cache::coherence::{Channel, Coherence};
use crate::cache::engine::{Atomicity, Engine, Sharing};
use crate::cache::memory::l1::{L1, Levels, Settings};
use crate::cache::stats::Observer;
use crate::cache::store::breaker::Breaker;
use crate::cache::store::custom::CustomStore;
use crate::cache::store::failover::Failover;
use crate::cache::store::l2::L2;
use crate::cache::store::locks::{LoadLocks, ThreadLocker};
use crate::cache::store::no_store::NoStore;
use crate::host::store::blobs::BlobStore;
use crate::host::{Area, CacheChannel, StoreName, join_cache};
use crate::parts::backend::{Backend, Binding, Reach};
use crate::parts::shared_log::SharedLog;
use crate::resp::write_log::{LogReader, Strict, WriteLog};
use crate::{
    Access, Backplane, Cache, Directory, Error, ErrorKind, FileBackplane, FileLocker, FileStore,
    Locker, RespBackplane, RespStore, Result,
};

const DEFAULT_CAPACITY: u64 = 10_000;

struct Plan {
    levels: Levels,
    backend: Arc<dyn Backend>,
    /// Only a store on the network has a breaker. A directory's time-outs are those of one lock.
    reach: Reach,
    atomicity: Atomicity,
    /// Where loaders wait for each other, if that is not only in one handle.
    meeting_point: Option<String>,
    channel: Channel,
    change_log: Option<Arc<SharedLog>>,
    write_log: Option<Arc<WriteLog>>,
    observer: Arc<Observer>,
}

impl Plan {
    fn with_store(self, backend: Arc<dyn Backend>, reach: Reach) -> Self {
        Self {
            levels: Levels::MemoryAndStore,
            atomicity: Atomicity::Complete,
            backend,
            reach,
            ..self
        }
    }

    fn bound_to(self, Binding { backend, identity, reach }: Binding) -> Self {
        Self { meeting_point: Some(identity), ..self.with_store(backend, reach) }
    }

    fn locks(&self, locker: Arc<dyn Locker>) -> LoadLocks {
        LoadLocks { locker, observer: self.observer.clone() }
    }
}

impl<V: Clone + Send + Sync + 'static> CacheBuilder<V> {
    /// Opens the cache.
    ///
    /// # Errors
    /// Fails if a setting is invalid or conflicts with another, if the directory cannot be used, if
    /// the server or the backplane refuses what the cache needs, or if the directory records
    /// another store for this cache. An outage of the server or the backplane is no failure.
    pub fn build(self) -> Result<Cache<V>> {
        let name = excerpt(&self.name).into_owned();
        let cache = self.check().and_then(|()| self.plan()).and_then(|plan| self.assemble(plan));
        cache.map_err(|error| error.at(format_args!("cache {name:?}")))
    }

    /// Opens a cache that keeps nothing in memory, because a copy there would hold its blob's file.
    pub(super) fn build_for_blobs(self) -> Result<(Cache<V>, BlobStore)> {
        let name = excerpt(&self.name).into_owned();
        let build = || {
            let directory = self.private_directory().ok_or_else(|| {
                Error::config("a BlobCache needs a directory with Access::Owner or Access::Group")
            })?;
            self.check()?;
            let (plan, files) =
                (self.join(StoreName::DIRECTORY, None)?, self.open_files(directory)?);
            let (blobs, plan) =
                (files.blobs()?, plan.with_store(files.into_backend(), Reach::Host));
            Ok((Self { capacity: Some(0), ..self }.assemble(plan)?, blobs))
        };
        build().map_err(|error: Error| error.at(format_args!("cache {name:?}")))
    }

    fn plan(&self) -> Result<Plan> {
        let level = self.second_levels.first();
        let binding = match level {
            Some(SecondLevel::Store(store)) => store.bind(&self.name),
            _ => None,
        };
        Ok(match (level, binding, &self.directory) {
            (None, _, Some(directory)) => self
                .join(StoreName::DIRECTORY, None)?
                .with_store(self.open_files(directory)?.into_backend(), Reach::Host),
            (Some(SecondLevel::Server(client)), ..) => {
                let (binding, log) = RespStore::for_cache(client, &self.name)?;
                let backplane = Arc::new(RespBackplane::for_cache(client, &self.name)?);
                // A strict write's message must follow its completion.
                if self.backplane.is_none() && self.strict_term.is_none() {
                    backplane.lend_channel(&log);
                }
                let plan = self.join(&binding.identity, Some(backplane))?;
                Plan { write_log: Some(log), ..plan.bound_to(binding) }
            }
            // One of this crate's stores.
            (_, Some(binding), _) => self.join(&binding.identity, None)?.bound_to(binding),
            (Some(SecondLevel::Store(store)), None, _) => {
                let (plan, locker) = (self.join(StoreName::CUSTOM, None)?, self.shared_locker()?);
                let atomicity = match locker {
                    Some(_) => Atomicity::Complete,
                    None => Atomicity::Partial(
                        "a store of your own needs a locker or a directory for that",
                    ),
                };
                let locks = plan.locks(locker.unwrap_or_else(|| Arc::new(ThreadLocker::default())));
                let custom = Arc::new(CustomStore::new(&self.name, store.clone(), locks));
                Plan { atomicity, ..plan.with_store(custom, Reach::Network) }
            }
            (Some(SecondLevel::MemoryOnly), _, Some(directory))
                if *directory.access() != Access::Everyone =>
            {
                let plan = self.join(StoreName::NONE, None)?;
                let leases = NoStore::Leases(
                    self.open_files(directory)?.into_backend(),
                    plan.observer.clone(),
                );
                Plan { backend: Arc::new(leases), ..plan }
            }
            (Some(SecondLevel::MemoryOnly) | None, ..) => {
                let plan = self.join(StoreName::NONE, None)?;
                let locks = self.shared_locker()?.map(|locker| plan.locks(locker));
                Plan { backend: Arc::new(NoStore::with_locks(&self.name, locks)), ..plan }
            }
        })
    }

    /// The plan of a cache with no store. It joins the directory, if there is one, as a user of
    /// `store`. The builder's backplane comes before the `server`'s, and that before the directory.
    fn join(&self, store: &str, server: Option<Arc<dyn Backplane>>) -> Result<Plan> {
        let (name, directory) = (&self.name, self.directory.as_ref());
        let change_log = directory.map(|it| join_cache(it, name, store)).transpose()?.flatten();
        let channel = match (self.backplane.clone().or(server), directory, &change_log) {
            (Some(backplane), ..) => Channel::Backplane(backplane),
            (None, Some(it), Some(_)) => Channel::MessageLog(CacheChannel::new(it, name)?),
            (None, Some(it), None) => {
                Channel::Backplane(Arc::new(FileBackplane::new(it, name)?) as _)
            }
            (None, None, _) => Channel::None,
        };
        let atomicity = match channel {
            Channel::None => Atomicity::Complete,
            _ => Atomicity::Partial("with no store, each process has a value of its own"),
        };
        let in_directory = directory.map(|directory| directory.path().display().to_string());
        let change_log = change_log.map(Arc::new);
        Ok(Plan {
            levels: Levels::MemoryOnly,
            backend: Arc::new(NoStore::with_locks(name, None)),
            reach: Reach::Host,
            atomicity,
            meeting_point: in_directory.or(self.locker.as_ref().map(|_| "a locker".to_owned())),
            channel,
            observer: Observer::new(name, change_log.clone()),
            change_log,
            write_log: None,
        })
    }

    fn open_files(&self, directory: &Directory) -> Result<FileStore> {
        let mut files = FileStore::builder(directory, &self.name);
        if let Some(limit) = self.max_disk_bytes {
            files = files.max_bytes(limit);
        }
        if let Some(clock) = &self.clock {
            files = files.clock(clock);
        }
        files.build_in(Area::Caches)
    }

    fn shared_locker(&self) -> Result<Option<Arc<dyn Locker>>> {
        match (&self.locker, &self.directory) {
            (None, Some(directory)) => Ok(Some(Arc::new(FileLocker::new(directory, &self.name)?))),
            (locker, _) => Ok(locker.clone()),
        }
    }

    fn assemble(self, plan: Plan) -> Result<Cache<V>> {
        let Plan { levels, backend, channel, change_log, write_log, observer, .. } = plan;
        let clock = self.clock.map_or(Clock::System, Clock::Test);
        let strict = self.strict_term.map(|term| Strict { term, trust: Arc::default() });
        let (max_weight, weigher) = self.weight.unzip();
        let sharing = match (levels, &channel, &plan.meeting_point) {
            (Levels::MemoryOnly, Channel::None, None) => Sharing::Nothing,
            _ => Sharing::Something,
        };
        let settings = Settings {
            capacity: max_weight.or(self.capacity).unwrap_or(DEFAULT_CAPACITY),
            weigher,
            memory_ttl: self.memory_ttl.unwrap_or(Duration::MAX),
            outage_ttl: self.outage_ttl,
            trust: strict.as_ref().map(|strict| strict.trust.clone()),
        };
        let pause = if plan.reach == Reach::Network { self.breaker } else { Duration::ZERO };
        let breaker = Breaker::new("store", pause, &clock, &observer);
        let l1 = Arc::new(L1::new(settings, levels, change_log, clock, observer));
        let memory = l1.clone();
        let failover =
            Failover::of(&self.name, &backend, self.on_failover, move || memory.drop_all());
        let l2 = L2 { backend, breaker, backlog: Arc::default(), failover };
        let log_reader = write_log.map(|log| Arc::new(LogReader::new(log, strict, l1.clone())));
        let coherence = Coherence::open(l1.clone(), l2.clone(), channel, log_reader, self.breaker)?;
        let identify = |point| xxh3_64(format!("{point}\0{}", self.name).as_bytes());
        let engine = Arc::new(Engine {
            l1,
            l2,
            coherence,
            codec: self.codec,
            value_version: self.value_version,
            atomicity: plan.atomicity,
            sharing,
            identity: plan.meeting_point.map_or_else(random, identify),
            last_epoch: 0.into(),
            workers: PerProcess::new(),
            max_threads: self.background_threads,
        });
        engine.retry_backlog();
        engine.coherence.start_reading_log().map_err(refused_by_server)?;
        engine.coherence.store_failover_policy();
        Ok(Cache { engine, options: Arc::new(self.options) })
    }
}

/// Without scripts, the cache would share nothing.
fn refused_by_server(error: Error) -> Error {
    let needs_scripts = |error: Error| error.not_applied().at("a cache on a server needs scripts");
    match error.kind() {
        ErrorKind::Server => needs_scripts(error).with_kind(ErrorKind::Config),
        ErrorKind::PermissionDenied => needs_scripts(error),
        _ => error,
    }
}
