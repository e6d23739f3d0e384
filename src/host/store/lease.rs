//! A key's lease is a name in its shard that leads to a file which the holder has locked.
//!
//! A write revokes the lease by removing the name, and a dead holder's lock is released by the
//! OS. The name is checked, made and removed only under the shard's lock. All the leases of one
//! claim are links to one file, so that a large batch needs few descriptors.

use std::collections::HashMap;
use std::fs::File;
use std::sync::Arc;
use std::time::Duration;

use super::entry::EntryName;
use super::shard::{Shard, Shards, WRITE_LOCK_TIMEOUT};
use super::{Namespace, is_disk_full};
use crate::base::process::Origin;
use crate::base::sys::{self, FileId, FileRole, OpenMode};
use crate::base::wait::{Backoff, Deadline};
use crate::host::flock;
use crate::host::folder::Staged;
use crate::host::place::Contents;
use crate::parts::backend::{IfHeld, Leases, Put};
use crate::{ErrorKind, Result};

/// NTFS allows 1,024 names for a file.
const LEASES_PER_FILE: usize = 1000;

/// A release wakes waiters at once. They notice a revocation at this pace.
const REVOCATION_BACKOFF: Backoff =
    Backoff::new(Duration::from_millis(2), Duration::from_millis(25));

/// A name that cannot be removed in this time is left for the next claim or sweep.
const RELEASE_TIMEOUT: Duration = Duration::from_millis(100);

/// Opens the lease `name` if it has a live holder, and otherwise removes whatever is there.
pub(super) fn holder_of(shard: &Shard<'_>, name: &str) -> Result<Option<(File, FileId)>> {
    match shard.folder.open(name, OpenMode::Read) {
        Ok(None) => return Ok(None),
        Ok(Some((file, info))) => {
            if !flock::try_shared(&file).map_err(shard.folder.failed("lock", name))? {
                return Ok(Some((file, info.id)));
            }
            flock::unlock(&file);
        }
        Err(error) if matches!(error.kind(), ErrorKind::Damaged | ErrorKind::PermissionDenied) => {
            log::warn!("removing a file that is not a lease: {error}");
        }
        Err(error) => return Err(error),
    }
    shard.folder.remove(name).map(|()| None)
}

pub(super) struct FileLeases {
    namespace: Namespace,
    shards: Arc<Shards>,
    /// Each key's lease, until it is committed.
    leases: Vec<Option<(EntryName, FileId)>>,
    /// The files that we have locked.
    held: Vec<(File, FileId)>,
    /// Other holders' files, kept open so that their ids are not reused.
    shared: HashMap<FileId, File>,
    origin: Origin,
}

impl FileLeases {
    pub(super) fn claim(
        namespace: &Namespace,
        shards: &Arc<Shards>,
        names: &[EntryName],
        if_held: IfHeld,
    ) -> Result<Self> {
        let mut claim = Self {
            namespace: namespace.clone(),
            shards: shards.clone(),
            leases: Vec::with_capacity(names.len()),
            held: Vec::new(),
            shared: HashMap::new(),
            origin: Origin::here(),
        };
        for names in names.chunks(LEASES_PER_FILE) {
            let mut ours = None;
            for name in names {
                let (shard, lease) = (shards.lock(name.shard)?, name.lease());
                let id = if let Some((file, id)) = holder_of(&shard, &lease)? {
                    claim.shared.insert(id, file);
                    id
                } else {
                    let (staged, id) = match &mut ours {
                        Some(ours) => ours,
                        None => ours.insert(claim.lock_new_file(shards)?),
                    };
                    staged.link_into(&shard.folder, &lease)?;
                    *id
                };
                claim.leases.push(Some((name.clone(), id)));
                if if_held == IfHeld::Stop && claim.is_contended() {
                    return Ok(claim);
                }
            }
        }
        Ok(claim)
    }

    fn lock_new_file<'s>(&mut self, shards: &'s Shards) -> Result<(Staged<'s>, FileId)> {
        let failed = shards.folder.failed("lock a lease in", "");
        let staged = shards.folder.stage(&[], FileRole::Lock)?;
        let file = staged.file.try_clone().map_err(&failed)?;
        let id = sys::file_info(&file).map_err(&failed)?.id;
        if !flock::try_exclusive(&file).map_err(&failed)? {
            return Err(failed(std::io::ErrorKind::WouldBlock.into()));
        }
        self.held.push((file, id));
        Ok((staged, id))
    }

    fn commit_one(&self, name: &EntryName, id: FileId, put: &Put<'_>) -> Result<bool> {
        let store = &self.namespace.store;
        let header = store.header_for(&self.shards, name, put.value, put.expiry)?;
        let Some(shard) = self.shards.lock_existing(name.shard, WRITE_LOCK_TIMEOUT)? else {
            return Ok(false);
        };
        // After a wipe, the writes that would have revoked this lease went to another folder.
        if !shard.folder.holds(&name.lease(), id) || !self.shards.is_current() {
            return Ok(false);
        }
        let is_allowed = put.replaces.allows_commit(&store.peek(&shard.folder, name));
        let written = is_allowed.then(|| shard.put(name, &header, put.value, self.own_file()));
        if let Some(Err(error)) = &written
            && is_disk_full(error)
        {
            // The lease stays for the next attempt, so that a write in between still revokes it.
            if let Some(partly_written) = self.own_file() {
                partly_written.set_len(0).ok();
            }
            return Err(error.clone());
        }
        // Whatever else became of the write, the lease ends before the shard is unlocked.
        shard.folder.remove(&name.lease())?;
        drop(shard);
        let Some(growth) = written.transpose()? else { return Ok(false) };
        store.make_room(&self.shards, growth);
        Ok(true)
    }

    /// The file of a single lease that we hold, if it could serve as an entry while still locked.
    fn own_file(&self) -> Option<&File> {
        let is_usable = sys::LOCKS_ARE_ADVISORY && self.leases.len() == 1;
        self.held.first().filter(|_| is_usable).map(|(file, _)| file)
    }

    /// Ends the leases that we still hold.
    fn release(&mut self) {
        let held = std::mem::take(&mut self.held);
        // A forked child's copy must leave the parent's leases alone.
        if !self.origin.is_here() {
            return;
        }
        let deadline = Deadline::after(RELEASE_TIMEOUT);
        for (name, id) in self.leases.iter().flatten() {
            if held.iter().any(|(_, held)| held == id)
                && let Ok(Some(shard)) = self.shards.lock_existing(name.shard, deadline.remaining())
                && shard.folder.holds(&name.lease(), *id)
            {
                shard.folder.remove(&name.lease()).ok();
            }
        }
        held.iter().for_each(|(file, _)| flock::unlock(file));
    }
}

impl Leases for FileLeases {
    fn is_contended(&self) -> bool {
        !self.shared.is_empty()
    }

    fn wait(mut self: Box<Self>, deadline: Deadline) -> Result<()> {
        self.release();
        let mut leases = self.leases.iter().flatten();
        let Some((name, id)) = leases.find(|(_, id)| self.shared.contains_key(id)) else {
            return Ok(());
        };
        let Some(folder) = self.shards.existing(name.shard)? else { return Ok(()) };
        let (lease, mut backoff) = (name.lease(), REVOCATION_BACKOFF);
        while !deadline.has_passed() && self.shards.is_current() {
            let opened = folder.open(&lease, OpenMode::Read)?;
            let Some((file, _)) = opened.filter(|(_, info)| info.id == *id) else { break };
            if flock::try_shared(&file).map_err(folder.failed("lock", &lease))? {
                flock::unlock(&file);
                break;
            }
            flock::await_release(*id, backoff.pause().min(deadline.remaining()), file);
        }
        Ok(())
    }

    fn commit(mut self: Box<Self>, puts: &[Option<Put<'_>>]) -> Vec<Result<bool>> {
        let commit = |(index, put): (usize, &Option<Put<'_>>)| {
            let (Some((name, id)), Some(put)) = (&self.leases[index], put) else {
                return Ok(false);
            };
            let is_stored =
                self.namespace.store.with_disk_space(&self.shards, put.value.len(), || {
                    self.commit_one(name, *id, put)
                })?;
            self.leases[index] = None;
            Ok(is_stored)
        };
        puts.iter().enumerate().map(commit).collect()
    }
}

impl Drop for FileLeases {
    fn drop(&mut self) {
        self.release();
    }
}
