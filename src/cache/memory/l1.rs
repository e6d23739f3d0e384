//! The first level: this process's copies, and whether each can be trusted.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicU8, AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::in_flight::{InFlight, KeyWatch, LoadPermit, LoadStart, Since};
use super::map::BoundedMap;
use super::tags::{TagFlags, Tags, TagsPosition};
use crate::base::clock::{Clock, Timestamp};
use crate::base::process::lock;
use crate::base::sys;
use crate::base::wait::Deadline;
use crate::cache::model::entry::CachedValue;
use crate::cache::model::freshness::Freshness;
use crate::cache::stats::{EventKind, Observer};
use crate::parts::versions::{Counter, NameHash, Version, Versions};
use crate::{Result, Target};

/// How often a cache that is in use checks on its directory and the clock.
const UPKEEP_MILLIS: u64 = 250;

/// How often a thread that waits for another looks for a write by a different process.
pub(crate) const WRITE_POLL: Duration = Duration::from_millis(25);

/// Wall time that falls this far behind elapsed time was stepped back.
const CLOCK_STEP: Duration = Duration::from_secs(1);

pub(crate) type Weigher<V> = Box<dyn Fn(&str, &V) -> u64 + Send + Sync>;

/// Where values are kept.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Levels {
    MemoryAndStore,
    MemoryOnly,
}

#[derive(Clone)]
struct MemoryEntry<V> {
    cached: CachedValue<V>,
    version: Version,
    /// With its tags, the version of [`Counter::TAGS`].
    tags: Option<Box<(TagFlags, Version)>>,
    /// From when the store must be asked again. It has 48 bits, to share a word with `counter`.
    trusted_until: [u8; 6],
    counter: Counter,
}

impl<V> MemoryEntry<V> {
    #[inline]
    fn trusted_until(&self) -> Timestamp {
        let [a, b, c, d, e, f] = self.trusted_until;
        Timestamp(u64::from_le_bytes([a, b, c, d, e, f, 0, 0]))
    }
}

/// Whether a copy may be served without asking the store. One that a write has outdated is not offered at all.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Validity {
    Current,
    /// No write is known, but it is time to ask the store.
    Due,
    /// Another process removed some tag, which may be one of its own.
    TagsChanged,
}

/// A reason why this process may not hear of others' writes.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Disconnection {
    TableLost = 1,
    LinkDown = 2,
}

/// What was known of a key before the store or a loader was asked. Take it first.
pub(crate) struct KeySnapshot {
    watch: KeyWatch,
    pub(crate) counter: Counter,
    version: Version,
    tags_version: Version,
    tags_position: TagsPosition,
}

pub(crate) struct L1<V> {
    map: BoundedMap<MemoryEntry<V>>,
    pub(crate) versions: Versions,
    pub(crate) in_flight: InFlight,
    pub(crate) tags: Tags,
    pub(crate) clock: Clock,
    pub(crate) observer: Arc<Observer>,
    weigher: Option<Weigher<V>>,
    memory_ttl: Duration,
    disconnection: AtomicU8,
    /// When upkeep last ran, and in which process.
    upkept_at: AtomicU64,
    upkept_forks: AtomicU64,
    /// Wall and elapsed time at the last upkeep.
    clock_reading: Mutex<(Timestamp, Duration)>,
}

pub(crate) struct Limits<V> {
    pub(crate) capacity: u64,
    pub(crate) weigher: Option<Weigher<V>>,
    pub(crate) memory_ttl: Duration,
}

impl<V: Clone + Send + Sync> L1<V> {
    pub(crate) fn new(
        limits: Limits<V>,
        versions: Versions,
        clock: Clock,
        observer: Arc<Observer>,
    ) -> Self {
        sys::count_forks();
        Self {
            map: BoundedMap::new(limits.capacity),
            versions,
            in_flight: InFlight::default(),
            tags: Tags::default(),
            observer,
            weigher: limits.weigher,
            memory_ttl: limits.memory_ttl,
            disconnection: AtomicU8::new(0),
            upkept_at: AtomicU64::new(0),
            upkept_forks: AtomicU64::new(sys::forks()),
            clock_reading: Mutex::new((clock.now(), clock.elapsed())),
            clock,
        }
    }

    /// A fresh, trusted value. `accept` is asked first, and must refuse if upkeep is due.
    #[inline]
    pub(crate) fn hit(
        &self,
        key: &str,
        accept: impl FnOnce(&Freshness, Timestamp) -> bool,
    ) -> Option<V> {
        // All of this comes after the lookup, so that it runs while the CPU waits for the entry.
        self.map.get(key, |copy| {
            let (CachedValue { value, freshness }, now) = (&copy.cached, self.clock.at_latest());
            let is_hit = accept(freshness, now)
                && freshness.is_fresh(now)
                && self.validity(copy, now) == Some(Validity::Current);
            let value = value.as_ref().filter(|_| is_hit)?.clone();
            self.observer.count_hit();
            Some(value)
        })
    }

    #[inline]
    fn validity(&self, copy: &MemoryEntry<V>, now: Timestamp) -> Option<Validity> {
        if self.versions.version(copy.counter) != copy.version
            || copy.tags.as_ref().is_some_and(|tags| tags.0.is_any_removed())
        {
            None
        } else if copy
            .tags
            .as_ref()
            .is_some_and(|tags| tags.1 != self.versions.version(Counter::TAGS))
        {
            Some(Validity::TagsChanged)
        } else if now < copy.trusted_until() {
            Some(Validity::Current)
        } else {
            Some(Validity::Due)
        }
    }

    pub(crate) fn copy(&self, key: &str, now: Timestamp) -> Option<(CachedValue<V>, Validity)> {
        self.map.get(key, |copy| {
            let validity =
                self.validity(copy, now).filter(|_| now < copy.cached.freshness.kept_until)?;
            Some((copy.cached.clone(), validity))
        })
    }

    pub(crate) fn len(&self) -> usize {
        self.map.len()
    }

    pub(crate) fn snapshot(&self, key: &str) -> KeySnapshot {
        let hash = NameHash::of(key);
        let counter = Counter::of_key(hash);
        let (version, tags_version) =
            (self.versions.version(counter), self.versions.version(Counter::TAGS));
        let tags_position = self.tags.position();
        let watch = self.in_flight.watch(hash);
        KeySnapshot { watch, counter, version, tags_version, tags_position }
    }

    /// Whether no write to the key, and no `clear`, is known since `snapshot` was taken.
    pub(crate) fn is_unchanged(&self, snapshot: &KeySnapshot) -> bool {
        snapshot.watch.if_unchanged(|| self.has_version_of(snapshot)) == Some(true)
    }

    fn has_version_of(&self, snapshot: &KeySnapshot) -> bool {
        self.versions.version(snapshot.counter) == snapshot.version
    }

    /// Takes the permits for all of `keys`, or for none, so that batches cannot deadlock. The error
    /// is a watch on a key that another caller in this process is loading.
    pub(crate) fn permits(&self, keys: &[&str]) -> Result<Vec<LoadPermit>, KeyWatch> {
        // In one order everywhere, or two batches could keep turning each other away.
        let hashes: BTreeSet<_> = keys.iter().map(|key| NameHash::of(key)).collect();
        let permit =
            |key| self.in_flight.permit(key, || self.versions.version(Counter::of_key(key)));
        hashes.into_iter().map(permit).collect()
    }

    /// The watched key's load in this process, unless a write has outdated it.
    pub(crate) fn current_load(&self, watch: &KeyWatch) -> Option<LoadStart> {
        let version = self.versions.version(Counter::of_key(watch.key));
        watch.present_load().filter(|load| load.version == version)
    }

    /// Waits until the watched key's load has ended, or has been outdated.
    pub(crate) fn await_load(&self, watch: &KeyWatch, deadline: Deadline) {
        while !watch.await_load(deadline.min(Deadline::after(WRITE_POLL)))
            && !deadline.has_passed()
            && self.current_load(watch).is_some()
        {}
    }

    /// Keeps what was read from the store, or drops the copy if there was nothing.
    pub(crate) fn keep_read(
        &self,
        key: &str,
        snapshot: &KeySnapshot,
        read: Option<CachedValue<V>>,
    ) {
        let mut copy = read.and_then(|cached| self.weigh_and_prepare(key, snapshot, cached));
        self.edit(|| snapshot.watch.if_unchanged(|| self.place(key, &mut copy)));
    }

    /// Keeps a loader's result, unless a write or another load came first.
    pub(crate) fn keep_loaded(
        &self,
        key: &str,
        snapshot: &KeySnapshot,
        loaded: CachedValue<V>,
    ) -> bool {
        let mut copy = self.weigh_and_prepare(key, snapshot, loaded);
        let keep = |since| {
            // An outdated load must not count as a change, or it would discard its successor.
            let is_kept =
                copy.is_some() && since == Since::Unchanged && self.has_version_of(snapshot);
            if is_kept {
                self.place(key, &mut copy);
            }
            is_kept
        };
        self.edit(|| snapshot.watch.change(keep))
    }

    /// Ends a write, and keeps its value if there is one.
    ///
    /// Of two writers at once, only the store knows which came last. The copy's version allows for
    /// our own bump alone, and the watch tells of other threads, so then no copy is trusted.
    pub(crate) fn keep_written(
        &self,
        key: &str,
        snapshot: &KeySnapshot,
        weighed: Option<(CachedValue<V>, u32)>,
        levels: Levels,
    ) {
        let version = self.versions.after_own_write(snapshot.version);
        let mut copy = weighed
            .and_then(|(cached, weight)| Some((self.prepare(snapshot, version, cached)?, weight)));
        let keep = |since| {
            let is_last = since == Since::Unchanged || levels == Levels::MemoryOnly;
            if is_last {
                self.place(key, &mut copy)
            } else {
                self.map.remove(key)
            }
            true
        };
        self.edit(|| snapshot.watch.change(keep));
    }

    /// Drops the copies that `target` names, and outdates what this process is reading or loading
    /// for them.
    pub(crate) fn evict(&self, target: Target<'_>) {
        match target {
            Target::Key(key) => {
                self.edit(|| self.in_flight.change(NameHash::of(key), || self.map.remove(key)))
            }
            Target::Tag(tag) => self.tags.remove(tag),
            Target::All => self.versions.outdate_all(),
        }
    }

    /// Like [`evict`](Self::evict), but keeps the copy as a fallback, for a cache with no store.
    /// `before` is the key's version from before this write's own bump.
    pub(crate) fn expire(&self, key: &str, before: Version) {
        let now = self.clock.now();
        let expire = || {
            let copy = self.map.get(key, |copy| (copy.version == before).then(|| copy.clone()));
            let Some(mut copy) = copy else { return self.map.remove(key) };
            copy.cached.freshness.expire(now);
            copy.version = self.versions.after_own_write(before);
            self.map.replace(key, copy);
        };
        self.edit(|| self.in_flight.change(NameHash::of(key), expire));
    }

    /// Runs `change`, which takes locks. The values that it replaces are dropped only afterwards,
    /// because a value's `Drop` may be slow.
    fn edit<T>(&self, change: impl FnOnce() -> T) -> T {
        let _drops_wait = self.map.defer_drops();
        change()
    }

    pub(crate) fn is_refresh_due(&self, key: &str, now: Timestamp) -> bool {
        self.map.get(key, |copy| Some(copy.cached.freshness.is_refresh_due(now))) == Some(true)
    }

    /// Keeps hits from asking again at once for a refresh that did not come about.
    pub(crate) fn postpone_refresh(&self, key: &str, delay: Duration) {
        let now = self.clock.now();
        let postpone = || {
            let due = |copy: &MemoryEntry<V>| {
                copy.cached.freshness.is_refresh_due(now).then(|| copy.clone())
            };
            if let Some(mut copy) = self.map.get(key, due) {
                copy.cached.freshness.details_mut().refresh_at = Some(now + delay);
                self.map.replace(key, copy);
            }
        };
        self.edit(|| self.in_flight.watch(NameHash::of(key)).if_unchanged(postpone));
    }

    /// Runs the user's weigher, so call it under no lock.
    pub(crate) fn weigh(&self, key: &str, value: &V) -> u32 {
        self.weigher.as_ref().map_or(1, |weigh| weigh(key, value).clamp(1, u32::MAX.into()) as u32)
    }

    fn weigh_and_prepare(
        &self,
        key: &str,
        snapshot: &KeySnapshot,
        cached: CachedValue<V>,
    ) -> Option<(MemoryEntry<V>, u32)> {
        let weight = cached.value.as_ref().map_or(1, |value| self.weigh(key, value));
        Some((self.prepare(snapshot, snapshot.version, cached)?, weight))
    }

    /// `None` if one of its tags was removed since the snapshot was taken.
    fn prepare(
        &self,
        snapshot: &KeySnapshot,
        version: Version,
        cached: CachedValue<V>,
    ) -> Option<MemoryEntry<V>> {
        let (now, freshness) = (self.clock.now(), &cached.freshness);
        // Read after the snapshot was taken, so a disconnection that began since has outdated the version.
        let trusted_until = if self.is_disconnected() {
            Timestamp::ZERO
        } else if freshness.is_fresh(now) {
            freshness.fresh_until.min(freshness.renewal_due())
        } else {
            freshness.paused_until()
        };
        let tags = match &freshness.details().tags[..] {
            [] => None,
            tags => Some(Box::new((
                self.tags.flags(tags, snapshot.tags_position)?,
                snapshot.tags_version,
            ))),
        };
        let [trusted_until @ .., _, _] =
            trusted_until.min(now + self.memory_ttl).0.min((1 << 48) - 1).to_le_bytes();
        Some(MemoryEntry { cached, trusted_until, version, tags, counter: snapshot.counter })
    }

    /// Takes `copy` only if it is kept, so that the caller drops a refused one under no lock.
    fn place(&self, key: &str, copy: &mut Option<(MemoryEntry<V>, u32)>) {
        let Some((copy, weight)) = copy.take_if(|(_, weight)| self.map.can_hold(*weight)) else {
            copy.iter().for_each(|_| self.observer.note(EventKind::Eviction, key));
            return self.map.remove(key);
        };
        let now = self.clock.now();
        let is_dead = |copy: &MemoryEntry<V>| {
            now >= copy.cached.freshness.kept_until || self.validity(copy, now).is_none()
        };
        for evicted in self.map.insert(key, copy, weight, is_dead) {
            self.observer.note(EventKind::Eviction, &evicted);
        }
    }

    /// Outdates every copy, because a write may have gone unheard.
    pub(crate) fn drop_all(&self) {
        self.versions.outdate_all();
        self.observer.record(EventKind::Gap, None, None);
    }

    pub(crate) fn is_disconnected(&self) -> bool {
        self.disconnection.load(Ordering::SeqCst) != 0
    }

    pub(crate) fn disconnect(&self, reason: Disconnection) {
        if self.disconnection.fetch_or(reason as u8, Ordering::SeqCst) & reason as u8 == 0 {
            self.drop_all();
        }
    }

    pub(crate) fn reconnect(&self, reason: Disconnection) {
        if self.disconnection.load(Ordering::SeqCst) & reason as u8 != 0 {
            // First, so that no copy from the disconnection is taken for fresh once the flag is clear.
            self.drop_all();
            self.disconnection.fetch_and(!(reason as u8), Ordering::SeqCst);
        }
    }

    #[inline]
    pub(crate) fn needs_upkeep(&self, now: Timestamp) -> bool {
        // The subtraction wraps, so a clock that went back asks for upkeep too.
        now.0.wrapping_sub(self.upkept_at.load(Ordering::Acquire)) >= UPKEEP_MILLIS
            || self.upkept_forks.load(Ordering::Acquire) != sys::forks()
    }

    /// Notices a wiped directory, a clock that was set back, and a fork. No copy is served until
    /// it is done.
    pub(crate) fn upkeep(&self, restart_threads: impl FnOnce() -> Result<()>) {
        if !self.needs_upkeep(self.clock.at_latest()) {
            return;
        }
        let mut reading = lock(&self.clock_reading);
        let started = self.clock.at_latest();
        // Another thread may have done it while this one waited.
        if !self.needs_upkeep(started) {
            return;
        }
        // Elapsed time is read on both sides, so that a pause in here cannot look like a step.
        let expected = reading.0 + self.clock.elapsed().saturating_sub(reading.1);
        *reading = (self.clock.now(), self.clock.elapsed());
        if reading.0 + CLOCK_STEP < expected {
            log::warn!("cache {:?}: the clock was set back; dropping memory", self.observer.cache);
            self.versions.outdate_all();
        }
        match self.observer.tolerate(self.versions.rejoin()) {
            Some(()) => self.reconnect(Disconnection::TableLost),
            None => self.disconnect(Disconnection::TableLost),
        }
        if self.upkept_forks.load(Ordering::Acquire) != sys::forks() {
            self.in_flight.end_all_loads();
        }
        if let Err(error) = restart_threads() {
            self.observer.swallow(EventKind::BackplaneError, &error);
        }
        self.observer.export_hits();
        self.upkept_forks.store(sys::forks(), Ordering::Release);
        // A test clock may stand still, so with one, every read does upkeep.
        if matches!(self.clock, Clock::System) {
            self.upkept_at.store(started.0, Ordering::Release);
        }
    }
}
