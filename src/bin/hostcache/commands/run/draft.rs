//! A recording while it is being made, with the right to store it.

use std::fmt::Display;
use std::io::{Cursor, Write};

use hostcache::__admin::{MAX_VALUE_BYTES, loading};
use hostcache::{BlobWriter, LoadGuard};
use indicatif::BinaryBytes;

use crate::output::{printable, tell};
use crate::recording::format::{HEADER, encode_output};
use crate::recording::{Ending, Recording, Stored};
use crate::stream::Stream;

pub struct Draft {
    sink: Sink,
    len: u64,
}

enum Sink {
    Blob { writer: Box<BlobWriter>, disk_limit: u64 },
    Value(LoadGuard<Vec<u8>>, Vec<u8>),
}

pub fn tell_not_cached(reason: impl Display) {
    tell(format_args!("the output is not cached, because {}", printable(&reason.to_string())));
}

impl Draft {
    pub fn of_blob(writer: BlobWriter, disk_limit: u64) -> Self {
        Self { sink: Sink::Blob { writer: Box::new(writer), disk_limit }, len: 0 }
    }

    pub fn of_value(guard: LoadGuard<Vec<u8>>) -> Self {
        Self { sink: Sink::Value(guard, Vec::new()), len: 0 }
    }

    pub fn has_previous(&mut self) -> bool {
        match &mut self.sink {
            Sink::Blob { writer, .. } => writer.entry().previous().is_some(),
            Sink::Value(guard, _) => guard.entry().previous().is_some(),
        }
    }

    /// `None` if the run can no longer be cached, which it has said.
    pub fn add(self, stream: Stream, bytes: &[u8]) -> Option<Self> {
        self.append(&encode_output(stream, bytes))
    }

    fn append(mut self, bytes: &[u8]) -> Option<Self> {
        let header = if self.len == 0 { &HEADER[..] } else { &[] };
        let Err(reason) = [header, bytes].iter().try_for_each(|it| self.write(it)) else {
            return Some(self);
        };
        tell_not_cached(reason);
        match self.sink {
            Sink::Blob { writer, .. } => loading::give_up_blob(*writer),
            Sink::Value(guard, _) => loading::give_up(guard),
        }
        None
    }

    fn write(&mut self, bytes: &[u8]) -> Result<(), String> {
        self.len += bytes.len() as u64;
        match &mut self.sink {
            Sink::Blob { disk_limit, .. } if self.len > *disk_limit => Err(format!(
                "it is larger than the cache's {}, which --max-disk-bytes raises unless it is the \
                 limit of the whole directory",
                BinaryBytes(*disk_limit)
            )),
            Sink::Blob { writer, .. } => writer.write_all(bytes).map_err(|it| it.to_string()),
            Sink::Value(..) if self.len > MAX_VALUE_BYTES as u64 => {
                Err("only a private directory takes more than 64 MiB".to_owned())
            }
            Sink::Value(_, value) => value.write_all(bytes).map_err(|it| it.to_string()),
        }
    }

    pub fn commit(self, ending: Ending) {
        let committed = match self.append(&ending.encode()).map(|draft| draft.sink) {
            Some(Sink::Blob { writer, .. }) => writer.commit().map(drop),
            Some(Sink::Value(guard, value)) => guard.commit(value).map(drop),
            None => Ok(()),
        };
        committed.unwrap_or_else(tell_not_cached);
    }

    /// Reports that the command failed, and returns an older recording if it `accepts` that.
    pub fn fail(self, accepts: impl FnOnce(Ending) -> bool) -> Option<Recording> {
        let stale: Box<dyn Stored> = match self.sink {
            Sink::Blob { writer, .. } => Box::new(writer.fail()?.into_value()),
            Sink::Value(guard, _) => Box::new(Cursor::new(guard.fail()?.into_value())),
        };
        Recording::verify(stale).ok().filter(|stale| accepts(stale.ending))
    }
}
