//! The keys that were evicted last, as fingerprints. Each set of them is a small queue of its own.

use super::usage::Time;
use crate::parts::change_log::NameHash;

const WAYS: usize = 8;
const GHOSTS_PER_KEY: usize = 3;

/// The sets are made this many at a time, when first needed, so that no write zeroes them all.
const CHUNK: usize = 1024;

/// A word has the fingerprint, then the origin, and then the low bits of the time.
const TIME_MASK: u16 = 0x7fff;

/// The queue that a key was evicted from.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Origin {
    Small,
    Main,
}

#[derive(Clone, Copy)]
pub(super) struct Ghost {
    pub(super) origin: Origin,
    evicted_at: Time,
}

impl Ghost {
    pub(super) fn new(origin: Origin, now: Time) -> Self {
        Self { origin, evicted_at: now }
    }

    pub(super) fn age(self, now: Time) -> u32 {
        now.since(self.evicted_at) & u32::from(TIME_MASK)
    }
}

/// Each set has its newest ghost first, and zeros last.
#[derive(Default)]
pub(super) struct Ghosts {
    sets: usize,
    chunks: Vec<Vec<[u32; WAYS]>>,
}

impl Ghosts {
    /// The number of its set, and its fingerprint.
    fn locate(&self, hash: NameHash) -> (usize, u32) {
        ((((hash.0 >> 16) * self.sets as u64) >> 32) as usize, (hash.0 as u16).max(1).into())
    }

    /// The table is made for the number of `keys` in memory, and made again if that has doubled.
    pub(super) fn add(&mut self, hash: NameHash, ghost: Ghost, keys: usize) {
        let sets = keys * GHOSTS_PER_KEY / WAYS + 1;
        if self.sets <= sets / 2 {
            *self = Self { sets, chunks: vec![Vec::new(); sets.div_ceil(CHUNK)] };
        }
        let (number, fingerprint) = self.locate(hash);
        let chunk = &mut self.chunks[number / CHUNK];
        if chunk.is_empty() {
            *chunk = vec![[0; WAYS]; CHUNK.min(self.sets - number / CHUNK * CHUNK)];
        }
        let (set, time) = (&mut chunk[number % CHUNK], u32::from(ghost.evicted_at.0 & TIME_MASK));
        set.copy_within(..WAYS - 1, 1);
        set[0] = fingerprint << 16 | (ghost.origin as u32) << 15 | time;
    }

    pub(super) fn take(&mut self, hash: NameHash) -> Option<Ghost> {
        let (number, fingerprint) = self.locate(hash);
        let set = self.chunks.get_mut(number / CHUNK)?.get_mut(number % CHUNK)?;
        let way = set.iter().position(|word| word >> 16 == fingerprint)?;
        let word = set[way] as u16;
        set.copy_within(way + 1.., way);
        set[WAYS - 1] = 0;
        let origin = if word > TIME_MASK { Origin::Main } else { Origin::Small };
        Some(Ghost::new(origin, Time(word)))
    }
}
