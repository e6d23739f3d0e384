//! The [`Store`] trait.

use crate::parts::backend::Binding;
use crate::{Error, Expiry, LoadError, Result};

/// Shared storage for bytes.
///
/// Empty keys and empty values are valid, and an empty value is not a miss. Damage and outages
/// are errors, never misses. A read never revives an expired entry.
///
/// A store of your own that wraps a [`FileStore`](crate::FileStore) or a
/// [`RespStore`](crate::RespStore) loses their native leases. A cache treats it like any other
/// store of yours: it names its entries differently, and needs a
/// [`locker`](crate::CacheBuilder::locker) or a directory to order loads and writes across
/// processes. A reference, a `Box` or an `Arc` keeps the leases.
///
/// ```
/// use hostcache::{Cache, Expiry, Result, Store};
/// use std::collections::HashMap;
/// use std::sync::Mutex;
///
/// /// A store for tests. A real one would drop each entry as its [`Expiry`] says.
/// #[derive(Default)]
/// struct Map(Mutex<HashMap<String, Vec<u8>>>);
///
/// impl Store for Map {
///     fn get(&self, key: &str) -> Result<Option<Vec<u8>>> {
///         Ok(self.0.lock().unwrap().get(key).cloned())
///     }
///
///     fn set(&self, key: &str, value: &[u8], _: Expiry) -> Result<()> {
///         self.0.lock().unwrap().insert(key.into(), value.into());
///         Ok(())
///     }
///
///     fn remove(&self, key: &str) -> Result<()> {
///         self.0.lock().unwrap().remove(key);
///         Ok(())
///     }
/// }
///
/// let store = std::sync::Arc::new(Map::default());
/// let open = || Cache::builder("prices").store(store.clone()).build();
/// open()?.set("tea", 3)?;
/// assert_eq!(open()?.get("tea")?, Some(3));
/// # Ok::<(), hostcache::Error>(())
/// ```
#[auto_impl::auto_impl(&, Box, Arc)]
pub trait Store: Send + Sync {
    /// Reads a value and renews its sliding expiry.
    ///
    /// # Errors
    /// Fails if the store cannot be read, the entry is damaged, or the key is past the limit.
    fn get(&self, key: &str) -> Result<Option<Vec<u8>>>;

    /// Writes a value, replacing any other.
    ///
    /// # Errors
    /// Fails if the store cannot be written, or the key, value or expiry is refused.
    fn set(&self, key: &str, value: &[u8], expiry: Expiry) -> Result<()>;

    /// Removes a value. Removing an absent key succeeds.
    ///
    /// # Errors
    /// Fails if the store cannot be written, or the key is past the limit.
    fn remove(&self, key: &str) -> Result<()>;

    /// Renews a value's sliding expiry without returning it.
    ///
    /// # Errors
    /// As for [`get`](Self::get).
    fn refresh(&self, key: &str) -> Result<()> {
        self.get(key).map(drop)
    }

    /// Reads a value, or calls `create` and stores its result.
    ///
    /// This crate's stores call `create` once across all processes. For other stores it is a
    /// plain read and write, unless they override [`fill`](Self::fill).
    ///
    /// It can be called on a `Box<dyn Store>` or an `Arc<dyn Store>`. Rust allows no generic method
    /// on a bare `&dyn Store`, so there, call [`fill`](Self::fill) or `(&store).get_or_create(..)`.
    ///
    /// # Errors
    /// Returns the error of `create`, or fails as [`get`](Self::get) and [`set`](Self::set) do.
    #[auto_impl(keep_default_for(&, Box, Arc))]
    fn get_or_create<E>(
        &self,
        key: &str,
        expiry: Expiry,
        create: impl FnOnce() -> Result<Vec<u8>, E>,
    ) -> Result<Vec<u8>, LoadError<E>>
    where
        Self: Sized,
    {
        let mut failure = None;
        let create = Box::new(|| {
            create().map_err(|error| {
                failure = Some(error);
                Error::other("the value could not be created")
            })
        });
        let filled = self.fill(key, expiry, create);
        filled.map_err(|error| failure.map_or(LoadError::Cache(error), LoadError::Loader))
    }

    /// Does the work of [`get_or_create`](Self::get_or_create). Override it if your store can keep
    /// callers from creating the same value at once.
    ///
    /// # Errors
    /// As for [`get_or_create`](Self::get_or_create).
    fn fill(
        &self,
        key: &str,
        expiry: Expiry,
        create: Box<dyn FnOnce() -> Result<Vec<u8>> + '_>,
    ) -> Result<Vec<u8>> {
        if let Some(value) = self.get(key)? {
            return Ok(value);
        }
        let value = create()?;
        self.set(key, &value, expiry)?;
        Ok(value)
    }

    /// Gives a cache the leases of this crate's stores. Nobody else can name the return type.
    #[doc(hidden)]
    fn bind(&self, _cache: &str) -> Option<Binding> {
        None
    }
}
