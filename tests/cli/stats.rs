//! `stats`, with the counts of all processes.

use std::io::{BufRead, BufReader};
use std::sync::OnceLock;

use hostcache::Cache;
use serde_json::{Value, json};

use crate::Program;
use crate::support::setups::{Kind, NAME, Setup, Stage};
use crate::support::{Child, files_below};

fn counts(setup: &Setup) -> Value {
    let stats = Program::of(setup).json(&["stats", NAME]);
    json!(["hits", "misses", "loads", "load_failures", "waits"].map(|name| &stats[0][name]))
}

fn read(cache: &Cache<String>, times: usize) {
    (0..times).for_each(|_| drop(cache.get_or_compute("key", String::new).unwrap()));
}

#[test]
fn the_counts_of_running_and_exited_processes_add_up() {
    for kind in [Kind::Directory, Kind::MemoryWithDirectory] {
        let stage = Stage::new(kind);
        let cache = stage.open();
        read(&cache, 11);
        cache.get_or_load("other", || Err(())).unwrap_err();
        assert_eq!(counts(&stage), json!([10, 2, 2, 1, 0]));

        Child::spawn(&[&stage.to_string()], |parent| {
            static NEVER_DROPPED: OnceLock<Cache<String>> = OnceLock::new();
            read(
                NEVER_DROPPED.get_or_init(|| parent.argument(0).parse::<Setup>().unwrap().open()),
                10_001,
            );
        })
        .finish();
        let loads = if kind == Kind::Directory { 2 } else { 3 };
        assert_eq!(counts(&stage), json!([10_013 - loads, loads, loads, 1, 0]));
    }
}

#[test]
fn the_disk_that_invalidated_entries_take_is_shown_beside_the_limit() {
    let stage = Stage::new(Kind::Directory);
    let cache = stage.builder().max_disk_bytes(64 << 20).build().unwrap();
    let tagged = cache.with(hostcache::Options::new().tag("tag"));
    tagged.set_many((0..20).map(|key| (key.to_string(), "x".repeat(100_000)))).unwrap();
    cache.remove_by_tag("tag").unwrap();
    let stats = &Program::of(&stage).json(&["stats"])[0];
    assert_eq!([&stats["bytes"], &stats["disk_limit"]], [0, 64 << 20]);
    let files: u64 = files_below(&stage.root).iter().map(|it| it.metadata().unwrap().len()).sum();
    let shown = stats["disk_bytes"].as_u64().unwrap();
    assert!(files > 2_000_000 && (files..files * 11 / 10).contains(&shown), "{shown} for {files}");
    assert!(Program::of(&stage).text(&["stats"]).contains("64.00MiB"));
}

#[test]
fn watching_shows_rates_and_ends_with_its_reader() {
    let stage = Stage::new(Kind::Directory);
    let cache = stage.open();
    let arguments = ["--json", "stats", "--watch", "--interval", "10ms"];
    let mut watch = Program::of(&stage).command(&arguments).spawn().unwrap();
    let lines = BufReader::new(watch.stdout.take().unwrap()).lines();
    let mut rates = lines.map(|line| serde_json::from_str::<Value>(&line.unwrap()).unwrap());
    assert_eq!(rates.next().unwrap()["loads_per_second"], 0.0);
    read(&cache, 1);
    assert!(rates.by_ref().take(6000).any(|rates| rates["loads_per_second"].as_f64() > Some(0.0)));
    assert_eq!(rates.next().unwrap()["loads_per_second"], 0.0);
    drop(rates);
    assert!(watch.wait().unwrap().success());
}

#[test]
#[ignore = "needs a server"]
fn on_a_server_alone_it_says_what_cannot_be_known() {
    let stage = Stage::new(Kind::Server);
    read(&stage.open(), 2);
    let (program, why) = (Program::of(&stage), "a server never sees the hits");
    assert_eq!(counts(&stage), json!([null, null, null, null, null]));
    assert!(program.json(&["stats"])[0]["stored_bytes"].as_u64() > Some(0));
    assert!(program.run(&["stats"]).stderr.contains(why));
    program.fails(&["stats", "--watch"], 2, why);
}

#[test]
fn misses_are_split_by_reason_and_the_main_one_is_explained() {
    let stage = Stage::new(Kind::Directory);
    let (cache, program) = (stage.open(), Program::of(&stage));
    for _ in 0..4 {
        read(&cache, 2);
        cache.clear().unwrap();
    }
    let expected = json!({
        "new": 1, "expired": 0, "evicted": 0, "invalidated": 3, "other_version": 0,
        "not_stored": 0, "unknown": 0,
    });
    assert_eq!(program.json(&["stats"])[0]["miss_reasons"], expected);
    let text = program.text(&["stats"]);
    assert!(text.contains("1 new, 3 invalidated"), "{text}");
    let last = text.lines().last().unwrap();
    assert!(last.starts_with("75% of the misses") && last.contains("clear less"), "{text}");
}
