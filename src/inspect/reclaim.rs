//! Deletes the entries that are of no more use.

use std::ops::ControlFlow;

use super::validity::{self, Validity};
use crate::Result;
use crate::parts::backend::Replaces;
use crate::parts::browse::Browse;

const EVICTED_AT_ONCE: usize = 256;

/// Which entries to delete.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Doomed {
    /// Those that no process could use.
    Useless,
    /// Also expired ones that are kept as a fallback, or for their next loader.
    NotFresh,
    /// Every one.
    All,
}

/// What was deleted.
#[derive(Clone, Copy, Debug, Default)]
pub struct Reclaimed {
    /// How many entries.
    pub entries: u64,
    /// In a directory, how much less disk the cache takes. On a server, the entries' own bytes.
    pub bytes: u64,
    /// How many expired entries were left, because they may still be used.
    pub kept_expired: u64,
}

/// Calls `progress` for each entry that it has looked at.
pub(super) fn reclaim(
    store: &dyn Browse,
    doomed: Doomed,
    progress: &dyn Fn(),
) -> Result<Reclaimed> {
    let (mut reclaimed, mut kept_expired) = (Reclaimed::default(), 0);
    let mut evict = |batch: Vec<((String, Replaces), usize)>| -> Result<()> {
        let (seen, sizes): (Vec<_>, Vec<_>) = batch.into_iter().unzip();
        for (_, size) in store.evict(&seen)?.into_iter().zip(sizes).filter(|(is_gone, _)| *is_gone)
        {
            reclaimed.entries += 1;
            reclaimed.bytes += size as u64;
        }
        Ok(())
    };
    let mut batch = Vec::new();
    validity::scan(store, |key, record, validity, now| {
        progress();
        let is_kept = match validity {
            Validity::Valid if !record.freshness.is_fresh(now) => {
                kept_expired += u64::from(doomed == Doomed::Useless);
                doomed == Doomed::Useless
            }
            Validity::Valid | Validity::FromTheFuture => doomed != Doomed::All,
            Validity::Lapsed | Validity::Cleared => false,
            Validity::TagRemoved(_) => {
                store.note_invalidated(key);
                false
            }
        };
        if !is_kept {
            let size = key.len() + record.bytes().len();
            batch.push(((key.to_owned(), Replaces::record(record.bytes())), size));
        }
        if batch.len() == EVICTED_AT_ONCE {
            evict(std::mem::take(&mut batch))?;
        }
        Ok(ControlFlow::Continue(()))
    })?;
    evict(batch)?;
    store.compact()?;
    Ok(Reclaimed { kept_expired, ..reclaimed })
}
