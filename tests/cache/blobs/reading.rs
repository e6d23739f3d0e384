//! What a reader gets, also from a damaged file.

use std::fs;
use std::io::{BufRead, Seek, SeekFrom};
use std::path::Path;

use hostcache::{Access, Cache, Directory, ErrorKind};

use super::*;
use crate::support::Sandbox;
use crate::support::shards::overwrite;

#[test]
fn a_blob_of_any_length_is_read_as_it_was_written() {
    let sandbox = Sandbox::new();
    let (writer, reader) = (open(&sandbox.root), open(&sandbox.root));
    for len in [0, 1, MIB - 1, MIB, MIB + 1, 3 * MIB + 17] {
        let (key, bytes) = (len.to_string(), pattern(len));
        assert!(contents(load(&writer, &key, &bytes)) == bytes, "{len}");
        let mut blob = reader.get_or_load(&key, never).unwrap();
        assert_eq!((blob.len(), blob.is_empty()), (len as u64, len == 0));
        assert!(fs::read(blob.path()).unwrap() == bytes, "{len}");
        assert!(fs::metadata(blob.path()).unwrap().permissions().readonly());
        let mut copied = Vec::new();
        io::copy(&mut blob, &mut copied).unwrap();
        assert!(copied == bytes, "{len}");
        blob.verify().unwrap();
    }
    assert_eq!((writer.stats().loads, reader.stats().l2_hits), (6, 6));
}

#[test]
fn each_clone_seeks_on_its_own() {
    let (sandbox, bytes) = (Sandbox::new(), pattern(2 * MIB + 100));
    let mut blob = load(&open(&sandbox.root), "key", &bytes);
    let mut across = [0; 10];
    blob.seek(SeekFrom::Start(MIB as u64 - 5)).unwrap();
    let clone = blob.clone();
    blob.read_exact(&mut across).unwrap();
    assert_eq!(across, bytes[MIB - 5..MIB + 5]);
    blob.seek(SeekFrom::End(-3)).unwrap();
    assert_eq!(blob.fill_buf().unwrap(), &bytes[bytes.len() - 3..]);
    blob.seek(SeekFrom::End(3)).unwrap();
    assert_eq!(blob.read(&mut across).unwrap(), 0);
    assert!(blob.seek(SeekFrom::Current(i64::MIN)).is_err());
    assert!(contents(clone) == bytes[MIB - 5..]);
}

#[allow(clippy::permissions_set_readonly_false, reason = "the file is about to be spoiled")]
fn make_writable(path: &Path) {
    let mut permissions = fs::metadata(path).unwrap().permissions();
    permissions.set_readonly(false);
    fs::set_permissions(path, permissions).unwrap();
}

#[test]
fn no_damaged_byte_is_read_and_the_next_call_loads_again() {
    let (sandbox, bytes) = (Sandbox::new(), pattern(3 * MIB));
    let (blobs, copy) = (open(&sandbox.root), sandbox.path("copy"));
    let notices: [&dyn Fn(Blob); 3] = [
        &|mut blob| {
            let mut read = Vec::new();
            assert_eq!(blob.read_to_end(&mut read).unwrap_err().kind(), io::ErrorKind::InvalidData);
            assert!(read == bytes[..MIB]);
        },
        &|blob| assert_eq!(blob.verify().unwrap_err().kind(), ErrorKind::Damaged),
        &|blob| assert_eq!(blob.copy_to(&copy).unwrap_err().kind(), ErrorKind::Damaged),
    ];
    for notice in notices {
        let path = load(&blobs, "key", &bytes).path().to_owned();
        make_writable(&path);
        overwrite(&path, MIB + 7, b"\xff");
        notice(blobs.get("key").unwrap().unwrap());
        assert_eq!(read(&open(&sandbox.root), "key"), "miss");
        assert!(!path.exists() && !copy.exists());
    }
    assert_eq!(blobs.stats().loads, 3);
}

#[test]
fn a_file_that_was_cut_short_or_deleted_is_loaded_again() {
    let sandbox = Sandbox::new();
    let blobs = open(&sandbox.root);
    let spoilers: [fn(&Path); 2] =
        [|path| fs::write(path, "v").unwrap(), |path| fs::remove_file(path).unwrap()];
    for (key, spoil) in ["cut", "deleted"].into_iter().zip(spoilers) {
        let path = load(&blobs, key, "v1").path().to_owned();
        make_writable(&path);
        spoil(&path);
        assert_eq!(read(&blobs, key), "miss");
        assert_eq!(contents(load(&blobs, key, "v2")), b"v2");
        assert_eq!(read(&blobs, key), "v2");
    }
    assert_eq!(blob_files(&sandbox.root).len(), 2);
}

#[test]
fn a_copy_is_the_users_own() {
    let sandbox = Sandbox::new();
    let (blob, copy) = (load(&open(&sandbox.root), "key", "v1"), sandbox.path("copy"));
    for _ in 0..2 {
        blob.copy_to(&copy).unwrap();
        assert_eq!(fs::read(&copy).unwrap(), b"v1");
        assert!(!fs::metadata(&copy).unwrap().permissions().readonly());
        fs::write(&copy, "changed").unwrap();
    }
    blob.verify().unwrap();
    assert_eq!(blob.copy_to(&sandbox.root).unwrap_err().kind(), ErrorKind::InvalidInput);
    assert!(blob.copy_to(sandbox.path("no/folder")).unwrap_err().to_string().contains("folder"));
}

#[test]
fn a_reader_always_finds_a_blob_that_is_being_replaced() {
    let sandbox = Sandbox::new();
    let (writer, reader) = (open(&sandbox.root), open(&sandbox.root));
    writer.set("key", &b"0"[..]).unwrap();
    std::thread::scope(|threads| {
        let set = |number: u32| writer.set("key", number.to_string().as_bytes()).unwrap();
        let writing = threads.spawn(move || (1..=200).for_each(set));
        let mut latest = 0;
        while !writing.is_finished() {
            let number: u32 = read(&reader, "key").parse().unwrap();
            assert!(number >= std::mem::replace(&mut latest, number));
        }
    });
    assert_eq!((&*read(&reader, "key"), blob_files(&sandbox.root).len()), ("200", 1));
}

#[test]
fn a_value_and_a_blob_are_each_a_miss_to_the_others_cache() {
    let sandbox = Sandbox::new();
    let values = Cache::<String>::builder("artifacts").directory(&sandbox.directory());
    let (values, blobs) = (values.build().unwrap(), open(&sandbox.root));
    load(&blobs, "key", "blob");
    assert_eq!(values.get("key").unwrap(), None);
    values.set("key", "value".to_owned()).unwrap();
    assert_eq!((&*read(&blobs, "key"), blob_files(&sandbox.root).len()), ("miss", 0));
}

#[test]
fn it_needs_an_owners_or_a_groups_directory() {
    let sandbox = Sandbox::new();
    let everyone = Directory::open(&sandbox.root, Access::Everyone).unwrap();
    for builder in [BlobCache::builder("a"), BlobCache::builder("a").directory(&everyone)] {
        let error = builder.build().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Config);
        assert!(error.to_string().contains("directory"), "{error}");
    }
}
