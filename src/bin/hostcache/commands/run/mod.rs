//! `run`: a command's output and exit code as a cached value.

mod capture;
mod descriptors;
mod digest;
mod draft;
mod environment;
mod files;
mod held;
mod input;
mod key;
mod launch;
mod obstacle;
pub mod refresh;
mod request;
mod signals;
mod spool;
mod storage;

use std::io::{self, Write};
use std::process::ExitCode;
use std::time::SystemTime;

use capture::Ran;
use draft::Draft;
use held::{Held, Holding};
use hostcache::__admin::is_caching_disabled;
use key::Key;
pub use key::is_key_of_command;
use launch::Launch;
use obstacle::Obstacle;
pub use request::{DEFAULT_CACHE, Request};
use serde_json::json;
use storage::{Found, Storage};

use crate::failure::{Done, Failure};
use crate::location::Location;
use crate::output::{Format, Output, printable, tell, time};
use crate::recording::{self, Ending, Recording};
use crate::stream::Stream;

/// The name that is given to `Directory::user` if no place is.
pub const DEFAULT_DIRECTORY: &str = "hostcache";

pub const NOTES: &str = "\
Without --stdin, a run is cached only if standard input is a terminal, /dev/null, closed or a pipe
that has ended. It is never cached if an argument names a descriptor, as <(..) does.
HOSTCACHE_DISABLE=1 runs every command uncached.";

#[derive(Clone, Copy, PartialEq)]
enum Freshness {
    Fresh,
    Stale,
}

pub fn run(location: &Location, request: &Request, format: Format) -> Result<ExitCode, Failure> {
    request.check()?;
    let mut launch = Launch::new(&request.command, format);
    let found = match find(location, request, &mut launch) {
        Ok(found) => found,
        Err(Obstacle::Fatal(failure)) => return Err(failure),
        Err(Obstacle::Uncacheable(reason)) => {
            tell(format_args!("running uncached: {}", printable(&reason)));
            None
        }
    };
    let shown = match found {
        Some((Found::Recording(recording), key)) => {
            let is_stale = request.is_stale(recording.ending, SystemTime::now());
            if is_stale && let Err(failure) = refresh::start(&key, &launch, recording.ending) {
                tell(format_args!("the output is not refreshed: {failure}"));
            }
            replay(recording, if is_stale { Freshness::Stale } else { Freshness::Fresh }, format)
        }
        Some((Found::Miss(draft), key)) => {
            run_and_show(request, launch, Some((draft, key)), format)
        }
        None => {
            if format == Format::Text {
                launch.replace_this_process()?;
            }
            run_and_show(request, launch, None, format)
        }
    };
    shown.inspect_err(|failure| {
        if matches!(failure, Failure::Output(error) if error.kind() == io::ErrorKind::BrokenPipe) {
            signals::die_of_closed_pipe();
        }
    })
}

/// `None` if caching is disabled.
fn find(
    location: &Location,
    request: &Request,
    launch: &mut Launch<'_>,
) -> Result<Option<(Found, Key)>, Obstacle> {
    // `--force` is an invalidation too, and those work while caching is disabled.
    if is_caching_disabled() && !request.force {
        return Ok(None);
    }
    let key = request.dependencies.key_for(launch)?;
    let storage = Storage::open(location, request)?;
    if request.force {
        key.with_any_redirection().iter().try_for_each(|key| storage.expire(key))?;
    }
    if is_caching_disabled() {
        return Ok(None);
    }
    let arrived = SystemTime::now();
    let found = storage.look_up(&key.text(), &|ending| request.accepts(ending, arrived))?;
    Ok(Some((found, key)))
}

fn run_and_show(
    request: &Request,
    launch: Launch<'_>,
    miss: Option<(Draft, Key)>,
    format: Format,
) -> Result<ExitCode, Failure> {
    let (mut draft, key) = miss.unzip();
    let may_fall_back = request.stale_if_error.is_some();
    let holding = match format {
        Format::Json => Holding::Everything,
        // Half of a failed run's output must not come before the stale output.
        Format::Text if may_fall_back && draft.as_mut().is_some_and(Draft::has_previous) => {
            Holding::Stdout
        }
        Format::Text => Holding::Nothing,
    };
    let Ran { ending, held, draft, status, shown } = capture::run(launch, draft, holding)?;
    let fallback = draft.zip(key).and_then(|(draft, key)| settle(request, draft, &key, ending));
    if let Some(stale) = fallback.filter(|_| held.holding != Holding::Nothing) {
        let (code, at) = (ending.exit_code, time(stale.ending.ended_at));
        tell(format_args!(
            "the command failed with exit code {code}, so this is its output of {at}"
        ));
        return replay(stale, Freshness::Stale, format);
    }
    if format == Format::Json {
        return print_held(&held, ending);
    }
    held.replay(Stream::Stdout, &mut |bytes| Ok(Stream::Stdout.write(bytes)?))?;
    // A command that failed has had its say on the closed pipe. One that did not may not have noticed.
    if status.success() {
        shown?;
    }
    signals::end_as(status)
}

/// Stores a run, or if it has failed, returns the output that may stand in.
fn settle(request: &Request, draft: Draft, key: &Key, ending: Ending) -> Option<Recording> {
    if !request.caches(ending) {
        return draft.fail(|stale| request.accepts_as_fallback(stale, ending.ended_at));
    }
    match key.changed_file() {
        Some(path) => draft::tell_not_cached(format_args!("{path:?} changed meanwhile")),
        None => draft.commit(ending),
    }
    None
}

fn replay(
    mut recording: Recording,
    freshness: Freshness,
    format: Format,
) -> Result<ExitCode, Failure> {
    match format {
        Format::Text => recording.replay(|stream, bytes| Ok(stream.write(bytes)?))?,
        Format::Json => {
            let is_stale = freshness == Freshness::Stale;
            let fields = json!({ "cached": true, "stale": is_stale, "truncated": false });
            print_json(|mut out| recording.write_json(&mut out, fields))?;
        }
    }
    exit_with(recording.ending)
}

fn print_held(held: &Held, ending: Ending) -> Result<ExitCode, Failure> {
    let is_truncated = held.truncated_because.is_some();
    let fields = json!({ "cached": false, "stale": false, "truncated": is_truncated });
    print_json(|mut out| {
        recording::write_json(&mut out, ending, fields, |stream, visit| held.replay(stream, visit))
    })?;
    match &held.truncated_because {
        Some(reason) => Err(Failure::Truncated(reason.clone())),
        None => exit_with(ending),
    }
}

fn print_json(write: impl FnOnce(&mut dyn Write) -> Done) -> Done {
    let mut out = Output::new(Format::Json);
    write(out.raw())?;
    writeln!(out.raw())?;
    Ok(out.finish()?)
}

/// Windows has exit codes that `ExitCode` cannot hold.
fn exit_with(ending: Ending) -> ! {
    std::process::exit(ending.exit_code)
}
