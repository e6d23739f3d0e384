//! One logged-in connection.

use std::io::{self, Read, Write};

use super::socket::Socket;
use super::url::{Endpoint, Login};
use crate::resp::codec::{Decoder, encode};
use crate::resp::{Command, Reply};
use crate::wait::Deadline;
use crate::{Error, ErrorKind, Result};

const READ_BUFFER_BYTES: usize = 64 << 10;

/// How to reach and log in to a server.
#[derive(Clone)]
pub(crate) struct Dialer {
    pub(super) login: Login,
}

/// After any error it must be dropped: a late reply would answer the next command.
pub(crate) struct Connection {
    socket: Socket,
    decoder: Decoder,
    buffer: Box<[u8]>,
    /// The part of `buffer` that the decoder has not seen.
    unread: std::ops::Range<usize>,
}

fn transport_error(operation: &str, cause: io::Error) -> Error {
    let kind = if cause.kind() == io::ErrorKind::TimedOut {
        ErrorKind::Timeout
    } else {
        ErrorKind::Unavailable
    };
    Error::new(kind, format!("cannot {operation}: {cause}")).caused_by(cause)
}

impl Dialer {
    pub(crate) fn dial(&self, endpoint: &Endpoint, deadline: Deadline) -> Result<Connection> {
        let socket = Socket::connect(endpoint, deadline)
            .map_err(|cause| transport_error("connect", cause))?;
        let buffer = vec![0; READ_BUFFER_BYTES].into();
        let mut connection =
            Connection { socket, decoder: Decoder::default(), buffer, unread: 0..0 };
        let Login { user, password, database } = &self.login;
        let mut greeting = Vec::new();
        if user.is_some() || password.is_some() {
            let command = user.iter().fold(Command::new("AUTH"), |command, user| command.arg(user));
            greeting.push(command.arg(password.as_deref().unwrap_or_default()));
        }
        if *database != 0 {
            greeting.push(Command::new("SELECT").number((*database).into()));
        }
        let replies = connection.exchange(&greeting.iter().collect::<Vec<_>>(), deadline)?;
        for (command, reply) in greeting.iter().zip(replies) {
            command.expect_ok(reply).map_err(Error::not_applied)?;
        }
        Ok(connection)
    }
}

impl Connection {
    pub(crate) fn exchange(
        &mut self,
        commands: &[&Command<'_>],
        deadline: Deadline,
    ) -> Result<Vec<Reply>> {
        self.send(commands, deadline)?;
        commands.iter().map(|_| self.receive(deadline)).collect()
    }

    pub(crate) fn send(&mut self, commands: &[&Command<'_>], deadline: Deadline) -> Result<()> {
        let arguments = commands.iter().flat_map(|command| command.arguments());
        let mut bytes = Vec::with_capacity(arguments.map(|argument| argument.len() + 16).sum());
        commands.iter().for_each(|command| encode(command.arguments(), &mut bytes));
        self.socket.deadline = deadline;
        self.socket.write_all(&bytes).map_err(|cause| transport_error("send a command", cause))
    }

    /// A time-out loses nothing here, so a subscriber may call this again after one.
    pub(crate) fn receive(&mut self, deadline: Deadline) -> Result<Reply> {
        self.socket.deadline = deadline;
        loop {
            let mut unread = &self.buffer[self.unread.clone()];
            let reply = self.decoder.decode(&mut unread)?;
            self.unread.start = self.unread.end - unread.len();
            if let Some(reply) = reply {
                return Ok(reply);
            }
            self.unread = 0..match self.socket.read(&mut self.buffer) {
                Ok(0) => Err(io::Error::new(
                    io::ErrorKind::UnexpectedEof,
                    "the server closed the connection",
                )),
                read => read,
            }
            .map_err(|cause| transport_error("read a reply", cause))?;
        }
    }

    /// Whether the server has neither closed the connection nor said anything unasked.
    pub(super) fn is_reusable(&mut self) -> bool {
        self.unread.is_empty() && self.socket.is_quiet()
    }
}
