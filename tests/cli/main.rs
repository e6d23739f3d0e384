//! The `hostcache` program, run as an operator would.

#[path = "../support/mod.rs"]
mod support;

/// Makes tests of each `fn(&Setup)`, for each place that the program can reach a cache's values in.
macro_rules! everywhere {
    ($($test:ident),+ $(,)?) => {$(
        mod $test {
            $crate::support::setups::per_setup!(@each $test:
                directory = Directory,
                #[ignore = "needs a server"] server = Server,
                #[ignore = "needs a server"] both = ServerWithDirectory,
            );
        }
    )+};
}

mod blobs;
mod caches;
mod directories;
mod locks;
#[cfg(target_os = "linux")]
mod network;
mod places;
mod run;
mod set;
mod space;
mod stats;
mod why;

use std::process::{Command, Output, Stdio};

use serde_json::Value;
use support::setups::{Kind, Setup};

/// The program, with the options that say where to look.
struct Program(Vec<String>);

#[derive(Debug)]
struct Run {
    code: i32,
    stdout: String,
    stderr: String,
}

impl From<Output> for Run {
    fn from(output: Output) -> Self {
        let [stdout, stderr] = [output.stdout, output.stderr]
            .map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        Self { code: output.status.code().unwrap(), stdout, stderr }
    }
}

impl Program {
    fn at(options: &[&str]) -> Self {
        Self(options.iter().map(|option| (*option).to_owned()).collect())
    }

    fn of(setup: &Setup) -> Self {
        match setup.kind {
            Kind::Server => Self::at(&["--server", &setup.store]),
            Kind::ServerWithDirectory => {
                Self::at(&["--dir", &setup.root, "--server", &setup.store])
            }
            _ => Self::at(&["--dir", &setup.root]),
        }
    }

    fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_hostcache"));
        command.env_remove("HOSTCACHE_SERVER").env_remove("HOSTCACHE_DISABLE");
        command.args(&self.0).args(arguments);
        command.stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    fn run(&self, arguments: &[&str]) -> Run {
        self.command(arguments).output().unwrap().into()
    }

    #[track_caller]
    fn text(&self, arguments: &[&str]) -> String {
        let run = self.run(arguments);
        assert_eq!(run.code, 0, "{run:?}");
        run.stdout
    }

    #[track_caller]
    fn json(&self, arguments: &[&str]) -> Value {
        serde_json::from_str(&self.text(&[&["--json"], arguments].concat())).unwrap()
    }

    #[track_caller]
    fn fails(&self, arguments: &[&str], code: i32, cause: &str) {
        let run = self.run(arguments);
        assert!(
            run.code == code && run.stderr.contains(cause) && run.stdout.is_empty(),
            "{arguments:?}: {run:?}"
        );
    }
}
