//! A fork holds the blobs that its parent held.

use hostcache::BlobCache;

use super::forked::fork;
use crate::support::setups::{Kind, Stage};
use crate::{apart, setup_of};

#[test]
fn a_blob_stays_until_both_processes_have_dropped_it() {
    apart(&Stage::new(Kind::Directory), |parent| {
        let blobs = BlobCache::builder("artifacts").directory(&setup_of(parent).directory());
        let blobs = blobs.build().unwrap();
        blobs.set("key", &b"v1"[..]).unwrap();
        let mut blob = blobs.get("key").unwrap();
        let path = blob.as_ref().unwrap().path().to_owned();
        let child = fork(|link| {
            link.meet();
            assert_eq!(std::fs::read(blob.take().unwrap().path()).unwrap(), b"v1");
        });
        drop(blob);
        blobs.clear().unwrap();
        child.link.meet();
        child.finish();
        assert!(!path.exists());
    });
}
