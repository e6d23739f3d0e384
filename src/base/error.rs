//! The crate's error types.

use std::path::Path;
use std::sync::Arc;
use std::{fmt, io};

use super::node::Node;
use super::text::abridged;

/// The result of an operation that fails with this crate's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

pub(crate) type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// A failure of the cache or one of its parts.
///
/// The message is complete: it names the operation, the path or server, and the cause. So `source`
/// gives only what the message does not say, and a report of the whole chain repeats nothing. Use
/// [`downcast_ref`](Self::downcast_ref) to get at the cause itself.
///
/// The message never holds a value or a password. It holds a key only as part of a lock file's
/// name, in a cache that has no store or one of your own. A message of over 2 KiB loses its
/// middle. Clones are cheap.
#[derive(Clone, thiserror::Error)]
#[error(transparent)]
pub struct Error(Arc<Details>);

#[derive(Clone, Debug)]
struct Details {
    kind: ErrorKind,
    outcome: Outcome,
    message: String,
    cause: Option<(Arc<dyn std::error::Error + Send + Sync>, Mention)>,
    node: Option<Arc<dyn Node>>,
}

/// How much of its cause a message gives.
#[derive(Clone, Debug)]
enum Mention {
    Nothing,
    Text,
    /// The system's description of an error. This stands for the rest: its kind and its number.
    Description(Arc<io::Error>),
}

impl std::error::Error for Details {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        match self.cause.as_ref()? {
            (cause, Mention::Nothing) => Some(&**cause),
            (cause, Mention::Text) => cause.source(),
            (_, Mention::Description(number)) => Some(&**number),
        }
    }
}

impl fmt::Display for Details {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // Of the application's own errors we know too little to say.
        let is_uncertain = self.outcome == Outcome::Uncertain && self.kind != ErrorKind::Other;
        write!(
            f,
            "{}{}",
            self.message,
            if is_uncertain { " (the outcome is uncertain)" } else { "" }
        )
    }
}

/// What kind of failure an [`Error`] is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A setting is invalid, or two settings conflict.
    Config,
    /// A key, value, tag or expiry is invalid or past a limit.
    InvalidInput,
    /// The operating system or the server refused access, or a directory is not safe to use.
    PermissionDenied,
    /// There is no such directory or cache, and it was not to be created.
    NotFound,
    /// A file operation failed.
    Io,
    /// Stored or received bytes are not what was written.
    Damaged,
    /// The data is in a format that this release does not read.
    UnsupportedFormat,
    /// A value could not be encoded or decoded.
    Codec,
    /// A deadline passed.
    Timeout,
    /// A loader asked for the key that it is loading, or an update tried to update its own key.
    Reentrant,
    /// Another call's loader failed a moment ago, and the cache shares failures.
    LoadFailed,
    /// The store or server cannot be reached at present.
    Unavailable,
    /// The server answered with an error.
    Server,
    /// The server's answer broke the protocol or one of its limits.
    Protocol,
    /// A failure of a store, locker or backplane from outside this crate.
    Other,
}

/// Whether a write that failed may have taken effect.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Outcome {
    /// Nothing was changed: the request was not sent, or it was refused.
    NotApplied,
    /// The write may have happened, or may still happen.
    Uncertain,
}

impl Error {
    /// Makes an error, for use in your own [`Store`](crate::Store), [`Locker`](crate::Locker) or
    /// [`Backplane`](crate::Backplane). Its outcome is [`Outcome::Uncertain`].
    pub fn other(cause: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Self {
        let cause = cause.into();
        Self::new(ErrorKind::Other, cause.to_string()).caused_by(cause).uncertain()
    }

    /// Changes the kind of an error of your own. A cache takes [`ErrorKind::Other`] for an outage of
    /// the whole store, and [`ErrorKind::Damaged`] for one entry that a load may replace.
    #[must_use]
    pub fn with_kind(mut self, kind: ErrorKind) -> Self {
        Arc::make_mut(&mut self.0).kind = kind;
        self
    }

    /// The kind of failure.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// Whether the operation may have changed something although it failed.
    pub fn outcome(&self) -> Outcome {
        self.0.outcome
    }

    /// The error that caused this one, if it has the type `E`.
    ///
    /// ```
    /// use std::io;
    ///
    /// let error = hostcache::Error::other(io::Error::from(io::ErrorKind::TimedOut));
    /// assert_eq!(error.downcast_ref::<io::Error>().unwrap().kind(), io::ErrorKind::TimedOut);
    /// ```
    pub fn downcast_ref<E: std::error::Error + 'static>(&self) -> Option<&E> {
        self.0.cause.as_ref()?.0.downcast_ref()
    }

    #[cold]
    pub(crate) fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self(Arc::new(Details {
            kind,
            outcome: Outcome::NotApplied,
            message: abridged(&message.into()).into_owned(),
            cause: None,
            node: None,
        }))
    }

    pub(crate) fn config(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Config, message)
    }

    pub(crate) fn invalid(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::InvalidInput, message)
    }

    pub(crate) fn newer_format(what: &str, version: impl fmt::Display) -> Self {
        let message =
            format!("the {what} has format version {version}, which needs a newer hostcache");
        Self::new(ErrorKind::UnsupportedFormat, message)
    }

    #[cold]
    pub(crate) fn io(operation: &str, path: &Path, cause: io::Error) -> Self {
        let kind = match cause.kind() {
            io::ErrorKind::PermissionDenied => ErrorKind::PermissionDenied,
            io::ErrorKind::InvalidData => ErrorKind::Damaged,
            io::ErrorKind::TimedOut => ErrorKind::Timeout,
            _ => ErrorKind::Io,
        };
        Self::new(kind, format!("cannot {operation} {}: {cause}", path.display())).caused_by(cause)
    }

    /// Whether the store as a whole may be working, although this read or write failed.
    pub(crate) fn is_about_one_record(&self) -> bool {
        matches!(
            self.0.kind,
            ErrorKind::InvalidInput | ErrorKind::Damaged | ErrorKind::UnsupportedFormat
        )
    }

    pub(crate) fn caused_by(mut self, cause: impl Into<BoxError>) -> Self {
        let (details, cause) = (Arc::make_mut(&mut self.0), cause.into());
        let from_system =
            cause.downcast_ref::<io::Error>().and_then(|it| Some((it.kind(), it.raw_os_error()?)));
        let text = cause.to_string();
        let mention = match from_system {
            // A cause that was abridged in the message must not come back whole as its source.
            _ if !details.message.contains(&text) && abridged(&text) == text => Mention::Nothing,
            Some((kind, number)) => {
                let number = format!("os error {number}");
                details.message = details.message.replace(&format!(" ({number})"), "");
                Mention::Description(Arc::new(io::Error::new(kind, number)))
            }
            None => Mention::Text,
        };
        details.cause = Some((cause.into(), mention));
        self
    }

    /// Whether it says that the other side cannot be reached or cannot serve at present.
    pub(crate) fn is_outage(&self) -> bool {
        matches!(self.0.kind, ErrorKind::Unavailable | ErrorKind::Timeout)
    }

    pub(crate) fn node(&self) -> Option<&dyn Node> {
        self.0.node.as_deref()
    }

    pub(crate) fn at_node(mut self, node: impl Node + 'static) -> Self {
        Arc::make_mut(&mut self.0).node = Some(Arc::new(node));
        self
    }

    /// Puts `place` before the message.
    pub(crate) fn at(mut self, place: impl fmt::Display) -> Self {
        let details = Arc::make_mut(&mut self.0);
        details.message = format!("{}: {}", abridged(&place.to_string()), details.message);
        self
    }

    /// For a failure of something that came before the caller's write was sent.
    pub(crate) fn not_applied(mut self) -> Self {
        Arc::make_mut(&mut self.0).outcome = Outcome::NotApplied;
        self
    }

    /// Marks a write that may have taken effect, and says so in the message.
    pub(crate) fn uncertain(mut self) -> Self {
        Arc::make_mut(&mut self.0).outcome = Outcome::Uncertain;
        self
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {}", self.0.kind, self.0)
    }
}

impl From<io::Error> for Error {
    fn from(cause: io::Error) -> Self {
        Self::other(cause)
    }
}

/// The kind is that of the system's error, if that was the cause.
impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        let kind = match (error.downcast_ref::<Self>(), error.kind()) {
            (Some(cause), _) => cause.kind(),
            (None, ErrorKind::Config | ErrorKind::InvalidInput) => io::ErrorKind::InvalidInput,
            (None, ErrorKind::Damaged | ErrorKind::Codec) => io::ErrorKind::InvalidData,
            (None, ErrorKind::PermissionDenied) => io::ErrorKind::PermissionDenied,
            (None, ErrorKind::NotFound) => io::ErrorKind::NotFound,
            (None, ErrorKind::Timeout) => io::ErrorKind::TimedOut,
            (None, _) => io::ErrorKind::Other,
        };
        Self::new(kind, error)
    }
}

/// Why a call that takes a loader gave no value. It will never have more variants.
///
/// Its message is that of the loader's error in the alternate form, `{:#}`, in which `anyhow` and
/// `eyre` list the causes. To keep the error itself, match on this or use
/// [`into_inner`](Self::into_inner).
///
/// ```
/// use hostcache::{Cache, LoadError};
///
/// let cache = Cache::<u32>::builder("prices").build()?;
/// let result = cache.get_or_load("tea", || "three".parse());
/// assert!(matches!(result, Err(LoadError::Loader(_))));
/// # Ok::<(), hostcache::Error>(())
/// ```
#[derive(Clone, Debug, thiserror::Error)]
pub enum LoadError<E> {
    /// This call ran the loader, and the loader returned this error.
    // It is no source, because neither `anyhow::Error` nor `Box<dyn Error>` is an `Error`.
    #[error("{0:#}")]
    Loader(E),
    /// The cache or store failed.
    #[error(transparent)]
    Cache(#[from] Error),
}

impl<E: From<Error>> LoadError<E> {
    /// The loader's own error as it was, or the cache's converted to the same type.
    ///
    /// `?` keeps only the text of a loader's error. Use `map_err(LoadError::into_inner)` if you
    /// want to downcast it later.
    pub fn into_inner(self) -> E {
        match self {
            Self::Loader(error) => error,
            Self::Cache(error) => error.into(),
        }
    }
}

/// The loader's error is passed on as it was.
impl From<LoadError<io::Error>> for io::Error {
    fn from(error: LoadError<Self>) -> Self {
        error.into_inner()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_error_is_one_word() {
        assert_eq!(size_of::<Error>(), size_of::<usize>());
    }
}
