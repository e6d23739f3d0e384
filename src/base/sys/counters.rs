//! An array of atomic counters in mapped memory.

use std::fs::File;
use std::io;
use std::sync::Mutex;
use std::sync::atomic::{AtomicPtr, AtomicU64, Ordering};

use memmap2::{MmapOptions, MmapRaw};

use crate::base::process::lock;

#[derive(Debug)]
pub(crate) struct Counters<const N: usize> {
    current: AtomicPtr<[AtomicU64; N]>,
    /// Every mapping that `current` has pointed into. Readers take no lock, so none is unmapped
    /// before `self` is dropped.
    mappings: Mutex<Vec<MmapRaw>>,
}

impl<const N: usize> Counters<N> {
    pub(crate) const BYTES: usize = N * size_of::<u64>();

    /// The counters in `file`. Whoever can truncate the file can crash this process.
    pub(crate) fn shared(file: &File) -> io::Result<Self> {
        if file.metadata()?.len() < Self::BYTES as u64 {
            return Err(io::Error::new(io::ErrorKind::InvalidData, "the file is cut short"));
        }
        let mapping = MmapOptions::new().len(Self::BYTES).map_raw(file)?;
        let current = AtomicPtr::new(mapping.as_mut_ptr().cast());
        Ok(Self { current, mappings: Mutex::new(vec![mapping]) })
    }

    #[inline]
    pub(crate) fn get(&self) -> &[AtomicU64; N] {
        // SAFETY: the pointer is the page-aligned start of a writable mapping of `BYTES` bytes,
        // which lives as long as `self`. Any bit pattern is a valid `AtomicU64`, and every
        // process reaches this memory through atomics only.
        unsafe { &*self.current.load(Ordering::Acquire) }
    }

    /// Makes `get` return the counters of `other` from now on.
    pub(crate) fn switch_to(&self, other: Self) {
        let mut mappings = lock(&self.mappings);
        mappings.append(&mut lock(&other.mappings));
        self.current.store(other.current.into_inner(), Ordering::Release);
    }
}

/// A whole file, or a piece of private memory, as atomic words.
#[derive(Debug)]
pub(crate) struct Words(MmapRaw);

impl Words {
    /// Whoever can truncate `file` can crash this process.
    pub(crate) fn shared(file: &File) -> io::Result<Self> {
        MmapOptions::new().map_raw(file).map(Self)
    }

    #[cfg(any(test, fuzzing))]
    pub(crate) fn private(count: usize) -> io::Result<Self> {
        Ok(Self(MmapOptions::new().len(count * size_of::<u64>()).map_anon()?.into()))
    }
}

impl std::ops::Deref for Words {
    type Target = [AtomicU64];

    #[inline]
    fn deref(&self) -> &[AtomicU64] {
        let count = self.0.len() / size_of::<u64>();
        // SAFETY: as in `Counters::get`, and the slice ends within the mapping.
        unsafe { std::slice::from_raw_parts(self.0.as_mut_ptr().cast(), count) }
    }
}
