//! What survives a power cut, and how to tell that there may have been one.

use std::fs::File;
use std::io;

use super::Handle;

/// Differs after each start of the machine.
#[cfg(not(target_os = "macos"))]
pub(crate) fn boot_id() -> io::Result<Vec<u8>> {
    std::fs::read("/proc/sys/kernel/random/boot_id")
}

/// Differs after each start of the machine.
#[cfg(target_os = "macos")]
pub(crate) fn boot_id() -> io::Result<Vec<u8>> {
    let (name, mut id) = (c"kern.bootsessionuuid", [0_u8; 64]);
    let mut len = id.len();
    // SAFETY: the name ends in a zero, the buffer has `len` bytes, and no new value is given.
    let status = unsafe {
        libc::sysctlbyname(
            name.as_ptr(),
            id.as_mut_ptr().cast(),
            &raw mut len,
            std::ptr::null_mut(),
            0,
        )
    };
    if status == 0 { Ok(id.to_vec()) } else { Err(io::Error::last_os_error()) }
}

/// Writes out what any process has changed through a mapping. Follow it with [`flush_folder`].
pub(crate) fn flush_file(file: &File) -> io::Result<()> {
    // On macOS, `sync_data` would empty the drive's cache for each file. Once, for the folder, will do.
    if cfg!(target_os = "macos") { crate::base::sys::flush_mapped(file) } else { file.sync_data() }
}

/// Starts writing out the whole mebibytes among the first `len` bytes, and does not wait.
#[cfg(target_os = "linux")]
pub(crate) fn start_flush(file: &File, len: u64) {
    use std::os::fd::AsRawFd;
    // A length of zero would stand for the whole file.
    if let Ok(len @ 1..) = (len >> 20 << 20).try_into() {
        // SAFETY: the descriptor is open, and the call takes no pointer.
        unsafe { libc::sync_file_range(file.as_raw_fd(), 0, len, libc::SYNC_FILE_RANGE_WRITE) };
    }
}

#[cfg(not(target_os = "linux"))]
pub(crate) fn start_flush(_: &File, _: u64) {}

/// Makes the folder's names durable.
pub(crate) fn flush_folder(folder: &Handle) -> io::Result<()> {
    folder.file()?.sync_all()
}
