//! The largest batch that a cache takes.

use hostcache::{Cache, Client, Error};

use super::site::Site;
use crate::support::logged;
use crate::support::server::is_ruvio;

#[test]
#[ignore = "needs a server"]
fn the_largest_batch_is_loaded_and_shared_within_the_default_time_out() {
    let site = Site::new();
    let client = Client::connect(&site.url).unwrap();
    let open = || Cache::<usize>::builder(&site.instance).server(&client).build().unwrap();
    // The tests build Ruvio without optimisation, and it then takes minutes over the largest.
    let count = if is_ruvio() { 4096 } else { 65_536 };
    let keys: Vec<_> = (0..count).map(|number| number.to_string()).collect();
    let cache = open();
    logged();
    let parse = |missing: &[&str]| {
        Ok::<Vec<_>, Error>(
            missing.iter().map(|it| (it.to_string(), it.parse().unwrap())).collect(),
        )
    };
    cache.get_or_load_many(&keys, parse).unwrap();
    let stats = cache.stats();
    assert_eq!((stats.store_errors, stats.discarded_loads), (0, 0), "{:?}", logged());
    assert!(open().get_many(&keys).unwrap().into_iter().eq((0..keys.len()).map(Some)));
}
