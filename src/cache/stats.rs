//! What a cache counts.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use thread_local::ThreadLocal;

use crate::Error;

/// Declares each count once, for [`Stats`] and [`Count`] alike.
macro_rules! counts {
    ($($(#[$doc:meta])+ $field:ident: $variant:ident,)+) => {
        /// What a cache has done in this process since it was built.
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        #[non_exhaustive]
        pub struct Stats {
            /// How many entries memory holds now, outdated ones included.
            pub l1_entries: u64,
            /// Fresh values that came from memory.
            pub l1_hits: u64,
            $($(#[$doc])+ pub $field: u64,)+
        }

        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub(super) enum Count {
            $($variant,)+
        }

        const COUNTS: usize = [$(Count::$variant),+].len();

        impl Observer {
            pub(super) fn stats(&self, l1_entries: u64) -> Stats {
                let l1_hits = self.hits.iter().map(|hits| hits.0.load(Relaxed)).sum();
                Stats { l1_entries, l1_hits, $($field: self.counts[Count::$variant as usize].load(Relaxed),)+ }
            }
        }
    };
}

counts! {
    /// Fresh values that came from the store.
    l2_hits: StoreHit,
    /// Reads that found no fresh value at first.
    misses: Miss,
    /// Keys that a loader was run for.
    loads: Load,
    /// Keys whose loader returned an error, whether or not a stale value covered it.
    load_failures: LoadFailure,
    /// Calls that waited for another's loader.
    waits: Wait,
    /// Calls that ran out of patience for another's loader.
    wait_timeouts: WaitTimeout,
    /// Values that were returned although they were not fresh.
    stale_answers: StaleAnswer,
    /// Loaded values that were not stored, because a write or another load came first.
    discarded_loads: DiscardedLoad,
    /// Values that left memory to make room.
    evictions: Eviction,
    /// Times that memory was dropped because notifications may have been lost.
    gaps: Gap,
    /// Failures of the store or directory that no caller was told of.
    store_errors: StoreError,
    /// Values that could not be encoded or decoded, which no caller was told of.
    codec_errors: CodecError,
    /// Failures of the locker.
    locker_errors: LockerError,
    /// Failures of the backplane that no caller was told of.
    backplane_errors: BackplaneError,
}

/// On a cache line of its own, which only its thread writes.
#[derive(Default)]
#[repr(align(128))]
struct ThreadHits(AtomicU64);

pub(super) struct Observer {
    pub(super) cache: String,
    hits: ThreadLocal<ThreadHits>,
    counts: [AtomicU64; COUNTS],
}

impl Observer {
    pub(super) fn new(cache: &str) -> Self {
        Self { cache: cache.to_owned(), hits: ThreadLocal::new(), counts: Default::default() }
    }

    #[inline]
    pub(super) fn count_hit(&self) {
        let hits = &self.hits.get_or_default().0;
        hits.store(hits.load(Relaxed) + 1, Relaxed);
    }

    pub(super) fn count(&self, count: Count) {
        self.add(count, 1);
    }

    pub(super) fn add(&self, count: Count, amount: u64) {
        self.counts[count as usize].fetch_add(amount, Relaxed);
    }

    /// Counts and logs an error that no caller will see.
    pub(super) fn swallow(&self, count: Count, error: &Error) {
        self.count(count);
        log::warn!("cache {:?}: {error}", self.cache);
    }

    /// The result's value, with a failure swallowed as the store's.
    pub(super) fn tolerate<T>(&self, result: crate::Result<T>) -> Option<T> {
        result.inspect_err(|error| self.swallow(Count::StoreError, error)).ok()
    }
}
