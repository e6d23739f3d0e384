//! Outdates all of memory's copies in one step.

use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

/// The low bit, which is set while the backplane is down and old copies are kept.
const OUTAGE: u32 = 1;

/// Changes whenever any key may have been written in a way that does not name it: by `clear`, or
/// in a gap. A copy is a hit only in the generation in which it was made.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Generation(u32);

impl Generation {
    /// It changes with each `clear` and gap, but not with an outage.
    pub(super) fn number(self) -> u64 {
        (self.0 >> 1).into()
    }

    pub(super) fn is_outage(self) -> bool {
        self.0 & OUTAGE != 0
    }

    pub(super) fn before_outage(self) -> Self {
        Self(self.0 & !OUTAGE)
    }
}

#[derive(Default)]
pub(super) struct Generations(AtomicU32);

impl Generations {
    #[inline]
    pub(super) fn present(&self) -> Generation {
        Generation(self.0.load(SeqCst))
    }

    pub(super) fn advance(&self) {
        self.0.fetch_add(2 * OUTAGE, SeqCst);
    }

    pub(super) fn begin_outage(&self) {
        self.0.fetch_or(OUTAGE, SeqCst);
    }

    pub(super) fn end_outage(&self) {
        self.0.fetch_and(!OUTAGE, SeqCst);
    }
}
