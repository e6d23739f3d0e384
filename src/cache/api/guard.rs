//! The load path taken apart, for callers whose loader is not a closure.

use std::fmt;

use super::cache::Cache;
use crate::base::limits::check_key;
use crate::cache::engine::Value;
use crate::cache::engine::load::{Caller, Load, Purpose, Request, Start, only_answer};
use crate::{Answer, Entry, Result};

/// What [`Cache::begin_load`] found. It will never have more variants.
#[derive(Debug)]
#[must_use = "a miss holds the right to load the key"]
pub enum Lookup<V> {
    /// The value that [`get_or_load`](Cache::get_or_load) would have returned without loading.
    Hit(V),
    /// There is no value, and this caller is the one to load it.
    Miss(LoadGuard<V>),
}

/// The right to load one key. Other callers, in every process, wait while it lives.
///
/// It borrows nothing, so it can be sent to another thread or held across an `await`. End it with
/// [`commit`](Self::commit) or [`fail`](Self::fail). Dropping it hands the key to one waiter, and
/// counts as no failure. All three may call the store, and so may block as a write does.
#[must_use = "dropping the guard gives up the load"]
pub struct LoadGuard<V>(pub(crate) Box<Load<V>>);

impl<V: Clone + Send + Sync + 'static> LoadGuard<V> {
    /// The entry that is being loaded, for its previous value, tags and lifetime.
    pub fn entry(&mut self) -> &mut Entry<V> {
        &mut self.0.entries[0]
    }

    /// Stores `value` for everyone, and returns it.
    ///
    /// If the key was written since the guard was made, or the store fails, the value is returned
    /// all the same.
    ///
    /// # Errors
    /// Fails if a tag or the validator is past its limit.
    pub fn commit(self, value: V) -> Result<V> {
        only_answer(self.0.succeed(vec![Some(value)])?).map(Answer::into_value)
    }

    /// Reports that the source failed, and returns the value that may stand in, if there is one.
    ///
    /// This has the effect of a loader's error: it is counted, and it starts the pauses of
    /// [`retry_after`](crate::Options::retry_after) and
    /// [`share_failures`](crate::Options::share_failures).
    ///
    /// ```
    /// use hostcache::{Answer, Cache, Lookup};
    /// use std::time::Duration;
    ///
    /// let cache = Cache::builder("prices").stale_if_error(Duration::from_secs(60)).build()?;
    /// cache.set("tea", 3)?;
    /// cache.expire("tea")?;
    /// if let Lookup::Miss(guard) = cache.begin_load("tea")? {
    ///     assert_eq!(guard.fail(), Some(Answer::Stale(3)));
    /// }
    /// # Ok::<(), hostcache::Error>(())
    /// ```
    pub fn fail(self) -> Option<Answer<V>> {
        self.0.fail()?.pop()?
    }
}

impl<V> fmt::Debug for LoadGuard<V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LoadGuard").finish_non_exhaustive()
    }
}

impl<V: Clone + Send + Sync + 'static> Cache<V> {
    /// The value of `key`, or the right to load it. This is [`get_or_load`](Self::get_or_load)
    /// without the closure, and it waits for another caller's load in the same way.
    ///
    /// A guard belongs to no thread, so the cache cannot tell that a caller who holds one is asking
    /// for the same key again. That call waits for itself, as long as [`wait`](crate::Options::wait)
    /// allows.
    ///
    /// ```
    /// use hostcache::{Cache, Lookup};
    ///
    /// let cache = Cache::builder("prices").build()?;
    /// let price = match cache.begin_load("tea")? {
    ///     Lookup::Hit(price) => price,
    ///     Lookup::Miss(mut guard) => {
    ///         guard.entry().tag("drinks");
    ///         guard.commit(3)?
    ///     }
    /// };
    /// assert_eq!(cache.get("tea")?, Some(price));
    /// # Ok::<(), hostcache::Error>(())
    /// ```
    ///
    /// # Errors
    /// Fails where the cache would fail in [`get_or_load`](Self::get_or_load).
    pub fn begin_load(&self, key: &str) -> Result<Lookup<V>> {
        if let Some(value) = self.hit(key) {
            return Ok(Lookup::Hit(value));
        }
        check_key(key)?;
        lookup(Request::new(&self.engine, &[key], &self.options, Purpose::Answer).start()?)
    }

    /// Like [`begin_load`](Self::begin_load), but returns `None` at once while another caller is
    /// loading the key. It still reads the store.
    ///
    /// ```
    /// let cache = hostcache::Cache::<u32>::builder("prices").build()?;
    /// let first = cache.try_begin_load("tea")?;
    /// assert!(cache.try_begin_load("tea")?.is_none());
    /// drop(first);
    /// assert!(cache.try_begin_load("tea")?.is_some());
    /// # Ok::<(), hostcache::Error>(())
    /// ```
    ///
    /// # Errors
    /// As for [`begin_load`](Self::begin_load).
    pub fn try_begin_load(&self, key: &str) -> Result<Option<Lookup<V>>> {
        if let Some(value) = self.hit(key) {
            return Ok(Some(Lookup::Hit(value)));
        }
        self.begin_load_unless(key, &|_| true, Caller::Polling)
    }

    /// Takes a fresh value that is not usable for a miss, but leaves it for other callers. `None` if
    /// the caller does not wait, and another is loading.
    pub(crate) fn begin_load_unless(
        &self,
        key: &str,
        is_usable: &dyn Fn(&V) -> bool,
        caller: Caller,
    ) -> Result<Option<Lookup<V>>> {
        check_key(key)?;
        let keys = [key];
        let request = Request::new(&self.engine, &keys, &self.options, Purpose::Answer);
        let start = request.accepting(is_usable).start_as(caller)?;
        start.map(lookup).transpose()
    }
}

fn lookup<V: Value>(start: Start<V>) -> Result<Lookup<V>> {
    Ok(match start {
        Start::Answered(answers) => Lookup::Hit(only_answer(answers)?.into_value()),
        Start::MustLoad(load) => Lookup::Miss(LoadGuard(load)),
    })
}
