//! Turns a server's error reply into an error that is safe to log.

use super::Command;
use crate::{Error, ErrorKind};

const MAX_QUOTED_CHARS: usize = 160;

/// A server that is full says this to a new connection, whatever its command.
pub(super) const TOO_MANY_CLIENTS: &str = "ERR max number of clients";

const INVALID_PASSWORD: &str = "ERR invalid password";

/// All that is repeated of an answer to `AUTH`, since an echoed password cannot always be found.
const LOGIN_REFUSALS: [&str; 8] = [
    "WRONGPASS",
    INVALID_PASSWORD,
    "ERR AUTH <password> called without any password configured",
    "ERR Client sent AUTH, but no password is set",
    "ERR wrong number of arguments",
    "ERR unknown command",
    "DENIED",
    TOO_MANY_CLIENTS,
];

/// The first word of an error reply.
pub(super) fn code(text: &str) -> &str {
    text.split(' ').next().unwrap_or(text)
}

pub(super) fn refusal(command: &Command<'_>, text: &str) -> Error {
    let name = command.name();
    let is_denied_in_script =
        text.contains("ACL failure") || text.contains("user executing the script");
    let (kind, advice) = match code(text) {
        "NOAUTH" => (ErrorKind::PermissionDenied, "; the URL needs a password"),
        "WRONGPASS" => (ErrorKind::PermissionDenied, "; check the URL's user and password"),
        "NOPERM" => (
            ErrorKind::PermissionDenied,
            "; the user's ACL must allow this command, key or channel",
        ),
        _ if is_denied_in_script => {
            (ErrorKind::PermissionDenied, "; the user's ACL must allow the script's commands")
        }
        "LOADING" | "CLUSTERDOWN" | "MASTERDOWN" | "READONLY" | "BUSY" => {
            (ErrorKind::Unavailable, "")
        }
        _ if text.starts_with(INVALID_PASSWORD) => (ErrorKind::PermissionDenied, ""),
        _ if text.starts_with(TOO_MANY_CLIENTS) => (ErrorKind::Unavailable, ""),
        "WRONGTYPE" => (ErrorKind::Damaged, "; another client uses this namespace"),
        _ => (ErrorKind::Server, ""),
    };
    let error = Error::new(
        kind,
        format!("the server refused {name}: {}{advice}", without_arguments(command, text)),
    );
    // A script is not rolled back when it fails half-way.
    if name == "EVAL" && text.contains("script") { error.uncertain() } else { error }
}

/// Servers echo keys, values and passwords, as a rule in quotes.
fn without_arguments(command: &Command<'_>, text: &str) -> String {
    if command.name() == "AUTH" {
        let known = LOGIN_REFUSALS.into_iter().find(|known| text.starts_with(known));
        return known.unwrap_or("its answer is left out, as it may hold the password").to_owned();
    }
    let quote = [" '", " `", "\""].into_iter().filter_map(|quote| text.find(quote));
    // Shorter arguments are options and numbers, which occur in any text.
    let arguments = command.arguments().skip(1).filter(|argument| argument.len() >= 4);
    let echo = arguments.filter_map(|argument| text.find(str::from_utf8(argument).ok()?));
    let kept = text[..quote.chain(echo).min().unwrap_or(text.len())].trim_end();
    kept.chars().take(MAX_QUOTED_CHARS).map(|c| if c.is_control() { '?' } else { c }).collect()
}
