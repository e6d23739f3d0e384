//! A blob has a checksum for each chunk, so that no reader is given a byte before it is checked.

use xxhash_rust::xxh3::{Xxh3Default, xxh3_64};

pub(super) const CHUNK_BYTES: usize = 1 << 20;

/// Short, because every hit reads all of a blob's.
pub(super) type Checksum = [u8; 4];

pub(super) fn checksum_of(chunk: &[u8]) -> Checksum {
    shortened(xxh3_64(chunk))
}

fn shortened(hash: u64) -> Checksum {
    (hash as u32).to_le_bytes()
}

/// The checksums of the start of a file, worked out as it is written.
#[derive(Default)]
pub(super) struct Checksums {
    whole_chunks: Vec<Checksum>,
    hasher: Box<Xxh3Default>,
    covered: u64,
}

impl Checksums {
    /// How many bytes they cover.
    pub(super) fn covered(&self) -> u64 {
        self.covered
    }

    /// Bytes that are not written in order are left for later, and so are all that follow them.
    pub(super) fn note_write(&mut self, at: u64, mut bytes: &[u8]) {
        if at < self.covered {
            self.whole_chunks.truncate((at / CHUNK_BYTES as u64) as usize);
            self.covered = self.whole_chunks.len() as u64 * CHUNK_BYTES as u64;
            self.hasher.reset();
        }
        if at != self.covered {
            return;
        }
        while !bytes.is_empty() {
            let room = CHUNK_BYTES - (self.covered % CHUNK_BYTES as u64) as usize;
            let part;
            (part, bytes) = bytes.split_at(room.min(bytes.len()));
            self.hasher.update(part);
            self.covered += part.len() as u64;
            if part.len() == room {
                self.whole_chunks.push(shortened(self.hasher.digest()));
                self.hasher.reset();
            }
        }
    }

    pub(super) fn finish(mut self) -> Vec<Checksum> {
        if !self.covered.is_multiple_of(CHUNK_BYTES as u64) {
            self.whole_chunks.push(shortened(self.hasher.digest()));
        }
        self.whole_chunks
    }
}
