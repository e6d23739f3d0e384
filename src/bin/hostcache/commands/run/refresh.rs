//! `--stale`: a second `hostcache` process, which runs the command with nobody waiting for it.
//!
//! Each caller that replays stale output starts one. The first to get the key's lease runs the
//! command, and the others exit. The old output stays fresh in the cache meanwhile, so no caller
//! waits, and an invalidation revokes the lease as it does for any load.

use std::io;
use std::process::{Command, ExitCode, Stdio};
use std::str::FromStr;
use std::time::SystemTime;

use hostcache::__admin::streams::detach;
use serde::{Deserialize, Serialize};

use super::capture::{self, Ran};
use super::digest::Digest;
use super::held::Holding;
use super::input::{self, Input};
use super::key::{Key, Streams};
use super::launch::Launch;
use super::obstacle::Obstacle;
use super::spool::Spool;
use super::storage::Storage;
use super::{Request, settle};
use crate::failure::{Done, Failure};
use crate::location::Location;
use crate::output::Format;
use crate::recording::Ending;
use crate::stream::Stream;

/// What the second process cannot inherit or find out for itself.
#[derive(Clone, Serialize, Deserialize)]
pub struct Order {
    streams: Streams,
    terminals: Vec<Stream>,
    /// Of the caller's key.
    key_digest: String,
    /// When the run that the caller replayed had ended.
    replayed: SystemTime,
}

impl FromStr for Order {
    type Err = serde_json::Error;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        serde_json::from_str(text)
    }
}

fn digest_of(key: &Key) -> String {
    let mut digest = Digest::default();
    digest.add("key", key.text());
    digest.finish()
}

pub fn start(key: &Key, launch: &Launch<'_>, replayed: Ending) -> Done {
    let order = Order {
        streams: key.streams.clone(),
        terminals: launch.terminals.clone(),
        key_digest: digest_of(key),
        replayed: replayed.ended_at,
    };
    let spawned = spawn(&order).map_err(|cause| Failure::CannotRun("hostcache".into(), cause));
    match (spawned?.stdin, &launch.taken_input) {
        (Some(mut pipe), Some(taken)) => input::feed(&mut pipe, taken),
        _ => Ok(()),
    }
}

fn spawn(order: &Order) -> io::Result<std::process::Child> {
    let stdin = match order.streams.input {
        Input::Terminal | Input::Null => Stdio::null(),
        Input::ExhaustedPipe => io::pipe()?.0.into(),
        Input::Digest(_) => Stdio::piped(),
    };
    let mut command = Command::new(std::env::current_exe()?);
    command.arg("--refresh").arg(serde_json::to_string(order)?).args(std::env::args_os().skip(1));
    detach(&mut command)?;
    command.stdin(stdin).stdout(Stdio::null()).stderr(Stdio::null()).spawn()
}

/// The work of the second process.
pub fn carry_out(
    location: &Location,
    request: &Request,
    order: &Order,
) -> Result<ExitCode, Failure> {
    match refresh(location, request, order) {
        // The next caller meets the same obstacle, and can say so.
        Ok(()) | Err(Obstacle::Uncacheable(_)) => Ok(ExitCode::SUCCESS),
        Err(Obstacle::Fatal(failure)) => Err(failure),
    }
}

fn refresh(location: &Location, request: &Request, order: &Order) -> Result<(), Obstacle> {
    let (mut launch, mut streams) =
        (Launch::new(&request.command, Format::Text), order.streams.clone());
    (launch.outputs, launch.terminals) = (streams.outputs, order.terminals.clone());
    if let Input::Digest(_) = streams.input {
        streams.input = Input::read(launch.taken_input.insert(Spool::default()))?;
    }
    // It differs if a file has changed since, or the caller was killed as it passed its input on.
    let key = request.dependencies.key_with(streams, &launch)?;
    if digest_of(&key) != order.key_digest {
        return Ok(());
    }
    let is_refreshed = |ending: Ending| ending.ended_at != order.replayed && request.caches(ending);
    let Some(draft) = Storage::open(location, request)?.try_claim(&key.text(), &is_refreshed)?
    else {
        return Ok(());
    };
    if let Ran { ending, draft: Some(draft), .. } =
        capture::run(launch, Some(draft), Holding::Nothing)?
    {
        settle(request, draft, &key, ending);
    }
    Ok(())
}
