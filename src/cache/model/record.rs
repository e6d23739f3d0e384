//! The bytes that a cache keeps in its store for one key.

use std::time::Duration;

use smallvec::SmallVec;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::freshness::{Details, Fingerprint, Freshness, Sliding, Tag};
use crate::base::bytes::{Reader, put_counted};
use crate::base::clock::{Timestamp, millis};
use crate::base::limits::{MAX_VALUE_BYTES, check_size};
use crate::base::process::random;
use crate::parts::backend::{EntryWrite, Put, Replaces};
use crate::parts::blob::BlobFile;
use crate::{Error, ErrorKind, Expiry, Result};

const MAGIC: [u8; 3] = *b"HCR";
const VERSION: u8 = 3;

/// Leaves room in a stored value for the record's own fields.
pub(crate) const MAX_ENCODED_BYTES: usize = MAX_VALUE_BYTES - (64 << 10);

/// Every version has its checksum here, over all that follows, so that a newer record is told
/// from a damaged one.
const CHECKSUM: std::ops::Range<usize> = 4..12;

const HAS_VALUE: u8 = 1;
const HAS_SLIDING: u8 = 2;
const HAS_REFRESH: u8 = 4;
const HAS_FAILURE: u8 = 8;
const HAS_VALIDATOR: u8 = 16;
const HAS_FINGERPRINT: u8 = 32;
const HAS_VALUE_VERSION: u8 = 64;
const HAS_NOTES: u8 = 128;
/// This one is in the byte that counts the tags.
const HAS_UNSTORED_LOAD: u8 = 128;

/// A record from further in the future than this was written before the clock was set back.
const CLOCK_SKEW: Duration = Duration::from_secs(5);

const MAX_TAGS: usize = 64;
const MAX_TAG_BYTES: usize = 256;
const MAX_VALIDATOR_BYTES: usize = 1024;

pub(crate) fn check_tag(tag: &str) -> Result<()> {
    check_size("tag", tag.len(), MAX_TAG_BYTES)
}

/// A tag that is named twice counts once.
pub(crate) fn check_tags<'a>(tags: impl Iterator<Item = &'a str>) -> Result<()> {
    if tags.size_hint().1 == Some(0) {
        return Ok(());
    }
    let mut tags: Vec<_> = tags.collect();
    tags.sort_unstable();
    tags.dedup();
    if tags.len() > MAX_TAGS {
        let count = tags.len();
        return Err(Error::invalid(format!("the entry has {count} tags; the limit is {MAX_TAGS}")));
    }
    tags.into_iter().try_for_each(check_tag)
}

pub(crate) fn check_limits(details: &Details) -> Result<()> {
    check_tags(details.tags.iter().map(|tag| tag.name.as_str()))?;
    check_size("validator", details.validator.as_ref().map_or(0, String::len), MAX_VALIDATOR_BYTES)
}

/// How a value was encoded.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Form {
    /// By a custom codec or the command line, or by an earlier release in serde's compact form.
    Compact,
    /// By release 0.2, in serde's human-readable form.
    Readable,
    /// By the default codec, from the type and build that `type_id` stands for.
    Typed { type_id: u64, notes: Vec<u8> },
    /// It is this file, and the record's value is only the file's checksums.
    Blob(BlobFile),
}

impl Form {
    fn has_notes(&self) -> bool {
        matches!(self, Self::Typed { notes, .. } if !notes.is_empty())
    }

    fn write(&self, out: &mut Vec<u8>) {
        match self {
            Self::Compact => out.push(1),
            Self::Readable => out.push(2),
            Self::Blob(blob) => out.extend(
                [4].into_iter().chain(blob.to_words().into_iter().flat_map(u64::to_le_bytes)),
            ),
            Self::Typed { type_id, notes } => {
                out.push(3);
                out.extend(type_id.to_le_bytes());
                if self.has_notes() {
                    put_counted(out, notes);
                }
            }
        }
    }

    fn read(reader: &mut Reader<'_>, flags: u8) -> Option<Self> {
        match reader.u8()? {
            1 => Some(Self::Compact),
            2 => Some(Self::Readable),
            3 => Some(Self::Typed {
                type_id: reader.u64()?,
                notes: if flags & HAS_NOTES == 0 { Vec::new() } else { reader.counted()?.to_vec() },
            }),
            4 => Some(Self::Blob(BlobFile::from_words([
                reader.u64()?,
                reader.u64()?,
                reader.u64()?,
            ]))),
            _ => None,
        }
    }
}

/// A buffer for an encoded value of `len` bytes, with room to become its record in place.
pub(crate) fn buffer_for(len: usize) -> Vec<u8> {
    Vec::with_capacity(len + len / 32 + 256)
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Record {
    /// The record is valid while the cache's epoch marker holds this.
    pub(crate) epoch: u64,
    pub(crate) written_at: Timestamp,
    pub(crate) freshness: Freshness,
    /// What the writer gave as the cache's `value_version`.
    pub(crate) value_version: u32,
    /// `None` in a record that only says that a load failed, or could not be stored.
    form: Option<Form>,
    /// The value ends this. What comes before it is replaced whenever the record is encoded, so
    /// that a large value is never copied.
    bytes: Vec<u8>,
    value_start: usize,
}

/// Seeded with the key, so that no key's record passes for another's.
fn checksum(key: &str, version: u8, body: &[u8]) -> [u8; 8] {
    xxh3_64_with_seed(body, xxh3_64(key.as_bytes()) ^ u64::from(version)).to_le_bytes()
}

impl Record {
    /// A record of no epoch yet.
    pub(crate) fn new(
        value: Option<(Vec<u8>, Form)>,
        value_version: u32,
        freshness: Freshness,
        now: Timestamp,
    ) -> Self {
        let (bytes, form) = value.unzip();
        let bytes = bytes.unwrap_or_default();
        Self { epoch: 0, written_at: now, freshness, value_version, form, bytes, value_start: 0 }
    }

    pub(crate) fn value(&self) -> Option<(&[u8], &Form)> {
        Some((&self.bytes[self.value_start..], self.form.as_ref()?))
    }

    pub(crate) fn blob(&self) -> Option<BlobFile> {
        if let Some(Form::Blob(blob)) = self.form { Some(blob) } else { None }
    }

    /// The length of the value, or of the blob.
    pub(crate) fn size(&self) -> Option<u64> {
        self.blob().map(|blob| blob.len).or(self.value().map(|(value, _)| value.len() as u64))
    }

    /// Encodes it for a conditional write at `now`.
    pub(crate) fn put(&mut self, key: &str, now: Timestamp, replaces: Replaces) -> Put<'_> {
        let (expiry, blob) = (Expiry::between(now, self.freshness.kept_until), self.blob());
        Put { value: self.encode(key), expiry, replaces, blob }
    }

    /// Encodes it for a caller's write at `now`.
    pub(crate) fn write<'a>(&'a mut self, key: &'a str, now: Timestamp) -> EntryWrite<'a> {
        let Put { value, expiry, blob, .. } = self.put(key, now, Replaces::Anything);
        EntryWrite { key, record: Some((value, expiry)), blob }
    }

    /// The bytes that it was last decoded from, or encoded to.
    pub(crate) fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// Whether it is of the present epoch and time. Its tags remain to be checked.
    pub(crate) fn is_current(&self, epoch: Option<u64>, now: Timestamp) -> bool {
        Some(self.epoch) == epoch
            && self.written_at <= now + CLOCK_SKEW
            && now < self.freshness.kept_until
    }

    /// No two encodings start alike, which lets a conditional write name a record by its start.
    pub(crate) fn encode(&mut self, key: &str) -> &[u8] {
        let (freshness, details) = (&self.freshness, self.freshness.details());
        let mut flags = if self.form.is_some() { HAS_VALUE } else { 0 };
        let mut numbers =
            SmallVec::<[u64; 16]>::from_slice(&[random(), self.epoch, self.written_at.0]);
        numbers.extend([freshness.fresh_until.0, freshness.stale_until.0, freshness.kept_until.0]);
        if let Some(Sliding { window, fresh_limit, hard_limit }) = details.sliding {
            flags |= HAS_SLIDING;
            numbers.extend([millis(window), fresh_limit.0, hard_limit.0]);
        }
        if let Some(refresh_at) = details.refresh_at {
            flags |= HAS_REFRESH;
            numbers.push(refresh_at.0);
        }
        if freshness.paused_until() > Timestamp::ZERO {
            flags |= HAS_FAILURE;
            numbers.extend([details.retry_at.0, details.failed_until.0]);
        }
        numbers.extend(details.unstored_load);
        let tag_count =
            details.tags.len() as u8 | details.unstored_load.map_or(0, |_| HAS_UNSTORED_LOAD);
        if details.validator.is_some() {
            flags |= HAS_VALIDATOR;
        }
        if details.fingerprint != Fingerprint::NONE {
            flags |= HAS_FINGERPRINT;
        }
        if self.value_version != 0 {
            flags |= HAS_VALUE_VERSION;
        }
        if self.form.as_ref().is_some_and(Form::has_notes) {
            flags |= HAS_NOTES;
        }
        let mut out = Vec::with_capacity(128);
        out.extend(MAGIC.into_iter().chain([VERSION]).chain([0; 8]));
        out.extend([flags, tag_count]);
        numbers.iter().for_each(|number| out.extend(number.to_le_bytes()));
        if let Some(validator) = &details.validator {
            put_counted(&mut out, validator.as_bytes());
        }
        for tag in &details.tags {
            put_counted(&mut out, tag.name.as_bytes());
            out.extend(tag.generation.to_le_bytes());
        }
        if flags & HAS_FINGERPRINT != 0 {
            out.extend(details.fingerprint.0.to_le_bytes());
        }
        if flags & HAS_VALUE_VERSION != 0 {
            out.extend(self.value_version.to_le_bytes());
        }
        if let Some(form) = &self.form {
            form.write(&mut out);
        }
        self.replace_header(&out);
        let checksum = checksum(key, VERSION, &self.bytes[CHECKSUM.end..]);
        self.bytes[CHECKSUM].copy_from_slice(&checksum);
        &self.bytes
    }

    fn replace_header(&mut self, header: &[u8]) {
        let value = self.value_start..self.bytes.len();
        let len = header.len() + value.len();
        self.bytes.reserve_exact(len.saturating_sub(value.end));
        self.bytes.resize(len.max(value.end), 0);
        self.bytes.copy_within(value, header.len());
        self.bytes.truncate(len);
        self.bytes[..header.len()].copy_from_slice(header);
        self.value_start = header.len();
    }

    pub(crate) fn decode(key: &str, bytes: Vec<u8>) -> Result<Self> {
        let damaged =
            || Error::new(ErrorKind::Damaged, "the stored record is damaged, or is not a cache's");
        let mut reader = Reader(&bytes);
        let version = match (reader.array(), reader.u8(), reader.array()) {
            (Some(MAGIC), Some(version), Some(sum)) if sum == checksum(key, version, reader.0) => {
                version
            }
            _ => return Err(damaged()),
        };
        if !matches!(version, 1 | 2 | VERSION | 129 | 130) {
            return Err(Error::newer_format("record", version));
        }
        Self::decode_body(bytes, CHECKSUM.end, version).ok_or_else(damaged)
    }

    /// Reads the fields that begin at `start`.
    pub(crate) fn decode_body(mut bytes: Vec<u8>, start: usize, version: u8) -> Option<Self> {
        let mut reader = Reader(bytes.get(start..)?);
        let mut value_version = if matches!(version, 129 | 130) { reader.u32()? } else { 0 };
        let (flags, tag_count, _nonce, epoch) =
            (reader.u8()?, reader.u8()?, reader.u64()?, reader.u64()?);
        let has = |flag: u8| flags & flag != 0;
        let mut time = || reader.u64().map(Timestamp);
        let (written_at, fresh_until, stale_until, kept_until) =
            (time()?, time()?, time()?, time()?);
        let mut details = Details::default();
        if has(HAS_SLIDING) {
            let window = Duration::from_millis(time()?.0);
            details.sliding = Some(Sliding { window, fresh_limit: time()?, hard_limit: time()? });
        }
        if has(HAS_REFRESH) {
            details.refresh_at = Some(time()?);
        }
        if has(HAS_FAILURE) {
            (details.retry_at, details.failed_until) = (time()?, time()?);
        }
        if tag_count & HAS_UNSTORED_LOAD != 0 {
            details.unstored_load = Some(reader.u64()?);
        }
        let text =
            |reader: &mut Reader<'_>| Some(str::from_utf8(reader.counted()?).ok()?.to_owned());
        if has(HAS_VALIDATOR) {
            details.validator = Some(text(&mut reader)?);
        }
        for _ in 0..tag_count & !HAS_UNSTORED_LOAD {
            details.tags.push(Tag { name: text(&mut reader)?, generation: reader.u64()? });
        }
        if has(HAS_FINGERPRINT) {
            details.fingerprint = Fingerprint(u128::from_le_bytes(reader.array()?));
        }
        if has(HAS_VALUE_VERSION) {
            value_version = reader.u32()?;
        }
        let form = match version {
            _ if !has(HAS_VALUE) => None,
            1 | 129 => Some(Form::Compact),
            2 | 130 => Some(Form::Readable),
            _ => Some(Form::read(&mut reader, flags)?),
        };
        check_limits(&details).ok().filter(|()| details.tags.len() <= MAX_TAGS)?;
        let freshness = Freshness::new(fresh_until, stale_until, kept_until, details);
        let value_start = bytes.len() - reader.0.len();
        if form.is_none() {
            bytes.truncate(value_start);
        }
        Some(Self { epoch, written_at, freshness, value_version, form, bytes, value_start })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fingerprint_is_kept_and_takes_room_only_if_there_is_one() {
        let sizes = [Fingerprint::NONE, Fingerprint(u128::MAX - 1)].map(|fingerprint| {
            let mut freshness = Freshness::default();
            freshness.details_mut().fingerprint = fingerprint;
            let bytes = Record::new(None, 0, freshness, Timestamp::ZERO).encode("key").to_vec();
            let read = Record::decode("key", bytes).unwrap();
            assert_eq!(read.freshness.details().fingerprint, fingerprint);
            read.bytes().len()
        });
        assert_eq!(sizes, [62, 78]);
    }
}
