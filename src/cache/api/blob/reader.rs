//! A blob in a caller's hands.

use std::fmt;
use std::fs::{self, File};
use std::io::{self, BufRead, Read, Seek, SeekFrom};
use std::path::Path;
use std::sync::Arc;

use super::checksums::{CHUNK_BYTES, Checksum, checksum_of};
use crate::base::sys::{self, shares, temporary_name};
use crate::cache::model::record::Form;
use crate::host::store::blobs::{BlobStore, HeldFile};
use crate::{Error, ErrorKind, Result};

/// A value of a [`BlobCache`](crate::BlobCache), which is a read-only file.
///
/// The file stays readable and in place while this or a clone lives, whatever is removed, evicted or
/// cleared. It takes one of the process's file descriptors, which clones share. Each clone has its
/// own position.
///
/// Reading checks each mebibyte against its checksum before it returns any of it. If the file is
/// damaged, the read fails with [`io::ErrorKind::InvalidData`], and the cache forgets the blob.
///
/// ```
/// use std::io::Read;
///
/// # let temp = tempfile::tempdir()?;
/// # let dir = hostcache::Directory::open(temp.path(), hostcache::Access::Owner)?;
/// let blobs = hostcache::BlobCache::builder("reports").directory(&dir).build()?;
/// blobs.set("may", "Sales rose.".as_bytes())?;
///
/// let mut blob = blobs.get("may")?.expect("it was just set");
/// blobs.clear()?;
/// let mut text = String::new();
/// blob.read_to_string(&mut text)?;
/// assert_eq!(text, std::fs::read_to_string(blob.path())?);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Blob {
    contents: Arc<Contents>,
    position: u64,
    /// The chunk that was read last, if it was whole, and its index.
    chunk: Vec<u8>,
    chunk_index: Option<u64>,
}

struct Contents {
    held: HeldFile,
    checksums: Vec<Checksum>,
}

impl Contents {
    fn chunk_len(&self, index: u64) -> usize {
        (self.held.blob.len - index * CHUNK_BYTES as u64).min(CHUNK_BYTES as u64) as usize
    }

    /// Reads a chunk of `file`, which is the blob's or a copy of it.
    fn read_chunk(&self, file: &File, index: u64, chunk: &mut [u8]) -> Result<()> {
        let (path, expected) = (&self.held.path, self.checksums.get(index as usize));
        let error = match sys::read_exact_at(file, chunk, index * CHUNK_BYTES as u64) {
            Ok(()) if Some(&checksum_of(chunk)) == expected => return Ok(()),
            Err(cause) if cause.kind() != io::ErrorKind::UnexpectedEof => {
                Error::io("read", path, cause)
            }
            _ => Error::new(ErrorKind::Damaged, format!("{} is damaged", path.display())),
        };
        self.held.evict();
        Err(error)
    }

    fn check(&self, file: &File) -> Result<()> {
        let mut chunk = Vec::new();
        (0..self.held.blob.len.div_ceil(CHUNK_BYTES as u64)).try_for_each(|index| {
            chunk.resize(self.chunk_len(index), 0);
            self.read_chunk(file, index, &mut chunk)
        })
    }
}

impl Blob {
    pub(super) fn new(held: HeldFile, checksums: Vec<Checksum>) -> Self {
        Self::at(Arc::new(Contents { held, checksums }), 0)
    }

    fn at(contents: Arc<Contents>, position: u64) -> Self {
        Self { contents, position, chunk: Vec::new(), chunk_index: None }
    }

    /// What its record holds in place of a value.
    pub(super) fn encode(&self) -> (Vec<u8>, Form) {
        (self.contents.checksums.concat(), Form::Blob(self.contents.held.blob))
    }

    /// `None` if the record is not a blob's, or its file is gone.
    pub(crate) fn open(store: &BlobStore, value: &[u8], form: &Form) -> Result<Option<Self>> {
        let Form::Blob(blob) = form else { return Ok(None) };
        Ok(store.hold(*blob)?.map(|held| Self::new(held, value.as_chunks().0.to_vec())))
    }

    /// Its length in bytes.
    pub fn len(&self) -> u64 {
        self.contents.held.blob.len
    }

    /// Whether its length is zero.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The file's path, for another program or a memory map. It is valid while this blob lives.
    ///
    /// What is read by the path is not checked for damage. To check first, call
    /// [`verify`](Self::verify).
    pub fn path(&self) -> &Path {
        &self.contents.held.path
    }

    /// Reads the whole file, and checks it.
    ///
    /// # Errors
    /// Fails if it is damaged or cannot be read. The next call for its key then loads it again.
    pub fn verify(&self) -> Result<()> {
        self.contents.check(&self.contents.held.file)
    }

    /// Makes `path` a checked, writable copy, which shares the blob's blocks where the filesystem
    /// can do that. A file that is there already is replaced in one step, and keeps its permissions.
    ///
    /// # Errors
    /// Fails if the blob is damaged, or the copy cannot be made. `path` is then left as it was.
    pub fn copy_to(&self, path: impl AsRef<Path>) -> Result<()> {
        let path = path.as_ref();
        let target = fs::canonicalize(path).unwrap_or_else(|_| path.to_owned());
        let existing = fs::metadata(&target).ok();
        if existing.as_ref().is_some_and(|it| !it.is_file()) || target.file_name().is_none() {
            return Err(Error::invalid(format!("{} is not a regular file", path.display())));
        }
        let (staged, failed) =
            (target.with_file_name(temporary_name()), |cause| Error::io("copy to", path, cause));
        let copy = || {
            shares::check_file_size(self.len())?;
            // The copy would get the blob's mode, so an empty file shows what a new one gets here.
            let usual = File::create_new(&staged)?.metadata()?;
            fs::remove_file(&staged)?;
            fs::copy(self.path(), &staged)?;
            fs::set_permissions(&staged, usual.permissions())?;
            File::open(&staged)
        };
        let publish = || {
            existing.map_or(Ok(()), |old| fs::set_permissions(&staged, old.permissions()))?;
            fs::rename(&staged, &target)
        };
        let checked = copy().map_err(failed).and_then(|copy| self.contents.check(&copy));
        let copied = checked.and_then(|()| publish().map_err(failed));
        copied.inspect_err(|_| drop(fs::remove_file(&staged)))
    }

    fn remaining(&self) -> u64 {
        self.len().saturating_sub(self.position)
    }

    /// The position as a chunk's index, and a place in that chunk.
    fn place(&self) -> (u64, usize) {
        (self.position / CHUNK_BYTES as u64, (self.position % CHUNK_BYTES as u64) as usize)
    }
}

impl Read for Blob {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let (contents, (index, offset)) = (&self.contents, self.place());
        let count = match self.remaining() {
            // A whole chunk need not pass through the buffer.
            1.. if offset == 0 && out.len() >= contents.chunk_len(index) => {
                let chunk = &mut out[..contents.chunk_len(index)];
                contents.read_chunk(&contents.held.file, index, chunk)?;
                chunk.len()
            }
            _ => self.fill_buf()?.read(out)?,
        };
        self.consume(count);
        Ok(count)
    }

    fn read_to_end(&mut self, bytes: &mut Vec<u8>) -> io::Result<usize> {
        let total = usize::try_from(self.remaining()).map_err(|_| io::ErrorKind::OutOfMemory)?;
        bytes.try_reserve(total)?;
        while self.remaining() > 0 {
            let ((index, offset), start) = (self.place(), bytes.len());
            bytes.resize(start + self.contents.chunk_len(index) - offset, 0);
            self.read_exact(&mut bytes[start..]).inspect_err(|_| bytes.truncate(start))?;
        }
        Ok(total)
    }
}

impl BufRead for Blob {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        let (index, offset) = self.place();
        if self.remaining() == 0 {
            return Ok(&[]);
        }
        if self.chunk_index != Some(index) {
            self.chunk_index = None;
            self.chunk.resize(self.contents.chunk_len(index), 0);
            self.contents.read_chunk(&self.contents.held.file, index, &mut self.chunk)?;
            self.chunk_index = Some(index);
        }
        Ok(&self.chunk[offset..])
    }

    fn consume(&mut self, count: usize) {
        self.position = self.position.saturating_add(count as u64);
    }
}

impl Seek for Blob {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let position = match to {
            SeekFrom::Start(position) => Some(position),
            SeekFrom::End(offset) => self.len().checked_add_signed(offset),
            SeekFrom::Current(offset) => self.position.checked_add_signed(offset),
        };
        let invalid = || io::Error::new(io::ErrorKind::InvalidInput, "there is no such position");
        position.ok_or_else(invalid).inspect(|position| self.position = *position)
    }
}

impl Clone for Blob {
    fn clone(&self) -> Self {
        Self::at(self.contents.clone(), self.position)
    }
}

impl fmt::Debug for Blob {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Blob");
        fields.field("len", &self.len()).field("path", &self.path()).finish_non_exhaustive()
    }
}
