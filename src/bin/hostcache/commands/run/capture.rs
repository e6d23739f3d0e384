//! Runs a command, and records its output while passing it on.

use std::io::{self, PipeReader};
use std::process::{Child, ChildStdin, ExitStatus};
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, mpsc};
use std::time::{Duration, SystemTime};

use super::draft::Draft;
use super::held::{Held, Holding};
use super::input;
use super::launch::Launch;
use super::signals::Forwarder;
use super::spool::Spool;
use crate::chunks;
use crate::commands::lock::exit_code;
use crate::failure::{Done, Failure};
use crate::recording::Ending;
use crate::stream::Stream;

const SILENCE: Duration = Duration::from_millis(250);

pub struct Ran {
    pub ending: Ending,
    /// What has still not been shown.
    pub held: Held,
    /// `None` if the run must not be cached, because it was interrupted or could not be recorded.
    pub draft: Option<Draft>,
    pub status: ExitStatus,
    /// Whether the command was given all its input, and all that was passed on could be written.
    pub shown: Done,
}

struct Capture {
    held: Held,
    draft: Option<Draft>,
}

type Shared = Arc<Mutex<Capture>>;

fn locked(capture: &Shared) -> MutexGuard<'_, Capture> {
    capture.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Capture {
    /// Says whether to pass the bytes on.
    fn add(&mut self, stream: Stream, bytes: &[u8]) -> Result<bool, Failure> {
        self.draft = self.draft.take().and_then(|draft| draft.add(stream, bytes));
        Ok(!self.held.add(stream, bytes)?)
    }
}

/// A thread that passes one of the command's streams on.
struct Relay {
    stream: Stream,
    outcome: mpsc::Receiver<Done>,
    /// It is odd while the thread deals with what it has read, and even while it waits for more.
    steps: Arc<AtomicU64>,
}

impl Relay {
    /// If our own output is closed, this closes `pipe`, so that the command finds out as it would have.
    fn start(stream: Stream, pipe: PipeReader, capture: &Shared) -> io::Result<Self> {
        let (capture, steps) = (capture.clone(), Arc::<AtomicU64>::default());
        let ((sender, outcome), counted) = (mpsc::channel(), steps.clone());
        let mut pass_on = move |bytes: &[u8]| {
            counted.fetch_add(1, SeqCst);
            let is_passed_on = locked(&capture).add(stream, bytes)?;
            if is_passed_on {
                stream.write(bytes)?;
            }
            counted.fetch_add(1, SeqCst);
            Ok(())
        };
        let relay = move || sender.send(chunks::read_all(pipe, &mut pass_on)).is_ok();
        std::thread::Builder::new().spawn(relay)?;
        Ok(Self { stream, outcome, steps })
    }

    /// For a command that has ended. A process that it left behind may keep the stream open, and
    /// is waited for, as the reader of a pipe would wait, unless it is silent and either we
    /// write to a terminal or a signal has come.
    fn finish(self, terminals: &[Stream], forwarder: &Forwarder) -> Done {
        let may_leave = || terminals.contains(&self.stream) || forwarder.has_seen_any();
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

pub fn run(mut launch: Launch<'_>, draft: Option<Draft>, holding: Holding) -> Result<Ran, Failure> {
    let (child, pipes) = launch.spawn()?;
    let capture = Arc::new(Mutex::new(Capture { held: Held::new(holding), draft }));
    follow(child, pipes, &mut launch, &capture).map_err(|cause| launch.cannot_run(cause))
}

fn follow(
    mut child: Child,
    pipes: Vec<(Stream, PipeReader)>,
    launch: &mut Launch<'_>,
    capture: &Shared,
) -> io::Result<Ran> {
    let forwarder = Forwarder::start(&child)?;
    let fed = child.stdin.take().zip(launch.taken_input.take()).map(start_feeding).transpose()?;
    let relays = pipes.into_iter().map(|(stream, pipe)| Relay::start(stream, pipe, capture));
    let relays = relays.collect::<io::Result<Vec<_>>>()?;
    let status = child.wait()?;
    forwarder.note_end();
    let mut shown = Ok(());
    for relay in relays {
        shown = shown.and(relay.finish(&launch.terminals, &forwarder));
    }
    let shown = fed.and_then(|fed| fed.try_recv().ok()).unwrap_or(Ok(())).and(shown);

    let mut capture = locked(capture);
    let exit_code = status.code().unwrap_or(exit_code(status).into());
    let ending = Ending { exit_code, ended_at: SystemTime::now() };
    // A command that was interrupted may end early with 0.
    let is_complete = status.code().is_some() && !forwarder.has_seen_any() && shown.is_ok();
    let draft = capture.draft.take().filter(|_| is_complete);
    let held = std::mem::replace(&mut capture.held, Held::new(Holding::Nothing));
    Ok(Ran { ending, held, draft, status, shown })
}

/// The outcome is sent before the pipe closes, so a command cannot end on half its input unnoticed.
fn start_feeding((mut pipe, taken): (ChildStdin, Spool)) -> io::Result<mpsc::Receiver<Done>> {
    let (sender, outcome) = mpsc::channel();
    std::thread::Builder::new()
        .spawn(move || sender.send(input::feed(&mut pipe, &taken)).is_ok())?;
    Ok(outcome)
}
