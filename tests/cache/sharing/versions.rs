//! Two builds that give a cache different value versions, as during a rolling deploy.

use hostcache::{Cache, Error, Options, Result};

use super::{read, set};
use crate::support::seconds;
use crate::support::setups::{Setup, per_setup};

per_setup!(shared:
    a_value_of_another_version_is_a_plain_miss,
    invalidations_reach_every_version,
    expiry_by_another_version_keeps_the_previous_value,
);

fn open(setup: &Setup, version: u32) -> Cache<String> {
    setup.builder().value_version(version).build().unwrap().with(Options::new().tag("tag"))
}

fn a_value_of_another_version_is_a_plain_miss(setup: &Setup) {
    for (written, wanted) in [(0, 1), (1, 0), (1, u32::MAX)] {
        set(&open(setup, written), "key", "old shape");
        let cache = open(setup, wanted);
        assert_eq!(cache.get_stale("key").unwrap(), None);
        let loaded = cache.get_or_load_with("key", |entry| {
            assert_eq!(entry.previous(), None);
            Ok::<_, Error>("new shape".to_owned())
        });
        assert_eq!(loaded.unwrap(), "new shape");
        assert_eq!(read(&open(setup, wanted), "key"), "new shape");
        assert_eq!((cache.stats().store_errors, cache.stats().codec_errors), (0, 0));
    }
}

fn invalidations_reach_every_version(setup: &Setup) {
    type Write = fn(&Cache<String>) -> Result<()>;
    let writes: [Write; 5] = [
        |cache| cache.set("key", "old shape".to_owned()),
        |cache| cache.remove("key"),
        |cache| cache.expire("key"),
        |cache| cache.remove_by_tag("tag"),
        Cache::clear,
    ];
    let (old, new) = (open(setup, 0), open(setup, 2));
    for write in writes {
        set(&new, "key", "new shape");
        assert_eq!(read(&new, "key"), "new shape");
        write(&old).unwrap();
        setup.expect_visible("the old build's write", || read(&new, "key") == "miss");
    }
}

fn expiry_by_another_version_keeps_the_previous_value(setup: &Setup) {
    let fallback = |version| open(setup, version).get_stale("key").unwrap().is_some();
    set(&open(setup, 2).with(Options::new().stale_if_error(seconds(60))), "key", "new shape");
    open(setup, 0).expire("key").unwrap();
    assert_eq!((fallback(0), fallback(2)), (false, true));
}
