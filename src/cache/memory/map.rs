//! A bounded map whose readers take no lock: a hash table, and a policy that says what to evict.

use std::ptr::null;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

use super::eviction::{Policy, Ticket, Usage, hot_in};
use super::map_key::Text;
use crate::base::process::random;
use crate::base::sys::{Editor, HashTable, Hashed};
use crate::parts::change_log::{AgingPeriod, NameHash};

/// One in this many insertions looks for dead values, and so does each after one that found any.
const REAP_EVERY: u16 = 8;

/// Removed values are freed early if they weigh more than one in this many parts of the capacity,
/// or more than `HEAVY`.
const UNFREED_SHARE: u64 = 64;
const HEAVY: u64 = 16 << 10;

/// Anyone can make keys with the same hash. Past this many they evict each other, to stay quick.
const MAX_COLLISIONS: usize = 4;

/// The fields that a hit reads lie together, so that it waits for fewer cache lines.
#[repr(C)]
struct Item<T> {
    usage: Usage,
    key: Text,
    value: T,
}

impl<T> Hashed for Item<T> {
    fn hash(&self) -> u64 {
        self.usage.ticket.hash().0
    }
}

impl<T> AsRef<Usage> for Item<T> {
    fn as_ref(&self) -> &Usage {
        &self.usage
    }
}

pub(crate) struct BoundedMap<T> {
    table: HashTable<Item<T>, Books>,
    capacity: u64,
    /// What the uses of a hot key are in this aging period.
    hot: AtomicU8,
}

struct Books {
    policy: Policy,
    serial: u16,
    until_reaping: u16,
    unfreed_weight: u64,
}

/// Whether a hit was its key's first in this aging period.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Hit {
    First,
    Repeated,
}

impl<T> BoundedMap<T> {
    pub(crate) const ITEM_BYTES: u64 = size_of::<Item<T>>() as u64;

    pub(crate) fn new(capacity: u64) -> Self {
        let policy = Policy::new(capacity);
        let books = Books { policy, serial: 0, until_reaping: 0, unfreed_weight: 0 };
        let table = HashTable::new(capacity, random(), books);
        Self { table, capacity, hot: hot_in(AgingPeriod::default()).into() }
    }

    #[inline]
    fn read<R>(&self, key: &str, read: impl FnOnce(&Item<T>) -> Option<R>) -> Option<R> {
        self.table.read(NameHash::of(key).0, |item| item.key.is(key), read)
    }

    /// Counts a use if the value is `accepted`, and then gives it to `serve`.
    #[inline]
    pub(super) fn hit<R>(
        &self,
        key: &str,
        accepted: impl FnOnce(&T) -> bool,
        serve: impl FnOnce(&T, Hit) -> Option<R>,
    ) -> Option<R> {
        self.read(key, |Item { usage, value, .. }| {
            let is_first = accepted(value).then(|| usage.count_hit(self.hot.load(Relaxed)))?;
            serve(value, if is_first { Hit::First } else { Hit::Repeated })
        })
    }

    /// Counts a use if `read` gives something, but not as the period's first.
    pub(crate) fn get<R>(&self, key: &str, read: impl FnOnce(&T) -> Option<R>) -> Option<R> {
        self.read(key, |item| read(&item.value).inspect(|_| item.usage.add_use()))
    }

    /// Counts no use.
    pub(crate) fn peek<R>(&self, key: &str, read: impl FnOnce(&T) -> R) -> Option<R> {
        self.read(key, |item| Some(read(&item.value)))
    }

    pub(crate) fn set_aging_period(&self, period: AgingPeriod) {
        if self.hot.load(Relaxed) != hot_in(period) {
            self.hot.store(hot_in(period), Relaxed);
        }
    }

    /// The number of values, and their weight.
    pub(crate) fn size(&self) -> (usize, u64) {
        self.table.edit(|_, books| (books.policy.len(), books.policy.weight()))
    }

    pub(crate) fn capacity(&self) -> u64 {
        self.capacity
    }

    pub(crate) fn can_hold(&self, weight: u32) -> bool {
        u64::from(weight) <= self.capacity
    }

    /// Names each live value that is evicted to make room. Those that `is_dead` go first. Check the
    /// weight with [`can_hold`](Self::can_hold).
    pub(crate) fn insert(
        &self,
        key: &str,
        (value, weight): (T, u32),
        is_dead: impl Fn(NameHash, &T) -> bool,
        on_eviction: impl FnMut(&Text),
    ) {
        self.edit(|change| {
            change.reap(is_dead);
            change.put(key, value, weight, on_eviction);
        });
    }

    /// Changes the value of a key that is present, and keeps its weight.
    pub(crate) fn replace(&self, key: &str, value: T) {
        self.edit(|change| match change.find(key) {
            Some(old) => change.put(key, value, old.usage.weight, |_| {}),
            None => {
                let usage = Usage::new(change.new_ticket(NameHash::of(key)), 0, change.hot);
                change.editor.discard(Box::new(Item { usage, key: Text::new(key), value }));
            }
        });
    }

    pub(crate) fn remove(&self, key: &str) {
        if self.peek(key, |_| ()).is_some() {
            self.edit(|change| change.find(key).into_iter().for_each(|item| change.remove(item)));
        }
    }

    pub(crate) fn remove_by_hash(&self, NameHash(hash): NameHash) {
        let is_it = |item: &Item<T>| item.hash() == hash;
        if self.table.read(hash, is_it, |_| Some(())).is_some() {
            self.edit(|change| {
                while let Some(item) = change.editor.find(hash, is_it) {
                    change.remove(item);
                }
            });
        }
    }

    /// Drops the values that have left, in batches. A value's `Drop` may be slow, so call this
    /// under no lock.
    #[inline]
    pub(crate) fn collect(&self) {
        self.table.collect();
    }

    fn edit(&self, edit: impl FnOnce(&mut Change<'_, '_, T>)) {
        self.table.edit(|editor, books| {
            edit(&mut Change { editor, books, hot: self.hot.load(Relaxed) });
            if books.unfreed_weight > (self.capacity / UNFREED_SHARE).min(HEAVY) {
                books.unfreed_weight = 0;
                editor.hasten_collection();
            }
        });
    }
}

/// Keeps the table and the policy in step, under the writers' lock.
struct Change<'a, 'table, T> {
    editor: &'a mut Editor<'table, Item<T>>,
    books: &'a mut Books,
    hot: u8,
}

/// Serial numbers wrap, so an old ticket could pass for that of the `unqueued` item.
fn by_ticket<'table, T>(
    editor: &Editor<'table, Item<T>>,
    unqueued: *const Item<T>,
) -> impl Fn(Ticket) -> Option<&'table Item<T>> {
    move |ticket| {
        let is_it = |item: &Item<T>| item.usage.ticket == ticket && !std::ptr::eq(item, unqueued);
        editor.find(ticket.hash().0, is_it)
    }
}

impl<'table, T> Change<'_, 'table, T> {
    fn find(&self, key: &str) -> Option<&'table Item<T>> {
        self.editor.find(NameHash::of(key).0, |item| item.key.is(key))
    }

    fn put(&mut self, key: &str, value: T, weight: u32, mut on_eviction: impl FnMut(&Text)) {
        let (text, hash, mut collisions) = (Text::new(key), NameHash::of(key), 0);
        let old = self.editor.find(hash.0, |item| {
            collisions += usize::from(item.hash() == hash.0);
            item.key.is(key)
        });
        // A value of the same weight takes the old one's turn.
        let kept_ticket = old.filter(|old| old.usage.weight == weight).map(|old| old.usage.ticket);
        let ticket = kept_ticket.unwrap_or_else(|| self.new_ticket(hash));
        let usage = match old {
            Some(old) => old.usage.successor(ticket, weight),
            None => Usage::new(ticket, weight, self.hot),
        };
        let new = self.editor.insert(Box::new(Item { usage, key: text, value }), old);
        self.books.unfreed_weight += old.map_or(0, |old| u64::from(old.usage.weight));
        let mut evict = |this: &mut Self, victim: &Item<T>| {
            this.unlink(victim);
            on_eviction(&victim.key);
        };
        let is_other = |item: &Item<T>| !std::ptr::eq(item, new);
        match old {
            Some(_) if kept_ticket.is_some() => return,
            Some(old) => self.forget(old),
            None if collisions >= MAX_COLLISIONS => {
                let rival = self.editor.find(hash.0, |it| it.hash() == hash.0 && is_other(it));
                rival.inspect(|it| self.forget(it)).into_iter().for_each(|it| evict(self, it));
            }
            None => {
                let victim = self.books.policy.admit(&new.usage, by_ticket(self.editor, new));
                victim.into_iter().for_each(|victim| evict(self, victim));
            }
        }
        while !self.books.policy.has_room_for(weight) {
            let chosen = self.books.policy.choose_victim(by_ticket(self.editor, new));
            let victim = chosen.unwrap_or_else(|| {
                loop {
                    if let Some(any) = self.editor.sample().find(|item| is_other(item)) {
                        self.forget(any);
                        break any;
                    }
                }
            });
            evict(self, victim);
        }
        self.books.policy.add(&new.usage, by_ticket(self.editor, null()));
    }

    fn new_ticket(&mut self, hash: NameHash) -> Ticket {
        self.books.serial = self.books.serial.wrapping_add(1);
        Ticket::new(hash, self.books.serial)
    }

    fn unlink(&mut self, item: &Item<T>) {
        self.editor.remove(item);
        self.books.unfreed_weight += u64::from(item.usage.weight);
    }

    fn forget(&mut self, item: &Item<T>) {
        self.books.policy.forget(&item.usage, by_ticket(self.editor, null()));
    }

    fn remove(&mut self, item: &Item<T>) {
        self.unlink(item);
        self.forget(item);
    }

    fn reap(&mut self, is_dead: impl Fn(NameHash, &T) -> bool) {
        self.books.until_reaping =
            self.books.until_reaping.checked_sub(1).unwrap_or(REAP_EVERY - 1);
        if self.books.until_reaping == REAP_EVERY - 1 {
            for dead in
                self.editor.sample().filter(|item| is_dead(item.usage.ticket.hash(), &item.value))
            {
                self.remove(dead);
                self.books.until_reaping = 0;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;
    use std::time::Duration;

    use proptest::prelude::*;

    use super::*;
    use crate::base::wait::Deadline;

    /// Returns the keys that it evicted.
    fn put<T>(map: &BoundedMap<T>, key: impl ToString, value: T, weight: u32) -> Vec<String> {
        let mut evicted = Vec::new();
        let note = |key: &Text| evicted.push(key.as_str().to_owned());
        map.insert(&key.to_string(), (value, weight), |_, _| false, note);
        map.collect();
        evicted
    }

    fn hit_ratio(capacity: u64, keys: impl ExactSizeIterator<Item = u32>) -> f64 {
        let (map, count) = (BoundedMap::new(capacity), keys.len() as f64);
        let is_hit = |key: &u32| {
            let found = map.get(&key.to_string(), |()| Some(()));
            found.ok_or_else(|| put(&map, key, (), 1)).is_ok()
        };
        keys.filter(is_hit).count() as f64 / count
    }

    #[test]
    fn a_scan_leaves_the_keys_that_are_in_use() {
        // Every tenth read is of 300 keys, which a plain LRU would always have lost by then.
        let keys = (0..60_000).map(|turn| if turn % 10 == 0 { turn % 3000 } else { 3000 + turn });
        assert!(hit_ratio(1200, keys) > 0.08);
    }

    #[test]
    fn a_loop_that_does_not_fit_keeps_most_of_its_keys() {
        assert!(hit_ratio(1000, (0..60_000).map(|turn| turn % 1200)) > 0.65);
    }

    #[test]
    fn the_small_queue_grows_where_only_recency_counts() {
        // Each key is read once more, up to 400 keys later.
        let again = |turn: u32| (turn / 2).saturating_sub(turn.wrapping_mul(0x9e37_79b9) % 400);
        let keys = (0..100_000).map(|turn| if turn % 2 == 0 { turn / 2 } else { again(turn) });
        assert!(hit_ratio(1000, keys) > 0.47);
    }

    #[test]
    fn a_value_that_grows_is_not_evicted_to_make_room_for_itself() {
        let map = BoundedMap::new(1000);
        (0..100).for_each(|key| drop(put(&map, key, (), 1)));
        assert_eq!((put(&map, 98, (), 1000).len(), map.peek("98", |()| ())), (99, Some(())));
    }

    #[test]
    fn a_reader_cannot_keep_an_insertion_from_making_room() {
        let map = BoundedMap::new(50_000);
        (0..50_000).for_each(|key| drop(put(&map, key, (), 1)));
        (1..50_000).for_each(|key| map.remove(&key.to_string()));
        let (start, patience) = (Barrier::new(2), Deadline::after(Duration::from_secs(60)));
        std::thread::scope(|scope| {
            scope.spawn(|| {
                start.wait();
                while map.get("0", |()| Some(())).is_some() {
                    assert!(!patience.has_passed(), "the key was never evicted");
                }
            });
            start.wait();
            assert_eq!(put(&map, "heavy", (), 50_000), ["0"]);
        });
    }

    #[test]
    fn an_insertion_among_hot_keys_gives_up_the_search_and_evicts_one() {
        let map = BoundedMap::new(10_000);
        (0..10_000).for_each(|key| drop(put(&map, key, (), 1)));
        (0..10_000).for_each(|key| _ = map.get(&key.to_string(), |()| Some(())));
        assert_eq!((put(&map, "new", (), 1).len(), map.size()), (1, (10_000, 10_000)));
    }

    #[test]
    fn a_key_that_gets_its_old_ticket_again_is_counted_once() {
        let (map, others) = (BoundedMap::new(1 << 16), 1..1 << 16);
        put(&map, "key", (), 1);
        others.clone().take(3000).for_each(|key| drop(put(&map, key, (), 1)));
        map.remove("key");
        others.clone().skip(3000).for_each(|key| drop(put(&map, key, (), 1)));
        ["key", "more"].iter().for_each(|key| drop(put(&map, key, (), 1)));
        ["key", "more"].iter().for_each(|key| map.remove(key));
        others.for_each(|key| map.remove(&key.to_string()));
        assert_eq!(map.size(), (0, 0));
    }

    proptest! {
        #[test]
        fn stays_within_capacity_and_never_mixes_values_up(
            capacity in 1..200u64,
            steps in prop::collection::vec((0..120u8, 0..4u8, 1..20u32), 0..600),
        ) {
            let (map, mut model) = (BoundedMap::new(capacity), std::collections::HashMap::new());
            for (number, (key, action, weight)) in steps.into_iter().enumerate() {
                // On both sides of the longest key that lies within its entry.
                let key = format!("{key:é>width$}", width = usize::from(key % 16));
                match action {
                    0 => {
                        if number % 2 == 0 { map.remove(&key) } else { map.remove_by_hash(NameHash::of(&key)) }
                        model.remove(&key);
                    }
                    1 => _ = map.get(&key, |_| Some(())),
                    _ if !map.can_hold(weight) => prop_assert!(u64::from(weight) > capacity),
                    _ => {
                        for evicted in put(&map, &key, number, weight) {
                            prop_assert!(evicted != key && model.remove(&evicted).is_some());
                        }
                        model.insert(key.clone(), (number, weight));
                    }
                }
                prop_assert_eq!(map.peek(&key, |it| *it), model.get(&key).map(|it| it.0));
                let weight = model.values().map(|it| u64::from(it.1)).sum();
                prop_assert!(weight <= capacity && map.size() == (model.len(), weight));
            }
        }
    }
}
