//! Epoch-based reclamation: tells a writer when no reader can still see what it has unlinked.
//!
//! Each table has its own, so a slow reader delays no other table's freeing. Only writers free, and
//! nobody makes a system call.

use std::marker::PhantomData;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicU64, fence};

use thread_local::ThreadLocal;

/// In place of the epoch at which a thread began to read.
const NOT_READING: u64 = 0;

/// On a cache line of its own, so that a reader writes nothing that is shared.
#[derive(Default)]
#[repr(align(128))]
struct Reader(AtomicU64);

pub(super) struct Epochs {
    present: AtomicU64,
    readers: ThreadLocal<Reader>,
}

/// Nothing that this thread finds is freed while this lives. Drop nested ones in order.
pub(super) struct Pin<'a> {
    reader: &'a Reader,
    outer: u64,
    _stays_on_its_thread: PhantomData<*const ()>,
}

impl Epochs {
    pub(super) fn new() -> Self {
        Self { present: AtomicU64::new(NOT_READING + 1), readers: ThreadLocal::new() }
    }

    /// Load each pointer with `SeqCst` afterwards. Then either the load finds the pointer unlinked,
    /// or [`advance`](Self::advance) finds this reader.
    #[inline]
    pub(super) fn pin(&self) -> Pin<'_> {
        let reader = self.readers.get().unwrap_or_else(|| self.register());
        let outer = reader.0.load(Relaxed);
        if outer == NOT_READING {
            reader.0.store(self.present.load(Acquire), SeqCst);
        }
        Pin { reader, outer, _stays_on_its_thread: PhantomData }
    }

    #[cold]
    fn register(&self) -> &Reader {
        let reader = self.readers.get_or_default();
        fence(SeqCst);
        reader
    }

    /// What to date a pointer with, after unlinking it.
    pub(super) fn present(&self) -> u64 {
        self.present.load(Relaxed)
    }

    /// Begins a new epoch, and returns the oldest that a reader is in. What was unlinked before that
    /// one may be freed. Call this and `present` only under the writers' lock.
    pub(super) fn advance(&self) -> u64 {
        let next = self.present() + 1;
        self.present.store(next, Release);
        fence(SeqCst);
        let epochs = self.readers.iter().map(|reader| reader.0.load(Acquire));
        epochs.filter(|epoch| *epoch != NOT_READING).fold(next, u64::min)
    }
}

impl Drop for Pin<'_> {
    #[inline]
    fn drop(&mut self) {
        self.reader.0.store(self.outer, Release);
    }
}
