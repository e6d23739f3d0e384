//! What tools need from a cache's store.

use std::ops::ControlFlow;

use super::backend::{Address, Found, Replaces};
use super::claimant::RunningLoad;
use crate::Result;

/// Its reads neither renew an entry nor count as its use.
pub(crate) trait Browse {
    fn peek(&self, address: Address<'_>) -> Found;

    fn scan(&self, visit: &mut dyn FnMut(&str, Found) -> ControlFlow<()>) -> Result<()>;

    /// About how many entries a scan would visit.
    fn count(&self) -> Result<u64>;

    fn running_load(&self, key: &str) -> Result<Option<RunningLoad>>;

    /// Deletes each entry that is still the record which was seen, and says which were. Like an
    /// eviction, it tells no other process, and leaves loads alone.
    fn evict(&self, seen: &[(String, Replaces)]) -> Result<Vec<bool>>;

    /// Gives back the room that the store keeps for entries which it no longer has.
    fn compact(&self) -> Result<()> {
        Ok(())
    }
}
