//! Blobs expire and are invalidated as values are.

use hostcache::{Answer, Options, TestClock};

use super::*;
use crate::support::{Sandbox, seconds};

type Invalidation = fn(&BlobCache) -> hostcache::Result<()>;

const INVALIDATIONS: [Invalidation; 4] = [
    |blobs| blobs.remove("key"),
    |blobs| blobs.expire("key"),
    |blobs| blobs.remove_by_tag("tag"),
    |blobs| blobs.clear(),
];

#[test]
fn each_invalidation_reaches_everyone_and_beats_a_late_load() {
    let sandbox = Sandbox::new();
    let (blobs, other) = (open(&sandbox.root).with(Options::new().tag("tag")), open(&sandbox.root));
    for invalidate in INVALIDATIONS {
        load(&blobs, "key", "v1");
        invalidate(&other).unwrap();
        assert_eq!(read(&blobs, "key"), "miss");
        let overtaken = |out: &mut BlobWriter| {
            invalidate(&other)?;
            io::copy(&mut &b"late"[..], out).map(drop)
        };
        assert_eq!(contents(blobs.get_or_load("key", overtaken).unwrap()), b"late");
        assert_eq!([read(&blobs, "key"), read(&other, "key")], ["miss", "miss"]);
    }
    assert_eq!(blob_bytes(&sandbox.root), 0);
}

#[test]
fn removing_a_tag_frees_the_room_of_its_blobs_alone() {
    let sandbox = Sandbox::new();
    let blobs = open(&sandbox.root);
    ["a", "b"].iter().for_each(|key| _ = load(&blobs.with(Options::new().tag(*key)), key, key));
    blobs.remove_by_tag("a").unwrap();
    assert_eq!((&*read(&blobs, "b"), blob_files(&sandbox.root).len()), ("b", 1));
}

#[test]
fn an_unmodified_blob_keeps_its_file() {
    let (sandbox, clock) = (Sandbox::new(), TestClock::new());
    let builder = builder(&sandbox.root).clock(&clock).ttl(seconds(10));
    let blobs = builder.keep_previous(seconds(1000)).build().unwrap();
    let download = |out: &mut BlobWriter| {
        out.entry().validator("etag");
        io::copy(&mut &b"v1"[..], out).map(drop)
    };
    let path = blobs.get_or_load("key", download).unwrap().path().to_owned();
    for _ in 0..2 {
        clock.advance(seconds(900));
        assert_eq!(read(&blobs, "key"), "miss");
        let revalidate = |out: &mut BlobWriter| {
            assert_eq!(out.entry().previous_validator(), Some("etag"));
            out.entry().not_modified().map(drop).ok_or("there is no previous blob")
        };
        assert_eq!(blobs.get_or_load("key", revalidate).unwrap().path(), path);
        assert_eq!((&*read(&blobs, "key"), blob_files(&sandbox.root).len()), ("v1", 1));
    }
}

#[test]
fn an_expired_blob_stands_in_for_a_failed_load() {
    let (sandbox, clock) = (Sandbox::new(), TestClock::new());
    let builder = builder(&sandbox.root).clock(&clock).ttl(seconds(10));
    let blobs = builder.stale_if_error(seconds(100)).build().unwrap();
    let failing = |out: &mut BlobWriter| io::copy(&mut &b"part"[..], out).ok().and(None).ok_or(());
    load(&blobs, "key", "v1");
    clock.advance(seconds(50));
    let Ok(Answer::Stale(blob)) = blobs.fetch("key", failing) else { panic!("no fallback") };
    assert_eq!((contents(blob), blob_bytes(&sandbox.root)), (b"v1".to_vec(), 2));
    assert!(matches!(blobs.get_stale("key").unwrap(), Some(Answer::Stale(_))));
    clock.advance(seconds(100));
    assert!(blobs.fetch("key", failing).is_err());
}

#[test]
fn reading_renews_a_sliding_blob() {
    let (sandbox, clock) = (Sandbox::new(), TestClock::new());
    let builder = builder(&sandbox.root).clock(&clock).ttl(seconds(1000));
    let blobs = builder.sliding(seconds(10)).build().unwrap();
    load(&blobs, "key", "v1");
    for (pause, expected) in [(8, "v1"), (8, "v1"), (8, "v1"), (12, "miss")] {
        clock.advance(seconds(pause));
        assert_eq!(read(&blobs, "key"), expected);
    }
}
