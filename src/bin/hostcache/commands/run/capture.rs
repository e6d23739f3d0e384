//! Runs a command, and records its output while passing it on.

use std::ffi::OsString;
use std::io::{self, IsTerminal, Read};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, mpsc};
use std::time::{Duration, SystemTime};

use hostcache::LoadGuard;

use super::recording::{Recording, Stream};
use super::signals::Forwarder;
use crate::commands::lock::exit_code;
use crate::failure::Failure;

const SILENCE: Duration = Duration::from_millis(250);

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

type Shared = Arc<Mutex<Capture>>;

fn locked(capture: &Shared) -> MutexGuard<'_, Capture> {
    capture.lock().unwrap_or_else(PoisonError::into_inner)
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

/// A thread that passes one of the command's streams on.
struct Relay {
    outcome: mpsc::Receiver<io::Result<()>>,
    /// It is odd while the thread deals with what it has read, and even while it waits for more.
    steps: Arc<AtomicU64>,
}

impl Relay {
    /// If our own output is closed, this closes `pipe`, so that the command finds out as it would have.
    fn start(
        stream: Stream,
        mut pipe: impl Read + Send + 'static,
        capture: &Shared,
    ) -> io::Result<Self> {
        let (capture, steps) = (capture.clone(), Arc::<AtomicU64>::default());
        let ((sender, outcome), counted) = (mpsc::channel(), steps.clone());
        let mut buffer = vec![0; 64 << 10];
        let relay = move || loop {
            let bytes = match pipe.read(&mut buffer) {
                Ok(0) => return Ok(()),
                Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                count => &buffer[..count?],
            };
            counted.fetch_add(1, SeqCst);
            let is_passed_on = locked(&capture).add(stream, bytes)?;
            if is_passed_on {
                stream.write(bytes)?;
            }
            counted.fetch_add(1, SeqCst);
        };
        std::thread::Builder::new().spawn(move || sender.send({ relay }()))?;
        Ok(Self { outcome, steps })
    }

    /// For a command that has ended. A process that it left behind may keep the stream open, and
    /// is waited for, as the reader of a pipe would wait, unless it is silent and we `may_leave`.
    fn finish(self, may_leave: impl Fn() -> bool) -> io::Result<()> {
        loop {
            let before = self.steps.load(SeqCst);
            if let Ok(outcome) = self.outcome.recv_timeout(SILENCE) {
                return outcome;
            }
            if before.is_multiple_of(2) && self.steps.load(SeqCst) == before && may_leave() {
                return Ok(());
            }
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
    let mut command = Command::new(program);
    command.args(arguments).stdout(Stdio::piped()).stderr(Stdio::piped());
    let capture = Capture { recording: Recording::new(), held, guard };
    let ran = command.spawn().and_then(|child| follow(child, &Arc::new(Mutex::new(capture))));
    ran.map_err(|cause| Failure::CannotRun(program.clone(), cause))
}

fn follow(mut child: Child, capture: &Shared) -> io::Result<Ran> {
    let forwarder = Forwarder::start(&child)?;
    let stdout =
        child.stdout.take().map(|pipe| Relay::start(Stream::Stdout, pipe, capture)).transpose()?;
    let stderr =
        child.stderr.take().map(|pipe| Relay::start(Stream::Stderr, pipe, capture)).transpose()?;
    let status = child.wait()?;
    forwarder.note_end();
    let finish = |relay: Option<Relay>, is_terminal: bool| {
        relay.map_or(Ok(()), |relay| relay.finish(|| is_terminal || forwarder.has_seen_any()))
    };
    let shown =
        finish(stdout, io::stdout().is_terminal()).and(finish(stderr, io::stderr().is_terminal()));

    let mut capture = locked(capture);
    let mut recording = std::mem::replace(&mut capture.recording, Recording::new());
    recording.exit_code = status.code().unwrap_or(exit_code(status).into());
    recording.ended_at = SystemTime::now();
    // A command that was interrupted may end early with 0.
    let guard = capture.guard.take().filter(|_| !forwarder.has_seen_any());
    Ok(Ran { recording, held: capture.held, guard, status, shown })
}
