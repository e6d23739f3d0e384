//! Everything that differs between operating systems, and all `unsafe` code.

#![allow(unsafe_code)]

mod counters;
mod epochs;
mod hash_table;
mod mapping;
pub(crate) mod shares;
mod temporary;
mod threads;
#[cfg(unix)]
mod unix;
#[cfg(windows)]
mod windows;

use std::time::{Duration, SystemTime};

pub(crate) use counters::{Counters, Words};
pub(crate) use hash_table::{Editor, HashTable, Hashed};
pub(crate) use mapping::{Health, disruptions, mapped_files};
pub(crate) use temporary::{is_temporary, temporary_name};
pub(crate) use threads::{Activity, ThreadName};
#[cfg(all(unix, feature = "cli"))]
pub use unix::streams;
#[cfg(unix)]
pub(crate) use unix::*;
#[cfg(all(windows, feature = "cli"))]
pub use windows::streams;
#[cfg(windows)]
pub(crate) use windows::*;

/// How often a watched folder is listed anyway. On macOS, events can be late or missing.
pub(crate) const RESCAN_INTERVAL: Duration =
    Duration::from_secs(if cfg!(target_os = "macos") { 1 } else { 5 });

/// Tells files apart. It stays unique only while the file is open, because ids are reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct FileId {
    volume: u64,
    index: u64,
}

impl FileId {
    /// The part that stays the same when the volume is mounted again.
    pub(crate) fn inode(self) -> u64 {
        self.index
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum FileKind {
    Regular,
    Directory,
    /// A link, pipe, socket or device.
    Special,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct FileInfo {
    pub(crate) id: FileId,
    pub(crate) kind: FileKind,
    pub(crate) len: u64,
    pub(crate) links: u64,
    pub(crate) modified: SystemTime,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum OpenMode {
    Read,
    ReadWrite,
}

/// What other accounts do with a file in a directory that is open to everyone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum FileRole {
    /// They read it.
    Data,
    /// They lock it.
    Lock,
}

/// What the system limits for each process.
#[derive(Clone, Copy)]
enum Resource {
    AddressSpace,
    Descriptors,
    FileSize,
}

fn refused(why: impl Into<String>) -> std::io::Error {
    std::io::Error::new(std::io::ErrorKind::PermissionDenied, why.into())
}

fn not_a_regular_file() -> std::io::Error {
    std::io::Error::new(std::io::ErrorKind::InvalidData, "it is not a regular file")
}

/// Flushes `file` through a mapping of its own, which is never touched.
fn flush_mapped(file: &std::fs::File) -> std::io::Result<()> {
    if file.metadata()?.len() == 0 {
        return Ok(());
    }
    memmap2::MmapOptions::new().map_raw(file)?.flush()
}

/// Has `handler` called when the process exits in an orderly way, which drops no static.
pub(crate) fn at_exit(handler: extern "C" fn()) {
    unsafe extern "C" {
        fn atexit(handler: extern "C" fn()) -> std::ffi::c_int;
    }
    // SAFETY: this is the C library's signature, and the handler is a function, so it lives for ever.
    unsafe { atexit(handler) };
}
