//! One instance's entries on a server: their names, and plain reads and writes.

use std::sync::Arc;

use crate::base::clock::{Clock, Timestamp};
use crate::base::limits::check_size;
use crate::parts::backend::{Address, Found, Replaces};
use crate::parts::expiry::Lifetime;
use crate::resp::command::Effect;
use crate::resp::envelope::{Envelope, NativeExpiry};
use crate::resp::lease::LeaseKeys;
use crate::resp::write_log::Fence;
use crate::resp::{Command, Executor, Reply, scripts};
use crate::{Error, ErrorKind, Expiry, Result};

pub(super) const ENTRY_INFIX: &str = ":ruvio:cache:v1:";

#[derive(Clone)]
pub(super) struct Keyspace {
    pub(super) executor: Arc<dyn Executor>,
    pub(super) instance: String,
    pub(super) max_key_bytes: usize,
    pub(super) max_value_bytes: usize,
}

/// A value that is ready to be sent.
pub(super) struct Sealed<'a> {
    header: Vec<u8>,
    payload: &'a [u8],
    pub(super) expiry: NativeExpiry,
}

impl Sealed<'_> {
    pub(super) fn envelope(&self) -> [&[u8]; 2] {
        [&self.header, self.payload]
    }

    /// Adds the arguments of the scripts' `put`.
    pub(super) fn put<'a>(&'a self, script: Command<'a>, replaces: &'a Replaces) -> Command<'a> {
        let (option, number) = self.expiry.option().unwrap_or(("", 0));
        let script = script.split_arg(self.envelope()).arg(option).number(number);
        match replaces {
            Replaces::Nothing => script.arg("none").arg(""),
            Replaces::Record(start) => script.arg("record").arg(start),
            Replaces::Anything => script.arg("any").arg(""),
        }
    }

    fn set<'a>(&'a self, name: &'a str, fence: Option<Fence>) -> Command<'a> {
        if let Some(Fence(deadline)) = fence {
            return self
                .put(Command::eval(scripts::PUT_IN_TIME, &[name]), &Replaces::Anything)
                .number(deadline);
        }
        let set = Command::new("SET").key(name).split_arg(self.envelope());
        match self.expiry.option() {
            Some((option, number)) => set.arg(option).number(number),
            None => set,
        }
    }
}

fn delete(name: &str, fence: Option<Fence>) -> Command<'_> {
    match fence {
        Some(Fence(deadline)) => Command::eval(scripts::DELETE_IN_TIME, &[name]).number(deadline),
        None => Command::new("DEL").key(name),
    }
}

/// The cause of an error for a write that reached the server past its fence.
#[derive(Debug, thiserror::Error)]
#[error("the write reached the server too late, or the servers' clocks disagree")]
pub(super) struct TooLate;

/// Reads the reply to a write, with or without a fence. It gives how many keys were changed.
pub(super) fn changed(command: &Command<'_>, reply: Reply) -> Result<i64> {
    match command.accepted(reply)? {
        Reply::Integer(scripts::TOO_LATE) => {
            Err(Error::new(ErrorKind::Timeout, TooLate.to_string()).caused_by(TooLate))
        }
        Reply::Integer(count @ 0..) if command.name() != "SET" => Ok(count),
        reply => command.expect_ok(reply).map(|()| 1),
    }
}

impl Keyspace {
    pub(super) fn name(&self, address: Address<'_>) -> Result<String> {
        let instance = &self.instance;
        if let Address::Entry(key) = address {
            check_size(
                "full key",
                instance.len() + ENTRY_INFIX.len() + key.len(),
                self.max_key_bytes,
            )?;
            return Ok([instance, ENTRY_INFIX, key].concat());
        }
        let (kind, key) = address.parts();
        Ok(format!("{instance}:hostcache:{kind}:v1:{key}"))
    }

    pub(super) fn lease_keys(&self, key: &str, name: &str) -> LeaseKeys {
        LeaseKeys::beside(&self.instance, key, name)
    }

    pub(super) fn seal<'a>(&self, payload: &'a [u8], expiry: Expiry) -> Result<Sealed<'a>> {
        check_size("value", payload.len(), self.max_value_bytes)?;
        let now = Clock::System.now();
        let lifetime = expiry.resolve(now)?;
        Ok(Sealed {
            header: Envelope { lifetime, payload }.header(),
            payload,
            expiry: NativeExpiry::of(lifetime, now),
        })
    }

    /// Reads the records in one round trip.
    pub(super) fn read(&self, addresses: &[Address<'_>]) -> Result<Vec<Found>> {
        let names: Vec<_> =
            addresses.iter().map(|address| self.name(*address)).collect::<Result<_>>()?;
        let gets: Vec<_> = names
            .iter()
            .map(|name| Command::new("GET").key(name).with_effect(Effect::Reads))
            .collect();
        let read =
            |((name, get), reply): ((&String, &Command<'_>), Reply)| match get.accepted(reply)? {
                Reply::Nil => Ok(None),
                Reply::Bulk(stored) => self.open(name, stored),
                _ => Err(get.unexpected()),
            };
        let found = names.iter().zip(&gets).zip(self.executor.run_all(&gets)?).map(read);
        found
            .map(|found| match found {
                Err(error) if !error.is_about_one_record() => Err(error),
                found => Ok(found),
            })
            .collect()
    }

    /// Takes the payload from stored bytes, renewing a sliding entry and deleting an expired one.
    pub(super) fn open(&self, name: &str, mut stored: Vec<u8>) -> Found {
        let Envelope { lifetime, payload } = Envelope::decode(&stored)?;
        let (start, now) = (stored.len() - payload.len(), Clock::System.now());
        let slide = |deadline| {
            self.executor
                .run_for_flag(&Command::eval(scripts::SLIDE, &[name]).arg(&stored).number(deadline))
        };
        match lifetime {
            Lifetime { deadline: Some(deadline), .. } if deadline <= now => {
                return slide(0).map(|_| None);
            }
            // Twice the calendar's end is still a time that servers accept.
            Lifetime { sliding: Some(_), .. } => {
                slide(lifetime.end(now).0.min(2 * Timestamp::LATEST.0)).map(drop)?
            }
            _ => {}
        }
        stored.drain(..start);
        Ok(Some(stored))
    }

    /// Sets or deletes `name`. With `lease`, it revokes that and wakes its waiters, in the same
    /// round trip: a commit that comes after the change then finds no lease.
    pub(super) fn change(
        &self,
        name: &str,
        value: Option<&Sealed<'_>>,
        lease: Option<&LeaseKeys>,
        fence: Option<Fence>,
    ) -> Result<()> {
        let command = match (value, lease) {
            (Some(value), Some(lease)) => {
                return self.set_and_revoke(value.set(name, fence), lease);
            }
            (None, Some(lease)) => return self.remove_and_revoke(&[(name, lease)], fence),
            (Some(value), None) => value.set(name, fence),
            (None, None) => delete(name, fence),
        };
        changed(&command, self.executor.run(&command)?).map(drop)
    }

    /// A load that claims between the first revocation and the `SET` reads the old record. The new
    /// record refuses its commit, and the second revocation does once that record has expired.
    ///
    /// While a slot moves, the `SET` may run before the first revocation. It is not repeated, since
    /// that could undo a later write.
    fn set_and_revoke(&self, set: Command<'_>, lease: &LeaseKeys) -> Result<()> {
        let again = lease.revoke().with_effect(Effect::WritesAfterPrevious);
        let commands = [lease.revoke(), set, again, lease.wake()];
        let mut replies = self.executor.run_all(&commands)?;
        // A wake-up that is refused, as on a full server, only delays the waiters.
        changed(&commands[1], replies.remove(1))?;
        let check = |reply| commands[0].expect_flag(reply).map(drop).map_err(Error::uncertain);
        replies.into_iter().take(2).try_for_each(check)
    }

    /// Each entry and its lease must go in one command. A load that claimed between two would read
    /// the old record, and could commit it again, since an absent record is no obstacle.
    pub(super) fn remove_and_revoke(
        &self,
        entries: &[(&str, &LeaseKeys)],
        fence: Option<Fence>,
    ) -> Result<()> {
        let commands: Vec<_> = entries
            .iter()
            .flat_map(|(name, lease)| [lease.revoke_with(name, fence), lease.wake()])
            .collect();
        let replies = self.executor.run_all(&commands)?;
        for ((name, lease), reply) in entries.iter().zip(replies.into_iter().step_by(2)) {
            if reply.is_try_again() {
                self.remove_from_moving_slot(name, lease, fence)?;
            } else {
                changed(&commands[0], reply)?;
            }
        }
        Ok(())
    }

    /// A moving slot takes one key at a time, and so grants no claim between the first two
    /// commands. In case the move ends just then, the third removes both keys together.
    fn remove_from_moving_slot(
        &self,
        name: &str,
        lease: &LeaseKeys,
        fence: Option<Fence>,
    ) -> Result<()> {
        let commands =
            [lease.revoke(), delete(name, fence), lease.revoke_with(name, fence), lease.wake()]
                .map(|command| command.with_effect(Effect::WritesAfterPrevious));
        let replies = self.executor.run_all(&commands)?.into_iter().take(3).enumerate();
        replies
            .filter(|(place, reply)| *place < 2 || !reply.is_try_again())
            .try_for_each(|(place, reply)| changed(&commands[place], reply).map(drop))
            .map_err(Error::uncertain)
    }
}
