//! A file of counters that every process maps. Counter 0 holds the file's kind and version.

use std::path::PathBuf;

use super::folder::{Folder, is_at};
use crate::base::sys::{self, Counters, FileId, FileRole, OpenMode};
use crate::{Error, ErrorKind, Result};

const VERSION: u8 = 1;

/// The seven bytes that a table starts with, before its version.
pub(crate) type Magic = [u8; 7];

/// Tells whether a mapped file is still the one that other processes find.
#[derive(Debug)]
pub(crate) struct TableFile {
    path: PathBuf,
    id: FileId,
}

impl TableFile {
    /// Valid while the mapping lives, which keeps the id from being reused.
    pub(crate) fn is_current(&self) -> bool {
        is_at(&self.path, self.id)
    }
}

/// Maps the table `name`. A missing or damaged one is made anew, with `first` as counter 1.
pub(crate) fn open_table<const N: usize>(
    folder: &Folder,
    name: &str,
    magic: Magic,
    first: u64,
) -> Result<(Counters<N>, TableFile)> {
    match map_existing(folder, name, magic) {
        Ok(Some(table)) => return Ok(table),
        Ok(None) => {}
        Err(error) if error.kind() == ErrorKind::Damaged => {
            log::warn!("replacing a damaged table: {error}");
            folder.remove(name)?;
        }
        Err(error) => return Err(error),
    }
    // Real zeros, because touching a hole in a mapping kills the process when the disk is full.
    let mut contents = vec![0; Counters::<N>::BYTES];
    contents[..7].copy_from_slice(&magic);
    contents[7] = VERSION;
    contents[8..16].copy_from_slice(&first.to_ne_bytes());
    folder.create(name, &contents, FileRole::Data)?;
    let vanished = || folder.failed("open", name)(std::io::ErrorKind::NotFound.into());
    map_existing(folder, name, magic)?.ok_or_else(vanished)
}

fn map_existing<const N: usize>(
    folder: &Folder,
    name: &str,
    magic: Magic,
) -> Result<Option<(Counters<N>, TableFile)>> {
    let Some((file, info)) = folder.open(name, OpenMode::ReadWrite)? else { return Ok(None) };
    let path = folder.path.join(name);
    let mut header = [0; 8];
    if info.len >= header.len() as u64 {
        sys::read_at(&file, &mut header, 0).map_err(folder.failed("read", name))?;
    }
    if header[..7] == magic && header[7] > VERSION {
        return Err(Error::newer_format("table", header[7]).at(path.display()));
    }
    if header[..7] != magic || header[7] != VERSION || info.len != Counters::<N>::BYTES as u64 {
        return Err(Error::new(ErrorKind::Damaged, format!("{} is damaged", path.display())));
    }
    let counters = Counters::shared(&file).map_err(folder.failed("map", name))?;
    Ok(Some((counters, TableFile { path, id: info.id })))
}
