//! A backplane whose messages are files in a folder.

mod cache_channel;
mod channel;
mod hub;
mod inbox;
mod log_file;
pub(crate) mod message_log;
mod outbox;
mod subscriber;
mod sweep;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

pub(crate) use self::cache_channel::CacheChannel;
use self::channel::Channel;
use self::outbox::Outbox;
#[cfg(feature = "cli")]
pub(super) use log_file::remove_message_log;
#[cfg(feature = "cli")]
pub(crate) use sweep::sweep_channels;

use super::directory::Area;
use super::part_folder::PartFolder;
use crate::base::process::PerProcess;
use crate::parts::message::SourceId;
use crate::{Access, Action, Backplane, Directory, Error, Message, Result, Subscription};

/// Carries notifications between processes and users through a [`Directory`].
///
/// A message is a file that appears whole, and the OS tells subscribers of it. A subscriber never
/// gets its own handle's messages, a duplicate, or anything published before it subscribed, and
/// one handle's messages arrive in order. A loss is reported as a
/// [`Notification::Gap`](crate::Notification::Gap).
///
/// A subscriber also hears the writes of a cache that has the channel's name and directory.
///
/// A subscriber also gets a gap if the system's queue of file events overflows, which on Windows
/// takes a few hundred messages. On macOS, events may be merged or late, so the folder is also
/// listed every second, and a late event can cause a needless gap.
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
    folder: PartFolder<Channel>,
    source_id: SourceId,
    message_ttl: Duration,
    poll_interval: Option<Duration>,
    /// Where a cache that writes to the channel's message log would be. `None` in a directory that
    /// is open to everyone, which has no log, because any user could erase a message from it.
    cache_folder: Option<PathBuf>,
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
        let Self { directory, channel, message_ttl, poll_interval } = self;
        if message_ttl.is_zero() {
            return Err(Error::config("message_ttl must be above zero"));
        }
        if poll_interval == Some(Duration::ZERO) {
            return Err(Error::config("poll_interval must be above zero"));
        }
        let folder = PartFolder::open(&directory, Area::Channels, &channel)?;
        let cache_folder = (*directory.access() != Access::Everyone)
            .then(|| directory.path_of(Area::Caches, &channel));
        let mailbox = Mailbox {
            folder,
            source_id: SourceId::default(),
            message_ttl,
            poll_interval,
            cache_folder,
        };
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
            message_ttl: sweep::DEFAULT_TTL,
            poll_interval: None,
        }
    }
}

impl Backplane for FileBackplane {
    fn publish(&self, action: Action, key: &str) -> Result<()> {
        let message = Message::new(&self.mailbox.source_id.get(), action, key)?;
        self.outbox.get().send(&self.mailbox, &message)
    }

    fn subscribe(&self) -> Result<Subscription> {
        let mailbox = self.mailbox.clone();
        Subscription::new(move |notifier| hub::attach(&mailbox, notifier))
    }
}
