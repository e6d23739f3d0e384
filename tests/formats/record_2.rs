//! Opens `tests/fixtures/record-2.json`, which maps names in a user's store to their bytes in hex.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::UNIX_EPOCH;

use hostcache::{Cache, Expiry, Store, TestClock};

use crate::support::{MemoryStore, seconds};

#[test]
fn a_saved_record_of_version_2_opens() {
    let (store, clock) = (MemoryStore::new(), TestClock::new());
    clock.set(UNIX_EPOCH + seconds(1_790_000_000));
    let saved: BTreeMap<String, String> =
        serde_json::from_str(include_str!("../fixtures/record-2.json")).unwrap();
    for (name, bytes) in &saved {
        store.set(name, &hex::decode(bytes).unwrap(), Expiry::never()).unwrap();
    }
    assert!(saved["hostcache:5:hosts:entry:key"].starts_with(&hex::encode("HCR\x02")));
    let cache = Cache::builder("hosts").store(store).clock(&clock).build().unwrap();
    assert_eq!(cache.get("key").unwrap(), Some(IpAddr::from([10, 0, 0, 1])));
}
