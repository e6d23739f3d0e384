//! One record in a shard's log: a head of a few words, the name, and the value unless it is large.

use std::borrow::Cow;
use std::sync::atomic::Ordering::Relaxed;

use xxhash_rust::xxh3::xxh3_64;

use crate::base::bytes::put_counted;
use crate::base::circle::{Circle, to_words, words_for};
use crate::base::clock::Timestamp;
use crate::parts::backend::Address;
use crate::parts::blob::BlobFile;
use crate::parts::expiry::Lifetime;

/// The words that every record starts with.
const SHAPE: usize = 0;
const STAMP: usize = 1;
const EXPIRY: usize = 2;
const CHECKSUM: usize = 3;
const FIXED_WORDS: usize = 4;

/// The fields of the shape, above the 27 bits of the value's length.
const NAME_SHIFT: u32 = 27;
const KIND_SHIFT: u32 = 46;
const SLIDING: u64 = 1 << 49;
const LARGE: u64 = 1 << 50;
const DEAD: u64 = 1 << 51;
const SEALED_BITS: u64 = (1 << 52) - 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Entry,
    Tag,
    Epoch,
    Removals,
    Lease,
}

const KINDS: [Kind; 6] =
    [Kind::Entry, Kind::Tag, Kind::Epoch, Kind::Removals, Kind::Lease, Kind::Entry];

/// The number of the kind, in the shape of an entry that has a blob.
const WITH_BLOB: u64 = 5;

/// What a record is found by.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Name<'a> {
    pub(crate) kind: Kind,
    pub(crate) bytes: Cow<'a, [u8]>,
    /// Of the bytes alone, so that an entry and its lease fall in one shard.
    pub(crate) hash: u64,
}

impl<'a> Name<'a> {
    /// Starts the names in a namespace. No text has this byte, so no key can spell such a name.
    pub(crate) const IN_NAMESPACE: u8 = 0xff;

    #[inline]
    pub(crate) fn new(kind: Kind, bytes: impl Into<Cow<'a, [u8]>>) -> Self {
        let bytes = bytes.into();
        Self { kind, hash: xxh3_64(&bytes), bytes }
    }

    #[inline]
    pub(crate) fn of(namespace: &str, address: Address<'a>) -> Self {
        let (kind, key) = match address {
            Address::Entry(key) => (Kind::Entry, key),
            Address::Tag(tag) => (Kind::Tag, tag),
            Address::Epoch => (Kind::Epoch, ""),
            Address::Removals => (Kind::Removals, ""),
        };
        if namespace.is_empty() {
            return Self::new(kind, key.as_bytes());
        }
        let mut bytes = vec![Self::IN_NAMESPACE];
        put_counted(&mut bytes, namespace.as_bytes());
        bytes.extend_from_slice(key.as_bytes());
        Self::new(kind, bytes)
    }

    /// The key or tag, if this is a name in the namespace whose empty name is `namespace`.
    pub(crate) fn within(&self, namespace: &Name<'_>) -> Option<&str> {
        str::from_utf8(self.bytes.strip_prefix(&*namespace.bytes)?).ok()
    }

    pub(crate) fn lease(&self) -> Name<'_> {
        Name { kind: Kind::Lease, bytes: Cow::Borrowed(&self.bytes), hash: self.hash }
    }

    pub(crate) fn into_owned(self) -> Name<'static> {
        Name { kind: self.kind, bytes: self.bytes.into_owned().into(), hash: self.hash }
    }
}

/// The file that holds a large value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct LargeValue {
    pub(crate) id: u64,
    pub(crate) checksum: u64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Head {
    pub(crate) kind: Kind,
    pub(crate) name_len: usize,
    pub(crate) value_len: usize,
    /// The store's count of bytes written when the record was added, or last spared from eviction.
    pub(crate) stamp: u64,
    pub(crate) expires_at: Timestamp,
    /// Only for a record whose reads move its expiry on.
    pub(crate) sliding: Option<Lifetime>,
    pub(crate) large: Option<LargeValue>,
    pub(crate) blob: Option<BlobFile>,
    pub(crate) checksum: u64,
}

/// What starts at some place in a log.
pub(crate) enum Contents {
    Live(Head),
    /// A record that was replaced or removed, and how many words it still takes.
    Dead(usize),
}

/// Puts 12 check bits above `bits`. They guard the words that change after a record is written.
#[inline]
fn seal(bits: u64) -> u64 {
    bits | ((bits ^ SEALED_BITS).wrapping_mul(0x9e37_79b9_7f4a_7c15) & !SEALED_BITS)
}

#[inline]
fn unseal(word: u64) -> Option<u64> {
    Some(word & SEALED_BITS).filter(|bits| seal(*bits) == word)
}

impl Head {
    #[inline]
    pub(crate) fn at(log: Circle<'_>, at: usize) -> Option<Contents> {
        let word = |place: usize| log.word(at + place).load(Relaxed);
        let shape = unseal(log.0.get(at)?.load(Relaxed))?;
        let (is_sliding, is_large) = (shape & SLIDING != 0, shape & LARGE != 0);
        let large_at = FIXED_WORDS + 2 * usize::from(is_sliding);
        let (kind, blob_at) = (shape >> KIND_SHIFT & 7, large_at + 2 * usize::from(is_large));
        let mut head = Self {
            kind: *KINDS.get(kind as usize)?,
            name_len: (shape >> NAME_SHIFT) as usize & ((1 << (KIND_SHIFT - NAME_SHIFT)) - 1),
            value_len: shape as usize & ((1 << NAME_SHIFT) - 1),
            stamp: word(STAMP),
            expires_at: Timestamp::ZERO,
            sliding: is_sliding
                .then(|| Lifetime::from_millis(word(FIXED_WORDS), word(FIXED_WORDS + 1))),
            large: is_large
                .then(|| LargeValue { id: word(large_at), checksum: word(large_at + 1) }),
            blob: (kind == WITH_BLOB)
                .then(|| BlobFile::from_words(std::array::from_fn(|at| word(blob_at + at)))),
            checksum: word(CHECKSUM),
        };
        if head.words() > log.len() {
            return None;
        }
        if shape & DEAD != 0 {
            return Some(Contents::Dead(head.words()));
        }
        head.expires_at = match unseal(word(EXPIRY))? {
            SEALED_BITS => Timestamp::NEVER,
            millis => Timestamp(millis),
        };
        Some(Contents::Live(head))
    }

    #[inline]
    pub(crate) fn live_at(log: Circle<'_>, at: usize) -> Option<Self> {
        if let Contents::Live(head) = Self::at(log, at)? { Some(head) } else { None }
    }

    /// The age of the record at `at`, dead or alive, is the count of bytes written less this.
    pub(crate) fn stamp_at(log: Circle<'_>, at: usize) -> u64 {
        log.word(at + STAMP).load(Relaxed)
    }

    #[inline]
    fn shape(&self) -> u64 {
        let flags = self.sliding.map_or(0, |_| SLIDING) | self.large.map_or(0, |_| LARGE);
        self.value_len as u64
            | (self.name_len as u64) << NAME_SHIFT
            | self.blob.map_or(self.kind as u64, |_| WITH_BLOB) << KIND_SHIFT
            | flags
    }

    #[inline]
    fn name_offset(&self) -> usize {
        FIXED_WORDS
            + 2 * (usize::from(self.sliding.is_some()) + usize::from(self.large.is_some()))
            + self.blob.map_or(0, |_| BlobFile::WORDS)
    }

    #[inline]
    fn value_offset(&self) -> usize {
        self.name_offset() + words_for(self.name_len)
    }

    #[inline]
    fn packed_len(&self) -> usize {
        if self.large.is_some() { 0 } else { self.value_len }
    }

    /// The length of the whole record.
    #[inline]
    pub(crate) fn words(&self) -> usize {
        self.value_offset() + words_for(self.packed_len())
    }

    /// Covers all but the stamp and the expiry. `packed` is empty for a large value.
    #[inline]
    pub(crate) fn checksum_of(&self, name: &Name<'_>, packed: &[u8]) -> u64 {
        let (deadline, window) = self.sliding.unwrap_or_default().to_millis();
        let (id, value) =
            self.large.map_or_else(|| (0, xxh3_64(packed)), |it| (it.id, it.checksum));
        let blob =
            self.blob.map_or(0, |it| xxh3_64(it.to_words().map(u64::to_le_bytes).as_flattened()));
        xxh3_64(
            [self.shape(), name.hash, value, deadline, window, id ^ blob]
                .map(u64::to_le_bytes)
                .as_flattened(),
        )
    }

    #[inline]
    pub(crate) fn has_name(&self, log: Circle<'_>, at: usize, name: &Name<'_>) -> bool {
        (self.kind, self.name_len) == (name.kind, name.bytes.len())
            && log.load(at + self.name_offset(), words_for(self.name_len)).eq(to_words(&name.bytes))
    }

    pub(crate) fn name(&self, log: Circle<'_>, at: usize) -> Name<'static> {
        Name::new(self.kind, log.read(at + self.name_offset(), self.name_len))
    }

    /// The packed value, if the checksum shows that it and `name` are what was written.
    #[inline]
    pub(crate) fn value(&self, log: Circle<'_>, at: usize, name: &Name<'_>) -> Option<Vec<u8>> {
        let packed = log.read(at + self.value_offset(), self.packed_len());
        (self.checksum_of(name, &packed) == self.checksum).then_some(packed)
    }

    pub(crate) fn write(&self, log: Circle<'_>, at: usize, name: &Name<'_>, packed: &[u8]) {
        let fixed = [seal(self.shape()), self.stamp, seal_expiry(self.expires_at), self.checksum];
        let sliding = self.sliding.map(|lifetime| <[u64; 2]>::from(lifetime.to_millis()));
        let large = self.large.map(|large| [large.id, large.checksum]);
        let optional = sliding.into_iter().chain(large).flatten();
        let blob = self.blob.into_iter().flat_map(BlobFile::to_words);
        log.store(at, fixed.into_iter().chain(optional).chain(blob));
        log.store(at + self.name_offset(), to_words(&name.bytes));
        log.store(at + self.value_offset(), to_words(packed));
    }

    /// Wipes the record, so that nothing can revive it and no secret stays behind.
    pub(crate) fn erase(&self, log: Circle<'_>, at: usize) {
        log.word(at + SHAPE).store(seal(self.shape() | DEAD), Relaxed);
        log.store(at + EXPIRY, std::iter::repeat_n(0, self.words() - EXPIRY));
    }

    pub(crate) fn set_stamp(log: Circle<'_>, at: usize, stamp: u64) {
        log.word(at + STAMP).store(stamp, Relaxed);
    }

    pub(crate) fn set_expiry(log: Circle<'_>, at: usize, expires_at: Timestamp) {
        log.word(at + EXPIRY).store(seal_expiry(expires_at), Relaxed);
    }
}

fn seal_expiry(expires_at: Timestamp) -> u64 {
    seal(expires_at.0.min(SEALED_BITS))
}
