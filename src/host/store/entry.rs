//! Names an entry's file, and reads it.

use std::fmt::Write;
use std::fs::File;
use std::io;

use xxhash_rust::xxh3::xxh3_128;

use super::format::{HEADER_BYTES, Header, damaged};
use crate::base::bytes::put_counted;
use crate::base::sys::{self, OpenMode};
use crate::host::folder::Folder;
use crate::parts::backend::Address;
use crate::{Error, ErrorKind, Result};

pub(super) const LEASE_SUFFIX: &str = ".lease";

/// Marks a record that is never evicted, because its loss would cost a whole cache.
pub(super) const PINNED_SUFFIX: &str = ".pinned";

/// A shard's listing stops here, whatever was planted in it.
pub(super) const MAX_SHARD_NAMES: usize = 1 << 20;

/// Files up to this size are read with one call.
const SMALL_FILE_BYTES: usize = 16 << 10;

#[derive(Clone, Debug)]
pub(super) struct EntryName {
    pub(super) shard: u8,
    pub(super) file: String,
    /// The namespace, the kind of record and the key, as the file holds them.
    pub(super) full_key: Vec<u8>,
}

impl EntryName {
    pub(super) fn new(namespace: &str, address: Address<'_>) -> Self {
        let (kind, key) = address.parts();
        let mut full_key = Vec::with_capacity(8 + namespace.len() + kind.len() + key.len());
        put_counted(&mut full_key, namespace.as_bytes());
        put_counted(&mut full_key, kind.as_bytes());
        full_key.extend_from_slice(key.as_bytes());
        let hash = xxh3_128(&full_key);
        let suffix =
            if matches!(address, Address::Epoch | Address::Removals) { PINNED_SUFFIX } else { "" };
        let mut file = String::with_capacity(32 + suffix.len());
        write!(file, "{hash:032x}{suffix}").ok();
        Self { shard: hash.to_be_bytes()[0], file, full_key }
    }

    pub(super) fn lease(&self) -> String {
        format!("{}{LEASE_SUFFIX}", self.file)
    }
}

/// An entry whose checksums are right. It may have expired.
pub(super) struct Entry {
    pub(super) file: File,
    pub(super) header: Header,
    pub(super) full_key: Vec<u8>,
    pub(super) value: Vec<u8>,
}

impl Entry {
    /// Without the shard's lock, a write in progress looks like damage.
    pub(super) fn read(shard: &Folder, name: &EntryName) -> Result<Option<Self>> {
        let entry = Self::read_file(shard, &name.file)?;
        if entry.as_ref().is_some_and(|entry| entry.full_key != name.full_key) {
            return Err(damaged("it holds another key").at(shard.path.join(&name.file).display()));
        }
        Ok(entry)
    }

    pub(super) fn read_file(shard: &Folder, name: &str) -> Result<Option<Self>> {
        let Some((file, info)) = shard.open(name, OpenMode::ReadWrite)? else { return Ok(None) };
        Self::from_file(file, info.len)
            .map(Some)
            .map_err(|error| error.at(shard.path.join(name).display()))
    }

    /// Reads a whole entry by its full path, which takes half the system calls. `None` means only
    /// that the ordinary way must be taken.
    pub(super) fn read_directly(store: &Folder, name: &EntryName) -> Option<Self> {
        let (file, info) =
            sys::open_directly(&store.path, &[&name.file[..2], &name.file], &store.sharing)?;
        Self::from_file(file, info.len).ok().filter(|entry| entry.full_key == name.full_key)
    }

    fn from_file(file: File, len: u64) -> Result<Self> {
        let is_small = len <= SMALL_FILE_BYTES as u64;
        let mut start = read_part(&file, 0, if is_small { len as usize } else { HEADER_BYTES })?;
        let header = Header::decode(&start)?;
        // A longer file is whole: its writer died before it could cut off the old tail.
        if len < header.file_len() as u64 {
            return Err(damaged("it is cut short"));
        }
        let value_offset = HEADER_BYTES + header.key_len;
        let (full_key, value) = if is_small {
            let full_key = start[HEADER_BYTES..value_offset].to_vec();
            start.truncate(header.file_len());
            start.drain(..value_offset);
            (full_key, start)
        } else {
            (
                read_part(&file, HEADER_BYTES, header.key_len)?,
                read_part(&file, value_offset, header.value_len)?,
            )
        };
        header.verify(&full_key, &value)?;
        Ok(Self { file, header, full_key, value })
    }
}

/// The open file, its header and its length.
pub(super) fn read_header(shard: &Folder, name: &str) -> Result<Option<(File, Header, u64)>> {
    let Some((file, info)) = shard.open(name, OpenMode::ReadWrite)? else { return Ok(None) };
    let header = read_part(&file, 0, HEADER_BYTES).and_then(|bytes| Header::decode(&bytes));
    Ok(Some((file, header.map_err(|error| error.at(shard.path.join(name).display()))?, info.len)))
}

fn read_part(file: &File, offset: usize, count: usize) -> Result<Vec<u8>> {
    let mut bytes = vec![0; count];
    match sys::read_at(file, &mut bytes, offset as u64) {
        Ok(()) => Ok(bytes),
        Err(cause) if cause.kind() == io::ErrorKind::UnexpectedEof => {
            Err(damaged("it is cut short"))
        }
        Err(cause) => {
            Err(Error::new(ErrorKind::Io, format!("cannot read the entry: {cause}"))
                .caused_by(cause))
        }
    }
}
