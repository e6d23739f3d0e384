//! `run`: a command's output and exit code as a cached value.

mod capture;
mod key;
mod recording;
mod signals;

use std::ffi::OsString;
use std::io;
use std::process::ExitCode;
use std::time::{Duration, SystemTime};

use capture::{Held, Ran};
use clap::Args;
use hostcache::__admin::check_tag_limits;
use hostcache::{Cache, ErrorKind, LoadGuard, Lookup, Options};
use recording::Recording;

use crate::failure::Failure;
use crate::output::{Format, Output, printable, tell, time};
use crate::place::Place;
use crate::value::{duration, lifetime};

/// The name that is given to `Directory::user` if no place is.
pub const DEFAULT_DIRECTORY: &str = "hostcache";

/// The flags that bkt also has are named as they are there.
#[derive(Args)]
pub struct Request {
    /// How long the output is replayed, such as 30 (seconds), 10m or forever
    #[arg(long, aliases = ["time-to-live", "for"], default_value = "5m", value_parser = lifetime)]
    ttl: Duration,
    #[command(flatten)]
    inputs: key::Inputs,
    /// Run the command even if its output is cached
    #[arg(long)]
    force: bool,
    /// Also cache a run whose exit code is not 0
    #[arg(long, conflicts_with = "stale_if_error")]
    cache_failures: bool,
    /// Cache only a run whose exit code is 0, as is the default
    #[arg(long, conflicts_with = "cache_failures")]
    discard_failures: bool,
    /// If the command fails within this long after its output expired, replay that output
    #[arg(long, value_name = "WINDOW", value_parser = lifetime)]
    stale_if_error: Option<Duration>,
    /// A tag for remove-tag. It may be given several times
    #[arg(long = "tag", value_name = "TAG")]
    tags: Vec<String>,
    /// The cache to keep the output in
    #[arg(long, value_name = "CACHE", default_value = "commands")]
    scope: String,
    /// How long to wait for the same command in another process, before running it too. Default: for ever
    #[arg(long, value_parser = duration)]
    wait: Option<Duration>,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

/// Where the output that is shown came from.
#[derive(Clone, Copy, PartialEq)]
enum Source {
    Command,
    Cache,
    Fallback,
}

enum Found {
    Recording(Recording),
    /// With the right to store the run, unless the cache is out of order.
    Nothing(Option<LoadGuard<Vec<u8>>>),
}

pub fn run(place: &Place, request: &Request, format: Format) -> Result<ExitCode, Failure> {
    check_tag_limits(&request.tags)?;
    let key = request.inputs.key_for(&request.command)?;
    let found = match open(place, request).and_then(|cache| look_up(&cache, &key, request)) {
        // A cache that is out of order must not keep the command from running.
        Err(Failure::Cache(error)) if error.kind() != ErrorKind::Config => {
            tell(format_args!("running uncached: {}", printable(&error.to_string())));
            Found::Nothing(None)
        }
        found => found?,
    };
    let shown = match found {
        Found::Recording(recording) => show(&recording, Source::Cache, format),
        Found::Nothing(guard) => run_and_store(request, guard, format),
    };
    shown.inspect_err(|failure| {
        if matches!(failure, Failure::Output(error) if error.kind() == io::ErrorKind::BrokenPipe) {
            signals::die_of_closed_pipe();
        }
    })
}

fn open(place: &Place, request: &Request) -> Result<Cache<Vec<u8>>, Failure> {
    let builder = place.builder(&request.scope)?.ttl(request.ttl).keep_previous(Duration::ZERO);
    let builder = builder.stale_if_error(request.stale_if_error.unwrap_or_default());
    let cache =
        builder.retry_after(Duration::ZERO).wait(request.wait.unwrap_or(Duration::MAX)).build()?;
    Ok(cache.with(request.tags.iter().fold(Options::new(), Options::tag)))
}

fn look_up(cache: &Cache<Vec<u8>>, key: &str, request: &Request) -> Result<Found, Failure> {
    let arrived = SystemTime::now();
    // Another caller may have stored it with a longer lifetime, or with --cache-failures.
    let is_usable = |recording: &Recording| {
        let age = arrived.duration_since(recording.ended_at).unwrap_or_default();
        age < request.ttl && (recording.exit_code == 0 || request.cache_failures)
    };
    if request.force {
        cache.expire(key)?;
    }
    loop {
        match cache.begin_load(key)? {
            Lookup::Miss(guard) => return Ok(Found::Nothing(Some(guard))),
            Lookup::Hit(bytes) => match Recording::decode(&bytes).filter(is_usable) {
                Some(recording) => return Ok(Found::Recording(recording)),
                // Every hit is fresh, since `retry_after` is zero. So this ends, or it was replaced.
                None => drop(cache.expire_if(key, |present| *present == bytes)?),
            },
        }
    }
}

fn run_and_store(
    request: &Request,
    mut guard: Option<LoadGuard<Vec<u8>>>,
    format: Format,
) -> Result<ExitCode, Failure> {
    let has_previous = guard.as_mut().is_some_and(|guard| guard.entry().previous().is_some());
    let held = match format {
        Format::Json => Held::Everything,
        // Half of a failed run's output must not come before the stale output.
        Format::Text if has_previous && request.stale_if_error.is_some() => Held::Stdout,
        Format::Text => Held::Nothing,
    };
    let Ran { recording, held, guard, status, shown } =
        capture::run(&request.command, guard, held)?;
    let guard = guard.filter(|_| status.code().is_some() && shown.is_ok());
    let mut fallback = None;
    if let Some(guard) = guard {
        if status.success() || request.cache_failures {
            guard.commit(recording.encode())?;
        } else {
            fallback = guard.fail().and_then(|stale| Recording::decode(&stale.into_value()));
        }
    }
    if let Some(stale) = fallback.filter(|stale| stale.exit_code == 0 && held != Held::Nothing) {
        let (code, at) = (recording.exit_code, time(stale.ended_at));
        tell(format_args!(
            "the command failed with exit code {code}, so this is its output of {at}"
        ));
        return show(&stale, Source::Fallback, format);
    }
    match held {
        Held::Everything => return show(&recording, Source::Command, format),
        Held::Stdout => recording.replay_stdout()?,
        Held::Nothing => {}
    }
    // A command that failed has had its say on the closed pipe. One that did not may not have noticed.
    if status.success() {
        shown?;
    }
    signals::end_as(status)
}

fn show(recording: &Recording, source: Source, format: Format) -> Result<ExitCode, Failure> {
    if format == Format::Text {
        recording.replay()?;
    } else {
        let mut json = recording.to_json();
        json["cached"] = (source != Source::Command).into();
        json["stale"] = (source == Source::Fallback).into();
        Output::new(format).print("", &json)?;
    }
    // Windows has exit codes that `ExitCode` cannot hold.
    std::process::exit(recording.exit_code)
}
