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
