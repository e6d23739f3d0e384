//! Tells publishers whether anyone listens: each subscriber holds a shared lock on one file.

use std::fs::File;
use std::time::Duration;

use super::channel::Channel;
use crate::Result;
use crate::base::sys::{FileId, FileRole, OpenMode};
use crate::base::wait::Deadline;
use crate::host::flock::{self, BRIEF_BACKOFF};

const LISTENERS: &str = "listeners";

/// How long a subscriber waits for publishers' probes to get out of the way.
const PROBE_PATIENCE: Duration = Duration::from_millis(50);

/// One subscriber's lock. A forked child must not drop its copy.
pub(super) struct Presence {
    file: File,
    id: FileId,
}

impl Presence {
    /// `None` if the lock cannot be had for now. Whoever gets it later must report a gap.
    pub(super) fn announce(channel: &Channel) -> Option<Self> {
        Self::try_announce(channel, Deadline::after(PROBE_PATIENCE)).unwrap_or_else(|error| {
            log::debug!("cannot announce a subscriber: {error}");
            None
        })
    }

    fn try_announce(channel: &Channel, deadline: Deadline) -> Result<Option<Self>> {
        let staging = &channel.staging;
        let mut opened = staging.open(LISTENERS, OpenMode::Read)?;
        if opened.is_none() {
            staging.create(LISTENERS, &[], FileRole::Lock)?;
            opened = staging.open(LISTENERS, OpenMode::Read)?;
        }
        let Some((file, info)) = opened else { return Ok(None) };
        let mut backoff = BRIEF_BACKOFF;
        while !flock::try_shared(&file).map_err(staging.failed("lock", LISTENERS))? {
            if deadline.has_passed() {
                return Ok(None);
            }
            deadline.sleep(backoff.pause());
        }
        Ok(Some(Self { file, id: info.id }))
    }

    pub(super) fn is_visible_in(&self, channel: &Channel) -> bool {
        channel.staging.holds(LISTENERS, self.id)
    }
}

impl Drop for Presence {
    fn drop(&mut self) {
        flock::unlock(&self.file);
    }
}

/// Another probe at the same moment counts as a listener, which costs only a needless message.
pub(super) fn is_anyone_in(channel: &Channel) -> Result<bool> {
    let staging = &channel.staging;
    let Some((file, _)) = staging.open(LISTENERS, OpenMode::Read)? else { return Ok(false) };
    let is_free = flock::try_exclusive(&file).map_err(staging.failed("lock", LISTENERS))?;
    if is_free {
        flock::unlock(&file);
    }
    Ok(!is_free)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Access, Backplane, Directory, FileBackplane, Notification};

    const PATIENCE: Duration = Duration::from_secs(60);

    fn two_handles() -> (tempfile::TempDir, FileBackplane, FileBackplane) {
        let temp = tempfile::tempdir().unwrap();
        let directory = Directory::open(temp.path(), Access::Owner).unwrap();
        let open = || FileBackplane::new(&directory, "news").unwrap();
        (temp, open(), open())
    }

    #[test]
    fn a_channel_has_listeners_only_while_it_has_subscriptions() {
        let (_temp, publisher, listener) = two_handles();
        assert!(!publisher.has_listeners());
        let (first, second) = (listener.subscribe().unwrap(), listener.subscribe().unwrap());
        drop(first);
        assert!(publisher.has_listeners());
        drop(second);
        let deadline = Deadline::after(PATIENCE);
        while publisher.has_listeners() {
            assert!(!deadline.has_passed(), "the lock outlived the subscription");
            std::thread::yield_now();
        }
    }

    #[test]
    fn a_subscriber_that_publishers_could_not_see_gets_a_gap() {
        let (_temp, publisher, listener) = two_handles();
        let channel = publisher.mailbox.place.last_opened();
        let probe = channel.staging.create(LISTENERS, &[], FileRole::Lock).unwrap().unwrap();
        assert!(flock::try_exclusive(&probe).unwrap());
        let subscription = listener.subscribe().unwrap();
        flock::unlock(&probe);
        assert_eq!(subscription.receiver().recv_timeout(PATIENCE), Ok(Notification::Gap));
        assert!(publisher.has_listeners());

        channel.staging.remove(LISTENERS).unwrap();
        assert_eq!(subscription.receiver().recv_timeout(PATIENCE), Ok(Notification::Gap));
        assert!(publisher.has_listeners());
    }
}
