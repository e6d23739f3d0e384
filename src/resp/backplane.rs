//! A backplane on a server's pub/sub.

use std::sync::Arc;
use std::time::Duration;

use super::listener::{Channel, Start};
use super::write_log::WriteLog;
use super::{Client, Command, Reply};
use crate::base::process::Origin;
use crate::parts::message::{Announcement, SourceId};
use crate::{Action, Backplane, Error, Message, Result, Subscription};

/// A [`Backplane`] on a server's pub/sub, in FusionCache's message format.
///
/// The subscriptions of one client share a thread and a connection, if they have the same
/// heartbeat. When that connection is cut, stays silent or
/// the primary is replaced, the subscriber gets a [`Gap`](crate::Notification::Gap), and the
/// thread reconnects by itself.
///
/// A cache takes a message from FusionCache to mean that its own stored value is outdated too, so
/// a .NET service on the same channel can invalidate its keys.
///
/// A process applies such a message to the store before it reads or sets what the message named.
/// One that hears it later can still remove the new value, which costs a miss.
///
/// ```no_run
/// use hostcache::{Cache, Client, RespBackplane};
///
/// let client = Client::connect("redis://127.0.0.1:6379")?;
/// let backplane = RespBackplane::new(&client, "Products.Backplane:v2")?;
/// let cache = Cache::<String>::builder("products").server(&client).backplane(backplane).build()?;
/// # Ok::<(), hostcache::Error>(())
/// ```
#[derive(Debug)]
pub struct RespBackplane {
    channel: Arc<Channel>,
    start: Start,
}

/// Configures a [`RespBackplane`].
#[derive(Debug)]
#[must_use]
pub struct RespBackplaneBuilder(Channel);

impl RespBackplaneBuilder {
    /// How often a subscription checks its connection. One that has gone silent is noticed within
    /// twice this time. On Cluster or Sentinel, asking a silent node for the primaries can add half
    /// the client's `timeout`. Default: 2 s.
    pub fn heartbeat(self, heartbeat: Duration) -> Self {
        Self(Channel { heartbeat, ..self.0 })
    }

    /// FusionCache's `CacheKeyPrefix`. It goes before each key and tag marker that is sent, and
    /// comes off those that arrive. A message without it is ignored. Default: none.
    pub fn key_prefix(self, prefix: &str) -> Self {
        Self(Channel { key_prefix: prefix.to_owned(), ..self.0 })
    }

    /// Makes the backplane. It sends nothing.
    ///
    /// # Errors
    /// Fails if `heartbeat` is under 1 ms.
    pub fn build(self) -> Result<RespBackplane> {
        if self.0.heartbeat < Duration::from_millis(1) {
            return Err(Error::config("heartbeat must be at least 1 ms"));
        }
        Ok(RespBackplane { channel: Arc::new(self.0), start: Start::Connected })
    }
}

impl RespBackplane {
    /// Makes a backplane on `channel`, with default settings.
    ///
    /// # Errors
    /// As for [`RespBackplaneBuilder::build`].
    pub fn new(client: &Client, channel: &str) -> Result<Self> {
        Self::builder(client, channel).build()
    }

    /// Starts configuring a backplane on `channel`.
    pub fn builder(client: &Client, channel: &str) -> RespBackplaneBuilder {
        let (client, name) = (client.clone(), channel.to_owned());
        RespBackplaneBuilder(Channel {
            client,
            name,
            key_prefix: String::new(),
            heartbeat: Duration::from_secs(2),
            source: SourceId::default(),
        })
    }

    /// On the channel that FusionCache would use for the cache `name`. A service must be able to
    /// start during an outage, so subscribing succeeds then too.
    pub(crate) fn for_cache(client: &Client, name: &str) -> Result<Self> {
        Ok(Self {
            start: Start::EvenInOutage,
            ..Self::new(client, &format!("{name}.Backplane:v2"))?
        })
    }

    /// Lets the writes that `log` has publish their own messages on this backplane's channel.
    pub(crate) fn lend_channel(&self, log: &WriteLog) {
        log.channel.get_or_init(|| self.channel.clone());
    }
}

impl Backplane for RespBackplane {
    fn publish(&self, action: Action, key: &str) -> Result<()> {
        let (key, trailer) = (key.into(), String::new());
        self.announce(&[Announcement { action, key, receipt: None, trailer }])
    }

    fn announce(&self, announcements: &[Announcement<'_>]) -> Result<()> {
        let Channel { client, name, key_prefix, source, .. } = &*self.channel;
        let publish = |Announcement { action, key, receipt, trailer }: &Announcement<'_>| {
            let message = Message::new(&source.get(), *action, &format!("{key_prefix}{key}"))?;
            let message = receipt.iter().copied().fold(message, Message::with_receipt);
            Ok(Command::new("PUBLISH")
                .arg(name)
                .push([&message.encode(), trailer.as_bytes()].concat()))
        };
        let commands: Vec<_> = announcements.iter().map(publish).collect::<Result<_>>()?;
        let replies = client.as_executor().run_all(&commands)?;
        commands.iter().zip(replies).try_for_each(|(publish, reply)| {
            match publish.accepted(reply)? {
                Reply::Integer(_) => Ok(()),
                _ => Err(publish.unexpected()),
            }
        })
    }

    fn subscribe(&self) -> Result<Subscription> {
        let (channel, start, origin) = (self.channel.clone(), self.start, Origin::here());
        // A forked child has no caller to give the error to, so its thread keeps trying.
        let start = move || if origin.is_here() { start } else { Start::EvenInOutage };
        Subscription::new(move |notifier| channel.listen(notifier, start()))
    }
}
