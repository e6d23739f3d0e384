//! Bytes in a circle of shared words, whose end wraps round to its start.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

pub(crate) const WORD_BYTES: usize = size_of::<u64>();

pub(crate) fn words_for(bytes: usize) -> usize {
    bytes.div_ceil(WORD_BYTES)
}

/// `bytes` as words, the last one filled up with zeros.
#[inline]
pub(crate) fn to_words(bytes: &[u8]) -> impl Iterator<Item = u64> {
    let (whole, rest) = bytes.as_chunks::<WORD_BYTES>();
    let mut last = [0; WORD_BYTES];
    last[..rest.len()].copy_from_slice(rest);
    whole.iter().copied().chain((!rest.is_empty()).then_some(last)).map(u64::from_ne_bytes)
}

/// Another process may change any word at any time, so copy first and check the copy. A place may
/// be up to one lap past the end, and no length may be longer than the circle.
#[derive(Clone, Copy)]
pub(crate) struct Circle<'a>(pub(crate) &'a [AtomicU64]);

impl<'a> Circle<'a> {
    #[inline]
    pub(crate) fn len(self) -> usize {
        self.0.len()
    }

    /// The place of a position that has counted up through any number of laps.
    pub(crate) fn place_of(self, position: u64) -> usize {
        (position % self.len() as u64) as usize
    }

    #[inline]
    fn wrap(self, at: usize) -> usize {
        at.checked_sub(self.len()).unwrap_or(at)
    }

    #[inline]
    pub(crate) fn word(self, at: usize) -> &'a AtomicU64 {
        &self.0[self.wrap(at)]
    }

    #[inline]
    fn halves(self, at: usize, count: usize) -> [&'a [AtomicU64]; 2] {
        let from_here = &self.0[self.wrap(at)..];
        let first = count.min(from_here.len());
        [&from_here[..first], &self.0[..count - first]]
    }

    #[inline]
    pub(crate) fn load(self, at: usize, count: usize) -> impl Iterator<Item = u64> + 'a {
        let [first, second] = self.halves(at, count);
        first.iter().chain(second).map(|word| word.load(Relaxed))
    }

    #[inline]
    pub(crate) fn store(self, mut at: usize, words: impl Iterator<Item = u64>) {
        words.for_each(|word| {
            at = self.wrap(at);
            self.0[at].store(word, Relaxed);
            at += 1;
        });
    }

    #[inline]
    pub(crate) fn read(self, at: usize, len: usize) -> Vec<u8> {
        let mut words = Vec::<[u8; WORD_BYTES]>::with_capacity(words_for(len));
        for half in self.halves(at, words_for(len)) {
            words.extend(half.iter().map(|word| word.load(Relaxed).to_ne_bytes()));
        }
        let mut bytes = words.into_flattened();
        bytes.truncate(len);
        bytes
    }
}
