//! What a process's standard streams are connected to.

use std::io::{self, IsTerminal};
use std::os::windows::io::AsRawHandle;
use std::os::windows::process::CommandExt;
use std::process::Command;
use std::ptr::null_mut;
use std::time::{Duration, Instant};

use windows_sys::Win32::Foundation::{
    CompareObjectHandles, HANDLE_FLAG_INHERIT, SetHandleInformation,
};
use windows_sys::Win32::Storage::FileSystem::{FILE_TYPE_CHAR, GetFileType};
use windows_sys::Win32::System::Pipes::PeekNamedPipe;
use windows_sys::Win32::System::Threading::{CREATE_NEW_PROCESS_GROUP, CREATE_NO_WINDOW};

use super::succeeded;

/// Whether `stream` is closed, or is a device other than a console, as `NUL` is.
pub fn is_null(stream: impl AsRawHandle + IsTerminal) -> bool {
    let handle = stream.as_raw_handle();
    // SAFETY: the handle is open while `stream` lives.
    handle.is_null() || (unsafe { GetFileType(handle) } == FILE_TYPE_CHAR && !stream.is_terminal())
}

/// Whether standard input is an empty pipe whose writers have gone, or go within `patience`. It
/// takes nothing from it.
pub fn is_input_exhausted(patience: Duration) -> bool {
    let (input, start) = (io::stdin().as_raw_handle(), Instant::now());
    loop {
        let mut waiting = 0;
        // SAFETY: the one pointer that is not null is valid for the write.
        let peeked = succeeded(unsafe {
            PeekNamedPipe(input, null_mut(), 0, null_mut(), &raw mut waiting, null_mut())
        });
        if peeked.is_err() || waiting > 0 || start.elapsed() >= patience {
            return peeked.is_err_and(|error| error.kind() == io::ErrorKind::BrokenPipe);
        }
        std::thread::sleep(Duration::from_millis(5));
    }
}

/// Whether standard output and standard error are one console, pipe or file.
pub fn do_outputs_meet() -> bool {
    let (out, err) = (io::stdout(), io::stderr());
    // SAFETY: it only compares the handles, and accepts invalid ones.
    let are_one = unsafe { CompareObjectHandles(out.as_raw_handle(), err.as_raw_handle()) } != 0;
    are_one || (out.is_terminal() && err.is_terminal())
}

/// Makes `command` start with a hidden console of its own, and without this process's streams,
/// which it would inherit beside those that it is given.
pub fn detach(command: &mut Command) -> io::Result<()> {
    let streams =
        [io::stdin().as_raw_handle(), io::stdout().as_raw_handle(), io::stderr().as_raw_handle()];
    for stream in streams {
        // SAFETY: it only clears a flag, and fails harmlessly if the stream is closed.
        unsafe { SetHandleInformation(stream, HANDLE_FLAG_INHERIT, 0) };
    }
    command.creation_flags(CREATE_NO_WINDOW | CREATE_NEW_PROCESS_GROUP);
    Ok(())
}
