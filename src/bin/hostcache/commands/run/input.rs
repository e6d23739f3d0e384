//! What the command may read that is gone once it has been read.

use std::ffi::OsStr;
use std::io::{self, BufRead, IsTerminal, Write};
use std::path::Path;
use std::process::ChildStdin;
use std::time::Duration;

use hostcache::__admin::streams::{is_input_exhausted, is_null};
use serde::{Deserialize, Serialize};

use super::descriptors::{self, STDERR, STDIN};
use super::digest::Digest;
use super::obstacle::Obstacle;
use super::spool::Spool;
use crate::failure::{Done, Failure};

/// A parent such as cron closes its end of the pipe only after it has started us.
const CLOSING_TIME: Duration = Duration::from_millis(50);

/// Standard input, as far as the key goes. Those that give no bytes are told apart, because
/// programs do so too: a search reads even an empty pipe, and otherwise the working directory.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Input {
    Terminal,
    Null,
    ExhaustedPipe,
    Digest(String),
}

impl Input {
    pub const UNREAD: [Self; 3] = [Self::Terminal, Self::Null, Self::ExhaustedPipe];

    /// It reads nothing, because the command might have left that input to the next reader.
    pub fn inspect() -> Result<Self, Obstacle> {
        if io::stdin().is_terminal() {
            Ok(Self::Terminal)
        } else if is_null(io::stdin()) {
            Ok(Self::Null)
        } else if is_input_exhausted(CLOSING_TIME) {
            Ok(Self::ExhaustedPipe)
        } else {
            let reason = "the command may read standard input; \
                          add --stdin to key on it, or </dev/null to give it none";
            Err(Obstacle::Uncacheable(reason.to_owned()))
        }
    }

    /// Reads standard input into `taken`, which the command must be given even if this fails.
    pub fn read(taken: &mut Spool) -> Result<Self, Obstacle> {
        let failed = |cause| Failure::CannotRead("standard input".to_owned(), cause);
        let (mut input, mut digest) = (io::stdin().lock(), Digest::default());
        loop {
            let bytes = match input.fill_buf() {
                Ok([]) => return Ok(Self::Digest(digest.finish())),
                Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                read => read.map_err(failed)?,
            };
            digest.write_all(bytes).map_err(failed)?;
            taken.push(bytes);
            let count = bytes.len();
            input.consume(count);
            if let Some(reason) = taken.full_because() {
                return Err(Obstacle::Uncacheable(format!("--stdin is too large, and {reason}")));
            }
        }
    }

    /// Whether the key would cover what the command reads from `descriptor`.
    fn covers(&self, descriptor: u32) -> bool {
        descriptor <= STDERR && (descriptor != STDIN || *self != Self::Terminal)
    }

    pub fn check_argument(&self, argument: &OsStr) -> Result<(), Obstacle> {
        let text = argument.to_string_lossy();
        let value = text.split_once(['=', '@']).map(|(_, value)| Path::new(value));
        let paths = || [Path::new(argument)].into_iter().chain(value);
        let mut named = descriptors::mentioned_in(argument);
        named.extend(paths().filter_map(descriptors::behind));
        if named.iter().all(|it| self.covers(*it)) && !paths().any(descriptors::is_named_pipe) {
            return Ok(());
        }
        Err(Obstacle::Uncacheable(
            "an argument names a descriptor or a pipe, as <(..) does; \
             pipe that data in and add --stdin, or put it in a file and give --file"
                .to_owned(),
        ))
    }
}

/// Gives a process what was `taken` from standard input, and whatever there was no room for.
pub fn feed(process: &mut ChildStdin, taken: &Spool) -> Done {
    let fed = taken.replay(&mut |bytes| Ok(process.write_all(bytes)?)).and_then(|()| {
        // A terminal would wait for more, even after the end of its input.
        if taken.full_because().is_some() {
            io::copy(&mut io::stdin(), process)?;
        }
        Ok(())
    });
    match fed {
        // It has stopped reading, which is its own affair.
        Err(Failure::Output(_)) => Ok(()),
        fed => fed,
    }
}
