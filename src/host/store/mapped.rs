//! The shards that this process has mapped, of all its stores, kept to the library's share.
//!
//! Unmapping a shard loses nothing. The next call that needs it maps it again.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, Weak};

use arc_swap::ArcSwapOption;

use super::shard::{SHARDS, Shard};
use super::slot::Slot;
use crate::base::circle::WORD_BYTES;
use crate::base::process::{lock, random};
use crate::base::sys::{self, shares};

pub(super) type MappedShards = [ArcSwapOption<Shard>; SHARDS];

/// The store at the front is the next to give up its mappings.
static STORES: Mutex<VecDeque<Weak<MappedShards>>> = Mutex::new(VecDeque::new());

pub(super) fn for_new_store() -> Arc<MappedShards> {
    let mapped = Arc::new(std::array::from_fn(|_| None.into()));
    let _no_fork = sys::hold_off_forks();
    let mut stores = lock(&STORES);
    stores.retain(|store| store.strong_count() > 0);
    stores.push_back(Arc::downgrade(&mapped));
    mapped
}

/// This process lets no shard grow past this. Several must fit in its share at once.
pub(super) fn largest_shard() -> u64 {
    shares::file_bytes().min(shares::mapped_bytes() / 4).min(Slot::MAX_PLACES * WORD_BYTES as u64)
}

/// Call this after keeping a mapping.
pub(super) fn keep_to_share() {
    let most_bytes = shares::mapped_bytes();
    unmap_until(|(count, bytes)| count <= shares::MAPPINGS && bytes <= most_bytes);
}

/// For when the program has taken the rest of the address space. Says whether that freed any.
pub(super) fn unmap_half() -> bool {
    let (_, before) = sys::mapped_files();
    unmap_until(|(_, bytes)| bytes <= before / 2);
    sys::mapped_files().1 < before
}

fn unmap_until(is_enough: impl Fn((usize, u64)) -> bool) {
    let is_done = || is_enough(sys::mapped_files());
    if is_done() {
        return;
    }
    let _no_fork = sys::hold_off_forks();
    let mut stores = lock(&STORES);
    for _ in 0..stores.len() {
        let store = stores.front().and_then(Weak::upgrade);
        stores.rotate_left(1);
        let Some(store) = store else { continue };
        let (earlier, later) = store.split_at(random() as usize % SHARDS);
        for shard in later.iter().chain(earlier).filter(|shard| shard.load().is_some()) {
            shard.store(None);
            if is_done() {
                return;
            }
        }
    }
}
