//! Which program is started, and what its streams are connected to.

use std::ffi::OsString;
use std::io::{self, PipeReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use hostcache::__admin::streams::{do_outputs_meet, is_null};
use serde::{Deserialize, Serialize};

use super::spool::Spool;
use crate::failure::Failure;
use crate::output::Format;
use crate::stream::Stream;

/// Where the C library looks for a program if `PATH` is not set.
const DEFAULT_PATH: &str = "/bin:/usr/bin";

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Outputs {
    Apart,
    /// Both streams share a pipe, which alone keeps their order. They cannot be parted again.
    Merged,
}

pub struct Launch<'a> {
    /// The program's name, and its arguments.
    pub words: &'a [OsString],
    /// The file that the name leads to. It is found once, so that what is keyed is what runs.
    found: Option<PathBuf>,
    pub outputs: Outputs,
    /// The streams that the user sees on a terminal.
    pub terminals: Vec<Stream>,
    /// What has been read from standard input, if the command cannot simply inherit that.
    pub taken_input: Option<Spool>,
}

impl<'a> Launch<'a> {
    pub fn new(words: &'a [OsString], format: Format) -> Self {
        let found = which::which_in(&words[0], Some(search_path()), ".").ok();
        let has_order = format == Format::Text && do_outputs_meet() && !is_null(io::stdout());
        let outputs = if has_order { Outputs::Merged } else { Outputs::Apart };
        let terminals = Stream::BOTH.into_iter().filter(|it| it.is_terminal()).collect();
        Self { words, found, outputs, terminals, taken_input: None }
    }

    pub fn program(&self) -> Result<&Path, Failure> {
        self.found.as_deref().ok_or_else(|| {
            let name = Path::new(&self.words[0]);
            let is_in = |folder: PathBuf| folder.join(name).is_file();
            let exists = if is_path(name) {
                name.exists()
            } else {
                std::env::split_paths(&search_path()).any(is_in)
            };
            self.cannot_run(if exists {
                io::Error::new(io::ErrorKind::PermissionDenied, "it is not an executable file")
            } else {
                io::Error::new(io::ErrorKind::NotFound, "there is no such program")
            })
        })
    }

    pub fn cannot_run(&self, cause: io::Error) -> Failure {
        Failure::CannotRun(self.words[0].clone(), cause)
    }

    /// The program, spelled so that a script sees its name as it would if a shell had started it.
    fn file(&self) -> Result<&Path, Failure> {
        let (name, found) = (Path::new(&self.words[0]), self.program()?);
        Ok(if cfg!(unix) && is_path(name) { name } else { found })
    }

    fn command(&self) -> Result<Command, Failure> {
        let mut command = Command::new(self.file()?);
        #[cfg(unix)]
        std::os::unix::process::CommandExt::arg0(&mut command, &self.words[0]);
        command.args(&self.words[1..]);
        Ok(command)
    }

    /// Becomes the command. It returns `Ok` where that cannot be done.
    pub fn replace_this_process(&self) -> Result<(), Failure> {
        #[cfg(unix)]
        if self.taken_input.is_none() {
            let cause = std::os::unix::process::CommandExt::exec(&mut self.command()?);
            return Err(self.cannot_run(cause));
        }
        Ok(())
    }

    /// Returns the command, and the pipes that it writes to. It is not given the taken input yet.
    pub fn spawn(&self) -> Result<(Child, Vec<(Stream, PipeReader)>), Failure> {
        let spawned = match self.connect(self.command()?) {
            // A script with no `#!` line is the shell's to run, as `exec` has it too.
            #[cfg(unix)]
            Err(cause) if cause.raw_os_error() == Some(libc::ENOEXEC) => {
                let mut shell = Command::new("/bin/sh");
                shell.arg(self.file()?).args(&self.words[1..]);
                self.connect(shell)
            }
            spawned => spawned,
        };
        spawned.map_err(|cause| self.cannot_run(cause))
    }

    /// It consumes `command`, whose ends of the pipes would otherwise keep them open.
    fn connect(&self, mut command: Command) -> io::Result<(Child, Vec<(Stream, PipeReader)>)> {
        let (reader, stdout) = io::pipe()?;
        let mut pipes = vec![(Stream::Stdout, reader)];
        let stderr = match self.outputs {
            Outputs::Merged => stdout.try_clone()?,
            Outputs::Apart => {
                let (reader, stderr) = io::pipe()?;
                pipes.push((Stream::Stderr, reader));
                stderr
            }
        };
        let stdin = if self.taken_input.is_some() { Stdio::piped() } else { Stdio::inherit() };
        Ok((command.stdin(stdin).stdout(stdout).stderr(stderr).spawn()?, pipes))
    }
}

fn search_path() -> OsString {
    std::env::var_os("PATH").unwrap_or_else(|| DEFAULT_PATH.into())
}

/// Whether it is used as it is, rather than looked for in `PATH`.
fn is_path(name: &Path) -> bool {
    name.components().count() > 1
}
