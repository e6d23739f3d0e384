//! A strict cache's table of members, as writers and tools read it.

use std::time::Duration;

use super::WriteLog;
use super::entry::{Id, Kind, read_entries, text};
use crate::parts::claimant::Claimant;
use crate::resp::scripts;
use crate::{Command, Error, ErrorKind, Reply, Result};

/// A handle to a strict cache that holds a lease on its memory.
#[derive(Clone, Debug)]
pub struct Member {
    /// Its process.
    pub claimant: Claimant,
    /// `None` once the lease has ended, after which no writer waits for it.
    pub lease_left: Option<Duration>,
    /// How many of the latest writes it has yet to acknowledge.
    pub writes_behind: usize,
}

/// A member's field and value in the table.
pub(super) struct Row<'a> {
    pub(super) member: u64,
    claimant: &'a str,
    /// By the server's clock, in milliseconds.
    pub(super) lease_end: u64,
    /// The last entry that it has acknowledged.
    pub(super) position: Id,
}

/// Reads the reply to `HGETALL`, and skips the header.
pub(super) fn rows(table: &[Reply]) -> impl Iterator<Item = Row<'_>> {
    table.chunks_exact(2).filter_map(|row| {
        let (member, claimant) = text(&row[0])?.strip_prefix('m')?.split_once(' ')?;
        let (lease_end, position) = text(&row[1])?.split_once(' ')?;
        Some(Row {
            member: u64::from_str_radix(member, 16).ok()?,
            claimant,
            lease_end: lease_end.parse().ok()?,
            position: Id::parse(position)?,
        })
    })
}

impl WriteLog {
    /// The lease that the cache's members use, if it is strict.
    pub(crate) fn strict_lease(&self) -> Result<Option<Duration>> {
        if !self.has_key(&self.members)? {
            return Ok(None);
        }
        let reply = self.ask(Command::new("HMGET").key(&self.members).arg("lease"))?;
        let lease = reply.items().and_then(|fields| text(fields.first()?)?.parse().ok());
        Ok(lease.map(Duration::from_millis))
    }

    pub(crate) fn members(&self) -> Result<Vec<Member>> {
        let reply =
            self.ask(Command::eval(scripts::LIST_MEMBERS, &[&self.stream, &self.members]))?;
        let Some([Reply::Integer(now), Reply::Array(table), entries]) = reply.items() else {
            return Err(Error::new(ErrorKind::Protocol, "the table of members has the wrong form"));
        };
        let entries = read_entries(entries).unwrap_or_default();
        let describe = |Row { member, claimant, lease_end, position }| {
            let is_awaited = |entry: &&(Id, Kind)| {
                entry.0 > position
                    && matches!(entry.1, Kind::Completion(done) if done.member != member)
            };
            let left = lease_end.checked_sub(*now as u64);
            Some(Member {
                claimant: Claimant::read(claimant)?,
                lease_left: left.map(Duration::from_millis),
                writes_behind: entries.iter().filter(is_awaited).count(),
            })
        };
        Ok(rows(table).filter_map(describe).collect())
    }
}
