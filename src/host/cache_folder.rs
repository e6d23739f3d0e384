//! A cache's own files in a directory: its change log, and the record of which store it uses.

use std::fs::File;
use std::sync::Arc;

use super::conversion::{Conversion, Progress};
use super::directory::Area;
use super::folder::{Folder, is_at};
use super::names::escape;
use super::table::Table;
use crate::base::clock::Clock;
use crate::base::log;
use crate::base::sys::FileRole;
use crate::parts::change_log::{ChangeLog, LOG_WORDS, MISS_REASONS};
use crate::parts::shared_log::{Liveness, SharedLog};
use crate::{Access, Directory, Error, ErrorKind, Result};

const BINDING_FILE: &str = "binding";
const BINDING_PREFIX: &str = "hostcache binding ";
const BINDING_VERSION: u32 = 3;
/// In a directory that is open to everyone, nothing has changed since the first release.
const PUBLIC_BINDING_VERSION: u32 = 1;
const MAX_BINDING_BYTES: usize = 16 << 10;
const MAX_LISTED_CACHES: usize = 65_536;

/// How a directory records the stores that have no name of their own. These texts are stored.
pub(crate) struct StoreName;

impl StoreName {
    pub(crate) const DIRECTORY: &str = "the files in its directory";
    pub(crate) const NONE: &str = "no store";
    pub(crate) const CUSTOM: &str = "a custom store";
}

pub(super) const CHANGES: Table = Table { name: "changes", magic: *b"HCCHLOG", version: 2 };

/// A table that only earlier releases used.
const VERSIONS_FILE: &str = "versions";

/// Joins the cache `name`, whose second level is `store`.
///
/// A directory that is open to everyone gets no change log, because any user could erase a write
/// from it.
pub(crate) fn join_cache(
    directory: &Directory,
    name: &str,
    store: &str,
) -> Result<Option<SharedLog>> {
    if *directory.access() == Access::Everyone {
        let folder = directory.folder(Area::Caches, name)?;
        return bind(&folder, name, store, PUBLIC_BINDING_VERSION).map(|()| None);
    }
    let (directory, name, store) = (directory.clone(), name.to_owned(), store.to_owned());
    SharedLog::open(Box::new(move || open_log(&directory, &name, &store))).map(Some)
}

fn open_log(directory: &Directory, name: &str, store: &str) -> Result<(File, Liveness)> {
    let folder = directory.folder(Area::Caches, name)?;
    bind(&folder, name, store, BINDING_VERSION)?;
    directory.raise_layout()?;
    upgrade(&folder)?;
    let (file, id) = CHANGES.open_file::<LOG_WORDS>(&folder, Clock::System.now().0)?;
    let path = folder.path.join(CHANGES.name);
    Ok((file, Arc::new(move || is_at(&path, id))))
}

/// Converts the cache's own files in a private directory, if an earlier release made them.
///
/// A process of that release finds its log replaced, and is refused the new one. So it drops its
/// memory, and its writes fail.
pub(super) fn upgrade(folder: &Folder) -> Result<()> {
    if let Ok(Some(old @ Bound { version: ..BINDING_VERSION, .. })) = read_binding(folder) {
        let raised = binding(&old.name, &old.store, BINDING_VERSION);
        folder.stage(raised.as_bytes(), FileRole::Data)?.replace(BINDING_FILE)?;
        folder.remove(VERSIONS_FILE)?;
    }
    let progress = || match CHANGES.header(folder)? {
        Some((version, _)) if version < CHANGES.version => Ok(Progress::At(0)),
        _ => Ok(Progress::Done),
    };
    if let Some(_conversion) = Conversion::begin(folder, progress)?
        && let Some((old, new)) =
            CHANGES.stage_upgrade::<LOG_WORDS>(folder, |it| it[MISS_REASONS].fill(0))?
    {
        ChangeLog(old.get()).retire(|| new.replace(CHANGES.name))?;
    }
    Ok(())
}

#[cfg(feature = "cli")]
pub(super) fn holds_values(folder: &Folder) -> bool {
    matches!(read_binding(folder), Ok(Some(bound)) if bound.uses(StoreName::DIRECTORY))
}

fn binding(name: &str, store: &str, version: u32) -> String {
    format!("{BINDING_PREFIX}{version}\n{}\n{name}", one_line(store))
}

/// Records the cache's store, or checks it. With two stores, a removal could succeed against one
/// while the other went on serving the value.
fn bind(folder: &Folder, name: &str, store: &str, version: u32) -> Result<()> {
    let mut bound = read_binding(folder);
    if bound.as_ref().is_err_and(|error| error.kind() == ErrorKind::Damaged)
        && folder.remove(BINDING_FILE).is_ok()
    {
        log::warn!("replacing the damaged file {}", folder.path.join(BINDING_FILE).display());
        bound = Ok(None);
    }
    if matches!(bound, Ok(None)) {
        folder.create(BINDING_FILE, binding(name, store, version).as_bytes(), FileRole::Data)?;
        bound = read_binding(folder);
    }
    match bound {
        Ok(Some(bound)) if !bound.uses(store) => Err(Error::config(format!(
            "the cache {name:?} uses {}, but this process gives it {store}; to switch on purpose, \
             stop its processes and delete {}",
            bound.store,
            folder.path.display()
        ))),
        // Another user planted it, and only they can remove it.
        Err(error) if matches!(error.kind(), ErrorKind::Damaged | ErrorKind::PermissionDenied) => {
            log::warn!("cannot check which store the cache uses: {error}");
            Ok(())
        }
        other => other.map(drop),
    }
}

/// The caches in `directory`.
pub(crate) fn bound_caches(directory: &Directory) -> Result<Vec<Bound>> {
    let Some(area) = directory.existing_area(Area::Caches)? else { return Ok(Vec::new()) };
    let read = |name: &String| {
        let bound = area
            .existing_child(name)
            .and_then(|folder| folder.map_or(Ok(None), |folder| read_binding(&folder)));
        bound
            .inspect_err(|error| log::warn!("skipping a cache: {error}"))
            .ok()?
            .filter(|bound| escape(&bound.name) == *name)
    };
    Ok(area.names(MAX_LISTED_CACHES)?.iter().filter_map(read).collect())
}

fn one_line(text: &str) -> String {
    text.replace(char::is_control, "?")
}

/// What a directory records of a cache.
pub(crate) struct Bound {
    pub(crate) name: String,
    pub(crate) store: String,
    version: u32,
}

impl Bound {
    pub(crate) fn uses(&self, store: &str) -> bool {
        self.store == one_line(store)
    }
}

fn read_binding(folder: &Folder) -> Result<Option<Bound>> {
    let Some(bytes) = folder.read(BINDING_FILE, MAX_BINDING_BYTES)? else { return Ok(None) };
    let text = String::from_utf8_lossy(&bytes);
    let mut lines = text.splitn(3, '\n');
    let version =
        lines.next().and_then(|line| line.strip_prefix(BINDING_PREFIX)?.parse::<u32>().ok());
    match (version, lines.next(), lines.next()) {
        (Some(version), ..) if version > BINDING_VERSION => {
            Err(Error::newer_format("cache", version).at(folder.path.join(BINDING_FILE).display()))
        }
        (Some(version), Some(store), Some(name)) => {
            Ok(Some(Bound { name: name.to_owned(), store: one_line(store), version }))
        }
        _ => Err(folder.damaged(BINDING_FILE)),
    }
}
