//! Looks into caches without knowing the type of their values, for tools.

#[cfg(feature = "cli")]
pub mod admin;
mod entry;
#[cfg(feature = "cli")]
pub mod loading;
#[cfg(feature = "cli")]
mod reclaim;
mod validity;

use std::ops::ControlFlow;
use std::time::Duration;

pub use entry::EntryInfo;
use validity::{Judge, Validity};

use crate::base::clock::{Clock, Timestamp};
use crate::base::limits::check_key;
use crate::base::text::excerpt;
use crate::cache::model::record::Record;
use crate::host::{StoreName, bound_caches, store};
use crate::parts::backend::Address;
use crate::parts::browse::Browse;
use crate::{
    Cache, CacheBuilder, Client, Directory, Error, ErrorKind, RawBytes, RespStore, Result,
};

/// Lists and reads the caches in a directory or on a server, whatever their values are.
///
/// It never creates a cache, and its reads neither renew an entry nor count as its use. Like any
/// other process, it converts a cache that an earlier release left in a directory.
///
/// ```
/// use hostcache::{Cache, Inspector};
///
/// # let temp = tempfile::tempdir()?;
/// # let dir = hostcache::Directory::open(temp.path(), hostcache::Access::Owner)?;
/// Cache::builder("prices").directory(&dir).build()?.set("tea", 3)?;
///
/// let inspector = Inspector::directory(&dir);
/// assert_eq!(inspector.caches()?, ["prices"]);
/// assert!(inspector.entry("prices", "tea")?.is_some_and(|entry| entry.is_fresh()));
/// inspector.open("prices")?.remove("tea")?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct Inspector {
    scope: Scope,
    strict_term: Option<Duration>,
}

#[derive(Clone, Debug)]
enum Scope {
    Directory(Directory, Option<Client>),
    Server(Client),
}

/// Where a cache that exists keeps its values.
enum Home<'a> {
    Directory(&'a Directory),
    Server(&'a Client),
    Nowhere,
}

impl Inspector {
    /// For the caches that were built with this directory.
    pub fn directory(directory: &Directory) -> Self {
        Self { scope: Scope::Directory(directory.clone(), None), strict_term: None }
    }

    /// For the caches that were built with this server alone.
    pub fn server(client: &Client) -> Self {
        Self { scope: Scope::Server(client.clone()), strict_term: None }
    }

    /// Adds the server, for caches that were built with a directory and a server.
    #[must_use]
    pub fn and_server(self, client: &Client) -> Self {
        match self.scope {
            Scope::Directory(directory, _) => {
                Self { scope: Scope::Directory(directory, Some(client.clone())), ..self }
            }
            Scope::Server(_) => Self { scope: Scope::Server(client.clone()), ..self },
        }
    }

    /// Makes [`open`](Self::open) give a [strict](crate::CacheBuilder::strict) cache. It finds that
    /// out from the server by itself, unless the server has just lost its data.
    #[must_use]
    pub fn strict(self, lease: Duration) -> Self {
        Self { strict_term: Some(lease), ..self }
    }

    /// The names of the caches, sorted.
    ///
    /// # Errors
    /// Fails if the directory or server cannot be read.
    pub fn caches(&self) -> Result<Vec<String>> {
        let mut names = match &self.scope {
            Scope::Directory(directory, _) => {
                bound_caches(directory)?.into_iter().map(|bound| bound.name).collect()
            }
            Scope::Server(client) => RespStore::cache_names(client)?,
        };
        names.sort();
        names.dedup();
        Ok(names)
    }

    /// The entry of `key`, fresh or not. `None` if there is none, or it was invalidated.
    ///
    /// # Errors
    /// [`ErrorKind::NotFound`] if there is no such cache. It also fails if the cache's values are
    /// out of reach, or the entry is damaged.
    pub fn entry(&self, cache: &str, key: &str) -> Result<Option<EntryInfo>> {
        let found = judged_record(&*self.store(cache)?, key)?;
        let valid = found.filter(|(_, validity, _)| *validity == Validity::Valid);
        Ok(valid.and_then(|(record, _, now)| EntryInfo::of(key, &record, now)))
    }

    /// Calls `visit` with each entry, in no order, until it breaks. Damaged entries are logged
    /// and skipped. One that is written meanwhile may be missed, or on a server, seen twice.
    ///
    /// # Errors
    /// As for [`entry`](Self::entry).
    pub fn entries(
        &self,
        cache: &str,
        mut visit: impl FnMut(EntryInfo) -> ControlFlow<()>,
    ) -> Result<()> {
        validity::scan(&*self.store(cache)?, |key, record, validity, now| {
            let entry = (validity == Validity::Valid).then(|| EntryInfo::of(key, &record, now));
            Ok(entry.flatten().map_or(ControlFlow::Continue(()), &mut visit))
        })
    }

    /// Opens a cache that exists, to invalidate entries or to subscribe. Its values are the
    /// encoded bytes, and its settings the defaults.
    ///
    /// # Errors
    /// [`ErrorKind::NotFound`] if there is no such cache. It also fails if the cache uses a store
    /// that this inspector was not given.
    pub fn open(&self, cache: &str) -> Result<Cache<Vec<u8>>> {
        self.builder(cache)?.build()
    }

    fn builder(&self, cache: &str) -> Result<CacheBuilder<Vec<u8>>> {
        let mut builder = Cache::with_codec(cache, RawBytes);
        if let Scope::Directory(directory, _) = &self.scope {
            builder = builder.directory(directory);
        }
        builder = self.strict_term.into_iter().fold(builder, CacheBuilder::strict);
        Ok(match self.home(cache)? {
            Home::Directory(_) => builder,
            Home::Server(client) if self.strict_term.is_some() => builder.server(client),
            Home::Server(client) => {
                let term = RespStore::browse(client, cache)?.log.strict_term()?;
                term.into_iter().fold(builder.server(client), CacheBuilder::strict)
            }
            Home::Nowhere => builder.memory_only(),
        })
    }

    fn store(&self, cache: &str) -> Result<Box<dyn Browse>> {
        match self.home(cache)? {
            Home::Directory(directory) => store::browse(directory, cache),
            Home::Server(client) => Ok(Box::new(RespStore::browse(client, cache)?)),
            Home::Nowhere => Err(Error::config(format!(
                "the cache {cache:?} keeps its values only in its processes' memory"
            ))),
        }
    }

    fn home(&self, cache: &str) -> Result<Home<'_>> {
        let missing = |place: &dyn std::fmt::Display| {
            let cache = excerpt(cache);
            Error::new(ErrorKind::NotFound, format!("there is no cache {cache:?} in {place}"))
        };
        let (directory, server) = match &self.scope {
            Scope::Directory(directory, server) => (directory, server),
            // A server that has lost its data may still have members, whose copies must go.
            Scope::Server(client)
                if self.strict_term.is_some() || RespStore::browse(client, cache)?.exists()? =>
            {
                return Ok(Home::Server(client));
            }
            Scope::Server(client) => return Err(missing(&client.identity())),
        };
        let bound = bound_caches(directory)?.into_iter().find(|bound| bound.name == cache);
        let bound = bound.ok_or_else(|| missing(&directory.path().display()))?;
        match server {
            _ if bound.uses(StoreName::DIRECTORY) => Ok(Home::Directory(directory)),
            _ if bound.uses(StoreName::NONE) => Ok(Home::Nowhere),
            Some(client) if bound.uses(&RespStore::for_cache(client, cache)?.0.identity) => {
                Ok(Home::Server(client))
            }
            _ => Err(Error::config(format!(
                "the cache {cache:?} uses {}, which was not given",
                bound.store
            ))),
        }
    }
}

/// The record of `key`, its validity, and the time as of which that was judged.
fn judged_record(store: &dyn Browse, key: &str) -> Result<Option<(Record, Validity, Timestamp)>> {
    check_key(key)?;
    let Some(bytes) = store.peek(Address::Entry(key))? else { return Ok(None) };
    let (record, now) = (Record::decode(key, bytes)?, Clock::System.now());
    let validity = Judge::new(store).judge(&record, now)?;
    Ok(Some((record, validity, now)))
}
