//! Which tags of the entries in memory have been removed.
//!
//! The entries that have a tag share one flag, which lives only as long as they do. An entry on
//! its way into memory has no flag yet, so recent removals are also listed:
//!
//! 1. A read, load or write notes the position of that list before it starts.
//! 2. It gets its flags and checks the list in one step, as a removal raises a flag and adds to
//!    the list in one step.

use std::collections::{HashMap, VecDeque};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Weak};

use foldhash::fast::RandomState;

use super::sync::{Mutex, lock};
use crate::parts::change_log::NameHash;

/// A tagged value that more removals than this overtake is not kept, whichever tags they named.
const LISTED_REMOVALS: usize = 256;

#[derive(Default)]
pub(crate) struct Tags {
    state: Mutex<State>,
    /// Changed only under the lock.
    removals: AtomicU64,
}

#[derive(Default)]
struct State {
    flags: HashMap<NameHash, Weak<AtomicBool>, RandomState>,
    /// The newest comes first.
    removed: VecDeque<NameHash>,
}

/// How many removals there had been at some moment.
#[derive(Clone, Copy)]
pub(crate) struct TagsPosition(u64);

/// The flags of one entry's tags.
#[derive(Clone)]
pub(crate) struct TagFlags(Vec<Arc<AtomicBool>>);

impl TagFlags {
    #[inline]
    pub(crate) fn is_any_removed(&self) -> bool {
        self.0.iter().any(|flag| flag.load(SeqCst))
    }
}

impl Tags {
    pub(crate) fn position(&self) -> TagsPosition {
        TagsPosition(self.removals.load(SeqCst))
    }

    pub(crate) fn remove(&self, tag: NameHash) {
        let mut state = lock(&self.state);
        if let Some(flag) = state.flags.remove(&tag).and_then(|flag| flag.upgrade()) {
            flag.store(true, SeqCst);
        }
        state.removed.truncate(LISTED_REMOVALS - 1);
        state.removed.push_front(tag);
        self.removals.fetch_add(1, SeqCst);
    }

    /// `None` if one of `tags` may have been removed `since` then.
    pub(crate) fn flags(&self, tags: &[NameHash], since: TagsPosition) -> Option<TagFlags> {
        let mut state = lock(&self.state);
        let count = usize::try_from(self.position().0 - since.0).ok()?;
        if count > state.removed.len()
            || state.removed.iter().take(count).any(|it| tags.contains(it))
        {
            return None;
        }
        Some(TagFlags(tags.iter().map(|tag| state.flag(*tag)).collect()))
    }
}

impl State {
    fn flag(&mut self, tag: NameHash) -> Arc<AtomicBool> {
        if let Some(flag) = self.flags.get(&tag).and_then(Weak::upgrade) {
            return flag;
        }
        // Only when the map would grow, so that the cost for each tag stays constant.
        if self.flags.len() == self.flags.capacity() {
            self.flags.retain(|_, flag| flag.strong_count() > 0);
            let room = self.flags.len();
            self.flags.shrink_to(2 * room);
            self.flags.reserve(room);
        }
        let flag = Arc::default();
        self.flags.insert(tag, Arc::downgrade(&flag));
        flag
    }
}
