//! What a cache needs from its shared level beyond [`Store`](crate::Store): leases and
//! conditional writes.
//!
//! A lease is the right to store a loaded value. The rules, which every backend keeps:
//!
//! 1. A caller claims the lease before it reads its source.
//! 2. A write to the key revokes the lease, no later than it changes the record.
//! 3. A commit checks the lease and stores in one atomic step, and ends the lease.
//!
//! So a load that began before a write cannot be stored after it.

use std::sync::Arc;
use std::time::Duration;

use super::blob::BlobFile;
use super::change_log::{AgingPeriod, NameHash};
use super::history::{HistoryWatcher, Servers, Sightings};
use super::recent_keys::RecentKeys;
use crate::base::limits::MAX_KEY_BYTES;
use crate::base::node::NodeId;
use crate::base::wait::Deadline;
use crate::{Expiry, Result};

/// Names a record. Each kind has its own namespace, so no key can reach another kind's record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Address<'a> {
    Entry(&'a str),
    /// The marker that entries with this tag depend on.
    Tag(&'a str),
    /// The marker that every entry depends on.
    Epoch,
    /// The log of recent tag removals.
    Removals,
}

impl<'a> Address<'a> {
    /// The kind's name in stored keys, and the name within the kind.
    pub(crate) fn parts(self) -> (&'static str, &'a str) {
        match self {
            Self::Entry(key) => ("entry", key),
            Self::Tag(tag) => ("tag", tag),
            Self::Epoch => ("epoch", ""),
            Self::Removals => ("removals", ""),
        }
    }
}

/// One record of a batch read. An error here is that record's own, such as damage.
pub(crate) type Found = Result<Option<Vec<u8>>>;

/// What a conditional write expects to replace.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Replaces {
    Nothing,
    /// A record that starts with these bytes. A cache's records start with their checksum.
    Record(Vec<u8>),
    /// Whatever is there, because it could not be read.
    Anything,
}

impl Replaces {
    const PREFIX_BYTES: usize = 32;

    pub(crate) fn record(bytes: &[u8]) -> Self {
        Self::Record(bytes[..bytes.len().min(Self::PREFIX_BYTES)].to_vec())
    }

    pub(crate) fn found(found: &Found) -> Self {
        match found {
            Ok(Some(bytes)) => Self::record(bytes),
            Ok(None) => Self::Nothing,
            Err(_) => Self::Anything,
        }
    }

    /// Whether a swap may replace `current`.
    pub(crate) fn matches(&self, current: &Found) -> bool {
        *self == Self::Anything || *self == Self::found(current)
    }

    /// Whether a commit may replace `current`. The old record may have expired during the load,
    /// and a removal would have revoked the lease, so an absent record is no obstacle.
    pub(crate) fn allows_commit(&self, current: &Found) -> bool {
        matches!(current, Ok(None)) || self.matches(current)
    }
}

/// What a claim does about a lease that another caller holds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum IfHeld {
    /// The caller will only wait, so the keys after it need no lease. Batches that took them anyway
    /// would each hold a part, and make each other start over.
    Stop,
    Share,
}

/// A conditional write.
#[derive(Clone, Debug)]
pub(crate) struct Put<'a> {
    pub(crate) value: &'a [u8],
    pub(crate) expiry: Expiry,
    pub(crate) replaces: Replaces,
    /// The file that goes with the record. Only a directory has these.
    pub(crate) blob: Option<BlobFile>,
}

impl<'a> Put<'a> {
    pub(crate) fn new(value: &'a [u8], expiry: Expiry, replaces: Replaces) -> Self {
        Self { value, expiry, replaces, blob: None }
    }
}

/// A caller's write to one entry.
#[derive(Clone, Copy, Debug)]
pub(crate) struct EntryWrite<'a> {
    pub(crate) key: &'a str,
    /// `None` deletes the entry.
    pub(crate) record: Option<(&'a [u8], Expiry)>,
    pub(crate) blob: Option<BlobFile>,
}

impl<'a> EntryWrite<'a> {
    pub(crate) fn new(key: &'a str, record: Option<(&'a [u8], Expiry)>) -> Self {
        Self { key, record, blob: None }
    }

    pub(crate) fn put(&self, replaces: Replaces) -> Option<Put<'a>> {
        self.record.map(|(value, expiry)| Put { value, expiry, replaces, blob: self.blob })
    }
}

/// What goes with a batch of writes to entries.
#[derive(Clone, Copy, Debug)]
pub(crate) struct WriteTerms<'a> {
    /// What the epoch's marker must start with, if the caller only remembers it.
    pub(crate) epoch: Option<&'a [u8]>,
    pub(crate) audience: Audience,
}

/// Who has yet to hear of a write.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Audience {
    Nobody,
    OtherProcesses,
}

/// How far a backend took a batch of writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Written {
    /// It changed nothing, because the epoch is not the one in the terms.
    OtherEpoch,
    Stored,
    /// It has published their messages too.
    Announced,
}

/// The records of a read, and the lease that it took or found held, if any.
pub(crate) type ClaimingRead = (Vec<Found>, Option<Box<dyn Leases>>);

pub(crate) trait Backend: Send + Sync {
    /// Reads each record. The outer error means that the store as a whole failed.
    fn read(&self, addresses: &[Address<'_>]) -> Result<Vec<Found>>;

    /// Stores a record, and revokes an entry's lease.
    fn write(&self, address: Address<'_>, value: &[u8], expiry: Expiry) -> Result<()>;

    /// Deletes a record, and revokes an entry's lease.
    fn delete(&self, address: Address<'_>) -> Result<()>;

    /// Writes or deletes each of these distinct entries. A server is sent all of them at once.
    /// After a failure, any of them may have been changed.
    fn write_entries(&self, writes: &[EntryWrite<'_>], terms: WriteTerms<'_>) -> Result<Written> {
        if !self.has_epoch(terms.epoch)? {
            return Ok(Written::OtherEpoch);
        }
        writes.iter().try_for_each(|write| self.write_entry(write)).map(|()| Written::Stored)
    }

    fn write_entry(&self, write: &EntryWrite<'_>) -> Result<()> {
        match write.record {
            Some((value, expiry)) => self.write(Address::Entry(write.key), value, expiry),
            None => self.delete(Address::Entry(write.key)),
        }
    }

    /// Whether the epoch's marker has this `start`, if one is given.
    fn has_epoch(&self, start: Option<&[u8]>) -> Result<bool> {
        let Some(start) = start else { return Ok(true) };
        let found = self.read(&[Address::Epoch])?;
        Ok(matches!(&found[..], [Ok(Some(marker))] if marker.starts_with(start)))
    }

    /// Deletes entries whose removal every process has heard of already.
    fn delete_entries(&self, keys: &[&str]) -> Result<()> {
        keys.iter().try_for_each(|key| self.delete(Address::Entry(key)))
    }

    /// Stores a record if the one that it names is still there. Leases are left alone.
    fn swap(&self, address: Address<'_>, put: &Put<'_>) -> Result<bool>;

    /// Makes a caller's write and revokes the entry's lease, in one step, if the entry holds what
    /// `replaces` names. Otherwise it changes nothing, and a load of the key goes on.
    fn rewrite(&self, write: &EntryWrite<'_>, replaces: &Replaces) -> Result<bool>;

    /// Does what a removal does besides changing the store, for an entry that has no record. Its
    /// lease is left alone.
    fn confirm_absence(&self, _key: &str) -> Result<()> {
        Ok(())
    }

    /// The longest key that an entry may have.
    fn max_key_bytes(&self) -> usize {
        MAX_KEY_BYTES
    }

    /// The server that has the record, as far as is known now.
    fn node_of(&self, _: Address<'_>) -> NodeId {
        NodeId::default()
    }

    /// `None` unless the store is on a server.
    fn sightings(&self, _: Servers) -> Option<Sightings> {
        None
    }

    /// Keeps the sightings current in this process, for as long as the watcher lives.
    fn watch_histories(&self, _: &HistoryWatcher) -> Result<()> {
        Ok(())
    }

    /// Revokes an entry's lease.
    fn revoke(&self, key: &str) -> Result<()>;

    /// Takes the lease of each of these distinct keys.
    fn claim(&self, keys: &[&str], if_held: IfHeld) -> Result<Box<dyn Leases>>;

    /// Whether [`read_claiming`](Self::read_claiming) ever claims.
    fn claims_on_read(&self) -> bool {
        false
    }

    /// Reads `addresses`, of which the first is the entry of `key`. If that is absent, a backend
    /// that saves time by it also claims the key, as with [`IfHeld::Stop`].
    fn read_claiming(&self, _key: &str, addresses: &[Address<'_>]) -> Result<ClaimingRead> {
        Ok((self.read(addresses)?, None))
    }

    fn read_one(&self, address: Address<'_>) -> Found {
        self.read(&[address])?.pop().unwrap_or(Ok(None))
    }

    /// Gives back the room of the records that a `clear` has just invalidated, if that is cheap.
    fn purge(&self) -> Result<()> {
        Ok(())
    }

    /// Whenever this changes, the records that are served from memory want a [`touch`](Self::touch).
    fn aging_period(&self) -> AgingPeriod {
        AgingPeriod::default()
    }

    /// Gives `work` the store's recent keys and the hash of `key` among them, if it keeps any.
    fn with_recent_keys(&self, _key: &str, _work: &mut dyn FnMut(RecentKeys<'_>, NameHash)) {}

    /// What the store takes of this machine's disk.
    fn disk_bytes(&self) -> u64 {
        0
    }

    /// Makes a record less likely to be evicted. It never waits, and is never slow.
    fn touch(&self, _: Address<'_>) {}

    /// Called a few times a second while the cache is in use.
    fn upkeep(&self) -> Continuity {
        Continuity::Unbroken
    }

    /// Whether [`upkeep`](Self::upkeep) may find [`Continuity::WentBack`]. It waits for nothing.
    fn may_have_gone_back(&self) -> bool {
        false
    }
}

/// What has become of a store since its last upkeep.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Continuity {
    Unbroken,
    /// It was put back to an earlier state, so copies in memory may differ from its records.
    WentBack,
}

/// The leases of one claim. Dropping this ends those that it holds, and wakes their waiters.
pub(crate) trait Leases: Send {
    /// Whether another caller holds any of them.
    fn is_contended(&self) -> bool;

    /// Gives up the leases that it holds, so that waiters cannot deadlock, then waits until a
    /// contended one may have ended. It may return early.
    fn wait(self: Box<Self>, deadline: Deadline) -> Result<()>;

    /// Stores each record whose lease is intact, and says which were stored. `puts` is in the
    /// order of the claim's keys. A lease that had no record, or whose record the store could not
    /// take, may be committed again.
    fn commit(&mut self, puts: &[Option<Put<'_>>]) -> Vec<Result<bool>>;

    /// Says whether the caller need not check that the epoch's marker still has this `start`, because
    /// it has, or because the commit will count as refused if it has not.
    fn require_epoch(&mut self, _start: &[u8]) -> bool {
        false
    }

    /// Lets the leases lapse instead of ending them on drop, because the store does not answer.
    fn abandon(&mut self) {}
}

/// A store as one cache's shared level.
#[allow(missing_debug_implementations, reason = "no user can name it")]
pub struct Binding {
    pub(crate) backend: Arc<dyn Backend>,
    /// Says which store this is, the same in every process.
    pub(crate) identity: String,
    pub(crate) reach: Reach,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Reach {
    Host,
    Network,
}

/// [`Store::fill`](crate::Store::fill) for a store that has leases.
///
/// A caller that has waited for `patience` creates the value itself, on the holder's lease.
pub(crate) fn fill_once(
    backend: &dyn Backend,
    key: &str,
    expiry: Expiry,
    patience: Duration,
    create: impl FnOnce() -> Result<Vec<u8>>,
) -> Result<Vec<u8>> {
    let deadline = Deadline::after(patience);
    let mut leases = loop {
        if let Some(value) = backend.read_one(Address::Entry(key))? {
            return Ok(value);
        }
        let leases = backend.claim(&[key], IfHeld::Share)?;
        if !leases.is_contended() || deadline.has_passed() {
            break leases;
        }
        leases.wait(deadline)?;
    };
    // The last holder may have committed between the miss and the claim.
    if let Some(value) = backend.read_one(Address::Entry(key))? {
        return Ok(value);
    }
    let value = create()?;
    let put = Put::new(&value, expiry, Replaces::Nothing);
    leases.commit(&[Some(put)]).pop().transpose()?;
    Ok(value)
}
