//! What survives a power cut, and how to tell that there may have been one.

use std::fs::{File, OpenOptions};
use std::io;
use std::os::windows::fs::OpenOptionsExt;

use windows_sys::Win32::Storage::FileSystem::FILE_FLAG_BACKUP_SEMANTICS;

use super::Handle;

/// Differs after each start of the machine.
pub(crate) fn boot_id() -> io::Result<Vec<u8>> {
    /// The field `BootId` of `KUSER_SHARED_DATA`.
    const BOOT_ID: usize = 0x7ffe_0000 + 0x2c4;
    // SAFETY: the system maps that page, readable, at this address in every process.
    let id = unsafe { std::ptr::with_exposed_provenance::<u32>(BOOT_ID).read_volatile() };
    Ok(id.to_le_bytes().to_vec())
}

/// Writes out what any process has changed through a mapping.
pub(crate) fn flush_file(file: &File) -> io::Result<()> {
    crate::base::sys::flush_mapped(file)
}

/// There is no call for this here.
pub(crate) fn start_flush(_: &File, _: u64) {}

/// Makes the folder's names durable. That takes a handle which may write.
pub(crate) fn flush_folder(folder: &Handle) -> io::Result<()> {
    let mut options = OpenOptions::new();
    options.write(true).custom_flags(FILE_FLAG_BACKUP_SEMANTICS).open(folder.path())?.sync_all()
}
