//! Epoch-based reclamation: tells a writer when no reader can still see what it has unlinked.
//!
//! Each table has its own, so a slow reader delays no other table's freeing. Only writers free, and
//! nobody makes a system call.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicU64, fence};

use crate::base::per_thread::PerThread;

/// In place of the epoch at which a thread began to read.
const NOT_READING: u64 = 0;

/// On a cache line of its own, so that a reader writes nothing that is shared.
#[derive(Default)]
#[repr(align(128))]
struct Reader(AtomicU64);

pub(super) struct Epochs {
    present: AtomicU64,
    readers: PerThread<Reader>,
}

/// Puts back what a reader had before, which an outer read may still need.
struct Unpin<'a>(&'a Reader, u64);

impl Epochs {
    pub(super) fn new() -> Self {
        Self { present: AtomicU64::new(NOT_READING + 1), readers: PerThread::new() }
    }

    /// Nothing that `read` finds is freed until it returns. It must load each pointer with `SeqCst`.
    /// Then either the load finds the pointer unlinked, or [`advance`](Self::advance) finds the reader.
    #[inline(always)]
    pub(super) fn pinned<R>(&self, read: impl FnOnce() -> R) -> R {
        self.readers.with(|reader| {
            let unpin = Unpin(reader, reader.0.load(Relaxed));
            if unpin.1 == NOT_READING {
                reader.0.store(self.present.load(Acquire), SeqCst);
            }
            read()
        })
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

impl Drop for Unpin<'_> {
    #[inline]
    fn drop(&mut self) {
        self.0.0.store(self.1, Release);
    }
}
