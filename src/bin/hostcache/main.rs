//! The operator's command line.

mod arguments;
mod commands;
mod failure;
mod output;
mod place;
mod value;

use std::io;
use std::process::ExitCode;

use arguments::{Arguments, Task};
use clap::parser::ValueSource;
use clap::{CommandFactory, FromArgMatches};
use commands::invalidate::invalidate;
use commands::{doctor, entries, lock, run, set, space, stats, watch, why};
use failure::{Done, Failure};
use hostcache::Cache;
use output::{Format, Output, printable};

fn main() -> ExitCode {
    output::log_warnings();
    match dispatch(parse_arguments()) {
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

fn parse_arguments() -> Arguments {
    let matches = Arguments::command().get_matches();
    let mut arguments = Arguments::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    if let Task::Run(_) = arguments.task {
        // A variable that was set for other commands must not share this one's output.
        if matches.value_source("server") == Some(ValueSource::EnvVariable) {
            arguments.place.forget_server();
        }
        arguments.place.default_to_user(run::DEFAULT_DIRECTORY);
    }
    arguments
}

fn dispatch(Arguments { place, json, task }: Arguments) -> Result<ExitCode, Failure> {
    let (place, format) = (&place, if json { Format::Json } else { Format::Text });
    // Before the output is locked, since other threads pass on what the command writes.
    if let Task::Run(request) = &task {
        return run::run(place, request, format);
    }
    let mut output = Output::new(format);
    let (out, inspector) = (&mut output, || place.inspector());
    match &task {
        Task::Ls { cache: None } => entries::list(&inspector()?, out),
        Task::Ls { cache: Some(cache) } => entries::list_entries(&inspector()?, cache, out),
        Task::Stats(request) => stats::show(&place.admin()?, request, out),
        Task::Why { cache, key } => why::explain(&place.admin()?, cache, key, out),
        Task::Get { cache, key, raw: true } => entries::get_raw(&inspector()?, cache, key, out),
        Task::Get { cache, key, raw: false } => entries::get(&inspector()?, cache, key, out),
        Task::Set(request) => set::store(place, request, out),
        Task::Remove { cache, keys } => {
            invalidate(place, cache, "remove", keys, Cache::remove, out)
        }
        Task::Expire { cache, keys } => {
            invalidate(place, cache, "expire", keys, Cache::expire, out)
        }
        Task::RemoveTag { cache, tags } => {
            invalidate(place, cache, "remove-tag", tags, Cache::remove_by_tag, out)
        }
        Task::Clear { cache } => {
            invalidate(place, cache, "clear", std::slice::from_ref(cache), |it, _| it.clear(), out)
        }
        Task::Gc(request) => space::collect_garbage(&place.admin()?, request, out),
        Task::Drop { cache } => space::drop_cache(place, cache, out),
        Task::Watch { cache } => watch::watch(place, cache, out),
        Task::Doctor { cache } => doctor::examine(place, cache.as_deref(), out),
        Task::Completions { shell } => print_completions(*shell, out),
        Task::Lock(request) => return lock::run(place, request),
        Task::Run(_) => Ok(()),
    }?;
    output.finish()?;
    Ok(ExitCode::SUCCESS)
}

fn print_completions(shell: clap_complete::Shell, out: &mut Output) -> Done {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Arguments::command(), "hostcache", &mut script);
    let script = String::from_utf8_lossy(&script);
    let json = serde_json::json!({ "shell": shell.to_string(), "script": script });
    Ok(out.print(script.trim_end(), &json)?)
}
