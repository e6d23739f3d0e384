//! The operator's command line.

mod arguments;
mod caches;
mod doctor;
mod lock;
mod output;
mod value;

use std::io;
use std::process::ExitCode;

use arguments::{Arguments, Task};
use clap::Parser;
use hostcache::{Cache, ErrorKind};
use output::{Output, printable};

/// Why a command did not do its job.
#[derive(Debug, thiserror::Error)]
enum Failure {
    #[error("there is no entry for that key")]
    NoEntry,
    #[error("{0}")]
    Usage(&'static str),
    #[error("the value is not MessagePack; use --raw")]
    NotMessagePack,
    #[error("another process holds the lock")]
    LockBusy,
    #[error("cannot run {0:?}: {1}")]
    CannotRun(std::ffi::OsString, io::Error),
    #[error(transparent)]
    Cache(#[from] hostcache::Error),
    #[error("cannot write the output: {0}")]
    Output(#[from] io::Error),
}

impl Failure {
    /// As listed in `--help`.
    fn exit_code(&self) -> u8 {
        match self {
            Self::NoEntry => 1,
            Self::Usage(_) | Self::NotMessagePack => 2,
            Self::Cache(error) => match error.kind() {
                ErrorKind::Config | ErrorKind::InvalidInput => 2,
                ErrorKind::NotFound => 3,
                _ => 4,
            },
            Self::Output(_) => 4,
            Self::LockBusy => 75,
            Self::CannotRun(_, error) if error.kind() == io::ErrorKind::NotFound => 127,
            Self::CannotRun(..) => 126,
        }
    }
}

fn main() -> ExitCode {
    output::log_warnings();
    match run(&Arguments::parse()) {
        Ok(code) => code,
        // The reader has all that it wants, as with `| head`.
        Err(Failure::Output(error)) if error.kind() == io::ErrorKind::BrokenPipe => {
            ExitCode::SUCCESS
        }
        Err(failure) => {
            output::tell(printable(&failure.to_string()));
            failure.exit_code().into()
        }
    }
}

fn run(Arguments { place, json, task }: &Arguments) -> Result<ExitCode, Failure> {
    let mut output = if *json { Output::json() } else { Output::text() };
    let out = &mut output;
    let inspector = || place.inspector();
    match task {
        Task::Ls { cache: None } => caches::list(&inspector()?, out),
        Task::Ls { cache: Some(cache) } => caches::list_entries(&inspector()?, cache, out),
        Task::Stats { cache } => caches::stats(&inspector()?, cache.as_deref(), out),
        Task::Get { cache, key, raw: true } => caches::get_raw(&inspector()?, cache, key, out),
        Task::Get { cache, key, raw: false } => caches::get(&inspector()?, cache, key, out),
        Task::Remove { cache, keys } => {
            caches::invalidate(place, cache, "remove", keys, Cache::remove, out)
        }
        Task::Expire { cache, keys } => {
            caches::invalidate(place, cache, "expire", keys, Cache::expire, out)
        }
        Task::RemoveTag { cache, tags } => {
            caches::invalidate(place, cache, "remove-tag", tags, Cache::remove_by_tag, out)
        }
        Task::Clear { cache } => caches::invalidate(
            place,
            cache,
            "clear",
            std::slice::from_ref(cache),
            |cache, _| cache.clear(),
            out,
        ),
        Task::Watch { cache } => caches::watch(place, cache, out),
        Task::Doctor => doctor::examine(place, out),
        Task::Lock(request) => return lock::run(place, request),
    }?;
    output.finish()?;
    Ok(ExitCode::SUCCESS)
}
