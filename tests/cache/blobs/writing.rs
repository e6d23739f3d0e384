//! The ways to fill a blob.

use std::fs;
use std::io::{Seek, SeekFrom};

use hostcache::{BlobLookup, ErrorKind, LoadError};

use super::*;
use crate::support::Sandbox;

#[test]
fn a_loader_may_write_in_any_order() {
    let (sandbox, mut bytes) = (Sandbox::new(), pattern(3 * MIB));
    let blobs = open(&sandbox.root);
    let out_of_order = |out: &mut BlobWriter| {
        for part in [0, 2, 1] {
            out.seek(SeekFrom::Start((part * MIB) as u64))?;
            out.write_all(&bytes[part * MIB..][..MIB])?;
        }
        out.rewind()?;
        out.write_all(b"header")
    };
    blobs.get_or_load("key", out_of_order).unwrap();
    bytes[..6].copy_from_slice(b"header");
    assert!(contents(blobs.get("key").unwrap().unwrap()) == bytes);
}

#[test]
fn another_program_may_write_or_replace_the_file() {
    let sandbox = Sandbox::new();
    let (blobs, other) = (open(&sandbox.root), sandbox.path("other"));
    blobs.get_or_load("written", |out| fs::write(out.path(), "v1")).unwrap();
    fs::write(&other, "v2").unwrap();
    blobs.get_or_load("replaced", |out| fs::rename(&other, out.path())).unwrap();
    assert_eq!([read(&blobs, "written"), read(&blobs, "replaced")], ["v1", "v2"]);
}

#[test]
fn a_file_that_is_handed_over_no_longer_changes_with_its_source() {
    let sandbox = Sandbox::new();
    let (blobs, built, link) = (open(&sandbox.root), sandbox.path("built"), sandbox.path("link"));
    for key in ["alone", "linked"] {
        fs::write(&built, key).unwrap();
        if key == "linked" {
            fs::hard_link(&built, &link).unwrap();
        }
        let take = |out: &mut BlobWriter| out.write_all(b"discarded").and(out.take_file(&built));
        blobs.get_or_load(key, take).unwrap();
        fs::write(&link, "changed").and(fs::remove_file(&link)).unwrap();
        assert_eq!((&*read(&blobs, key), built.exists()), (key, false));
    }
}

#[test]
fn a_blob_can_be_made_from_another_or_from_a_link() {
    let sandbox = Sandbox::new();
    let (blobs, built) = (open(&sandbox.root), sandbox.path("built"));
    let held = load(&blobs, "held", "v1");
    blobs.get_or_load("taken", |out| out.take_file(held.path())).unwrap();
    blobs.get_or_load("copied", |out| fs::copy(held.path(), out.path()).map(drop)).unwrap();
    fs::write(&built, "v1").unwrap();
    let link =
        |out: &mut BlobWriter| fs::remove_file(out.path()).and(fs::hard_link(&built, out.path()));
    blobs.get_or_load("linked", link).unwrap();
    fs::write(&built, "v2").unwrap();
    assert_eq!(["held", "taken", "copied", "linked"].map(|key| read(&blobs, key)), ["v1"; 4]);
}

#[test]
fn a_failure_that_the_loader_ignores_still_fails_the_load() {
    let sandbox = Sandbox::new();
    let blobs = open(&sandbox.root);
    let careless = |out: &mut BlobWriter| out.take_file(sandbox.path("absent")).or(Ok::<_, ()>(()));
    let Err(LoadError::Cache(error)) = blobs.get_or_load("key", careless) else { panic!() };
    assert!(error.to_string().contains("absent"), "{error}");
    assert_eq!((&*read(&blobs, "key"), blob_files(&sandbox.root).len()), ("miss", 0));
}

#[test]
fn a_failed_set_removes_the_old_blob() {
    struct Broken;
    impl Read for Broken {
        fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
            Err(io::Error::other("the line is down"))
        }
    }
    let sandbox = Sandbox::new();
    let blobs = open(&sandbox.root);
    blobs.set("key", &b"v1"[..]).unwrap();
    let error = blobs.set("key", b"v".chain(Broken)).unwrap_err();
    assert!(error.kind() == ErrorKind::Io && error.to_string().contains("the line is down"));
    assert_eq!((&*read(&blobs, "key"), blob_files(&sandbox.root).len()), ("miss", 0));
}

#[test]
fn a_writer_holds_the_key_until_it_is_dropped_or_committed() {
    let sandbox = Sandbox::new();
    let blobs = open(&sandbox.root);
    let begin = |text: &str| {
        let BlobLookup::Miss(mut writer) = blobs.begin_load("key").unwrap() else { panic!() };
        writer.write_all(text.as_bytes()).unwrap();
        assert!(open(&sandbox.root).try_begin_load("key").unwrap().is_none());
        writer
    };
    drop(begin("v1"));
    assert_eq!(blob_bytes(&sandbox.root), 0);
    assert_eq!(contents(begin("v2").commit().unwrap()), b"v2");
    assert_eq!(read(&blobs, "key"), "v2");
}

#[test]
#[cfg(target_os = "linux")]
fn a_large_blob_takes_little_memory() {
    use crate::support::{Child, scaled};
    const PIECE: u64 = 16 << 20;
    fn pieces() -> std::ops::Range<u64> {
        0..scaled(80 << 20, 2 << 30) / PIECE
    }
    let sandbox = Sandbox::new();
    // It reports each piece, because the whole takes a debug build longer than the parent waits.
    let stream = |parent: &crate::support::Parent| {
        let blobs = builder(parent.argument(0)).max_disk_bytes(3 << 30).build().unwrap();
        let copy_piece = |from: &mut dyn Read, to: &mut dyn Write| {
            io::copy(&mut from.take(PIECE), to).map(|copied| parent.say(copied))
        };
        let fill =
            |out: &mut BlobWriter| pieces().try_for_each(|_| copy_piece(&mut io::repeat(7), out));
        let mut blob = blobs.get_or_load("key", fill).unwrap();
        pieces().for_each(|_| copy_piece(&mut blob, &mut io::sink()).unwrap());
        assert_eq!(blob.read(&mut [0]).unwrap(), 0);
        let status = std::fs::read_to_string("/proc/self/status").unwrap();
        let peak = status.split_once("VmHWM:").unwrap().1.split_whitespace().next().unwrap();
        assert!(peak.parse::<u64>().unwrap() < 32 << 10, "{peak} KiB");
        parent.say(blobs.stats().loads);
    };
    for loads in [1, 0] {
        let child = Child::spawn(&[&sandbox.root], stream);
        let written_and_read = (0..loads + 1).flat_map(|_| pieces());
        written_and_read.for_each(|_| child.expect(&PIECE.to_string()));
        child.expect(&loads.to_string());
    }
}
