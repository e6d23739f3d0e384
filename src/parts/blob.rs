//! What names a blob's file, in a cache's record and in the store's.

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct BlobId {
    pub(crate) key_hash: u64,
    pub(crate) number: u64,
}

impl BlobId {
    /// The reverse of `to_string`.
    pub(crate) fn parse(name: &str) -> Option<Self> {
        let (key_hash, number) = name.split_once('-')?;
        let [key_hash, number] = [key_hash, number].map(|hex| u64::from_str_radix(hex, 16).ok());
        Some(Self { key_hash: key_hash?, number: number? })
    }
}

/// The file's name.
impl fmt::Display for BlobId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}-{:016x}", self.key_hash, self.number)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct BlobFile {
    pub(crate) id: BlobId,
    pub(crate) len: u64,
}

impl BlobFile {
    pub(crate) const WORDS: usize = 3;

    pub(crate) fn from_words([key_hash, number, len]: [u64; Self::WORDS]) -> Self {
        Self { id: BlobId { key_hash, number }, len }
    }

    pub(crate) fn to_words(self) -> [u64; Self::WORDS] {
        [self.id.key_hash, self.id.number, self.len]
    }
}
