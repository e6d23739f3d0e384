//! What `max_disk_bytes` covers.

use super::*;
use crate::support::Sandbox;

const LIMIT: u64 = 4 * MIB as u64;

fn limited(root: &str) -> BlobCache {
    builder(root).max_disk_bytes(LIMIT).build().unwrap()
}

#[test]
fn loads_make_room_as_they_grow() {
    let (sandbox, piece) = (Sandbox::new(), pattern(MIB / 4));
    let blobs = limited(&sandbox.root);
    let grow = |out: &mut BlobWriter| {
        (0..6).try_for_each(|_| {
            out.write_all(&piece).map(|()| assert!(blob_bytes(&sandbox.root) <= LIMIT))
        })
    };
    for key in ["a", "b", "c", "d"] {
        let outer = |out: &mut BlobWriter| {
            grow(out).map(|()| drop(blobs.get_or_load(&format!("within {key}"), grow).unwrap()))
        };
        blobs.get_or_load(key, outer).unwrap();
        assert!(blobs.get(key).unwrap().is_some());
    }
    assert_eq!(blobs.stats().not_stored, 0);
}

#[test]
fn replacing_a_large_blob_evicts_no_more_than_it_must() {
    /// Checks the room that blobs take once it has been read to its end.
    struct Last<'a>(&'a str);
    impl Read for Last<'_> {
        fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
            assert!(blob_bytes(self.0) <= LIMIT);
            Ok(0)
        }
    }
    let (sandbox, bytes) = (Sandbox::new(), pattern(3 * MIB));
    let blobs = limited(&sandbox.root);
    load(&blobs, "small", "v1");
    for _ in 0..2 {
        load(&blobs, "large", &bytes);
        blobs.expire("large").unwrap();
    }
    assert_eq!(read(&blobs, "small"), "v1");
    blobs.set("large", bytes.chain(Last(&sandbox.root))).unwrap();
}

#[test]
fn a_blob_past_the_limit_is_given_to_its_caller_and_counted() {
    let (sandbox, bytes) = (Sandbox::new(), pattern(5 * MIB));
    let blobs = limited(&sandbox.root);
    load(&blobs, "small", "v1");
    let announced = |out: &mut BlobWriter| out.expect_len(bytes.len() as u64).write_all(&bytes);
    assert!(contents(blobs.get_or_load("large", announced).unwrap()) == bytes);
    assert_eq!([read(&blobs, "large"), read(&blobs, "small")], ["miss", "v1"]);
    assert_eq!((blobs.stats().not_stored, blob_bytes(&sandbox.root)), (1, 2));

    assert!(contents(load(&blobs, "large", &bytes)) == bytes);
    assert!(blobs.set("small", &bytes[..]).unwrap_err().to_string().contains("limit"));
    assert_eq!((&*read(&blobs, "small"), blob_bytes(&sandbox.root)), ("miss", 0));
    load(&blobs, "large", "now small");
    assert_eq!(read(&blobs, "large"), "now small");
}
