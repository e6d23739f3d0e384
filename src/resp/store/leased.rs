//! A keyspace with leases, which works on every server.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use super::keyspace::{self, Keyspace};
use crate::base::clock::millis;
use crate::base::limits::MAX_KEY_BYTES;
use crate::base::log;
use crate::base::node::NodeId;
use crate::base::process::Origin;
use crate::base::wait::Deadline;
use crate::parts::backend::{
    Address, Backend, ClaimingRead, EntryWrite, Found, IfHeld, Leases, Put, Replaces, WriteTerms,
    Written,
};
use crate::parts::claimant::Claimant;
use crate::parts::history::{HistoryWatcher, Servers, Sightings};
use crate::resp::command::{Effect, IfMoving};
use crate::resp::lease::{LeaseKeys, Rival, new_token, rival};
use crate::resp::renewal::{Renewed, Renewer};
use crate::resp::write_log::{IfFull, WriteLog};
use crate::resp::{Command, Reply, scripts};
use crate::{Expiry, Result, Target};

/// A larger batch claims this many keys first, to learn cheaply that another batch is ahead of it.
const FIRST_CLAIMS: usize = 256;

/// What each key adds to the leases of a batch, whose first must outlast the claim of its last.
const LEASE_PER_KEY: Duration = Duration::from_millis(1);

/// How long a lease lasts.
pub(super) enum LeaseTtl {
    Fixed(Duration),
    /// As long as its holder lives.
    Renewed(Arc<Renewer>),
}

pub(super) struct Leased {
    pub(super) keyspace: Keyspace,
    pub(super) ttl: LeaseTtl,
    /// Only a cache that was built on a client has one.
    pub(super) log: Option<Arc<WriteLog>>,
}

impl Leased {
    /// Only a cache's loads can be asked about.
    fn claimant(&self) -> Vec<u8> {
        self.log.iter().flat_map(|_| format!(" {}", Claimant::dated_text()).into_bytes()).collect()
    }

    /// A claim on `keys` that holds no lease yet.
    fn begin_claim(&self, keys: &[&str]) -> Result<ServerLeases> {
        let lease = |key: &&str| {
            let name = self.keyspace.name(Address::Entry(key))?;
            Ok(Lease { keys: self.keyspace.lease_keys(key, &name), name, state: State::Ended })
        };
        Ok(ServerLeases {
            keyspace: self.keyspace.clone(),
            token: [new_token(), self.claimant()].concat(),
            leases: keys.iter().map(lease).collect::<Result<_>>()?,
            epoch: None,
            renewed: None,
            origin: Origin::here(),
        })
    }

    fn lease_lifetime(&self, keys: usize) -> Duration {
        match &self.ttl {
            LeaseTtl::Fixed(lifetime) => *lifetime,
            LeaseTtl::Renewed(renewer) => {
                renewer.lifetime + LEASE_PER_KEY * keys.saturating_sub(FIRST_CLAIMS) as u32
            }
        }
    }

    /// It renews a shared lease too, so that our load is stored even if its holder dies.
    fn keep_renewed(
        &self,
        mut claim: ServerLeases,
        held_until: Deadline,
    ) -> Result<Box<dyn Leases>> {
        if let LeaseTtl::Renewed(renewer) = &self.ttl {
            let token = |lease: &Lease| (lease.keys.lease.clone(), claim.token_of(lease).to_vec());
            let tokens = claim.leases.iter().map(token).collect();
            let lifetime = self.lease_lifetime(claim.leases.len());
            claim.renewed = Some(renewer.keep_for(lifetime, tokens, held_until)?);
        }
        Ok(Box::new(claim))
    }
}

impl Backend for Leased {
    fn max_key_bytes(&self) -> usize {
        self.keyspace.room_for_key().min(MAX_KEY_BYTES)
    }

    fn read(&self, addresses: &[Address<'_>]) -> Result<Vec<Found>> {
        self.keyspace.read(addresses)
    }

    fn write(&self, address: Address<'_>, value: &[u8], expiry: Expiry) -> Result<()> {
        self.change(address, Some((value, expiry)))
    }

    fn delete(&self, address: Address<'_>) -> Result<()> {
        self.change(address, None)
    }

    fn write_entries(&self, writes: &[EntryWrite<'_>], terms: WriteTerms<'_>) -> Result<Written> {
        self.change_entries(writes, terms)
    }

    fn delete_entries(&self, keys: &[&str]) -> Result<()> {
        let writes = keys.iter().map(|key| EntryWrite::new(key, None));
        let removals: Vec<_> =
            writes.map(|it| self.keyspace.prepare(&it)).collect::<Result<_>>()?;
        let unfenced: Vec<_> = removals.iter().map(|removal| (removal, None)).collect();
        self.keyspace.change_entries(&unfenced)?.into_iter().collect()
    }

    fn swap(&self, address: Address<'_>, put: &Put<'_>) -> Result<bool> {
        let (name, sealed) =
            (self.keyspace.name(address)?, self.keyspace.seal(put.value, put.expiry)?);
        let script = Command::eval(scripts::REWRITE, &[&name]);
        self.keyspace.executor.run_for_flag(&keyspace::put(script, Some(&sealed), &put.replaces))
    }

    fn rewrite(&self, write: &EntryWrite<'_>, replaces: &Replaces) -> Result<bool> {
        self.rewrite_entry(write, replaces)
    }

    fn confirm_absence(&self, key: &str) -> Result<()> {
        self.logged_one(Target::Key(key), IfFull::GoOn, 0, |_, _| Ok(()))
    }

    fn node_of(&self, address: Address<'_>) -> NodeId {
        let on_client = self.log.as_ref().zip(self.keyspace.name(address).ok());
        on_client.map(|(log, name)| log.client().node_of(&name)).unwrap_or_default()
    }

    fn sightings(&self, servers: Servers) -> Option<Sightings> {
        Some(Sightings {
            histories: self.keyspace.client().map(|it| it.histories(servers)).unwrap_or_default(),
            rollbacks: self.log.as_ref().map_or(0, |log| log.rollbacks()),
        })
    }

    fn watch_histories(&self, watcher: &HistoryWatcher) -> Result<()> {
        self.keyspace.client().map_or(Ok(()), |client| client.watch_histories(watcher))
    }

    fn revoke(&self, key: &str) -> Result<()> {
        let keys = self.keyspace.lease_keys(key, &self.keyspace.name(Address::Entry(key))?);
        let commands = [keys.revoke(), keys.wake()];
        commands[0].expect_flag(self.keyspace.executor.run_all(&commands)?.remove(0)).map(drop)
    }

    fn claim(&self, keys: &[&str], if_held: IfHeld) -> Result<Box<dyn Leases>> {
        let (mut claim, lifetime) = (self.begin_claim(keys)?, self.lease_lifetime(keys.len()));
        let held_until = Deadline::after(lifetime);
        let first = keys.len().min(FIRST_CLAIMS);
        claim.take(0..first, lifetime)?;
        if if_held == IfHeld::Stop && claim.is_contended() {
            return Ok(Box::new(claim));
        }
        claim.take(first..keys.len(), lifetime)?;
        self.keep_renewed(claim, held_until)
    }

    fn claims_on_read(&self) -> bool {
        true
    }

    fn read_claiming(&self, key: &str, addresses: &[Address<'_>]) -> Result<ClaimingRead> {
        let (mut claim, lifetime) = (self.begin_claim(&[key])?, self.lease_lifetime(1));
        let (held_until, Lease { name, keys, .. }) = (Deadline::after(lifetime), &claim.leases[0]);
        let script = Command::eval(scripts::CLAIM, &[&keys.lease, &keys.stream, name]);
        let script = script.arg(&claim.token).number(millis(lifetime));
        // It is safe to send again. If it is refused, the caller's own claim finds out why.
        let script = script.with_effect(Effect::Reads).if_moving(IfMoving::Answer);
        let (reply, found) = self.keyspace.read_after(Some(script.clone()), addresses)?;
        let reply = reply.filter(|reply| !matches!(reply, Reply::Integer(0) | Reply::Error(_)));
        let Some(reply) = reply else { return Ok((found, None)) };
        claim.leases[0].state = rival(&script, reply)?.map_or(State::Held, State::Shared);
        // After a redirect, a record may have been read before the claim, and removed since.
        let leases: Option<Box<dyn Leases>> = match found.first() {
            Some(Ok(None)) if claim.is_contended() => Some(Box::new(claim)),
            Some(Ok(None)) => self.keep_renewed(claim, held_until).ok(),
            _ => None,
        };
        Ok((found, leases))
    }
}

struct Lease {
    name: String,
    keys: LeaseKeys,
    state: State,
}

enum State {
    Held,
    /// Held, but its commit was refused because its slot is moving.
    Moving,
    Shared(Rival),
    Ended,
}

struct ServerLeases {
    keyspace: Keyspace,
    token: Vec<u8>,
    leases: Vec<Lease>,
    /// The epoch's key, and what its marker must start with for a commit to count.
    epoch: Option<(String, Vec<u8>)>,
    renewed: Option<Arc<Renewed>>,
    origin: Origin,
}

impl ServerLeases {
    fn token_of<'t>(&'t self, lease: &'t Lease) -> &'t [u8] {
        match &lease.state {
            State::Shared(rival) => &rival.token,
            _ => &self.token,
        }
    }

    /// Notes every lease that was granted before it reports a refusal, so that each is released.
    /// If a server does not answer, they lapse instead.
    fn take(&mut self, places: Range<usize>, lifetime: Duration) -> Result<()> {
        let leases = &mut self.leases[places];
        let claims: Vec<_> =
            leases.iter().map(|lease| lease.keys.claim(&self.token, lifetime)).collect();
        let replies = self.keyspace.executor.run_all(&claims)?;
        // While a slot moves, its keys are loaded with no lease, and not stored.
        let state = |(claim, reply): (&Command<'_>, Reply)| {
            if reply.is_try_again() {
                Ok(State::Ended)
            } else {
                rival(claim, reply).map(|rival| rival.map_or(State::Held, State::Shared))
            }
        };
        let states: Vec<_> = claims.iter().zip(replies).map(state).collect();
        let mut outcome = Ok(());
        for (lease, state) in leases.iter_mut().zip(states) {
            match state {
                Ok(state) => lease.state = state,
                Err(error) => outcome = Err(error),
            }
        }
        outcome
    }

    fn send_releases(&self) -> Result<()> {
        let executor = &self.keyspace.executor;
        let ours = || self.leases.iter().filter(|_| self.origin.is_here());
        let held = || ours().filter(|lease| matches!(lease.state, State::Held));
        let releases: Vec<_> = held().map(|lease| lease.keys.release(&self.token)).collect();
        let replies = held().zip(executor.run_all(&releases)?);
        let refused = replies.filter(|(_, reply)| reply.is_try_again()).map(|(lease, _)| lease);
        // While a slot moves, only commands with one key are sure to run.
        let moving = ours().filter(|lease| matches!(lease.state, State::Moving)).chain(refused);
        let unlock = |keys| Command::eval(scripts::UNLOCK, &[keys]).arg(&self.token);
        let steps: Vec<_> =
            moving.flat_map(|lease| [unlock(&lease.keys.lease), lease.keys.wake()]).collect();
        executor.run_all(&steps).map(drop)
    }

    fn release(&mut self) {
        self.renewed = None;
        if let Err(error) = self.send_releases() {
            log::warn!("cannot release a lease, so its waiters wait for it to lapse: {error}");
        }
        self.leases.retain(|lease| matches!(lease.state, State::Shared(_)));
    }
}

impl Leases for ServerLeases {
    fn is_contended(&self) -> bool {
        self.leases.iter().any(|lease| matches!(lease.state, State::Shared(_)))
    }

    fn require_epoch(&mut self, start: &[u8]) -> bool {
        self.epoch = self.keyspace.name(Address::Epoch).ok().map(|name| (name, start.to_vec()));
        self.epoch.is_some()
    }

    fn abandon(&mut self) {
        self.leases.clear();
    }

    fn wait(mut self: Box<Self>, deadline: Deadline) -> Result<()> {
        self.release();
        match self.leases.first() {
            Some(Lease { keys, state: State::Shared(rival), .. }) => {
                keys.wait(&*self.keyspace.executor, rival, deadline)
            }
            _ => Ok(()),
        }
    }

    fn commit(&mut self, puts: &[Option<Put<'_>>]) -> Vec<Result<bool>> {
        let mut stored = vec![Ok(false); puts.len()];
        let mut ready = Vec::new();
        for (place, put) in
            puts.iter().enumerate().filter_map(|(place, put)| Some((place, put.as_ref()?)))
        {
            match self.keyspace.seal(put.value, put.expiry) {
                Ok(_) if matches!(self.leases[place].state, State::Ended) => {}
                Ok(sealed) => ready.push((place, sealed, &put.replaces)),
                Err(error) => stored[place] = Err(error),
            }
        }
        let mut commits: Vec<_> = ready
            .iter()
            .map(|(place, sealed, replaces)| {
                let lease = &self.leases[*place];
                let script = Command::eval(
                    scripts::COMMIT,
                    &[&lease.name, &lease.keys.lease, &lease.keys.stream],
                );
                keyspace::put(script, Some(sealed), replaces).arg(self.token_of(lease))
            })
            .collect();
        // A record that is stored after a `clear` names the old epoch, so no reader takes it.
        commits.extend(self.epoch.iter().map(|(name, _)| Command::query("GET").key(name)));
        let replies = self.keyspace.executor.run_all(&commits);
        let is_in_epoch = match (&self.epoch, replies.as_deref()) {
            (Some((_, start)), Ok([.., epoch])) => {
                keyspace::starts_with(&commits[ready.len()], epoch.clone(), start)
            }
            _ => Ok(true),
        };
        let is_reachable = replies.is_ok();
        for (index, (place, ..)) in ready.iter().enumerate() {
            stored[*place] = replies.as_ref().map_err(Clone::clone).and_then(|replies| {
                Ok(!replies[index].is_try_again()
                    && commits[index].expect_flag(replies[index].clone())?
                    && is_in_epoch.clone()?)
            });
        }
        for (index, (place, ..)) in ready.into_iter().enumerate() {
            let state = &mut self.leases[place].state;
            let is_moving = replies.as_ref().is_ok_and(|replies| replies[index].is_try_again());
            if is_moving && matches!(state, State::Held) {
                *state = State::Moving;
            } else if stored[place].is_ok() || !is_reachable {
                // A server that did not answer is not made to cost a second time-out.
                *state = State::Ended;
            }
        }
        stored
    }
}

impl Drop for ServerLeases {
    fn drop(&mut self) {
        self.release();
    }
}
