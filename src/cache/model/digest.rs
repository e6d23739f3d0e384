//! SHA-256 digests that do not depend on the order of a hash map's entries.
//!
//! A key's digest is a stored format.

use std::fmt::{self, Debug, Write};
use std::hash::Hasher;

use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};
use sha2::{Digest as _, Sha256};

/// A collection with fewer members than this has their digests sorted.
const MAX_SORTED: usize = 1024;

/// The width of the sum that a larger one gets, which is LtHash32's.
const LANES: usize = 1024;

/// Stands for what a memoized result depends on besides its key, such as the program's build.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Fingerprint(pub(crate) u128);

impl Fingerprint {
    /// Of a value that depends on nothing else.
    pub(crate) const NONE: Self = Self(0);

    /// This fingerprint, and then whatever `write` adds.
    pub(crate) fn followed_by(self, write: impl FnOnce(&mut Digest)) -> Self {
        let mut digest = Digest::default();
        digest.write(&self.0.to_le_bytes());
        write(&mut digest);
        Self(u128::from_le_bytes(digest.finalize().as_chunks().0[0]))
    }
}

/// It takes bounded memory, however much is written to it.
#[derive(Default)]
pub(crate) struct Digest {
    hasher: Sha256,
    /// The unordered collections that are being written, each with the hasher that it interrupted.
    open: Vec<(Sha256, Multiset)>,
}

/// Takes collections in which the order of the members does not count.
pub(crate) trait Unordered {
    fn open_unordered(&mut self);
    fn end_member(&mut self);
    fn close_unordered(&mut self);
}

impl Unordered for Digest {
    fn open_unordered(&mut self) {
        self.open.push((std::mem::take(&mut self.hasher), Multiset::default()));
    }

    fn end_member(&mut self) {
        if let Some((_, members)) = self.open.last_mut() {
            members.insert(self.hasher.finalize_reset().into());
        }
    }

    fn close_unordered(&mut self) {
        if let Some((outer, members)) = self.open.pop() {
            self.hasher = outer;
            // No text has this byte, so none can pass for a collection.
            self.hasher.update([0xff]);
            self.hasher.update(members.digest());
        }
    }
}

impl Digest {
    /// Adds what `value` prints, whatever the order of its maps and sets.
    pub(crate) fn write_debug(&mut self, value: &(impl Debug + ?Sized)) {
        let mut reader =
            DebugReader { digest: self, quoting: Quoting::Outside, depths: Vec::new() };
        // If it fails, what it has printed is all that there is to tell it by.
        write!(reader, "{value:?}").ok();
        while !reader.depths.is_empty() {
            reader.close_unordered();
        }
    }

    pub(crate) fn finalize(self) -> [u8; 32] {
        self.hasher.finalize().into()
    }
}

impl Hasher for Digest {
    fn write(&mut self, bytes: &[u8]) {
        self.hasher.update(bytes);
    }

    fn finish(&self) -> u64 {
        u64::from_le_bytes(self.hasher.clone().finalize().as_chunks().0[0])
    }
}

#[derive(Default)]
struct Multiset {
    digests: Vec<[u8; 32]>,
    /// A sum of the digests themselves would be too narrow to resist a birthday attack.
    sum: Option<Box<[u32; LANES]>>,
}

impl Multiset {
    fn insert(&mut self, digest: [u8; 32]) {
        self.digests.push(digest);
        if self.digests.len() == MAX_SORTED {
            self.sum.get_or_insert_with(|| Box::new([0; LANES]));
            self.add_to_sum();
        }
    }

    fn add_to_sum(&mut self) {
        let Some(sum) = &mut self.sum else { return };
        let mut lanes = [0_u32; LANES];
        for digest in self.digests.drain(..) {
            ChaCha8Rng::from_seed(digest).fill(&mut lanes);
            sum.iter_mut().zip(&lanes).for_each(|(sum, lane)| *sum = sum.wrapping_add(*lane));
        }
    }

    fn digest(mut self) -> [u8; 32] {
        self.add_to_sum();
        self.digests.sort_unstable();
        let mut hasher = Sha256::new_with_prefix([u8::from(self.sum.is_some())]);
        hasher.update(self.digests.as_flattened());
        self.sum
            .iter()
            .flat_map(|sum| sum.iter())
            .for_each(|lane| hasher.update(lane.to_le_bytes()));
        hasher.finalize().into()
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Quoting {
    Outside,
    Inside { quote: u8 },
    AfterBackslash { quote: u8 },
}

/// Finds the maps and sets in the output of `Debug`.
///
/// The formatter writes their braces and commas as pieces of their own. Anything else counts in the
/// order in which it comes, which at worst tells equal values apart.
struct DebugReader<'a> {
    digest: &'a mut Digest,
    quoting: Quoting,
    /// For each open map or set, how many other brackets are open in its current member.
    depths: Vec<usize>,
}

impl DebugReader<'_> {
    fn close_unordered(&mut self) {
        self.depths.pop();
        self.digest.end_member();
        self.digest.close_unordered();
    }

    fn follow(&mut self, byte: u8) {
        match (self.quoting, byte, self.depths.last_mut()) {
            (Quoting::Outside, b'"' | b'\'', _) => self.quoting = Quoting::Inside { quote: byte },
            (Quoting::Outside, b'(' | b'[' | b'{', Some(depth)) => *depth += 1,
            (Quoting::Outside, b')' | b']' | b'}', Some(depth)) => *depth = depth.saturating_sub(1),
            (Quoting::Inside { quote }, b'\\', _) => {
                self.quoting = Quoting::AfterBackslash { quote }
            }
            (Quoting::Inside { quote }, ..) if byte == quote => self.quoting = Quoting::Outside,
            (Quoting::AfterBackslash { quote }, ..) => self.quoting = Quoting::Inside { quote },
            _ => {}
        }
    }
}

impl Write for DebugReader<'_> {
    fn write_str(&mut self, piece: &str) -> fmt::Result {
        match (self.quoting, piece, self.depths.last()) {
            (Quoting::Outside, "{", _) => {
                self.depths.push(0);
                self.digest.open_unordered();
            }
            (Quoting::Outside, ", ", Some(0)) => self.digest.end_member(),
            (Quoting::Outside, "}", Some(0)) => self.close_unordered(),
            _ => {
                piece.bytes().for_each(|byte| self.follow(byte));
                self.digest.write(piece.as_bytes());
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::collections::{HashMap, HashSet};

    use super::*;

    fn of(value: impl Debug) -> Fingerprint {
        Fingerprint::NONE.followed_by(|digest| digest.write_debug(&value))
    }

    #[derive(Debug, PartialEq, Eq, Hash)]
    struct Pair {
        left: u32,
        right: (char, String),
    }

    #[test]
    fn equal_maps_and_sets_have_one_digest_at_any_size_and_depth() {
        for size in [0, 2, 20, MAX_SORTED as u32, MAX_SORTED as u32 + 5] {
            let pair = |left| Pair { left, right: ('"', format!("{{ '\\\", {left}")) };
            let map = |size| -> HashMap<_, HashSet<_>> {
                (0..size).map(|left| (pair(left), (0..left % 4).collect())).collect()
            };
            assert_eq!(of([Some(map(size))]), of([Some(map(size))]), "{size}");
            assert_ne!(of(map(size)), of(map(size + 1)), "{size}");
        }
    }

    #[test]
    fn any_other_order_counts() {
        assert_ne!(of(["{", "a", "b", "}"]), of(["{", "b", "a", "}"]));
        assert_ne!(of(['{', 'a', 'b', '}']), of(['{', 'b', 'a', '}']));
        assert_ne!(of(format_args!("{}", "{a, b}")), of(format_args!("{}", "{b, a}")));
        assert_ne!(of(HashSet::from([[0, 1, 2, 3]])), of(HashSet::from([[0, 2, 1, 3]])));
        assert_ne!(of(HashMap::from([(1, 1), (2, 2)])), of(HashMap::from([(1, 2), (2, 1)])));
        let pairs = |numbers: [u32; 2]| -> HashSet<_> {
            numbers
                .into_iter()
                .zip(['a', 'b'])
                .map(|(left, it)| Pair { left, right: (it, "".into()) })
                .collect()
        };
        assert_ne!(of(pairs([1, 2])), of(pairs([2, 1])));
    }
}
