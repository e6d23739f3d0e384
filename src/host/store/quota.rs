//! A limit on all the stores of a directory together.
//!
//! It is a file at the top of the directory, which each store copies into its table as it is opened.
//! Whenever a store has written a small part of that limit, its writer adds up all of them, and
//! trims the largest towards one size until they fit.

use super::layout::{MAX_NAMES, USAGE};
use super::migrate;
use super::record::Name;
use super::shards::Shards;
use crate::base::clock::{Clock, Timestamp};
use crate::host::directory::Area;
use crate::{Directory, Result};

const LIMIT_FILE: &str = "limit";
const MAX_FILE_BYTES: usize = 32;
const MAX_COPIES: usize = 4;

/// The stores are added up each time that one has written the limit divided by this.
pub(super) const CHECKS_PER_LIMIT: u64 = 256;

pub(crate) fn limit_of(directory: &Directory) -> Result<Option<u64>> {
    let text = directory.root()?.read(LIMIT_FILE, MAX_FILE_BYTES)?;
    Ok(text.and_then(|text| str::from_utf8(&text).ok()?.trim().parse().ok()))
}

pub(super) fn copy_limit(directory: &Directory, store: &Shards) {
    // The file is read again after a copy, which may have overwritten that of a newer limit.
    for _ in 0..MAX_COPIES {
        match limit_of(directory) {
            Ok(limit) if limit != store.directory_limit() => store.set_directory_limit(limit),
            _ => return,
        }
    }
}

/// Sets or removes the limit, and evicts until the stores keep to it.
#[cfg(feature = "cli")]
pub(crate) fn set_limit(directory: &Directory, limit: Option<u64>) -> Result<()> {
    use crate::base::sys::FileRole;
    let root = directory.root()?;
    match limit {
        Some(limit) => {
            root.stage(format!("{limit}\n").as_bytes(), FileRole::Data)?.replace(LIMIT_FILE)?
        }
        None => root.remove(LIMIT_FILE)?,
    }
    let stores = places_in(directory).filter_map(|place| open(directory, &place));
    stores.for_each(|store| store.set_directory_limit(limit));
    limit.into_iter().for_each(|limit| keep_to(limit, directory, None));
    Ok(())
}

/// A store's area, and the name of its folder.
type Place = (Area, String);

fn places_in(directory: &Directory) -> impl Iterator<Item = Place> {
    [Area::Caches, Area::Stores].into_iter().flat_map(|area| {
        let names = directory.existing_area(area).ok().flatten().map(|it| it.names(MAX_NAMES));
        let names = names.and_then(Result::ok).unwrap_or_default().into_iter();
        names.filter(|name| !name.starts_with('.')).map(move |name| (area, name))
    })
}

/// A store of an earlier release is left as it is.
fn open(directory: &Directory, (area, name): &Place) -> Option<Shards> {
    let folder = directory.existing_area(*area).ok()??.existing_child(name).ok()??;
    USAGE.header(&folder).ok()?.filter(|(version, _)| *version == USAGE.version)?;
    migrate::open(folder).ok()
}

/// `written` is the store that has just written, the record to spare there, and that store's time.
pub(super) fn keep_to(
    mut limit: u64,
    directory: &Directory,
    written: Option<(&Shards, &Name<'_>, Timestamp)>,
) {
    // Only one is open at a time, because there may be more stores than descriptors.
    let measure = |place| Some((open(directory, &place)?.total_size(), place));
    let mut stores: Vec<_> = places_in(directory).filter_map(measure).collect();
    stores.sort_unstable_by_key(|(size, _)| *size);
    // A store of large values seldom lands on its level, so the others' is worked out afresh.
    while let Some(level) = level_for(limit, stores.iter().map(|(size, _)| *size))
        && let Some((size, place)) = stores.pop()
    {
        let Some(store) = open(directory, &place) else { continue };
        let (spared, now) = match written {
            Some((own, name, now)) if own.folder.path == store.folder.path => (Some(name), now),
            _ => (None, Clock::System.now()),
        };
        store.shrink(level, size.saturating_sub(level), spared, now);
        limit = limit.saturating_sub(store.total_size());
    }
}

/// The size to cut the largest down to, so that all add up to `limit`. `None` if they fit.
fn level_for(mut limit: u64, ascending: impl ExactSizeIterator<Item = u64>) -> Option<u64> {
    let count = ascending.len();
    ascending.enumerate().find_map(|(smaller, size)| {
        let share = limit / (count - smaller) as u64;
        limit = limit.saturating_sub(size);
        (size > share).then_some(share)
    })
}
