//! Showing and invalidating entries, in a directory and on a server.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader};
use std::time::{Duration, UNIX_EPOCH};

use hostcache::{Answer, Cache, Entry, Error, Options, RawBytes, TestClock};
use serde_json::json;

use crate::Program;
use crate::support::setups::{NAME, Setup};
use crate::support::{millis, seconds};

everywhere!(
    entries_are_listed_counted_and_shown,
    invalidations_reach_a_running_process,
    a_mistyped_cache_is_an_error_and_is_not_created,
    keys_and_values_cannot_control_the_terminal,
    raw_bytes_come_out_unchanged,
    looking_renews_nothing,
    watch_prints_each_write_and_ends_with_its_reader,
    a_closed_pipe_is_no_error,
);

fn entries_are_listed_counted_and_shown(setup: &Setup) {
    let (cache, program) = (
        setup.builder().ttl(Duration::MAX).stale_if_error(seconds(60)).build().unwrap(),
        Program::of(setup),
    );
    let tea = BTreeMap::from([("cents".to_owned(), 350)]);
    let load = |entry: &mut Entry<_>| {
        entry.tag("hot").tag("drinks").expires_at(UNIX_EPOCH + seconds(4_102_444_800));
        Ok::<_, Error>(tea.clone())
    };
    cache.get_or_load_with("tea", load).unwrap();
    for key in ["for ever", "old", "gone"] {
        cache.with(Options::new().tag(key)).set(key, BTreeMap::new()).unwrap();
    }
    cache.expire("old").unwrap();
    cache.remove_by_tag("gone").unwrap();

    assert_eq!(program.text(&["ls"]), "products\n");
    assert_eq!(program.json(&["ls"]), json!([NAME]));
    let listing = program.text(&["ls", NAME]);
    let mut rows: Vec<_> =
        listing.lines().map(|row| row.split_whitespace().collect::<Vec<_>>().join(" ")).collect();
    rows[1..].sort();
    assert_eq!(
        rows,
        [
            "BYTES EXPIRES KEY TAGS",
            "1 expired old old",
            r#"1 never "for ever" "for ever""#,
            "10 2100-01-01T00:00:00Z tea drinks,hot"
        ]
    );
    assert_eq!(program.json(&["ls", NAME]).as_array().unwrap().len(), 3);
    let stats = program.json(&["stats"]);
    let counted = ["cache", "entries", "fresh", "bytes"].map(|field| &stats[0][field]);
    assert_eq!(json!(counted), json!([NAME, 3, 2, 12]));
    assert_eq!(program.text(&["get", NAME, "tea"]), "{\n  \"cents\": 350\n}\n");
    let shown = program.json(&["get", NAME, "tea"]);
    assert_eq!(
        (&shown["value"], &shown["tags"]),
        (&json!({ "cents": 350 }), &json!(["drinks", "hot"]))
    );
    assert!(program.run(&["get", NAME, "old"]).stderr.contains("expired"));
    program.fails(&["get", NAME, "gone"], 1, "no entry");
}

fn invalidations_reach_a_running_process(setup: &Setup) {
    let (cache, program) =
        (setup.builder::<u8>().stale_if_error(seconds(60)).build().unwrap(), Program::of(setup));
    for key in ["a", "-b", "c", "d", "e"] {
        cache.with(Options::new().tag(format!("tag {key}"))).set(key, 1).unwrap();
    }
    let becomes =
        |key, answer| setup.expect_visible(key, || cache.get_stale(key).unwrap() == answer);
    program.text(&["remove", NAME, "--", "a", "-b", "absent"]);
    becomes("a", None);
    becomes("-b", None);
    assert_eq!(
        program.json(&["expire", NAME, "c"]),
        json!({ "action": "expire", "cache": NAME, "names": ["c"] })
    );
    becomes("c", Some(Answer::Stale(1)));
    program.text(&["remove-tag", NAME, "tag d"]);
    becomes("d", None);
    assert_eq!(cache.get("e").unwrap(), Some(1));
    program.text(&["clear", NAME]);
    becomes("e", None);
    assert_eq!(program.json(&["ls", NAME]), json!([]));
}

fn a_mistyped_cache_is_an_error_and_is_not_created(setup: &Setup) {
    let program = Program::of(setup);
    setup.open().set("key", "value".into()).unwrap();
    for command in [
        &["ls"][..],
        &["stats"],
        &["stats", "--watch"],
        &["gc"],
        &["drop"],
        &["why", "k"],
        &["set", "k", "1"],
        &["clear"],
        &["watch"],
        &["get", "k"],
        &["remove", "k"],
        &["expire", "k"],
        &["remove-tag", "t"],
    ] {
        program.fails(
            &[&command[..1], &["Products"], &command[1..]].concat(),
            3,
            "there is no cache \"Products\"",
        );
    }
    assert_eq!(program.json(&["ls"]), json!([NAME]));
}

fn keys_and_values_cannot_control_the_terminal(setup: &Setup) {
    let (name, hostile, program) =
        ("a*[b]\\", "\u{1b}[2J\u{9b}\u{202e}\n\u{7f}é", Program::of(setup));
    let cache = setup.wire(Cache::<String>::builder(name), None).build().unwrap();
    cache.with(Options::new().tag(hostile)).set(hostile, hostile.into()).unwrap();
    for command in [
        &["ls", name][..],
        &["--json", "ls", name],
        &["get", name, hostile],
        &["expire", name, hostile],
    ] {
        let text = program.text(command);
        assert!(
            text.contains('é') && text.chars().all(|it| matches!(it, ' '..='~' | '\n' | 'é')),
            "{text:?}"
        );
    }
    assert_eq!(program.json(&["ls", name])[0]["key"], hostile);
}

fn raw_bytes_come_out_unchanged(setup: &Setup) {
    let (bytes, program) = (vec![0xc1, 0, b'\n', 0xff], Program::of(setup));
    setup
        .wire(Cache::with_codec(NAME, RawBytes), None)
        .build()
        .unwrap()
        .set("key", bytes.clone())
        .unwrap();
    assert_eq!(program.command(&["get", NAME, "key", "--raw"]).output().unwrap().stdout, bytes);
    program.fails(&["get", NAME, "key"], 2, "--raw");
}

fn looking_renews_nothing(setup: &Setup) {
    // Written half a window ago, so that a read by a cache would renew it.
    let (clock, program) = (TestClock::new(), Program::of(setup));
    clock.set(clock.now() - seconds(1800));
    setup
        .builder_at(&clock)
        .sliding(seconds(3600))
        .build()
        .unwrap()
        .set("key", "value".into())
        .unwrap();
    program.text(&["ls", NAME]);
    program.text(&["stats"]);
    assert_eq!(program.json(&["get", NAME, "key"])["fresh"], true);
    clock.advance(seconds(3600) + millis(1));
    assert_eq!(setup.builder_at(&clock).build().unwrap().get("key").unwrap(), None);
}

fn watch_prints_each_write_and_ends_with_its_reader(setup: &Setup) {
    let cache = setup.open();
    cache.set("before", "value".into()).unwrap();
    let mut watch = Program::of(setup).command(&["--json", "watch", NAME]).spawn().unwrap();
    let ready = BufReader::new(watch.stderr.take().unwrap()).lines().next();
    assert_eq!(ready.unwrap().unwrap(), "hostcache: watching products");
    cache.set("a\n", "value".into()).unwrap();
    cache.expire("b").unwrap();
    cache.remove("c").unwrap();
    cache.remove_by_tag("*").unwrap();
    cache.clear().unwrap();
    let lines = BufReader::new(watch.stdout.take().unwrap()).lines().take(5);
    let events =
        lines.map(|line| serde_json::from_str::<serde_json::Value>(&line.unwrap()).unwrap());
    let events: Vec<_> = events.map(|event| json!([event["action"], event["name"]])).collect();
    assert_eq!(
        json!(events),
        json!([
            ["set", "a\n"],
            ["expire", "b"],
            ["remove", "c"],
            ["remove-tag", "*"],
            ["clear", null]
        ])
    );
    crate::support::eventually("watch ends", || {
        cache.remove("unheard").unwrap();
        watch.try_wait().unwrap().is_some()
    });
    assert!(watch.wait().unwrap().success());
}

fn a_closed_pipe_is_no_error(setup: &Setup) {
    setup.open().set("key", "value".into()).unwrap();
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let output = Program::of(setup).command(&["ls", NAME]).stdout(writer).output().unwrap();
    assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
}
