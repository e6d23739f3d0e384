//! The store as the cache calls it: behind a breaker, and without what failed writes left there.

use std::sync::Arc;

use super::backlog::Backlog;
use super::breaker::Breaker;
use crate::base::wait::Deadline;
use crate::parts::backend::{Address, Backend, Found, IfHeld, Leases, Put};
use crate::{Error, ErrorKind, Expiry, Result};

pub(crate) struct L2 {
    pub(crate) backend: Arc<dyn Backend>,
    pub(crate) breaker: Arc<Breaker>,
    pub(crate) backlog: Arc<Backlog>,
}

impl Backend for L2 {
    fn read(&self, addresses: &[Address<'_>]) -> Result<Vec<Found>> {
        // Asked first: a retry that ends during the read may have removed the record after it.
        let hidden: Vec<_> = addresses.iter().map(|address| self.backlog.hides(*address)).collect();
        let mut found = self.breaker.call(|| self.backend.read(addresses))?;
        for (found, _) in found.iter_mut().zip(hidden).filter(|(_, is_hidden)| *is_hidden) {
            *found =
                Err(Error::new(ErrorKind::Unavailable, "a failed write has yet to be made good"));
        }
        Ok(found)
    }

    fn write(&self, address: Address<'_>, value: &[u8], expiry: Expiry) -> Result<()> {
        self.breaker.call(|| self.backend.write(address, value, expiry))
    }

    fn delete(&self, address: Address<'_>) -> Result<()> {
        self.breaker.call(|| self.backend.delete(address))
    }

    fn delete_entries(&self, keys: &[&str]) -> Result<()> {
        self.breaker.call(|| self.backend.delete_entries(keys))
    }

    fn swap(&self, address: Address<'_>, put: &Put<'_>) -> Result<bool> {
        self.breaker.call(|| self.backend.swap(address, put))
    }

    fn revoke(&self, key: &str) -> Result<()> {
        self.breaker.call(|| self.backend.revoke(key))
    }

    fn claim(&self, keys: &[&str], if_held: IfHeld) -> Result<Box<dyn Leases>> {
        let leases = self.breaker.call(|| self.backend.claim(keys, if_held))?;
        Ok(Box::new(L2Leases { leases: Some(leases), breaker: self.breaker.clone() }))
    }
}

struct L2Leases {
    leases: Option<Box<dyn Leases>>,
    breaker: Arc<Breaker>,
}

impl Leases for L2Leases {
    fn is_contended(&self) -> bool {
        self.leases.as_ref().is_some_and(|leases| leases.is_contended())
    }

    fn wait(mut self: Box<Self>, deadline: Deadline) -> Result<()> {
        let waited = self.leases.take().map_or(Ok(()), |leases| leases.wait(deadline));
        waited.inspect_err(|error| self.breaker.note(Some(error)))
    }

    fn commit(mut self: Box<Self>, puts: &[Option<Put<'_>>]) -> Vec<Result<bool>> {
        let stored = self.leases.take().map(|leases| leases.commit(puts)).unwrap_or_default();
        self.breaker.note(stored.iter().find_map(|stored| stored.as_ref().err()));
        stored
    }
}

impl Drop for L2Leases {
    fn drop(&mut self) {
        if let Some(leases) = self.leases.as_mut().filter(|_| self.breaker.is_open()) {
            leases.abandon();
        }
    }
}
