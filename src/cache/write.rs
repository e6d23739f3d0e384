//! The writes. Each changes the store, bumps the version table, updates memory, and then tells
//! the backplane. The last three happen even if the first fails, since it may have landed.

use super::Options;
use super::engine::{Announcer, Engine, Levels, Value};
use super::life::Life;
use super::local::Cached;
use super::markers::MAX_SWAPS;
use super::record::{Record, check_limits, check_tag};
use super::stats::Count;
use crate::backend::{Address, Put, Replaces};
use crate::clock::Timestamp;
use crate::limits::{MAX_VALUE_BYTES, check_key, check_size};
use crate::versions::Counter;
use crate::{Action, Error, Expiry, Result, Target};

/// Leaves room in a stored value for the record's own fields.
const MAX_ENCODED_BYTES: usize = MAX_VALUE_BYTES - (64 << 10);

impl<V: Value> Engine<V> {
    pub(super) fn set(&self, key: &str, value: V, options: &Options) -> Result<()> {
        check_key(key)?;
        let now = self.now();
        let mut life = Life::begin(options, Timestamp::NEVER, now);
        check_limits(life.details())?;
        if !life.is_fresh(now) {
            return self.invalidate(Target::Key(key), Action::Remove);
        }
        let encoded = self.encode(&value)?;
        check_size("encoded value", encoded.len(), MAX_ENCODED_BYTES)?;
        self.upkeep();
        let watch = self.local.watch(key);
        let stored = self.local.versions.after_write(watch.counter, || {
            let epoch = self.markers().epoch()?;
            self.markers().attach(&mut [&mut life], now)?;
            let record =
                Record { epoch, written_at: now, life: life.clone(), value: Some(&encoded) };
            self.backend.write(
                Address::Entry(key),
                &record.encode(key),
                Expiry::between(now, life.kept_until),
            )
        });
        let cached = stored.is_ok().then_some(Cached { value: Some(value), life });
        self.local.keep_written(&watch, cached, self.levels);
        self.conclude(Target::Key(key), Action::Set, stored)
    }

    /// Removes or expires `target`.
    pub(super) fn invalidate(&self, target: Target<'_>, action: Action) -> Result<()> {
        let versions = &self.local.versions;
        let stored = match target {
            Target::Key(key) => {
                check_key(key)?;
                let counter = Counter::of_key(key);
                let before = versions.stamp(counter);
                let stored = versions.after_write(counter, || match action {
                    Action::Expire => self.expire_record(key),
                    _ => self.backend.delete(Address::Entry(key)),
                });
                match (action, self.levels) {
                    (Action::Expire, Levels::MemoryOnly) => self.local.expire(key, before),
                    _ => self.local.evict(key),
                }
                stored
            }
            Target::Tag(tag) => {
                check_tag(tag)?;
                versions.after_write(Counter::TAGS, || self.markers().remove_tag(tag))
            }
            Target::All => versions.after_write(Counter::ALL, || self.markers().clear()),
        };
        self.conclude(target, action, stored)
    }

    /// The rewrite names the record that it read, or it could undo a removal.
    fn expire_record(&self, key: &str) -> Result<()> {
        let address = Address::Entry(key);
        self.backend.revoke(key)?;
        for _ in 0..MAX_SWAPS {
            let bytes = match self.backend.read(&[address])?.pop() {
                Some(Ok(Some(bytes))) => bytes,
                Some(Err(_)) => break,
                _ => return Ok(()),
            };
            let now = self.now();
            let Some(mut record) =
                Record::decode(key, &bytes).ok().filter(|it| now < it.life.kept_until)
            else {
                break;
            };
            record.life.expire(now);
            let expiry = Expiry::between(now, record.life.kept_until);
            let put =
                Put { value: &record.encode(key), expiry, replaces: Replaces::record(&bytes) };
            if self.backend.swap(address, &put)? {
                return Ok(());
            }
        }
        // What cannot be rewritten is removed, which costs only its use as a fallback.
        self.backend.delete(address)
    }

    fn conclude(&self, target: Target<'_>, action: Action, stored: Result<()>) -> Result<()> {
        let (action, key) = target.announcement(action);
        let announced = match &self.announcer {
            Announcer::Mailbox { backplane, has_listeners }
                if stored.is_ok() && has_listeners() =>
            {
                if let Err(error) = backplane.publish(action, &key) {
                    self.observer().swallow(Count::BackplaneError, &error);
                }
                Ok(())
            }
            Announcer::Backplane { backplane, .. } => {
                backplane.publish(action, &key).map_err(Error::uncertain)
            }
            _ => Ok(()),
        };
        stored
            .and(announced)
            .map_err(|error| error.at(format_args!("cache {:?}", self.observer().cache)))
    }
}
