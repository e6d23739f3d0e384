//! The keys of memory's map, which can be found by their text or by their seat.
//!
//! A seat remembers only its key's hash, so that no entry needs a second, shared copy of its text.

use std::hash::{BuildHasher, BuildHasherDefault, Hash, Hasher};
use std::sync::LazyLock;
use std::sync::atomic::AtomicU8;

use foldhash::fast::RandomState;
use papaya::Equivalent;

#[inline]
pub(super) fn hash_of(text: &str) -> u64 {
    static SEEDED: LazyLock<RandomState> = LazyLock::new(RandomState::default);
    SEEDED.hash_one(text)
}

pub(super) struct Name {
    pub(super) text: Box<str>,
    pub(super) seat: u32,
    /// Here and not with the value, where it would take a word of its own.
    pub(super) uses: AtomicU8,
}

pub(super) struct ByText<'a>(pub(super) &'a str);

pub(super) struct BySeat {
    pub(super) hash: u64,
    pub(super) seat: usize,
}

impl PartialEq for Name {
    fn eq(&self, other: &Self) -> bool {
        self.text == other.text
    }
}

impl Eq for Name {}

impl Hash for Name {
    fn hash<H: Hasher>(&self, state: &mut H) {
        ByText(&self.text).hash(state);
    }
}

impl Hash for ByText<'_> {
    #[inline]
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(hash_of(self.0));
    }
}

impl Hash for BySeat {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(self.hash);
    }
}

impl Equivalent<Name> for ByText<'_> {
    #[inline]
    fn equivalent(&self, name: &Name) -> bool {
        self.0 == &*name.text
    }
}

impl Equivalent<Name> for BySeat {
    fn equivalent(&self, name: &Name) -> bool {
        self.seat == name.seat as usize
    }
}

pub(super) type Prehashed = BuildHasherDefault<PassThrough>;

#[derive(Default)]
pub(super) struct PassThrough(u64);

impl Hasher for PassThrough {
    #[inline]
    fn write_u64(&mut self, hash: u64) {
        self.0 = hash;
    }

    fn write(&mut self, _: &[u8]) {
        unreachable!("every key above writes one u64");
    }

    #[inline]
    fn finish(&self) -> u64 {
        self.0
    }
}
