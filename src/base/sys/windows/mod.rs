//! Windows.
//!
//! NTFS is needed for its hard links and access lists. A file that some process has mapped cannot
//! be deleted, so it is moved aside and swept later. Until then, `gc` does not count it as freed.

mod accounts;
mod files;
mod power;
mod security;
#[cfg(feature = "cli")]
pub mod streams;

use std::ffi::OsStr;
use std::io;
use std::os::windows::ffi::OsStrExt;
use std::path::Path;
use std::time::Duration;

pub(crate) use accounts::{Sharing, access_of, machine_base, user_base};
pub(crate) use files::{Handle, file_info, filesystem, may_replace, path_id, read_exact_at};
pub(crate) use power::{boot_id, flush_file, flush_folder, start_flush};
use windows_sys::Win32::Foundation::FILETIME;
use windows_sys::Win32::System::SystemInformation::GetSystemTimeAsFileTime;

/// The coarse clock moves about every 16 ms. This leaves room for late ticks.
pub(crate) const COARSE_CLOCK_LAG_MILLIS: u64 = 50;

#[inline]
pub(crate) fn wall_time() -> Duration {
    std::time::UNIX_EPOCH.elapsed().unwrap_or_default()
}

#[inline]
pub(crate) fn coarse_wall_time() -> Duration {
    let mut now = FILETIME::default();
    // SAFETY: the pointer is valid for the write.
    unsafe { GetSystemTimeAsFileTime(&raw mut now) };
    since_unix_epoch(now)
}

#[inline]
pub(crate) fn coarse_steady_millis() -> u64 {
    // SAFETY: it takes no arguments.
    unsafe { windows_sys::Win32::System::SystemInformation::GetTickCount64() }
}

fn since_unix_epoch(time: FILETIME) -> Duration {
    const UNIX_EPOCH_TICKS: u64 = 116_444_736_000_000_000;
    let ticks = u64::from(time.dwHighDateTime) << 32 | u64::from(time.dwLowDateTime);
    Duration::from_micros(ticks.saturating_sub(UNIX_EPOCH_TICKS) / 10)
}

/// There is no `fork` here.
pub(crate) fn count_forks() {}

#[inline]
pub(crate) fn forks_on_either_side() -> u64 {
    0
}

pub(crate) fn forks() -> u64 {
    0
}

pub(crate) struct NoFork;

pub(crate) fn hold_off_forks() -> NoFork {
    NoFork
}

/// A mapped file cannot be truncated here, and NTFS changes it in place. So no mapping is lost.
pub(super) fn catch_bus_errors() {}

/// # Safety
/// It does nothing.
pub(super) unsafe fn map_file_at(_: usize, _: usize, _: &std::fs::File) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}

/// There is no `ulimit` here.
pub(super) fn limit_on(_: super::Resource) -> u64 {
    u64::MAX
}

pub(crate) type LocalSocket = std::net::TcpStream;

pub(crate) fn connect_local(_: &Path, _: Duration) -> io::Result<LocalSocket> {
    Err(io::Error::new(io::ErrorKind::Unsupported, "Unix sockets are not supported on Windows"))
}

/// Whether the peer has neither closed the socket nor sent anything.
pub(crate) fn is_quiet(socket: &LocalSocket) -> bool {
    socket.set_nonblocking(true).is_ok()
        && socket.peek(&mut [0]).is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock)
        && socket.set_nonblocking(false).is_ok()
}

/// Blocks as a read would, and takes nothing.
pub(crate) fn peek(socket: &LocalSocket) -> io::Result<usize> {
    socket.peek(&mut [0])
}

/// The text with a terminating zero.
fn wide(text: impl AsRef<OsStr>) -> io::Result<Vec<u16>> {
    let units: Vec<_> = text.as_ref().encode_wide().collect();
    if units.contains(&0) {
        return Err(io::Error::new(io::ErrorKind::InvalidInput, "the name holds a NUL"));
    }
    Ok([units, vec![0]].concat())
}

/// Reads the result of a call that returns zero on failure.
fn succeeded(result: i32) -> io::Result<()> {
    if result == 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

/// # Safety
/// `text` points to UTF-16 that ends in a zero.
unsafe fn from_wide(text: *const u16) -> std::ffi::OsString {
    // SAFETY: every unit up to the zero is readable.
    let units = (0..).map(|index| unsafe { *text.add(index) }).take_while(|unit| *unit != 0);
    std::os::windows::ffi::OsStringExt::from_wide(&units.collect::<Vec<_>>())
}
