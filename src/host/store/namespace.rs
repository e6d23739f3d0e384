//! A file store as a backend.

use std::sync::Arc;

use super::bookmark::Bookmark;
use super::files::Files;
use super::lease::FileLeases;
use super::record::Name;
use super::shard::shard_of;
use super::shards::{Shards, Shared};
use super::writer::{IfEmpty, NewRecord, Stop, Writer};
use crate::base::limits::check_key;
use crate::parts::backend::{
    Address, Backend, ClaimingRead, Continuity, EntryWrite, Found, IfHeld, Leases, Put, Replaces,
};
use crate::parts::change_log::{AgingPeriod, NameHash};
use crate::parts::recent_keys::RecentKeys;
use crate::{ErrorKind, Expiry, Result};

/// Eviction passes a record about once for each limit's worth of writes. The keys that are hot in
/// memory are touched this many times as often.
const TOUCHES_PER_LAP: u64 = 4;

/// The records of one cache in a store, or with an empty name, the store's own.
#[derive(Clone, Debug)]
pub(super) struct Namespace {
    pub(super) files: Arc<Files>,
    name: String,
    bookmark: Arc<Bookmark>,
}

impl Namespace {
    pub(super) fn new(files: Arc<Files>, name: String) -> Self {
        Self { files, name, bookmark: Arc::new(Bookmark::new()) }
    }

    #[inline]
    pub(super) fn name_of<'a>(&self, address: Address<'a>) -> Result<Name<'a>> {
        check_key(address.parts().1)?;
        Ok(Name::of(&self.name, address))
    }

    /// Runs `change` on the shard of `name`, unless that is empty.
    fn edit(
        &self,
        shards: &Shards,
        name: &Name<'_>,
        change: impl FnMut(&Writer<'_>) -> Result<(), Stop>,
    ) -> Result<()> {
        shards.edit(shard_of(name), IfEmpty::Skip, self.files.clock.now(), change)
    }

    fn remove(&self, shards: &Shards, name: &Name<'_>) -> Result<()> {
        self.edit(shards, name, |writer| {
            writer.remove(&name.lease())?;
            writer.remove(name)?;
            writer.count_write();
            Ok(())
        })
    }

    fn overwrite(&self, address: Address<'_>, put: &Put<'_>) -> Result<()> {
        let name = self.name_of(address)?;
        self.run_write(|shards| {
            let written = self.files.put(shards, &name, put, |writer, record| {
                writer.remove(&name.lease())?;
                writer.put(record)?;
                writer.count_write();
                Ok(true)
            });
            written.map(drop).map_err(|error| {
                if error.kind() == ErrorKind::InvalidInput {
                    return error;
                }
                // The old value is outdated either way.
                self.remove(shards, &name).ok();
                error.uncertain()
            })
        })
    }

    fn read_in(&self, shards: &Shards, addresses: &[Address<'_>]) -> Result<Vec<Found>> {
        let mut found = Vec::with_capacity(addresses.len());
        for address in addresses {
            found.push(self.files.get(shards, &self.name_of(*address)?));
        }
        self.bookmark.advance(shards);
        Ok(found)
    }

    fn claim_in(
        &self,
        shards: &Arc<Shards>,
        names: &[Name<'_>],
        if_held: IfHeld,
    ) -> Result<Box<dyn Leases>> {
        let epoch = self.name_of(Address::Epoch)?;
        let claim = || FileLeases::claim(&self.files, shards, (names, &epoch), if_held);
        let leases = shards.with_disk_space((&names[0], 0), self.files.clock.now(), claim)?;
        self.bookmark.advance(shards);
        Ok(Box::new(leases))
    }

    /// Runs a caller's write, which neither a power cut may undo nor a wipe repeat.
    fn run_write<T>(&self, mut write: impl FnMut(&Shards) -> Result<T>) -> Result<T> {
        self.files.folder.run_once(|shards| {
            shards.dirty.cover(|| write(shards)).inspect(|_| self.bookmark.advance(shards))
        })?
    }
}

impl Backend for Namespace {
    /// This always checks for a wipe, since a cache would keep a copy from the old folder.
    fn read(&self, addresses: &[Address<'_>]) -> Result<Vec<Found>> {
        self.read_in(&*self.files.folder.current()?, addresses)
    }

    fn claims_on_read(&self) -> bool {
        true
    }

    /// This saves a miss two checks for a wipe, each of which is a system call.
    fn read_claiming(&self, key: &str, addresses: &[Address<'_>]) -> Result<ClaimingRead> {
        let (shards, name) = (self.files.folder.current()?, self.name_of(Address::Entry(key))?);
        // A claim that fails is made again in the usual way, which reports it.
        let leases = match shards.may_have(&name) {
            true => None,
            false => self.claim_in(&shards, &[name], IfHeld::Stop).ok(),
        };
        // After the claim, since the last holder may have just stored the entry.
        Ok((self.read_in(&shards, addresses)?, leases))
    }

    fn write(&self, address: Address<'_>, value: &[u8], expiry: Expiry) -> Result<()> {
        self.overwrite(address, &Put::new(value, expiry, Replaces::Anything))
    }

    fn write_entry(&self, write: &EntryWrite<'_>) -> Result<()> {
        let address = Address::Entry(write.key);
        match write.put(Replaces::Anything) {
            Some(put) => self.overwrite(address, &put),
            None => self.delete(address),
        }
    }

    fn delete(&self, address: Address<'_>) -> Result<()> {
        let name = self.name_of(address)?;
        self.run_write(|shards| self.remove(shards, &name))
    }

    fn swap(&self, address: Address<'_>, put: &Put<'_>) -> Result<bool> {
        let name = self.name_of(address)?;
        self.files.folder.run_once(|shards| {
            self.files.put(shards, &name, put, |writer, record| {
                let is_allowed = put.replaces.matches(&writer.present_value(&name));
                if is_allowed { writer.put(record).map(|()| true) } else { Ok(false) }
            })
        })
    }

    fn rewrite(&self, write: &EntryWrite<'_>, replaces: &Replaces) -> Result<bool> {
        let name = self.name_of(Address::Entry(write.key))?;
        let rewrite = |writer: &Writer<'_>, record: Option<&NewRecord<'_>>| {
            if !replaces.matches(&writer.present_value(&name)) {
                return Ok(false);
            }
            writer.remove(&name.lease())?;
            record.map_or_else(|| writer.remove(&name), |record| writer.put(record))?;
            writer.count_write();
            Ok(true)
        };
        self.run_write(|shards| match write.put(replaces.clone()) {
            Some(put) => {
                self.files.put(shards, &name, &put, |writer, record| rewrite(writer, Some(record)))
            }
            None => {
                let now = self.files.clock.now();
                shards.edit(shard_of(&name), IfEmpty::Create, now, |writer| rewrite(writer, None))
            }
        })
    }

    /// The eviction that made the record absent must last as a removal would.
    fn confirm_absence(&self, key: &str) -> Result<()> {
        let name = self.name_of(Address::Entry(key))?;
        self.run_write(|shards| {
            self.edit(shards, &name, |writer| {
                writer.count_write();
                Ok(())
            })
        })
    }

    fn revoke(&self, key: &str) -> Result<()> {
        let name = self.name_of(Address::Entry(key))?;
        self.files.folder.run(|shards| self.edit(shards, &name, |it| it.remove(&name.lease())))
    }

    fn claim(&self, keys: &[&str], if_held: IfHeld) -> Result<Box<dyn Leases>> {
        let names: Vec<_> =
            keys.iter().map(|key| self.name_of(Address::Entry(key))).collect::<Result<_>>()?;
        self.files.folder.run(|shards| self.claim_in(shards, &names, if_held))
    }

    fn purge(&self) -> Result<()> {
        let ours = self.name_of(Address::Entry(""))?;
        let is_ours = |name: &Name<'_>| name.within(&ours).is_some();
        self.files.folder.current()?.purge(is_ours, self.files.clock.now())
    }

    fn aging_period(&self) -> AgingPeriod {
        let shards = self.files.folder.borrow();
        AgingPeriod(
            (shards.get(Shared::BytesWritten) / (shards.limit() / TOUCHES_PER_LAP).max(1)) as u8,
        )
    }

    fn with_recent_keys(&self, key: &str, work: &mut dyn FnMut(RecentKeys<'_>, NameHash)) {
        if let Some(recent) = self.files.folder.borrow().recent_keys() {
            work(recent, NameHash::of(Name::of(&self.name, Address::Entry(key)).bytes));
        }
    }

    fn disk_bytes(&self) -> u64 {
        self.files.folder.borrow().total_size()
    }

    fn touch(&self, address: Address<'_>) {
        let name = Name::of(&self.name, address);
        self.files.folder.borrow().touch(&name);
    }

    fn upkeep(&self) -> Continuity {
        // If this fails, so does the next read, which reports it.
        let Ok(shards) = self.files.upkeep() else { return Continuity::Unbroken };
        self.bookmark.advance(&shards);
        if !self.bookmark.take_gone_back() {
            return Continuity::Unbroken;
        }
        shards.recount_writes();
        Continuity::WentBack
    }

    fn may_have_gone_back(&self) -> bool {
        let shards = self.files.folder.borrow();
        self.bookmark.advance(&shards);
        self.bookmark.has_gone_back() || !shards.is_current()
    }
}
