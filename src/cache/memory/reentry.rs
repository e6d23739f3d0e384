//! Tells a loader that asks for its own key, which could only wait for itself.

use std::cell::RefCell;

use xxhash_rust::xxh3::xxh3_64;

use super::sync::thread_local;
use crate::{Error, ErrorKind, Result};

thread_local! {
    /// Hashes of the caches and keys whose loaders this thread is inside.
    static LOADING: RefCell<Vec<u64>> = const { RefCell::new(Vec::new()) };
}

/// Marks keys as being loaded by this thread, which could never wait for itself.
pub(crate) struct InsideLoader {
    outer: usize,
}

impl InsideLoader {
    fn hashes(cache: u64, keys: &[&str]) -> impl Iterator<Item = u64> {
        keys.iter().map(move |key| xxh3_64(key.as_bytes()) ^ cache)
    }

    #[inline]
    pub(crate) fn begin(cache: u64, keys: &[&str]) -> Self {
        let outer = LOADING.try_with(|loading| {
            let outer = loading.borrow().len();
            loading.borrow_mut().extend(Self::hashes(cache, keys));
            outer
        });
        Self { outer: outer.unwrap_or(0) }
    }

    #[inline]
    pub(crate) fn refuse_reentry(cache: u64, keys: &[&str]) -> Result<()> {
        let is_inside = |loading: &RefCell<Vec<u64>>| {
            let loading = loading.borrow();
            !loading.is_empty() && Self::hashes(cache, keys).any(|hash| loading.contains(&hash))
        };
        if LOADING.try_with(is_inside).unwrap_or(false) {
            return Err(Error::new(
                ErrorKind::Reentrant,
                "a loader asked for the key that it is loading",
            ));
        }
        Ok(())
    }
}

impl Drop for InsideLoader {
    #[inline]
    fn drop(&mut self) {
        LOADING.try_with(|loading| loading.borrow_mut().truncate(self.outer)).ok();
    }
}
