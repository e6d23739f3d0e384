//! The cache that holds recordings: as blobs in a private directory, and as values anywhere else.

use std::io::Cursor;
use std::time::Duration;

use hostcache::__admin::loading::{self, Caller};
use hostcache::__admin::require_local;
use hostcache::{Blob, BlobCache, BlobLookup, Cache, Lookup, Options};

use super::Request;
use super::draft::Draft;
use super::obstacle::Obstacle;
use crate::failure::Failure;
use crate::location::Location;
use crate::recording::{Ending, Recording, Stored};

pub enum Storage {
    Blobs { cache: BlobCache, disk_limit: u64 },
    Values(Cache<Vec<u8>>),
}

pub enum Found<T = Recording> {
    Recording(T),
    Miss(Draft),
}

type Accepts<'a> = &'a dyn Fn(Ending) -> bool;

impl Storage {
    pub fn open(location: &Location, request: &Request) -> Result<Self, Obstacle> {
        // Whatever is wrong with the user's home, the command line is not to blame.
        if location.is_users_directory()
            && let Err(Failure::Cache(error)) = location
                .created_directory()
                .and_then(|it| Ok(it.iter().try_for_each(require_local)?))
        {
            return Err(Obstacle::Uncacheable(error.to_string()));
        }
        let options = (request.tags.iter().fold(Options::new(), Options::tag))
            .ttl(request.ttl)
            .keep_previous(Duration::ZERO)
            .stale_if_error(request.stale_if_error.unwrap_or_default())
            .retry_after(Duration::ZERO)
            .wait(request.wait.unwrap_or(Duration::MAX));
        let mut builder = location.builder(&request.scope)?;
        if let Some(limit) = request.max_disk_bytes {
            builder = builder.max_disk_bytes(limit.as_u64());
        }
        Ok(match loading::for_blobs(&builder) {
            Some(blobs) => {
                let cache = blobs.build()?.with(options);
                Self::Blobs { disk_limit: loading::disk_limit(&cache), cache }
            }
            None => Self::Values(builder.build()?.with(options)),
        })
    }

    pub fn expire(&self, key: &str) -> hostcache::Result<()> {
        match self {
            Self::Blobs { cache, .. } => cache.expire(key),
            Self::Values(cache) => cache.expire(key),
        }
    }

    /// It waits for a run of the same command in another process.
    pub fn look_up(&self, key: &str, accepts: Accepts<'_>) -> hostcache::Result<Found> {
        let mut damaged = Vec::new();
        loop {
            let is_usable = |ending| accepts(ending) && !damaged.contains(&ending);
            match self.begin(key, &is_usable, Caller::Waiting)? {
                Some(Found::Miss(draft)) => return Ok(Found::Miss(draft)),
                Some(Found::Recording(mut stored)) => {
                    damaged.extend(Ending::peek(&mut stored));
                    if let Ok(recording) = Recording::verify(stored) {
                        return Ok(Found::Recording(recording));
                    }
                }
                None => {}
            }
        }
    }

    /// `None` if there is a recording that it `accepts`, or another process is making one.
    pub fn try_claim(&self, key: &str, accepts: Accepts<'_>) -> hostcache::Result<Option<Draft>> {
        Ok(match self.begin(key, accepts, Caller::Refreshing)? {
            Some(Found::Miss(draft)) => Some(draft),
            _ => None,
        })
    }

    fn begin(
        &self,
        key: &str,
        accepts: Accepts<'_>,
        caller: Caller,
    ) -> hostcache::Result<Option<Found<Box<dyn Stored>>>> {
        Ok(match self {
            Self::Blobs { cache, disk_limit } => {
                let is_usable = |blob: &Blob| Ending::peek(blob.clone()).is_ok_and(accepts);
                loading::begin_blob_unless(cache, key, &is_usable, caller)?.map(|it| match it {
                    BlobLookup::Hit(blob) => Found::Recording(Box::new(blob) as _),
                    BlobLookup::Miss(writer) => Found::Miss(Draft::of_blob(writer, *disk_limit)),
                })
            }
            Self::Values(cache) => {
                let is_usable = |it: &Vec<u8>| Ending::peek(Cursor::new(it)).is_ok_and(accepts);
                loading::begin_unless(cache, key, &is_usable, caller)?.map(|it| match it {
                    Lookup::Hit(bytes) => Found::Recording(Box::new(Cursor::new(bytes)) as _),
                    Lookup::Miss(guard) => Found::Miss(Draft::of_value(guard)),
                })
            }
        })
    }
}
