//! A blob on its way from the first byte to a file that may be stored.

use std::fs::{self, File};
use std::io::{self, Read, SeekFrom};
use std::path::Path;

use super::checksums::{CHUNK_BYTES, Checksums};
use super::reader::Blob;
use crate::base::sys;
use crate::host::store::blobs::NewFile;
use crate::parts::blob::BlobId;
use crate::{Error, Result};

const COPIED_AT_ONCE: usize = 256 << 10;

pub(super) struct Draft {
    pub(super) file: NewFile,
    /// `None` once another program may have written to the file.
    checksums: Option<Checksums>,
    /// The file lacks what a failed write brought, even if the loader has lost the error.
    failure: Option<Error>,
}

impl Draft {
    pub(super) fn new(file: NewFile) -> Self {
        Self { file, checksums: Some(Checksums::default()), failure: None }
    }

    fn remember_failure<T>(&mut self, result: Result<T>) -> Result<T> {
        result.inspect_err(|error| self.failure = Some(error.clone()))
    }

    pub(super) fn write(&mut self, bytes: &[u8]) -> Result<usize> {
        let (at, written) = (self.file.position(), self.file.write(bytes));
        let count = self.remember_failure(written)?;
        self.checksums.iter_mut().for_each(|sums| sums.note_write(at, &bytes[..count]));
        Ok(count)
    }

    pub(super) fn copy_from(
        &mut self,
        mut source: impl Read,
        unreadable: impl Fn(io::Error) -> Error,
    ) -> Result<()> {
        let mut buffer = vec![0; COPIED_AT_ONCE];
        loop {
            let mut bytes = match source.read(&mut buffer) {
                Ok(0) => return Ok(()),
                Err(cause) if cause.kind() == io::ErrorKind::Interrupted => continue,
                count => &buffer[..count.map_err(&unreadable)?],
            };
            while !bytes.is_empty() {
                bytes = &bytes[self.write(bytes)?..];
            }
        }
    }

    pub(super) fn share_path(&mut self) -> &Path {
        self.checksums = None;
        self.file.close();
        &self.file.path
    }

    pub(super) fn take_file(&mut self, path: &Path) -> Result<()> {
        let taken = self.move_or_copy(path);
        self.remember_failure(taken)
    }

    fn move_or_copy(&mut self, path: &Path) -> Result<()> {
        let failed = |cause| Error::io("take", path, cause);
        if !fs::metadata(path).map_err(failed)?.is_file() {
            return Err(Error::invalid(format!("{} is not a regular file", path.display())));
        }
        let is_ours = fs::canonicalize(path).ok() == fs::canonicalize(&self.file.path).ok();
        self.checksums = Some(Checksums::default());
        if is_ours {
            return self.file.reopen();
        }
        self.file.resume()?;
        // Others may hold a blob, of this cache or of another.
        let is_blob = path.file_name().and_then(|name| BlobId::parse(name.to_str()?)).is_some();
        if !is_blob && self.file.try_move_from(path)? {
            return Ok(());
        }
        let source = File::open(path).map_err(failed)?;
        self.file.file()?.set_len(0).map_err(failed)?;
        self.file.seek(SeekFrom::Start(0))?;
        self.copy_from(source, failed)?;
        if is_blob { Ok(()) } else { fs::remove_file(path).map_err(failed) }
    }

    /// Whether there is nothing in it, and nothing has gone wrong.
    pub(super) fn is_untouched(&self) -> bool {
        self.failure.is_none() && fs::metadata(&self.file.path).is_ok_and(|file| file.len() == 0)
    }

    /// Keep the draft until the blob has been stored, so that no sweep counts it as abandoned.
    pub(super) fn finish(&mut self) -> Result<Blob> {
        self.failure.take().map_or(Ok(()), Err)?;
        let mut checksums = match self.checksums.take() {
            Some(checksums) => checksums,
            None => self.file.reopen().map(|()| Checksums::default())?,
        };
        let (new, len) = (&self.file, self.file.len()?);
        new.with_heartbeat(len, || {
            let mut buffer = Vec::new();
            while checksums.covered() < len {
                let at = checksums.covered();
                buffer.resize((len - at).min(CHUNK_BYTES as u64) as usize, 0);
                sys::read_exact_at(new.file()?, &mut buffer, at)
                    .map_err(|cause| Error::io("read", &new.path, cause))?;
                checksums.note_write(at, &buffer);
            }
            Ok(Blob::new(new.seal(len)?, checksums.finish()))
        })
    }
}
