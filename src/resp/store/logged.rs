//! A caller's write, through the steps that `write_log` describes.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::keyspace::{self, EntryChange, Keyspace, TooLate};
use super::leased::Leased;
use crate::parts::backend::{
    Address, Audience, Backend, EntryWrite, Replaces, WriteTerms, Written,
};
use crate::parts::change_log::Change;
use crate::resp::command::IfMoving;
use crate::resp::write_log::entry::Id;
use crate::resp::write_log::{Fence, IfFull, Logged, WriteLog};
use crate::resp::{Command, Reply, scripts};
use crate::{Action, Error, Expiry, Message, Result, Target};

/// About how much is sent with each write, apart from its key and value.
const COMMAND_BYTES: usize = 1 << 10;

fn bytes_to_send(write: &EntryWrite<'_>) -> usize {
    COMMAND_BYTES + write.key.len() + write.record.map_or(0, |(value, _)| value.len())
}

/// What decides how long a try at some writes may take.
#[derive(Clone, Copy)]
struct Effort {
    bytes: usize,
    /// How long the try before took, if there was one.
    took: Duration,
}

/// A removal must work on a full server, since it is how room is made.
fn if_full<T>(value: Option<T>) -> IfFull {
    if value.is_some() { IfFull::Fail } else { IfFull::GoOn }
}

/// A write to an entry, with all that its steps need.
struct Planned<'a> {
    entry: EntryChange<'a>,
    change: Change,
    /// The channel, and the message that a script may publish there.
    message: Option<(&'a str, Message)>,
}

impl Planned<'_> {
    /// Starts a script that has the keys and arguments of `CHANGE`, up to the message.
    fn script<'s>(&'s self, script: &'s str, more_keys: &[&'s str], fence: Fence) -> Command<'s> {
        let EntryChange { name, lease, value } = &self.entry;
        let keys = [&[&**name, &lease.lease, &lease.stream], more_keys].concat();
        let channel = self.message.as_ref().map_or("", |(channel, _)| channel);
        let script = Command::eval(script, &keys).if_moving(IfMoving::Answer);
        keyspace::set(script, value.as_ref()).number(fence.0).arg(channel)
    }
}

fn written(has_published: i64) -> Written {
    if has_published == 1 { Written::Announced } else { Written::Stored }
}

/// Clusters and proxies each have their own words for a script whose keys lie apart.
fn is_about_slots(reply: &Reply) -> bool {
    matches!(reply, Reply::Error(text) if text.to_ascii_lowercase().contains("slot"))
}

impl Leased {
    pub(super) fn change(
        &self,
        address: Address<'_>,
        record: Option<(&[u8], Expiry)>,
    ) -> Result<()> {
        let target = match address {
            Address::Entry(key) => {
                let terms = WriteTerms { epoch: None, audience: Audience::Nobody };
                return self.change_entries(&[EntryWrite::new(key, record)], terms).map(drop);
            }
            Address::Tag(tag) => Some(Target::Tag(tag)),
            Address::Epoch => Some(Target::All),
            Address::Removals => None,
        };
        let name = self.keyspace.name(address)?;
        let value = record.map(|(value, expiry)| self.keyspace.seal(value, expiry)).transpose()?;
        let write = |keyspace: &Keyspace, fence| keyspace.change(&name, value.as_ref(), fence);
        match target {
            Some(target) => self.logged_one(target, if_full(record), COMMAND_BYTES, write),
            None => write(&self.keyspace, None),
        }
    }

    pub(super) fn change_entries(
        &self,
        writes: &[EntryWrite<'_>],
        terms: WriteTerms<'_>,
    ) -> Result<Written> {
        let planned = writes.iter().map(|write| self.plan(write, terms.audience));
        let planned = planned.collect::<Result<Vec<_>>>()?;
        let began = Instant::now();
        let at_once = match self.log.as_deref().and_then(|it| Some((it, it.fence_for_all_steps()?)))
        {
            Some((log, fence)) => self.take_all_steps(log, &planned, terms.epoch, fence)?,
            None => vec![None; planned.len()],
        };
        let is_made = |outcome: &Option<Written>| *outcome >= Some(Written::Stored);
        let least = at_once.iter().copied().filter(is_made).flatten().min();
        if least.is_none() && at_once.contains(&Some(Written::OtherEpoch)) {
            return Ok(Written::OtherEpoch);
        }
        // A `clear` that came in the middle of a batch takes all of it.
        let epoch = terms.epoch.filter(|_| least.is_none());
        let rest: Vec<_> =
            planned.iter().zip(&at_once).filter(|(_, it)| !is_made(it)).map(|(it, _)| it).collect();
        let intents: Vec<_> =
            rest.iter().map(|it| (it.change, if_full(it.entry.value.as_ref()))).collect();
        let effort =
            Effort { bytes: writes.iter().map(bytes_to_send).sum(), took: began.elapsed() };
        let apart = self.logged(&intents, effort, epoch, |keyspace, logged| {
            self.make(
                keyspace,
                &logged.iter().map(|(at, logged)| (rest[*at], *logged)).collect::<Vec<_>>(),
            )
        })?;
        Ok(least.map_or(apart, |least| least.min(apart)))
    }

    pub(super) fn rewrite_entry(
        &self,
        write: &EntryWrite<'_>,
        replaces: &Replaces,
    ) -> Result<bool> {
        let (change, mut is_made) = (self.keyspace.prepare(write)?, false);
        self.logged_one(
            Target::Key(write.key),
            if_full(write.record),
            bytes_to_send(write),
            |keyspace, fence| {
                keyspace.rewrite(&change, replaces, fence).map(|outcome| is_made = outcome)
            },
        )?;
        Ok(is_made)
    }

    fn plan<'a>(&'a self, write: &EntryWrite<'a>, audience: Audience) -> Result<Planned<'a>> {
        let entry = self.keyspace.prepare(write)?;
        let action = if write.record.is_some() { Action::Set } else { Action::Remove };
        let log = self.log.as_ref().filter(|_| audience == Audience::OtherProcesses);
        let message = log.map_or(Ok(None), |log| log.message(write.key, action))?;
        Ok(Planned { entry, change: Target::Key(write.key).into(), message })
    }

    /// Steps 1 to 3 in one script for each write. It gives `None` for one that must take them apart.
    fn take_all_steps(
        &self,
        log: &WriteLog,
        writes: &[Planned<'_>],
        epoch: Option<&[u8]>,
        fence: Fence,
    ) -> Result<Vec<Option<Written>>> {
        let epoch_key = self.keyspace.name(Address::Epoch)?;
        let script = |place: usize| {
            let write = &writes[place];
            let script = match write.entry.value {
                Some(_) => write.script(scripts::LOG_AND_SET, &[&log.stream, &epoch_key], fence),
                None => write.script(scripts::LOG_AND_DELETE, &[&log.stream], fence),
            };
            let message = write.message.as_ref().map(|(_, message)| message);
            script
                .push(message.map(|message| log.unlinked(message)).unwrap_or_default())
                .push(log.intent(write.change, place, Duration::ZERO))
                .number(message.map_or(0, |message| message.timestamp_offset() as u64))
                .number(message.map_or(0, |message| message.receipt().number()))
                .arg(epoch.unwrap_or_default())
        };
        let commands: Vec<_> = (0..writes.len()).map(script).collect();
        let outcome = |((write, command), reply): ((&Planned<'_>, &Command<'_>), Reply)| {
            if is_about_slots(&reply) {
                log.keep_steps_apart();
                return Ok(None);
            }
            let reply = command.accepted(reply)?;
            let Some([previous, id, Reply::Integer(outcome)]) = reply.items() else {
                return match reply {
                    Reply::Integer(0) => Ok(None),
                    Reply::Integer(scripts::OTHER_EPOCH) => Ok(Some(Written::OtherEpoch)),
                    _ => Err(command.unexpected()),
                };
            };
            let id = Id::read(id).ok_or_else(|| command.unexpected())?;
            let logged = log.logged(write.change, Id::read(previous), id, Duration::ZERO);
            let made = (*outcome != scripts::TOO_LATE).then(|| written(*outcome));
            Ok(made.inspect(|written| log.note_made(logged, *written)))
        };
        let replies = self.keyspace.executor.run_all(&commands)?;
        writes.iter().zip(&commands).zip(replies).map(outcome).collect()
    }

    /// Steps 2 and 3 in one script for each write. One that is unlogged, or whose slot is moving,
    /// takes step 2 alone, key by key.
    fn make(
        &self,
        keyspace: &Keyspace,
        writes: &[(&Planned<'_>, Option<Logged>)],
    ) -> Result<Vec<Result<Written>>> {
        let script = |place: usize| {
            let (write, logged, log) = (writes[place].0, writes[place].1?, self.log.as_ref()?);
            let message = write.message.clone().map(|(_, message)| log.linked(message, logged));
            Some((
                place,
                write.script(scripts::CHANGE, &[], logged.fence).push(message.unwrap_or_default()),
            ))
        };
        let (places, commands): (Vec<_>, Vec<_>) = (0..writes.len()).filter_map(script).unzip();
        let replies = keyspace.executor.run_all(&commands)?;
        let mut outcomes = vec![None; writes.len()];
        for ((place, command), reply) in places.into_iter().zip(&commands).zip(replies) {
            outcomes[place] =
                (!reply.is_try_again()).then(|| keyspace::changed(command, reply).map(written));
        }
        let rest = writes.iter().zip(&outcomes).filter(|(_, outcome)| outcome.is_none());
        let rest: Vec<_> =
            rest.map(|((write, logged), _)| (&write.entry, logged.map(|it| it.fence))).collect();
        let mut rest = keyspace.change_entries(&rest)?.into_iter();
        let or_next =
            |made: Option<_>| made.or_else(|| Some(rest.next()?.map(|()| Written::Stored)));
        Ok(outcomes.into_iter().filter_map(or_next).collect())
    }

    /// Logs the intent to make a caller's writes, and then has `write` make them, if the epoch's
    /// marker starts with `epoch`. That gets the place in `intents` and the entry of each, and gives
    /// the outcome of each.
    fn logged(
        &self,
        intents: &[(Change, IfFull)],
        mut effort: Effort,
        mut epoch: Option<&[u8]>,
        mut write: impl FnMut(&Keyspace, &[(usize, Option<Logged>)]) -> Result<Vec<Result<Written>>>,
    ) -> Result<Written> {
        let (mut places, mut least): (Vec<_>, _) =
            ((0..intents.len()).collect(), Written::Announced);
        let mut is_first_try = true;
        while !places.is_empty() {
            let wanted: Vec<_> = places.iter().map(|at| intents[*at]).collect();
            let ((keyspace, grace), began) = (self.allow_for(effort), Instant::now());
            let Some(logged) = self.intend(&wanted, grace, epoch.take())? else {
                return Ok(Written::OtherEpoch);
            };
            let writes: Vec<_> = places.drain(..).zip(logged).collect();
            for ((place, logged), outcome) in writes.iter().zip(write(&keyspace, &writes)?) {
                match outcome {
                    // It was refused whole, as when this process was paused between the two steps.
                    Err(error) if is_first_try && error.downcast_ref::<TooLate>().is_some() => {
                        places.push(*place);
                    }
                    Err(error) => return Err(error),
                    Ok(written) => {
                        least = least.min(written);
                        self.log
                            .iter()
                            .zip(*logged)
                            .for_each(|(log, it)| log.note_made(it, written));
                    }
                }
            }
            (is_first_try, effort.took) = (false, began.elapsed());
        }
        Ok(least)
    }

    /// The link may be too slow for the fence. This gives how much later it may be, and a keyspace
    /// whose time-out moves with it, so that a write which has timed out still cannot land.
    fn allow_for(&self, Effort { bytes, took }: Effort) -> (Cow<'_, Keyspace>, Duration) {
        let patient = self.log.as_ref().map(|log| log.client().patient_for(bytes, took));
        match patient.filter(|patient| !patient.grace.is_zero()) {
            Some(patient) => {
                let grace = patient.grace;
                (
                    Cow::Owned(Keyspace { executor: Arc::new(patient), ..self.keyspace.clone() }),
                    grace,
                )
            }
            None => (Cow::Borrowed(&self.keyspace), Duration::ZERO),
        }
    }

    /// Step 1. It gives `None` if the epoch's marker does not start with `epoch`.
    fn intend(
        &self,
        intents: &[(Change, IfFull)],
        grace: Duration,
        epoch: Option<&[u8]>,
    ) -> Result<Option<Vec<Option<Logged>>>> {
        let Some(log) = &self.log else {
            return Ok(self.has_epoch(epoch)?.then(|| vec![None; intents.len()]));
        };
        let name = self.keyspace.name(Address::Epoch)?;
        let get = Command::query("GET").key(&name);
        let (logged, marker) = log.intend(intents, grace, epoch.and(Some(&get)))?;
        let check = |(marker, start)| keyspace::starts_with(&get, marker, start);
        let is_in_epoch = marker.zip(epoch).map_or(Ok(true), check);
        Ok(is_in_epoch.map_err(Error::not_applied)?.then_some(logged))
    }

    pub(super) fn logged_one(
        &self,
        target: Target<'_>,
        if_full: IfFull,
        bytes: usize,
        mut write: impl FnMut(&Keyspace, Option<Fence>) -> Result<()>,
    ) -> Result<()> {
        let effort = Effort { bytes, took: Duration::ZERO };
        let written = self.logged(&[(target.into(), if_full)], effort, None, |keyspace, logged| {
            Ok(vec![write(keyspace, logged[0].1.map(|it| it.fence)).map(|()| Written::Stored)])
        });
        written.map(drop)
    }
}
