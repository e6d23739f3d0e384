//! What a cache counts, and the events that it sends as it does.

mod metrics;

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use crossbeam_channel::{Receiver, Sender, TrySendError};

pub(crate) use self::metrics::LoadTimer;
use self::metrics::{Description, Metrics};
use crate::base::log;
use crate::base::per_thread::PerThread;
use crate::base::process::{AtExit, call_at_exit, lock};
use crate::base::sys;
use crate::parts::change_log::Total;
use crate::parts::recent_keys::MissReason;
use crate::parts::shared_log::SharedLog;
use crate::{Error, Result};

const EVENT_CAPACITY: usize = 1024;

const L1_HITS: usize = COUNTS.len() - 2;
const DROPPED_EVENTS: usize = COUNTS.len() - 1;

/// Declares each kind of event once, with its count in [`Stats`].
macro_rules! events {
    ($($(#[doc = $doc:literal])+ $kind:ident => $field:ident,)+) => {
        /// What a cache has done in this process since it was built.
        ///
        /// Each key that a call asks for counts once: in `l1_hits`, `l2_hits` or `misses`. A call
        /// that waits for another's load, and gets its value, is a hit.
        ///
        /// With the `metrics` feature, each count is also the counter `hostcache_{field}_total`,
        /// with the label `cache`. `hostcache_miss_reasons_total` also has the label `reason`.
        /// There are the gauges `hostcache_l1_entries`, `hostcache_l1_bytes` and
        /// `hostcache_disk_bytes`, and the histogram `hostcache_load_duration_seconds`. Install the
        /// recorder before you build the cache.
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        #[non_exhaustive]
        pub struct Stats {
            /// How many entries memory holds now, outdated ones included.
            pub l1_entries: u64,
            /// How often a fresh value came from memory. There is no event for this.
            pub l1_hits: u64,
            /// How many events found their channel full.
            pub dropped_events: u64,
            /// The misses, by their reason.
            pub miss_reasons: MissReasons,
            $(#[doc = "How often:"] $(#[doc = $doc])+ pub $field: u64,)+
        }

        /// What an [`Event`] tells of.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum EventKind {
            $($(#[doc = $doc])+ $kind,)+
        }

        /// Each kind's count, and then the two that have no event.
        const COUNTS: &[Description] = &[
            $((stringify!($field), concat!($($doc),+)),)+
            ("l1_hits", "A fresh value came from memory."),
            ("dropped_events", "An event found its channel full."),
        ];

        impl Observer {
            pub(crate) fn stats(&self, l1_entries: u64) -> Stats {
                self.export_hits();
                Stats {
                    l1_entries,
                    l1_hits: self.hits(),
                    miss_reasons: self.miss_reasons(),
                    dropped_events: self.total(DROPPED_EVENTS),
                    $($field: self.total(EventKind::$kind as usize),)+
                }
            }
        }
    };
}

// A new kind goes last, because programs can see their numbers.
events! {
    /// A fresh value came from the store.
    L2Hit => l2_hits,
    /// A call found no fresh value, and so ran a loader, took a stale value or went without.
    Miss => misses,
    /// A loader was run for a key.
    Load => loads,
    /// That load was ahead of the value's expiry.
    Refresh => refreshes,
    /// A loader failed for a key, whether or not a stale value covered it.
    LoadFailure => load_failures,
    /// A call reached its soft or hard time-out, and left its load running.
    LoadTimeout => load_timeouts,
    /// A call waited for another's loader.
    Wait => waits,
    /// A call ran out of patience for another's loader or update.
    WaitTimeout => wait_timeouts,
    /// A value was returned although it was not fresh.
    StaleAnswer => stale_answers,
    /// A loaded value was not stored, because a write or another load came first.
    DiscardedLoad => discarded_loads,
    /// A key was set or updated.
    Set => sets,
    /// A key was removed.
    Remove => removals,
    /// A key was expired.
    Expire => expirations,
    /// A tag was removed. The event's key is the tag.
    RemoveByTag => tag_removals,
    /// The cache was cleared.
    Clear => clears,
    /// A value left memory to make room.
    Eviction => evictions,
    /// Memory was dropped, because a write may have gone unheard.
    Gap => gaps,
    /// The store or backplane failed, and is left alone for a while.
    BreakerOpened => breaker_openings,
    /// A write failed, and an invalidation was queued in its place.
    InvalidationQueued => queued_invalidations,
    /// A queued invalidation was applied.
    InvalidationReplayed => replayed_invalidations,
    /// A load could not start in the background, because too many were waiting to.
    BackgroundFull => background_refusals,
    /// The store or directory failed, or was skipped, and no caller was told.
    StoreError => store_errors,
    /// A value could not be encoded or decoded, and no caller was told.
    CodecError => codec_errors,
    /// The locker failed.
    LockerError => locker_errors,
    /// The backplane failed, and no caller was told.
    BackplaneError => backplane_errors,
    /// A loaded value could not be stored, because it was too large, or its encoding or the store failed.
    NotStored => not_stored,
}

/// Why calls missed. The counts add up to [`Stats::misses`].
///
/// Where the entry itself is gone, the reason comes from a small table of recent keys. That is exact
/// for a few thousand keys, and an estimate for more.
///
/// ```
/// let cache = hostcache::Cache::builder("prices").build()?;
/// cache.get_or_compute("tea", || 3)?;
/// cache.remove("tea")?;
/// cache.get_or_compute("tea", || 4)?;
/// let reasons = cache.stats().miss_reasons;
/// assert_eq!((reasons.new, reasons.invalidated), (1, 1));
/// # Ok::<(), hostcache::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct MissReasons {
    /// The key had not been stored before.
    pub new: u64,
    /// Its value had reached the end of its lifetime.
    pub expired: u64,
    /// Its value had been evicted while it was still fresh.
    pub evicted: u64,
    /// It had been removed or expired by a call, by its tag or by `clear`.
    pub invalidated: u64,
    /// Its value had another `value_version` or shape, or was memoized by another build.
    pub other_version: u64,
    /// Its last load failed, or brought a value that was not stored.
    pub not_stored: u64,
    /// The store failed, or is one that cannot say what became of a key, as a server cannot.
    pub unknown: u64,
}

/// Something that a cache did in this process. See [`Cache::events`](crate::Cache::events).
#[derive(Clone, Debug)]
pub struct Event {
    kind: EventKind,
    key: Option<String>,
    error: Option<Error>,
}

impl Event {
    /// What happened.
    pub fn kind(&self) -> EventKind {
        self.kind
    }

    /// The key, if the event is about one.
    pub fn key(&self) -> Option<&str> {
        self.key.as_deref()
    }

    /// The cache's own error, if the event is about one.
    pub fn error(&self) -> Option<&Error> {
        self.error.as_ref()
    }
}

/// The cause of an error that a circuit breaker made in place of a call.
#[derive(Debug, thiserror::Error)]
#[error("the circuit breaker is open")]
pub(crate) struct Refusal;

/// A thread passes its hits on whenever they have grown by one in this many, or by the most.
const EXPORT_SHARE: u64 = 64;
const MOST_UNEXPORTED: u64 = 4096;

/// On cache lines of their own, so that counting writes nothing that is shared.
#[derive(Default)]
#[repr(align(128))]
struct ThreadCounts {
    /// Only their thread writes these four.
    count: AtomicU64,
    export_at: AtomicU64,
    events: [AtomicU64; COUNTS.len()],
    miss_reasons: [AtomicU64; MissReason::ALL.len()],
    exported: AtomicU64,
}

#[inline]
fn add_one(own: &AtomicU64) {
    own.store(own.load(Relaxed) + 1, Relaxed);
}

pub(crate) struct Observer {
    pub(crate) cache: String,
    threads: PerThread<ThreadCounts>,
    /// Where the processes on a directory add up their counts.
    shared_log: Option<Arc<SharedLog>>,
    /// The process whose hits these are, as a count of forks.
    counted_in: AtomicU64,
    pub(crate) metrics: Metrics,
    has_listeners: AtomicBool,
    listeners: Mutex<Vec<Sender<Event>>>,
}

impl Observer {
    pub(crate) fn new(cache: &str, shared_log: Option<Arc<SharedLog>>) -> Arc<Self> {
        let observer = Arc::new(Self {
            cache: cache.to_owned(),
            threads: PerThread::new(),
            shared_log,
            counted_in: sys::forks().into(),
            metrics: Metrics::new(cache, COUNTS),
            has_listeners: AtomicBool::new(false),
            listeners: Mutex::default(),
        });
        observer.shared_log.iter().for_each(|_| call_at_exit(&observer));
        observer
    }

    #[inline]
    pub(crate) fn count_hit(&self) {
        self.threads.with(|hits| {
            let count = hits.count.load(Relaxed) + 1;
            hits.count.store(count, Relaxed);
            if count > hits.export_at.load(Relaxed) {
                hits.export_at.store(count + MOST_UNEXPORTED.min(count / EXPORT_SHARE), Relaxed);
                self.export(hits);
            }
        });
    }

    fn total(&self, index: usize) -> u64 {
        self.threads.iter().map(|counts| counts.events[index].load(Relaxed)).sum()
    }

    pub(crate) fn hits(&self) -> u64 {
        self.threads.iter().map(|hits| hits.count.load(Relaxed)).sum()
    }

    /// Hits reach the directory and the metrics in batches.
    pub(crate) fn export_hits(&self) {
        self.threads.iter().for_each(|hits| self.export(hits));
    }

    #[cold]
    fn export(&self, hits: &ThreadCounts) {
        let count = hits.count.load(Relaxed);
        let new = count.saturating_sub(hits.exported.fetch_max(count, Relaxed));
        if new > 0 && self.counted_in.load(Relaxed) == sys::forks() {
            self.add_to_total(Total::Hits, new);
            self.metrics.count(L1_HITS, new);
        }
    }

    /// In a forked child, leaves the hits so far for the parent to pass on.
    pub(crate) fn resume_after_fork(self: &Arc<Self>) {
        self.export_hits();
        self.counted_in.store(sys::forks(), Relaxed);
        self.shared_log.iter().for_each(|_| call_at_exit(self));
    }

    #[inline]
    fn add_to_total(&self, total: Total, amount: u64) {
        self.shared_log
            .iter()
            .for_each(|log| _ = log.get().total(total).fetch_add(amount, Relaxed));
    }

    #[inline]
    fn count(&self, index: usize) {
        self.threads.with(|own| add_one(&own.events[index]));
        self.metrics.count(index, 1);
    }

    #[inline]
    pub(crate) fn note_miss(&self, key: &str, reason: MissReason) {
        self.threads.with(|own| add_one(&own.miss_reasons[reason as usize]));
        self.metrics.count_miss(reason);
        self.note(EventKind::Miss, key);
        self.shared_log
            .iter()
            .for_each(|it| _ = it.get().misses(reason as usize).fetch_add(1, Relaxed));
    }

    fn miss_reasons(&self) -> MissReasons {
        let [new, expired, evicted, invalidated, other_version, not_stored, unknown] =
            MissReason::ALL.map(|reason| {
                self.threads.iter().map(|it| it.miss_reasons[reason as usize].load(Relaxed)).sum()
            });
        MissReasons { new, expired, evicted, invalidated, other_version, not_stored, unknown }
    }

    pub(crate) fn listen(&self) -> Receiver<Event> {
        let (sender, receiver) = crossbeam_channel::bounded(EVENT_CAPACITY);
        lock(&self.listeners).push(sender);
        self.has_listeners.store(true, Relaxed);
        receiver
    }

    #[inline]
    pub(crate) fn record(&self, kind: EventKind, key: Option<&str>, error: Option<&Error>) {
        if self.tally(kind) {
            self.send(kind, key, error);
        }
    }

    /// Counts an event, and says whether anyone listens.
    #[inline]
    fn tally(&self, kind: EventKind) -> bool {
        self.count(kind as usize);
        match kind {
            EventKind::L2Hit => self.add_to_total(Total::Hits, 1),
            EventKind::Miss => self.add_to_total(Total::Misses, 1),
            EventKind::Load => self.add_to_total(Total::Loads, 1),
            EventKind::LoadFailure => self.add_to_total(Total::LoadFailures, 1),
            EventKind::Wait => self.add_to_total(Total::Waits, 1),
            EventKind::NotStored => self.add_to_total(Total::NotStored, 1),
            _ => {}
        }
        self.has_listeners.load(Relaxed)
    }

    fn send(&self, kind: EventKind, key: Option<&str>, error: Option<&Error>) {
        let event = Event { kind, key: key.map(str::to_owned), error: error.cloned() };
        lock(&self.listeners).retain(|listener| match listener.try_send(event.clone()) {
            Ok(()) => true,
            Err(TrySendError::Full(_)) => {
                self.count(DROPPED_EVENTS);
                true
            }
            Err(TrySendError::Disconnected(_)) => false,
        });
    }

    /// For a key that takes some work to spell.
    #[inline]
    pub(crate) fn note_with<'a>(&self, kind: EventKind, key: impl FnOnce() -> &'a str) {
        if self.tally(kind) {
            self.send(kind, Some(key()), None);
        }
    }

    #[inline]
    pub(crate) fn note(&self, kind: EventKind, key: &str) {
        self.record(kind, Some(key), None);
    }

    pub(crate) fn note_each(&self, kind: EventKind, keys: &[&str]) {
        keys.iter().for_each(|key| self.note(kind, key));
    }

    /// Counts and logs an error that no caller will see.
    pub(crate) fn swallow(&self, kind: EventKind, error: &Error) {
        self.record(kind, None, Some(error));

        // An outage is logged when its breaker opens, not for every call that it turns away.
        let is_refusal = error.downcast_ref::<Refusal>().is_some();
        let level = if is_refusal { log::Level::Debug } else { log::Level::Warn };
        log::log!(level, "cache {:?}: {error}", self.cache);
    }

    /// The result's value, with a failure swallowed as the store's.
    pub(crate) fn tolerate<T>(&self, result: Result<T>) -> Option<T> {
        result.inspect_err(|error| self.swallow(EventKind::StoreError, error)).ok()
    }
}

impl AtExit for Observer {
    fn at_exit(&self) {
        self.export_hits();
    }
}

impl Drop for Observer {
    fn drop(&mut self) {
        self.export_hits();
    }
}
