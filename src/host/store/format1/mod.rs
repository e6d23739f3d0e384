//! Reads the stores of release 0.1, which have a file for each key in one of 256 folders.

pub(crate) mod entry;
pub(super) mod migrate;

use std::ops::ControlFlow;

use entry::{Entry, MAX_FILE_BYTES, full_key};
use xxhash_rust::xxh3::xxh3_128;

use super::shards::MAX_NAMES;
use crate::host::folder::Folder;
use crate::parts::backend::{Address, Found, Replaces};
use crate::parts::browse::Browse;
use crate::parts::claimant::RunningLoad;
use crate::{Error, Result};

const PINNED_SUFFIX: &str = ".pinned";

fn folder_names() -> impl Iterator<Item = String> {
    (0..=u8::MAX).map(|number| format!("{number:02x}"))
}

/// The files in one of the folders that are entries, and not leases or half-written.
fn entry_names(folder: &Folder) -> Result<Vec<String>> {
    let mut names = folder.names(MAX_NAMES)?;
    names.retain(|name| !name.trim_end_matches(PINNED_SUFFIX).contains('.'));
    Ok(names)
}

fn read_entry(folder: &Folder, name: &str) -> Result<Option<Entry>> {
    let entry = folder.read(name, MAX_FILE_BYTES)?.map(Entry::decode).transpose();
    entry.map_err(|error| error.at(folder.path.join(name).display()))
}

/// A cache's folder that has not been converted.
pub(super) struct Format1(pub(super) Folder);

impl Browse for Format1 {
    fn peek(&self, address: Address<'_>) -> Found {
        let is_pinned = matches!(address, Address::Epoch | Address::Removals);
        let suffix = if is_pinned { PINNED_SUFFIX } else { "" };
        let name = format!("{:032x}{suffix}", xxh3_128(&full_key(address)));
        let Some(folder) = self.0.existing_child(&name[..2])? else { return Ok(None) };
        Ok(read_entry(&folder, &name)?.map(|entry| entry.value))
    }

    fn scan(&self, visit: &mut dyn FnMut(&str, Found) -> ControlFlow<()>) -> Result<()> {
        for name in folder_names() {
            let Some(folder) = self.0.existing_child(&name)? else { continue };
            for name in entry_names(&folder)? {
                let next = match read_entry(&folder, &name) {
                    Ok(Some(entry)) if entry.kind == "entry" => {
                        visit(&entry.key, Ok(Some(entry.value)))
                    }
                    Ok(_) => continue,
                    Err(error) => visit("", Err(error)),
                };
                if next.is_break() {
                    return Ok(());
                }
            }
        }
        Ok(())
    }

    fn count(&self) -> Result<u64> {
        Err(self.unconverted())
    }

    fn running_load(&self, _: &str) -> Result<Option<RunningLoad>> {
        Err(self.unconverted())
    }

    fn evict(&self, _: &[(String, Replaces)]) -> Result<Vec<bool>> {
        Err(self.unconverted())
    }
}

impl Format1 {
    fn unconverted(&self) -> Error {
        let path = self.0.path.display();
        Error::config(format!("{path} is in the format of release 0.1; a write would convert it"))
    }
}
