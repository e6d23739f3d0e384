//! What memory evicts: S3-FIFO (Yang and others, SOSP 2023), with three additions.
//!
//! A new key waits in the small queue. If it is read there, it moves on to the main queue, which is
//! a CLOCK. Otherwise it is evicted and remembered as a ghost, so a scan passes through the small
//! queue alone. Readers only raise a count of uses, and take no lock.
//!
//! - As in 2Q, reads that come just after a key's arrival do not count. It is then in the window,
//!   which is the young end of the small queue.
//! - As in ARC, the queues' shares adapt. A ghost that returns soon after it left a queue shows that
//!   a little more room there would have kept it.
//! - As in LIRS, a ghost that returns displaces only a key that has been idle for longer than the
//!   ghost was away. So a loop that does not fit keeps most of its keys in place.

mod ghosts;
mod queue;
mod usage;

use std::collections::VecDeque;

use ghosts::{Ghost, Ghosts, Origin};
use queue::Queue;
use usage::{Place, Time};
pub(super) use usage::{Ticket, Usage, hot_in};

/// The small queue's first, least and greatest shares, and the window's greatest, in thousandths.
const SMALL_AT_FIRST: u64 = 100;
const SMALL_AT_LEAST: u64 = 10;
const SMALL_AT_MOST: u64 = 900;
const WINDOW_AT_MOST: u64 = 25;

/// "Soon" is within this many steps of a queue's evictions, which together are a tenth of the capacity.
const SOON_STEPS: usize = 4;
const SOON_STEP: u64 = 25;

/// How many times its own weight a ghost moves the small queue's share. A key in the main queue has
/// been read more than once, so its loss counts for more.
const GROWTH: u64 = 2;
const SHRINKAGE: u64 = 4;

/// A displaced key must have been idle this many times as long as the ghost was away.
const IDLE_MARGIN: u32 = 2;

/// The most keys that are looked at for a ghost, and for an eviction. They bound a write's time.
const GHOST_LOOKS: usize = 64;
const EVICTION_LOOKS: usize = 2048;

/// Finds a key by its ticket, unless it has left memory or has a newer one.
pub(super) trait Find<'a, K: AsRef<Usage> + 'a>: Fn(Ticket) -> Option<&'a K> {}

impl<'a, K: AsRef<Usage> + 'a, F: Fn(Ticket) -> Option<&'a K>> Find<'a, K> for F {}

pub(super) struct Policy {
    capacity: u64,
    /// What the window and the small queue may weigh together, once the main queue needs the rest.
    small_share: u64,
    queues: [Queue; 3],
    ghosts: Ghosts,
    horizons: [Horizon; 2],
    /// The weight that has arrived, in units of which the capacity has 2^48.
    arrived: u64,
    units_per_weight: u64,
}

/// When a queue's latest evictions began.
#[derive(Default)]
struct Horizon {
    steps: VecDeque<Time>,
    left_in_step: u64,
}

fn thousandths(whole: u64, share: u64) -> u64 {
    whole.checked_mul(share).map_or(whole / 1000 * share, |product| product / 1000)
}

impl Policy {
    pub(super) fn new(capacity: u64) -> Self {
        Self {
            capacity,
            small_share: thousandths(capacity, SMALL_AT_FIRST),
            queues: Default::default(),
            ghosts: Ghosts::default(),
            horizons: Default::default(),
            arrived: 0,
            units_per_weight: (1 << 48) / capacity.max(1),
        }
    }

    pub(super) fn len(&self) -> usize {
        self.queues.iter().map(|queue| queue.len).sum()
    }

    pub(super) fn weight(&self) -> u64 {
        self.queues.iter().map(|queue| queue.weight).sum()
    }

    pub(super) fn has_room_for(&self, weight: u32) -> bool {
        self.weight().saturating_add(weight.into()) <= self.capacity
    }

    fn now(&self) -> Time {
        Time((self.arrived >> 40) as u16)
    }

    fn queue(&mut self, place: Place) -> &mut Queue {
        &mut self.queues[place as usize]
    }

    fn small_weight(&self) -> u64 {
        self.queues[Place::Window as usize].weight + self.queues[Place::Small as usize].weight
    }

    /// Chooses the queue of a key that has just arrived, and may name one to evict for it.
    pub(super) fn admit<'a, K: AsRef<Usage>>(
        &mut self,
        new: &Usage,
        find: impl Find<'a, K>,
    ) -> Option<&'a K> {
        let weight = u64::from(new.weight);
        self.arrived = self.arrived.wrapping_add(weight.wrapping_mul(self.units_per_weight));
        let ghost = self.ghosts.take(new.ticket.hash())?;
        self.adapt(ghost, weight);
        let needs_place = !self.has_room_for(new.weight) && self.small_weight() <= self.small_share;
        let victim = if needs_place { Some(self.displace_for(ghost, find)?) } else { None };
        new.set_place(Place::Main);
        if ghost.origin == Origin::Main {
            new.add_use();
        }
        victim
    }

    fn adapt(&mut self, ghost: Ghost, weight: u64) {
        let (now, horizon) = (self.now(), &self.horizons[ghost.origin as usize]);
        if horizon.steps.front().is_some_and(|start| ghost.age(now) <= now.since(*start)) {
            let share = match ghost.origin {
                Origin::Small => self.small_share.saturating_add(weight * GROWTH),
                Origin::Main => self.small_share.saturating_sub(weight * SHRINKAGE),
            };
            let [least, most] =
                [SMALL_AT_LEAST, SMALL_AT_MOST].map(|share| thousandths(self.capacity, share));
            self.small_share = share.clamp(least, most);
        }
    }

    /// Turns the clock only past keys that have had a fair time to be read again.
    fn displace_for<'a, K: AsRef<Usage>>(
        &mut self,
        ghost: Ghost,
        find: impl Find<'a, K>,
    ) -> Option<&'a K> {
        let in_small_queue = (self.small_share.saturating_mul(self.units_per_weight) >> 40) as u32;
        let (now, fair) = (self.now(), (ghost.age(self.now()) + in_small_queue) * IDLE_MARGIN);
        for _ in 0..GHOST_LOOKS {
            let oldest = find(self.queue(Place::Main).front()?);
            if oldest.is_some_and(|key| now.since(key.as_ref().queued_at()) < fair) {
                return None;
            }
            if let Some(victim) = self.step(Place::Main, &find) {
                return Some(victim);
            }
        }
        None
    }

    /// The next key to evict, which is then no longer queued. `None` if finding one takes too long.
    pub(super) fn choose_victim<'a, K: AsRef<Usage>>(
        &mut self,
        find: impl Find<'a, K>,
    ) -> Option<&'a K> {
        (0..EVICTION_LOOKS).find_map(|_| {
            let [_, small, main] = self.queues.each_ref().map(|queue| queue.len > 0);
            let place = match self.small_weight() >= self.small_share {
                is_full if main && !(is_full && small) => Place::Main,
                _ if small => Place::Small,
                _ => Place::Window,
            };
            self.step(place, &find)
        })
    }

    /// Takes the oldest key from a queue, and either queues it again or gives it up.
    fn step<'a, K: AsRef<Usage>>(&mut self, place: Place, find: impl Find<'a, K>) -> Option<&'a K> {
        // Serial numbers wrap, so a void ticket could pass for that of a key in another queue.
        let find_here = |ticket| find(ticket).filter(|key| key.as_ref().place() == place);
        let key = self.queue(place).pop(find_here)?;
        let usage = key.as_ref();
        let next = match (place, usage.uses()) {
            (Place::Window, _) => Place::Small,
            (_, 0) => {
                self.remember(
                    usage,
                    if place == Place::Main { Origin::Main } else { Origin::Small },
                );
                return Some(key);
            }
            _ => Place::Main,
        };
        usage.set_uses(if place == Place::Main { usage.uses().saturating_sub(1) } else { 0 });
        self.push(usage, next);
        None
    }

    fn remember(&mut self, evicted: &Usage, origin: Origin) {
        let now = self.now();
        self.ghosts.add(evicted.ticket.hash(), Ghost::new(origin, now), self.len());
        let horizon = &mut self.horizons[origin as usize];
        if horizon.left_in_step == 0 {
            horizon.left_in_step = thousandths(self.capacity, SOON_STEP);
            if horizon.steps.len() == SOON_STEPS {
                horizon.steps.pop_front();
            }
            horizon.steps.push_back(now);
        }
        horizon.left_in_step = horizon.left_in_step.saturating_sub(evicted.weight.into());
    }

    #[inline]
    fn push(&mut self, usage: &Usage, place: Place) {
        usage.set_place(place);
        usage.set_queued_at(self.now());
        self.queue(place).push(usage);
    }

    /// Queues a key for which there is room.
    pub(super) fn add<'a, K: AsRef<Usage> + 'a>(&mut self, new: &Usage, find: impl Find<'a, K>) {
        self.push(new, new.place());
        let window = (self.small_share / 4).min(thousandths(self.capacity, WINDOW_AT_MOST));
        for _ in 0..EVICTION_LOOKS {
            if self.queue(Place::Window).weight <= window {
                break;
            }
            self.step(Place::Window, &find);
        }
    }

    /// Notes that a queued key has left the table, other than as a victim.
    pub(super) fn forget<'a, K: AsRef<Usage> + 'a>(&mut self, old: &Usage, find: impl Find<'a, K>) {
        self.queue(old.place()).forget(old, find);
    }
}
