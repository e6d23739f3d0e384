//! Leases on memory, by which a write reaches every host before it returns.
//!
//! The server has a table of members, each with the end of its lease and its position in the log.
//!
//! 1. A member renews its lease and fetches the log in one script. It applies all of that, and
//!    only then trusts its memory, for a little less than the lease.
//! 2. A writer makes its change, and then logs its completion and notes the leases' last end.
//! 3. It returns once each member has acknowledged that entry, or its lease has ended. A renewal
//!    after the completion needs no wait, because of step 1.
//!
//! So a member that is frozen, killed or cut off holds writers up for one lease, once.

use std::sync::Arc;
use std::time::Duration;

use super::entry::Completion;
use super::{LogReader, WriteLog};
use crate::base::clock::millis;
use crate::base::process::random;
use crate::base::wait::{Backoff, Deadline};
use crate::parts::change_log::Change;
use crate::parts::claimant::Claimant;
use crate::parts::trust::Trust;
use crate::resp::command::Effect;
use crate::resp::scripts;
use crate::{Command, Error, ErrorKind, Reply, Result};

/// Under this, the margins for clocks would leave a member no time to trust its memory.
pub(crate) const MIN_LEASE: Duration = Duration::from_millis(200);
pub(crate) const MAX_LEASE: Duration = Duration::from_secs(60);

const ACKNOWLEDGEMENT_PAUSES: Backoff =
    Backoff::new(Duration::from_micros(100), Duration::from_millis(20));

/// A writer gives up after this many leases, which only a table that keeps being lost can take.
const MOST_LEASES: u32 = 4;

#[derive(Clone)]
pub(crate) struct Strict {
    pub(crate) lease: Duration,
    pub(crate) trust: Arc<Trust>,
}

pub(super) fn another_lease(log: &WriteLog, lease: i64) -> Error {
    Error::config(format!(
        "its other processes use a strict lease of {lease} ms; to change that, stop them and delete the key {:?}",
        log.members
    ))
}

fn member_field(member: u64) -> Vec<u8> {
    format!("m{member:x} {}", Claimant::text()).into_bytes()
}

impl Strict {
    pub(super) fn script<'a>(
        &self,
        script: &'a str,
        log: &'a WriteLog,
        member: u64,
    ) -> Command<'a> {
        let command = Command::eval(script, &[&log.stream, &log.scratch, &log.members]);
        command.number(millis(self.lease)).number(random()).push(member_field(member))
    }

    /// Checks that the server can keep the promise, and that its members have this lease.
    pub(super) fn open(&self, log: &WriteLog) -> Result<()> {
        let open = self.script(scripts::OPEN_STRICT, log, 0).with_effect(Effect::Reads);
        match open.accepted(log.client.as_executor().run(&open)?) {
            Ok(Reply::Integer(lease)) if lease as u64 == millis(self.lease) => Ok(()),
            Ok(Reply::Integer(lease)) => Err(another_lease(log, lease)),
            Ok(_) => Err(open.unexpected()),
            Err(error) => {
                Err(error.not_applied().at("a strict cache needs TIME, INFO and hashes in scripts"))
            }
        }
    }

    pub(super) fn give_back(&self, log: &WriteLog, member: u64) {
        let leave = Command::new("HDEL").key(&log.members).push(member_field(member));
        if let Err(error) = log.client.as_executor().run_for_flag(&leave) {
            log::warn!("cannot give back a strict lease, so writers wait for it to end: {error}");
        }
    }
}

impl LogReader {
    /// Steps 2 and 3 around `publish`, whose message wakes the members. A default cache only
    /// publishes.
    pub(crate) fn spread(
        &self,
        changes: impl Iterator<Item = Change>,
        publish: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let Some(strict) = &self.strict else { return publish() };
        // This handle has applied the write itself, and is not waited for.
        let (log, member) = (&*self.log, self.reading().member());
        let run = |command: &Command<'_>| command.accepted(log.client.as_executor().run(command)?);
        let texts = changes.map(|change| Completion { change, member }.encode().into_bytes());
        let complete = texts.fold(strict.script(scripts::COMPLETE, log, member), Command::push);
        let completed = run(&complete)?;
        let Some(
            [Reply::Bulk(id), Reply::Bulk(generation), Reply::Integer(last), Reply::Integer(left)],
        ) = completed.items()
        else {
            return Err(complete.unexpected());
        };
        publish()?;

        let (mut left, mut pauses) = (*left, ACKNOWLEDGEMENT_PAUSES);
        let patience = Deadline::after(
            Duration::from_millis(left.max(0) as u64).clamp(strict.lease, MAX_LEASE) * MOST_LEASES,
        );
        while left > 0 {
            // Before asking, since this thread may be paused while the members acknowledge.
            let is_last_try = patience.has_passed();
            std::thread::sleep(pauses.pause().min(Duration::from_millis(left as u64)));
            let ask = strict.script(scripts::AWAIT_MEMBERS, log, member).arg(id).arg(generation);
            let ask = ask.number(*last as u64).with_effect(Effect::Reads);
            let Reply::Integer(now_left) = run(&ask)? else { return Err(ask.unexpected()) };
            left = now_left;
            if is_last_try && left > 0 {
                let message = "the server keeps losing the table of members";
                return Err(Error::new(ErrorKind::Timeout, message));
            }
        }
        Ok(())
    }
}
