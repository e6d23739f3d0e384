//! What a run wrote, and how it ended, as a cache holds it.

pub mod format;
pub mod version1;

use std::io::{BufReader, Read, Seek, Write};

pub use format::Ending;
use format::{Decoder, Item};
use serde_json::Value;

use crate::chunks::{self, CHUNK_BYTES, Visit};
use crate::failure::{Done, Failure};
use crate::output::time;
use crate::stream::Stream;

/// A blob, or a value in memory.
pub trait Stored: Read + Seek + Send {}

impl<T: Read + Seek + Send> Stored for T {}

pub struct Recording {
    stored: Box<dyn Stored>,
    pub ending: Ending,
}

impl Recording {
    /// It reads all of `stored`, so that damage is found before any output has been shown.
    pub fn verify(mut stored: Box<dyn Stored>) -> Result<Self, Failure> {
        let ending = decode(&mut *stored, |_, _| Ok(()))?;
        Ok(Self { stored, ending })
    }

    /// Visits the output in the order in which it was written.
    pub fn replay(&mut self, mut visit: impl FnMut(Stream, &[u8]) -> Done) -> Done {
        // Small pieces are joined, or each would cost a system call.
        let (mut stream, mut joined) = (Stream::Stdout, Vec::new());
        decode(&mut *self.stored, |next, piece| {
            if next != stream || joined.len() + piece.len() > CHUNK_BYTES {
                visit(std::mem::replace(&mut stream, next), &joined)?;
                joined.clear();
            }
            joined.extend_from_slice(piece);
            Ok(())
        })?;
        visit(stream, &joined)
    }

    pub fn write_json(&mut self, out: &mut impl Write, fields: Value) -> Done {
        write_json(out, self.ending, fields, |wanted, visit| {
            self.replay(|stream, bytes| if stream == wanted { visit(bytes) } else { Ok(()) })
        })
    }
}

fn decode(
    stored: &mut dyn Stored,
    mut visit: impl FnMut(Stream, &[u8]) -> Done,
) -> Result<Ending, Failure> {
    stored.rewind().map_err(Failure::Unreadable)?;
    let mut decoder = Decoder::new(BufReader::new(stored)).map_err(Failure::Unreadable)?;
    loop {
        match decoder.next_item().map_err(Failure::Unreadable)? {
            Item::Piece(stream, piece) => visit(stream, piece)?,
            Item::End(ending) => return Ok(ending),
        }
    }
}

/// Writes a run as an object, with any other `fields`.
pub fn write_json(
    out: &mut impl Write,
    ending: Ending,
    mut fields: Value,
    mut output: impl FnMut(Stream, Visit<'_>) -> Done,
) -> Done {
    fields["exit_code"] = ending.exit_code.into();
    fields["ended_at"] = time(ending.ended_at).into();
    chunks::begin_json_object(out, &fields)?;
    for (stream, name) in [(Stream::Stdout, "stdout"), (Stream::Stderr, "stderr")] {
        write!(out, ",\"{name}\":")?;
        chunks::write_json(out, |visit| output(stream, visit))?;
    }
    Ok(out.write_all(b"}")?)
}

#[cfg(test)]
mod tests {
    use std::io::Cursor;
    use std::time::{Duration, UNIX_EPOCH};

    use proptest::prelude::*;
    use serde_json::json;

    use super::format::{HEADER, encode_output};
    use super::*;

    const VERSION_1: &[u8] = b"\x97\x01\x03\xcd\x03\xe8\x01\xc4\x02hi\x02\xc4\x01\xff";
    const VERSION_2: &[u8] =
        b"HCRUN\x02\x01\x02\0\0\0hi\x02\x01\0\0\0\xff\0\x03\0\0\0\xe8\x03\0\0\0\0\0\0";

    fn verify(bytes: &[u8]) -> Option<Recording> {
        Recording::verify(Box::new(Cursor::new(bytes.to_vec()))).ok()
    }

    #[test]
    fn a_recording_keeps_the_bytes_of_version_2() {
        let ending = Ending { exit_code: 3, ended_at: UNIX_EPOCH + Duration::from_secs(1) };
        let output = [encode_output(Stream::Stdout, b"hi"), encode_output(Stream::Stderr, b"\xff")];
        assert_eq!([HEADER.to_vec(), output.concat(), ending.encode()].concat(), VERSION_2);
        assert_eq!(Ending::peek(Cursor::new(VERSION_2)).unwrap(), ending);

        let mut written = Vec::new();
        verify(VERSION_2).unwrap().write_json(&mut written, json!({})).unwrap();
        let expected = json!({
            "exit_code": 3,
            "ended_at": "1970-01-01T00:00:01Z",
            "stdout": "hi",
            "stderr": [255],
        });
        assert_eq!(serde_json::from_slice::<Value>(&written).unwrap(), expected);
    }

    #[test]
    fn version_1_is_read_as_the_same_recording() {
        assert_eq!(version1::upgrade(VERSION_1).unwrap(), VERSION_2);
    }

    #[test]
    fn a_recording_that_is_cut_short_or_goes_on_is_refused() {
        assert!((0..VERSION_1.len()).all(|end| version1::upgrade(&VERSION_1[..end]).is_none()));
        assert!((0..VERSION_2.len()).all(|end| verify(&VERSION_2[..end]).is_none()));
        assert!(verify(&[VERSION_2, b"\0"].concat()).is_none());
    }

    #[test]
    fn no_changed_byte_makes_a_decoder_panic() {
        for stored in [VERSION_1, VERSION_2] {
            for (at, byte) in (0..stored.len()).flat_map(|at| (0..=255).map(move |it| (at, it))) {
                let mut changed = stored.to_vec();
                changed[at] = byte;
                check_agreement(&changed);
            }
        }
    }

    fn check_agreement(bytes: &[u8]) {
        let peeked = Ending::peek(Cursor::new(bytes)).ok();
        assert!(verify(bytes).is_none_or(|recording| Some(recording.ending) == peeked));
        assert!(version1::upgrade(bytes).is_none_or(|upgraded| verify(&upgraded).is_some()));
    }

    proptest! {
        #[test]
        fn no_bytes_make_a_decoder_panic(body in prop::collection::vec(0..3_u8, 0..40)) {
            check_agreement(&[&HEADER[..], &body].concat());
        }
    }
}
