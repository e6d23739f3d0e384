//! A cache's log of writes on its server, by which every process converges on what the server has.
//!
//! One script cannot both change an entry and log it, since the two lie in different slots. So:
//!
//! 1. A writer logs its intent. The entry's id gives it the server's time.
//! 2. It makes the change, which the server refuses past a deadline.
//! 3. It publishes a message, with a receipt that is made from that id.
//! 4. Each process reads the log once a second. An intent for which it has heard no message by the
//!    deadline evicts its target then. If its last entry has left the log, it drops its memory.
//!
//! Messages keep invalidation fast, and the log catches whatever became of one or of its writer.
//! A strict cache adds leases to this; see `strict`.

pub(crate) mod entry;
pub(crate) mod members;
mod poller;
mod reader;
mod strict;
mod unheard;

use std::collections::VecDeque;
use std::sync::Mutex;
use std::time::Duration;

use entry::{Id, Intent, Kind};
use unheard::{Unheard, Write};

use super::command::Effect;
use super::slot::named_beside;
use super::{Client, Command, Reply, scripts};
use crate::base::process::{PerProcess, lock, random};
use crate::base::sys;
use crate::parts::change_log::Change;
use crate::parts::message::Receipt;
use crate::{Error, ErrorKind, Result};

pub(crate) use reader::{Follower, LogReader};
pub(crate) use strict::{MAX_LEASE, MIN_LEASE, Strict};

/// Past this many writes that await their message, the oldest goes without its receipt.
const MAX_UNANNOUNCED: usize = 1024;

/// The time on the server, in milliseconds, after which a write must not take effect.
#[derive(Clone, Copy, Debug)]
pub(super) struct Fence(pub(super) u64);

/// A write whose intent is in the log.
#[derive(Clone, Copy)]
pub(super) struct Logged {
    write: Write,
    pub(super) fence: Fence,
}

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
    unannounced: PerProcess<Mutex<VecDeque<Write>>>,
}

impl WriteLog {
    pub(super) fn new(client: &Client, instance: &str, epoch: &str) -> Self {
        let [stream, scratch, members] =
            ["log", "scratch", "members"].map(|kind| named_beside(kind, instance, "", epoch));
        let (unheard, unannounced) = Default::default();
        Self { client: client.clone(), stream, scratch, members, unheard, unannounced }
    }

    pub(super) fn client(&self) -> &Client {
        &self.client
    }

    pub(super) fn keys(&self) -> [String; 2] {
        [self.members.clone(), self.stream.clone()]
    }

    pub(super) fn exists(&self) -> Result<bool> {
        self.has_key(&self.stream)
    }

    /// With a command that every user of a cache may send.
    fn has_key(&self, key: &str) -> Result<bool> {
        Ok(self.ask(Command::new("PTTL").key(key))? != Reply::Integer(-2))
    }

    fn ask(&self, command: Command<'_>) -> Result<Reply> {
        let command = command.with_effect(Effect::Reads);
        command.accepted(self.client.as_executor().run(&command)?)
    }

    /// Shorter than the time-out, so that a write which has timed out can no longer land.
    fn time_to_land(&self) -> Duration {
        self.client.timeout().saturating_mul(3) / 4
    }

    /// Step 1, in one round trip. A write is `None` if a full server refused its intent all the
    /// same, and it goes on unlogged.
    pub(super) fn intend(&self, writes: &[(Change, IfFull)]) -> Result<Vec<Option<Logged>>> {
        thread_local!(static THREAD: u64 = random());
        let thread =
            THREAD.try_with(|thread| *thread).unwrap_or_default() ^ u64::from(std::process::id());
        let time_to_land = self.time_to_land();
        let append = |(&(change, if_full), place): (&(Change, IfFull), u64)| {
            let command = match if_full {
                IfFull::GoOn => Command::eval(scripts::APPEND, &[&self.stream, &self.scratch]),
                IfFull::Fail => Command::new("XADD")
                    .key(&self.stream)
                    .arg("MAXLEN")
                    .arg(scripts::LOGGED_WRITES)
                    .arg("*"),
            };
            // The writes of a batch are under way together, so each stands for a writer of its own.
            let intent = Intent { change, time_to_land, writer: thread.wrapping_add(place) };
            command.arg(Kind::INTENT).push(intent.encode().into_bytes())
        };
        let appends: Vec<_> = writes.iter().zip(0..).map(append).collect();
        let replies = self.client.as_executor().run_all(&appends).map_err(Error::not_applied)?;
        let logged =
            |((&(change, if_full), append), reply): ((&(Change, IfFull), &Command<'_>), Reply)| {
                match append
                    .accepted(reply)
                    .and_then(|it| Id::read(&it).ok_or_else(|| append.unexpected()))
                {
                    Ok(id) => {
                        let fence = Fence(id.deadline(time_to_land));
                        Ok(Some(Logged { write: (id.receipt(), change), fence }))
                    }
                    Err(error) if if_full == IfFull::GoOn && error.kind() == ErrorKind::Server => {
                        Ok(None)
                    }
                    Err(error) => Err(error.not_applied()),
                }
            };
        writes.iter().zip(&appends).zip(replies).map(logged).collect()
    }

    /// Notes that step 2 is over. The caller's own memory follows the write without a message.
    pub(super) fn note_made(&self, logged: Logged) {
        self.with_unheard(|unheard| unheard.hear(logged.write));
        let (_no_fork, unannounced) = (sys::hold_off_forks(), self.unannounced.get());
        let mut unannounced = lock(&unannounced);
        unannounced.truncate(MAX_UNANNOUNCED - 1);
        unannounced.push_front(logged.write);
    }

    /// For step 3. It may be another thread's, since any write that is over will do.
    pub(crate) fn take_receipt(&self, change: Change) -> Option<Receipt> {
        let (_no_fork, unannounced) = (sys::hold_off_forks(), self.unannounced.get());
        let mut unannounced = lock(&unannounced);
        let place = unannounced.iter().position(|(_, made)| *made == change)?;
        unannounced.remove(place).map(|(receipt, _)| receipt)
    }

    fn with_unheard<T>(&self, work: impl FnOnce(&mut Unheard) -> T) -> T {
        let _no_fork = sys::hold_off_forks();
        work(&mut lock(&self.unheard.get()))
    }
}
