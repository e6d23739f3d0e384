//! A blocking client for Redis, Valkey and Ruvio.

mod connection;
mod pool;
mod routing;
mod socket;
mod topology;
mod url;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use connection::Dialer;
use pool::PoolSize;
use routing::Dispatch;
use topology::Topology;
use url::{Endpoint, ServerUrl};

use super::command::Effect;
use super::{Command, Executor, Reply};
use crate::process::PerProcess;
use crate::wait::Deadline;
use crate::{Error, Result};

/// A pool of connections to Redis, Valkey or Ruvio. Clones share it.
///
/// The application owns it; stores and caches only borrow it. It connects when first used, and
/// again after a failure or in a forked child.
///
/// ```no_run
/// let client = hostcache::Client::connect("redis://:secret@127.0.0.1:6379/0")?;
/// client.ping()?;
/// # Ok::<(), hostcache::Error>(())
/// ```
#[derive(Clone)]
pub struct Client(Arc<Shared>);

struct Shared {
    seeds: Vec<Endpoint>,
    dialer: Dialer,
    timeout: Duration,
    size: PoolSize,
    topology: PerProcess<Topology>,
}

/// Configures a [`Client`].
#[must_use]
pub struct ClientBuilder {
    url: Result<ServerUrl>,
    timeout: Duration,
    size: PoolSize,
}

impl ClientBuilder {
    /// The one deadline of each call, which covers waiting for the pool, connecting, logging in
    /// and the reply. A wait for another caller's value comes on top. Default: 2 s.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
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
    /// Fails if the URL is wrong, or `timeout` or `max_connections` is zero.
    pub fn build(self) -> Result<Client> {
        let Self { url, timeout, size } = self;
        let ServerUrl { seeds, login } = url?;
        if timeout.is_zero() {
            return Err(Error::config("timeout must be above zero"));
        }
        if size.commands == 0 {
            return Err(Error::config("max_connections must be at least 1"));
        }
        Ok(Client(Arc::new(Shared {
            seeds,
            dialer: Dialer { login },
            timeout,
            size,
            topology: PerProcess::new(),
        })))
    }
}

impl Client {
    /// Makes a client with default settings. It connects when first used; see [`ping`](Self::ping).
    ///
    /// | Form | Example |
    /// |---|---|
    /// | TCP | `redis://user:password@host:6379/0`, `valkey://[::1]`, `host:6379` |
    /// | Unix socket | `unix:///run/redis.sock?db=1&password=secret`, `/run/redis.sock` |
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
            timeout: Duration::from_secs(2),
            size: PoolSize { commands: 16, waiters: 32 },
        }
    }

    /// Checks that the server answers and accepts the login.
    ///
    /// # Errors
    /// Fails if it does not.
    pub fn ping(&self) -> Result<()> {
        let ping = Command::new("PING").with_effect(Effect::Reads);
        ping.accepted(self.as_executor().run(&ping)?).map(drop)
    }

    pub(super) fn as_executor(&self) -> &dyn Executor {
        self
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
        format!("the server {}/{}", seeds.join(","), self.0.dialer.login.database)
    }
}

impl Executor for Client {
    fn execute(&self, commands: &[Command<'_>]) -> Result<Vec<Reply>> {
        let Shared { seeds, dialer, timeout, size, topology } = &*self.0;
        let blocked =
            commands.iter().map(Command::blocks_for).fold(Duration::ZERO, Duration::saturating_add);
        let deadline = Deadline::after(timeout.saturating_add(blocked));
        let topology = topology.get_or_init(|| Topology::new(&seeds[0], *size));
        Dispatch { topology: &topology, dialer, commands, deadline }.run()
    }

    fn describe(&self) -> String {
        self.identity()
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
