//! How a cache with a change log tells its subscribers of writes. With none, it sends nothing.

use arc_swap::ArcSwapOption;

use super::log_file::LogFile;
use super::{FileBackplane, Medium};
use crate::{Action, Backplane, Directory, Message, Result, Subscription};

pub(crate) struct CacheChannel {
    files: FileBackplane,
    log: ArcSwapOption<LogFile>,
}

impl CacheChannel {
    pub(crate) fn new(directory: &Directory, name: &str, medium: Medium) -> Result<Self> {
        let files = FileBackplane::builder(directory, name).build_on(medium)?;
        Ok(Self { files, log: None.into() })
    }

    pub(crate) fn subscribe(&self) -> Result<Subscription> {
        self.files.subscribe()
    }

    pub(crate) fn publish(&self, action: Action, key: &str) -> Result<()> {
        let logged = match self.files.mailbox.medium {
            Medium::Log => self.append(action, key),
            Medium::Files => Ok(()),
        };
        // A bare `FileBackplane` of the same name reads only files.
        if self.files.has_listeners() {
            self.files.publish(action, key)?;
        }
        logged
    }

    fn append(&self, action: Action, key: &str) -> Result<()> {
        let mailbox = &self.files.mailbox;
        let mut log = self.log.load_full();
        if !log.as_ref().is_some_and(|log| log.file.is_current()) {
            log = mailbox.place.run(|channel| LogFile::existing(channel))?.map(Into::into);
            self.log.store(log.clone());
        }
        let Some(log) = log else { return Ok(()) };
        log.publish(&mailbox.place.borrow(), &Message::new(&mailbox.source_id(), action, key)?)
    }
}
