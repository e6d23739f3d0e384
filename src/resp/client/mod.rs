//! A blocking client for Redis, Valkey and Ruvio.

mod bounded;
mod chunks;
mod connection;
mod history;
mod login;
mod patient;
mod pool;
mod primaries;
mod probe;
mod roles;
mod routing;
mod scan;
mod shared;
mod socket;
mod survey;
#[cfg(feature = "tls")]
mod tls;
mod topology;
mod url;

use std::any::{Any, TypeId};
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

pub(super) use connection::Connection;
use connection::{Dialer, Role};
use pool::PoolSize;
use routing::Dispatch;
use shared::{Sentinels, Shared};
pub(super) use socket::Doorbell;
use url::{Endpoint, ServerUrl, Transport};

use super::command::Effect;
use super::{Command, Executor, Reply};
use crate::base::node::NodeId;
use crate::base::process::{PerProcess, lock};
use crate::base::wait::Deadline;
use crate::{Error, Result};

/// A pool of connections to Redis, Valkey or Ruvio. Clones share it.
///
/// The application owns it; stores and caches only borrow it. It connects when first used, and
/// again after a failure or in a forked child.
///
/// A reply may have 65 MiB and 1,048,576 elements, nested 16 deep, and a string in it 64 MiB. After
/// four failed logins in a row, the client pauses between attempts for up to 2 s, and calls
/// meanwhile get the last error.
///
/// ```no_run
/// let client = hostcache::Client::connect("redis://:secret@127.0.0.1:6379/0")?;
/// client.ping()?;
/// # Ok::<(), hostcache::Error>(())
/// ```
#[derive(Clone)]
pub struct Client(Arc<Shared>);

/// Configures a [`Client`].
#[must_use]
pub struct ClientBuilder {
    url: Result<ServerUrl>,
    credentials: Option<Arc<login::Credentials>>,
    timeout: Duration,
    size: PoolSize,
    #[cfg(feature = "tls")]
    tls: tls::TlsSettings,
}

impl ClientBuilder {
    /// The one deadline of each call, which covers waiting for the pool, connecting, logging in
    /// and the reply. A wait for another caller's value comes on top. The time starts again
    /// with each 16 KiB that is sent or received, and with each 256 commands of a batch, so a
    /// large transfer goes on while it makes progress. Default: 2 s.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Asks `provide` for the user and the password of each new connection, in place of the URL's.
    /// This is for tokens that expire. An empty user is the server's default one. Sentinels keep
    /// the login that the URL gives them.
    ///
    /// It runs on a thread of its own, and counts towards the [`timeout`](Self::timeout). If it
    /// fails or panics, that is an outage. Its error may quote a secret, so it is left out of the
    /// message, and is the `source` instead.
    ///
    /// ```
    /// let client = hostcache::Client::builder("redis://cache.internal")
    ///     .credentials(|| Ok(("app".into(), std::fs::read_to_string("/run/secrets/token")?)))
    ///     .build()?;
    /// # Ok::<(), hostcache::Error>(())
    /// ```
    pub fn credentials<F>(self, provide: F) -> Self
    where
        F: Fn() -> Result<(String, String), Box<dyn std::error::Error + Send + Sync>>,
        F: Send + Sync + 'static,
    {
        Self { credentials: Some(login::Credentials::new(Box::new(provide))), ..self }
    }

    /// The most connections to each server for commands. Default: 16.
    pub fn max_connections(mut self, count: usize) -> Self {
        self.size.commands = count;
        self
    }

    /// The most further connections to each server for callers that wait for another's value.
    /// Those beyond it look again every 100 ms. Default: 32.
    pub fn max_waiting_connections(mut self, count: usize) -> Self {
        self.size.waiters = count;
        self
    }

    /// Makes the client, without connecting.
    ///
    /// # Errors
    /// Fails if the URL is wrong, if `timeout` or `max_connections` is zero, or if a TLS setting
    /// is not usable.
    pub fn build(self) -> Result<Client> {
        let Self { url, timeout, size, .. } = self;
        let ServerUrl { seeds, login, transport, sentinel } = url?;
        if timeout.is_zero() {
            return Err(Error::config("timeout must be above zero"));
        }
        if size.commands == 0 {
            return Err(Error::config("max_connections must be at least 1"));
        }
        #[cfg(not(feature = "tls"))]
        if transport == Transport::Tls {
            return Err(Error::config(
                "the server URL asks for TLS, which needs hostcache's `tls` feature",
            ));
        }
        let dialer = Dialer {
            login,
            credentials: self.credentials,
            failed_logins: Arc::default(),
            timeout,
            histories: Arc::default(),
            role: if sentinel.is_some() { Role::Primary } else { Role::Any },
            #[cfg(feature = "tls")]
            tls: match transport {
                Transport::Tls => Some(self.tls.build()?),
                Transport::Plain if self.tls == tls::TlsSettings::default() => None,
                Transport::Plain => return Err(Error::config("TLS settings need a rediss:// URL")),
            },
        };
        let sentinels = sentinel.map(|(service, login)| {
            let mut dialer = dialer.clone();
            (dialer.login, dialer.credentials, dialer.role) = (login, None, Role::Any);
            Sentinels { service, dialer }
        });
        Ok(Client(Arc::new(Shared {
            seeds,
            sentinels,
            dialer,
            size,
            topology: PerProcess::new(),
            services: PerProcess::new(),
        })))
    }
}

impl Client {
    /// Makes a client with default settings. It connects when first used; see [`ping`](Self::ping).
    ///
    /// | Form | Example |
    /// |---|---|
    /// | TCP | `redis://user:password@host:6379/0`, `valkey://[::1]`, `host:6379` |
    /// | TLS, with the `tls` feature | `rediss://host:6380` |
    /// | Cluster | `redis://node1:6379,node2:6379`; one node is enough while it lives |
    /// | A primary and its replicas | `redis://host1:6379,host2:6379`; the one that is a primary is used |
    /// | Sentinel | `redis+sentinel://:password@host1,host2:26379/primary/0?sentinel_password=secret` |
    /// | Unix socket | `unix:///run/redis.sock?db=1&password=secret`, `/run/redis.sock` |
    ///
    /// A URL may have 96 KiB. Only the listed sentinels are asked. Listed servers that form no
    /// cluster are asked for their roles every 2 s and after a failure, but something else must
    /// promote a replica. One that is listed under two names is recognised only if the user may
    /// send `INFO`.
    ///
    /// # Errors
    /// Fails if the URL is wrong.
    pub fn connect(url: &str) -> Result<Self> {
        Self::builder(url).build()
    }

    /// Starts configuring a client for `url`.
    pub fn builder(url: &str) -> ClientBuilder {
        ClientBuilder {
            url: ServerUrl::parse(url),
            credentials: None,
            timeout: Duration::from_secs(2),
            size: PoolSize { commands: 16, waiters: 32 },
            #[cfg(feature = "tls")]
            tls: tls::TlsSettings::default(),
        }
    }

    /// Checks that the server answers and accepts the login.
    ///
    /// # Errors
    /// Fails if it does not.
    pub fn ping(&self) -> Result<()> {
        self.as_executor().ask(&Command::query("PING")).map(drop)
    }

    pub(super) fn as_executor(&self) -> &dyn Executor {
        self
    }

    pub(super) fn timeout(&self) -> Duration {
        self.0.dialer.timeout
    }

    /// As far as its servers have said so far.
    pub(super) fn is_cluster(&self) -> bool {
        self.0.dialer.histories.is_cluster()
    }

    pub(super) fn database(&self) -> u64 {
        self.0.dialer.login.database.into()
    }

    pub(super) fn node_of(&self, key: &str) -> NodeId {
        self.0.topology().owner_of(Some(key.as_bytes())).map(|node| node.id).unwrap_or_default()
    }

    /// What all the caches of this client share in this process, such as a thread that works at
    /// some `pace`. It lives for as long as one of them holds it.
    pub(super) fn service<T: Any + Send + Sync>(
        &self,
        pace: Duration,
        make: impl FnOnce() -> T,
    ) -> Arc<T> {
        let (services, key) = (self.0.services.get(), (TypeId::of::<T>(), pace));
        let mut services = lock(&services);
        services.retain(|_, service| service.strong_count() > 0);
        let running = services.get(&key).and_then(|service| service.upgrade()?.downcast().ok());
        running.unwrap_or_else(|| {
            let service = Arc::new(make());
            services.insert(key, Arc::downgrade(&service) as _);
            service
        })
    }

    /// Sends `command` on a new connection to any one server, and leaves that to the caller.
    pub(super) fn dedicate(&self, command: &Command<'_>) -> Result<(Connection, Reply)> {
        let (topology, deadline) = (self.0.topology(), Deadline::after(self.timeout()));
        self.0.survey_if_due(&topology, deadline)?;
        let endpoint = topology
            .owner_of(None)
            .map_or_else(|| self.0.seeds[0].clone(), |home| home.endpoint.clone());
        let exchange = || {
            let mut connection = self.0.dialer.dial(&endpoint, deadline)?;
            let reply = connection.exchange(&[command], deadline)?.remove(0);
            Ok((connection, reply))
        };
        exchange().map_err(|error: Error| {
            topology.suspect(&endpoint);
            error.at(&endpoint)
        })
    }

    /// Keeps the map of an idle client current.
    pub(super) fn survey_if_due(&self) {
        // A failure leaves the old map, and shows in the next call.
        self.0.survey_if_due(&self.0.topology(), Deadline::after(self.timeout())).ok();
    }

    pub(super) fn failovers(&self) -> u64 {
        self.0.topology().failovers()
    }

    fn execute_within(&self, commands: &[Command<'_>], timeout: Duration) -> Result<Vec<Reply>> {
        let mut replies = Vec::with_capacity(commands.len());
        for chunk in chunks::split(commands) {
            let blocked = chunk
                .iter()
                .map(Command::blocks_for)
                .fold(Duration::ZERO, Duration::saturating_add);
            let deadline = Deadline::after(timeout.saturating_add(blocked));
            match Dispatch::new(&self.0, &self.0.topology(), chunk, deadline).run() {
                Ok(answered) => replies.extend(answered),
                Err(error)
                    if commands[..replies.len()].iter().all(|it| it.effect == Effect::Reads) =>
                {
                    return Err(error);
                }
                Err(error) => return Err(error.uncertain()),
            }
        }
        Ok(replies)
    }

    /// Names the server and database, alike for the usual spellings of a loopback address.
    pub(crate) fn identity(&self) -> String {
        let name = |seed: &Endpoint| match seed {
            Endpoint::Tcp { host, port } if matches!(&**host, "127.0.0.1" | "::1") => {
                format!("localhost:{port}")
            }
            other => other.to_string(),
        };
        let mut seeds: Vec<_> = self.0.seeds.iter().map(name).collect();
        seeds.sort();
        let database = self.0.dialer.login.database;
        match &self.0.sentinels {
            Some(sentinels) => format!("the sentinels' primary {}/{database}", sentinels.service),
            None => format!("the server {}/{database}", seeds.join(",")),
        }
    }
}

impl Executor for Client {
    fn execute(&self, commands: &[Command<'_>]) -> Result<Vec<Reply>> {
        self.execute_within(commands, self.timeout())
    }

    fn describe(&self) -> String {
        self.identity()
    }

    fn as_any(&self) -> Option<&dyn Any> {
        Some(self)
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Client").field(&self.identity()).finish()
    }
}

impl fmt::Debug for ClientBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ClientBuilder")
            .field("timeout", &self.timeout)
            .field("size", &self.size)
            .finish_non_exhaustive()
    }
}
