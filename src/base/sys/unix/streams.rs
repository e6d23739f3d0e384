//! What a process's standard streams are connected to.

use std::io;
use std::os::fd::{AsFd, RawFd};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::{FileType, Stat, fstat, stat};

/// Whether `stream` is the null device. Rust puts that in the place of a closed stream too.
pub fn is_null(stream: impl AsFd) -> bool {
    let device = |file: Stat| {
        (FileType::from_raw_mode(file.st_mode) == FileType::CharacterDevice).then_some(file.st_rdev)
    };
    let null = stat("/dev/null").ok().and_then(device);
    null.is_some() && fstat(stream).ok().and_then(device) == null
}

/// Whether standard input is an empty pipe or socket whose writers have gone, or go within
/// `patience`. It takes nothing from it.
pub fn is_input_exhausted(patience: Duration) -> bool {
    let input = io::stdin();
    let kind = fstat(&input).map(|file| FileType::from_raw_mode(file.st_mode));
    let (mut waited_for, timeout) = ([PollFd::new(&input, PollFlags::IN)], patience.try_into());
    // A read that would not block, and has no bytes to give, is at the end.
    matches!(kind, Ok(FileType::Fifo | FileType::Socket))
        && timeout.is_ok_and(|timeout| poll(&mut waited_for, Some(&timeout)) == Ok(1))
        && rustix::io::ioctl_fionread(&input) == Ok(0)
}

/// Whether standard output and standard error are one terminal, pipe or file.
pub fn do_outputs_meet() -> bool {
    matches!(
        (fstat(io::stdout()), fstat(io::stderr())),
        (Ok(out), Ok(err)) if (out.st_dev, out.st_ino) == (err.st_dev, err.st_ino)
    )
}

/// Makes `command` start with no terminal, and with only the three streams that it is given. No
/// later command inherits this process's other descriptors either.
pub fn detach(command: &mut Command) -> io::Result<()> {
    for entry in std::fs::read_dir("/dev/fd")? {
        let number = entry?.file_name().to_str().and_then(|name| name.parse::<RawFd>().ok());
        if let Some(descriptor) = number.filter(|it| *it > libc::STDERR_FILENO) {
            // SAFETY: it only sets a flag, and fails harmlessly if the descriptor has been closed.
            unsafe { libc::fcntl(descriptor, libc::F_SETFD, libc::FD_CLOEXEC) };
        }
    }
    // SAFETY: `setsid` may be called between `fork` and `exec`.
    unsafe { command.pre_exec(|| Ok(rustix::process::setsid().map(drop)?)) };
    Ok(())
}
