//! A user's [`Store`] as a second level.
//!
//! A lease is a random token in the store, and a short lock makes each step on a key atomic. The
//! promises hold as far as that lock does: across processes only with a shared locker, and not
//! when it fails or its holder stalls.

use std::sync::Arc;
use std::time::Duration;

use super::locks::{LoadLocks, Taken};
use crate::base::process::random;
use crate::base::wait::Deadline;
use crate::parts::backend::{Address, Backend, EntryWrite, Found, IfHeld, Leases, Put, Replaces};
use crate::{Error, ErrorKind, Expiry, Result, Store};

/// A writer that has waited this long for a key's short lock goes on without it.
const STEP_LOCK_TIMEOUT: Duration = Duration::from_secs(1);

/// A dead loader's token goes after this long, and a load that takes longer is not stored.
const TOKEN_LIFETIME: Duration = Duration::from_secs(3600);

/// A claim whose leases keep ending under it counts as contended after this many tries.
const MAX_CLAIMS: usize = 8;

#[derive(Clone)]
pub(crate) struct CustomStore {
    store: Arc<dyn Store>,
    locks: LoadLocks,
    prefix: String,
}

impl CustomStore {
    pub(crate) fn new(cache: &str, store: Arc<dyn Store>, locks: LoadLocks) -> Self {
        // The length keeps one cache's name and keys from spelling another's.
        Self { store, locks, prefix: format!("hostcache:{}:{cache}", cache.len()) }
    }

    fn name(&self, (kind, key): (&str, &str)) -> String {
        format!("{}:{kind}:{key}", self.prefix)
    }

    fn atomically<T>(
        &self,
        address: Address<'_>,
        step: impl FnOnce(&str) -> Result<T>,
    ) -> Result<T> {
        let name = self.name(address.parts());
        let _guard = self.locks.acquire(&name, STEP_LOCK_TIMEOUT);
        step(&name)
    }

    fn lease(&self, key: &str) -> String {
        self.name(("lease", key))
    }

    fn revoke_and(
        &self,
        address: Address<'_>,
        change: impl FnOnce(&str) -> Result<()>,
    ) -> Result<()> {
        self.atomically(address, |name| {
            if let Address::Entry(key) = address {
                self.store.remove(&self.lease(key))?;
            }
            change(name)
        })
    }

    fn token(&self, key: &str) -> Result<Vec<u8>> {
        self.atomically(Address::Entry(key), |_| {
            match self.store.get(&self.lease(key)) {
                Ok(Some(token)) => return Ok(token),
                Err(error) if error.kind() != ErrorKind::Damaged => return Err(error),
                _ => {}
            }
            let token = format!("{:016x}", random()).into_bytes();
            self.store.set(&self.lease(key), &token, Expiry::after(TOKEN_LIFETIME))?;
            Ok(token)
        })
    }

    fn first_ended<'t>(
        &self,
        tokens: &'t [(String, Vec<u8>)],
    ) -> Result<Option<&'t (String, Vec<u8>)>> {
        for lease @ (key, token) in tokens {
            if self.store.get(&self.lease(key))?.as_ref() != Some(token) {
                return Ok(Some(lease));
            }
        }
        Ok(None)
    }

    /// Ends the lease if it is still `token`, and then stores `put`.
    fn end_lease(&self, key: &str, token: &[u8], put: Option<&Put<'_>>) -> Result<bool> {
        self.atomically(Address::Entry(key), |name| {
            if self.store.get(&self.lease(key))?.as_deref() != Some(token) {
                return Ok(false);
            }
            // The value goes first, so that whoever gets the next lease finds it.
            let stored = put.map_or(Ok(false), |put| {
                // `expire` rewrites the record after it has revoked the lease.
                let found = self.read(&[Address::Entry(key)])?.remove(0);
                if !put.replaces.allows_commit(&found) {
                    return Ok(false);
                }
                self.store.set(name, put.value, put.expiry).map(|()| true)
            });
            // The holder may still store something smaller.
            if !stored.as_ref().is_err_and(Error::is_about_one_record) {
                self.store.remove(&self.lease(key))?;
            }
            stored
        })
    }
}

impl Backend for CustomStore {
    fn read(&self, addresses: &[Address<'_>]) -> Result<Vec<Found>> {
        let read = |address: &Address<'_>| match self.store.get(&self.name(address.parts())) {
            Err(error) if !error.is_about_one_record() => Err(error),
            found => Ok(found),
        };
        addresses.iter().map(read).collect()
    }

    fn write(&self, address: Address<'_>, value: &[u8], expiry: Expiry) -> Result<()> {
        self.revoke_and(address, |name| self.store.set(name, value, expiry))
    }

    fn delete(&self, address: Address<'_>) -> Result<()> {
        self.revoke_and(address, |name| self.store.remove(name))
    }

    fn swap(&self, address: Address<'_>, put: &Put<'_>) -> Result<bool> {
        self.atomically(address, |name| {
            if !put.replaces.matches(&self.read(&[address])?.remove(0)) {
                return Ok(false);
            }
            self.store.set(name, put.value, put.expiry).map(|()| true)
        })
    }

    /// Unlike a plain write, this does not go on without the lock. That is no outage of the store.
    fn rewrite(&self, write: &EntryWrite<'_>, replaces: &Replaces) -> Result<bool> {
        let address = Address::Entry(write.key);
        let name = self.name(address.parts());
        let Ok(Some(_guard)) = self.locks.acquire(&name, STEP_LOCK_TIMEOUT) else {
            let message = "the locker gave no lock on the entry, so the write could not be atomic";
            return Err(Error::new(ErrorKind::Io, message));
        };
        if !replaces.matches(&self.read(&[address])?.remove(0)) {
            return Ok(false);
        }
        self.store.remove(&self.lease(write.key))?;
        match write.record {
            Some((value, expiry)) => self.store.set(&name, value, expiry),
            None => self.store.remove(&name),
        }
        .map(|()| true)
    }

    fn revoke(&self, key: &str) -> Result<()> {
        self.revoke_and(Address::Entry(key), |_| Ok(()))
    }

    fn claim(&self, keys: &[&str], _: IfHeld) -> Result<Box<dyn Leases>> {
        // The lock is named after the token, so that a write lets the next loader in.
        let lock_name = |(key, token): &(String, Vec<u8>)| {
            format!("{}:{}", self.lease(key), token.escape_ascii())
        };
        let mut attempts = 0;
        let (tokens, taken) = loop {
            let tokens = keys
                .iter()
                .map(|key| Ok(((*key).to_owned(), self.token(key)?)))
                .collect::<Result<Vec<_>>>()?;
            let mut taken = self.locks.try_take(tokens.iter().map(lock_name));
            // A lease may have ended before we got its lock, which then keeps nobody out.
            if taken.busy.is_none() {
                taken.busy = self.first_ended(&tokens)?.map(lock_name);
                attempts += 1;
                if taken.busy.is_some() && attempts < MAX_CLAIMS {
                    continue;
                }
            }
            break (tokens, taken);
        };
        Ok(Box::new(CustomLeases { custom: self.clone(), tokens, taken }))
    }
}

struct CustomLeases {
    custom: CustomStore,
    /// Each key and its token, which is emptied when the lease ends.
    tokens: Vec<(String, Vec<u8>)>,
    taken: Taken,
}

impl Leases for CustomLeases {
    fn is_contended(&self) -> bool {
        self.taken.busy.is_some()
    }

    fn abandon(&mut self) {
        self.tokens.clear();
    }

    fn wait(mut self: Box<Self>, deadline: Deadline) -> Result<()> {
        self.tokens.clear();
        self.custom.locks.wait(std::mem::take(&mut self.taken), deadline);
        Ok(())
    }

    fn commit(&mut self, puts: &[Option<Put<'_>>]) -> Vec<Result<bool>> {
        let commit = |((key, token), put): (&mut (String, Vec<u8>), &Option<Put<'_>>)| {
            if put.is_none() || token.is_empty() {
                return Ok(false);
            }
            let stored = self.custom.end_lease(key, token, put.as_ref());
            if !stored.as_ref().is_err_and(Error::is_about_one_record) {
                token.clear();
            }
            stored
        };
        self.tokens.iter_mut().zip(puts).map(commit).collect()
    }
}

impl Drop for CustomLeases {
    fn drop(&mut self) {
        // Another caller's load depends on a token that we only share.
        if !self.is_contended() {
            // A token that stays behind expires, or is used by the next loader.
            let mut tokens = self.tokens.iter().filter(|(_, token)| !token.is_empty());
            tokens
                .try_for_each(|(key, token)| self.custom.end_lease(key, token, None).map(drop))
                .ok();
        }
    }
}
