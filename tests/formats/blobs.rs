//! Opens a saved cache of blobs. `HOSTCACHE_NEW_FIXTURE` names a folder to write a new one to.

use std::io::{Read, Write};
use std::path::Path;

use hostcache::{BlobCache, BlobWriter};

use crate::contents::{clock, large};
use crate::released::{copy_of, copy_tree, fixture};
use crate::support::Sandbox;

fn open(sandbox: &Sandbox) -> BlobCache {
    BlobCache::builder("artifacts").directory(&sandbox.directory()).clock(&clock()).build().unwrap()
}

fn check(saved: &Path) {
    let sandbox = copy_of(saved);
    let (blobs, mut bytes) = (open(&sandbox), Vec::new());
    blobs.get("tagged").unwrap().unwrap().read_to_end(&mut bytes).unwrap();
    assert!(bytes == large() && blobs.get("empty").unwrap().unwrap().is_empty());
    blobs.remove_by_tag("tag").unwrap();
    assert!(blobs.get("tagged").unwrap().is_none() && blobs.get("too large").unwrap().is_none());
    assert_eq!((blobs.stats().store_errors, blobs.stats().codec_errors), (0, 0));
}

#[test]
fn saved_blobs_open_whole() {
    check(&fixture("blobs-1").join("directory"));
}

#[test]
fn a_copy_of_blobs_written_now_opens_whole() {
    let sandbox = Sandbox::new();
    let limited = BlobCache::builder("artifacts").directory(&sandbox.directory()).clock(&clock());
    let blobs = limited.max_disk_bytes(1 << 20).build().unwrap();
    blobs.get_or_load("too large", |out| out.write_all(&large().repeat(60))).unwrap();
    let tagged = |out: &mut BlobWriter| {
        out.entry().tag("tag");
        out.write_all(&large())
    };
    blobs.get_or_load("tagged", tagged).unwrap();
    blobs.set("empty", std::io::empty()).unwrap();
    drop(blobs);
    check(Path::new(&sandbox.root));
    if let Some(folder) = std::env::var_os("HOSTCACHE_NEW_FIXTURE") {
        copy_tree(Path::new(&sandbox.root), &Path::new(&folder).join("directory"));
    }
}
