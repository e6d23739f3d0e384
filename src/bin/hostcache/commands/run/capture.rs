//! Runs a command, and records its output while passing it on.

use std::ffi::OsString;
use std::io::{self, Read};
use std::process::{Command, ExitStatus, Stdio};
use std::sync::{Mutex, PoisonError};
use std::time::SystemTime;

use hostcache::LoadGuard;

use super::recording::{Recording, Stream};
use super::signals::Forwarder;
use crate::commands::lock::exit_code;
use crate::failure::Failure;

/// Which output is kept back until the command has ended.
#[derive(Clone, Copy, PartialEq)]
pub enum Held {
    Nothing,
    Stdout,
    Everything,
}

pub struct Ran {
    pub recording: Recording,
    /// What has still not been shown.
    pub held: Held,
    /// `None` if the run must not be cached, because it was interrupted or wrote too much.
    pub guard: Option<LoadGuard<Vec<u8>>>,
    pub status: ExitStatus,
    /// Whether all that was passed on could be written.
    pub shown: io::Result<()>,
}

struct Capture {
    recording: Recording,
    held: Held,
    guard: Option<LoadGuard<Vec<u8>>>,
}

impl Capture {
    /// Says whether to pass the bytes on.
    fn add(&mut self, stream: Stream, bytes: &[u8]) -> io::Result<bool> {
        self.recording.add(stream, bytes);
        if !self.recording.is_whole() {
            // Nothing will be stored, so nobody need wait for this run any longer.
            self.guard = None;
            if self.held == Held::Stdout {
                self.held = Held::Nothing;
                self.recording.replay_stdout()?;
            }
        }
        Ok(matches!((self.held, stream), (Held::Nothing, _) | (Held::Stdout, Stream::Stderr)))
    }
}

/// If our own output is closed, this closes `pipe`, so that the command finds out as it would have.
fn relay(stream: Stream, pipe: Option<impl Read>, capture: &Mutex<Capture>) -> io::Result<()> {
    let (Some(mut pipe), mut buffer) = (pipe, vec![0; 64 << 10]) else { return Ok(()) };
    loop {
        let bytes = match pipe.read(&mut buffer) {
            Ok(0) => return Ok(()),
            Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
            count => &buffer[..count?],
        };
        let is_passed_on =
            capture.lock().unwrap_or_else(PoisonError::into_inner).add(stream, bytes)?;
        if is_passed_on {
            stream.write(bytes)?;
        }
    }
}

pub fn run(
    command: &[OsString],
    guard: Option<LoadGuard<Vec<u8>>>,
    held: Held,
) -> Result<Ran, Failure> {
    let (program, arguments) =
        command.split_first().ok_or(Failure::Usage("give a command after --"))?;
    let cannot_run = |cause| Failure::CannotRun(program.clone(), cause);
    let mut command = Command::new(program);
    let mut child = command
        .args(arguments)
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .map_err(cannot_run)?;
    // Only now, so that the command ignores the signals that we were started ignoring.
    let forwarder = Forwarder::start(&child).map_err(cannot_run)?;
    let capture = Mutex::new(Capture { recording: Recording::new(), held, guard });
    let (stdout, stderr) = (child.stdout.take(), child.stderr.take());
    let (status, shown) = std::thread::scope(|scope| {
        let relays = [
            scope.spawn(|| relay(Stream::Stdout, stdout, &capture)),
            scope.spawn(|| relay(Stream::Stderr, stderr, &capture)),
        ];
        let status = child.wait().inspect(|status| forwarder.note_end(*status));
        let [stdout, stderr] = relays.map(|relay| relay.join().unwrap_or(Ok(())));
        (status, stdout.and(stderr))
    });
    let status = status.map_err(cannot_run)?;
    let Capture { mut recording, held, guard } =
        capture.into_inner().unwrap_or_else(PoisonError::into_inner);
    recording.exit_code = status.code().unwrap_or(exit_code(status).into());
    recording.ended_at = SystemTime::now();
    // A command that was interrupted may end early with 0.
    Ok(Ran { recording, held, guard: guard.filter(|_| !forwarder.has_seen_any()), status, shown })
}
