//! A key's lease is a record in the key's shard, with the token of a holder that is alive.
//!
//! A write revokes the lease by removing that record, under the same lock as its own change.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use super::files::Files;
use super::holder::{Holder, Token};
use super::record::Name;
use super::shard::{Use, shard_of};
use super::shards::Shards;
use super::writer::{IfEmpty, NewRecord, Writer};
use crate::Result;
use crate::base::batch::Batch;
use crate::base::clock::Timestamp;
use crate::base::wait::{Backoff, Deadline};
use crate::host::flock;
use crate::parts::backend::{IfHeld, Leases, Put};
use crate::parts::expiry::Lifetime;

/// A release wakes waiters at once. They notice a revocation at this pace.
const REVOCATION_BACKOFF: Backoff =
    Backoff::new(Duration::from_millis(2), Duration::from_millis(25));

pub(super) struct FileLeases {
    files: Arc<Files>,
    shards: Arc<Shards>,
    /// Each key's name and the token in its lease, until it is committed.
    leases: Batch<Option<(Name<'static>, Token)>>,
    ours: Option<Holder>,
    /// The other holders that were found alive.
    others: Vec<Token>,
    epoch: Name<'static>,
}

/// A damaged lease counts as none, and the next claim replaces it.
fn token_of(shards: &Shards, name: &Name<'_>) -> Option<Token> {
    Token::read(&shards.read(&name.lease(), Use::Uncounted).ok()??.packed)
}

fn locked_token_of(writer: &Writer<'_>, name: &Name<'_>) -> Option<Token> {
    Token::read(&writer.shard.read(&name.lease(), Use::Uncounted).ok()??.packed)
}

impl FileLeases {
    pub(super) fn claim(
        files: &Arc<Files>,
        shards: &Arc<Shards>,
        (names, epoch): (&[Name<'_>], &Name<'_>),
        if_held: IfHeld,
    ) -> Result<Self> {
        let (files, shards, leases) = (files.clone(), shards.clone(), Batch::new());
        let epoch = epoch.clone().into_owned();
        let mut claim = Self { files, shards, leases, ours: None, others: Vec::new(), epoch };
        for name in names {
            let token = claim.take_or_share(name)?;
            claim.leases.push(Some((name.clone().into_owned(), token)));
            if if_held == IfHeld::Stop && claim.is_contended() {
                break;
            }
        }
        Ok(claim)
    }

    /// System calls are made between the locked steps, so that they hold up no writer.
    fn take_or_share(&mut self, name: &Name<'_>) -> Result<Token> {
        let (shards, now) = (&self.shards, self.files.clock.now());
        let mut seen = token_of(shards, name);
        loop {
            if let Some(other) = seen {
                if self.others.contains(&other) {
                    return Ok(other);
                }
                // Also if it seems dead, since it may only have lost its file.
                shards.rivals(other).fetch_add(1, SeqCst);
                if other.live_holder(&shards.folder)?.is_some() {
                    self.others.push(other);
                    return Ok(other);
                }
            }
            let holder = match &self.ours {
                Some(holder) => holder,
                None => {
                    let rivals_of = |token| shards.rivals(token).load(SeqCst);
                    self.ours.insert(shards.holders.take(&shards.folder, rivals_of)?)
                }
            };
            let (ours, value) = (holder.token, &holder.lease());
            let (lease, lifetime) = (name.lease(), Lifetime::default());
            let record = NewRecord {
                name: &lease,
                value,
                lifetime,
                expires_at: Timestamp::NEVER,
                blob: None,
            };
            let take = |writer: &Writer<'_>| match locked_token_of(writer, name) {
                Some(other) if seen != Some(other) => Ok(Some(other)),
                _ => writer.put(&record).map(|()| Some(ours)),
            };
            // After a failure the lease may be there, so its holder must not stay alive.
            seen = (shards.edit(shard_of(name), IfEmpty::Create, now, take))
                .inspect_err(|_| self.ours = None)?;
            if seen == Some(ours) {
                return Ok(ours);
            }
        }
    }

    /// Says whether the record was stored, and notes whether the lease `is_left`.
    fn commit_one(
        &self,
        (name, token): &(Name<'_>, Token),
        put: &Put<'_>,
        is_left: &Cell<bool>,
    ) -> Result<bool> {
        // After a wipe, the writes that would have revoked this lease went to another folder.
        if !self.shards.is_current() {
            return Ok(false);
        }
        self.files.put(&self.shards, name, put, |writer, record| {
            is_left.set(locked_token_of(writer, name) == Some(*token));
            if !is_left.get() {
                return Ok(false);
            }
            let is_allowed = put.replaces.allows_commit(&writer.present_value(name));
            if is_allowed {
                // If this fails the lease stays, so that a write before the retry still revokes it.
                writer.put(record)?;
            }
            // The commit must not start over now. A lease that is left ends with the release.
            is_left.set(writer.remove(&name.lease()).is_err());
            Ok(is_allowed)
        })
    }

    /// Ends the leases that we still hold.
    fn release(&mut self) {
        // A forked child's copy must leave the parent's leases alone.
        let Some(ours) = self.ours.take().filter(|it| it.origin.is_here()) else { return };
        let mut are_gone = true;
        for (name, _) in self.leases.iter().flatten().filter(|(_, token)| *token == ours.token) {
            let remove = |writer: &Writer<'_>| match locked_token_of(writer, name) {
                Some(token) if token == ours.token => writer.remove(&name.lease()),
                _ => Ok(()),
            };
            let now = self.files.clock.now();
            are_gone &= self.shards.edit(shard_of(name), IfEmpty::Skip, now, remove).is_ok();
        }
        // A lease that stays behind must have no live holder, so that the next claim takes it over.
        if are_gone && self.shards.rivals(ours.token).load(SeqCst) == ours.rivals {
            self.shards.holders.keep(ours);
        }
    }
}

impl Leases for FileLeases {
    fn is_contended(&self) -> bool {
        !self.others.is_empty()
    }

    fn wait(mut self: Box<Self>, deadline: Deadline) -> Result<()> {
        self.release();
        let mut leases = self.leases.iter().flatten();
        let Some((name, token)) = leases.find(|(_, token)| self.others.contains(token)) else {
            return Ok(());
        };
        let (shards, mut backoff) = (&self.shards, REVOCATION_BACKOFF);
        while !deadline.has_passed()
            && shards.is_current()
            && token_of(shards, name) == Some(*token)
        {
            let Some((file, id)) = token.live_holder(&shards.folder)? else { break };
            flock::await_release(id, backoff.pause().min(deadline.remaining()), file);
        }
        Ok(())
    }

    fn commit(&mut self, puts: &[Option<Put<'_>>]) -> Vec<Result<bool>> {
        let commit = |(index, put): (usize, &Option<Put<'_>>)| {
            let (Some(lease), Some(put)) = (&self.leases[index], put) else { return Ok(false) };
            let is_left = Cell::new(true);
            let is_stored = self.commit_one(lease, put, &is_left)?;
            self.leases[index].take_if(|_| !is_left.get());
            Ok(is_stored)
        };
        puts.iter().enumerate().map(commit).collect()
    }

    /// The commit then checks that these are still the directory's files.
    fn require_epoch(&mut self, start: &[u8]) -> bool {
        matches!(self.files.get(&self.shards, &self.epoch), Ok(Some(it)) if it.starts_with(start))
    }
}

impl Drop for FileLeases {
    fn drop(&mut self) {
        self.release();
    }
}
