//! The handle to a cache of blobs.

use std::cell::Cell;
use std::fmt;
use std::io::Read;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::draft::Draft;
use super::reader::Blob;
use super::writer::{BlobWriter, OnProgress, Progress};
use crate::base::clock::Clock;
use crate::base::limits::check_key;
use crate::cache::api::cache::Cache;
use crate::cache::api::guard::LoadGuard;
use crate::cache::engine::load::{Caller, Purpose, Request, Start, only_answer};
use crate::cache::engine::write::on_panic;
use crate::cache::model::record::Record;
use crate::host::store::blobs::BlobStore;
use crate::parts::recent_keys::Fate;
use crate::{Answer, Entry, Error, ErrorKind, Event, LoadError, Options, Result, Stats};

/// How often reads look for the files of processes that were killed. Loads and writes always do.
const SWEEP_MILLIS: u64 = 250;

/// A cache whose values are files of any size, shared through a directory.
///
/// It makes the promises of a [`Cache`], and has its tags, lifetimes and fallbacks. A loader streams
/// into a file, and readers stream from that or take its path, so a blob never has to fit in memory.
/// A blob is flushed before it is stored, so even after a power cut it is whole or absent.
///
/// ```
/// use hostcache::{Access, BlobCache, Directory};
/// use std::io;
///
/// # let temp = tempfile::tempdir()?;
/// # let path = temp.path();
/// let dir = Directory::open(path, Access::Owner)?;
/// let blobs = BlobCache::builder("artifacts").directory(&dir).max_disk_bytes(20 << 30).build()?;
///
/// let blob = blobs.get_or_load("tea-1.0.tgz", |out| {
///     let mut response: &[u8] = b"an archive";
///     out.entry().tag("registry");
///     io::copy(&mut response, out).map(drop)
/// })?;
/// assert_eq!(std::fs::read(blob.path())?, b"an archive");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct BlobCache {
    cache: Cache<Blob>,
    pub(crate) store: BlobStore,
    swept_at: Arc<AtomicU64>,
    on_progress: OnProgress,
}

/// What [`BlobCache::begin_load`] found. It will never have more variants.
#[derive(Debug)]
#[must_use = "a miss holds the right to load the key"]
#[allow(clippy::large_enum_variant, reason = "it is matched at once, and never kept")]
pub enum BlobLookup {
    /// The blob that [`get_or_load`](BlobCache::get_or_load) would have returned without loading.
    Hit(Blob),
    /// There is no blob, and this caller is the one to load it.
    Miss(BlobWriter),
}

impl BlobCache {
    pub(super) fn new(cache: Cache<Blob>, store: BlobStore) -> Self {
        store.sweep();
        Self { cache, store, swept_at: Arc::default(), on_progress: None }
    }

    /// A handle to the same cache whose calls use `options`, and this handle's for the rest.
    #[must_use]
    pub fn with(&self, options: Options) -> Self {
        Self { cache: self.cache.with(options), ..self.clone() }
    }

    /// A handle to the same cache whose calls `report` how their load is getting on, whether they
    /// run it or wait for it. It is called on the caller's thread: after each write of its own
    /// loader, and up to 20 times a second for another's.
    #[must_use]
    pub fn on_progress(&self, report: impl Fn(Progress) + Send + Sync + 'static) -> Self {
        Self { on_progress: Some(Arc::new(report)), ..self.clone() }
    }

    /// The fresh blob of `key`.
    ///
    /// # Errors
    /// Fails if the key is past the limit.
    pub fn get(&self, key: &str) -> Result<Option<Blob>> {
        self.read(key, Cache::get)
    }

    /// The blob of `key` even if it has expired, for as long as it may serve as a fallback.
    ///
    /// # Errors
    /// Fails if the key is past the limit.
    pub fn get_stale(&self, key: &str) -> Result<Option<Answer<Blob>>> {
        self.read(key, Cache::get_stale)
    }

    fn read<T>(
        &self,
        key: &str,
        read: fn(&Cache<Blob>, &str) -> Result<Option<T>>,
    ) -> Result<Option<T>> {
        check_key(key)?;
        self.sweep_if_due();
        loop {
            let before = self.store.file_of(key);
            match read(&self.cache, key)? {
                // A writer may have replaced the record, and deleted its file before it was opened.
                None if self.store.file_of(key).is_some_and(|now| Some(now) != before) => {}
                found => return Ok(found),
            }
        }
    }

    fn sweep_if_due(&self) {
        let period = Clock::System.at_latest().0 / SWEEP_MILLIS;
        if self.swept_at.swap(period, Relaxed) != period {
            self.store.sweep();
        }
    }

    /// The blob of `key`, which `loader` writes if the cache has no fresh one.
    ///
    /// One loader runs at a time for a key, across threads and processes. The others wait for as
    /// long as it keeps writing, and if it fails or is killed, one of them takes over. A blob that
    /// is larger than the cache's limit is returned, but not stored.
    ///
    /// # Errors
    /// As for [`Cache::get_or_load`]. The cache also fails if it cannot create or flush the file.
    pub fn get_or_load<E>(
        &self,
        key: &str,
        loader: impl FnOnce(&mut BlobWriter) -> Result<(), E>,
    ) -> Result<Blob, LoadError<E>> {
        self.fetch(key, loader).map(Answer::into_value)
    }

    /// Like [`get_or_load`](Self::get_or_load), and says whether the blob is stale.
    ///
    /// # Errors
    /// As for [`get_or_load`](Self::get_or_load).
    pub fn fetch<E>(
        &self,
        key: &str,
        loader: impl FnOnce(&mut BlobWriter) -> Result<(), E>,
    ) -> Result<Answer<Blob>, LoadError<E>> {
        let mut guard = match self.start(key)? {
            Start::Answered(answers) => return Ok(only_answer(answers)?),
            Start::MustLoad(load) => LoadGuard(load),
        };
        let mut writer = match self.draft_for(guard.entry()) {
            Ok(draft) => self.writer(draft, guard),
            Err(error) => return guard.fail().ok_or(error.into()),
        };
        let inside = writer.guard.0.enter();
        let loaded = loader(&mut writer).map_err(LoadError::Loader);
        drop(inside);
        match loaded.and_then(|()| Ok(writer.finish()?)) {
            Ok(blob) => Ok(Answer::Fresh(writer.guard.commit(blob)?)),
            Err(error) => writer.fail().ok_or(error),
        }
    }

    /// The blob of `key`, or the right to load it, as with [`Cache::begin_load`].
    ///
    /// # Errors
    /// Fails where the cache would fail in [`get_or_load`](Self::get_or_load).
    pub fn begin_load(&self, key: &str) -> Result<BlobLookup> {
        self.lookup(self.start(key)?)
    }

    /// Like [`begin_load`](Self::begin_load), but returns `None` at once while another caller is
    /// loading the key.
    ///
    /// # Errors
    /// As for [`begin_load`](Self::begin_load).
    pub fn try_begin_load(&self, key: &str) -> Result<Option<BlobLookup>> {
        self.begin_load_unless(key, &|_| true, Caller::Polling)
    }

    /// As [`Cache::begin_load_unless`]. Here `wait` bounds the whole wait.
    pub(crate) fn begin_load_unless(
        &self,
        key: &str,
        is_usable: &dyn Fn(&Blob) -> bool,
        caller: Caller,
    ) -> Result<Option<BlobLookup>> {
        let keys = [key];
        let start = self.request(&keys)?.accepting(is_usable).start_as(caller)?;
        start.map(|start| self.lookup(start)).transpose()
    }

    fn request<'a>(&'a self, keys: &'a [&'a str; 1]) -> Result<Request<'a, Blob>> {
        check_key(keys[0])?;
        self.sweep_if_due();
        Ok(Request::new(&self.cache.engine, keys, &self.cache.options, Purpose::Answer))
    }

    /// Waits for another's load for as long as that advances.
    fn start(&self, key: &str) -> Result<Start<Blob>> {
        let seen = Cell::new(None);
        let has_advanced = || {
            let new =
                self.store.load_of(key).filter(|load| seen.replace(Some(*load)) != Some(*load));
            if let Some((load, report)) = new.zip(self.on_progress.as_ref()) {
                report(Progress { written: load.written, expected: load.expected });
            }
            new.is_some()
        };
        self.request(&[key])?.waiting_while(&has_advanced).start()
    }

    fn lookup(&self, start: Start<Blob>) -> Result<BlobLookup> {
        Ok(match start {
            Start::Answered(answers) => BlobLookup::Hit(only_answer(answers)?.into_value()),
            Start::MustLoad(load) => {
                let mut guard = LoadGuard(load);
                BlobLookup::Miss(self.writer(self.draft_for(guard.entry())?, guard))
            }
        })
    }

    fn draft_for(&self, entry: &Entry<Blob>) -> Result<Draft> {
        self.store.create(entry.key(), entry.previous().map(Blob::len)).map(Draft::new)
    }

    fn writer(&self, draft: Draft, guard: LoadGuard<Blob>) -> BlobWriter {
        BlobWriter { draft, guard, on_progress: self.on_progress.clone(), written: 0 }
    }

    /// Stores all that `source` gives. If a load of `key` is under way, its result is not stored.
    ///
    /// # Errors
    /// Fails if `source` or the disk fails, or the blob is larger than the cache's limit. As with
    /// [`Cache::set`], the old blob is outdated even then, so the key is removed.
    pub fn set(&self, key: &str, source: impl Read) -> Result<()> {
        check_key(key)?;
        let unreadable = |cause| {
            Error::new(ErrorKind::Io, format!("cannot read the new blob: {cause}")).caused_by(cause)
        };
        let write = || {
            let mut draft = Draft::new(self.store.create(key, None)?);
            draft.copy_from(source, unreadable)?;
            Ok((draft.finish()?, draft))
        };
        let remove = || drop(self.cache.remove(key));
        let (blob, _draft) = on_panic(write, remove).inspect_err(|_: &Error| remove())?;
        self.cache.set(key, blob)
    }

    /// As [`Cache::remove`]. A blob that is held stays readable.
    ///
    /// # Errors
    /// Fails if the key is past the limit, or the directory fails.
    pub fn remove(&self, key: &str) -> Result<()> {
        self.cache.remove(key).inspect(|()| self.store.sweep())
    }

    /// As [`Cache::expire`]. The next loader can still ask its source whether the blob has changed.
    ///
    /// # Errors
    /// As for [`remove`](Self::remove).
    pub fn expire(&self, key: &str) -> Result<()> {
        self.cache.expire(key)
    }

    /// As [`Cache::remove_by_tag`], but it visits every entry, to free the blobs' room at once.
    ///
    /// # Errors
    /// Fails if the tag is over 256 bytes, or the directory fails.
    pub fn remove_by_tag(&self, tag: &str) -> Result<()> {
        self.cache.remove_by_tag(tag)?;
        self.store.evict_where(|key, bytes| {
            let record = Record::decode(key, bytes).ok()?;
            let is_intact = self.cache.engine.markers().are_intact(&record.freshness).ok()?;
            let doomed = record.blob().filter(|_| !is_intact);
            doomed.inspect(|_| self.cache.engine.note_fate(key, Fate::Invalidated))
        });
        self.store.sweep();
        Ok(())
    }

    /// As [`Cache::clear`]. The blobs that are held stay readable.
    ///
    /// # Errors
    /// Fails if the directory fails.
    pub fn clear(&self) -> Result<()> {
        self.cache.clear()
    }

    /// As [`Cache::events`].
    pub fn events(&self) -> crossbeam_channel::Receiver<Event> {
        self.cache.events()
    }

    /// As [`Cache::stats`]. Every hit is one of the store.
    pub fn stats(&self) -> Stats {
        self.cache.stats()
    }
}

// A loader's panic leaves the cache whole: its writer deletes the file and releases the claim.
impl std::panic::UnwindSafe for BlobCache {}
impl std::panic::RefUnwindSafe for BlobCache {}

impl fmt::Debug for BlobCache {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = &self.cache.engine.observer().cache;
        f.debug_struct("BlobCache").field("name", name).finish_non_exhaustive()
    }
}
