//! The thread behind a subscription to a server's channel.

use std::sync::{Arc, Condvar, Mutex};
use std::time::Duration;

use super::client::{Connection, Hangup};
use super::command::Effect;
use super::{Client, Command, Reply};
use crate::base::process::{lock, spawn};
use crate::base::wait::{Backoff, Deadline};
use crate::parts::message::SourceId;
use crate::{Error, ErrorKind, Message, Notification, Notifier, Result};

const RECONNECT_BACKOFF: Backoff = Backoff::new(Duration::from_millis(50), Duration::from_secs(2));

#[derive(Debug)]
pub(super) struct Channel {
    pub(super) client: Client,
    pub(super) name: String,
    pub(super) key_prefix: String,
    pub(super) heartbeat: Duration,
    pub(super) source: SourceId,
}

/// When subscribing succeeds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Start {
    Connected,
    EvenInOutage,
}

enum State {
    Running(Option<Hangup>),
    Stopped,
}

struct Switch {
    state: Mutex<State>,
    stopped: Condvar,
}

/// Ends the thread when dropped.
pub(super) struct Listening(Arc<Switch>);

impl Drop for Listening {
    fn drop(&mut self) {
        if let State::Running(Some(hangup)) =
            std::mem::replace(&mut *lock(&self.0.state), State::Stopped)
        {
            hangup.hang_up();
        }
        self.0.stopped.notify_all();
    }
}

impl Channel {
    /// Returns once the server has confirmed the subscription, so nothing after that is missed.
    pub(super) fn listen(self: &Arc<Self>, notifier: Notifier, start: Start) -> Result<Listening> {
        // Before connecting, or we could be left on a primary that was replaced in between.
        let failovers = self.client.failovers();
        let connection = match self.connect() {
            Err(error)
                if start == Start::EvenInOutage
                    && matches!(error.kind(), ErrorKind::Unavailable | ErrorKind::Timeout) =>
            {
                log::warn!("cannot subscribe to {:?} yet: {error}", self.name);
                notifier.interrupt();
                None
            }
            connected => Some(connected?),
        };
        let switch =
            Arc::new(Switch { state: Mutex::new(State::Running(None)), stopped: Condvar::new() });
        let listener =
            Listener { failovers, channel: self.clone(), notifier, switch: switch.clone() };
        spawn("pubsub", move || listener.run(connection))?;
        Ok(Listening(switch))
    }

    fn connect(&self) -> Result<Connection> {
        let subscribe = Command::new("SUBSCRIBE").arg(&self.name).with_effect(Effect::Reads);
        let (connection, reply) = self.client.dedicate(&subscribe)?;
        match subscribe.accepted(reply)?.items() {
            Some([Reply::Bulk(kind), ..]) if kind == b"subscribe" => Ok(connection),
            _ => Err(subscribe.unexpected()),
        }
    }
}

struct Listener {
    channel: Arc<Channel>,
    notifier: Notifier,
    switch: Arc<Switch>,
    failovers: u64,
}

impl Listener {
    fn run(mut self, mut connection: Option<Connection>) {
        let mut backoff = RECONNECT_BACKOFF;
        loop {
            if let Some(connection) = connection.take() {
                let settled = Deadline::after(self.channel.heartbeat);
                let Err(error) = self.hear(connection);
                if !self.pause(Duration::ZERO) {
                    return;
                }
                log::warn!("the subscription to {:?} is interrupted: {error}", self.channel.name);
                self.notifier.interrupt();
                // A server that accepts and then drops us must not be hammered.
                if settled.has_passed() {
                    backoff = RECONNECT_BACKOFF;
                }
            }
            if !self.pause(backoff.pause()) {
                return;
            }
            self.channel.client.survey_if_due();
            self.failovers = self.channel.client.failovers();
            connection = self
                .channel
                .connect()
                .inspect_err(|error| {
                    log::debug!("cannot subscribe again: {error}");
                    self.notifier.report(error);
                })
                .ok();
            if connection.is_some() {
                self.notifier.resume();
            }
        }
    }

    /// Lets go of the last connection, waits, and says whether to go on.
    fn pause(&self, time: Duration) -> bool {
        let is_running = |state: &mut State| matches!(state, State::Running(_));
        let mut state = lock(&self.switch.state);
        if let State::Running(hangup) = &mut *state {
            *hangup = None;
        }
        is_running(&mut Deadline::after(time).wait_while(&self.switch.stopped, state, is_running))
    }

    /// Delivers messages until the connection can no longer be trusted.
    fn hear(&self, mut connection: Connection) -> Result<std::convert::Infallible> {
        let lost = |why: &str| Error::new(ErrorKind::Unavailable, why);
        match &mut *lock(&self.switch.state) {
            State::Running(hangup) => *hangup = connection.hangup(),
            State::Stopped => return Err(lost("it was dropped")),
        }
        let ping = Command::new("PING");
        loop {
            let beat = Deadline::after(self.channel.heartbeat);
            connection.send(&[&ping], beat)?;
            let mut has_heard = false;
            while !beat.has_passed() {
                match connection.receive(beat) {
                    Ok(reply) => self.deliver(reply),
                    Err(error) if error.kind() == ErrorKind::Timeout => break,
                    Err(error) => return Err(error),
                }
                has_heard = true;
            }
            if !has_heard {
                return Err(lost("the server did not answer a heartbeat"));
            }
            // The old primary may have taken writes with it, whose values are still in memory.
            self.channel.client.survey_if_due();
            if self.channel.client.failovers() != self.failovers {
                return Err(lost("a primary was replaced"));
            }
        }
    }

    fn deliver(&self, reply: Reply) {
        let Some([Reply::Bulk(kind), _, Reply::Bulk(payload)]) = reply.items() else { return };
        if kind != b"message" {
            return;
        }
        match Message::decode(payload).map(|it| it.without_prefix(&self.channel.key_prefix)) {
            Ok(None) => {}
            Ok(Some(message)) if message.source_id() == *self.channel.source.get() => {}
            Ok(Some(message)) if SourceId::is_ours(message.source_id()) => {
                self.notifier.send(Notification::Message(message))
            }
            Ok(Some(message)) => self.notifier.send_foreign(message),
            Err(error) => log::warn!("skipping a message on {:?}: {error}", self.channel.name),
        }
    }
}
