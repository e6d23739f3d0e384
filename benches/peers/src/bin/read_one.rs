//! Opens a cache, reads one key and exits.

use hostcache::{Access, Cache, Directory};

fn main() {
    let directory = Directory::open(std::env::args().nth(1).unwrap(), Access::Owner).unwrap();
    let cache = Cache::<u64>::builder("bench").directory(&directory).build().unwrap();
    assert_eq!(cache.get("product:42").unwrap(), Some(42));
}
