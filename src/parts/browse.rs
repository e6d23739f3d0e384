//! What tools need from a cache's store.

use std::ops::ControlFlow;

use super::backend::{Address, Found};
use super::history::History;
use crate::Result;
#[cfg(feature = "cli")]
use {
    super::backend::Replaces, super::claimant::RunningLoad, super::recent_keys::MissReason,
    crate::base::clock::Timestamp,
};

/// Its reads neither renew an entry nor count as its use.
pub(crate) trait Browse {
    fn peek(&self, address: Address<'_>) -> Found;

    fn scan(&self, visit: &mut dyn FnMut(&str, Found) -> ControlFlow<()>) -> Result<()>;

    /// Those of all the store's primaries. Read something first.
    fn histories(&self) -> Vec<History> {
        Vec::new()
    }

    /// About how many entries a scan would visit.
    #[cfg(feature = "cli")]
    fn count(&self) -> Result<u64>;

    #[cfg(feature = "cli")]
    fn running_load(&self, key: &str) -> Result<Option<RunningLoad>>;

    /// Why `key` has no entry, given the present epoch and time.
    #[cfg(feature = "cli")]
    fn recall(&self, _key: &str, _present: (u64, Timestamp)) -> MissReason {
        MissReason::Unknown
    }

    /// Remembers why `key` is about to lose its entry.
    #[cfg(feature = "cli")]
    fn note_invalidated(&self, _key: &str) {}

    /// Deletes each entry that is still the record which was seen, and says which were. Like an
    /// eviction, it tells no other process, and leaves loads alone.
    #[cfg(feature = "cli")]
    fn evict(&self, seen: &[(String, Replaces)]) -> Result<Vec<bool>>;

    /// Gives back the room that the store keeps for entries which it no longer has.
    #[cfg(feature = "cli")]
    fn compact(&self) -> Result<()> {
        Ok(())
    }
}
