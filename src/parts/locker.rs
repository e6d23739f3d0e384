//! The [`Locker`] trait and its guard.

use std::fmt;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::Mutex;
use std::time::Duration;

use crate::base::text::excerpt;
use crate::{Error, ErrorKind, Result};

/// Named locks that exclude other threads and processes.
///
/// A locker saves duplicate work. It is not a guard for data that must stay correct: a lock can
/// be lost, for example when its directory is deleted or its server fails over.
///
/// ```
/// use hostcache::{LockGuard, Locker, Result};
/// use std::time::Duration;
///
/// /// Keeps one tenant's locks apart from the others'.
/// struct Tenant<L>(String, L);
///
/// impl<L: Locker> Locker for Tenant<L> {
///     fn acquire(&self, name: &str, timeout: Duration) -> Result<Option<LockGuard>> {
///         self.1.acquire(&format!("{}/{name}", self.0), timeout)
///     }
/// }
/// ```
#[auto_impl::auto_impl(&, Box, Arc)]
pub trait Locker: Send + Sync {
    /// Takes the lock called `name`, waiting up to `timeout`. A zero time-out tries once.
    ///
    /// Returns `None` if the time is up, so unless you handle that, use [`lock`](Self::lock). The
    /// lock is not reentrant.
    ///
    /// # Errors
    /// Fails if the lock could not be tried at all.
    #[must_use = "the lock is released as soon as its guard is dropped"]
    fn acquire(&self, name: &str, timeout: Duration) -> Result<Option<LockGuard>>;

    /// Like [`acquire`](Self::acquire), but a time-out is an error, so `?` never goes on unlocked.
    ///
    /// # Errors
    /// [`ErrorKind::Timeout`] if the time is up, and otherwise as for `acquire`.
    fn lock(&self, name: &str, timeout: Duration) -> Result<LockGuard> {
        self.acquire(name, timeout)?.ok_or_else(|| {
            let message = format!("the lock {:?} was still held after {timeout:?}", excerpt(name));
            Error::new(ErrorKind::Timeout, message)
        })
    }
}

/// Owns a lock, and releases it when dropped, also during a panic.
#[must_use = "the lock is released as soon as its guard is dropped"]
pub struct LockGuard(Box<dyn Held>);

/// A lock that is released on drop.
pub(crate) trait Held: Send + Sync + UnwindSafe + RefUnwindSafe {
    fn is_held(&self) -> bool;
}

impl<T: Send> Held for Mutex<T> {
    fn is_held(&self) -> bool {
        true
    }
}

impl LockGuard {
    /// Makes a guard for your own [`Locker`]. Dropping `held` must release the lock. Such a guard
    /// always says that it [is held](Self::is_held).
    pub fn new(held: impl Send + 'static) -> Self {
        Self::holding(Mutex::new(held))
    }

    /// Whether the lock is still this guard's, as far as its locker can tell.
    ///
    /// A file lock is lost when its file is deleted.
    pub fn is_held(&self) -> bool {
        self.0.is_held()
    }

    pub(crate) fn holding(held: impl Held + 'static) -> Self {
        Self(Box::new(held))
    }
}

impl fmt::Debug for LockGuard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LockGuard").finish_non_exhaustive()
    }
}
