//! A backplane whose messages are files in a folder.

mod cache_channel;
mod channel;
mod hub;
mod inbox;
mod log_file;
pub(crate) mod message_log;
mod outbox;
mod presence;
mod subscriber;
mod sweep;

use std::sync::Arc;
use std::time::Duration;

pub(crate) use self::cache_channel::CacheChannel;
use self::channel::Channel;
use self::outbox::Outbox;
pub(super) use log_file::remove_message_log;

use super::directory::Area;
use super::place::Place;
use crate::base::process::PerProcess;
use crate::parts::message::SourceId;
use crate::{Action, Backplane, Directory, Error, Message, Result, Subscription};

/// Carries notifications between processes and users through a [`Directory`].
///
/// A message is a file that appears whole, and the OS tells subscribers of it. A subscriber never
/// gets its own handle's messages, a duplicate, or anything published before it subscribed, and
/// one handle's messages arrive in order. A loss is reported as a
/// [`Notification::Gap`](crate::Notification::Gap).
///
/// The subscriptions of a process share two threads, which end with the last of them. A handle
/// that publishes has one more, for as long as it has messages to delete.
///
/// ```
/// use hostcache::{Action, Backplane, FileBackplane, Notification};
///
/// # let temp = tempfile::tempdir()?;
/// # let dir = hostcache::Directory::open(temp.path(), hostcache::Access::Owner)?;
/// let subscription = FileBackplane::new(&dir, "products")?.subscribe()?;
/// FileBackplane::new(&dir, "products")?.publish(Action::Remove, "42")?;
/// match subscription.receiver().recv()? {
///     Notification::Message(message) => assert_eq!(message.key(), "42"),
///     Notification::Gap => println!("anything may have changed"),
/// }
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub struct FileBackplane {
    mailbox: Arc<Mailbox>,
    outbox: PerProcess<Outbox>,
}

/// What a handle shares with its janitor and its subscriptions.
#[derive(Debug)]
struct Mailbox {
    place: Place<Channel>,
    source_id: SourceId,
    message_ttl: Duration,
    poll_interval: Option<Duration>,
    medium: Medium,
}

/// How a cache's writes reach the subscribers of its other handles.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Medium {
    /// A file for each message, which release 0.1 also reads and writes.
    Files,
    /// The message log. Subscribers still read the files of other publishers.
    Log,
}

/// Starts the source id of a handle whose files repeat what it has put in the message log.
const LOGGING_SOURCE: &str = "hl";

impl Mailbox {
    fn source_id(&self) -> Arc<String> {
        self.source_id.starting_with(if self.medium == Medium::Log {
            LOGGING_SOURCE
        } else {
            SourceId::PREFIX
        })
    }
}

/// Configures a [`FileBackplane`].
#[derive(Clone, Debug)]
#[must_use]
pub struct FileBackplaneBuilder {
    directory: Directory,
    channel: String,
    message_ttl: Duration,
    poll_interval: Option<Duration>,
}

impl FileBackplaneBuilder {
    /// How long a message stays for subscribers to read. Default: 30 s.
    ///
    /// A handle also sweeps away other handles' messages of this age, so give every handle of a
    /// channel the same value. Past 65,536 messages of its own, it deletes the oldest early.
    pub fn message_ttl(self, message_ttl: Duration) -> Self {
        Self { message_ttl, ..self }
    }

    /// Makes subscriptions list the folder this often, instead of asking the OS for a watch.
    /// Polls that are further apart than the [`message_ttl`](Self::message_ttl) report a gap.
    ///
    /// Default: a watch, or a poll every 50 ms while the OS has no watch to give.
    pub fn poll_interval(self, interval: Duration) -> Self {
        Self { poll_interval: Some(interval), ..self }
    }

    /// Opens the channel.
    ///
    /// # Errors
    /// Fails if either duration is zero, or the folder cannot be created.
    pub fn build(self) -> Result<FileBackplane> {
        self.build_on(Medium::Files)
    }

    fn build_on(self, medium: Medium) -> Result<FileBackplane> {
        let Self { directory, channel, message_ttl, poll_interval } = self;
        if message_ttl.is_zero() {
            return Err(Error::config("message_ttl must be above zero"));
        }
        if poll_interval == Some(Duration::ZERO) {
            return Err(Error::config("poll_interval must be above zero"));
        }
        let place = Place::open(&directory, Area::Channels, &channel)?;
        let mailbox =
            Mailbox { place, source_id: SourceId::default(), message_ttl, poll_interval, medium };
        Ok(FileBackplane { mailbox: Arc::new(mailbox), outbox: PerProcess::new() })
    }
}

impl FileBackplane {
    /// Opens the channel called `channel`, with default settings. This starts no thread.
    ///
    /// # Errors
    /// Fails if its folder cannot be created.
    pub fn new(directory: &Directory, channel: &str) -> Result<Self> {
        Self::builder(directory, channel).build()
    }

    /// Starts configuring the channel called `channel`.
    pub fn builder(directory: &Directory, channel: &str) -> FileBackplaneBuilder {
        FileBackplaneBuilder {
            directory: directory.clone(),
            channel: channel.to_owned(),
            message_ttl: Duration::from_secs(30),
            poll_interval: None,
        }
    }

    /// Whether any handle, this one included, may have a subscription that needs files.
    fn has_listeners(&self) -> bool {
        self.mailbox.place.run(|channel| presence::is_anyone_in(channel)).unwrap_or(true)
    }
}

impl Backplane for FileBackplane {
    fn publish(&self, action: Action, key: &str) -> Result<()> {
        let message = Message::new(&self.mailbox.source_id(), action, key)?;
        self.outbox.get().send(&self.mailbox, &message)
    }

    fn subscribe(&self) -> Result<Subscription> {
        let mailbox = self.mailbox.clone();
        Subscription::new(move |notifier| hub::attach(&mailbox, notifier))
    }
}

impl Drop for FileBackplane {
    fn drop(&mut self) {
        self.outbox.get().close();
    }
}
