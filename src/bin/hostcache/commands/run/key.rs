//! The key that a command is cached under.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::io;
use std::path::{Path, PathBuf};

use clap::Args;
use clap::builder::{PathBufValueParser, TypedValueParser};
use serde::{Deserialize, Serialize};

use super::digest::Digest;
use super::environment::Variables;
use super::files::{self, Aspect, Named, Snapshot};
use super::input::Input;
use super::launch::{Launch, Outputs};
use super::obstacle::Obstacle;
use super::spool::Spool;
use crate::failure::Failure;

/// This much of the command is spelled out in the key, for `ls` to show.
const SHOWN_CHARACTERS: usize = 100;

/// 128 bits.
const DIGEST_DIGITS: usize = 32;

/// The variables that say who the user is.
const USER_VARIABLES: [&str; 5] = ["HOME", "LOGNAME", "USER", "USERNAME", "USERPROFILE"];

/// What the output depends on, besides the arguments.
#[derive(Args)]
#[command(next_help_heading = "Key (by default the arguments, working directory, user, program \
                               and environment)")]
pub struct Dependencies {
    /// Read all of standard input first, and key on it
    #[arg(long)]
    stdin: bool,
    /// Key on this file's contents. It may be given several times
    #[arg(long, value_parser = PathBufValueParser::new().try_map(files::parse_file))]
    file: Vec<Named>,
    /// Key on the modification time of this file or folder. It may be given several times
    #[arg(
        long,
        value_name = "FILE",
        value_parser = PathBufValueParser::new().try_map(files::parse_modtime),
        alias = "use-file-modtime"
    )]
    modtime: Vec<PathBuf>,
    /// Key on the working directory, as is the default
    #[arg(long, alias = "use-working-dir", conflicts_with = "any_cwd")]
    cwd: bool,
    /// Share the output between working directories
    #[arg(long)]
    any_cwd: bool,
    /// Share the output between the users of the cache
    #[arg(long)]
    any_user: bool,
    /// Share the output whichever file the program's name leads to, and however it changes
    #[arg(long)]
    any_program: bool,
    #[command(flatten)]
    variables: Variables,
}

/// The part of a key that only the caller can find out, because it depends on its descriptors.
#[derive(Clone, Serialize, Deserialize)]
pub struct Streams {
    pub input: Input,
    pub outputs: Outputs,
    /// The digest of each descriptor that `--file` names.
    descriptors: Vec<String>,
}

pub struct Key {
    shown: String,
    /// Of all but the streams.
    digest: Digest,
    pub streams: Streams,
    files: Vec<Snapshot>,
}

/// Whether `text` is spelled as the key of a command is.
pub fn is_key_of_command(text: &str) -> bool {
    text.rsplit_once(" #").is_some_and(|(_, digest)| {
        digest.len() == DIGEST_DIGITS && digest.bytes().all(|it| it.is_ascii_hexdigit())
    })
}

impl Key {
    pub fn text(&self) -> String {
        self.text_with(&self.streams.input, self.streams.outputs)
    }

    /// This key, and those of the same run with its streams redirected in other ways.
    pub fn with_any_redirection(&self) -> Vec<String> {
        let inputs = match &self.streams.input {
            read @ Input::Digest(_) => std::slice::from_ref(read),
            _ => &Input::UNREAD,
        };
        let texts = |input| [Outputs::Apart, Outputs::Merged].map(|it| self.text_with(input, it));
        inputs.iter().flat_map(texts).collect()
    }

    fn text_with(&self, input: &Input, outputs: Outputs) -> String {
        let mut digest = self.digest.clone();
        self.streams.descriptors.iter().for_each(|data| digest.add("data", data));
        digest.add("streams", format!("{input:?} {outputs:?}"));
        format!("{} #{}", self.shown, &digest.finish()[..DIGEST_DIGITS])
    }

    /// A file that is no longer as the key describes it.
    pub fn changed_file(&self) -> Option<&Path> {
        self.files.iter().find(|file| !file.is_current()).map(|file| &*file.path)
    }
}

impl Dependencies {
    /// Any input that this reads is left in `launch`, for the command.
    pub fn key_for(&self, launch: &mut Launch<'_>) -> Result<Key, Obstacle> {
        let input = if self.stdin || self.file.contains(&Named::StandardInput) {
            Input::read(launch.taken_input.insert(Spool::default()))?
        } else {
            Input::inspect()?
        };
        let streams = Streams { input, outputs: launch.outputs, descriptors: Vec::new() };
        let mut key = self.key_with(streams, launch)?;
        // This comes last, so that no descriptor is read for a run that then goes uncached.
        key.streams.descriptors = self.read_descriptors()?;
        Ok(key)
    }

    /// It reads no stream.
    pub fn key_with(&self, streams: Streams, launch: &Launch<'_>) -> Result<Key, Obstacle> {
        let mut digest = Digest::default();
        for argument in launch.words {
            streams.input.check_argument(argument)?;
            digest.add("argument", argument);
        }
        if !self.any_cwd {
            let unknown = |cause| format!("the working directory is unknown: {cause}");
            digest.add("cwd", working_directory().map_err(unknown).map_err(Obstacle::Uncacheable)?);
        }
        if !self.any_user {
            digest.add("user", user());
        }
        self.variables.add_to(&mut digest, if self.any_user { &USER_VARIABLES } else { &[] })?;
        let files = self.add_files(&mut digest, launch)?;

        let line = launch.words.join(OsStr::new(" "));
        let shown = line.to_string_lossy().chars().take(SHOWN_CHARACTERS).collect();
        Ok(Key { shown, digest, streams, files })
    }

    fn read_descriptors(&self) -> Result<Vec<String>, Failure> {
        let read = |file: &Named| match file {
            Named::Descriptor(path) => {
                Some(files::contents(path).map_err(|cause| files::cannot_read(path, cause)))
            }
            Named::File(_) | Named::StandardInput => None,
        };
        BTreeSet::from_iter(&self.file).into_iter().filter_map(read).collect()
    }

    fn add_files(
        &self,
        digest: &mut Digest,
        launch: &Launch<'_>,
    ) -> Result<Vec<Snapshot>, Obstacle> {
        let mut snapshots = Vec::new();
        if !self.any_program {
            snapshots.push(Snapshot::take(launch.program()?, Aspect::Program)?);
        }
        for path in BTreeSet::from_iter(&self.modtime) {
            snapshots.push(Snapshot::take(path, Aspect::ModificationTime)?);
        }
        for file in BTreeSet::from_iter(&self.file) {
            if let Named::File(path) = file {
                snapshots.push(Snapshot::take(path, Aspect::Contents)?);
            }
        }
        for Snapshot { path, aspect, state, .. } in &snapshots {
            // A program's state has its real path, whichever entry of `PATH` led there.
            if *aspect != Aspect::Program {
                digest.add("path", path);
            }
            digest.add("state", format!("{aspect:?} {state:?}"));
        }
        Ok(snapshots)
    }
}

/// The real path, and the one by which the shell came there, which is what `pwd` prints.
fn working_directory() -> io::Result<OsString> {
    let real = std::env::current_dir()?;
    let leads_here = |path: &PathBuf| path.canonicalize().is_ok_and(|path| path == real);
    let logical = std::env::var_os("PWD").map(PathBuf::from).filter(leads_here);
    Ok([real.as_os_str(), logical.as_ref().unwrap_or(&real).as_os_str()].join(OsStr::new("\0")))
}

#[cfg(unix)]
fn user() -> String {
    use rustix::process::{getegid, geteuid, getgroups, getuid};
    // The primary group is in the list of groups for some logins, and not for others.
    let groups = getgroups().unwrap_or_default().into_iter().chain([getegid()]);
    let groups: BTreeSet<_> = groups.map(|group| group.as_raw()).collect();
    format!("{} {} {} {groups:?}", getuid().as_raw(), geteuid().as_raw(), getegid().as_raw())
}

#[cfg(not(unix))]
fn user() -> String {
    format!("{:?}", ["USERDOMAIN", "USERNAME"].map(std::env::var_os))
}
