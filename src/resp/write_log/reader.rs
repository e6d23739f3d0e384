//! One handle's place in the write log, and what it does about the entries that follow it.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use super::WriteLog;
use super::entry::{Id, Kind, read_entries};
use super::poller::Poller;
use super::strict::{Strict, another_lease};
use crate::base::clock::millis;
use crate::base::process::{AtExit, PerProcess, call_at_exit, lock, random};
use crate::base::sys;
use crate::base::wait::Deadline;
use crate::parts::change_log::Change;
use crate::parts::trust::Moment;
use crate::resp::command::Effect;
use crate::resp::scripts;
use crate::{Command, Error, ErrorKind, Message, Reply, Result};

pub(super) const POLL_INTERVAL: Duration = Duration::from_secs(1);

/// A log that brought this many entries is read again sooner, before it can be trimmed past us.
const BUSY_ENTRIES: usize = 512;
const BUSY_INTERVAL: Duration = Duration::from_millis(100);

/// Allows for the clocks of a cluster's nodes being a little apart.
const CLOCK_SLACK: Duration = Duration::from_millis(250);

const RENEWALS_PER_LEASE: u32 = 4;

/// A member that has read nothing for this long gives its lease back.
const IDLE_AFTER: Duration = Duration::from_secs(10);

/// The memory that a reader keeps in step with the log.
pub(crate) trait Follower: Send + Sync {
    fn apply(&self, change: Change);

    /// Writes may have been missed.
    fn gap(&self);

    /// How many reads memory has answered.
    fn hits(&self) -> u64;
}

/// Reads the log until it is dropped.
pub(crate) struct LogReader {
    pub(crate) log: Arc<WriteLog>,
    pub(crate) strict: Option<Strict>,
    follower: Arc<dyn Follower>,
    reading: PerProcess<Reading>,
}

/// A reader's state in one process.
pub(super) struct Reading {
    pub(super) log: Arc<WriteLog>,
    strict: Option<Strict>,
    follower: Arc<dyn Follower>,
    poller: Arc<Poller>,
    /// Held from before a fetch is sent until its entries are applied.
    place: Mutex<Place>,
    due: Mutex<Deadline>,
    is_polled: AtomicBool,
    /// In a strict cache, the id under which this handle is a member, or zero.
    member: AtomicU64,
    /// Whether the store has been read since the last fetch.
    has_read: AtomicBool,
}

struct Place {
    /// The last entry that was applied, and for a member, the generation of the members' table.
    position: Option<(Id, Vec<u8>)>,
    /// Whether memory may hold anything from before the next position.
    stage: Stage,
    last_use: (u64, Instant),
    next_renewal: Deadline,
    has_warned: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Empty,
    Running,
    Closed,
}

impl LogReader {
    pub(crate) fn new(
        log: Arc<WriteLog>,
        strict: Option<Strict>,
        follower: Arc<dyn Follower>,
    ) -> Self {
        Self { log, strict, follower, reading: PerProcess::new() }
    }

    pub(super) fn reading(&self) -> Arc<Reading> {
        self.reading.get_or_init(|| {
            // A forked child must not rely on its parent's lease.
            self.strict.iter().for_each(|strict| strict.trust.revoke());
            let (stage, last_use) = (Stage::Empty, (0, Instant::now()));
            let now = Deadline::after(Duration::ZERO);
            Reading {
                log: self.log.clone(),
                strict: self.strict.clone(),
                follower: self.follower.clone(),
                poller: Poller::of(&self.log.client),
                place: Mutex::new(Place {
                    position: None,
                    stage,
                    last_use,
                    next_renewal: now,
                    has_warned: false,
                }),
                due: Mutex::new(now),
                is_polled: false.into(),
                member: 0.into(),
                has_read: false.into(),
            }
        })
    }

    /// Starts reading in this process, unless it has. Memory must be empty then. If the server
    /// `may_answer`, this takes a position before it returns, and fails if the server refuses that.
    pub(crate) fn start(&self, may_answer: impl FnOnce() -> bool) -> Result<()> {
        let reading = self.reading();
        if reading.is_polled.swap(true, SeqCst) {
            return Ok(());
        }
        let opened = match &self.strict {
            _ if !may_answer() => Ok(()),
            Some(strict) => strict.open(&self.log),
            None => reading.fetch_now(),
        };
        lock(&reading.place).stage = Stage::Running;
        if self.strict.is_some() {
            call_at_exit(&reading);
        }
        reading.poller.add(&reading).inspect_err(|_| reading.is_polled.store(false, SeqCst))?;
        reading.poller.wake();
        opened.or_else(|error| if error.is_outage() { Ok(()) } else { Err(error) })
    }

    /// Has the log read at once.
    pub(crate) fn hurry(&self) {
        self.reading().hurry();
    }

    /// For a message that has been applied. A strict writer is now waiting for our acknowledgement.
    pub(crate) fn note_message(&self, message: &Message) {
        self.log.with_unheard(|unheard| unheard.hear((message.receipt(), message.target().into())));
        if self.strict.is_some() {
            self.hurry();
        }
    }

    /// Notes a read of a strict cache, and says whether it should [`join`](Self::join) first.
    pub(crate) fn note_read(&self) -> bool {
        self.strict.is_some() && {
            let reading = self.reading();
            reading.has_read.store(true, SeqCst);
            reading.member() == 0 && lock(&reading.due).has_passed()
        }
    }

    pub(crate) fn join(&self) -> Result<()> {
        let reading = self.reading();
        reading.fetch_now().inspect(|()| reading.poller.wake())
    }
}

impl Drop for LogReader {
    fn drop(&mut self) {
        let reading = self.reading();
        reading.close();
        let poller = reading.poller.clone();
        drop((reading, std::mem::take(&mut self.reading)));
        poller.wake();
    }
}

impl AtExit for Reading {
    fn at_exit(&self) {
        self.close();
    }
}

impl Reading {
    pub(super) fn member(&self) -> u64 {
        self.member.load(SeqCst)
    }

    /// A strict handle that is no member reads no log.
    fn is_active(&self) -> bool {
        self.strict.is_none() || self.member() != 0
    }

    /// A little early will do, so that the caches of a client fall into step.
    pub(super) fn is_due(&self) -> bool {
        let slack = if self.strict.is_none() { BUSY_INTERVAL / 2 } else { Duration::ZERO };
        self.is_active() && lock(&self.due).remaining() <= slack
    }

    pub(super) fn next_due(&self) -> Deadline {
        if self.is_active() { *lock(&self.due) } else { Deadline::after(POLL_INTERVAL) }
    }

    fn hurry(&self) {
        if self.is_active() {
            self.bring_forward(Duration::ZERO);
            self.poller.wake();
        }
    }

    fn bring_forward(&self, delay: Duration) {
        let mut due = lock(&self.due);
        *due = Deadline::after(delay).min(*due);
    }

    /// Does nothing if another thread has taken a position meanwhile.
    fn fetch_now(&self) -> Result<()> {
        let place = Some(lock(&self.place)).filter(|place| place.position.is_none());
        let Some(fetch) = place.and_then(|place| self.fetch_from(place)) else { return Ok(()) };
        let command = fetch.command();
        let reply = self.log.client.as_executor().run(&command).and_then(|it| command.accepted(it));
        let acknowledgement = fetch.end(reply)?;
        // If this is lost, the next renewal acknowledges as well.
        self.log.client.as_executor().run_all(acknowledgement.as_slice()).ok();
        Ok(())
    }

    pub(super) fn begin_fetch(&self) -> Option<Fetch<'_>> {
        let mut place = lock(&self.place);
        if self.strict.is_some() {
            let hits = self.follower.hits();
            if self.has_read.swap(false, SeqCst) || hits != place.last_use.0 {
                place.last_use = (hits, Instant::now());
            } else if place.last_use.1.elapsed() > IDLE_AFTER {
                self.leave(&mut place);
            }
        }
        self.is_active().then(|| self.fetch_from(place))?
    }

    fn fetch_from<'a>(&'a self, mut place: MutexGuard<'a, Place>) -> Option<Fetch<'a>> {
        // A fetch that was brought forward, as for each strict write, is cheaper without a renewal.
        let is_due = place.position.is_none() || place.next_renewal.has_passed();
        let renews = self.strict.as_ref().filter(|_| is_due);
        if let Some(strict) = renews {
            place.next_renewal =
                Deadline::after(POLL_INTERVAL.min(strict.lease / RENEWALS_PER_LEASE));
        }
        // Before the fetch, so that a message which comes during it brings the next one forward.
        *lock(&self.due) =
            if self.strict.is_some() { place.next_renewal } else { Deadline::after(POLL_INTERVAL) };
        self.log.with_unheard(|unheard| unheard.begin_fetch());
        // Each joining takes a new id, which a late command of an earlier one cannot touch.
        let member = if place.position.is_some() { self.member() } else { random() | 1 };
        (place.stage != Stage::Closed).then(|| Fetch {
            reading: self,
            place,
            member,
            renews,
            asked: Moment::now(),
        })
    }

    /// Trust ends before the lease is given back, since writers stop waiting at once.
    fn leave(&self, place: &mut Place) {
        let Some(strict) = &self.strict else { return };
        strict.trust.revoke();
        let member = self.member.swap(0, SeqCst);
        *lock(&self.due) = Deadline::after(Duration::ZERO);
        if place.position.take().is_some() {
            strict.give_back(&self.log, member);
        }
    }

    fn close(&self) {
        if self.strict.is_some() {
            let mut place = lock(&self.place);
            place.stage = Stage::Closed;
            self.leave(&mut place);
        }
    }
}

/// One reading of the log.
pub(super) struct Fetch<'a> {
    reading: &'a Reading,
    place: MutexGuard<'a, Place>,
    member: u64,
    /// The lease that it also renews, if any.
    renews: Option<&'a Strict>,
    asked: Moment,
}

impl<'a> Fetch<'a> {
    pub(super) fn command(&self) -> Command<'a> {
        let (log, position) = (&*self.reading.log, self.place.position.clone());
        let (id, generation) =
            position.map(|(id, generation)| (id.to_string(), generation)).unwrap_or_default();
        let command = match self.renews {
            Some(strict) => strict
                .script(scripts::RENEW, log, self.member)
                .push(id.into_bytes())
                .push(generation),
            None => {
                Command::eval(scripts::FETCH, &[&log.stream, &log.scratch]).push(id.into_bytes())
            }
        };
        // It is safe to send again.
        command.with_effect(Effect::Reads)
    }

    /// Applies the reply, and gives the acknowledgement that a strict writer is waiting for, if any.
    pub(super) fn end(mut self, reply: Result<Reply>) -> Result<Option<Command<'a>>> {
        let (reading, _no_fork) = (self.reading, sys::hold_off_forks());
        let applied = reply.and_then(|reply| self.apply(&reply));
        for change in reading.log.with_unheard(|unheard| unheard.take_overdue()) {
            reading.follower.apply(change);
        }
        if applied.is_err() {
            self.place.next_renewal = Deadline::after(Duration::ZERO);
        }
        match (&applied, self.renews) {
            (Ok(_), Some(strict)) => strict.trust.extend(self.asked, strict.lease),
            (Err(error), _)
                if !error.is_outage() && !std::mem::replace(&mut self.place.has_warned, true) =>
            {
                log::warn!("cannot read the write log {:?}: {error}", reading.log.stream);
            }
            _ => {}
        }
        applied
    }

    fn apply(&mut self, reply: &Reply) -> Result<Option<Command<'a>>> {
        let (reading, follower) = (self.reading, &self.reading.follower);
        let known = self.place.position.clone();
        let (generation, entries) = match (self.renews, reply.items()) {
            (None, _) => (known.as_ref().map_or(&[][..], |it| &it.1), read_entries(reply)),
            (Some(strict), Some([Reply::Integer(lease)]))
                if *lease as u64 != millis(strict.lease) =>
            {
                return Err(another_lease(&reading.log, *lease));
            }
            (Some(_), Some([_, Reply::Bulk(generation), entries])) => {
                (&generation[..], read_entries(entries))
            }
            _ => (&[][..], None),
        };
        let entries = entries
            .ok_or_else(|| Error::new(ErrorKind::Protocol, "the write log has the wrong form"))?;
        let (oldest, newest) = (entries[0].0, entries[entries.len() - 1].0);
        self.place.position = Some((newest, generation.to_vec()));
        let must_acknowledge = match &known {
            Some((id, known)) if (*id, &known[..]) == (oldest, generation) => {
                self.go_on(&entries[1..])
            }
            _ => {
                match known {
                    Some(_) => follower.gap(),
                    None if self.place.stage == Stage::Running => follower.apply(Change::All),
                    None => {}
                }
                self.start_over(&entries, newest);
                true
            }
        };
        if entries.len() > BUSY_ENTRIES {
            reading.bring_forward(BUSY_INTERVAL);
        }
        let Some(strict) = &reading.strict else { return Ok(None) };
        reading.member.store(self.member, SeqCst);
        Ok(must_acknowledge.then(|| {
            let command = strict.script(scripts::ACKNOWLEDGE, &reading.log, self.member);
            let position = newest.to_string().into_bytes();
            command.push(position).push(generation.to_vec()).with_effect(Effect::Reads)
        }))
    }

    /// Says whether a writer may be waiting to hear that these have been applied.
    fn go_on(&self, entries: &[(Id, Kind)]) -> bool {
        let (Reading { log, follower, strict, .. }, mut is_awaited) = (self.reading, false);
        log.with_unheard(|unheard| {
            for (id, kind) in entries {
                if let Kind::Intent(intent) = kind {
                    unheard.expect((id.receipt(), intent.change), landing(intent.time_to_land));
                }
            }
        });
        for (_, kind) in entries {
            match kind {
                Kind::Completion(done) if strict.is_some() && done.member != self.member => {
                    follower.apply(done.change);
                    is_awaited = true;
                }
                Kind::Unknown => follower.gap(),
                _ => {}
            }
        }
        is_awaited
    }

    /// Memory is empty, so all that matters of `entries` is the writes that may yet land.
    fn start_over(&self, entries: &[(Id, Kind)], newest: Id) {
        let intents = entries.iter().filter_map(|(id, kind)| match kind {
            Kind::Intent(intent) => Some((
                intent.writer,
                (id.deadline(intent.time_to_land), (id.receipt(), intent.change)),
            )),
            _ => None,
        });
        let latest_of_each_writer: HashMap<_, _> = intents.collect();
        let log = &self.reading.log;
        log.with_unheard(|unheard| {
            let earlier_ones_land_by = entries[0].0.deadline(log.time_to_land());
            if entries.len() >= scripts::FIRST_ENTRIES && earlier_ones_land_by > newest.0 {
                unheard.expect_unknown(landing(Duration::from_millis(
                    earlier_ones_land_by - newest.0,
                )));
            }
            for (deadline, write) in
                latest_of_each_writer.into_values().filter(|it| it.0 > newest.0)
            {
                unheard.expect(write, landing(Duration::from_millis(deadline - newest.0)));
            }
        });
    }
}

/// By when a write has landed, or never will.
fn landing(time_left: Duration) -> Deadline {
    Deadline::after(time_left.saturating_add(CLOCK_SLACK))
}
