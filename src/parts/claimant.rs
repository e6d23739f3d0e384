//! Who holds a lease or is a member. It is only ever shown to an operator.

use std::io::Write;
use std::sync::LazyLock;

use crate::base::clock::Tick;
#[cfg(feature = "cli")]
use {crate::base::clock::Timestamp, std::time::SystemTime};

/// A process that holds a lease, or is a member of a strict cache.
#[derive(Clone, Debug, PartialEq)]
pub struct Claimant {
    /// Its id on its host, or in its container.
    pub process: u32,
    /// The name of that host or container.
    pub host: String,
}

static HOST: LazyLock<String> =
    LazyLock::new(|| gethostname::gethostname().to_string_lossy().into_owned());

impl Claimant {
    /// This process.
    pub(crate) fn text() -> String {
        format!("{} {}", std::process::id(), *HOST)
    }

    /// The present time, and then this process.
    pub(crate) fn dated_text() -> String {
        format!("{} {}", Tick::now().millis(), Self::text())
    }

    /// Appends the same, for a caller that has kept its [`text`](Self::text).
    pub(crate) fn write_dated(text: &str, out: &mut Vec<u8>) {
        write!(out, "{} {text}", Tick::now().millis()).ok();
    }

    #[cfg(feature = "cli")]
    pub(crate) fn read(text: &str) -> Option<Self> {
        let (process, host) = text.split_once(' ')?;
        Some(Self { process: process.parse().ok()?, host: host.to_owned() })
    }
}

/// A load that is under way.
#[cfg(feature = "cli")]
#[derive(Clone, Debug, PartialEq)]
pub struct RunningLoad {
    /// Who runs it, and since when. `None` if its lease does not say.
    pub claim: Option<(Claimant, SystemTime)>,
}

#[cfg(feature = "cli")]
impl RunningLoad {
    pub(crate) fn read(dated_text: &[u8]) -> Self {
        let read = |(since, claimant): (&str, &str)| {
            Some((Claimant::read(claimant)?, Timestamp(since.parse().ok()?).to_system_time()?))
        };
        let parts = str::from_utf8(dated_text).ok().and_then(|text| text.trim().split_once(' '));
        Self { claim: parts.and_then(read) }
    }
}
