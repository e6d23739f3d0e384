//! The operator's command line.

mod arguments;
mod chunks;
mod commands;
mod failure;
mod location;
mod output;
mod recording;
mod stream;
mod value;

use std::io;
use std::process::ExitCode;

use arguments::{Arguments, Task};
use clap::parser::ValueSource;
use clap::{CommandFactory, FromArgMatches};
use commands::invalidate::{Action, clear, clear_all, invalidate};
use commands::{directories, doctor, entries, get, lock, run, set, space, stats, watch, why};
use failure::{Done, Failure};
use hostcache::__admin::abridged;
use output::{Format, Output, printable};

fn main() -> ExitCode {
    #[cfg(unix)]
    survive_file_size_limit();
    output::log_warnings();
    let arguments = parse_arguments();
    let is_default_place = arguments.location.is_default;
    match dispatch(arguments) {
        Ok(code) => code,
        // The reader has all that it wants, as with `| head`.
        Err(Failure::Output(error)) if error.kind() == io::ErrorKind::BrokenPipe => {
            ExitCode::SUCCESS
        }
        Err(failure) => {
            let is_lost = is_default_place && failure.exit_code() == 3;
            let hint = if is_lost { format!("; {}", location::NO_LOCATION) } else { String::new() };
            output::tell(printable(&format!("{failure}{hint}")));
            failure.exit_code().into()
        }
    }
}

/// Output that is redirected to a file then fails with an error at `ulimit -f`. The signal is caught
/// and not ignored, because a command that we start would inherit that.
#[cfg(unix)]
fn survive_file_size_limit() {
    use signal_hook::consts::SIGXFSZ;
    if !hostcache::__admin::is_signal_ignored(SIGXFSZ) {
        signal_hook::flag::register(SIGXFSZ, std::sync::Arc::default()).ok();
    }
}

fn parse_arguments() -> Arguments {
    let matches = Arguments::command().try_get_matches().unwrap_or_else(|error| refuse(&error));
    let mut arguments =
        Arguments::from_arg_matches(&matches).unwrap_or_else(|error| refuse(&error));
    if let Task::Run(_) = arguments.task {
        // A variable that was set for other commands must not share this one's output.
        if matches.value_source("server") == Some(ValueSource::EnvVariable) {
            arguments.location.forget_server();
        }
    }
    // A lock or a value in the wrong place would go unnoticed.
    if !matches!(arguments.task, Task::Lock(_) | Task::Set(_) | Task::Doctor { .. }) {
        arguments.location.default_to_user(run::DEFAULT_DIRECTORY);
    }
    arguments
}

/// The parser's messages repeat the argument, however long it is.
fn refuse(error: &clap::Error) -> ! {
    let message = error.to_string();
    let is_help = error.kind() == clap::error::ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand;
    if !error.use_stderr() || is_help || abridged(&message) == message {
        error.exit();
    }
    output::tell(message.trim_end());
    std::process::exit(error.exit_code())
}

fn dispatch(Arguments { location, json, refresh, task }: Arguments) -> Result<ExitCode, Failure> {
    let (location, format) = (&location, if json { Format::Json } else { Format::Text });
    // Before the output is locked, since other threads pass on what the command writes.
    if let Task::Run(request) = &task {
        return match refresh {
            Some(order) => run::refresh::carry_out(location, request, &order),
            None => run::run(location, request, format),
        };
    }
    let mut output = Output::new(format);
    let (out, inspector) = (&mut output, || location.inspector());
    match &task {
        Task::Ls { cache: None } => entries::list(&inspector()?, out),
        Task::Ls { cache: Some(cache) } => entries::list_entries(&inspector()?, cache, out),
        Task::Stats(request) => stats::show(&location.admin()?, request, out),
        Task::Why { cache, key } => why::explain(&location.admin()?, cache, key, out),
        Task::Get { cache, key, raw: true } => get::raw(&location.admin()?, cache, key, out),
        Task::Get { cache, key, raw: false } => get::show(&location.admin()?, cache, key, out),
        Task::Set(request) => set::store(location, request, out),
        Task::Remove { cache, keys } => invalidate(location, (Action::Remove, cache), keys, out),
        Task::Expire { cache, keys } => invalidate(location, (Action::Expire, cache), keys, out),
        Task::RemoveTag { cache, tags } => {
            invalidate(location, (Action::RemoveTag, cache), tags, out)
        }
        Task::Clear { all: true, .. } => clear_all(location, out),
        Task::Clear { cache, .. } => clear(location, cache.as_deref(), out),
        Task::Dirs => directories::list(out),
        Task::Limit { size } => directories::limit(&location.admin()?, size.as_ref(), out),
        Task::Gc(request) => space::collect_garbage(&location.admin()?, request, out),
        Task::Drop { cache } => space::drop_cache(location, cache, out),
        Task::Watch { cache } => watch::watch(location, cache, out),
        Task::Doctor { cache } => doctor::examine(location, cache.as_deref(), out),
        Task::Completions { shell } => print_completions(*shell, out),
        Task::Lock(request) => return lock::run(location, request),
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
