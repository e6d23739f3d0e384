//! The bytes of an entry's file: a header, the full key, the value.

use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::base::bytes::Reader;
use crate::base::clock::Timestamp;
use crate::base::limits::{MAX_KEY_BYTES, MAX_VALUE_BYTES};
use crate::parts::expiry::Lifetime;
use crate::{Error, ErrorKind, Result};

const MAGIC: [u8; 3] = *b"HCE";
const VERSION: u8 = 1;

pub(crate) const HEADER_BYTES: usize = 64;

/// Every version keeps the header's checksum here, so that a newer entry is told from damage.
pub(crate) const CHECKSUM_OFFSET: usize = 48;

/// Readers write this field without a lock, so no checksum covers it.
pub(crate) const USED_AT_OFFSET: u64 = 56;

/// A full key holds a cache's name as well as the key.
const MAX_FULL_KEY_BYTES: usize = 2 * MAX_KEY_BYTES + 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Header {
    pub(crate) key_len: usize,
    pub(crate) value_len: usize,
    pub(crate) lifetime: Lifetime,
    pub(crate) expires_at: Timestamp,
    body_checksum: u64,
    /// The store's odometer when the entry was last used.
    pub(crate) used_at: u64,
}

pub(crate) fn damaged(why: &str) -> Error {
    Error::new(ErrorKind::Damaged, format!("the entry is damaged: {why}"))
}

fn body_checksum(key: &[u8], value: &[u8]) -> u64 {
    xxh3_64_with_seed(value, xxh3_64(key))
}

impl Header {
    pub(crate) fn new(
        key: &[u8],
        value: &[u8],
        lifetime: Lifetime,
        now: Timestamp,
        used_at: u64,
    ) -> Self {
        Self {
            key_len: key.len(),
            value_len: value.len(),
            lifetime,
            expires_at: lifetime.end(now),
            body_checksum: body_checksum(key, value),
            used_at,
        }
    }

    pub(crate) fn file_len(&self) -> usize {
        HEADER_BYTES + self.key_len + self.value_len
    }

    pub(crate) fn has_contents_of(&self, other: &Self) -> bool {
        self.body_checksum == other.body_checksum && self.lifetime == other.lifetime
    }

    pub(crate) fn expiring_at(self, expires_at: Timestamp) -> Self {
        Self { expires_at, ..self }
    }

    pub(crate) fn encode(&self) -> [u8; HEADER_BYTES] {
        let mut out = [0; HEADER_BYTES];
        out[..3].copy_from_slice(&MAGIC);
        out[3] = VERSION;
        out[4..8].copy_from_slice(&(self.key_len as u32).to_le_bytes());
        let (deadline, sliding) = self.lifetime.to_millis();
        let fields =
            [self.value_len as u64, deadline, sliding, self.expires_at.0, self.body_checksum];
        for (field, place) in fields.iter().zip(out[8..].chunks_exact_mut(8)) {
            place.copy_from_slice(&field.to_le_bytes());
        }
        let checksum = xxh3_64(&out[..CHECKSUM_OFFSET]);
        out[CHECKSUM_OFFSET..][..8].copy_from_slice(&checksum.to_le_bytes());
        out[USED_AT_OFFSET as usize..].copy_from_slice(&self.used_at.to_le_bytes());
        out
    }

    /// Reads the header at the start of `bytes`.
    pub(crate) fn decode(bytes: &[u8]) -> Result<Self> {
        let mut reader = Reader(bytes);
        let mut fields = || {
            let (magic, version, key_len) = (reader.array()?, reader.u8()?, reader.u32()?);
            let header = Self {
                key_len: key_len as usize,
                value_len: usize::try_from(reader.u64()?).unwrap_or(usize::MAX),
                lifetime: Lifetime::from_millis(reader.u64()?, reader.u64()?),
                expires_at: Timestamp(reader.u64()?),
                body_checksum: reader.u64()?,
                used_at: 0,
            };
            Some((magic, version, reader.u64()?, Self { used_at: reader.u64()?, ..header }))
        };
        let (magic, version, checksum, header) =
            fields().ok_or_else(|| damaged("it is cut short"))?;
        if magic != MAGIC || version == 0 || checksum != xxh3_64(&bytes[..CHECKSUM_OFFSET]) {
            return Err(damaged("its header's checksum is wrong"));
        }
        if version > VERSION {
            return Err(Error::newer_format("entry", version));
        }
        if header.key_len > MAX_FULL_KEY_BYTES || header.value_len > MAX_VALUE_BYTES {
            return Err(damaged("its length is past the limit"));
        }
        Ok(header)
    }

    pub(crate) fn verify(&self, key: &[u8], value: &[u8]) -> Result<()> {
        if self.body_checksum != body_checksum(key, value) {
            return Err(damaged("its checksum is wrong"));
        }
        Ok(())
    }
}
