//! The bytes of a recording, which `docs/formats.md` describes.
//!
//! A header, the pieces of output, and an ending. That has a fixed length and comes last, so a
//! recording is written in one pass, and can be judged without reading its output.

use std::io::{self, Read, Seek, SeekFrom};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use crate::stream::Stream;

/// Its last byte is the version.
pub const HEADER: &[u8; 6] = b"HCRUN\x02";

const MAX_PIECE_BYTES: usize = 64 << 10;

/// It stands where the number of a stream would.
const END_MARK: u8 = 0;
pub const ENDING_BYTES: usize = 13;

/// How a run ended.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Ending {
    pub exit_code: i32,
    pub ended_at: SystemTime,
}

impl Ending {
    pub fn age(self, now: SystemTime) -> Duration {
        now.duration_since(self.ended_at).unwrap_or_default()
    }

    pub fn encode(self) -> Vec<u8> {
        let millis = self.ended_at.duration_since(UNIX_EPOCH).unwrap_or_default().as_millis();
        [&[END_MARK][..], &self.exit_code.to_le_bytes(), &(millis as u64).to_le_bytes()].concat()
    }

    /// It reads only the two ends of `recording`.
    pub fn peek(mut recording: impl Read + Seek) -> io::Result<Self> {
        read_header(&mut recording)?;
        recording.seek(SeekFrom::End(-(ENDING_BYTES as i64)))?;
        let [END_MARK] = take(&mut recording)? else { return Err(malformed()) };
        Self::read(recording)
    }

    /// From just after the mark.
    fn read(mut source: impl Read) -> io::Result<Self> {
        let exit_code = i32::from_le_bytes(take(&mut source)?);
        let since_epoch = Duration::from_millis(u64::from_le_bytes(take(&mut source)?));
        Ok(Self { exit_code, ended_at: UNIX_EPOCH.checked_add(since_epoch).ok_or_else(malformed)? })
    }
}

pub fn encode_output(stream: Stream, bytes: &[u8]) -> Vec<u8> {
    let piece = |it: &[u8]| [&[stream as u8][..], &(it.len() as u32).to_le_bytes(), it].concat();
    bytes.chunks(MAX_PIECE_BYTES).map(piece).collect::<Vec<_>>().concat()
}

pub enum Item<'a> {
    Piece(Stream, &'a [u8]),
    End(Ending),
}

pub struct Decoder<R> {
    source: R,
    piece: Vec<u8>,
}

impl<R: Read> Decoder<R> {
    pub fn new(mut source: R) -> io::Result<Self> {
        read_header(&mut source)?;
        Ok(Self { source, piece: vec![0; MAX_PIECE_BYTES] })
    }

    pub fn next_item(&mut self) -> io::Result<Item<'_>> {
        let [number] = take(&mut self.source)?;
        if number == END_MARK {
            let ending = Ending::read(&mut self.source)?;
            let is_last = self.source.read(&mut [0])? == 0;
            return if is_last { Ok(Item::End(ending)) } else { Err(malformed()) };
        }
        let stream = Stream::numbered(number).ok_or_else(malformed)?;
        let length = u32::from_le_bytes(take(&mut self.source)?) as usize;
        let piece = self.piece.get_mut(..length).ok_or_else(malformed)?;
        self.source.read_exact(piece)?;
        Ok(Item::Piece(stream, piece))
    }
}

pub fn read_header(source: impl Read) -> io::Result<()> {
    if take(source)? == *HEADER { Ok(()) } else { Err(malformed()) }
}

fn take<const COUNT: usize>(mut source: impl Read) -> io::Result<[u8; COUNT]> {
    let mut bytes = [0; COUNT];
    source.read_exact(&mut bytes).map(|()| bytes)
}

fn malformed() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "it is not a command's output")
}
