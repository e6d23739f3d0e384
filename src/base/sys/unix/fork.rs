//! Notices a `fork`, and keeps one from copying a lock that another thread holds.

use std::cell::Cell;
use std::marker::PhantomData;
use std::sync::Once;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use crate::base::sys::mapping::DISRUPTIONS;

/// A fork goes ahead after this long, even if a thread is still holding it off.
const LONGEST_DELAY: Duration = Duration::from_secs(1);
const POLL: Duration = Duration::from_micros(50);

static FORKS: AtomicU64 = AtomicU64::new(0);
static FORKS_ON_EITHER_SIDE: AtomicU64 = AtomicU64::new(0);

// Each side raises its own count and then reads the other's, so they never both go ahead.
static FORKING: AtomicUsize = AtomicUsize::new(0);
static HOLDING_OFF: AtomicUsize = AtomicUsize::new(0);

thread_local!(static DEPTH: Cell<usize> = const { Cell::new(0) });

/// Makes [`forks`] count, and [`hold_off_forks`] work, from now on.
pub(crate) fn count_forks() {
    extern "C" fn before() {
        FORKING.fetch_add(1, Ordering::SeqCst);
        let (start, own) = (Instant::now(), DEPTH.get().min(1));
        while HOLDING_OFF.load(Ordering::SeqCst) > own && start.elapsed() < LONGEST_DELAY {
            std::thread::sleep(POLL);
        }
    }
    extern "C" fn in_parent() {
        FORKS_ON_EITHER_SIDE.fetch_add(1, Ordering::SeqCst);
        FORKING.fetch_sub(1, Ordering::SeqCst);
    }
    extern "C" fn in_child() {
        FORKS.fetch_add(1, Ordering::Relaxed);
        FORKS_ON_EITHER_SIDE.fetch_add(1, Ordering::SeqCst);
        DISRUPTIONS.fetch_add(1, Ordering::SeqCst);
        FORKING.store(0, Ordering::SeqCst);
        HOLDING_OFF.store(DEPTH.get().min(1), Ordering::SeqCst);
    }
    static REGISTER: Once = Once::new();
    REGISTER.call_once(|| {
        // SAFETY: the handlers never unwind, and the child's touches only atomics and a cell.
        unsafe { libc::pthread_atfork(Some(before), Some(in_parent), Some(in_child)) };
    });
}

/// A number that is higher in a forked child than in its parent. Unlike the process id, it takes
/// no system call.
#[inline]
pub(crate) fn forks() -> u64 {
    FORKS.load(Ordering::Relaxed)
}

/// A number that a fork raises in both processes, which then share their open files.
pub(crate) fn forks_on_either_side() -> u64 {
    FORKS_ON_EITHER_SIDE.load(Ordering::SeqCst)
}

/// No other thread forks while this lives. It stays on its thread.
pub(crate) struct NoFork(PhantomData<*const ()>);

/// Take this before any lock that a background thread takes and a forked child may need: the
/// thread does not exist in the child, so the lock would stay held there for ever.
pub(crate) fn hold_off_forks() -> NoFork {
    if DEPTH.replace(DEPTH.get() + 1) == 0 {
        HOLDING_OFF.fetch_add(1, Ordering::SeqCst);
        while FORKING.load(Ordering::SeqCst) > 0 {
            HOLDING_OFF.fetch_sub(1, Ordering::SeqCst);
            std::thread::sleep(POLL);
            HOLDING_OFF.fetch_add(1, Ordering::SeqCst);
        }
    }
    NoFork(PhantomData)
}

impl Drop for NoFork {
    fn drop(&mut self) {
        if DEPTH.replace(DEPTH.get() - 1) == 1 {
            HOLDING_OFF.fetch_sub(1, Ordering::SeqCst);
        }
    }
}
