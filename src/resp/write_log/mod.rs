//! A cache's log of writes on its server, by which every process converges on what the server has.
//!
//! One script cannot both change an entry and log it, since the two lie in different slots. So:
//!
//! 1. A writer logs its intent. The entry's id gives it the server's time.
//! 2. It makes the change, which the server refuses past a deadline.
//! 3. It publishes a message, as ever.
//! 4. Each process reads the log once a second. An intent for which it has heard no message by the
//!    deadline evicts its target then. If its last entry has left the log, it drops its memory.
//!
//! Messages keep invalidation fast, and the log catches whatever became of one or of its writer.
//! A strict cache adds leases to this; see `strict`.

pub(crate) mod entry;
mod poller;
mod reader;
mod strict;
mod unheard;

use std::sync::Mutex;
use std::time::Duration;

use entry::{Id, Intent, Kind};
use unheard::Unheard;

use super::slot::named_beside;
use super::{Client, Command, scripts};
use crate::base::process::{PerProcess, lock, random};
use crate::base::sys;
use crate::parts::change_log::Change;
use crate::{ErrorKind, Result};

pub(crate) use reader::{Follower, LogReader};
pub(crate) use strict::{MAX_LEASE, MIN_LEASE, Strict};

/// The time on the server, in milliseconds, after which a write must not take effect.
#[derive(Clone, Copy, Debug)]
pub(super) struct Fence(pub(super) u64);

/// Whether a write goes on when the server has no memory left.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum IfFull {
    Fail,
    GoOn,
}

pub(crate) struct WriteLog {
    client: Client,
    /// All three lie in the slot of the cache's epoch, which every call needs anyway.
    stream: String,
    scratch: String,
    members: String,
    unheard: PerProcess<Mutex<Unheard>>,
}

impl WriteLog {
    pub(super) fn new(client: &Client, instance: &str, epoch: &str) -> Self {
        let [stream, scratch, members] =
            ["log", "scratch", "members"].map(|kind| named_beside(kind, instance, "", epoch));
        Self { client: client.clone(), stream, scratch, members, unheard: PerProcess::new() }
    }

    pub(super) fn client(&self) -> &Client {
        &self.client
    }

    /// Shorter than the time-out, so that a write which has timed out can no longer land.
    fn time_to_land(&self) -> Duration {
        self.client.timeout().saturating_mul(3) / 4
    }

    /// Step 1. `None` if a full server refused it all the same, and the write goes on unlogged.
    pub(super) fn intend(&self, change: Change, if_full: IfFull) -> Result<Option<Fence>> {
        thread_local!(static THREAD: u64 = random());
        let writer =
            THREAD.try_with(|thread| *thread).unwrap_or_default() ^ u64::from(std::process::id());
        let time_to_land = self.time_to_land();
        let text = Intent { change, time_to_land, writer }.encode();
        let append = match if_full {
            IfFull::GoOn => Command::eval(scripts::APPEND, &[&self.stream, &self.scratch]),
            IfFull::Fail => Command::new("XADD")
                .key(&self.stream)
                .arg("MAXLEN")
                .number(scripts::LOGGED_WRITES)
                .arg("*"),
        };
        let append = append.arg(Kind::INTENT).arg(&text);
        let reply = self.client.as_executor().run(&append).and_then(|reply| append.accepted(reply));
        match reply.and_then(|reply| Id::read(&reply).ok_or_else(|| append.unexpected())) {
            Ok(id) => Ok(Some(Fence(id.deadline(time_to_land)))),
            Err(error) if if_full == IfFull::GoOn && error.kind() == ErrorKind::Server => Ok(None),
            Err(error) => Err(error.not_applied()),
        }
    }

    /// Notes that a write has been applied to memory, by its message or because it is our own.
    pub(crate) fn note_heard(&self, change: Change) {
        self.with_unheard(|unheard| unheard.hear(change));
    }

    fn with_unheard<T>(&self, work: impl FnOnce(&mut Unheard) -> T) -> T {
        let _no_fork = sys::hold_off_forks();
        work(&mut lock(&self.unheard.get()))
    }
}
