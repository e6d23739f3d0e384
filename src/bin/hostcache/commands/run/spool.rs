//! Bytes that are kept for later: in memory at first, and then in a temporary file with no name.
//!
//! It is apart from the cache, so that nothing is lost when the cache cannot take a run.

use std::fs::File;
use std::io::{self, Read, Seek, Write};

use crate::chunks::{self, Visit};
use crate::failure::{Done, Failure};

const MEMORY_BYTES: usize = 4 << 20;

/// How much it keeps in memory if the file cannot be written.
const MEMORY_BYTES_WITHOUT_FILE: usize = 64 << 20;

#[derive(Default)]
pub struct Spool {
    file: Option<File>,
    /// A write that failed may have left more in the file, which does not count.
    bytes_in_file: u64,
    /// What comes after those.
    tail: Vec<u8>,
    write_error: Option<io::Error>,
}

impl Spool {
    /// It keeps all of `bytes`, even if that makes it [full](Self::full_because).
    pub fn push(&mut self, bytes: &[u8]) {
        self.tail.extend_from_slice(bytes);
        if self.tail.len() >= MEMORY_BYTES && self.write_error.is_none() {
            self.write_error = self.spill().err();
        }
    }

    /// Why it should be given no more.
    pub fn full_because(&self) -> Option<String> {
        let error = self.write_error.as_ref()?;
        (self.tail.len() > MEMORY_BYTES_WITHOUT_FILE)
            .then(|| format!("a temporary file cannot be written: {error}"))
    }

    fn spill(&mut self) -> io::Result<()> {
        let file = self.file.take().map_or_else(tempfile::tempfile, Ok)?;
        self.file.insert(file).write_all(&self.tail)?;
        self.bytes_in_file += self.tail.len() as u64;
        self.tail.clear();
        Ok(())
    }

    /// Nothing may be pushed afterwards.
    pub fn replay(&self, visit: Visit<'_>) -> Done {
        if let Some(mut file) = self.file.as_ref() {
            file.rewind().map_err(Failure::Unreadable)?;
            chunks::read_all(file.take(self.bytes_in_file), visit)?;
        }
        chunks::read_all(&self.tail[..], visit)
    }
}
