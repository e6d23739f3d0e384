//! `run`, with shell scripts that count how often they have been run.

#![cfg(unix)]

mod files;
mod input;
mod key;
mod large;
mod output;
mod replay;
mod settings;
mod stale;
mod terminal;

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use crate::support::Sandbox;
use crate::{Program, Run};

/// `count COMMAND...` is a program that counts the run, and `script FILE TEXT` writes another.
const PRELUDE: &str = r#"
    script() { printf '#!/bin/sh\n%s\n' "$2" > "$1"; chmod +x "$1"; }
    [ -d bin ] || { mkdir bin; script bin/count "printf . >> '$PWD/runs'; exec \"\$@\""; }
"#;

/// A test that a script has started in the background would otherwise pass on ignoring `SIGINT`.
fn interruptible(mut command: Command) -> Command {
    #[allow(unsafe_code)]
    // SAFETY: `signal` may be called between `fork` and `exec`.
    unsafe {
        command.pre_exec(|| {
            libc::signal(libc::SIGINT, libc::SIG_DFL);
            Ok(())
        });
    }
    command
}

struct Shell(Sandbox);

impl Shell {
    fn new() -> Self {
        let shell = Self(Sandbox::new());
        shell.write("runs", "");
        shell
    }

    fn program(&self) -> Program {
        Program::at(&["--dir", &self.0.root])
    }

    /// For the cache that typed lines use.
    fn users_program(&self) -> Program {
        Program::at(&["--dir", &format!("{}/hostcache", self.0.root)])
    }

    fn only_key(&self) -> String {
        self.users_program().json(&["ls", "commands"])[0]["key"].as_str().unwrap().to_owned()
    }

    fn command(&self, options: &[&str], script: &str) -> Command {
        let script = format!("printf . >> {:?}; {script}", self.0.path("runs"));
        let mut command =
            self.program().command(&[&["run"], options, &["--", "sh", "-c", &script]].concat());
        command.current_dir(self.0.path("")).stdin(Stdio::null());
        interruptible(command)
    }

    /// The exit code and standard output.
    fn run(&self, options: &[&str], script: &str) -> (i32, String) {
        let output = self.command(options, script).output().unwrap();
        (output.status.code().unwrap(), String::from_utf8(output.stdout).unwrap())
    }

    /// Returns once the script has printed its first line.
    fn start(&self, script: &str) -> Child {
        let mut child = self.command(&[], script).spawn().unwrap();
        assert!(BufReader::new(child.stdout.as_mut().unwrap()).lines().next().is_some());
        child
    }

    /// Makes the named pipe `gate`, which is idle until the result is dropped, and then ends.
    fn gate(&self) -> File {
        self.typed("mkfifo gate");
        File::options().read(true).write(true).open(self.0.path("gate")).unwrap()
    }

    /// A user's shell, with `hostcache` installed and a home in the sandbox.
    fn bash(&self, lines: &str) -> Command {
        let installed = Path::new(env!("CARGO_BIN_EXE_hostcache")).parent().unwrap();
        let path = std::env::var("PATH").unwrap();
        let path = format!("{}:{}:{path}", self.0.path("bin").display(), installed.display());
        let mut bash = Command::new("bash");
        bash.args(["-c", &format!("{PRELUDE}{lines}")]).current_dir(self.0.path("")).env_clear();
        bash.env("PATH", path).env("HOME", self.0.path("")).env("HOSTCACHE_HOME", &self.0.root);
        interruptible(bash)
    }

    fn typed(&self, lines: &str) -> Run {
        self.bash(lines).output().unwrap().into()
    }

    /// Checks what the lines print, that they say nothing else, and how many runs they count.
    #[track_caller]
    fn check(&self, lines: &str, stdout: &str, runs: usize) {
        let run = self.typed(lines);
        assert_eq!((&*run.stdout, &*run.stderr, self.runs()), (stdout, "", runs), "{lines}");
    }

    /// The same for lines in which each counted run says, in one line, why it is not cached.
    #[track_caller]
    fn check_uncached(&self, lines: &str, stdout: &str, runs: usize, reason: &str) {
        let run = self.typed(lines);
        assert_eq!((run.code, &*run.stdout, self.runs()), (0, stdout, runs), "{lines}: {run:?}");
        let told: Vec<_> = run.stderr.lines().map(|line| line.contains(reason)).collect();
        assert_eq!(told, vec![true; runs], "{lines}: {run:?}");
    }

    fn write(&self, name: &str, text: &str) {
        std::fs::write(self.0.path(name), text).unwrap();
    }

    /// How often a script has run since the last call.
    fn runs(&self) -> usize {
        let runs = std::fs::read(self.0.path("runs")).unwrap().len();
        self.write("runs", "");
        runs
    }
}
