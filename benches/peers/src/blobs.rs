//! `BlobCache` beside cacache's synchronous API and a plain file.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use cacache::{Algorithm, Integrity, SyncReader, SyncWriter};
use hostcache::{BlobCache, BlobWriter};
use rand::RngExt;

use crate::support::*;

/// The size of each write and read, as a download or an unpacker might make them.
const CHUNK: usize = 64 << 10;
const KEY: &str = "artifact";

pub fn blobs() {
    compare("1 MB", 1_000_000, 101);
    compare("100 MB", 100_000_000, 11);
    compare("1 GB", 1_000_000_000, 5);
}

fn compare(size: &str, len: usize, rounds: usize) {
    let mut bytes = vec![0; len];
    seeded(1).fill(&mut bytes[..]);
    let write = |out: &mut dyn Write| bytes.chunks(CHUNK).try_for_each(|it| out.write_all(it));

    let (scratch, peers) = (Scratch::new(), tempfile::tempdir().unwrap());
    let builder = BlobCache::builder("bench").directory(&scratch.directory);
    let ours = builder.max_disk_bytes(20 << 30).ttl(HOUR).build().unwrap();
    let [sha256, xxh3] = [Algorithm::Sha256, Algorithm::Xxh3]
        .map(|algorithm| Cacache { folder: peers.path().join(algorithm.to_string()), algorithm });
    let plain = peers.path().join("plain");

    // Each round begins with the last one's file deleted, and with nothing left to flush.
    let store = |delete: &dyn Fn(), store: &dyn Fn()| {
        delete();
        assert!(std::process::Command::new("sync").status().unwrap().success());
        millis(store)
    };
    let store_plain = || {
        let mut file = File::create_new(&plain).unwrap();
        write(&mut file).and_then(|()| file.sync_all()).unwrap();
    };
    let store_ours = || drop(ours.get_or_load(KEY, |out: &mut BlobWriter| write(out)).unwrap());
    race(
        &format!("Store and flush {size}"),
        "ms",
        rounds,
        &mut [
            ("BlobCache", &mut || store(&|| ours.remove(KEY).unwrap(), &store_ours)),
            ("cacache, SHA-256", &mut || store(&|| sha256.delete(), &|| sha256.store(write))),
            ("cacache, XXH3", &mut || store(&|| xxh3.delete(), &|| xxh3.store(write))),
            ("plain file", &mut || store(&|| drop(fs::remove_file(&plain)), &store_plain)),
        ],
    );

    let blob = || ours.get(KEY).unwrap().unwrap();
    race(
        &format!("Look up, read and verify {size}"),
        "ms",
        rounds,
        &mut [
            ("BlobCache", &mut || millis(|| read(&mut blob(), len))),
            ("cacache, SHA-256", &mut || millis(|| sha256.read(len))),
            ("cacache, XXH3", &mut || millis(|| xxh3.read(len))),
            ("plain file, not verified", &mut || {
                millis(|| read(&mut File::open(&plain).unwrap(), len))
            }),
        ],
    );

    let open = |path: &Path| File::open(path).unwrap();
    race(
        &format!("Look up {size}, and open its path"),
        "us",
        21,
        &mut [
            ("BlobCache", &mut || micros_each(200, |_| open(blob().path()))),
            ("cacache", &mut || micros_each(200, |_| open(&sha256.path()))),
            ("plain file", &mut || micros_each(200, |_| open(&plain))),
        ],
    );
}

fn millis(work: impl Fn()) -> f64 {
    micros_each(1, |_| work()) / 1000.0
}

fn read(reader: &mut impl Read, len: usize) {
    let (mut buffer, mut total) = ([0; CHUNK], 0);
    while let count @ 1.. = reader.read(&mut buffer).unwrap() {
        total += count;
    }
    assert_eq!(total, len);
}

struct Cacache {
    folder: PathBuf,
    algorithm: Algorithm,
}

impl Cacache {
    /// cacache flushes nothing, so this flushes the content for it, though not its index.
    fn store(&self, write: impl Fn(&mut dyn Write) -> io::Result<()>) {
        let mut writer = SyncWriter::create_with_algo(self.algorithm, &self.folder, KEY).unwrap();
        write(&mut writer).unwrap();
        let content = self.content_path(&writer.commit().unwrap());
        File::options().write(true).open(content).unwrap().sync_all().unwrap();
    }

    /// With the key's index file, which each store would lengthen and each lookup reads whole.
    fn delete(&self) {
        if self.folder.exists() {
            cacache::RemoveOpts::new().remove_fully(true).remove_sync(&self.folder, KEY).unwrap();
        }
    }

    fn read(&self, len: usize) {
        let mut reader = SyncReader::open(&self.folder, KEY).unwrap();
        read(&mut reader, len);
        reader.check().unwrap();
    }

    fn path(&self) -> PathBuf {
        self.content_path(&cacache::metadata_sync(&self.folder, KEY).unwrap().unwrap().integrity)
    }

    /// cacache has no call for this, so it follows the layout on disk.
    fn content_path(&self, integrity: &Integrity) -> PathBuf {
        let (algorithm, hex) = integrity.to_hex();
        let (first, second, rest) = (&hex[..2], &hex[2..4], &hex[4..]);
        self.folder.join(format!("content-v2/{algorithm}/{first}/{second}/{rest}"))
    }
}
