//! Sends each command to the server that has its key, and follows redirects.
//!
//! A command is sent again only if the server answered that it did not run it, or if it must
//! follow one that was.

use std::sync::Arc;

use super::connection::Dialer;
use super::pool::Pool;
use super::topology::Topology;
use super::url::Endpoint;
use crate::resp::command::Effect;
use crate::resp::slot::SLOTS;
use crate::resp::{Command, Reply};
use crate::wait::Deadline;
use crate::{Error, ErrorKind, Result};

const MAX_REDIRECTS: usize = 5;

/// One call's commands on their way.
pub(super) struct Dispatch<'a> {
    pub(super) topology: &'a Topology,
    pub(super) dialer: &'a Dialer,
    pub(super) commands: &'a [Command<'a>],
    pub(super) deadline: Deadline,
}

impl Dispatch<'_> {
    pub(super) fn run(&self) -> Result<Vec<Reply>> {
        let mut replies = vec![None; self.commands.len()];
        let mut has_written = false;
        self.rounds(&mut replies, &mut has_written)
            .map_err(|error| if has_written { error.uncertain() } else { error })?;
        Ok(replies.into_iter().flatten().collect())
    }

    fn rounds(&self, replies: &mut [Option<Reply>], has_written: &mut bool) -> Result<()> {
        for _ in 0..=MAX_REDIRECTS {
            for (node, places) in self.plan(replies) {
                let commands: Vec<_> = places.iter().map(|place| &self.commands[*place]).collect();
                for (place, reply) in
                    places.into_iter().zip(node.exchange(self.dialer, &commands, self.deadline)?)
                {
                    if let Some((slot, owner)) = moved(&reply, &node.endpoint) {
                        self.topology.assign(slot, self.topology.node(&owner)?);
                        continue;
                    }
                    let effect = self.commands[place].effect;
                    *has_written |= effect != Effect::Reads && !matches!(reply, Reply::Error(_));
                    if effect != Effect::WritesAfterPrevious
                        || place == 0
                        || replies[place - 1].is_some()
                    {
                        replies[place] = Some(reply);
                    }
                }
            }
            if replies.iter().all(Option::is_some) {
                return Ok(());
            }
        }
        Err(Error::new(
            ErrorKind::Unavailable,
            format!("the servers sent more than {MAX_REDIRECTS} MOVED redirects in a row"),
        ))
    }

    /// Groups the unanswered commands by server, keeping their order.
    fn plan(&self, replies: &[Option<Reply>]) -> Vec<(Arc<Pool>, Vec<usize>)> {
        let mut groups: Vec<(Arc<Pool>, Vec<usize>)> = Vec::new();
        for place in (0..replies.len()).filter(|place| replies[*place].is_none()) {
            let node = self.topology.owner_of(self.commands[place].first_key());
            match groups.iter_mut().find(|(known, _)| Arc::ptr_eq(known, &node)) {
                Some((_, places)) => places.push(place),
                None => groups.push((node, vec![place])),
            }
        }
        groups
    }
}

/// Reads `MOVED slot host:port`.
fn moved(reply: &Reply, sender: &Endpoint) -> Option<(usize, Endpoint)> {
    let Reply::Error(text) = reply else { return None };
    let (slot, address) = text.strip_prefix("MOVED ")?.split_once(' ')?;
    let (host, port) = address.rsplit_once(':')?;
    Some((slot.parse().ok().filter(|slot| *slot < SLOTS)?, sender.peer(host, port.parse().ok()?)?))
}
