//! `set_many` and `remove_many`, and a batch loader that controls its entries.

use hostcache::{Cache, Error, ErrorKind, Lookup, Options, TestClock};

use super::{read, set};
use crate::support::seconds;
use crate::support::setups::{Setup, per_setup};

per_setup!(shared: a_batch_of_writes_reaches_another_handle);
per_setup!(all:
    a_batch_defeats_loads_and_its_last_value_wins,
    a_batch_with_a_bad_key_writes_nothing,
    a_batch_loader_gives_each_entry_its_lifetime_and_tags,
);

fn a_batch_of_writes_reaches_another_handle(setup: &Setup) {
    let keys: Vec<_> = (0..300).map(|number| number.to_string()).collect();
    let (writer, reader) = (setup.open().with(Options::new().tag("tag")), setup.open());
    let all_are = |value: Option<&str>| {
        reader.get_many(&keys).unwrap().iter().all(|found| found.as_deref() == value)
    };
    for value in ["first", "second"] {
        writer.set_many(keys.iter().map(|key| (key, value.to_owned()))).unwrap();
        setup.expect_visible(value, || all_are(Some(value)));
    }
    writer.remove_many(&keys[1..]).unwrap();
    assert_eq!(read(&setup.open(), "0"), "second");
    writer.remove_by_tag("tag").unwrap();
    setup.expect_visible("the removals", || all_are(None));
    assert_eq!((writer.stats().sets, writer.stats().removals), (600, 299));
}

fn a_batch_defeats_loads_and_its_last_value_wins(setup: &Setup) {
    let cache = setup.open();
    let guards = ["set", "removed"].map(|key| match cache.begin_load(key).unwrap() {
        Lookup::Miss(guard) => guard,
        Lookup::Hit(value) => panic!("{key} has the value {value}"),
    });
    cache
        .set_many([("set", "first".into()), ("other", "".into()), ("set", "last".into())])
        .unwrap();
    cache.remove_many(&["other", "removed", "other"]).unwrap();
    guards.into_iter().for_each(|guard| drop(guard.commit("late".into()).unwrap()));
    assert_eq!(["set", "removed", "other"].map(|key| read(&cache, key)), ["last", "miss", "miss"]);
}

fn a_batch_with_a_bad_key_writes_nothing(setup: &Setup) {
    let (cache, long) = (setup.open(), "k".repeat(1 << 20));
    set(&cache, "key", "old");
    let refusals = [
        cache.set_many([("key", "new".into()), (&long, "new".into())]),
        cache.remove_many(&["key", &long]),
        cache.set_many(std::iter::repeat(("key", "endless".into()))),
    ];
    assert_eq!(refusals.map(|it| it.unwrap_err().kind()), [ErrorKind::InvalidInput; 3]);
    assert_eq!(read(&cache, "key"), "old");
}

fn a_batch_loader_gives_each_entry_its_lifetime_and_tags(setup: &Setup) {
    let (clock, keys) = (TestClock::new(), ["brief", "tagged", "plain"]);
    let cache = setup.builder_at(&clock).build().unwrap();
    let loaded = cache.get_or_load_many_with(&keys, |missing| {
        let mut found = Vec::new();
        for (key, entry) in missing {
            match key {
                "brief" => _ = entry.fresh_for(seconds(5)),
                "tagged" => _ = entry.tag("tag"),
                _ => {}
            }
            found.push((key, key.to_owned()));
        }
        Ok::<_, Error>(found)
    });
    assert_eq!(loaded.unwrap(), keys.map(|key| Some(key.to_owned())));
    clock.advance(seconds(5));
    cache.remove_by_tag("tag").unwrap();
    assert_eq!(keys.map(|key| read(&cache, key)), ["miss", "miss", "plain"]);
}

#[test]
fn a_value_that_the_store_refuses_leaves_no_old_value_in_its_batch() {
    let sandbox = crate::support::Sandbox::new();
    let builder = Cache::builder("small").directory(&sandbox.directory());
    let cache = builder.max_disk_bytes(64 << 10).build().unwrap();
    cache.set_many(["a", "b", "c"].map(|key| (key, "old".to_owned()))).unwrap();
    let batch = [("a", "new".into()), ("b", "x".repeat(1 << 17)), ("c", "new".into())];
    assert_eq!(cache.set_many(batch).unwrap_err().kind(), ErrorKind::InvalidInput);
    assert!(["a", "b", "c"].iter().all(|key| read(&cache, key) != "old"));
}
