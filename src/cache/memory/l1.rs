//! The first level: this process's copies, and whether each may be served.

use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use super::generation::{Generation, Generations};
use super::in_flight::{InFlight, KeyWatch, Since};
use super::map::{BoundedMap, Hit};
use super::outage::{Outage, Validity};
use super::schedule::Schedule;
use super::tags::{TagFlags, Tags, TagsPosition};
use crate::base::batch::Batch;
use crate::base::clock::{Clock, Tick, Timestamp};
use crate::cache::model::entry::{CachedValue, Value};
use crate::cache::model::freshness::Freshness;
use crate::cache::stats::{EventKind, Observer};
use crate::parts::backend::{Address, Backend};
use crate::parts::change_log::{Change, Intent, NameHash, WritesUnderWay};
use crate::parts::recent_keys::{Fate, RECENT_WORDS, RecentKeys};
use crate::parts::shared_log::SharedLog;
use crate::parts::trust::Trust;
use crate::{Action, Target};

pub(crate) type Weigher<V> = Box<dyn Fn(&str, &V) -> u64 + Send + Sync>;

/// Where values are kept.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Levels {
    MemoryAndStore,
    MemoryOnly,
}

/// The fields that a hit reads come first, next to the key, so that it waits for fewer cache lines.
#[derive(Clone)]
#[repr(C)]
pub(super) struct MemoryEntry<V> {
    /// From then on, the store must be asked again.
    check_at: Timestamp,
    generation: Generation,
    /// It has no tags, and is fresh until it is to be checked.
    is_plain: bool,
    cached: CachedValue<V>,
    tags: Option<Box<TagFlags>>,
}

impl<V> MemoryEntry<V> {
    #[inline]
    fn has_lost_a_tag(&self) -> bool {
        self.tags.as_ref().is_some_and(|flags| flags.is_any_removed())
    }

    #[inline]
    fn is_fresh(&self, generation: Generation, now: Timestamp) -> bool {
        now < self.check_at
            && self.generation == generation
            && (self.is_plain || self.cached.freshness.is_fresh(now) && !self.has_lost_a_tag())
    }
}

/// What was known of a key before the store or a loader was asked. Take it first.
pub(crate) struct KeySnapshot {
    pub(crate) watch: KeyWatch,
    generation: Generation,
    tags_position: TagsPosition,
    under_way: WritesUnderWay,
    /// Only if memory may be withheld, which is when callers share loads by their times.
    taken_at: Option<Instant>,
}

impl KeySnapshot {
    /// Whether the key's copy is from a load in this process that began at `moment` or later.
    pub(crate) fn was_loaded_since(&self, moment: Instant) -> bool {
        self.watch.loaded_from.is_some_and(|began| began > moment)
    }
}

pub(crate) struct L1<V> {
    pub(super) map: BoundedMap<MemoryEntry<V>>,
    pub(crate) levels: Levels,
    /// `None` unless the cache is on an owner's or group's directory.
    pub(crate) shared_log: Option<Arc<SharedLog>>,
    /// The position in the change log up to which it has been applied. It changes under `applying`.
    pub(super) applied: AtomicU64,
    /// Lock order: this, then the lock of a key in flight.
    pub(super) applying: Mutex<()>,
    pub(super) generations: Generations,
    pub(crate) in_flight: InFlight,
    tags: Tags,
    pub(crate) clock: Clock,
    pub(crate) observer: Arc<Observer>,
    weigher: Option<Weigher<V>>,
    memory_ttl: Duration,
    /// `None` unless the cache is strict.
    trust: Option<Arc<Trust>>,
    pub(super) outage: Outage,
    pub(crate) schedule: Schedule,
    /// Only for a cache with no store.
    recent_keys: OnceLock<Box<[AtomicU64]>>,
}

pub(crate) struct Settings<V> {
    pub(crate) capacity: u64,
    pub(crate) weigher: Option<Weigher<V>>,
    pub(crate) memory_ttl: Duration,
    pub(crate) outage_ttl: Duration,
    pub(crate) trust: Option<Arc<Trust>>,
}

impl<V: Value> L1<V> {
    pub(crate) fn new(
        settings: Settings<V>,
        levels: Levels,
        shared_log: Option<Arc<SharedLog>>,
        clock: Clock,
        observer: Arc<Observer>,
    ) -> Self {
        Self {
            map: BoundedMap::new(settings.capacity),
            levels,
            applied: shared_log.as_ref().map_or(0, |log| log.get().head()).into(),
            applying: Mutex::new(()),
            shared_log,
            generations: Generations::default(),
            in_flight: InFlight::default(),
            tags: Tags::default(),
            clock,
            observer,
            weigher: settings.weigher,
            memory_ttl: settings.memory_ttl,
            trust: settings.trust,
            outage: Outage::new(settings.outage_ttl),
            schedule: Schedule::new(),
            recent_keys: OnceLock::new(),
        }
    }

    /// The value, if it is fresh and the caller will `accept` it. Catch up first. `now` is asked
    /// before the generation is read, so upkeep that ended before it shows.
    #[inline]
    pub(crate) fn hit(
        &self,
        key: &str,
        now: impl FnOnce() -> Option<Timestamp>,
        accept: impl FnOnce(&Freshness, Timestamp) -> bool,
        store: &Arc<dyn Backend>,
    ) -> Option<V> {
        if self.trust.as_ref().is_some_and(|trust| !trust.covers(Tick::now())) {
            return None;
        }
        let is_accepted = |copy: &MemoryEntry<V>| {
            now().is_some_and(|now| {
                copy.is_fresh(self.generation(), now) && accept(&copy.cached.freshness, now)
            })
        };
        self.map.hit(key, is_accepted, |MemoryEntry { cached, .. }, hit| {
            let value = cached.value.as_ref()?.clone();
            self.observer.count_hit();
            if hit == Hit::First {
                touch(&**store, key, &cached.freshness);
            }
            Some(value)
        })
    }

    #[inline]
    pub(super) fn generation(&self) -> Generation {
        self.generations.present()
    }

    /// What stands for the epoch in a cache with no store.
    #[inline]
    pub(crate) fn epoch(&self) -> u64 {
        self.generation().number()
    }

    #[inline]
    pub(crate) fn recent_keys(&self) -> RecentKeys<'_> {
        RecentKeys(self.recent_keys.get_or_init(|| {
            let words = self.map.capacity().saturating_mul(16).clamp(1024, RECENT_WORDS as u64);
            (0..words).map(|_| AtomicU64::new(0)).collect()
        }))
    }

    fn note_invalidated(&self, key: NameHash) {
        if let Some(words) = self.recent_keys.get() {
            RecentKeys(words).note(key, Fate::Invalidated, Timestamp::ZERO);
        }
    }

    /// `None` if a write has outdated the copy.
    fn validity(
        &self,
        (key, copy): (NameHash, &MemoryEntry<V>),
        now: Timestamp,
    ) -> Option<Validity> {
        if copy.has_lost_a_tag() {
            self.note_invalidated(key);
            return None;
        }
        self.outage.validity((copy.generation, copy.check_at), self.generation(), now)
    }

    pub(crate) fn copy(&self, key: &str, now: Timestamp) -> Option<(CachedValue<V>, Validity)> {
        let is_trusted = self.trust.as_ref().is_none_or(|trust| trust.covers(Tick::now()));
        self.map.get(key, |copy| {
            let validity = self
                .validity((NameHash::of(key), copy), now)
                .filter(|_| now < copy.cached.freshness.kept_until)?;
            Some((
                copy.cached.clone(),
                if is_trusted { validity } else { Validity::Unheard(Timestamp::ZERO) },
            ))
        })
    }

    /// The number of copies, and their weight.
    pub(crate) fn size(&self) -> (usize, u64) {
        self.map.size()
    }

    /// `own` is the intent of the caller's write, if it is making one.
    pub(crate) fn snapshot(&self, key: &str, own: Option<&Intent<'_>>) -> KeySnapshot {
        let (hash, generation) = (NameHash::of(key), self.generation());
        let (tags_position, watch) = (self.tags.position(), self.in_flight.watch(hash));
        // Last, so that a write which was applied before all of the above shows here, or has ended.
        let log = self.shared_log.as_ref().map(|log| log.get());
        let under_way = log.map(|log| log.writes_under_way(hash, own)).unwrap_or_default();
        let taken_at = (self.trust.is_some() || self.outage.is_under_way()).then(Instant::now);
        KeySnapshot { watch, generation, tags_position, under_way, taken_at }
    }

    /// A snapshot that has the key's permit, unless another caller has that, or a copy may still
    /// answer for the key. Any other copy goes to `previous`. Only for a cache with no change log.
    #[inline(always)]
    pub(crate) fn claim_if_lacking(
        &self,
        key: &str,
        previous: &mut Option<CachedValue<V>>,
    ) -> Option<KeySnapshot> {
        let (generation, tags_position) = (self.generation(), self.tags.position());
        let may_answer = |copy: &MemoryEntry<V>| {
            let (now, freshness) = (self.clock.now(), &copy.cached.freshness);
            now < freshness.fresh_until.max(freshness.paused_until())
                && self.validity((NameHash::of(key), copy), now).is_some()
        };
        let mut found = None;
        let unless_answered = || {
            found = self.map.peek(key, may_answer);
            (found != Some(true) && self.generation() == generation).then_some(generation)
        };
        let watch = self.in_flight.permit(NameHash::of(key), unless_answered).ok()?;
        *previous = found.and_then(|_| Some(self.copy(key, self.clock.now())?.0));
        let under_way = WritesUnderWay::default();
        Some(KeySnapshot { watch, generation, tags_position, under_way, taken_at: None })
    }

    /// Whether no write to the key, and no `clear`, is known since `snapshot` was taken.
    pub(crate) fn is_unchanged(&self, snapshot: &KeySnapshot) -> bool {
        snapshot.watch.if_unchanged(|| self.has_generation_of(snapshot)) == Some(true)
            && !snapshot.under_way.touch(snapshot.watch.key, std::iter::empty())
    }

    fn has_generation_of(&self, snapshot: &KeySnapshot) -> bool {
        self.generation() == snapshot.generation
    }

    /// Takes the permits for all of `keys`, or for none, so that batches cannot deadlock. The error
    /// is a watch on a key that another caller in this process is loading.
    pub(crate) fn permits(&self, keys: &[&str]) -> Result<Vec<KeyWatch>, KeyWatch> {
        // In one order everywhere, or two batches could keep turning each other away.
        let mut keys: Batch<_> = keys.iter().copied().map(NameHash::of).collect();
        keys.sort_unstable();
        keys.dedup();
        keys.iter().map(|key| self.in_flight.permit(*key, || Some(self.generation()))).collect()
    }

    /// Keeps what was read from the store, or drops the copy if there was nothing.
    pub(crate) fn keep_read(
        &self,
        key: &str,
        snapshot: &KeySnapshot,
        read: Option<CachedValue<V>>,
    ) {
        let Some(cached) = read else {
            return self.edit(|| _ = snapshot.watch.if_unchanged(|| self.map.remove(key)));
        };
        let (weight, now) = (self.weigh(key, cached.value.as_ref()), self.clock.now());
        let mut copy = self.prepare(snapshot, cached, now).map(|copy| (copy, weight));
        self.edit(|| snapshot.watch.if_unchanged(|| self.place(key, &mut copy, now)));
    }

    /// Keeps a loader's result, unless a write or another load came first.
    #[inline(always)]
    pub(crate) fn keep_loaded(
        &self,
        key: &str,
        snapshot: &KeySnapshot,
        (loaded, weight): (CachedValue<V>, u32),
        now: Timestamp,
    ) -> bool {
        let mut copy = self.prepare(snapshot, loaded, now).map(|copy| (copy, weight));
        let keep = |since| {
            // An outdated load must not count as a change, or it would discard its successor.
            let is_kept =
                copy.is_some() && since == Since::Unchanged && self.has_generation_of(snapshot);
            if is_kept {
                self.place(key, &mut copy, now);
            }
            is_kept
        };
        self.edit(|| snapshot.watch.change(snapshot.taken_at, keep))
    }

    /// Ends a write, and keeps its value if there is one.
    ///
    /// Of two writers at once, only the store or the log knows which came last, so then no copy is
    /// kept. In a cache that has neither, the last to get here is the last.
    pub(crate) fn keep_written(
        &self,
        key: &str,
        snapshot: &KeySnapshot,
        weighed: Option<(CachedValue<V>, u32)>,
    ) {
        let now = self.clock.now();
        let mut copy = weighed
            .and_then(|(cached, weight)| Some((self.prepare(snapshot, cached, now)?, weight)));
        let is_alone = self.levels == Levels::MemoryOnly && self.shared_log.is_none();
        let keep = |since| {
            if since == Since::Unchanged || is_alone {
                self.place(key, &mut copy, now)
            } else {
                self.map.remove(key)
            }
            true
        };
        self.edit(|| snapshot.watch.change(None, keep));
    }

    /// Drops the copies that `target` names, and outdates what this process is reading or loading
    /// for them.
    pub(crate) fn evict(&self, target: Target<'_>) {
        match target {
            Target::Key(key) => {
                self.note_invalidated(NameHash::of(key));
                self.edit(|| self.in_flight.change(NameHash::of(key), || self.map.remove(key)))
            }
            other => self.apply(other.into()),
        }
    }

    /// Like [`evict`](Self::evict), for an entry of a server's write log.
    pub(crate) fn evict_logged(&self, change: Change) {
        self.edit(|| self.apply(change));
    }

    /// Like [`evict`](Self::evict), for a change in the log. Call it within [`edit`](Self::edit).
    pub(super) fn apply(&self, change: Change) {
        if let Change::Key(hash) = change {
            self.note_invalidated(hash);
        }
        match change {
            Change::Key(hash) => self.in_flight.change(hash, || self.map.remove_by_hash(hash)),
            Change::Tag(hash) => self.tags.remove(hash),
            Change::All => self.generations.advance(),
            Change::Nothing => {}
        }
    }

    /// Outdates every copy, because a write may have gone unheard.
    pub(crate) fn drop_all(&self) {
        self.apply(Change::All);
        self.observer.record(EventKind::Gap, None, None);
    }

    /// Like [`evict`](Self::evict), but keeps the copy as a fallback, for a cache with no store.
    pub(crate) fn expire(&self, key: &str) {
        self.edit(|| self.in_flight.change(NameHash::of(key), || self.expire_copy(key)));
    }

    fn expire_copy(&self, key: &str) {
        if let Some(mut copy) = self.map.get(key, |copy| Some(copy.clone())) {
            copy.cached.freshness.expire(self.clock.now());
            copy.is_plain = false;
            self.map.replace(key, copy);
        }
    }

    /// Expires or removes the copy, and says so, unless a write or a load came after `snapshot`.
    pub(crate) fn invalidate_if_unchanged(
        &self,
        key: &str,
        snapshot: &KeySnapshot,
        action: Action,
    ) -> bool {
        let invalidate = |since| {
            let is_unchanged = since == Since::Unchanged && self.has_generation_of(snapshot);
            match action {
                _ if !is_unchanged => {}
                Action::Expire => self.expire_copy(key),
                Action::Remove | Action::Set => self.map.remove(key),
            }
            is_unchanged
        };
        self.edit(|| snapshot.watch.change(None, invalidate))
    }

    /// Runs `change`, which takes locks. The values that it replaces are dropped only afterwards,
    /// because a value's `Drop` may be slow.
    pub(super) fn edit<T>(&self, change: impl FnOnce() -> T) -> T {
        let outcome = change();
        self.map.collect();
        self.observer.metrics.show_memory(|| {
            let (len, weight) = self.map.size();
            let unit =
                self.weigher.as_ref().map_or(BoundedMap::<MemoryEntry<V>>::ITEM_BYTES, |_| 1);
            (len as u64, weight.saturating_mul(unit))
        });
        outcome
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
    pub(crate) fn weigh(&self, key: &str, value: Option<&V>) -> u32 {
        let weighed = self.weigher.as_ref().zip(value);
        weighed.map_or(1, |(weigh, value)| weigh(key, value).clamp(1, u32::MAX.into()) as u32)
    }

    pub(crate) fn can_hold(&self, weight: u32) -> bool {
        self.map.can_hold(weight)
    }

    /// `None` if a write to it was under way at the snapshot, or one of its tags was removed since.
    #[inline(always)]
    fn prepare(
        &self,
        snapshot: &KeySnapshot,
        cached: CachedValue<V>,
        now: Timestamp,
    ) -> Option<MemoryEntry<V>> {
        let freshness = &cached.freshness;
        // Read after the snapshot was taken, so a disconnection since has outdated its generation.
        let check_at = if self.outage.is_under_way() {
            now
        } else if freshness.is_fresh(now) {
            freshness.fresh_until.min(freshness.renewal_due())
        } else {
            freshness.paused_until()
        };
        let tags = freshness.details().tags.iter().map(|tag| NameHash::of(&tag.name));
        if snapshot.under_way.touch(snapshot.watch.key, tags.clone()) {
            return None;
        }
        let tags = match tags.len() {
            0 => None,
            _ => Some(Box::new(self.tags.flags(&Vec::from_iter(tags), snapshot.tags_position)?)),
        };
        let check_at = check_at.min(now + self.memory_ttl);
        let is_plain = tags.is_none() && check_at <= freshness.fresh_until;
        Some(MemoryEntry { check_at, generation: snapshot.generation, is_plain, cached, tags })
    }

    /// Takes `copy` only if it is kept, so that the caller drops a refused one under no lock.
    #[inline(always)]
    fn place(&self, key: &str, copy: &mut Option<(MemoryEntry<V>, u32)>, now: Timestamp) {
        let Some(weighed) = copy.take_if(|(_, weight)| self.map.can_hold(*weight)) else {
            // A cache of blobs has no room at all, and so evicts nothing.
            if copy.is_some() && self.can_hold(1) {
                self.observer.note(EventKind::Eviction, key);
            }
            return self.map.remove(key);
        };
        let is_dead = |key, copy: &MemoryEntry<V>| {
            now >= copy.cached.freshness.kept_until || self.validity((key, copy), now).is_none()
        };
        self.map.insert(key, weighed, is_dead, |evicted| {
            self.observer.note_with(EventKind::Eviction, || evicted.as_str());
        });
    }
}

/// Hits never reach the store, which would otherwise evict the hottest keys as unused.
#[cold]
fn touch(store: &dyn Backend, key: &str, freshness: &Freshness) {
    store.touch(Address::Entry(key));
    freshness.details().tags.iter().for_each(|tag| store.touch(Address::Tag(&tag.name)));
}
