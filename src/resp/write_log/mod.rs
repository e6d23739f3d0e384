//! A cache's log of writes on its server, by which every process converges on what the server has.
//!
//! 1. A writer logs its intent. The entry's id gives it the server's time.
//! 2. It makes the change, which the server refuses past a deadline.
//! 3. It publishes a message, with a receipt that is made from that id.
//! 4. Each process looks at the log once a second, and reads the entries that it has had no message
//!    about. An intent that still has none by the deadline evicts its target then. If the process's
//!    last entry has left the log, it drops its memory.
//!
//! Where a server lets a script span slots, one script takes the first three steps of a write to
//! an entry. Its deadline then comes from an estimate of the server's time.
//!
//! Messages keep invalidation fast, and the log catches whatever became of one or of its writer.
//! A strict cache adds membership to this; see `strict`.

mod clock;
pub(crate) mod entry;
mod fetch;
pub(crate) mod link;
mod members;
mod poll;
mod poller;
mod reader;
mod reading;
mod rollback;
#[cfg(feature = "cli")]
pub(crate) mod roster;
mod stream;
mod strict;
mod unheard;

pub(crate) use reader::LogReader;
pub(crate) use reading::Follower;
pub(crate) use stream::{Fence, IfFull, Logged, WriteLog};
pub(crate) use strict::{MAX_TERM, MIN_TERM, Strict};
