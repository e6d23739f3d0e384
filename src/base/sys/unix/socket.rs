//! Unix sockets.

use std::io;
use std::path::Path;
use std::time::Duration;

use socket2::{Domain, SockAddr, Socket, Type};

pub(crate) type LocalSocket = std::os::unix::net::UnixStream;

/// The standard library's connect would block for ever on a frozen server whose backlog is full.
pub(crate) fn connect_local(path: &Path, timeout: Duration) -> io::Result<LocalSocket> {
    let socket = Socket::new(Domain::UNIX, Type::STREAM, None)?;
    socket.set_write_timeout(Some(timeout.max(Duration::from_millis(1))))?;
    socket.connect(&SockAddr::unix(path)?)?;
    Ok(std::os::fd::OwnedFd::from(socket).into())
}

/// Whether the peer has neither closed the socket nor sent anything.
pub(crate) fn is_quiet(socket: &impl std::os::fd::AsFd) -> bool {
    let mut byte = [std::mem::MaybeUninit::uninit()];
    let read = socket2::SockRef::from(socket)
        .recv_with_flags(&mut byte, libc::MSG_DONTWAIT | libc::MSG_PEEK);
    read.is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock)
}

/// Blocks as a read would, and takes nothing.
pub(crate) fn peek(socket: &impl std::os::fd::AsFd) -> io::Result<usize> {
    socket2::SockRef::from(socket).peek(&mut [std::mem::MaybeUninit::uninit()])
}
