//! Converts a store of an earlier format, once, under a lock on its folder.
//!
//! 1. Replace the table with one of the present version. From then on, an earlier release's calls
//!    fail. Format 2 has the same shards, so it needs no more than this.
//! 2. Move each entry of format 1, which has a file for each in one of 256 folders, into the shards.
//!    No process uses them yet, so after a kill this can simply go on.
//! 3. Note in the table that the store is ready.

use std::sync::atomic::Ordering::SeqCst;

use super::format1::{Entry, MAX_FILE_BYTES};
use super::layout::{MAX_NAMES, SHARD_PREFIX, USAGE, USAGE_WORDS};
use super::limit;
use super::record::Name;
use super::shard::shard_of;
use super::shards::{DEFAULT_LIMIT, Shards, Shared};
use super::writer::{IfEmpty, NewRecord};
use crate::base::clock::Timestamp;
use crate::base::log;
use crate::base::sys::{FileKind, FileRole};
use crate::host::conversion::{Conversion, Progress};
use crate::host::folder::Folder;
use crate::{Error, ErrorKind, Result};

/// The states in the table. A new table says nothing, and a conversion counts its steps up from
/// `UNDER_WAY`.
const READY: u64 = 1;
const UNDER_WAY: u64 = 2;

/// Opens the store in `folder`, after converting it if need be.
pub(super) fn open(folder: Folder) -> Result<Shards> {
    let shards = open_converted(folder)?;
    shards.recover_from_power_cut().map(|()| shards)
}

fn open_converted(folder: Folder) -> Result<Shards> {
    let progress = || match USAGE.header(&folder)? {
        Some((version, READY)) if version == USAGE.version => Ok(Progress::Done),
        header => Ok(Progress::At(header.map_or(0, |(_, state)| state))),
    };
    let Some(_conversion) = Conversion::begin(&folder, progress)? else {
        return Shards::open(folder);
    };
    replace_table(&folder)?;
    let shards = Shards::open(folder)?;
    import_all(&shards)?;
    shards.set(Shared::Migration, READY);
    Ok(shards)
}

/// Step 1.
fn replace_table(folder: &Folder) -> Result<()> {
    let encode_limit = |words: &mut [u64]| {
        words[Shared::Limit as usize] = limit::upgrade(words[Shared::Limit as usize]);
    };
    if let Some((old, new)) = USAGE.stage_upgrade::<USAGE_WORDS>(folder, encode_limit)? {
        new.replace(USAGE.name)?;
        old.get()[Shared::Abandoned as usize].store(1, SeqCst);
    } else if USAGE.header(folder)?.is_some_and(|(version, _)| version == 1) {
        // Shards are there only if 0.1 took over after a lost table, and so they are outdated.
        let names = folder.names(MAX_NAMES)?;
        let mut shards = names.iter().filter(|name| name.starts_with(SHARD_PREFIX));
        shards.try_for_each(|name| folder.remove(name))?;
        folder
            .stage(&USAGE.contents::<USAGE_WORDS>(UNDER_WAY), FileRole::Data)?
            .replace(USAGE.name)?;
    }
    Ok(())
}

/// Step 2.
fn import_all(shards: &Shards) -> Result<()> {
    let (store, state) = (&shards.folder, shards.get(Shared::Migration));
    let mut names = store.names(MAX_NAMES)?;
    names.retain(|name| name.len() == 2 && u8::from_str_radix(name, 16).is_ok());
    names.sort();
    let is_folder =
        |name: &String| store.handle.info(name).is_ok_and(|it| it.kind == FileKind::Directory);
    let (folders, placeholders): (Vec<_>, Vec<_>) = names.into_iter().partition(is_folder);
    // Release 0.2 left an empty file in the place of each folder.
    placeholders.iter().try_for_each(|name| store.remove(name))?;
    // Damage may have changed the state, so only the lifted limit shows a conversion's last step.
    if state == READY || folders.is_empty() && shards.limit() != u64::MAX {
        return Ok(());
    }
    log::info!("converting {} from the format of release 0.1", store.path.display());
    shards.set(Shared::Migration, UNDER_WAY);
    shards.set_limit(Some(u64::MAX));
    for name in folders {
        import(shards, &store.child(&name)?)?;
        let path = store.path.join(name);
        std::fs::remove_dir_all(&path).map_err(|cause| Error::io("delete", &path, cause))?;
    }
    // Release 0.1 kept no limit, and the default must not evict what it stored.
    let roomy = shards.total_size().saturating_mul(2);
    shards.set_limit(Some(roomy).filter(|roomy| *roomy > DEFAULT_LIMIT));
    Ok(())
}

fn import(shards: &Shards, folder: &Folder) -> Result<()> {
    // The others are leases, or half-written.
    let is_entry = |name: &String| !name.trim_end_matches(".pinned").contains('.');
    for file in folder.names(MAX_NAMES)?.into_iter().filter(is_entry) {
        shards.shared(Shared::Migration).fetch_add(1, SeqCst);
        match folder.read(&file, MAX_FILE_BYTES).and_then(|it| it.map(Entry::decode).transpose()) {
            Ok(Some(entry)) => {
                let Some(address) = entry.address() else { continue };
                let (name, lifetime) = (&Name::of(&entry.namespace, address), entry.lifetime);
                let record = NewRecord {
                    name,
                    value: &entry.value,
                    lifetime,
                    expires_at: entry.expires_at,
                    blob: None,
                };
                // Nothing counts as expired, since the store's users may have a clock of their own.
                shards
                    .edit(shard_of(name), IfEmpty::Create, Timestamp::ZERO, |it| it.put(&record))?;
            }
            Ok(None) => {}
            Err(error) if error.kind() == ErrorKind::Damaged => {
                log::warn!("dropping {}: {error}", folder.path.join(&file).display())
            }
            Err(error) => return Err(error),
        }
        // At once, so that the conversion needs almost no free space.
        folder.remove(&file).ok();
    }
    Ok(())
}
