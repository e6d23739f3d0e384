//! A limit on all the stores of a directory together.
//!
//! It is a file at the top of the directory, which each store copies into its table as it is opened.
//! Whenever a store has written a small part of that limit, its writer adds up all of them, and
//! trims the largest to one size.

use super::layout::{MAX_NAMES, USAGE};
use super::migrate;
use super::record::Name;
use super::shards::Shards;
use crate::base::clock::Timestamp;
use crate::host::directory::Area;
use crate::{Directory, Result};

const LIMIT_FILE: &str = "limit";
const MAX_FILE_BYTES: usize = 32;

/// The stores are added up each time that one has written the limit divided by this.
pub(super) const CHECKS_PER_LIMIT: u64 = 256;

pub(crate) fn limit_of(directory: &Directory) -> Result<Option<u64>> {
    let text = directory.root()?.read(LIMIT_FILE, MAX_FILE_BYTES)?;
    Ok(text.and_then(|text| str::from_utf8(&text).ok()?.trim().parse().ok()))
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
    stores_of(directory).for_each(|store| store.set_directory_limit(limit));
    let now = crate::base::clock::Clock::System.now();
    limit.into_iter().for_each(|limit| keep_to(limit, directory, None, now));
    Ok(())
}

/// Those that can be opened, one at a time. A store of an earlier release is left as it is.
fn stores_of(directory: &Directory) -> impl Iterator<Item = Shards> {
    let areas = [Area::Caches, Area::Stores].map(|area| directory.existing_area(area).ok()?);
    areas.into_iter().flatten().flat_map(|area| {
        area.names(MAX_NAMES).unwrap_or_default().into_iter().filter_map(move |name| {
            let folder = area.existing_child(&name).ok()?.filter(|_| !name.starts_with('.'))?;
            USAGE.header(&folder).ok()?.filter(|(version, _)| *version == USAGE.version)?;
            migrate::open(folder).ok()
        })
    })
}

pub(super) fn keep_to(
    limit: u64,
    directory: &Directory,
    spared: Option<&Name<'_>>,
    now: Timestamp,
) {
    let Some(level) = level_for(limit, stores_of(directory).map(|it| it.total_size()).collect())
    else {
        return;
    };
    for store in stores_of(directory) {
        store.shrink(level, store.total_size().saturating_sub(level), spared, now);
    }
}

/// The size to cut the largest down to, so that all add up to `limit`. `None` if they fit.
fn level_for(mut limit: u64, mut sizes: Vec<u64>) -> Option<u64> {
    sizes.sort_unstable();
    sizes.iter().enumerate().find_map(|(smaller, size)| {
        let share = limit / (sizes.len() - smaller) as u64;
        limit = limit.saturating_sub(*size);
        (*size > share).then_some(share)
    })
}
