//! A hash table whose readers take no lock, for one writer at a time.
//!
//! As in Folly's F14, a bucket is one cache line, and counts the items that have overflowed past it.
//! So a removal moves nothing and leaves no tombstone, and a table of steady size is never rebuilt.
//! The buckets lie in segments that grow one by one, which keeps each resize short.
//!
//! Every pointer here came from `Box::into_raw`, and is freed only as [`Garbage`], once it has been
//! unlinked and its epoch is over. So it is valid for a pinned reader, and for the lock's holder.

use std::collections::VecDeque;
use std::marker::PhantomData;
use std::ptr::{NonNull, null_mut};
use std::sync::atomic::Ordering::{Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64};
use std::sync::{Mutex, PoisonError};

use super::epochs::Epochs;

const SLOTS: usize = 7;
/// A segment grows by half once it has this many items for each bucket.
const FULL_AT: usize = 5;

const ITEMS_PER_SEGMENT: u64 = 16 << 10;
const MAX_SEGMENTS: u64 = 1024;

/// Garbage is freed once there is this much.
const BATCH: usize = 32;

/// A one in the byte of each slot.
const EACH_SLOT: u64 = 0x01_0101_0101_0101;
/// The top byte counts the overflow. Once it is full, it stays so until the segment grows.
const ONE_OVERFLOW: u64 = 1 << 56;
const MAX_OVERFLOW: u64 = 0xff * ONE_OVERFLOW;

pub(crate) trait Hashed {
    /// It never changes. Its low seven bits must be well mixed.
    fn hash(&self) -> u64;
}

#[repr(C, align(64))]
struct Bucket<T> {
    /// For each slot, zero or the tag of its item.
    tags: AtomicU64,
    items: [AtomicPtr<T>; SLOTS],
}

struct Segment<T>(Box<[Bucket<T>]>);

/// Where the search for a hash begins.
#[derive(Clone, Copy)]
struct Position {
    segment: usize,
    /// As a fraction of the segment's length.
    bucket: u64,
    tag: u64,
}

/// The whole and the fractional part of `count` times a fraction of 2^64.
#[inline]
fn scale(fraction: u64, count: usize) -> (usize, u64) {
    let product = u128::from(fraction) * count as u128;
    ((product >> 64) as usize, product as u64)
}

impl<T> Segment<T> {
    fn new(buckets: usize) -> Self {
        let empty = |_| Bucket { tags: 0.into(), items: Default::default() };
        Self((0..buckets).map(empty).collect())
    }

    #[inline]
    fn next(&self, bucket: usize) -> usize {
        if bucket + 1 == self.0.len() { 0 } else { bucket + 1 }
    }

    /// Gives `visit` the bucket and slot of each item that may be at `position`, until it answers.
    #[inline(always)]
    fn probe<R>(
        &self,
        position: Position,
        mut visit: impl FnMut(&Bucket<T>, (usize, usize)) -> Option<R>,
    ) -> Option<R> {
        let mut index = scale(position.bucket, self.0.len()).0;
        for _ in 0..self.0.len() {
            let bucket = &self.0[index];
            let tags = bucket.tags.load(SeqCst);
            let differences = tags ^ (position.tag * EACH_SLOT);
            // The top bit of each byte that is zero, and rarely of one above it.
            let mut matches = differences.wrapping_sub(EACH_SLOT) & !differences & EACH_SLOT << 7;
            while matches != 0 {
                if let Some(found) = visit(bucket, (index, matches.trailing_zeros() as usize / 8)) {
                    return Some(found);
                }
                matches &= matches - 1;
            }
            if tags < ONE_OVERFLOW {
                break;
            }
            index = self.next(index);
        }
        None
    }

    fn link(&self, position: Position, item: *mut T) {
        let mut index = scale(position.bucket, self.0.len()).0;
        loop {
            let (bucket, tags) = (&self.0[index], self.0[index].tags.load(Relaxed));
            if let free @ 1.. = !tags & EACH_SLOT << 7 {
                let slot = free.trailing_zeros() as usize / 8;
                bucket.items[slot].store(item, Release);
                return bucket.tags.store(tags | position.tag << (8 * slot), Release);
            }
            bucket.tags.store(tags.checked_add(ONE_OVERFLOW).unwrap_or(tags), Release);
            index = self.next(index);
        }
    }

    fn unlink(&self, position: Position, (last, slot): (usize, usize)) {
        let bucket = &self.0[last];
        bucket.tags.store(bucket.tags.load(Relaxed) & !(0xff << (8 * slot)), Release);
        bucket.items[slot].store(null_mut(), Release);
        let mut index = scale(position.bucket, self.0.len()).0;
        while index != last {
            if let tags @ ..MAX_OVERFLOW = self.0[index].tags.load(Relaxed) {
                self.0[index].tags.store(tags - ONE_OVERFLOW, Release);
            }
            index = self.next(index);
        }
    }

    fn items(&self) -> impl Iterator<Item = NonNull<T>> {
        let slots = self.0.iter().flat_map(|bucket| &bucket.items);
        slots.filter_map(|slot| NonNull::new(slot.load(Relaxed)))
    }
}

/// What has been unlinked. Dropping it frees it.
enum Garbage<T> {
    Item(NonNull<T>),
    Segment(NonNull<Segment<T>>),
}

// SAFETY: it owns what it points to, as a `Box` would.
unsafe impl<T: Send> Send for Garbage<T> {}

impl<T> Drop for Garbage<T> {
    fn drop(&mut self) {
        // SAFETY: only one `Garbage` is made of a pointer, and it is dropped when its epoch is over
        // or with the table. A segment does not own its items.
        unsafe {
            match self {
                Self::Item(item) => drop(Box::from_raw(item.as_ptr())),
                Self::Segment(segment) => drop(Box::from_raw(segment.as_ptr())),
            }
        }
    }
}

/// `S` is the caller's own state, which the writers' lock guards too.
pub(crate) struct HashTable<T, S> {
    index: Index<T>,
    writer: Writer<T, S>,
}

struct Index<T> {
    segments: Box<[AtomicPtr<Segment<T>>]>,
    /// Odd and secret, so that nobody can choose different hashes that share a bucket.
    multiplier: u64,
    epochs: Epochs,
    /// Items are shared between threads, and dropped on any.
    _items: PhantomData<std::sync::Arc<T>>,
}

/// Apart from the cache lines that readers use.
#[repr(align(128))]
struct Writer<T, S> {
    state: Mutex<(Ledger<T>, S)>,
    is_collection_due: AtomicBool,
}

struct Ledger<T> {
    /// The number of items in each segment.
    lens: Box<[usize]>,
    /// Each with the epoch in which it was unlinked.
    garbage: VecDeque<(u64, Garbage<T>)>,
    /// The segment and bucket that [`Editor::sample`] visits next.
    cursor: (usize, usize),
}

impl<T> Index<T> {
    #[inline]
    fn position(&self, hash: u64) -> Position {
        let fraction = hash.wrapping_mul(self.multiplier);
        // With one segment, the processor can fetch it without waiting for the hash.
        let (segment, bucket) = match self.segments.len() {
            1 => (0, fraction),
            count => scale(fraction, count),
        };
        Position { segment, bucket, tag: hash & 0x7f | 0x80 }
    }

    /// # Safety
    /// The caller is pinned or holds the lock, for as long as it uses the result.
    #[inline]
    unsafe fn segment(&self, number: usize) -> Option<&Segment<T>> {
        // SAFETY: as the caller promises, it is not freed.
        unsafe { self.segments[number].load(SeqCst).as_ref() }
    }

    /// The item, and its bucket and slot.
    ///
    /// # Safety
    /// As for [`segment`](Self::segment).
    #[inline(always)]
    unsafe fn find(
        &self,
        position: Position,
        mut is_wanted: impl FnMut(&T) -> bool,
    ) -> Option<(&T, (usize, usize))> {
        // SAFETY: as the caller promises, neither the segment nor its items are freed.
        unsafe {
            self.segment(position.segment)?.probe(position, |bucket, place| {
                let item = bucket.items[place.1].load(SeqCst).as_ref()?;
                is_wanted(item).then_some((item, place))
            })
        }
    }
}

impl<T: Hashed, S> HashTable<T, S> {
    /// It takes no memory for the `most_items`, and may hold more.
    pub(crate) fn new(most_items: u64, secret: u64, state: S) -> Self {
        let count = (most_items / ITEMS_PER_SEGMENT).clamp(1, MAX_SEGMENTS) as usize;
        let segments = (0..count).map(|_| AtomicPtr::default()).collect();
        let index =
            Index { segments, multiplier: secret | 1, epochs: Epochs::new(), _items: PhantomData };
        let ledger =
            Ledger { lens: vec![0; count].into(), garbage: VecDeque::new(), cursor: (0, 0) };
        let state = Mutex::new((ledger, state));
        Self { index, writer: Writer { state, is_collection_due: false.into() } }
    }

    /// Runs `read` on the item, which may be replaced or removed meanwhile.
    #[inline(always)]
    pub(crate) fn read<R>(
        &self,
        hash: u64,
        is_wanted: impl FnMut(&T) -> bool,
        read: impl FnOnce(&T) -> Option<R>,
    ) -> Option<R> {
        self.index.epochs.pinned(|| {
            // SAFETY: the item is used only while this thread is pinned.
            read(unsafe { self.index.find(self.index.position(hash), is_wanted) }?.0)
        })
    }

    /// Runs `change` under the lock. It drops no item; [`collect`](Self::collect) does.
    #[inline]
    pub(crate) fn edit<R>(&self, change: impl FnOnce(&mut Editor<'_, T>, &mut S) -> R) -> R {
        let Writer { state, is_collection_due } = &self.writer;
        let (ledger, state) = &mut *state.lock().unwrap_or_else(PoisonError::into_inner);
        change(&mut Editor { index: &self.index, ledger, is_collection_due }, state)
    }

    /// Drops the items that have left the table and that no reader is using, if that is due.
    #[inline]
    pub(crate) fn collect(&self) {
        if self.writer.is_collection_due.load(Relaxed) {
            drop(self.edit(|editor, _| editor.take_garbage()));
        }
    }
}

impl<T, S> Drop for HashTable<T, S> {
    fn drop(&mut self) {
        for segment in self.index.segments.iter_mut().filter_map(|it| NonNull::new(*it.get_mut())) {
            let _segment = Garbage::Segment(segment);
            // SAFETY: it is freed only after this, and there are no readers left.
            unsafe { segment.as_ref() }.items().for_each(|item| drop(Garbage::Item(item)));
        }
    }
}

/// The holder of the writers' lock.
pub(crate) struct Editor<'a, T> {
    index: &'a Index<T>,
    ledger: &'a mut Ledger<T>,
    is_collection_due: &'a AtomicBool,
}

impl<'a, T: Hashed> Editor<'a, T> {
    fn segment(&self, number: usize) -> Option<&'a Segment<T>> {
        // SAFETY: the lock is held throughout `'a`, and garbage is dropped only after that.
        unsafe { self.index.segment(number) }
    }

    fn locate(
        &self,
        hash: u64,
        is_wanted: impl FnMut(&T) -> bool,
    ) -> Option<(&'a T, (usize, usize))> {
        // SAFETY: as in `segment`.
        unsafe { self.index.find(self.index.position(hash), is_wanted) }
    }

    /// The item stays readable for as long as the lock is held, even if it is removed.
    pub(crate) fn find(&self, hash: u64, is_wanted: impl FnMut(&T) -> bool) -> Option<&'a T> {
        Some(self.locate(hash, is_wanted)?.0)
    }

    /// The items of one bucket, and of another at each call.
    pub(crate) fn sample(&mut self) -> impl Iterator<Item = &'a T> + use<'a, T> {
        let (number, index) = self.ledger.cursor;
        let bucket = self.segment(number).and_then(|segment| segment.0.get(index));
        self.ledger.cursor = match bucket {
            Some(_) => (number, index + 1),
            None => ((number + 1) % self.ledger.lens.len(), 0),
        };
        let slots = bucket.map_or(&[][..], |bucket| &bucket.items);
        // SAFETY: as in `segment`.
        slots.iter().filter_map(|slot| unsafe { slot.load(Relaxed).as_ref() })
    }

    /// Adds `item`, in one step with the removal of `old`, which has the same hash.
    pub(crate) fn insert(&mut self, item: Box<T>, old: Option<&T>) -> &'a T {
        let (hash, item) = (item.hash(), Box::into_raw(item));
        let position = self.index.position(hash);
        let place = old.and_then(|old| self.locate(hash, |it| std::ptr::eq(it, old)));
        match place.zip(self.segment(position.segment)) {
            Some(((_, (bucket, slot)), segment)) => {
                let slot = &segment.0[bucket].items[slot];
                let old = slot.load(Relaxed);
                slot.store(item, Release);
                self.retire(NonNull::new(old).map(Garbage::Item));
            }
            None => {
                self.segment_with_room(position.segment).link(position, item);
                self.ledger.lens[position.segment] += 1;
            }
        }
        // SAFETY: as in `segment`.
        unsafe { &*item }
    }

    pub(crate) fn remove(&mut self, item: &T) {
        let position = self.index.position(item.hash());
        let place = self.locate(item.hash(), |it| std::ptr::eq(it, item));
        if let Some(((_, place), segment)) = place.zip(self.segment(position.segment)) {
            let item = segment.0[place.0].items[place.1].load(Relaxed);
            segment.unlink(position, place);
            self.ledger.lens[position.segment] -= 1;
            self.retire(NonNull::new(item).map(Garbage::Item));
        }
    }

    /// Leaves an item that was never added for [`HashTable::collect`] to drop.
    pub(crate) fn discard(&mut self, item: Box<T>) {
        self.retire(NonNull::new(Box::into_raw(item)).map(Garbage::Item));
    }

    fn segment_with_room(&mut self, number: usize) -> &'a Segment<T> {
        let (old, len) = (self.segment(number), self.ledger.lens[number]);
        if let Some(segment) = old.filter(|old| len < old.0.len() * FULL_AT) {
            return segment;
        }
        let new = Segment::new(len / FULL_AT * 3 / 2 + 1);
        for item in old.iter().flat_map(|old| old.items()) {
            // SAFETY: as in `segment`.
            new.link(self.index.position(unsafe { item.as_ref() }.hash()), item.as_ptr());
        }
        let new = Box::into_raw(Box::new(new));
        let old = self.index.segments[number].swap(new, SeqCst);
        self.retire(NonNull::new(old).map(Garbage::Segment));
        self.hasten_collection();
        // SAFETY: as in `segment`.
        unsafe { &*new }
    }

    fn retire(&mut self, unlinked: Option<Garbage<T>>) {
        if let Some(garbage) = unlinked {
            self.ledger.garbage.push_back((self.index.epochs.present(), garbage));
        }
        if self.ledger.garbage.len() >= BATCH {
            self.hasten_collection();
        }
    }

    /// Has the next [`HashTable::collect`] free what it can, without waiting for a whole batch.
    pub(crate) fn hasten_collection(&self) {
        self.is_collection_due.store(true, Relaxed);
    }

    fn take_garbage(&mut self) -> Vec<Garbage<T>> {
        let (oldest, garbage) = (self.index.epochs.advance(), &mut self.ledger.garbage);
        let unseen = garbage.partition_point(|(epoch, _)| *epoch < oldest);
        self.is_collection_due.store(unseen < garbage.len(), Relaxed);
        garbage.drain(..unseen).map(|(_, garbage)| garbage).collect()
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;

    struct Item(u64, Arc<u64>);

    /// Eight keys share each hash, so that buckets overflow.
    impl Hashed for Item {
        fn hash(&self) -> u64 {
            hash(self.0)
        }
    }

    fn hash(key: u64) -> u64 {
        xxhash_rust::xxh3::xxh3_64(&(key / 8).to_le_bytes())
    }

    fn put(table: &HashTable<Item, ()>, key: u64, value: Option<Arc<u64>>) {
        table.edit(|editor, ()| {
            match (value, editor.find(hash(key), |it| it.0 == key)) {
                (Some(value), old) => _ = editor.insert(Box::new(Item(key, value)), old),
                (None, old) => old.into_iter().for_each(|old| editor.remove(old)),
            }
            editor.hasten_collection();
        });
        table.collect();
    }

    #[test]
    fn an_item_is_dropped_once_its_readers_are_done_and_not_before() {
        let (table, value) = (HashTable::new(0, rand::random(), ()), Arc::new(7));
        put(&table, 1, Some(value.clone()));
        let remove_while_reading = |item: &Item| {
            table.read(hash(1), |_| true, |_| Some(()))?;
            put(&table, 1, None);
            Some(Arc::strong_count(&item.1))
        };
        assert_eq!(table.read(hash(1), |_| true, remove_while_reading), Some(2));
        table.collect();
        assert_eq!(Arc::strong_count(&value), 1);
        (0..100).for_each(|key| put(&table, key, Some(value.clone())));
        drop(table);
        assert_eq!(Arc::strong_count(&value), 1);
    }

    #[test]
    fn readers_find_what_stays_through_resizes_replacements_and_removals() {
        let table = HashTable::new(3 * ITEMS_PER_SEGMENT, rand::random(), ());
        let get = |key| table.read(hash(key), |it: &Item| it.0 == key, |it| Some(*it.1));
        let staying = || (0..2000).step_by(5);
        staying().for_each(|key| put(&table, key, Some(Arc::new(key))));
        std::thread::scope(|threads| {
            let writer = threads.spawn(|| {
                for turn in 0..100_000 {
                    let key = rand::random_range(0..2000 + turn / 4);
                    let value = (key % 5 == 0 || turn % 3 > 0).then_some(key);
                    put(&table, key, value.map(Arc::new));
                    assert_eq!(get(key), value);
                }
            });
            while !writer.is_finished() {
                staying().for_each(|key| assert_eq!(get(key), Some(key)));
            }
        });
    }
}
