//! Damages entries under the running workers, by the layout in `docs/formats.md`.

use std::fs::File;
use std::io;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use memmap2::MmapRaw;
use rand::RngExt;
use rand::rngs::StdRng;

const HEADER_WORDS: usize = 16;
const CHECKSUM: usize = 3;
const GHOST: u64 = 15;

/// Spoils the checksum of one entry, and says whether the file was a shard that had one.
///
/// The word is swapped only if it is unchanged, so that no lease is hit, and no write is undone.
#[allow(unsafe_code)]
pub fn damage(path: &Path, random: &mut StdRng) -> io::Result<bool> {
    let mapping = MmapRaw::map_raw(&File::options().read(true).write(true).open(path)?)?;
    // SAFETY: the slice lies within a page-aligned mapping, which is only accessed atomically.
    let words: &[AtomicU64] =
        unsafe { std::slice::from_raw_parts(mapping.as_ptr().cast(), mapping.len() / 8) };
    let load = |word: &AtomicU64| word.load(SeqCst);
    if words.first().map(load) != Some(u64::from_ne_bytes(*b"HCSHARD\x02")) || load(&words[2]) == 0
    {
        return Ok(false);
    }
    let (index, log) = words[HEADER_WORDS..].split_at(8 * load(&words[1]) as usize);
    let start = random.random_range(0..index.len());
    Ok(index[start..].iter().chain(index).any(|slot| {
        let seen = load(slot);
        let place = (seen as usize & ((1 << 34) - 1)).checked_sub(1);
        let Some(at) = place.filter(|_| seen >> 34 & 15 != GHOST) else { return false };
        let (word, is_entry) = (&log[(at + CHECKSUM) % log.len()], load(&log[at]) >> 46 & 7 == 0);
        let checksum = load(word);
        is_entry
            && checksum != 0
            && load(slot) == seen
            && word.compare_exchange(checksum, random.random(), SeqCst, SeqCst).is_ok()
    }))
}
