//! The options of `run`.

use std::ffi::OsString;
use std::time::{Duration, SystemTime};

use bytesize::ByteSize;
use clap::Args;
use hostcache::__admin::check_tag_limits;

use super::key;
use crate::failure::{Done, Failure};
use crate::recording::Ending;
use crate::value::{duration, lifetime};

pub const DEFAULT_CACHE: &str = "commands";

/// The flags that bkt also has are named as they are there.
#[derive(Args)]
pub struct Request {
    /// How long the output is replayed, such as 30 (seconds), 10m or forever
    #[arg(long, aliases = ["time-to-live", "for"], default_value = "5m", value_parser = lifetime)]
    pub ttl: Duration,
    /// Replay output that is older than this at once, and refresh it in the background
    #[arg(long, value_name = "AGE", value_parser = duration)]
    stale: Option<Duration>,
    /// Run the command even if its output is cached
    #[arg(long)]
    pub force: bool,
    /// Also cache a run whose exit code is not 0
    #[arg(long, conflicts_with = "stale_if_error")]
    cache_failures: bool,
    /// Cache only a run whose exit code is 0, as is the default
    #[arg(long, conflicts_with = "cache_failures")]
    discard_failures: bool,
    /// If the command fails within this long after its output expired, replay that output
    #[arg(long, value_name = "WINDOW", value_parser = lifetime)]
    pub stale_if_error: Option<Duration>,
    /// A tag for remove-tag. It may be given several times
    #[arg(long = "tag", value_name = "TAG")]
    pub tags: Vec<String>,
    /// The cache to keep the output in
    #[arg(long, value_name = "CACHE", default_value = DEFAULT_CACHE)]
    pub scope: String,
    /// Set the cache's disk limit, such as 20GiB. It stays for later runs, and is 1GiB at first
    #[arg(long, value_name = "SIZE")]
    pub max_disk_bytes: Option<ByteSize>,
    /// How long to wait for the same command in another process, before running it too. Default: for ever
    #[arg(long, value_parser = duration)]
    pub wait: Option<Duration>,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    pub command: Vec<OsString>,
    #[command(flatten)]
    pub dependencies: key::Dependencies,
}

impl Request {
    pub fn check(&self) -> Done {
        if self.stale.is_some_and(|stale| stale >= self.ttl) {
            return Err(Failure::Usage("--stale must be shorter than --ttl, whose default is 5m"));
        }
        Ok(check_tag_limits(&self.tags)?)
    }

    pub fn caches(&self, ending: Ending) -> bool {
        ending.exit_code == 0 || self.cache_failures
    }

    /// Another caller may have stored a run with a longer lifetime, or with `--cache-failures`.
    pub fn accepts(&self, ending: Ending, now: SystemTime) -> bool {
        ending.age(now) < self.ttl && self.caches(ending)
    }

    pub fn is_stale(&self, ending: Ending, now: SystemTime) -> bool {
        self.stale.is_some_and(|stale| ending.age(now) >= stale)
    }

    pub fn accepts_as_fallback(&self, ending: Ending, now: SystemTime) -> bool {
        let is_within = |window| ending.age(now) < self.ttl.saturating_add(window);
        ending.exit_code == 0 && self.stale_if_error.is_some_and(is_within)
    }
}
