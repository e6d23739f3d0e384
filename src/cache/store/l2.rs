//! The store as the cache calls it: behind a breaker, and without what failed writes left there.

use std::collections::HashSet;
use std::sync::Arc;

use smallvec::SmallVec;

use super::backlog::Backlog;
use super::breaker::Breaker;
use super::failover::Failover;
use crate::base::node::NodeId;
use crate::base::wait::Deadline;
use crate::parts::backend::{
    Address, Backend, ClaimingRead, EntryWrite, Found, IfHeld, Leases, Put, Replaces, WriteTerms,
    Written,
};
use crate::{Error, ErrorKind, Expiry, Result};

#[derive(Clone)]
pub(crate) struct L2 {
    pub(crate) backend: Arc<dyn Backend>,
    pub(crate) breaker: Arc<Breaker>,
    pub(crate) backlog: Arc<Backlog>,
    /// Only for a store on a server.
    pub(crate) failover: Option<Arc<Failover>>,
}

impl L2 {
    /// Runs `call` behind the breakers of the servers that have `addresses`.
    pub(crate) fn call<T>(
        &self,
        addresses: &[Address<'_>],
        call: impl FnOnce(&dyn Backend) -> Result<T>,
    ) -> Result<T> {
        let nodes = || {
            let mut seen = HashSet::new();
            addresses
                .iter()
                .map(|it| self.backend.node_of(*it))
                .filter(|node| seen.insert(*node))
                .collect()
        };
        self.breaker.call(nodes, || call(&*self.backend))
    }

    /// Replaces an epoch among the records that were just `found`, if a failover has outdated it.
    fn vet(&self, addresses: &[Address<'_>], mut found: Vec<Found>) -> Result<Vec<Found>> {
        let place = addresses.iter().rposition(|address| *address == Address::Epoch);
        if let Some((failover, place)) = self.failover.as_ref().zip(place) {
            found[place] = failover.vet(std::mem::replace(&mut found[place], Ok(None)))?;
        }
        Ok(found)
    }

    /// Whether an `epoch` that was read earlier also vouches for what has been read since.
    pub(crate) fn still_covers(&self, epoch: u64) -> bool {
        self.failover.as_ref().is_none_or(|failover| failover.still_covers(epoch))
    }

    /// Has `write` store `value`, and gives a new epoch what it needs on a server.
    fn put(
        &self,
        address: Address<'_>,
        value: &[u8],
        write: impl FnOnce(&[u8]) -> Result<bool>,
    ) -> Result<bool> {
        match &self.failover {
            Some(failover) if address == Address::Epoch => failover.begin_epoch(value, write),
            _ => write(value),
        }
    }

    /// Runs `read`, and hides what failed writes have left among its records.
    fn read_with(
        &self,
        addresses: &[Address<'_>],
        read: impl FnOnce(&dyn Backend) -> Result<ClaimingRead>,
    ) -> Result<ClaimingRead> {
        self.backlog.await_foreign(addresses.iter().copied());
        // Asked first: a retry that ends during the read may have removed the record after it.
        let hidden: SmallVec<[_; 3]> =
            addresses.iter().map(|address| self.backlog.hides(*address)).collect();
        let (mut found, leases) = self.call(addresses, |it| {
            let (found, leases) = read(it)?;
            Ok((self.vet(addresses, found)?, leases))
        })?;
        for (found, _) in found.iter_mut().zip(hidden).filter(|(_, is_hidden)| *is_hidden) {
            *found =
                Err(Error::new(ErrorKind::Unavailable, "a failed write has yet to be made good"));
        }
        Ok((found, leases))
    }

    fn guard(&self, leases: Box<dyn Leases>, first_key: &str) -> Box<dyn Leases> {
        let (breaker, node) =
            (self.breaker.clone(), self.backend.node_of(Address::Entry(first_key)));
        Box::new(L2Leases { leases: Some(leases), backend: self.backend.clone(), breaker, node })
    }
}

fn entries<'a>(keys: &[&'a str]) -> Vec<Address<'a>> {
    keys.iter().map(|key| Address::Entry(key)).collect()
}

/// A caller's write also needs the write log, which lies with the epoch.
impl Backend for L2 {
    fn read(&self, addresses: &[Address<'_>]) -> Result<Vec<Found>> {
        Ok(self.read_with(addresses, |it| Ok((it.read(addresses)?, None)))?.0)
    }

    fn read_claiming(&self, key: &str, addresses: &[Address<'_>]) -> Result<ClaimingRead> {
        let (found, leases) = self.read_with(addresses, |it| it.read_claiming(key, addresses))?;
        Ok((found, leases.map(|leases| self.guard(leases, key))))
    }

    fn write(&self, address: Address<'_>, value: &[u8], expiry: Expiry) -> Result<()> {
        self.call(&[address, Address::Epoch], |it| {
            self.put(address, value, |value| it.write(address, value, expiry).map(|()| true))
                .map(drop)
        })
    }

    fn delete(&self, address: Address<'_>) -> Result<()> {
        self.call(&[address, Address::Epoch], |it| it.delete(address))
    }

    fn write_entries(&self, writes: &[EntryWrite<'_>], terms: WriteTerms<'_>) -> Result<Written> {
        if terms.epoch.is_some() && self.backlog.hides(Address::Epoch) {
            return Ok(Written::OtherEpoch);
        }
        let entries = writes.iter().map(|write| Address::Entry(write.key));
        self.call(&entries.chain([Address::Epoch]).collect::<Vec<_>>(), |it| {
            it.write_entries(writes, terms)
        })
    }

    fn delete_entries(&self, keys: &[&str]) -> Result<()> {
        self.call(&entries(keys), |it| it.delete_entries(keys))
    }

    fn swap(&self, address: Address<'_>, put: &Put<'_>) -> Result<bool> {
        self.call(&[address], |it| {
            self.put(address, put.value, |value| it.swap(address, &Put { value, ..put.clone() }))
        })
    }

    fn rewrite(&self, write: &EntryWrite<'_>, replaces: &Replaces) -> Result<bool> {
        self.call(&[Address::Entry(write.key), Address::Epoch], |it| it.rewrite(write, replaces))
    }

    fn confirm_absence(&self, key: &str) -> Result<()> {
        self.call(&[Address::Epoch], |it| it.confirm_absence(key))
    }

    fn revoke(&self, key: &str) -> Result<()> {
        self.call(&[Address::Entry(key)], |it| it.revoke(key))
    }

    fn claim(&self, keys: &[&str], if_held: IfHeld) -> Result<Box<dyn Leases>> {
        let leases = self.call(&entries(keys), |it| it.claim(keys, if_held))?;
        Ok(self.guard(leases, keys[0]))
    }
}

struct L2Leases {
    leases: Option<Box<dyn Leases>>,
    backend: Arc<dyn Backend>,
    breaker: Arc<Breaker>,
    /// That of the first key.
    node: NodeId,
}

impl Leases for L2Leases {
    fn is_contended(&self) -> bool {
        self.leases.as_ref().is_some_and(|leases| leases.is_contended())
    }

    fn wait(mut self: Box<Self>, deadline: Deadline) -> Result<()> {
        let waited = self.leases.take().map_or(Ok(()), |leases| leases.wait(deadline));
        waited.inspect_err(|error| self.breaker.note(|| vec![self.node], Some(error)))
    }

    fn commit(&mut self, puts: &[Option<Put<'_>>]) -> Vec<Result<bool>> {
        let stored = self.leases.as_mut().map(|leases| leases.commit(puts)).unwrap_or_default();
        let error = stored.iter().find_map(|stored| stored.as_ref().err());
        let epoch_node = error.map(|_| self.backend.node_of(Address::Epoch));
        self.breaker.note(|| [self.node].into_iter().chain(epoch_node).collect(), error);
        stored
    }

    /// A commit goes past the breaker, so in an outage the caller must read the epoch itself.
    fn require_epoch(&mut self, start: &[u8]) -> bool {
        !self.breaker.is_any_open()
            && self.leases.as_mut().is_some_and(|it| it.require_epoch(start))
    }
}

impl Drop for L2Leases {
    fn drop(&mut self) {
        if let Some(leases) = self.leases.as_mut().filter(|_| self.breaker.is_open(self.node)) {
            leases.abandon();
        }
    }
}
