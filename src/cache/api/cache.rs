//! The handle to a cache, and its calls for one key.

use std::fmt;
use std::sync::Arc;

use crate::base::clock::Timestamp;
use crate::base::limits::check_key;
use crate::cache::engine::load::{Purpose, Request};
use crate::cache::engine::write::Write;
use crate::cache::engine::{Blocking, Engine};
use crate::cache::model::freshness::Freshness;
use crate::{Answer, Entry, Event, LoadError, Options, Result, Stats, Subscription, Target};

/// A cache with two levels: this process's memory, and behind it a store that processes share.
///
/// A value is *fresh* until its lifetime ends or a write replaces it. After that it is *stale*, and
/// serves only as a *fallback*, if [`stale_if_error`](crate::Options::stale_if_error) asks for one.
/// A *loader* is the closure that fetches a missing value, and a *load* is one run of it.
///
/// Clones are cheap and share everything. A hit clones its value, so wrap large ones in an `Arc`.
/// A value's `Clone` and `Drop` must not call the cache. Keys are any text of up to 128 KiB.
///
/// ```
/// use hostcache::{Access, Cache, Directory};
/// use std::time::Duration;
///
/// # let temp = tempfile::tempdir()?;
/// # let path = temp.path();
/// let dir = Directory::open(path, Access::Owner)?;
/// let cache = Cache::<String>::builder("products").directory(&dir).ttl(Duration::from_secs(60)).build()?;
///
/// let name = cache.get_or_load("42", || Ok::<_, std::io::Error>("teapot".to_owned()))?;
/// assert_eq!(cache.get("42")?, Some(name));
///
/// cache.remove("42")?;
/// assert_eq!(cache.get("42")?, None);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Cache<V> {
    pub(super) engine: Arc<Engine<V>>,
    pub(super) options: Arc<Options>,
}

impl<V: Clone + Send + Sync + 'static> Cache<V> {
    /// A handle to the same cache whose calls use `options`, and this handle's for the rest.
    ///
    /// ```
    /// use hostcache::{Cache, Options};
    /// use std::time::Duration;
    ///
    /// let cache = Cache::builder("prices").build()?;
    /// cache.with(Options::new().ttl(Duration::from_secs(5)).tag("drinks")).set("tea", 3)?;
    /// cache.remove_by_tag("drinks")?;
    /// assert_eq!(cache.get("tea")?, None);
    /// # Ok::<(), hostcache::Error>(())
    /// ```
    #[must_use]
    pub fn with(&self, options: Options) -> Self {
        Self { engine: self.engine.clone(), options: Arc::new(options.over(&self.options)) }
    }

    /// The fresh value of `key`. A failure of the store is a counted, logged miss.
    ///
    /// # Errors
    /// Fails if the key is past the limit.
    #[inline]
    pub fn get(&self, key: &str) -> Result<Option<V>> {
        match self.hit(key) {
            Some(value) => Ok(Some(value)),
            None => {
                Ok(self.read_one(key, |freshness| freshness.fresh_until)?.map(Answer::into_value))
            }
        }
    }

    /// The fresh value of `key`, if this process has it in memory.
    ///
    /// It never waits or reads the store, so async code can call it directly. `None` says only
    /// that another call must decide, and is not counted as a miss. That includes when memory must
    /// first be brought up to date in a way that could block, as after a fork.
    ///
    /// ```
    /// let cache = hostcache::Cache::builder("prices").build()?;
    /// assert_eq!(cache.peek("tea"), None);
    /// cache.set("tea", 3)?;
    /// assert_eq!(cache.peek("tea"), Some(3));
    /// # Ok::<(), hostcache::Error>(())
    /// ```
    #[inline]
    pub fn peek(&self, key: &str) -> Option<V> {
        self.engine.hit(key, Blocking::Never, |_, _| true)
    }

    #[inline]
    pub(super) fn hit(&self, key: &str) -> Option<V> {
        self.engine.hit(key, Blocking::Allowed, |_, _| true)
    }

    /// The value of `key` even if it has expired, for as long as it may serve as a fallback.
    ///
    /// # Errors
    /// Fails if the key is past the limit.
    pub fn get_stale(&self, key: &str) -> Result<Option<Answer<V>>> {
        self.read_one(key, |freshness| freshness.stale_until)
    }

    #[inline(never)]
    fn read_one(
        &self,
        key: &str,
        served_until: fn(&Freshness) -> Timestamp,
    ) -> Result<Option<Answer<V>>> {
        check_key(key)?;
        Ok(self.engine.get(&[key], served_until).pop().flatten())
    }

    /// The value of `key`, from `loader` if the cache has no fresh one.
    ///
    /// One loader runs at a time for a key, across threads and processes; other callers wait for
    /// its value. If the key is written meanwhile, the value goes to its own caller alone. If the
    /// store fails, the value is still returned.
    ///
    /// To cache "no such row", make the value an `Option`, as the example on [`Entry`] does. This
    /// call ignores `soft_timeout`, `hard_timeout` and `refresh_ahead`, which need
    /// [`fetch_detached`](Self::fetch_detached).
    ///
    /// # Errors
    /// [`LoadError::Loader`] holds the loader's error, unless a stale value covers it. The cache
    /// fails if the key or a tag is past its limit, if this thread is already loading the key, or
    /// as [`Options::on_wait_timeout`] and [`Options::share_failures`] ask.
    #[inline]
    pub fn get_or_load<E>(
        &self,
        key: &str,
        loader: impl FnOnce() -> Result<V, E>,
    ) -> Result<V, LoadError<E>> {
        self.get_or_load_with(key, |_| loader())
    }

    /// Like [`get_or_load`](Self::get_or_load), for a loader that cannot fail.
    ///
    /// ```
    /// let cache = hostcache::Cache::builder("sums").build()?;
    /// assert_eq!(cache.get_or_compute("to 100", || (1..=100).sum::<u32>())?, 5050);
    /// # Ok::<(), hostcache::Error>(())
    /// ```
    ///
    /// # Errors
    /// Fails where the cache would fail in [`get_or_load`](Self::get_or_load).
    #[inline]
    pub fn get_or_compute(&self, key: &str, loader: impl FnOnce() -> V) -> Result<V> {
        self.get_or_load(key, || Ok(loader())).map_err(LoadError::into_inner)
    }

    /// Like [`get_or_load`](Self::get_or_load), with a loader that controls its [`Entry`].
    ///
    /// # Errors
    /// As for [`get_or_load`](Self::get_or_load).
    #[inline]
    pub fn get_or_load_with<E>(
        &self,
        key: &str,
        loader: impl FnOnce(&mut Entry<V>) -> Result<V, E>,
    ) -> Result<V, LoadError<E>> {
        self.fetch(key, loader).map(Answer::into_value)
    }

    /// Like [`get_or_load_with`](Self::get_or_load_with), and says whether the value is stale.
    ///
    /// # Errors
    /// As for [`get_or_load`](Self::get_or_load).
    #[inline]
    pub fn fetch<E>(
        &self,
        key: &str,
        loader: impl FnOnce(&mut Entry<V>) -> Result<V, E>,
    ) -> Result<Answer<V>, LoadError<E>> {
        match self.hit(key) {
            Some(value) => Ok(Answer::Fresh(value)),
            None => self.load_one(key, loader),
        }
    }

    #[inline(never)]
    fn load_one<E>(
        &self,
        key: &str,
        loader: impl FnOnce(&mut Entry<V>) -> Result<V, E>,
    ) -> Result<Answer<V>, LoadError<E>> {
        check_key(key)?;
        let Self { engine, options } = self;
        engine.load_unshared(key, options, loader).unwrap_or_else(|loader| {
            Request::new(engine, &[key], options, Purpose::Answer).start()?.run_one(loader)
        })
    }

    /// Stores `value`. If a load of `key` is under way, its result is not stored.
    ///
    /// After changing a database row, prefer [`remove`](Self::remove): two writers can reach the
    /// database in one order and the cache in the other, which leaves the older value cached.
    ///
    /// # Errors
    /// Fails if the key, a tag or the encoded value (64 MiB, less 64 KiB) is past its limit, if
    /// the value cannot be encoded, or if the store or backplane fails.
    ///
    /// The old value is outdated even then, so the key is removed instead. The same happens if the
    /// codec, the weigher or a store of your own panics. While the store is down, this process
    /// stops serving the old value at once, and removes it for the others as soon as it can.
    pub fn set(&self, key: &str, value: V) -> Result<()> {
        check_key(key)?;
        self.engine.write_keys([(key, Some(value))], &self.options)
    }

    /// Removes `key`, and leaves no fallback. If a load of it is under way, its result is not stored.
    ///
    /// # Errors
    /// Fails if the key is past the limit, or the store or backplane fails.
    pub fn remove(&self, key: &str) -> Result<()> {
        self.engine.write(vec![Write::Remove(Target::Key(key))])
    }

    /// Like [`remove`](Self::remove), but keeps the value as a fallback.
    ///
    /// The next loader still sees it as [`Entry::previous`]. The result of a load that is under
    /// way is not stored, so for an access token that was rejected, use [`expire_if`](Self::expire_if).
    /// This call could discard another worker's refresh, whose refresh token is spent by then.
    ///
    /// # Errors
    /// As for [`remove`](Self::remove).
    pub fn expire(&self, key: &str) -> Result<()> {
        self.engine.write(vec![Write::Expire(key)])
    }

    /// Removes every entry that has `tag`, including those being loaded. It visits none of them.
    ///
    /// # Errors
    /// Fails if the tag is over 256 bytes, or the store or backplane fails.
    pub fn remove_by_tag(&self, tag: &str) -> Result<()> {
        self.engine.write(vec![Write::Remove(Target::Tag(tag))])
    }

    /// Removes every entry, including those being loaded.
    ///
    /// A directory gets its space back at once. On a server or in a store of your own, the entries'
    /// bytes stay until they expire or are evicted, so use [`remove`](Self::remove) for a secret.
    ///
    /// # Errors
    /// Fails if the store or backplane fails.
    pub fn clear(&self) -> Result<()> {
        self.engine.write(vec![Write::Remove(Target::All)])
    }

    /// Listens to the writes of other processes, and of handles that were built separately. Loads
    /// are not writes.
    ///
    /// # Errors
    /// Fails if the cache has no directory, server or backplane, or listening could not start.
    pub fn subscribe(&self) -> Result<Subscription> {
        self.engine.coherence.subscribe()
    }

    /// A channel of what this cache does in this process from now on, apart from hits in memory.
    ///
    /// It holds 1,024 events. Further ones are dropped and counted, so a slow consumer never
    /// holds the cache up.
    pub fn events(&self) -> crossbeam_channel::Receiver<Event> {
        self.engine.observer().listen()
    }

    /// What this cache has done in this process.
    ///
    /// ```
    /// let cache = hostcache::Cache::builder("prices").build()?;
    /// cache.set("tea", 3)?;
    /// cache.get("tea")?;
    /// assert_eq!(cache.stats().l1_hits, 1);
    /// # Ok::<(), hostcache::Error>(())
    /// ```
    pub fn stats(&self) -> Stats {
        self.engine.observer().stats(self.engine.l1.size().0 as u64)
    }
}

impl<V> Clone for Cache<V> {
    fn clone(&self) -> Self {
        Self { engine: self.engine.clone(), options: self.options.clone() }
    }
}

// A loader's panic leaves the cache whole: guards release its permit and its lease.
impl<V> std::panic::UnwindSafe for Cache<V> {}
impl<V> std::panic::RefUnwindSafe for Cache<V> {}

impl<V> fmt::Debug for Cache<V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cache")
            .field("name", &self.engine.l1.observer.cache)
            .finish_non_exhaustive()
    }
}
