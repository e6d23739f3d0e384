//! Blobs under a power cut, a full disk and a limit on a file's size.

use std::io::{self, Read, Write};

use hostcache::{BlobCache, BlobWriter, LoadError};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::support::disk::Disk;
use crate::support::setups::{Kind, Setup, Stage};
use crate::support::{files_below, shards::disk_used};
use crate::{apart, setup_of};

fn open(setup: &Setup) -> BlobCache {
    BlobCache::builder("artifacts").directory(&setup.directory()).build().unwrap()
}

fn fill(len: u64) -> impl Fn(&mut BlobWriter) -> io::Result<()> {
    move |out| io::copy(&mut io::repeat(7).take(len), out).map(drop)
}

#[test]
fn after_a_power_cut_a_blob_is_whole_or_absent() {
    type IsLost = fn(&str) -> bool;
    let losses: [(IsLost, bool); 3] = [
        (|_| false, true),
        (|path| path.contains("large-"), false),
        (|path| path.contains("shard-") || path.contains("pending"), false),
    ];
    for (is_lost, survives) in losses {
        let stage = Stage::new(Kind::Directory);
        let disk = Disk::new(&stage.root);
        drop(open(&stage));
        disk.write_back();
        let path = open(&stage).get_or_load("key", fill(100_000)).unwrap().path().to_owned();
        let name = path.file_name().unwrap().to_str().unwrap();
        assert!(disk.flushes().iter().any(|flushed| flushed == name));
        disk.cut_power(|path| is_lost(path.to_str().unwrap()));
        // This stands for the new boot's identity.
        let checked = crate::support::shards::files_named(&stage.root, "checked-");
        checked.iter().for_each(|file| std::fs::remove_file(file).unwrap());

        let blob = open(&stage).get("key").unwrap();
        assert_eq!((blob.is_some(), path.exists()), (survives, survives));
        blob.iter().for_each(|blob| blob.verify().unwrap());
    }
}

fn fails_and_leaves_nothing(setup: &Setup, cause: &str) {
    let blobs = open(setup);
    blobs.get_or_load("warm", fill(10)).unwrap();
    let before = disk_used(&setup.root);
    let Err(LoadError::Loader(error)) = blobs.get_or_load("key", fill(3 << 20)) else { panic!() };
    assert!(error.to_string().contains(cause), "{error}");
    assert!(disk_used(&setup.root) <= before + (16 << 10), "{:?}", files_below(&setup.root));
    assert!(blobs.get("key").unwrap().is_none());
    blobs.get_or_load("key", |out| out.write_all(b"small")).unwrap();
    assert_eq!(blobs.get("key").unwrap().unwrap().len(), 5);
}

#[test]
fn a_limit_on_a_files_size_is_an_error_for_the_loader() {
    apart(&Stage::new(Kind::Directory), |parent| {
        let limit = Rlimit { current: Some(1 << 20), ..getrlimit(Resource::Fsize) };
        setrlimit(Resource::Fsize, limit).unwrap();
        fails_and_leaves_nothing(&setup_of(parent), "limit on a file's size");
    });
}

#[test]
#[ignore = "needs root"]
fn a_full_disk_evicts_for_a_load_and_is_an_error_when_that_does_not_help() {
    apart(&Stage::new(Kind::Directory), |parent| {
        let setup = setup_of(parent);
        crate::resources::full_disk::mount_small_disk(&setup);
        fails_and_leaves_nothing(&setup, "No space left");
        let blobs = open(&setup);
        for key in (0..10).map(|key| key.to_string()) {
            blobs.get_or_load(&key, fill(500_000)).unwrap();
            blobs.get(&key).unwrap().unwrap().verify().unwrap();
        }
    });
}
