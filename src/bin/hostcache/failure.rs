//! Why a command did not do its job, and the exit code that says so.

use std::io;

use hostcache::ErrorKind;

pub type Done = Result<(), Failure>;

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error("there is no entry for that key")]
    NoEntry,
    #[error("{0}")]
    Usage(&'static str),
    #[error("the value is not MessagePack; use --raw")]
    NotMessagePack,
    #[error("the value is not JSON ({0}); put a string in double quotes, or use --raw")]
    NotJson(serde_json::Error),
    #[error("cannot read {0}: {1}")]
    CannotRead(String, io::Error),
    #[error("cannot read what was stored: {0}")]
    Unreadable(io::Error),
    #[error("the output is cut short, because {0}")]
    Truncated(String),
    #[error("another process holds the lock")]
    LockBusy,
    #[error("cannot run {0:?}: {1}")]
    CannotRun(std::ffi::OsString, io::Error),
    #[error(transparent)]
    Cache(#[from] hostcache::Error),
    #[error("cannot write the output: {0}")]
    Output(#[from] io::Error),
}

impl Failure {
    /// As listed in `--help`.
    pub fn exit_code(&self) -> u8 {
        match self {
            Self::NoEntry => 1,
            Self::Usage(_) | Self::NotMessagePack | Self::NotJson(_) | Self::CannotRead(..) => 2,
            Self::Cache(error) => match error.kind() {
                ErrorKind::Config | ErrorKind::InvalidInput => 2,
                ErrorKind::NotFound => 3,
                _ => 4,
            },
            Self::Output(_) | Self::Unreadable(_) | Self::Truncated(_) => 4,
            Self::LockBusy => 75,
            Self::CannotRun(_, error) if error.kind() == io::ErrorKind::NotFound => 127,
            Self::CannotRun(..) => 126,
        }
    }
}
