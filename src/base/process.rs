//! State that belongs to one process, and must not be carried into a forked child.

use std::cell::RefCell;
use std::mem::ManuallyDrop;
use std::sync::{Arc, Mutex, MutexGuard, Once, PoisonError, TryLockError, Weak};
use std::thread;

use rand::rngs::{StdRng, SysRng};
use rand::{Rng, SeedableRng};

use crate::base::sys;
use crate::{Error, ErrorKind, Result};

/// Locks `mutex`. No state here is left half-changed by a panic, so poisoning is ignored.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// `None` if another thread has it.
pub(crate) fn try_lock<T>(mutex: &Mutex<T>) -> Option<MutexGuard<'_, T>> {
    match mutex.try_lock() {
        Ok(guard) => Some(guard),
        Err(TryLockError::Poisoned(poisoned)) => Some(poisoned.into_inner()),
        Err(TryLockError::WouldBlock) => None,
    }
}

/// Remembers which process made something, to tell it from a copy inherited through `fork`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Origin(u64);

impl Origin {
    pub(crate) fn here() -> Self {
        sys::count_forks();
        Self(sys::forks())
    }

    pub(crate) fn is_here(self) -> bool {
        self.0 == sys::forks()
    }
}

/// A value that is made on first use, and made again in a forked child.
#[derive(Debug)]
pub(crate) struct PerProcess<T>(Mutex<Option<(Origin, Arc<T>)>>);

impl<T> PerProcess<T> {
    pub(crate) const fn new() -> Self {
        Self(Mutex::new(None))
    }

    pub(crate) fn get_or_init(&self, make: impl FnOnce() -> T) -> Arc<T> {
        let _no_fork = sys::hold_off_forks();
        let mut slot = lock(&self.0);
        if let Some((_, value)) = slot.as_ref().filter(|(origin, _)| origin.is_here()) {
            return value.clone();
        }
        // The parent's value may own threads that do not exist here, so it is never dropped.
        std::mem::forget(slot.take());
        slot.insert((Origin::here(), Arc::new(make()))).1.clone()
    }

    pub(crate) fn get(&self) -> Arc<T>
    where
        T: Default,
    {
        self.get_or_init(T::default)
    }
}

impl<T: Default> PerProcess<Mutex<T>> {
    /// Runs `work` on this process's value, under its lock and with forks held off.
    pub(crate) fn with<R>(&self, work: impl FnOnce(&mut T) -> R) -> R {
        let _no_fork = sys::hold_off_forks();
        work(&mut lock(&self.get()))
    }
}

impl<T> Default for PerProcess<T> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T> Drop for PerProcess<T> {
    fn drop(&mut self) {
        std::mem::forget(lock(&self.0).take_if(|(origin, _)| !origin.is_here()));
    }
}

/// Something with work to do when the process exits. A cache in a static is never dropped, and
/// `exit` drops nothing.
pub(crate) trait AtExit: Send + Sync {
    fn at_exit(&self);
}

/// This holds for this process only, and not for a forked child.
pub(crate) fn call_at_exit(value: &Arc<impl AtExit + 'static>) {
    static WAITING: PerProcess<Mutex<Vec<Weak<dyn AtExit>>>> = PerProcess::new();
    extern "C" fn call_all() {
        let call_all = || {
            let waiting = std::mem::take(&mut *lock(&WAITING.get()));
            waiting.iter().filter_map(Weak::upgrade).for_each(|value| value.at_exit());
        };
        std::panic::catch_unwind(call_all).ok();
    }
    static REGISTER: Once = Once::new();
    REGISTER.call_once(|| sys::at_exit(call_all));
    let waiting = WAITING.get();
    let mut waiting = lock(&waiting);
    waiting.retain(|value| value.strong_count() > 0);
    waiting.push(Arc::downgrade(value) as _);
}

/// A random number that a forked child does not repeat.
pub(crate) fn random() -> u64 {
    // It has no destructor, so it also works in the destructor of another thread-local.
    type Generator = Option<(Origin, ManuallyDrop<StdRng>)>;
    thread_local!(static GENERATOR: RefCell<Generator> = const { RefCell::new(None) });
    GENERATOR.with_borrow_mut(|generator| {
        generator.take_if(|(origin, _)| !origin.is_here());
        let seeded = || StdRng::try_from_rng(&mut SysRng).expect("the system has random numbers");
        generator.get_or_insert_with(|| (Origin::here(), ManuallyDrop::new(seeded()))).1.next_u64()
    })
}

/// Starts a detached thread named `hostcache-{role}`.
pub(crate) fn spawn(role: &str, work: impl FnOnce() + Send + 'static) -> Result<()> {
    // Or the thread could not hold off a fork.
    sys::count_forks();
    let started = thread::Builder::new().name(format!("hostcache-{role}")).spawn(work);
    started.map(drop).map_err(|cause| {
        Error::new(ErrorKind::Io, format!("cannot start the {role} thread: {cause}"))
            .caused_by(cause)
    })
}
