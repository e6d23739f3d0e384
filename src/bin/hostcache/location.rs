//! The options that say where a cache is.

use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use hostcache::__admin::Admin;
use hostcache::{
    Access, Cache, CacheBuilder, Client, Directory, Inspector, RawBytes, RespBackplane,
};

use crate::failure::Failure;
use crate::value::duration;

#[derive(Args)]
#[command(
    next_help_heading = "Where (a directory, a server, or both, as the cache was built; most commands default to --user hostcache)"
)]
pub struct Location {
    /// The path given to Directory::open
    #[arg(short, long, global = true, value_name = "PATH", alias = "cache-dir")]
    dir: Option<PathBuf>,
    /// The name given to Directory::user, which the variable HOSTCACHE_HOME moves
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
    /// The strict lease that the cache was built with, such as 1s. Needed only if the server has lost its data
    #[arg(long, global = true, value_name = "LEASE", value_parser = duration)]
    strict: Option<Duration>,
    /// No place was given, so it is that of `run`.
    #[arg(skip)]
    pub is_default: bool,
}

pub const NO_LOCATION: Failure =
    Failure::Usage("say where to look, with --dir, --user, --machine or --server");

impl Location {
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
        // That place cannot be mistyped, and before the first `run` it is simply empty.
        if self.is_default {
            return self.created_directory();
        }
        Ok(self.path()?.map(|(path, _)| Directory::open_existing(path)).transpose()?)
    }

    pub fn created_directory(&self) -> Result<Option<Directory>, Failure> {
        let open = |(path, access)| match Directory::open_existing(&path) {
            Err(error) if error.kind() == hostcache::ErrorKind::NotFound => {
                self.user.as_deref().map_or_else(|| Directory::open(path, access), Directory::user)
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
            (None, None) => return Err(NO_LOCATION),
        };
        Ok(self.strict.into_iter().fold(inspector, Inspector::strict))
    }

    pub fn admin(&self) -> Result<Admin, Failure> {
        self.inspector().map(Admin)
    }

    /// For a cache that may not exist yet, whose directory is created if need be.
    pub fn builder(&self, cache: &str) -> Result<CacheBuilder<Vec<u8>>, Failure> {
        let directory = self.created_directory()?;
        match self.admin()?.builder(cache) {
            Err(error) if error.kind() == hostcache::ErrorKind::NotFound => {
                let builder = Cache::with_codec(cache, RawBytes);
                let builder = directory.iter().fold(builder, CacheBuilder::directory);
                let builder = self.client()?.iter().fold(builder, CacheBuilder::server);
                Ok(self.strict.into_iter().fold(builder, CacheBuilder::strict))
            }
            known => Ok(known?),
        }
    }

    pub fn is_users_directory(&self) -> bool {
        self.user.is_some()
    }

    pub fn forget_server(&mut self) {
        self.server = None;
    }

    /// Makes this the user's directory called `name`, unless some place was given.
    pub fn default_to_user(&mut self, name: &str) {
        if let Self { dir: None, user: None, machine: None, server: None, .. } = self {
            (self.user, self.is_default) = (Some(name.to_owned()), true);
        }
    }
}
