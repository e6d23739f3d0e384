//! `RespStore`, and a cache on it, against a real server.
//!
//! Each test starts its own, unless `RUVIO_TEST_ADDR` names one to use.

mod batches;
mod cache;
mod entries;
mod fills;
mod options;
mod races;
mod recorder;
mod side_keys;
mod site;
mod wire;

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use hostcache::{Expiry, RespStore, Store};

mod contract {
    use super::site::Site;
    use crate::support::contract::{Fixture, Time, built_in_store_contract};
    use crate::support::millis;

    fn fixture() -> Fixture {
        let site = Site::new();
        // The contract's longest keys pass the default limit once they have their prefix.
        let store = site.builder().max_key_bytes(2048).build().unwrap();
        Fixture::new(store, Time::Real(millis(200))).keeping(site)
    }

    built_in_store_contract!(
        #[ignore = "needs a server"]
        fixture()
    );
}

const HOUR: Duration = Duration::from_secs(3600);
const HOUR_MS: i64 = 3_600_000;

fn now_ms() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_millis() as i64
}

fn time_at(unix_ms: i64) -> SystemTime {
    UNIX_EPOCH + Duration::from_millis(unix_ms as u64)
}

/// The value of `key`, or `miss`.
#[track_caller]
fn read(store: &RespStore, key: &str) -> String {
    store.get(key).unwrap().map_or("miss".into(), |value| String::from_utf8(value).unwrap())
}

#[track_caller]
fn fill<T: Into<Vec<u8>>>(store: &RespStore, key: &str, create: impl FnOnce() -> T) -> String {
    let value = store.get_or_create(key, Expiry::never(), || Ok::<_, ()>(create().into()));
    String::from_utf8(value.unwrap()).unwrap()
}

fn never() -> &'static str {
    panic!("this value must not be built")
}
