//! The command line's grammar. A command with options of its own declares them in its file.

use clap::{Parser, Subcommand};

use crate::commands::{directories, lock, run, set, space, stats};
use crate::location::Location;

const EXIT_CODES: &str = "\
Exit codes:
  0   done
  1   get: there is no such entry
  2   the command line is wrong, or does not fit the cache
  3   there is no such directory or cache
  4   the directory, the server or the output failed
  75  lock: another process held the lock
  126 lock, run: the command could not be run
  127 lock, run: the command was not found
Otherwise lock exits as its command does, or with 128 plus the signal that ended it.
run ends exactly as its command does.";

/// Shows, changes and explains the caches in a directory or on a server, and caches commands.
#[derive(Parser)]
#[command(name = "hostcache", version, after_help = EXIT_CODES)]
pub struct Arguments {
    #[command(flatten)]
    pub location: Location,
    /// Print JSON: one document, or while watching, one a line
    #[arg(long, global = true)]
    pub json: bool,
    /// Given by run to the process that it starts for --stale
    #[arg(long, hide = true)]
    pub refresh: Option<run::refresh::Order>,
    #[command(subcommand)]
    pub task: Task,
}

#[derive(Subcommand)]
pub enum Task {
    /// List the caches, or a cache's keys with their size, expiry and tags
    Ls { cache: Option<String> },
    /// Show the entries, disk, hits and loads of one cache, or of each
    Stats(stats::Request),
    /// Say whether a key is fresh, why not, and who is loading it
    Why { cache: String, key: String },
    /// Print a value as JSON, a command's output as text, or a blob, even if it has expired
    Get {
        cache: String,
        key: String,
        /// Write the encoded bytes as they are
        #[arg(long)]
        raw: bool,
    },
    /// Store a value
    Set(set::Request),
    /// Remove keys
    Remove {
        cache: String,
        #[arg(required = true)]
        keys: Vec<String>,
    },
    /// Expire keys, and keep their values as fallbacks
    Expire {
        cache: String,
        #[arg(required = true)]
        keys: Vec<String>,
    },
    /// Remove the entries that have any of these tags
    RemoveTag {
        cache: String,
        #[arg(required = true)]
        tags: Vec<String>,
    },
    /// Remove every entry
    Clear {
        /// With no place given, the default is the cache of run
        cache: Option<String>,
        /// Clear every cache in the directory or on the server
        #[arg(long, conflicts_with = "cache")]
        all: bool,
    },
    /// List your own directories, which --user names, with the disk that each takes
    Dirs,
    /// Show or set the limit on the values of all the caches in a directory together
    Limit {
        /// Such as 5GiB, or none
        size: Option<directories::Limit>,
    },
    /// Free the room of expired and invalidated entries
    Gc(space::Request),
    /// Delete a cache whole
    Drop { cache: String },
    /// Print each write to a cache as it happens
    Watch { cache: String },
    /// Run a command while holding the lock that FileLocker or RespLocker takes
    Lock(lock::Request),
    /// Run a command, or replay its output and exit code if they are cached
    #[command(after_help = run::NOTES)]
    Run(run::Request),
    /// Report on the directory, the server, and the members of strict caches
    Doctor {
        /// Look at this cache's members only, which spares the server a scan
        cache: Option<String>,
    },
    /// Print a script that makes a shell complete this program's commands
    Completions { shell: clap_complete::Shell },
}
