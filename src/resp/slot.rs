//! Which of a cluster's slots a key belongs to.

use std::sync::LazyLock;

use crc::{CRC_16_XMODEM, Crc};

pub(super) const SLOTS: usize = 16_384;

static CRC: Crc<u16> = Crc::<u16>::new(&CRC_16_XMODEM);

/// Only the text between the first `{` and the next `}` counts, if there is any.
pub(super) fn slot(key: &[u8]) -> usize {
    let tag = key.iter().position(|byte| *byte == b'{').and_then(|open| {
        let rest = &key[open + 1..];
        Some(&rest[..rest.iter().position(|byte| *byte == b'}').filter(|length| *length > 0)?])
    });
    usize::from(CRC.checksum(tag.unwrap_or(key))) % SLOTS
}

/// Names a key of some `kind` for `key`, in the slot of `beside`.
pub(super) fn named_beside(kind: &str, instance: &str, key: &str, beside: &str) -> String {
    let wanted = slot(beside.as_bytes());
    let number = number_in(wanted);
    let name = format!("{instance}:hostcache:{kind}:v1:{{{number}}}:{key}");
    // A brace in the instance's name can hide our hash tag.
    if slot(name.as_bytes()) == wanted {
        name
    } else {
        format!("{{{number}}}:hostcache:{kind}:v1:{beside}")
    }
}

/// The smallest number whose decimal form is in `slot`. As a hash tag, it puts any key there,
/// which wrapping another key in braces does not if that key holds a brace itself.
fn number_in(wanted: usize) -> u32 {
    static SMALLEST: LazyLock<Vec<u32>> = LazyLock::new(|| {
        const COVERS_EVERY_SLOT: u32 = 109_757;
        let mut smallest = vec![0; SLOTS];
        for number in (0..=COVERS_EVERY_SLOT).rev() {
            let digits =
                [100_000, 10_000, 1000, 100, 10, 1].map(|unit| b'0' + (number / unit % 10) as u8);
            smallest[slot(&digits[5 - number.checked_ilog10().unwrap_or(0) as usize..])] = number;
        }
        smallest
    });
    SMALLEST[wanted]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hash_tags_follow_the_cluster_specification() {
        assert_eq!(slot(b"123456789"), 0x31c3);
        assert_eq!(slot(b"orders:ruvio:cache:v1:invoice:42"), 8781);
        assert_eq!(slot(b"a{tag}b{other}"), slot(b"tag"));
        assert_eq!(slot(b"a{{tag}}"), slot(b"{tag"));
        assert_ne!(slot(b"a{}{tag}"), slot(b"tag"));
    }

    #[test]
    fn every_slot_has_its_number() {
        assert!((0..SLOTS).all(|wanted| slot(number_in(wanted).to_string().as_bytes()) == wanted));
        assert_eq!([0, 8781, 16_383].map(number_in), [3560, 15_458, 39_296]);
    }
}
