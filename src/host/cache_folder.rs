//! A cache's own files in a directory: its mapped tables, and the record of which store it uses.

use std::sync::Arc;

use super::directory::Area;
use super::folder::Folder;
use super::names::escape;
use super::store::ensure_migrated;
use super::table::{Table, TableFile};
use crate::base::clock::Clock;
use crate::base::process::random;
use crate::base::sys::FileRole;
use crate::parts::tables::{Liveness, Mapped, Tables};
use crate::{Access, Directory, Error, ErrorKind, Result};

const BINDING_FILE: &str = "binding";
const BINDING_PREFIX: &str = "hostcache binding ";
const BINDING_VERSION: u32 = 2;
const MAX_BINDING_BYTES: usize = 16 << 10;
const MAX_LISTED_CACHES: usize = 65_536;

/// How a directory records the stores that have no name of their own. These texts are stored.
pub(crate) struct StoreName;

impl StoreName {
    pub(crate) const DIRECTORY: &str = "the files in its directory";
    pub(crate) const NONE: &str = "no store";
    pub(crate) const CUSTOM: &str = "a custom store";
}

pub(super) const CHANGES: Table = Table { name: "changes", magic: *b"HCCHLOG", version: 1 };
const VERSIONS: Table = Table { name: "versions", magic: *b"HCVERSN", version: 1 };

/// Joins the cache `name`, whose second level is `store`.
///
/// A directory that is open to everyone gets no tables, because whoever can truncate a mapped file
/// can crash its readers.
pub(crate) fn join_cache(directory: &Directory, name: &str, store: &str) -> Result<Option<Tables>> {
    if *directory.access() == Access::Everyone {
        return bind(&directory.folder(Area::Caches, name)?, name, store).map(|_| None);
    }
    let (directory, name, store) = (directory.clone(), name.to_owned(), store.to_owned());
    Tables::open(Box::new(move || open_tables(&directory, &name, &store))).map(Some)
}

fn open_tables(directory: &Directory, name: &str, store: &str) -> Result<(Mapped, Liveness)> {
    let folder = directory.folder(Area::Caches, name)?;
    let version = bind(&folder, name, store)?;
    let (versions, versions_file) = if store == StoreName::DIRECTORY {
        // In this order, a process on 0.1 that still has a table also finds that table gone, and
        // the binding then keeps it from making another.
        ensure_migrated(directory.folder(Area::Caches, name)?)?;
        if version == Some(1) {
            folder.stage(binding(name, store).as_bytes(), FileRole::Data)?.replace(BINDING_FILE)?;
        }
        folder.remove(VERSIONS.name)?;
        None
    } else {
        // At random, so that no sum that 0.1 has noted fits a later table.
        Some(VERSIONS.open(&folder, random())?)
    }
    .unzip();
    let (log, log_file) = CHANGES.open(&folder, Clock::System.now().0)?;
    let is_current =
        move || log_file.is_current() && versions_file.iter().all(TableFile::is_current);
    Ok((Mapped { log, versions }, Arc::new(is_current)))
}

/// Version 2 says only that the values are in a format that 0.1 cannot share.
fn binding(name: &str, store: &str) -> String {
    let version = if store == StoreName::DIRECTORY { BINDING_VERSION } else { 1 };
    format!("{BINDING_PREFIX}{version}\n{}\n{name}", one_line(store))
}

/// Records the cache's store, or checks it. With two stores, a removal could succeed against one
/// while the other went on serving the value. Returns the version of the record.
fn bind(folder: &Folder, name: &str, store: &str) -> Result<Option<u32>> {
    let mut bound = read_binding(folder);
    if bound.as_ref().is_err_and(|error| error.kind() == ErrorKind::Damaged)
        && folder.remove(BINDING_FILE).is_ok()
    {
        log::warn!("replacing the damaged file {}", folder.path.join(BINDING_FILE).display());
        bound = Ok(None);
    }
    if matches!(bound, Ok(None)) {
        folder.create(BINDING_FILE, binding(name, store).as_bytes(), FileRole::Data)?;
        bound = read_binding(folder);
    }
    match bound {
        Ok(Some(bound)) if !bound.uses(store) => Err(Error::config(format!(
            "the cache {name:?} uses {}, but this process gives it {store}; to switch on purpose, \
             stop its processes and delete {}",
            bound.store(),
            folder.path.display()
        ))),
        // Another user planted it, and only they can remove it.
        Err(error) if matches!(error.kind(), ErrorKind::Damaged | ErrorKind::PermissionDenied) => {
            log::warn!("cannot check which store the cache uses: {error}");
            Ok(None)
        }
        other => Ok(other?.map(|bound| bound.version)),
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
    store: String,
    version: u32,
}

impl Bound {
    pub(crate) fn uses(&self, store: &str) -> bool {
        self.store == one_line(store)
    }

    pub(crate) fn store(&self) -> String {
        one_line(&self.store)
    }
}

fn read_binding(folder: &Folder) -> Result<Option<Bound>> {
    let Some(bytes) = folder.read(BINDING_FILE, MAX_BINDING_BYTES)? else { return Ok(None) };
    let text = String::from_utf8_lossy(&bytes);
    let mut lines = text.splitn(3, '\n');
    let version =
        lines.next().and_then(|line| line.strip_prefix(BINDING_PREFIX)?.parse::<u32>().ok());
    let path = folder.path.join(BINDING_FILE);
    match (version, lines.next(), lines.next()) {
        (Some(version), ..) if version > BINDING_VERSION => {
            Err(Error::newer_format("cache", version).at(path.display()))
        }
        (Some(version), Some(store), Some(name)) => {
            Ok(Some(Bound { name: name.to_owned(), store: store.to_owned(), version }))
        }
        _ => Err(Error::new(ErrorKind::Damaged, format!("{} is damaged", path.display()))),
    }
}
