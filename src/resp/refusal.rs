//! Turns a server's error reply into an error that is safe to log.

use super::Command;
use crate::{Error, ErrorKind};

const MAX_QUOTED_CHARS: usize = 160;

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
    let quote = [" '", " `", "\""].into_iter().filter_map(|quote| text.find(quote));
    // Shorter arguments are options and numbers, which occur in any text.
    let arguments = command.arguments().skip(1).filter(|argument| argument.len() >= 4);
    let echo = arguments.filter_map(|argument| text.find(str::from_utf8(argument).ok()?));
    let kept = text[..quote.chain(echo).min().unwrap_or(text.len())].trim_end();
    kept.chars().take(MAX_QUOTED_CHARS).map(|c| if c.is_control() { '?' } else { c }).collect()
}
