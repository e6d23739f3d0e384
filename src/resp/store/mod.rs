//! A store on Redis, Valkey or Ruvio that shares its entries with Ruvio.Extensions.Caching.

mod browse;
mod keyspace;
mod leased;
mod logged;
mod native;

use std::fmt;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use keyspace::{ENTRY_INFIX, Keyspace};
use leased::{LeaseTtl, Leased};
use native::NativeFill;

use super::codec::MAX_BULK_BYTES;
use super::envelope::RESERVED_BYTES;
use super::fill::has_fill_commands;
use super::renewal::Renewer;
use super::{Client, Executor};
use crate::base::limits::MAX_KEY_BYTES;
use crate::parts::backend::{Address, Backend, Binding, EntryWrite, Reach, fill_once};
use crate::resp::write_log::WriteLog;
use crate::{Error, Expiry, Result, Store};

const LARGEST_VALUE: usize = MAX_BULK_BYTES - RESERVED_BYTES;

/// A cache's loader that dies is replaced after this long. A live one's lease is renewed.
const CACHE_LEASE: Duration = Duration::from_secs(3);

/// How a [`RespStore`] keeps callers from creating the same value at once.
///
/// The two ways do not see each other, so all who share entries should use the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum FillProtocol {
    /// Ruvio's `FILLGET` and `FILLSET`, as the .NET provider uses. It needs no other keys, but a
    /// value that was being created may overwrite a later `set` or `remove`.
    Native,
    /// Short-lived side keys, on any server. A `set` or `remove` through a store with leases
    /// defeats a creation that is under way.
    Leases,
}

/// A [`Store`] on Redis, Valkey or Ruvio, whose entries Ruvio.Extensions.Caching can share.
/// Clones are cheap.
///
/// An entry is one string under `<instance>:ruvio:cache:v1:<key>`. Deadlines need the clocks of
/// client and server to agree. After an error whose [`outcome`](Error::outcome) is uncertain,
/// remove the key instead of repeating the write.
///
/// Times are rounded down to a millisecond. A duration under 1 ms is refused, and so is a deadline
/// that is not in the future. A key that holds anything else, such as an `RDC2` entry of a later
/// .NET version, is an error until it is set or removed. The .NET provider can read a sliding entry
/// only on Ruvio.
///
/// A `set` or `remove` keeps a value that is being created from being stored. So does another
/// client's plain `SET`, but not its plain `DEL`.
///
/// ```no_run
/// use hostcache::{Client, Expiry, RespStore, Store};
/// use std::time::Duration;
///
/// let client = Client::connect("redis://127.0.0.1:6379/0")?;
/// let store = RespStore::builder(&client).instance_name("orders").build()?;
/// let expiry = Expiry::after(Duration::from_secs(600));
/// let page = store.get_or_create("invoice:42", expiry, || std::fs::read("invoice.html"))?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct RespStore(Arc<Shared>);

struct Shared {
    leased: Leased,
    fill_timeout: Duration,
    fill_wait: Duration,
    protocol: OnceLock<FillProtocol>,
}

/// Configures a [`RespStore`].
#[derive(Clone)]
#[must_use]
pub struct RespStoreBuilder {
    keyspace: Keyspace,
    fill_timeout: Duration,
    fill_wait: Duration,
    protocol: Option<FillProtocol>,
}

impl RespStoreBuilder {
    /// What every key starts with. Default: `default`.
    pub fn instance_name(mut self, name: &str) -> Self {
        name.clone_into(&mut self.keyspace.instance);
        self
    }

    /// The largest value that may be written, up to 64 MiB less 64 bytes. Default: 1 MiB.
    pub fn max_value_bytes(mut self, bytes: usize) -> Self {
        self.keyspace.max_value_bytes = bytes;
        self
    }

    /// The longest key, counted with its prefix. Default: 1024.
    pub fn max_key_bytes(mut self, bytes: usize) -> Self {
        self.keyspace.max_key_bytes = bytes;
        self
    }

    /// How long a caller of [`get_or_create`](Store::get_or_create) has to create its value. After
    /// that another may, and the late value is not stored. From 1 ms to 1 h. Default: 30 s.
    pub fn fill_timeout(self, fill_timeout: Duration) -> Self {
        Self { fill_timeout, ..self }
    }

    /// How long the other callers wait before they create and store the value themselves. From
    /// 1 ms to 1 h. Default: 10 s.
    pub fn fill_wait(self, fill_wait: Duration) -> Self {
        Self { fill_wait, ..self }
    }

    /// How callers are kept from creating the same value at once. Default: [`FillProtocol::Native`]
    /// if the server has it, which the first write finds out.
    pub fn fill_protocol(self, protocol: FillProtocol) -> Self {
        Self { protocol: Some(protocol), ..self }
    }

    /// Makes the store. It sends nothing.
    ///
    /// # Errors
    /// Fails if a setting is out of its range, or the instance name is blank.
    pub fn build(self) -> Result<RespStore> {
        let Self { keyspace, fill_timeout, fill_wait, protocol } = self;
        if keyspace.instance.trim().is_empty() {
            return Err(Error::config("instance_name must not be blank"));
        }
        if keyspace.max_value_bytes > LARGEST_VALUE {
            return Err(Error::config(format!("max_value_bytes must be at most {LARGEST_VALUE}")));
        }
        let prefix = keyspace.instance.len() + ENTRY_INFIX.len();
        if !(prefix..=MAX_BULK_BYTES).contains(&keyspace.max_key_bytes) {
            return Err(Error::config(format!(
                "max_key_bytes must be from {prefix}, the prefix that instance_name makes, to {MAX_BULK_BYTES}"
            )));
        }
        for (setting, time) in [("fill_timeout", fill_timeout), ("fill_wait", fill_wait)] {
            if !(Duration::from_millis(1)..=Duration::from_secs(3600)).contains(&time) {
                return Err(Error::config(format!("{setting} must be from 1 ms to 1 h")));
            }
        }
        let leased = Leased { keyspace, ttl: LeaseTtl::Fixed(fill_timeout), log: None };
        let protocol = protocol.map_or_else(OnceLock::new, OnceLock::from);
        Ok(RespStore(Arc::new(Shared { leased, fill_timeout, fill_wait, protocol })))
    }
}

impl RespStore {
    /// Makes a store with this instance name, and otherwise default settings.
    ///
    /// # Errors
    /// Fails if the name is blank, or leaves no room for a key.
    pub fn new(client: &(impl Executor + Clone + 'static), instance_name: &str) -> Result<Self> {
        Self::builder(client).instance_name(instance_name).build()
    }

    /// Starts configuring a store that sends its commands through a clone of `client`.
    pub fn builder(client: &(impl Executor + Clone + 'static)) -> RespStoreBuilder {
        RespStoreBuilder {
            keyspace: Keyspace {
                executor: Arc::new(client.clone()),
                instance: "default".to_owned(),
                max_key_bytes: 1024,
                max_value_bytes: 1 << 20,
            },
            fill_timeout: Duration::from_secs(30),
            fill_wait: Duration::from_secs(10),
            protocol: None,
        }
    }

    /// The protocol in use. Unless one was chosen, the first call asks the server.
    ///
    /// # Errors
    /// Fails if the server cannot be asked.
    pub fn fill_protocol(&self) -> Result<FillProtocol> {
        if let Some(protocol) = self.0.protocol.get() {
            return Ok(*protocol);
        }
        let is_native =
            has_fill_commands(&*self.keyspace().executor).map_err(Error::not_applied)?;
        Ok(*self
            .0
            .protocol
            .get_or_init(|| if is_native { FillProtocol::Native } else { FillProtocol::Leases }))
    }

    /// The second level of the cache `name`, and the log of its writes.
    pub(crate) fn for_cache(client: &Client, name: &str) -> Result<(Binding, Arc<WriteLog>)> {
        if name.trim().is_empty() {
            return Err(Error::config("on a server, the cache's name must not be blank"));
        }
        let keyspace = Keyspace::of_cache(client, name);
        let log = Arc::new(WriteLog::new(client, name, &keyspace.name(Address::Epoch)?));
        let renewer =
            client.service(CACHE_LEASE, || Renewer::new(keyspace.executor.clone(), CACHE_LEASE));
        Ok((bind(keyspace, renewer, Some(log.clone())), log))
    }

    fn keyspace(&self) -> &Keyspace {
        &self.0.leased.keyspace
    }

    fn change(&self, key: &str, record: Option<(&[u8], Expiry)>) -> Result<()> {
        let keyspace = self.keyspace();
        let change = keyspace.prepare(&EntryWrite::new(key, record))?;
        match self.fill_protocol()? {
            FillProtocol::Leases if record.is_some() => keyspace.overwrite(&change),
            FillProtocol::Leases => keyspace.change_entries(&[(&change, None)])?.remove(0),
            FillProtocol::Native => keyspace.change(&change.name, change.value.as_ref(), None),
        }
    }
}

impl Keyspace {
    /// It has the same limits as a cache in a directory.
    fn of_cache(client: &Client, name: &str) -> Self {
        client.learn_histories();
        let max_key_bytes = name.len() + ENTRY_INFIX.len() + MAX_KEY_BYTES;
        Self {
            executor: Arc::new(client.clone()),
            instance: name.to_owned(),
            max_key_bytes,
            max_value_bytes: LARGEST_VALUE,
        }
    }
}

fn bind(keyspace: Keyspace, renewer: Arc<Renewer>, log: Option<Arc<WriteLog>>) -> Binding {
    let identity = format!("{}, instance {}", keyspace.executor.describe(), keyspace.instance);
    let backend = Arc::new(Leased { keyspace, ttl: LeaseTtl::Renewed(renewer), log });
    Binding { backend, identity, reach: Reach::Network }
}

impl Store for RespStore {
    fn get(&self, key: &str) -> Result<Option<Vec<u8>>> {
        self.0.leased.read_one(Address::Entry(key))
    }

    fn set(&self, key: &str, value: &[u8], expiry: Expiry) -> Result<()> {
        self.change(key, Some((value, expiry)))
    }

    fn remove(&self, key: &str) -> Result<()> {
        self.change(key, None)
    }

    fn fill(
        &self,
        key: &str,
        expiry: Expiry,
        create: Box<dyn FnOnce() -> Result<Vec<u8>> + '_>,
    ) -> Result<Vec<u8>> {
        let Shared { ref leased, fill_timeout, fill_wait, .. } = *self.0;
        let name = self.keyspace().name(Address::Entry(key))?;
        match self.fill_protocol()? {
            FillProtocol::Leases => fill_once(leased, key, expiry, fill_wait, create),
            FillProtocol::Native => {
                let keyspace = self.keyspace();
                NativeFill { keyspace, name, fill_timeout, fill_wait }.run(expiry, create)
            }
        }
    }

    fn bind(&self, cache: &str) -> Option<Binding> {
        let keyspace = self.keyspace();
        let renewer = Arc::new(Renewer::new(keyspace.executor.clone(), CACHE_LEASE));
        keyspace.client().into_iter().for_each(Client::learn_histories);
        let instance = format!("{}:{cache}", keyspace.instance);
        Some(bind(Keyspace { instance, ..keyspace.clone() }, renewer, None))
    }
}

impl fmt::Debug for RespStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RespStore")
            .field("instance_name", &self.keyspace().instance)
            .finish_non_exhaustive()
    }
}

impl fmt::Debug for RespStoreBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RespStoreBuilder")
            .field("instance_name", &self.keyspace.instance)
            .finish_non_exhaustive()
    }
}
