//! Finds the primary among listed servers that form no cluster.

use super::shared::Shared;
use super::survey::SHARE_OF_TIMEOUT;
use super::topology::{Finding, Layout, Topology};
use super::url::Endpoint;
use crate::base::log;
use crate::base::wait::Deadline;
use crate::resp::info::Info;
use crate::resp::refusal::is_lasting_refusal;
use crate::resp::slot::SLOTS;
use crate::resp::{Command, Reply};
use crate::{Error, ErrorKind, Result};

/// A server that says it is a primary.
struct Primary<'a> {
    endpoint: &'a Endpoint,
    run_id: Option<String>,
    /// A cluster that denies `CLUSTER SLOTS` is taken for a list until it redirects a command.
    is_in_cluster: bool,
}

impl Primary<'_> {
    /// A URL may give one server under two names.
    fn is_rival_of(&self, other: &Self) -> bool {
        let is_same = self.endpoint == other.endpoint
            || (self.run_id.is_some() && self.run_id == other.run_id);
        !(is_same || self.is_in_cluster && other.is_in_cluster)
    }
}

impl Shared {
    /// Asks every server, because writes may have gone to either of two that claim the role.
    pub(super) fn ask_roles(&self, topology: &Topology, deadline: Deadline) -> Result<Finding> {
        let role = Command::query("ROLE");
        let (mut primaries, mut untold) = (Vec::new(), None);
        for (place, seed) in self.seeds.iter().enumerate() {
            let left = deadline.remaining() / (self.seeds.len() - place) as u32;
            let share = Deadline::after(left.min(self.dialer.timeout / SHARE_OF_TIMEOUT));
            match topology.node(seed)?.exchange(&self.dialer, &[&role], share).as_deref() {
                Ok([reply]) if reply.is_primary_role() => primaries.push(seed),
                Ok([Reply::Error(text)]) if is_lasting_refusal(text) => {
                    untold = untold.or(Some(seed));
                }
                Ok(_) => {}
                Err(error) => {
                    log::debug!("cannot learn a server's role: {error}");
                    topology.suspect(seed);
                }
            }
        }
        if let [first, others @ ..] = &primaries[..]
            && !others.is_empty()
        {
            let first = self.identify(topology, first, deadline);
            let mut others = others.iter().map(|other| self.identify(topology, other, deadline));
            if let Some(second) = others.find(|other| other.is_rival_of(&first)) {
                return Ok(Finding::Dispute(dispute(first.endpoint, second.endpoint)));
            }
        }
        // One that will not say is tried, and refuses writes if it is a replica.
        let primary = primaries.first().copied().or(untold).ok_or_else(|| {
            Error::new(ErrorKind::Unavailable, "none of the URL's servers answers as a primary")
        })?;
        let replicas = self.seeds.iter().filter(|other| *other != primary).cloned().collect();
        Ok(Finding::Layout(Layout { primaries: vec![(primary.clone(), 0..SLOTS)], replicas }))
    }

    /// `HELLO` tells the mode, because no access list can deny it.
    fn identify<'a>(
        &self,
        topology: &Topology,
        endpoint: &'a Endpoint,
        deadline: Deadline,
    ) -> Primary<'a> {
        let (hello, info) =
            (Command::query("HELLO").arg("2"), Command::query("INFO").arg("server"));
        let replies = topology
            .node(endpoint)
            .and_then(|node| node.exchange(&self.dialer, &[&hello, &info], deadline))
            .unwrap_or_default();
        let greeting = replies.first().and_then(Reply::items).unwrap_or_default();
        let is_in_cluster = greeting.iter().any(|word| word.text() == Some("cluster"));
        let run_id = replies.get(1).and_then(|it| Some(Info::new(it).field("run_id")?.to_owned()));
        Primary { endpoint, run_id, is_in_cluster }
    }
}

fn dispute(first: &Endpoint, second: &Endpoint) -> Error {
    let message = format!(
        "{first} and {second} both say that they are the primary; make one a replica of the other"
    );
    Error::new(ErrorKind::Unavailable, message)
}
