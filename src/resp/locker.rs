//! Named locks on a server.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use super::lease::{LeaseKeys, new_token, rival};
use super::renewal::{Renewed, Renewer};
use super::{Client, Command, Executor, Reply, scripts};
use crate::base::clock::millis;
use crate::base::limits::{MAX_KEY_BYTES, check_size};
use crate::base::log;
use crate::base::process::Origin;
use crate::base::wait::Deadline;
use crate::parts::locker::Held;
use crate::{Error, LockGuard, Locker, Result};

/// Locks that exclude threads, processes and machines through a server. Clones are cheap.
///
/// A lock is a key with a random token, which expires unless its holder lives to renew it. It
/// saves duplicate work. It does not give mutual exclusion across a failover, an eviction or a
/// pause longer than its time to live: a second holder can then get in, and
/// [`LockGuard::is_held`] tells the first within a third of that time.
///
/// ```no_run
/// use hostcache::{Client, Locker, RespLocker};
/// use std::time::Duration;
///
/// let locker = RespLocker::new(&Client::connect("redis://127.0.0.1:6379")?, "jobs")?;
/// let guard = locker.lock("nightly", Duration::from_secs(5))?;
/// assert!(guard.is_held());
/// # Ok::<(), hostcache::Error>(())
/// ```
#[derive(Clone)]
pub struct RespLocker(Arc<Shared>);

struct Shared {
    client: Client,
    name: String,
    renewer: Renewer,
}

/// Configures a [`RespLocker`].
#[derive(Clone, Debug)]
#[must_use]
pub struct RespLockerBuilder {
    client: Client,
    name: String,
    ttl: Duration,
}

impl RespLockerBuilder {
    /// A lock's time to live, which is how long it outlives its holder. A thread renews it four
    /// times as often. From 30 ms to 1 h. Default: 10 s.
    pub fn lease(self, lease: Duration) -> Self {
        Self { ttl: lease, ..self }
    }

    /// Makes the locker. It sends nothing.
    ///
    /// # Errors
    /// Fails if `lease` is out of its range.
    pub fn build(self) -> Result<RespLocker> {
        let Self { client, name, ttl } = self;
        if !(Duration::from_millis(30)..=Duration::from_secs(3600)).contains(&ttl) {
            return Err(Error::config("lease must be from 30 ms to 1 h"));
        }
        Ok(RespLocker(Arc::new(Shared {
            renewer: Renewer::new(Arc::new(client.clone()), ttl),
            client,
            name,
        })))
    }
}

impl RespLocker {
    /// Makes the locker called `name`, with default settings. Its keys start with that name.
    ///
    /// # Errors
    /// As for [`RespLockerBuilder::build`].
    pub fn new(client: &Client, name: &str) -> Result<Self> {
        Self::builder(client, name).build()
    }

    /// Starts configuring the locker called `name`.
    pub fn builder(client: &Client, name: &str) -> RespLockerBuilder {
        RespLockerBuilder {
            client: client.clone(),
            name: name.to_owned(),
            ttl: Duration::from_secs(10),
        }
    }

    /// It names one key, so it works while the lock's slot is moving.
    fn try_take(&self, keys: &LeaseKeys, token: &[u8]) -> Result<bool> {
        let set = Command::new("SET")
            .key(&keys.lease)
            .arg(token)
            .arg("NX")
            .arg("PX")
            .number(millis(self.0.renewer.lifetime));
        match self.0.client.as_executor().run(&set)? {
            Reply::Nil => Ok(false),
            reply => set.expect_ok(reply).map(|()| true),
        }
    }

    /// Takes the lock if it has just become free, and otherwise waits for it to.
    fn take_or_wait(&self, keys: &LeaseKeys, token: &[u8], deadline: Deadline) -> Result<bool> {
        let (client, claim) =
            (self.0.client.as_executor(), keys.claim(token, self.0.renewer.lifetime));
        let reply = client.run(&claim)?;
        if reply.is_try_again() {
            return Ok(false);
        }
        rival(&claim, reply)?
            .map_or(Ok(true), |rival| keys.wait(client, &rival, deadline).map(|()| false))
    }
}

impl Locker for RespLocker {
    fn acquire(&self, name: &str, timeout: Duration) -> Result<Option<LockGuard>> {
        check_size("lock's name", name.len(), 2 * MAX_KEY_BYTES)?;
        let (keys, token, deadline) =
            (LeaseKeys::of_lock(&self.0.name, name), new_token(), Deadline::after(timeout));
        let held_until = loop {
            let held_until = Deadline::after(self.0.renewer.lifetime);
            if self.try_take(&keys, &token)? {
                break held_until;
            } else if deadline.has_passed() {
                return Ok(None);
            } else if self.take_or_wait(&keys, &token, deadline)? {
                break held_until;
            }
        };
        let tokens = vec![(keys.lease.clone(), token.clone())];
        let renewed = self.0.renewer.keep_for(self.0.renewer.lifetime, tokens, held_until)?;
        let client = AssertUnwindSafe(self.0.client.clone());
        Ok(Some(LockGuard::holding(HeldKey {
            client,
            keys,
            token,
            renewed,
            origin: Origin::here(),
        })))
    }
}

impl std::fmt::Debug for RespLocker {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("RespLocker").field("name", &self.0.name).finish_non_exhaustive()
    }
}

struct HeldKey {
    client: AssertUnwindSafe<Client>,
    keys: LeaseKeys,
    token: Vec<u8>,
    renewed: Arc<Renewed>,
    origin: Origin,
}

impl Held for HeldKey {
    fn is_held(&self) -> bool {
        self.origin.is_here() && self.renewed.is_held()
    }
}

impl Drop for HeldKey {
    fn drop(&mut self) {
        // A forked child's copy must leave the parent's lock alone.
        if !self.origin.is_here() {
            return;
        }
        let unlock = Command::eval(scripts::UNLOCK, &[&self.keys.lease]).arg(&self.token);
        if let Err(error) = self.client.execute(&[unlock, self.keys.wake()]) {
            log::warn!("cannot release a lock, so it stays until it expires: {error}");
        }
    }
}
