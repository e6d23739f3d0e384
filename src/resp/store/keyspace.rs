//! One instance's entries on a server: their names, and plain reads and writes.

use std::sync::Arc;

use crate::backend::{Address, Found};
use crate::clock::{Clock, Timestamp};
use crate::expiry::Lifetime;
use crate::limits::check_size;
use crate::resp::command::Effect;
use crate::resp::envelope::{Envelope, NativeExpiry};
use crate::resp::lease::LeaseKeys;
use crate::resp::{Command, Executor, Reply, scripts};
use crate::{Expiry, Result};

pub(super) const ENTRY_INFIX: &str = ":ruvio:cache:v1:";

#[derive(Clone)]
pub(super) struct Keyspace {
    pub(super) executor: Arc<dyn Executor>,
    pub(super) instance: String,
    pub(super) max_key_bytes: usize,
    pub(super) max_value_bytes: usize,
}

/// A value that is ready to be sent.
pub(super) struct Sealed {
    pub(super) envelope: Vec<u8>,
    pub(super) expiry: NativeExpiry,
}

impl Sealed {
    pub(super) fn set<'a>(&'a self, name: &'a str) -> Command<'a> {
        let set = Command::new("SET").key(name).arg(&self.envelope);
        match self.expiry.option() {
            Some((option, number)) => set.arg(option).number(number),
            None => set,
        }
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

    pub(super) fn seal(&self, payload: &[u8], expiry: Expiry) -> Result<Sealed> {
        check_size("value", payload.len(), self.max_value_bytes)?;
        let now = Clock::System.now();
        let lifetime = expiry.resolve(now)?;
        Ok(Sealed {
            envelope: Envelope { lifetime, payload }.encode(),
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

    /// Sets or deletes `name`. With `lease`, it revokes that first and wakes its waiters, in the
    /// same round trip: a commit that comes after the change then finds no lease.
    pub(super) fn change(
        &self,
        name: &str,
        value: Option<&Sealed>,
        lease: Option<&LeaseKeys>,
    ) -> Result<()> {
        let change = value.map_or_else(|| Command::new("DEL").key(name), |value| value.set(name));
        let check = |change: &Command<'_>, reply| match value {
            Some(_) => change.expect_ok(reply),
            None => change.expect_flag(reply).map(drop),
        };
        let Some(lease) = lease else { return check(&change, self.executor.run(&change)?) };
        // While a slot moves, the change may run before the revocation does. A removal is then
        // repeated. A `SET` is not, since that could undo a later write: a commit in between meets
        // a record that it did not expect, unless it could read none.
        let effect = if value.is_some() { Effect::Writes } else { Effect::WritesAfterPrevious };
        let commands = [lease.revoke(), change.with_effect(effect), lease.wake()];
        let mut replies = self.executor.run_all(&commands)?;
        // A wake-up that is refused, as on a full server, only delays the waiters.
        check(&commands[1], replies.remove(1))?;
        commands[0].expect_flag(replies.remove(0)).map(drop).map_err(crate::Error::uncertain)
    }
}
