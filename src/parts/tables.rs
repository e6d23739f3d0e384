//! The mapped tables through which the processes on a directory learn of each other's writes.

use std::sync::{Arc, Mutex};

use super::change_log::{ChangeLog, LOG_WORDS};
use super::versions::{TABLE_COUNTERS, VersionTable};
use crate::Result;
use crate::base::process::lock;
use crate::base::sys::Counters;

/// Says whether the mapped files are still the ones that other processes find.
pub(crate) type Liveness = Arc<dyn Fn() -> bool + Send + Sync>;

pub(crate) struct Mapped {
    pub(crate) log: Counters<LOG_WORDS>,
    /// `None` where no process on 0.1 can use the cache.
    pub(crate) versions: Option<Counters<TABLE_COUNTERS>>,
}

/// Maps the tables that the directory holds now.
pub(crate) type Opener = Box<dyn Fn() -> Result<(Mapped, Liveness)> + Send + Sync>;

pub(crate) struct Tables {
    mapped: Mapped,
    liveness: Mutex<Liveness>,
    open: Opener,
}

impl Tables {
    pub(crate) fn open(open: Opener) -> Result<Self> {
        let (mapped, liveness) = open()?;
        Ok(Self { mapped, liveness: Mutex::new(liveness), open })
    }

    #[inline]
    pub(crate) fn log(&self) -> ChangeLog<'_> {
        ChangeLog(self.mapped.log.get())
    }

    #[inline]
    pub(crate) fn versions(&self) -> Option<VersionTable<'_>> {
        self.mapped.versions.as_ref().map(|counters| VersionTable(counters.get()))
    }

    /// Take this before a write: if it says yes afterwards, the write was logged in the right place.
    pub(crate) fn liveness(&self) -> Liveness {
        lock(&self.liveness).clone()
    }

    /// If ours were deleted or replaced, maps the directory's present tables. It then gives
    /// `around` the step that switches to them.
    pub(crate) fn rejoin(&self, around: impl FnOnce(Box<dyn FnOnce() + '_>)) -> Result<()> {
        let mut is_current = lock(&self.liveness);
        if !is_current() {
            let (Mapped { log, versions }, liveness) = (self.open)()?;
            around(Box::new(|| {
                self.mapped.log.switch_to(log);
                self.mapped.versions.iter().zip(versions).for_each(|(old, new)| old.switch_to(new));
            }));
            *is_current = liveness;
        }
        Ok(())
    }
}
