//! A value for each thread, which other threads can look at.
//!
//! The `thread_local` crate does this too, but panics in a thread-local's destructor, which aborts.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::sync::atomic::{Ordering::SeqCst, fence};
use std::sync::{Mutex, OnceLock};

use crate::base::process::lock;
use crate::base::sys;

/// A thread has one of the numbers from 1 up, and gives it back as it ends.
struct Number(usize);

/// A chunk, and an index in it.
type Place = (usize, usize);
const NOWHERE: Place = (usize::MAX, 0);

/// How many numbers have ever been given out, and those of them that are free.
static NUMBERS: Mutex<(usize, BTreeSet<usize>)> = Mutex::new((0, BTreeSet::new()));

thread_local! {
    /// This has no destructor, so it is quick to read. It says where the number's values are.
    static PLACE: Cell<Place> = const { Cell::new(NOWHERE) };
    static OWNED: Number = Number::take();
}

/// One direct call is quicker than what another crate makes of a thread-local.
#[inline(never)]
fn own_place() -> Place {
    PLACE.get()
}

impl Number {
    fn take() -> Self {
        let _no_fork = sys::hold_off_forks();
        let (count, free) = &mut *lock(&NUMBERS);
        let number = free.pop_first().unwrap_or(*count + 1);
        *count = number.max(*count);
        PLACE.set((number.ilog2() as usize, number ^ 1 << number.ilog2()));
        Self(number)
    }
}

impl Drop for Number {
    fn drop(&mut self) {
        let _no_fork = sys::hold_off_forks();
        PLACE.set(NOWHERE);
        lock(&NUMBERS).1.insert(self.0);
    }
}

/// Chunk `n` has the values of the numbers from 2^n on, so none ever moves.
pub(crate) struct PerThread<T>([OnceLock<Box<[T]>>; 32]);

impl<T: Default> PerThread<T> {
    pub(crate) fn new() -> Self {
        Self(std::array::from_fn(|_| OnceLock::new()))
    }

    /// Runs `work` on this thread's value, which a thread that has ended may have had before.
    #[inline(always)]
    pub(crate) fn with<R>(&self, work: impl FnOnce(&T) -> R) -> R {
        let mut borrowed = None;
        work(self.get(own_place()).unwrap_or_else(|| self.prepare(&mut borrowed)))
    }

    #[inline(always)]
    fn get(&self, (chunk, index): Place) -> Option<&T> {
        self.0.get(chunk)?.get()?.get(index)
    }

    /// A thread that is ending has no number any more, and so borrows one.
    #[cold]
    fn prepare(&self, borrowed: &mut Option<Number>) -> &T {
        if PLACE.get() == NOWHERE && OWNED.try_with(|_| ()).is_err() {
            *borrowed = Some(Number::take());
        }
        let (chunk, index) = PLACE.get();
        let make = || (0..1 << chunk).map(|_| T::default()).collect();
        let values = self.0[chunk].get_or_init(make);
        // A thread that looks at all values after a fence of its own then finds this chunk.
        fence(SeqCst);
        &values[index]
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &T> {
        self.0.iter().filter_map(OnceLock::get).flatten()
    }
}
