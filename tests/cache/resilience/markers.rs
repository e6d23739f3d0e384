//! What tags and `clear` cost, and what they leave in the store.

use std::time::Duration;

use hostcache::Store;

use super::parts::Rig;
use super::*;
use crate::support::setups::{Kind, Stage};
use crate::support::{files_below, seconds};

#[test]
fn the_cost_does_not_depend_on_the_number_of_entries() {
    let costs = [1, 500].map(|count| {
        let rig = Rig::new();
        let cache = tagged(&rig.flaky().build().unwrap(), &["x"]);
        cache.get_or_load_many(&numbered(count), echo).unwrap();
        rig.store.switch.take_calls();
        cache.remove_by_tag("x").unwrap();
        let by_tag = rig.store.switch.take_calls();
        cache.clear().unwrap();
        (by_tag, rig.store.switch.take_calls())
    });
    assert_eq!(costs, [(4, 1); 2]);
}

#[test]
fn a_lost_or_damaged_marker_revives_nothing() {
    for is_damaged in [false, true] {
        let rig = Rig::new();
        let cache = rig.flaky().build().unwrap();
        set(&cache, "cleared", "old");
        cache.clear().unwrap();
        tagged(&cache, &["x"]).get_or_load("untagged", || ok("old")).unwrap();
        cache.remove_by_tag("x").unwrap();
        set(&tagged(&cache, &["x"]), "key", "new");
        let mut markers = rig.store.names();
        markers.retain(|name| !name.contains(":entry:"));
        assert_eq!(markers.len(), 3, "{markers:?}");
        for marker in markers {
            match is_damaged {
                true => rig.store.set(&marker, b"?", hostcache::Expiry::never()).unwrap(),
                false => rig.store.remove(&marker).unwrap(),
            }
            assert_eq!([rig.stored("cleared"), rig.stored("untagged")], ["miss", "miss"]);
            set(&tagged(&cache, &["x"]), "key", "newer");
            let seen = ["cleared", "untagged", "key"].map(|key| rig.stored(key));
            assert_eq!(seen, ["miss", "miss", "newer"], "{marker}");
        }
    }
}

#[test]
fn a_load_is_discarded_although_its_removal_has_left_the_log() {
    let rig = Rig::new();
    let cache = tagged(&rig.flaky().build().unwrap(), &["x"]);
    let loader = || {
        cache.remove_by_tag("x").unwrap();
        numbered(300).iter().for_each(|tag| cache.remove_by_tag(tag).unwrap());
        ok("late")
    };
    cache.get_or_load("key", loader).unwrap();
    assert_eq!(read(&cache, "key"), "miss");
}

#[test]
fn markers_end_after_their_entries_and_never_before() {
    let rig = Rig::new();
    let cache = rig.flaky().ttl(seconds(10)).build().unwrap();
    for name in numbered(100) {
        tagged(&cache, &[&name]).get_or_load(&name, || ok("value")).unwrap();
    }
    set(&cache.with(Options::new().ttl(Duration::MAX).tag("00000")), "lasting", "value");
    set(&tagged(&cache, &["00000"]), "brief", "value");
    rig.clock.advance(seconds(1000));
    assert_eq!(rig.stored("lasting"), "value");
    // The lasting entry, its marker, the epoch and the log.
    assert_eq!(rig.store.names().len(), 4, "{:?}", rig.store.names());
}

#[test]
fn removing_ever_new_tags_adds_no_files_or_bytes() {
    let stage = Stage::new(Kind::Directory);
    let cache = stage.open();
    cache.get_or_load("key", || ok("value")).unwrap();
    let sizes = ["first", "second"].map(|round| {
        for tag in numbered(300) {
            cache.remove_by_tag(&format!("{round} {tag}")).unwrap();
        }
        let files = files_below(&stage.root);
        (files.len(), files.iter().map(|file| file.metadata().unwrap().len()).sum::<u64>())
    });
    assert_eq!(sizes[0], sizes[1]);
}

#[test]
fn with_nothing_to_announce_it_a_removal_shows_when_the_copy_is_due() {
    let rig = Rig::new();
    let [remover, reader] = [(); 2].map(|()| rig.sound().memory_ttl(seconds(5)).build().unwrap());
    set(&tagged(&reader, &["x"]), "x", "old");
    set(&reader, "plain", "old");
    remover.remove_by_tag("x").unwrap();
    assert_eq!(read(&reader, "x"), "old");
    rig.clock.advance(seconds(5));
    assert_eq!([read(&reader, "x"), read(&reader, "plain")], ["miss", "old"]);
    remover.clear().unwrap();
    rig.clock.advance(seconds(5));
    assert_eq!(read(&reader, "plain"), "miss");
}
