//! A list with something for each key of a call. Most calls have one key, and so allocate nothing.

pub(crate) type Batch<T> = smallvec::SmallVec<[T; 1]>;
