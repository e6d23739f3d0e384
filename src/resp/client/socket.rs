//! A connected socket whose every wait ends by a deadline.

use std::io::{self, Read, Write};
use std::net::{IpAddr, SocketAddr, TcpStream, ToSocketAddrs};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use super::url::Endpoint;
use crate::base::process::spawn;
use crate::base::sys::{self, LocalSocket};
use crate::base::wait::Deadline;

/// The system's resolver has no time-out, so it runs on threads, of which this many may hang.
const MAX_RESOLVING_THREADS: usize = 64;

enum Stream {
    Tcp(TcpStream),
    Local(LocalSocket),
}

macro_rules! either {
    ($stream:expr, $socket:ident => $call:expr) => {
        match $stream {
            Stream::Tcp($socket) => $call,
            Stream::Local($socket) => $call,
        }
    };
}

pub(super) struct Socket {
    stream: Stream,
    pub(super) deadline: Deadline,
    /// The time-out that the OS has been given.
    timeout: Duration,
}

/// A second handle to a socket, with which one thread waits for input while others send.
pub(crate) struct Doorbell(Stream);

impl Doorbell {
    /// Whether there is something to read, or the connection has ended, before the deadline.
    pub(crate) fn await_input(&self, deadline: Deadline) -> bool {
        while let Ok(left) = time_left(deadline) {
            let peeked = either!(&self.0, socket => {
                socket.set_read_timeout(Some(left.max(Duration::from_millis(1)))).and_then(|()| sys::peek(socket))
            });
            if !peeked.is_err_and(|error| is_passing(&error)) {
                return true;
            }
        }
        false
    }

    pub(crate) fn hang_up(&self) {
        // It fails only if the connection has ended already.
        either!(&self.0, socket => socket.shutdown(std::net::Shutdown::Both).ok());
    }
}

fn is_passing(error: &io::Error) -> bool {
    use io::ErrorKind::{Interrupted, TimedOut, WouldBlock};
    matches!(error.kind(), WouldBlock | TimedOut | Interrupted)
}

fn timed_out() -> io::Error {
    io::Error::new(io::ErrorKind::TimedOut, "timed out")
}

fn time_left(deadline: Deadline) -> io::Result<Duration> {
    Some(deadline.remaining()).filter(|left| !left.is_zero()).ok_or_else(timed_out)
}

impl Socket {
    pub(super) fn connect(endpoint: &Endpoint, deadline: Deadline) -> io::Result<Self> {
        let stream = match endpoint {
            Endpoint::Tcp { host, port } => Stream::Tcp(connect_tcp(host, *port, deadline)?),
            Endpoint::Unix(path) => Stream::Local(sys::connect_local(path, time_left(deadline)?)?),
        };
        Ok(Self { stream, deadline, timeout: Duration::MAX })
    }

    pub(super) fn doorbell(&self) -> io::Result<Doorbell> {
        Ok(Doorbell(match &self.stream {
            Stream::Tcp(socket) => Stream::Tcp(socket.try_clone()?),
            Stream::Local(socket) => Stream::Local(socket.try_clone()?),
        }))
    }

    pub(super) fn is_quiet(&self) -> bool {
        either!(&self.stream, socket => sys::is_quiet(socket))
    }

    fn by_deadline(
        &mut self,
        mut attempt: impl FnMut(&mut Stream) -> io::Result<usize>,
    ) -> io::Result<usize> {
        loop {
            let left = time_left(self.deadline)?;
            // A little short of what is left, so that the next call can keep the same setting.
            if self.timeout > left || self.timeout < left / 2 {
                self.timeout = (left - left / 8).max(Duration::from_millis(1));
                either!(&self.stream, socket => {
                    socket.set_read_timeout(Some(self.timeout))?;
                    socket.set_write_timeout(Some(self.timeout))?;
                });
            }
            match attempt(&mut self.stream) {
                Err(error) if is_passing(&error) => {}
                done => return done,
            }
        }
    }
}

impl Read for Socket {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.by_deadline(|stream| either!(stream, socket => socket.read(buffer)))
    }
}

impl Write for Socket {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.by_deadline(|stream| either!(stream, socket => socket.write(bytes)))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn connect_tcp(host: &str, port: u16, deadline: Deadline) -> io::Result<TcpStream> {
    let addresses = match host.parse::<IpAddr>() {
        Ok(address) => vec![(address, port).into()],
        Err(_) => resolve(host, port, deadline)?,
    };
    let mut failure = io::Error::new(io::ErrorKind::NotFound, "the host has no address");
    for (tried, address) in addresses.iter().enumerate() {
        // An address that stays silent must leave time for the others.
        let share = time_left(deadline)? / (addresses.len() - tried) as u32;
        match TcpStream::connect_timeout(address, share) {
            Ok(stream) => return stream.set_nodelay(true).map(|()| stream),
            Err(error) => failure = error,
        }
    }
    Err(failure)
}

fn resolve(host: &str, port: u16, deadline: Deadline) -> io::Result<Vec<SocketAddr>> {
    static RESOLVING: crate::base::process::PerProcess<()> =
        crate::base::process::PerProcess::new();
    let running = RESOLVING.get();
    if Arc::strong_count(&running) > MAX_RESOLVING_THREADS {
        return Err(io::Error::other("too many host name look-ups are under way"));
    }
    let (target, (sender, answer)) = ((host.to_owned(), port), mpsc::channel());
    let look_up = move || {
        let _running = running;
        sender.send(target.to_socket_addrs().map(Vec::from_iter)).ok();
    };
    spawn("resolve", look_up).map_err(io::Error::other)?;
    answer.recv_timeout(deadline.remaining()).map_err(|_| timed_out())?
}
