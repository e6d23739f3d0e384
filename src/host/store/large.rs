//! Values too large to pack, each in a file of its own that never changes.

use std::io::{ErrorKind::UnexpectedEof, Read, Write};

use xxhash_rust::xxh3::xxh3_64;

use super::layout::MAX_NAMES;
use super::record::{Head, LargeValue, Name};
use super::shard::{PAGE_BYTES, Shard, Stored, Use, shard_of};
use super::shards::Shards;
use crate::Result;
use crate::base::circle::WORD_BYTES;
use crate::base::log;
use crate::base::process::random;
use crate::base::sys::{self, FileRole, OpenMode};
use crate::host::folder::Folder;
use crate::parts::blob::BlobId;

/// The lock's holder shows progress after each of these.
const CHUNK_BYTES: usize = 256 << 10;

/// What the record's files count for, if it has any.
pub(super) fn footprint(head: &Head) -> u64 {
    let large = head.large.map_or(0, |_| in_pages(head.value_len as u64));
    large.saturating_add(head.blob.map_or(0, |blob| in_pages(blob.len)))
}

/// The bytes of the record and of its files.
pub(super) fn whole_size(head: &Head) -> u64 {
    footprint(head).saturating_add((head.words() * WORD_BYTES) as u64)
}

/// Even an empty file takes room, in its folder.
fn in_pages(len: u64) -> u64 {
    len.max(1).checked_next_multiple_of(PAGE_BYTES as u64).unwrap_or(len)
}

fn folder_name(index: usize) -> String {
    format!("large-{index:02x}")
}

fn file_name(large: LargeValue) -> String {
    format!("{:016x}", large.id)
}

pub(super) fn file_names(head: &Head) -> impl Iterator<Item = String> + use<> {
    head.large.map(file_name).into_iter().chain(head.blob.map(|blob| blob.id.to_string()))
}

impl Shards {
    /// A smaller store packs less, so that each shard still holds several records.
    pub(super) fn is_large(&self, len: usize) -> bool {
        len as u64 > (self.limit() / 512).clamp(1 << 10, 32 << 10)
    }

    pub(super) fn large_folder(&self, index: usize) -> Result<Option<Folder>> {
        self.folder.existing_child(&folder_name(index))
    }

    pub(super) fn make_large_folder(&self, index: usize) -> Result<Folder> {
        self.folder.child(&folder_name(index))
    }

    /// The files of a shard that are of no use unless a record names them.
    pub(super) fn large_files(&self, index: usize) -> Vec<String> {
        let folder = self.large_folder(index).ok().flatten();
        let mut files = folder.and_then(|it| it.names(MAX_NAMES).ok()).unwrap_or_default();
        self.spare_pending(&mut files);
        files
    }

    /// Call this under the shard's lock. A writer that dies here then leaves the lock held, and
    /// the rebuilding of the shard deletes the file.
    pub(super) fn write_large(
        &self,
        index: usize,
        locked: &Shard,
        value: &[u8],
    ) -> Result<LargeValue> {
        let folder = self.make_large_folder(index)?;
        let mut hasher = xxhash_rust::xxh3::Xxh3Default::new();
        let mut large = LargeValue { id: random(), checksum: 0 };
        let name = file_name(large);
        let written = folder.handle.create_file(&name, &folder.sharing, FileRole::Data).and_then(
            |mut file| {
                sys::shares::check_file_size(value.len() as u64)?;
                value.chunks(CHUNK_BYTES).try_for_each(|chunk| {
                    locked.show_progress();
                    hasher.update(chunk);
                    file.write_all(chunk)
                })
            },
        );
        large.checksum = hasher.digest();
        written
            .map_err(folder.failed("write", &name))
            .inspect_err(|_| self.discard_file(index, &name))?;
        Ok(large)
    }

    /// A file that cannot be removed now goes when its shard is next rebuilt.
    pub(super) fn discard_file(&self, index: usize, name: &str) {
        if let Some(id) = BlobId::parse(name) {
            return self.discard_blob(id);
        }
        let removed =
            self.large_folder(index).and_then(|folder| folder.map_or(Ok(()), |it| it.remove(name)));
        if let Err(error) = removed {
            log::warn!("cannot delete a value that was removed: {error}");
        }
    }

    /// The value of a record that was just read.
    #[inline]
    pub(super) fn value_of(&self, name: &Name<'_>, stored: Stored) -> Result<Option<Vec<u8>>> {
        if stored.head.large.is_none() {
            Ok(Some(stored.packed))
        } else {
            self.follow(name, stored.head)
        }
    }

    /// A writer deletes the file once it has replaced the record, and the newer value is then read.
    #[cold]
    fn follow(&self, name: &Name<'_>, mut head: Head) -> Result<Option<Vec<u8>>> {
        loop {
            if let Some(value) = self.read_large(shard_of(name), &head)? {
                return Ok(Some(value));
            }
            match self.read(name, Use::Uncounted)? {
                Some(newer) if newer.head.large.is_none() => return Ok(Some(newer.packed)),
                Some(newer) if newer.head.large != head.large => head = newer.head,
                _ => return Ok(None),
            }
        }
    }

    fn read_large(&self, index: usize, head: &Head) -> Result<Option<Vec<u8>>> {
        let (Some(large), Some(folder)) = (head.large, self.large_folder(index)?) else {
            return Ok(None);
        };
        let name = file_name(large);
        let Some((mut file, _)) = folder.open(&name, OpenMode::Read)? else { return Ok(None) };
        let mut value = vec![0; head.value_len];
        match file.read_exact(&mut value) {
            Ok(()) if xxh3_64(&value) == large.checksum => Ok(Some(value)),
            Err(cause) if cause.kind() != UnexpectedEof => Err(folder.failed("read", &name)(cause)),
            _ => Err(folder.damaged(&name)),
        }
    }
}
