//! Converts a store of format 1, once, under a lock on its folder.
//!
//! 1. Replace the table with one of version 2. From then on, every write by 0.1 fails.
//! 2. Move each entry into the shards. No process uses them yet, so after a kill this can simply
//!    go on, and what 0.1 still reads from the old files is current.
//! 3. Put an empty file in the place of each old folder. A running 0.1 would otherwise make the
//!    folder again, and read its own failed writes from there.
//! 4. Note in the table that the store is ready.

use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use super::{entry_names, folder_names, read_entry};
use crate::base::clock::Timestamp;
use crate::base::sys::{FileKind, FileRole};
use crate::base::wait::{Backoff, Deadline};
use crate::host::flock;
use crate::host::folder::Folder;
use crate::host::store::record::Name;
use crate::host::store::shard::shard_of;
use crate::host::store::shards::{DEFAULT_LIMIT, MAX_NAMES, Shards, Shared, USAGE, USAGE_WORDS};
use crate::host::store::writer::{IfEmpty, NewRecord};
use crate::{Error, ErrorKind, Result};

/// The states in the table. A new table says nothing, and a conversion counts its steps up from
/// `UNDER_WAY`.
const READY: u64 = 1;
const UNDER_WAY: u64 = 2;

/// How long a process waits for another's conversion that has stopped getting on.
const PATIENCE: Duration = Duration::from_secs(10);
const PAUSES: Backoff = Backoff::new(Duration::from_micros(200), Duration::from_millis(20));

/// How often step 3 starts over because 0.1 made the folder again.
const MAX_ATTEMPTS: usize = 64;

pub(crate) fn has_format_1_table(folder: &Folder) -> Result<bool> {
    Ok(USAGE.header(folder)?.is_some_and(|(version, _)| version == 1))
}

pub(crate) fn ensure_migrated(folder: Folder) -> Result<()> {
    open(folder).map(drop)
}

/// Opens the store in `folder`, after converting it if need be.
pub(in crate::host::store) fn open(folder: Folder) -> Result<Shards> {
    let state = || {
        Ok::<_, Error>(USAGE.header(&folder)?.filter(|(version, _)| *version > 1).map(|it| it.1))
    };
    if state()? == Some(READY) {
        return Shards::open(folder);
    }
    let failed = |cause| Error::io("lock", &folder.path, cause);
    let lock = folder.handle.lock_target().and_then(std::fs::File::try_clone).map_err(failed)?;
    let (mut seen, mut deadline, mut pauses) = (None, Deadline::after(PATIENCE), PAUSES);
    while !flock::try_exclusive(&lock).map_err(failed)? {
        let now = state()?;
        if now == Some(READY) {
            return Shards::open(folder);
        } else if now != seen {
            (seen, deadline) = (now, Deadline::after(PATIENCE));
        } else if deadline.has_passed() {
            let path = folder.path.display();
            let message = format!("another process began to convert {path}, and has stopped");
            return Err(Error::new(ErrorKind::Timeout, message));
        }
        std::thread::sleep(pauses.pause());
    }
    let opened = convert(folder);
    flock::unlock(&lock);
    opened
}

fn convert(folder: Folder) -> Result<Shards> {
    if has_format_1_table(&folder)? {
        // Shards are there only if 0.1 took over after a lost table, and so they are outdated.
        let names = folder.names(MAX_NAMES)?;
        names
            .iter()
            .filter(|name| name.starts_with("shard-"))
            .try_for_each(|name| folder.remove(name))?;
        USAGE.replace::<USAGE_WORDS>(&folder, UNDER_WAY)?;
    }
    let shards = Shards::open(folder)?;
    let is_old_folder = |name: &String| {
        let is_folder =
            || shards.folder.handle.info(name).is_ok_and(|it| it.kind == FileKind::Directory);
        name.len() == 2 && is_folder()
    };
    let state = shards.get(Shared::Migration);
    if state != READY && (state != 0 || shards.folder.names(MAX_NAMES)?.iter().any(is_old_folder)) {
        log::info!("converting {} from the format of release 0.1", shards.folder.path.display());
        shards.set(Shared::Migration, UNDER_WAY);
        shards.set(Shared::Limit, u64::MAX);
        for name in folder_names() {
            if is_old_folder(&name) {
                import(&shards, &shards.folder.child(&name)?)?;
            }
            block(&shards.folder, &name)?;
        }
        // Release 0.1 kept no limit, and the default must not evict what it stored.
        let roomy = shards.total_size().saturating_mul(2);
        shards.set(Shared::Limit, if roomy > DEFAULT_LIMIT { roomy } else { 0 });
    }
    shards.set(Shared::Migration, READY);
    Ok(shards)
}

fn import(shards: &Shards, folder: &Folder) -> Result<()> {
    for file in entry_names(folder)? {
        shards.shared(Shared::Migration).fetch_add(1, SeqCst);
        match read_entry(folder, &file) {
            Ok(Some(entry)) => {
                let Some(address) = entry.address() else { continue };
                let (name, lifetime) = (&Name::of(&entry.namespace, address), entry.lifetime);
                let record =
                    NewRecord { name, value: &entry.value, lifetime, expires_at: entry.expires_at };
                // Nothing counts as expired, since the store's users may have a clock of their own.
                shards
                    .edit(shard_of(name), IfEmpty::Create, Timestamp::ZERO, |it| it.put(&record))?;
            }
            Ok(None) => {}
            Err(error) if error.kind() == ErrorKind::Damaged => {
                log::warn!("dropping an entry: {error}")
            }
            Err(error) => return Err(error),
        }
        // At once, so that the conversion needs almost no free space.
        folder.remove(&file).ok();
    }
    Ok(())
}

/// Step 3, for one folder.
fn block(store: &Folder, name: &str) -> Result<()> {
    for _ in 0..MAX_ATTEMPTS {
        match store.handle.info(name) {
            Ok(info) if info.kind != FileKind::Directory => return Ok(()),
            // A failure shows in the next round.
            Ok(_) => drop(std::fs::remove_dir_all(store.path.join(name))),
            Err(_) => drop(store.create(name, &[], FileRole::Data)?),
        }
    }
    let path = store.path.join(name);
    Err(Error::new(
        ErrorKind::Io,
        format!("cannot remove {}; stop the processes on 0.1", path.display()),
    ))
}
