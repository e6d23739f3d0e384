//! A cache's own files in a directory: its version table, and the record of which store it uses.

use std::sync::Arc;

use super::directory::Area;
use super::folder::Folder;
use super::names::escape;
use super::table::open_table;
use crate::base::process::random;
use crate::base::sys::FileRole;
use crate::parts::versions::Versions;
use crate::{Access, Directory, Error, ErrorKind, Result};

const BINDING_FILE: &str = "binding";
const BINDING_PREFIX: &str = "hostcache binding ";
const BINDING_VERSION: u32 = 1;
const MAX_BINDING_BYTES: usize = 16 << 10;
const MAX_LISTED_CACHES: usize = 65_536;

/// Joins the cache `name`, whose second level is `store`.
///
/// A directory that is open to everyone gets no shared table, because whoever can truncate a
/// mapped file can crash its readers.
pub(crate) fn join_cache(directory: &Directory, name: &str, store: &str) -> Result<Versions> {
    if *directory.access() == Access::Everyone {
        bind(&directory.folder(Area::Caches, name)?, name, store)?;
        return Versions::private();
    }
    let (directory, name, store) = (directory.clone(), name.to_owned(), store.to_owned());
    Versions::shared(Box::new(move || {
        let folder = directory.folder(Area::Caches, &name)?;
        bind(&folder, &name, &store)?;
        let (counters, file) = open_table(&folder, "versions", *b"HCVERSN", random())?;
        Ok((counters, Arc::new(move || file.is_current())))
    }))
}

/// Records the cache's store, or checks it. With two stores, a removal could succeed against one
/// while the other went on serving the value.
fn bind(folder: &Folder, name: &str, store: &str) -> Result<()> {
    let mut bound = read_binding(folder);
    if bound.as_ref().is_err_and(|error| error.kind() == ErrorKind::Damaged)
        && folder.remove(BINDING_FILE).is_ok()
    {
        log::warn!("replacing the damaged file {}", folder.path.join(BINDING_FILE).display());
        bound = Ok(None);
    }
    if matches!(bound, Ok(None)) {
        let contents = format!("{BINDING_PREFIX}{BINDING_VERSION}\n{}\n{name}", one_line(store));
        folder.create(BINDING_FILE, contents.as_bytes(), FileRole::Data)?;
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
    store: String,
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
        (Some(_), Some(store), Some(name)) => {
            Ok(Some(Bound { name: name.to_owned(), store: store.to_owned() }))
        }
        _ => Err(Error::new(ErrorKind::Damaged, format!("{} is damaged", path.display()))),
    }
}
