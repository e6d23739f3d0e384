//! Keeps a failover, or a restart from a snapshot, from bringing values back.
//!
//! The epoch's marker lists the histories of the primaries that its entries are safe with. Whoever
//! has seen another replaces the epoch before using it. The list rolls back with the data, so no
//! process need have been running. It keeps some former histories too, or two processes that
//! disagree on a primary would clear each other for ever.

use std::sync::{Arc, Mutex};

use super::markers::{MAX_SWAPS, Marker, too_contended};
use crate::base::log;
use crate::base::process::{lock, random};
use crate::base::sys;
use crate::parts::backend::{Address, Backend, Found, Put, Replaces};
use crate::parts::history::{History, Servers, Sightings};
use crate::{Expiry, Result};

/// How many former histories a marker keeps, unless there are more present ones than this.
const FORMER_HISTORIES: usize = 16;

/// What becomes of a cache's values when its server may have lost writes. See
/// [`CacheBuilder::on_failover`](crate::CacheBuilder::on_failover).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum OnFailover {
    /// The cache starts empty, so that no value comes back that a write replaced or removed.
    #[default]
    Clear,
    /// The cache goes on with what the server has, which may include such values.
    KeepValues,
}

/// The epoch's marker. Release 0.2 reads only its generation, and writes none of the rest.
#[derive(Clone, Default, PartialEq)]
struct Epoch {
    generation: u64,
    /// `None` if no process has chosen.
    policy: Option<OnFailover>,
    /// The newest first, since a swap compares only the start of a marker.
    histories: Vec<History>,
}

impl Epoch {
    fn of(Marker { generation, number, hashes }: Marker) -> Self {
        let policy = match number {
            1 => Some(OnFailover::Clear),
            2 => Some(OnFailover::KeepValues),
            _ => None,
        };
        Self { generation, policy, histories: hashes }
    }

    fn encode(&self) -> Vec<u8> {
        let number = match self.policy {
            None => 0,
            Some(OnFailover::Clear) => 1,
            Some(OnFailover::KeepValues) => 2,
        };
        Marker { generation: self.generation, number, hashes: self.histories.clone() }.encode()
    }

    fn keeps_values(&self) -> bool {
        self.policy == Some(OnFailover::KeepValues)
    }

    /// A marker with no list is adopted, whatever the history.
    fn is_safe_with(&self, histories: &[History]) -> bool {
        self.keeps_values() || self.histories.is_empty() || lists(&self.histories, histories)
    }
}

fn lists(list: &[History], histories: &[History]) -> bool {
    histories.iter().all(|history| list.contains(history))
}

/// Puts `present` at the front of `list`, the new ones first, and bounds the rest.
fn extend(list: &mut Vec<History>, present: &[History]) {
    let mut front = present.to_vec();
    front.sort_unstable_by_key(|history| (list.contains(history), *history));
    front.dedup();
    list.retain(|history| !front.contains(history));
    list.truncate(FORMER_HISTORIES.max(front.len()));
    list.splice(..0, front);
}

/// Whether a cache that has seen `histories` would replace the epoch that was `found`.
pub(crate) fn is_outlived(found: &Found, histories: &[History]) -> Result<bool> {
    Ok(Marker::read(found)?.is_some_and(|marker| !Epoch::of(marker).is_safe_with(histories)))
}

/// One handle's watch on its servers. Every read and write of the epoch passes through it.
pub(crate) struct Failover {
    cache: String,
    backend: Arc<dyn Backend>,
    /// The builder's.
    policy: Option<OnFailover>,
    drop_memory: Box<dyn Fn() + Send + Sync>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The last that was found to be in order. It fills in what a marker lacks.
    epoch: Option<Epoch>,
    /// Those since whose beginning memory has been dropped, or was empty.
    known: Vec<History>,
    /// How many have been made good.
    rollbacks: u64,
    has_warned: bool,
}

impl Failover {
    /// `None` unless the store is on a server.
    pub(crate) fn of(
        cache: &str,
        backend: &Arc<dyn Backend>,
        policy: Option<OnFailover>,
        drop_memory: impl Fn() + Send + Sync + 'static,
    ) -> Option<Arc<Self>> {
        backend.sightings(Servers::Heard)?;
        Some(Arc::new(Self {
            cache: cache.to_owned(),
            backend: backend.clone(),
            policy,
            drop_memory: Box::new(drop_memory),
            state: Mutex::default(),
        }))
    }

    fn with_state<T>(&self, work: impl FnOnce(&mut State) -> T) -> T {
        let _no_fork = sys::hold_off_forks();
        work(&mut lock(&self.state))
    }

    fn sightings(&self, servers: Servers) -> Sightings {
        self.backend.sightings(servers).unwrap_or_default()
    }

    /// Whether the builder's policy has yet to reach the server.
    pub(crate) fn has_policy_to_store(&self) -> bool {
        self.policy.is_some() && self.with_state(|state| state.epoch.is_none())
    }

    /// Gives the epoch that was just `found`, or the one that has had to replace it. Call this after
    /// the reads that depend on it, so that the histories of their servers are known.
    pub(crate) fn vet(&self, mut found: Found) -> Result<Found> {
        for _ in 0..MAX_SWAPS {
            let heard = self.sightings(Servers::Heard);
            self.follow(&heard.histories);
            self.warn_if_blind(&heard);
            let Ok(Some(marker)) = Marker::read(&found) else { return Ok(found) };
            let stored = Epoch::of(marker);
            if self.successor(&stored, &heard).is_none() {
                self.accept(stored, &heard);
                return Ok(found);
            }
            // Or each of a cluster's other nodes would clear the cache in its turn.
            let all = self.sightings(Servers::All);
            let Some(next) = self.successor(&stored, &all) else { continue };
            let (bytes, is_cleared) = (next.encode(), next.generation != stored.generation);
            let put = Put::new(&bytes, Expiry::never(), Replaces::found(&found));
            match self.backend.swap(Address::Epoch, &put) {
                Ok(true) => {
                    if is_cleared {
                        let cache = &self.cache;
                        log::warn!(
                            "cache {cache:?}: its server may have lost writes, so it starts empty"
                        );
                    }
                    self.accept(next, &all);
                    return Ok(Ok(Some(bytes)));
                }
                Ok(false) => found = Ok(self.backend.read_one(Address::Epoch)?),
                Err(error) if is_cleared && error.is_outage() => return Err(error),
                // Deleting does as well, and needs no free space.
                Err(_) if is_cleared => {
                    return self.backend.delete(Address::Epoch).map(|()| Ok(None));
                }
                // The values are good, although a full server or a replica cannot note that.
                Err(_) => {
                    self.accept(next, &all);
                    return Ok(found);
                }
            }
        }
        Err(too_contended())
    }

    /// What must replace `stored`, if anything.
    fn successor(&self, stored: &Epoch, seen: &Sightings) -> Option<Epoch> {
        let mut next = stored.clone();
        let (is_first, has_rolled_back) = self.with_state(|state| {
            let last = state.epoch.as_ref();
            next.policy = self.policy.or(stored.policy).or(last.and_then(|last| last.policy));
            // What was safe stays so with an epoch from a later primary, which may never have had
            // the list. A `clear` by release 0.2 drops it too, and may have been rolled back to.
            let was_safe = last.map_or(&[][..], |last| &last.histories);
            if stored.histories.is_empty() || !lists(was_safe, &stored.histories) {
                next.histories.extend(was_safe.iter().filter(|it| !stored.histories.contains(it)));
            }
            (last.is_none(), seen.rollbacks > state.rollbacks)
        });
        let is_unsafe =
            !next.is_safe_with(&seen.histories) || has_rolled_back && !next.keeps_values();
        // A policy replaces another only once, or two processes that disagree would never stop.
        let has_new_policy = next.policy != stored.policy && (is_first || stored.policy.is_none());
        (is_unsafe || has_new_policy || !lists(&stored.histories, &seen.histories)).then(|| {
            next.generation = if is_unsafe { random() } else { stored.generation };
            extend(&mut next.histories, &seen.histories);
            next
        })
    }

    fn accept(&self, epoch: Epoch, seen: &Sightings) {
        self.follow(&epoch.histories);
        self.with_state(|state| {
            if state.known.is_empty() {
                state.known.clone_from(&epoch.histories);
            }
            state.rollbacks = state.rollbacks.max(seen.rollbacks);
            state.epoch = Some(epoch);
        });
    }

    /// Drops memory if any of `histories` is new, and says so. Under either policy, memory may hold
    /// what the server no longer has.
    fn follow(&self, histories: &[History]) -> bool {
        let is_news = self.with_state(|it| !it.known.is_empty() && !lists(&it.known, histories));
        if is_news {
            // First, so that no thread finds them known while the old copies can still be served.
            (self.drop_memory)();
            self.with_state(|state| extend(&mut state.known, histories));
        }
        is_news
    }

    fn warn_if_blind(&self, seen: &Sightings) {
        if seen.histories.is_empty()
            && self.policy != Some(OnFailover::KeepValues)
            && !self.with_state(|state| std::mem::replace(&mut state.has_warned, true))
        {
            log::warn!(
                "cache {:?}: its server gives no identity, so a failover or a restart may bring \
                 removed values back; the user's ACL must allow INFO",
                self.cache
            );
        }
    }

    /// For a handle that may be idle. It says whether the epoch should be read.
    pub(crate) fn look_for_change(&self) -> bool {
        let seen = self.sightings(Servers::Heard);
        self.follow(&seen.histories) || self.with_state(|state| seen.rollbacks > state.rollbacks)
    }

    /// Whether the epoch `generation`, which was vetted, also covers the servers that have answered since.
    pub(crate) fn still_covers(&self, generation: u64) -> bool {
        let seen = self.sightings(Servers::Heard);
        let covers = |epoch: &Epoch| {
            epoch.keeps_values()
                || epoch.generation == generation && epoch.is_safe_with(&seen.histories)
        };
        self.with_state(|state| state.epoch.as_ref().is_some_and(covers))
    }

    /// Has `write` store the new epoch in `marker`, with the policy and the histories added.
    pub(crate) fn begin_epoch(
        &self,
        marker: &[u8],
        write: impl FnOnce(&[u8]) -> Result<bool>,
    ) -> Result<bool> {
        let Some(Marker { generation, .. }) = Marker::decode(marker)? else { return write(marker) };
        let last = match self.with_state(|state| state.epoch.clone()) {
            Some(last) => last,
            // The policy that is kept on the server outlasts a `clear`.
            None => {
                let found = self.backend.read(&[Address::Epoch])?.remove(0);
                Marker::read(&found).ok().flatten().map(Epoch::of).unwrap_or_default()
            }
        };
        let mut seen = self.sightings(Servers::Heard);
        if last.histories.is_empty() || !lists(&last.histories, &seen.histories) {
            seen = self.sightings(Servers::All);
        }
        let mut epoch = Epoch { generation, policy: self.policy.or(last.policy), ..last };
        extend(&mut epoch.histories, &seen.histories);
        let is_written = write(&epoch.encode())?;
        if is_written {
            self.accept(epoch, &seen);
        }
        Ok(is_written)
    }
}
