//! A ring of whole messages in one mapped file, which takes the same disk however busy it is.
//!
//! A publisher reserves words by moving the head, fills them, and writes their first word last.
//! That word holds its own position, so a reader can tell a finished message from older contents,
//! and can find the next one after a publisher that died.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::Message;
use crate::base::circle::{Circle, to_words, words_for};

pub(crate) const LOG_WORDS: usize = 256 << 10;

const HEAD: usize = 1;
/// Set by a reader that has read everything, and cleared by the publisher that wakes it.
const SLEEPING: usize = 2;
const FIRST_MESSAGE: usize = 8;

/// A message's first word is its position, above its length in bytes. The second is a checksum.
const LEN_BITS: u32 = 20;
const PREFIX_WORDS: usize = 2;

/// What a reader finds at its position.
#[derive(Debug, PartialEq)]
pub(crate) enum Next {
    Nothing,
    /// The message's bytes, and the position after it.
    Message(Vec<u8>, u64),
    /// A publisher is writing here, or died doing so.
    Unfinished,
    /// The ring has come round since.
    Overwritten,
}

#[derive(Clone, Copy)]
pub(crate) struct MessageLog<'a>(pub(crate) &'a [AtomicU64; LOG_WORDS]);

impl MessageLog<'_> {
    fn ring(&self) -> Circle<'_> {
        Circle(&self.0[FIRST_MESSAGE..])
    }

    pub(crate) fn head(self) -> u64 {
        self.0[HEAD].load(SeqCst)
    }

    pub(crate) fn append(self, message: &[u8]) {
        let position =
            self.0[HEAD].fetch_add((PREFIX_WORDS + words_for(message.len())) as u64, SeqCst);
        let (ring, checksum) = (self.ring(), xxh3_64_with_seed(message, position));
        let at = ring.place_of(position);
        ring.store(at + 1, [checksum].into_iter().chain(to_words(message)));
        ring.word(at).store(position << LEN_BITS | message.len() as u64, SeqCst);
    }

    pub(crate) fn read(self, position: u64) -> Next {
        let ring = self.ring();
        let (at, behind) = (ring.place_of(position), self.head().wrapping_sub(position));
        let first = ring.word(at).load(SeqCst);
        let len = (first & ((1 << LEN_BITS) - 1)) as usize;
        if behind == 0 {
            return Next::Nothing;
        }
        if first >> LEN_BITS << LEN_BITS == position << LEN_BITS && len <= Message::MAX_BYTES {
            let message = ring.read(at + PREFIX_WORDS, len);
            if xxh3_64_with_seed(&message, position) == ring.word(at + 1).load(SeqCst) {
                return Next::Message(
                    message,
                    position.wrapping_add((PREFIX_WORDS + words_for(len)) as u64),
                );
            }
        }
        if behind > ring.len() as u64 { Next::Overwritten } else { Next::Unfinished }
    }

    /// Read once more after this, for a message whose publisher did not see it.
    pub(super) fn go_to_sleep(self) {
        self.0[SLEEPING].store(1, SeqCst);
    }

    /// Whether the caller must wake the readers.
    pub(super) fn end_sleep(self) -> bool {
        self.0[SLEEPING].load(SeqCst) != 0 && self.0[SLEEPING].swap(0, SeqCst) != 0
    }
}
