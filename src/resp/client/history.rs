//! Learns each primary's history, by which a cache notices a failover or a restart.
//!
//! The question goes out with a connection's first commands, and with later ones once a second, so
//! it takes no round trip. The answer is noted before their replies are given out.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use xxhash_rust::xxh3::xxh3_64;

use crate::Result;
use crate::base::node::NodeId;
use crate::base::process::{PerProcess, spawn};
use crate::parts::history::{History, HistoryWatcher};
use crate::resp::info::Info;
use crate::resp::refusal::is_lasting_refusal;
use crate::resp::{Command, Reply};

pub(super) const ASK_INTERVAL: Duration = Duration::from_secs(1);

/// A server that has not answered for this long is no longer in use.
const FORGET_AFTER: Duration = Duration::from_secs(60);

/// What a server said, and when it was asked.
#[derive(Clone, Copy)]
pub(super) struct Sighting {
    history: Option<History>,
    asked: Instant,
    source: Source,
}

/// Where in `INFO` a server has its identity.
#[derive(Clone, Copy, PartialEq)]
enum Source {
    Replication,
    Elsewhere,
    Nowhere,
}

#[derive(Default)]
pub(super) struct Histories {
    /// Only a cache needs them.
    is_wanted: AtomicBool,
    is_cluster: AtomicBool,
    state: PerProcess<Mutex<State>>,
}

#[derive(Default)]
struct State {
    latest: HashMap<NodeId, Sighting>,
    /// What a connection was told before this does not count.
    doubted_at: Option<Instant>,
    /// `None` while no thread calls them.
    watchers: Option<Vec<Weak<dyn Fn() + Send + Sync>>>,
}

/// An `INFO` on its way.
pub(super) struct Question {
    pub(super) command: Command<'static>,
    asked: Instant,
}

impl Histories {
    pub(super) fn want(&self) {
        self.is_wanted.store(true, SeqCst);
    }

    pub(super) fn is_cluster(&self) -> bool {
        self.is_cluster.load(SeqCst)
    }

    /// Has every connection ask with its next commands.
    pub(super) fn doubt(&self) {
        self.state.with(|state| state.doubted_at = Some(Instant::now()));
    }

    pub(super) fn all(&self) -> Vec<History> {
        self.state.with(|state| state.latest.values().filter_map(|it| it.history).collect())
    }

    pub(super) fn of(&self, node: NodeId) -> Option<History> {
        self.state.with(|state| state.latest.get(&node)?.history)
    }

    /// Whether `node` has not been asked within `time`, and may have an identity.
    pub(super) fn is_older(&self, node: NodeId, time: Duration) -> bool {
        let is_older = |it: &Sighting| it.source != Source::Nowhere && it.asked.elapsed() >= time;
        self.state.with(|state| state.latest.get(&node).is_none_or(is_older))
    }

    /// What to send ahead of `commands` on a connection to `node`, which was last `told` that. With
    /// no commands, the question is all that the caller wants.
    pub(super) fn question(
        &self,
        node: NodeId,
        told: Option<Sighting>,
        commands: &[&Command<'_>],
    ) -> Option<Question> {
        let still_holds = |told: Sighting| {
            told.source == Source::Nowhere
                || told.asked.elapsed() < ASK_INTERVAL
                    && self.state.with(|state| {
                        state.doubted_at < Some(told.asked)
                            && state.latest.get(&node).and_then(|it| it.history) == told.history
                    })
        };
        // Commands without keys also go to replicas, whose histories do not matter.
        let is_due = commands.is_empty()
            || self.is_wanted.load(SeqCst)
                && commands.iter().any(|command| command.first_key().is_some())
                && !told.is_some_and(still_holds);
        is_due.then(|| {
            let command = match told.map(|told| told.source) {
                Some(Source::Replication) => Command::query("INFO").arg("replication"),
                _ => Command::query("INFO"),
            };
            Question { command, asked: Instant::now() }
        })
    }

    /// Gives what the connection has now been told, or `None` if it must ask again.
    pub(super) fn note(
        &self,
        node: NodeId,
        question: &Question,
        reply: &Reply,
    ) -> Option<Sighting> {
        if matches!(reply, Reply::Error(text) if !is_lasting_refusal(text)) {
            return None;
        }
        let info = Info::new(reply);
        let field = |name| info.field(name);
        self.is_cluster.fetch_or(field("cluster_enabled") == Some("1"), SeqCst);
        // A cluster's replica serves no keys.
        if self.is_cluster() && field("role") == Some("slave") {
            return None;
        }
        let (source, parts) = match (field("master_replid"), field("run_id")) {
            // A replica that is cut off has its primary's id, but perhaps not its writes.
            (Some(id), _) => (
                Source::Replication,
                [Some(id), field("master_link_status").filter(|it| *it != "up")],
            ),
            (None, Some(id)) => (Source::Elsewhere, [Some(id), field("replication_epoch")]),
            (None, None) => (Source::Nowhere, [None; 2]),
        };
        let identity = parts.into_iter().flatten().collect::<Vec<_>>().join(" ");
        let history = (source != Source::Nowhere).then(|| xxh3_64(identity.as_bytes()) as History);
        let sighting = Sighting { history, asked: question.asked, source };
        self.state.with(|state| {
            state.latest.retain(|_, it| it.asked.elapsed() < FORGET_AFTER);
            let latest = state.latest.entry(node).or_insert(sighting);
            // A late reply from before a restart must not hide it.
            if latest.asked < sighting.asked {
                *latest = sighting;
            }
        });
        Some(sighting)
    }

    /// Once a second, for as long as any watcher lives, one thread runs `ask` and then the watchers.
    pub(super) fn watch(
        self: &Arc<Self>,
        watcher: &HistoryWatcher,
        ask: impl Fn() + Send + 'static,
    ) -> Result<()> {
        let (histories, watcher) = (self.clone(), Arc::downgrade(watcher));
        let run = move || {
            std::thread::sleep(ASK_INTERVAL);
            while let Some(watchers) = histories.state.with(State::live_watchers) {
                ask();
                watchers.iter().filter_map(Weak::upgrade).for_each(|watcher| watcher());
                std::thread::sleep(ASK_INTERVAL);
            }
        };
        self.state.with(|state| {
            if state.watchers.is_none() {
                spawn("history", run)?;
            }
            let watchers = state.watchers.get_or_insert_default();
            if !watchers.iter().any(|known| known.ptr_eq(&watcher)) {
                watchers.push(watcher);
            }
            Ok(())
        })
    }
}

impl State {
    fn live_watchers(&mut self) -> Option<Vec<Weak<dyn Fn() + Send + Sync>>> {
        self.watchers.as_mut()?.retain(|watcher| watcher.strong_count() > 0);
        self.watchers.take_if(|watchers| watchers.is_empty());
        self.watchers.clone()
    }
}
