//! What the policy knows of each key.

use std::sync::atomic::{AtomicU8, AtomicU16, Ordering::Relaxed};

use crate::parts::change_log::{AgingPeriod, NameHash};

/// Reads beyond this many are not counted, so a hot key's readers write nothing. It is also the
/// mask of the count in `uses`, whose other bits hold the aging period of the last hit.
const MAX_USES: u8 = 3;

/// What a hot key's `uses` hold in `period`.
pub(in crate::cache::memory) fn hot_in(period: AgingPeriod) -> u8 {
    period.0 << MAX_USES.count_ones() | MAX_USES
}

/// Stands for a key in a queue. It is the key's hash, below a serial number that tells it from the
/// ticket of an earlier stay.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::cache::memory) struct Ticket(u64);

impl Ticket {
    pub(in crate::cache::memory) fn new(hash: NameHash, serial: u16) -> Self {
        Self(u64::from(serial) << 48 | hash.0)
    }

    pub(in crate::cache::memory) fn hash(self) -> NameHash {
        NameHash(self.0 << 16 >> 16)
    }
}

/// It moves on by 256 whenever a capacity's worth of keys has arrived, and wraps.
#[derive(Clone, Copy)]
pub(super) struct Time(pub(super) u16);

impl Time {
    pub(super) fn since(self, earlier: Self) -> u32 {
        self.0.wrapping_sub(earlier.0).into()
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Place {
    Window,
    Small,
    Main,
}

/// Readers change only `uses`. They may lose each other's changes, which costs at most a hit.
#[repr(C)]
pub(in crate::cache::memory) struct Usage {
    pub(in crate::cache::memory) ticket: Ticket,
    pub(in crate::cache::memory) weight: u32,
    queued_at: AtomicU16,
    place: AtomicU8,
    uses: AtomicU8,
}

impl Usage {
    /// Of a key that arrives while `hot` is what [`hot_in`] gives.
    pub(in crate::cache::memory) fn new(ticket: Ticket, weight: u32, hot: u8) -> Self {
        let (place, uses) = (Place::Window as u8, hot & !MAX_USES);
        Self { ticket, weight, queued_at: 0.into(), place: place.into(), uses: uses.into() }
    }

    /// For the key's next value.
    pub(in crate::cache::memory) fn successor(&self, ticket: Ticket, weight: u32) -> Self {
        let [place, uses] = [&self.place, &self.uses].map(|it| it.load(Relaxed).into());
        Self { ticket, weight, queued_at: self.queued_at().0.into(), place, uses }
    }

    /// Counts a use, and says whether it is the first of this aging period.
    #[inline]
    pub(in crate::cache::memory) fn count_hit(&self, hot: u8) -> bool {
        let uses = self.uses.load(Relaxed);
        if uses == hot {
            return false;
        }
        self.uses.store(hot & !MAX_USES | MAX_USES.min((uses & MAX_USES) + 1), Relaxed);
        uses | MAX_USES != hot
    }

    /// Counts a use, but not as the period's first.
    pub(in crate::cache::memory) fn add_use(&self) {
        if self.uses() < MAX_USES {
            self.set_uses(MAX_USES.min(self.uses() + 1));
        }
    }

    pub(super) fn uses(&self) -> u8 {
        self.uses.load(Relaxed) & MAX_USES
    }

    pub(super) fn set_uses(&self, count: u8) {
        self.uses.store(self.uses.load(Relaxed) & !MAX_USES | count, Relaxed);
    }

    pub(super) fn place(&self) -> Place {
        match self.place.load(Relaxed) {
            0 => Place::Window,
            1 => Place::Small,
            _ => Place::Main,
        }
    }

    pub(super) fn set_place(&self, place: Place) {
        self.place.store(place as u8, Relaxed);
    }

    pub(super) fn queued_at(&self) -> Time {
        Time(self.queued_at.load(Relaxed))
    }

    pub(super) fn set_queued_at(&self, time: Time) {
        self.queued_at.store(time.0, Relaxed);
    }
}
