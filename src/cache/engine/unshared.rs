//! The short way through a miss, for a cache that shares nothing with other handles.
//!
//! With no store, locker or backplane, the permit is the whole claim, and its watch is the whole
//! check against a late load. Any other case, such as a rival or a failure, goes the long way.

use std::sync::Arc;

use super::commit::Verdict;
use super::load::{Load, only_answer};
use super::misses::Clue;
use super::{Engine, Sharing, Value};
use crate::cache::memory::l1::KeySnapshot;
use crate::cache::memory::reentry::InsideLoader;
use crate::cache::model::entry::CachedValue;
use crate::cache::model::record::check_tags;
use crate::cache::stats::{EventKind, LoadTimer};
use crate::parts::recent_keys::Fate;
use crate::{Answer, Entry, LoadError, Options};

impl<V: Value> Engine<V> {
    /// Gives `loader` back unless the cache is unshared and the key plainly needs a load. Call it just
    /// after a failed hit, which has done the upkeep.
    #[inline]
    pub(crate) fn load_unshared<E, F: FnOnce(&mut Entry<V>) -> Result<V, E>>(
        self: &Arc<Self>,
        key: &str,
        options: &Options,
        loader: F,
    ) -> Result<Result<Answer<V>, LoadError<E>>, F> {
        let is_simple = self.sharing == Sharing::Nothing
            && options.fingerprint.is_none()
            && InsideLoader::refuse_reentry(self.identity, &[key]).is_ok()
            && check_tags(options.tags.iter().map(String::as_str)).is_ok();
        let mut previous = None;
        match is_simple.then(|| self.l1.claim_if_lacking(key, &mut previous)).flatten() {
            Some(snapshot) => Ok(self.run_loader((key, options), (snapshot, previous), loader)),
            None => Err(loader),
        }
    }

    #[inline]
    fn run_loader<E>(
        self: &Arc<Self>,
        (key, options): (&str, &Options),
        (snapshot, previous): (KeySnapshot, Option<CachedValue<V>>),
        loader: impl FnOnce(&mut Entry<V>) -> Result<V, E>,
    ) -> Result<Answer<V>, LoadError<E>> {
        self.count_miss(key, previous.as_ref().map_or(Clue::Absent(None), Clue::of));
        let mut entry = Entry::new(key, previous, options);
        self.observer().note(EventKind::Load, key);
        let timer = LoadTimer::start();
        let inside = InsideLoader::begin(self.identity, &[key]);
        let loaded = loader(&mut entry);
        drop(inside);
        let value = match loaded {
            Ok(value) => value,
            Err(error) => {
                let fallback = Load::unshared(self, entry, snapshot, timer).fail();
                return Ok(only_answer(fallback.ok_or(LoadError::Loader(error))?)?);
            }
        };
        self.observer().metrics.time_load(&timer);
        let now = self.now();
        if let Some(freshness) = entry.freshness(now)? {
            let cached = CachedValue { value: Some(value.clone()), freshness };
            self.keep_loaded((key, &snapshot), cached, (Verdict::Unable, None), now);
        } else {
            self.note_fate(key, Fate::NotStored);
        }
        Ok(Answer::Fresh(value))
    }
}
