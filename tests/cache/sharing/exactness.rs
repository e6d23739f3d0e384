//! A write costs only what it names, however many others there are.

use hostcache::Options;

use super::*;
use crate::support::scaled;
use crate::support::setups::{Kind, Setup, Stage, per_setup};

mod unrelated_writes_cost_no_hit {
    super::per_setup!(@each unrelated_writes_cost_no_hit:
        directory = Directory,
        own_store = OwnStore,
        memory_with_directory = MemoryWithDirectory,
        #[ignore = "needs a server"]
        server_with_directory = ServerWithDirectory,
        #[ignore = "needs a server"]
        server = Server,
    );
}

fn numbers(count: usize) -> impl Iterator<Item = String> {
    (0..count).map(|number| number.to_string())
}

fn unrelated_writes_cost_no_hit(setup: &Setup) {
    let count = scaled(2000, 50_000);
    let (reader, writer) = (setup.builder().capacity(100_000).build().unwrap(), setup.open());
    numbers(count).for_each(|key| set(&reader.with(Options::new().tag(&key[..1])), &key, &key));
    for key in numbers(count) {
        writer.remove(&format!("other {key}")).unwrap();
        if key.ends_with('0') {
            writer.remove_by_tag(&format!("other {key}")).unwrap();
        }
        assert_eq!(read(&reader, &key), key);
    }
    assert_eq!(reader.stats().l1_hits, count as u64);

    writer.remove_by_tag("1").unwrap();
    writer.remove("20").unwrap();
    setup.expect_visible("the removals", || read(&reader, "20") == "miss");
    assert_eq!(["10", "21"].map(|key| reader.peek(key)), [None, Some("21".into())]);
}

#[test]
fn a_cache_with_no_store_keeps_all_that_it_has_room_for() {
    let stage = Stage::new(Kind::MemoryWithDirectory);
    let cache = stage.builder().capacity(100_000).build().unwrap();
    numbers(50_000).for_each(|key| set(&cache, &key, &key));
    assert!(numbers(50_000).all(|key| read(&cache, &key) == key));
}

#[test]
fn a_handle_that_falls_a_whole_log_behind_asks_the_store_again() {
    let stage = Stage::new(Kind::Directory);
    let (reader, writer) = (stage.open(), stage.open());
    ["changed", "kept"].into_iter().for_each(|key| set(&reader, key, "v1"));
    set(&writer, "changed", "v2");
    numbers(16_000).for_each(|key| writer.remove(&key).unwrap());
    assert_eq!([read(&reader, "changed"), read(&reader, "kept")], ["v2", "v1"]);
    assert_eq!((reader.stats().gaps, reader.stats().l2_hits), (1, 2));
}
