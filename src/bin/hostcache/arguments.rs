//! The command line's grammar.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Parser, Subcommand};
use hostcache::{Access, Cache, Client, Directory, Inspector, RawBytes, RespBackplane};

use crate::Failure;

const EXIT_CODES: &str = "\
Exit codes:
  0   done
  1   get: there is no such entry
  2   the command line is wrong, or does not fit the cache
  3   there is no such directory or cache
  4   the directory, the server or the output failed
  75  lock: another process held the lock
  126 lock: the command could not be run
  127 lock: the command was not found
Otherwise lock exits as its command does, or with 128 plus the signal that ended it.";

/// Shows and invalidates the caches in a directory or on a server.
#[derive(Parser)]
#[command(name = "hostcache", version, after_help = EXIT_CODES)]
pub struct Arguments {
    #[command(flatten)]
    pub place: Place,
    /// Print JSON: one document, or for watch, one a line
    #[arg(long, global = true)]
    pub json: bool,
    #[command(subcommand)]
    pub task: Task,
}

#[derive(Args)]
#[command(next_help_heading = "Where (a directory, a server, or both, as the cache was built)")]
pub struct Place {
    /// The path given to Directory::open
    #[arg(short, long, global = true, value_name = "PATH")]
    dir: Option<PathBuf>,
    /// The name given to Directory::user
    #[arg(long, global = true, value_name = "NAME")]
    user: Option<String>,
    /// The name given to Directory::machine
    #[arg(long, global = true, value_name = "NAME")]
    machine: Option<String>,
    /// The URL given to Client::connect. Other users can see a password in a command line
    #[arg(
        short,
        long,
        global = true,
        value_name = "URL",
        env = "HOSTCACHE_SERVER",
        hide_env_values = true
    )]
    server: Option<String>,
    /// The channel given to RespBackplane, if the cache has one of its own
    #[arg(long, global = true, value_name = "NAME")]
    channel: Option<String>,
    /// The key_prefix given to that RespBackplane
    #[arg(long, global = true, value_name = "PREFIX", requires = "channel")]
    key_prefix: Option<String>,
    /// The lease given to strict, such as 1s. Needed only if the server has lost its data
    #[arg(long, global = true, value_name = "LEASE", value_parser = duration)]
    strict: Option<Duration>,
}

#[derive(Subcommand)]
pub enum Task {
    /// List the caches, or a cache's keys with their size, expiry and tags
    Ls { cache: Option<String> },
    /// Count the entries and bytes of one cache, or of each
    Stats { cache: Option<String> },
    /// Print a value as JSON, even if it has expired
    Get {
        cache: String,
        key: String,
        /// Write the encoded bytes as they are
        #[arg(long)]
        raw: bool,
    },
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
    Clear { cache: String },
    /// Print each write to a cache as it happens
    Watch { cache: String },
    /// Run a command while holding the lock that FileLocker or RespLocker takes
    Lock(LockRequest),
    /// Report on the directory and the server
    Doctor,
}

#[derive(Args)]
pub struct LockRequest {
    /// The name given to acquire
    pub name: String,
    /// The name given to the locker
    #[arg(long, value_name = "NAME", default_value = "default")]
    pub locker: String,
    /// How long to wait, such as 0, 30 (seconds) or 5m. Default: for ever
    #[arg(long, value_parser = duration)]
    pub timeout: Option<Duration>,
    /// Create the directory if it is missing; one given with --dir is private
    #[arg(long)]
    pub create: bool,
    /// The program and its arguments
    #[arg(last = true, required = true)]
    pub command: Vec<OsString>,
}

fn duration(text: &str) -> Result<Duration, humantime::DurationError> {
    let seconds =
        text.trim().parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    seconds.map_or_else(|| humantime::parse_duration(text.trim()), Ok)
}

pub const NO_PLACE: Failure =
    Failure::Usage("say where to look, with --dir, --user, --machine or --server");

impl Place {
    /// The directory's path, and the access that it would be created with.
    fn path(&self) -> Result<Option<(PathBuf, Access)>, Failure> {
        Ok(Some(match (&self.dir, &self.user, &self.machine) {
            (None, None, None) => return Ok(None),
            (Some(path), None, None) if path.to_string_lossy().contains("://") => {
                return Err(Failure::Usage("--dir takes a path; give a URL to --server"));
            }
            (Some(path), None, None) => (path.clone(), Access::Owner),
            (None, Some(name), None) => (Directory::user_path(name)?, Access::Owner),
            (None, None, Some(name)) => (Directory::machine_path(name)?, Access::Everyone),
            _ => return Err(Failure::Usage("give only one of --dir, --user and --machine")),
        }))
    }

    pub fn directory(&self) -> Result<Option<Directory>, Failure> {
        Ok(self.path()?.map(|(path, _)| Directory::open_existing(path)).transpose()?)
    }

    pub fn created_directory(&self) -> Result<Option<Directory>, Failure> {
        let open = |(path, access)| match Directory::open_existing(&path) {
            Err(error) if error.kind() == hostcache::ErrorKind::NotFound => {
                Directory::open(path, access)
            }
            opened => opened,
        };
        Ok(self.path()?.map(open).transpose()?)
    }

    pub fn client(&self) -> Result<Option<Client>, Failure> {
        Ok(self.server.as_deref().filter(|url| !url.is_empty()).map(Client::connect).transpose()?)
    }

    /// With `--channel`, a cache with no store, whose invalidations only announce themselves there.
    pub fn announcer(&self, cache: &str) -> Result<Option<Cache<Vec<u8>>>, Failure> {
        let Some(channel) = &self.channel else { return Ok(None) };
        let client = self.client()?.ok_or(Failure::Usage("--channel needs --server"))?;
        let prefix = self.key_prefix.as_deref().unwrap_or_default();
        let backplane = RespBackplane::builder(&client, channel).key_prefix(prefix).build()?;
        Ok(Some(Cache::with_codec(cache, RawBytes).backplane(backplane).build()?))
    }

    pub fn inspector(&self) -> Result<Inspector, Failure> {
        let inspector = match (self.directory()?, self.client()?) {
            (Some(directory), client) => {
                client.iter().fold(Inspector::directory(&directory), Inspector::and_server)
            }
            (None, Some(client)) => Inspector::server(&client),
            (None, None) => return Err(NO_PLACE),
        };
        Ok(self.strict.into_iter().fold(inspector, Inspector::strict))
    }
}
