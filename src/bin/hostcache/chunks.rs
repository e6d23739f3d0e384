//! Bytes that may not fit in memory, and how they are shown as text or JSON.

use std::io::{self, Read, Write};

use crate::failure::{Done, Failure};
use crate::output::{printable, safe_json};

pub const CHUNK_BYTES: usize = 64 << 10;

/// Takes each chunk in turn.
pub type Visit<'a> = &'a mut dyn FnMut(&[u8]) -> Done;

pub fn read_all(mut source: impl Read, visit: Visit<'_>) -> Done {
    let mut buffer = vec![0; CHUNK_BYTES];
    loop {
        match source.read(&mut buffer) {
            Ok(0) => return Ok(()),
            Ok(count) => visit(&buffer[..count])?,
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(Failure::Unreadable(error)),
        }
    }
}

/// Joins the characters that the end of a chunk has split.
#[derive(Default)]
pub struct Utf8Joiner {
    unfinished: Vec<u8>,
}

impl Utf8Joiner {
    /// What there is so far, less a character that the next chunk may complete.
    pub fn join(&mut self, chunk: &[u8]) -> Vec<u8> {
        let mut bytes = [&self.unfinished[..], chunk].concat();
        let is_unfinished = |start: &usize| {
            str::from_utf8(&bytes[*start..]).is_err_and(|error| error.error_len().is_none())
        };
        let start = (bytes.len().saturating_sub(3)..bytes.len()).rfind(is_unfinished);
        self.unfinished = bytes.split_off(start.unwrap_or(bytes.len()));
        bytes
    }

    pub fn finish(self) -> Vec<u8> {
        self.unfinished
    }
}

/// Keeps lines and tabs, and escapes all else that could control a terminal or is not UTF-8.
pub fn as_text(bytes: &[u8]) -> String {
    const KEPT: [char; 2] = ['\n', '\t'];
    let mut text = String::new();
    for run in bytes.utf8_chunks() {
        for part in run.valid().split_inclusive(KEPT) {
            let body = part.trim_end_matches(KEPT);
            text.extend([&printable(body), &part[body.len()..]]);
        }
        text += &run.invalid().escape_ascii().to_string();
    }
    text
}

/// Writes a string, or if the bytes are not UTF-8, a list of them. It calls `chunks` twice.
pub fn write_json(out: &mut impl Write, mut chunks: impl FnMut(Visit<'_>) -> Done) -> Done {
    let (mut joiner, mut is_utf8) = (Utf8Joiner::default(), true);
    chunks(&mut |chunk| {
        is_utf8 = is_utf8 && str::from_utf8(&joiner.join(chunk)).is_ok();
        Ok(())
    })?;
    if is_utf8 && joiner.finish().is_empty() {
        write_string(out, chunks)
    } else {
        write_list(out, chunks)
    }
}

fn write_string(out: &mut impl Write, mut chunks: impl FnMut(Visit<'_>) -> Done) -> Done {
    let mut joiner = Utf8Joiner::default();
    out.write_all(b"\"")?;
    chunks(&mut |chunk| {
        let quoted = safe_json(serde_json::json!(String::from_utf8_lossy(&joiner.join(chunk))));
        Ok(out.write_all(&quoted.as_bytes()[1..quoted.len() - 1])?)
    })?;
    Ok(out.write_all(b"\"")?)
}

fn write_list(out: &mut impl Write, mut chunks: impl FnMut(Visit<'_>) -> Done) -> Done {
    let mut separator = "";
    out.write_all(b"[")?;
    chunks(&mut |chunk| {
        let write = |byte| write!(out, "{}{byte}", std::mem::replace(&mut separator, ","));
        Ok(chunk.iter().try_for_each(write)?)
    })?;
    Ok(out.write_all(b"]")?)
}

/// Writes an object that has fields, all but its closing brace, so that more can follow.
pub fn begin_json_object(out: &mut impl Write, fields: &serde_json::Value) -> io::Result<()> {
    let object = safe_json(fields);
    out.write_all(&object.as_bytes()[..object.len() - 1])
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::{Value, json};

    use super::*;

    fn text_or_bytes() -> impl Strategy<Value = Vec<u8>> {
        let texts = prop::collection::vec(any::<char>(), 0..9).prop_map(String::from_iter);
        (texts, prop::collection::vec(any::<u8>(), 0..2))
            .prop_map(|(text, more)| [text.as_bytes(), &more].concat())
    }

    proptest! {
        #[test]
        fn it_does_not_matter_where_chunks_end(bytes in text_or_bytes(), size in 1..6_usize) {
            let mut written = Vec::new();
            write_json(&mut written, |visit| bytes.chunks(size).try_for_each(visit)).unwrap();
            let expected = str::from_utf8(&bytes).map_or_else(|_| json!(bytes), Value::from);
            prop_assert_eq!(serde_json::from_slice::<Value>(&written).unwrap(), expected);

            let mut joiner = Utf8Joiner::default();
            let text: String = bytes.chunks(size).map(|it| as_text(&joiner.join(it))).collect();
            prop_assert_eq!(text + &as_text(&joiner.finish()), as_text(&bytes));
        }
    }
}
