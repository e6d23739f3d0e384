//! Output that is kept back until the command has ended.

use super::spool::Spool;
use crate::chunks::Visit;
use crate::failure::{Done, Failure};
use crate::output::{printable, tell};
use crate::stream::Stream;

#[derive(Clone, Copy, PartialEq)]
pub enum Holding {
    Nothing,
    Stdout,
    Everything,
}

pub struct Held {
    /// It changes to `Nothing` if standard output had to be let go.
    pub holding: Holding,
    /// Set if everything was to be held, and there was no room.
    pub truncated_because: Option<String>,
    stdout: Spool,
    stderr: Spool,
}

impl Held {
    pub fn new(holding: Holding) -> Self {
        Self {
            holding,
            truncated_because: None,
            stdout: Spool::default(),
            stderr: Spool::default(),
        }
    }

    /// Says whether it has taken the bytes.
    pub fn add(&mut self, stream: Stream, bytes: &[u8]) -> Result<bool, Failure> {
        let spool = match (self.holding, stream) {
            (Holding::Nothing, _) | (Holding::Stdout, Stream::Stderr) => return Ok(false),
            (_, Stream::Stdout) => &mut self.stdout,
            (_, Stream::Stderr) => &mut self.stderr,
        };
        match (spool.full_because(), self.holding) {
            (None, _) => spool.push(bytes),
            (Some(reason), Holding::Everything) => self.truncated_because = Some(reason),
            (Some(reason), _) => {
                tell(format_args!("the output is not held back, because {}", printable(&reason)));
                self.holding = Holding::Nothing;
                std::mem::take(spool).replay(&mut |bytes| Ok(stream.write(bytes)?))?;
                return Ok(false);
            }
        }
        Ok(true)
    }

    pub fn replay(&self, stream: Stream, visit: Visit<'_>) -> Done {
        match stream {
            Stream::Stdout => self.stdout.replay(visit),
            Stream::Stderr => self.stderr.replay(visit),
        }
    }
}
