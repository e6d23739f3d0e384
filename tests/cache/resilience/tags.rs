//! What `remove_by_tag` and `clear` reach. The clock stands still, so no time can order them.

use std::sync::mpsc;

use hostcache::{Entry, ErrorKind, LoadError, TestClock};

use super::*;
use crate::support::contract::hostile_names;
use crate::support::setups::{Setup, per_setup};
use crate::support::{Child, PATIENCE, Parent, files_below, seconds};

per_setup!(all:
    the_fallback_ends,
    a_load_in_flight_is_discarded,
    a_refresh_in_flight_is_discarded,
    no_name_is_reserved,
    tags_past_their_limits_are_refused,
);
per_setup!(shared:
    another_handle_loses_the_tagged_entry_and_keeps_the_rest,
    another_handles_removal_discards_a_load_in_flight,
    a_process_that_starts_later_misses,
);

per_setup!(all:
    only_entries_with_the_tag_go_and_later_ones_stay,
    a_rewritten_key_is_free_of_its_former_tags,
    a_load_outlives_the_removal_of_another_tag,
);

type Invalidation = fn(&Cache<String>);
const INVALIDATIONS: [Invalidation; 2] =
    [|cache| cache.remove_by_tag("x").unwrap(), |cache| cache.clear().unwrap()];

fn open(setup: &Setup, clock: &TestClock) -> Cache<String> {
    setup.builder_at(clock).ttl(seconds(10)).stale_if_error(seconds(100)).build().unwrap()
}

fn only_entries_with_the_tag_go_and_later_ones_stay(setup: &Setup) {
    let cache = open(setup, &TestClock::new());
    set(&tagged(&cache, &["x", "y"]), "a", "1");
    set(&tagged(&cache, &["y", "z"]), "b", "2");
    set(&cache, "c", "3");
    cache.remove_by_tag("x").unwrap();
    assert_eq!(["a", "b", "c"].map(|key| read(&cache, key)), ["miss", "2", "3"]);
    set(&tagged(&cache, &["x"]), "d", "4");
    assert_eq!(["a", "d"].map(|key| read(&cache, key)), ["miss", "4"]);
    cache.remove_by_tag("z").unwrap();
    assert_eq!(["b", "d"].map(|key| read(&cache, key)), ["miss", "4"]);
    cache.clear().unwrap();
    set(&cache, "e", "5");
    assert_eq!(["c", "d", "e"].map(|key| read(&cache, key)), ["miss", "miss", "5"]);
}

fn a_rewritten_key_is_free_of_its_former_tags(setup: &Setup) {
    let cache = open(setup, &TestClock::new());
    set(&tagged(&cache, &["x"]), "key", "old");
    set(&tagged(&cache, &["y"]), "key", "new");
    cache.remove_by_tag("x").unwrap();
    assert_eq!(read(&cache, "key"), "new");
}

fn the_fallback_ends(setup: &Setup) {
    let clock = TestClock::new();
    let cache = open(setup, &clock);
    for invalidate in INVALIDATIONS {
        set(&tagged(&cache, &["x"]), "key", "old");
        clock.advance(seconds(11));
        assert!(cache.get_stale("key").unwrap().unwrap().is_stale());
        invalidate(&cache);
        assert_eq!(cache.get_stale("key").unwrap(), None);
        assert!(matches!(cache.get_or_load("key", fail), Err(LoadError::Loader(_))));
    }
}

/// Loads `key` as `late`, with `interlude` run before the loader names its tag.
fn load_around(cache: &Cache<String>, key: &str, interlude: impl FnOnce()) {
    let loaded = cache.get_or_load_with(key, |entry| {
        interlude();
        entry.tag("x");
        ok("late")
    });
    assert_eq!(loaded.unwrap(), "late");
}

fn a_load_in_flight_is_discarded(setup: &Setup) {
    let cache = open(setup, &TestClock::new());
    for invalidate in INVALIDATIONS {
        load_around(&cache, "tagged late", || invalidate(&cache));
        assert_eq!(cache.get_stale("tagged late").unwrap(), None);
        load_around(&tagged(&cache, &["x"]), "tagged early", || {
            invalidate(&cache);
            set(&tagged(&cache, &["x"]), "makes the marker again", "value");
        });
        assert_eq!(cache.get_stale("tagged early").unwrap(), None);
    }
    assert_eq!(cache.stats().discarded_loads, 4);
}

fn a_refresh_in_flight_is_discarded(setup: &Setup) {
    let clock = TestClock::new();
    let cache = open(setup, &clock).with(Options::new().refresh_ahead(seconds(5)));
    for (invalidate, left) in INVALIDATIONS.into_iter().zip(["old", "miss"]) {
        set(&cache, "key", "old");
        clock.advance(seconds(6));
        let ((begin, begun), (end, ended)) = (mpsc::channel(), mpsc::channel());
        let refresh = move |entry: &mut Entry<String>| {
            begin.send(()).unwrap();
            ended.recv_timeout(PATIENCE).unwrap();
            entry.tag("x");
            ok("late")
        };
        assert_eq!(cache.fetch_detached("key", refresh).unwrap().into_value(), "old");
        begun.recv_timeout(PATIENCE).unwrap();
        invalidate(&cache);
        end.send(()).unwrap();
        assert!(cache.wait_for_background(PATIENCE));
        assert_eq!(read(&cache, "key"), left);
    }
}

fn a_load_outlives_the_removal_of_another_tag(setup: &Setup) {
    let cache = open(setup, &TestClock::new());
    load_around(&cache, "key", || cache.remove_by_tag("y").unwrap());
    assert_eq!(read(&cache, "key"), "late");
}

fn no_name_is_reserved(setup: &Setup) {
    let cache = open(setup, &TestClock::new());
    let mut names = hostile_names();
    names.retain(|name| name.len() <= 256);
    names.extend(["!", "**", "__fc:t:*", "__fc:t:!", "epoch", "removals", "tag:*"].map(Into::into));
    set(&cache, "bystander", "kept");
    for name in &names {
        set(&tagged(&cache, &[name]), "key", "value");
        set(&cache, name, "namesake");
        cache.remove(&format!("__fc:t:{name}")).unwrap();
        assert_eq!(read(&cache, "key"), "value", "{name:?}");
        cache.remove_by_tag(name).unwrap();
        assert_eq!(read(&cache, "key"), "miss", "{name:?}");
        assert_eq!(read(&cache, "bystander"), "kept", "{name:?}");
    }
}

fn tags_past_their_limits_are_refused(setup: &Setup) {
    let (cache, long, many) = (setup.open(), "t".repeat(257), numbered(65));
    let many: Vec<_> = many.iter().map(String::as_str).collect();
    for refused in [
        cache.remove_by_tag(&long),
        tagged(&cache, &[&long]).set("key", "value".into()),
        tagged(&cache, &many).set("key", "value".into()),
    ] {
        assert_eq!(refused.unwrap_err().kind(), ErrorKind::InvalidInput);
    }
    assert_eq!((read(&cache, "key"), cache.stats().queued_invalidations), ("miss".into(), 0));
}

fn another_handle_loses_the_tagged_entry_and_keeps_the_rest(setup: &Setup) {
    let (writer, reader) = (setup.open(), setup.open());
    for tag in ["x", "*", "!", ""] {
        set(&tagged(&writer, &[tag]), "gone", "value");
        set(&tagged(&writer, &["y"]), "kept", "value");
        setup.expect_visible("the write", || read(&reader, "gone") == "value");
        writer.remove_by_tag(tag).unwrap();
        setup.expect_visible("the removal", || read(&reader, "gone") == "miss");
        assert_eq!(read(&reader, "kept"), "value");
    }
}

fn another_handles_removal_discards_a_load_in_flight(setup: &Setup) {
    let clock = TestClock::new();
    let (loader, remover) = (open(setup, &clock), open(setup, &clock));
    for invalidate in INVALIDATIONS {
        load_around(&loader, "key", || invalidate(&remover));
        assert_eq!([read(&loader, "key"), read(&remover, "key")], ["miss", "miss"]);
    }
}

fn a_process_that_starts_later_misses(setup: &Setup) {
    fn act(parent: &Parent) {
        let cache = parent.argument(0).parse::<Setup>().unwrap().open();
        match parent.argument(1) {
            "store" => ["x", "y"].iter().for_each(|tag| set(&tagged(&cache, &[tag]), tag, "hit")),
            "untag" => cache.remove_by_tag("x").unwrap(),
            "clear" => cache.clear().unwrap(),
            _ => {}
        }
        parent.say(format!("{} {}", read(&cache, "x"), read(&cache, "y")));
    }
    let run = |step| {
        let child = Child::spawn(&[&setup.to_string(), step], act);
        let seen = child.hear();
        child.finish();
        seen
    };
    for (step, expected) in [("store", "hit hit"), ("untag", "miss hit"), ("clear", "miss miss")] {
        run(step);
        let is_message = |path: &std::path::PathBuf| path.extension().is_some_and(|it| it == "msg");
        for message in files_below(&setup.root).into_iter().filter(is_message) {
            std::fs::remove_file(message).unwrap();
        }
        assert_eq!(run("read"), expected, "after {step}");
    }
}
