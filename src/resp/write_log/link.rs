//! The text after a message that says where its write's entry lies in the log.

use super::entry::Id;

/// An entry, and the one just before it. A reader that is at `previous` and hears the message has
/// no need to read the entry.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Link {
    pub(crate) previous: Id,
    pub(crate) id: Id,
}

impl Link {
    /// `label` names the log, since the caches of several databases may share a channel.
    pub(crate) fn trailer(self, label: &str) -> String {
        format!("{label}{} {}", self.previous, self.id)
    }

    pub(crate) fn from_trailer(trailer: &str, label: &str) -> Option<Self> {
        let (previous, id) = trailer.strip_prefix(label)?.split_once(' ')?;
        let link = Self { previous: Id::parse(previous)?, id: Id::parse(id)? };
        (link.previous < link.id).then_some(link)
    }
}
