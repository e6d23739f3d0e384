//! Values of any size, as files.

mod holding;
mod lifetimes;
mod limits;
mod loaders;
mod reading;
mod writing;

use std::io::{self, Read, Write};
use std::path::PathBuf;

use hostcache::{Blob, BlobCache, BlobCacheBuilder, BlobWriter};

use crate::support::{files_below, private_directory};

const MIB: usize = 1 << 20;

fn builder(root: &str) -> BlobCacheBuilder {
    BlobCache::builder("artifacts").directory(&private_directory(root))
}

fn open(root: &str) -> BlobCache {
    builder(root).build().unwrap()
}

/// No two mebibytes of it are alike.
fn pattern(len: usize) -> Vec<u8> {
    let mut bytes = Vec::from_iter(0..251).repeat(len / 251 + 1);
    bytes.truncate(len);
    bytes
}

#[track_caller]
fn contents(mut blob: Blob) -> Vec<u8> {
    let mut bytes = Vec::new();
    blob.read_to_end(&mut bytes).unwrap();
    bytes
}

/// The blob of `key` as text, or `miss`.
#[track_caller]
fn read(blobs: &BlobCache, key: &str) -> String {
    blobs.get(key).unwrap().map_or("miss".into(), |blob| String::from_utf8(contents(blob)).unwrap())
}

#[track_caller]
fn load(blobs: &BlobCache, key: &str, bytes: impl AsRef<[u8]>) -> Blob {
    blobs.get_or_load(key, |out| out.write_all(bytes.as_ref())).unwrap()
}

fn never(_: &mut BlobWriter) -> io::Result<()> {
    panic!("this loader must not run")
}

/// The files of blobs, whether they are stored, held or being loaded.
fn blob_files(root: &str) -> Vec<PathBuf> {
    let mut files = files_below(root);
    files.retain(|file| file.parent().unwrap().to_str().unwrap().contains("large-"));
    files
}

fn blob_bytes(root: &str) -> u64 {
    blob_files(root).into_iter().flat_map(std::fs::metadata).map(|file| file.len()).sum()
}
