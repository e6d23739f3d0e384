//! Reads and loads of many keys at once.

use crate::base::limits::check_key;
use crate::cache::engine::load::{Purpose, Request};
use crate::{Answer, Cache, Entry, Error, LoadError, Result};

const MAX_KEYS: usize = 65_536;

impl<V: Clone + Send + Sync + 'static> Cache<V> {
    /// The fresh value of each key, in the same order. A server is asked for all of them at once.
    ///
    /// # Errors
    /// Fails if a key is past the limit, or there are more than 65,536.
    pub fn get_many(&self, keys: &[impl AsRef<str>]) -> Result<Vec<Option<V>>> {
        self.batch(keys, |missing| Ok(self.engine.get(missing, |freshness| freshness.fresh_until)))
    }

    /// The value of each key, in the same order, with one call of `loader` for all that are missing.
    ///
    /// The loader gets each missing key once, and returns the pairs that it finds. A key that it
    /// leaves out is `None`, and is not cached. For each key, all holds that does for
    /// [`get_or_load`](Self::get_or_load).
    ///
    /// ```
    /// let cache = hostcache::Cache::builder("lengths").build()?;
    /// cache.set("tea", 3)?;
    /// let lengths = cache.get_or_load_many(&["tea", "coffee"], |missing| {
    ///     assert_eq!(missing, ["coffee"]);
    ///     Ok::<Vec<_>, std::io::Error>(missing.iter().map(|key| (*key, key.len())).collect())
    /// })?;
    /// assert_eq!(lengths, [Some(3), Some(6)]);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    /// As for [`get_or_load`](Self::get_or_load) and [`get_many`](Self::get_many). Stale values
    /// cover the loader's error only if every missing key has one.
    pub fn get_or_load_many<'k, Found, Key, E>(
        &self,
        keys: &'k [impl AsRef<str>],
        loader: impl FnOnce(&[&'k str]) -> Result<Found, E>,
    ) -> Result<Vec<Option<V>>, LoadError<E>>
    where
        Found: IntoIterator<Item = (Key, V)>,
        Key: AsRef<str>,
    {
        self.batch(keys, |missing| {
            Request::new(&self.engine, missing, &self.options, Purpose::Answer).start()?.run(
                |entries: &mut [Entry<V>]| {
                    let asked: Vec<_> = entries
                        .iter()
                        .filter_map(|entry| {
                            Some(missing[missing.binary_search(&entry.key()).ok()?])
                        })
                        .collect();
                    let mut values = vec![None; asked.len()];
                    for (key, value) in loader(&asked)? {
                        if let Ok(place) = asked.binary_search(&key.as_ref()) {
                            values[place] = Some(value);
                        }
                    }
                    Ok(values)
                },
            )
        })
    }

    /// Takes what memory has, and gives `fetch` the other keys, sorted and each once. With the same
    /// order everywhere, overlapping batches meet at their first common key.
    fn batch<'k, E: From<Error>>(
        &self,
        keys: &'k [impl AsRef<str>],
        fetch: impl FnOnce(&[&'k str]) -> Result<Vec<Option<Answer<V>>>, E>,
    ) -> Result<Vec<Option<V>>, E> {
        if keys.len() > MAX_KEYS {
            return Err(Error::invalid(format!(
                "the batch has {} keys; the limit is {MAX_KEYS}",
                keys.len()
            ))
            .into());
        }
        let keys = keys.iter().map(AsRef::as_ref);
        keys.clone().try_for_each(check_key)?;
        let mut values: Vec<_> = keys.clone().map(|key| self.peek(key)).collect();
        let mut missing: Vec<_> =
            keys.zip(0..).filter(|(_, place): &(_, usize)| values[*place].is_none()).collect();
        if missing.is_empty() {
            return Ok(values);
        }
        missing.sort_unstable();
        let same_keys = || missing.chunk_by(|a, b| a.0 == b.0);
        let distinct: Vec<_> = same_keys().map(|same| same[0].0).collect();
        for (same, answer) in same_keys().zip(fetch(&distinct)?) {
            let copies = std::iter::repeat_n(answer.map(Answer::into_value), same.len());
            same.iter().zip(copies).for_each(|((_, place), value)| values[*place] = value);
        }
        Ok(values)
    }
}
