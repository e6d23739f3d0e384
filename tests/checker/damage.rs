//! Damages entry files under the running workers.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::Path;

use rand::RngExt;
use rand::rngs::StdRng;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

const HEADER_BYTES: usize = 64;

/// Changes one byte after the header, and says whether the file was an entry.
///
/// Half of a cache's records get file checksums that fit, so that only their own can tell. The
/// old body is never written back, because that could undo a write.
pub fn damage(path: &Path, random: &mut StdRng) -> io::Result<bool> {
    let mut file = File::options().read(true).write(true).open(path)?;
    let mut bytes = Vec::new();
    file.read_to_end(&mut bytes)?;
    if !bytes.starts_with(b"HCE") || bytes.len() <= HEADER_BYTES {
        return Ok(false);
    }
    let place = random.random_range(HEADER_BYTES..bytes.len());
    bytes[place] ^= random.random_range(1..=u8::MAX);
    file.seek(SeekFrom::Start(place as u64))?;
    file.write_all(&bytes[place..=place])?;

    let (header, body) = bytes.split_at_mut(HEADER_BYTES);
    let key_len = u32::from_le_bytes(header[4..8].try_into().unwrap());
    if let Some((key, value)) = body.split_at_checked(key_len as usize)
        && value.starts_with(b"HCR")
        && random.random()
    {
        header[40..48].copy_from_slice(&xxh3_64_with_seed(value, xxh3_64(key)).to_le_bytes());
        let checksum = xxh3_64(&header[..48]);
        header[48..56].copy_from_slice(&checksum.to_le_bytes());
        file.rewind()?;
        file.write_all(header)?;
    }
    Ok(true)
}
