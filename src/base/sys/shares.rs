//! How much of each of the process's limits the library allows itself. The rest is the program's.
//!
//! Each call reads the limit afresh, since a program may change it at any time.

use std::io;

use super::{Resource, limit_on};

/// A quarter of what Linux allows by default.
pub(crate) const MAPPINGS: usize = 16 << 10;

pub(crate) fn mapped_bytes() -> u64 {
    limit_on(Resource::AddressSpace) / 4
}

/// For open folders. With the idle holders of leases, they take as many as dirty flags do.
#[cfg(unix)]
pub(crate) fn folders() -> usize {
    dirty_flags() - idle_holders()
}

pub(crate) fn idle_holders() -> usize {
    dirty_flags() / 4
}

pub(crate) fn dirty_flags() -> usize {
    usize::try_from(limit_on(Resource::Descriptors) / 8).unwrap_or(usize::MAX).max(1)
}

pub(crate) fn file_bytes() -> u64 {
    limit_on(Resource::FileSize)
}

/// Call this before writing a file of `len` bytes, since passing the limit raises `SIGXFSZ`.
pub(crate) fn check_file_size(len: u64) -> io::Result<()> {
    let limit = file_bytes();
    if len > limit {
        let why = format!("it needs {len} bytes; this process's limit on a file's size is {limit}");
        return Err(io::Error::new(io::ErrorKind::FileTooLarge, why));
    }
    Ok(())
}
