//! Stands in for the second level of a cache that has none.
//!
//! It keeps the markers, and no entries. Every commit succeeds: with memory as the only level,
//! a key's ticket already tells a late load from a timely one.

use std::collections::HashMap;
use std::sync::Mutex;

use super::turns::{Taken, Turns};
use crate::backend::{Address, Backend, Found, Leases, Put};
use crate::clock::{Clock, Timestamp};
use crate::process::lock;
use crate::wait::Deadline;
use crate::{Expiry, Result};

/// Past this many live tags, markers are dropped, and their entries with them.
const MAX_TAGS: usize = 1 << 20;

pub(super) struct Storeless {
    markers: Mutex<HashMap<Name, (Vec<u8>, Timestamp)>>,
    clock: Clock,
    cache: String,
    turns: Option<Turns>,
}

type Name = (&'static str, String);

fn name(address: Address<'_>) -> Name {
    let (kind, key) = address.parts();
    (kind, key.to_owned())
}

impl Storeless {
    pub(super) fn new(cache: &str, clock: Clock, turns: Option<Turns>) -> Self {
        Self { markers: Mutex::default(), clock, cache: cache.to_owned(), turns }
    }
}

impl Backend for Storeless {
    fn read(&self, addresses: &[Address<'_>]) -> Result<Vec<Found>> {
        let markers = lock(&self.markers);
        Ok(addresses
            .iter()
            .map(|address| Ok(markers.get(&name(*address)).map(|(bytes, _)| bytes.clone())))
            .collect())
    }

    fn write(&self, _: Address<'_>, _: &[u8], _: Expiry) -> Result<()> {
        Ok(())
    }

    fn delete(&self, address: Address<'_>) -> Result<()> {
        lock(&self.markers).remove(&name(address));
        Ok(())
    }

    fn swap(&self, address: Address<'_>, put: &Put<'_>) -> Result<bool> {
        let (name, now) = (name(address), self.clock.now());
        let end = put.expiry.resolve(now)?.end(now);
        let mut markers = lock(&self.markers);
        if !put.replaces.matches(&Ok(markers.get(&name).map(|(bytes, _)| bytes.clone()))) {
            return Ok(false);
        }
        // Only when the map would grow, so that the cost per marker stays constant.
        if markers.len() == markers.capacity() {
            let mut room = MAX_TAGS;
            markers.retain(|(kind, _), (_, end)| {
                room = room.saturating_sub(usize::from(now < *end));
                *kind != "tag" || (now < *end && room > 0)
            });
            let live = markers.len();
            markers.reserve(live / 2);
        }
        markers.insert(name, (put.value.to_vec(), end));
        Ok(true)
    }

    fn revoke(&self, _: &str) -> Result<()> {
        Ok(())
    }

    fn claim<'a>(&'a self, keys: &[&str]) -> Result<Box<dyn Leases + 'a>> {
        let names = keys
            .iter()
            .map(|key| format!("hostcache:{}:{}:lease:{key}", self.cache.len(), self.cache));
        Ok(Box::new(Locks(self.turns.as_ref().map(|turns| (turns, turns.try_take(names))))))
    }
}

struct Locks<'a>(Option<(&'a Turns, Taken)>);

impl Leases for Locks<'_> {
    fn is_contended(&self) -> bool {
        self.0.as_ref().is_some_and(|(_, taken)| taken.busy.is_some())
    }

    fn wait(self: Box<Self>, deadline: Deadline) -> Result<()> {
        if let Some((turns, taken)) = self.0 {
            turns.wait(taken, deadline);
        }
        Ok(())
    }

    fn commit(self: Box<Self>, puts: &[Option<Put<'_>>]) -> Vec<Result<bool>> {
        puts.iter().map(|put| Ok(put.is_some())).collect()
    }
}
