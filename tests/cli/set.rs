//! `set`.

use std::io::Write;
use std::net::IpAddr;
use std::process::Stdio;

use hostcache::{Cache, RawBytes};
use serde_json::json;

use crate::Program;
use crate::support::Sandbox;
use crate::support::setups::{Kind, NAME, Setup, Stage};

everywhere!(
    json_reaches_a_typed_cache,
    raw_bytes_come_from_standard_input,
    bad_input_leaves_the_old_value
);

#[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
struct Host {
    address: IpAddr,
    load: f64,
}

fn json_reaches_a_typed_cache(setup: &Setup) {
    let (program, cache) =
        (Program::of(setup), setup.builder::<Host>().value_version(2).build().unwrap());
    cache.set("web", Host { address: [0; 4].into(), load: 0.0 }).unwrap();
    let value = r#" {"load": 3, "address": "10.0.0.1"} "#;
    program.text(&[
        "set",
        NAME,
        "web",
        value,
        "--value-version=2",
        "--ttl=forever",
        "--tag=a",
        "--tag=b",
    ]);
    let expected = Some(Host { address: [10, 0, 0, 1].into(), load: 3.0 });
    setup.expect_visible("the new value", || cache.get("web").unwrap() == expected);
    let shown = program.json(&["get", NAME, "web"]);
    assert_eq!(json!([shown["tags"], shown["expires_at"]]), json!([["a", "b"], null]));
    assert_eq!(program.json(&["set", NAME, "number", "-5"])["names"], json!(["number"]));
    assert_eq!(program.text(&["get", NAME, "number"]), "-5\n");
}

fn raw_bytes_come_from_standard_input(setup: &Setup) {
    let cache = setup.wire(Cache::<Vec<u8>>::with_codec(NAME, RawBytes), None).build().unwrap();
    let mut command = Program::of(setup).command(&["set", NAME, "key", "--raw"]);
    let mut set = command.stdin(Stdio::piped()).spawn().unwrap();
    set.stdin.take().unwrap().write_all(b"\0\xff\n").unwrap();
    assert!(set.wait().unwrap().success());
    assert_eq!(cache.get("key").unwrap().unwrap(), b"\0\xff\n");
}

fn bad_input_leaves_the_old_value(setup: &Setup) {
    let program = Program::of(setup);
    setup.open().set("key", "old".into()).unwrap();
    program.fails(&["set", NAME, "key", "tea"], 2, "double quotes");
    program.fails(&["set", NAME, "key", "1", "--ttl", "0"], 2, "at least 1ms");
    program.fails(&["set", NAME, "key", "1", "--tag", &"t".repeat(300)], 2, "limit is 256");
    assert_eq!(program.text(&["get", NAME, "key"]), "\"old\"\n");
}

#[test]
fn a_cache_is_created_only_on_request() {
    let sandbox = Sandbox::new();
    let program = Program::at(&["--dir", &sandbox.root]);
    program.fails(&["set", NAME, "key", "1"], 3, "no hostcache directory");
    program.text(&["set", NAME, "key", "1", "--create"]);
    assert_eq!(program.text(&["get", NAME, "key"]), "1\n");
}

#[test]
fn a_unit_of_time_means_the_same_in_either_case() {
    let sandbox = crate::support::Sandbox::new();
    let program = Program::at(&["--dir", &sandbox.root]);
    for (ttl, seconds) in
        [("10M", 600), ("1H", 3600), ("5S", 5), ("1H 30Min", 5400), ("2D", 172_800)]
    {
        program.text(&["set", "--create", "cache", "key", "1", "--ttl", ttl]);
        let entry = program.json(&["why", "cache", "key"]);
        let time = |name: &str| humantime::parse_rfc3339(entry[name].as_str().unwrap()).unwrap();
        let lifetime = time("expires_at").duration_since(time("written_at")).unwrap();
        assert_eq!(lifetime.as_secs(), seconds, "{ttl}");
    }
    program.text(&["set", "cache", "key", "1", "--ttl", "Forever"]);
    assert!(program.json(&["why", "cache", "key"])["expires_at"].is_null());
}

#[test]
fn it_takes_a_byte_order_mark_and_warns_of_another_value_version() {
    let stage = Stage::new(Kind::Directory);
    let (cache, program) = (stage.builder().value_version(2).build().unwrap(), Program::of(&stage));
    cache.set("other", 1).unwrap();
    let warned = program.run(&["set", NAME, "key", "7"]);
    assert!(warned.code == 0 && warned.stderr.contains("--value-version 2"), "{warned:?}");
    let run = program.run(&["set", NAME, "key", "\u{feff}8", "--value-version", "2"]);
    assert_eq!((&*run.stderr, cache.get("key").unwrap()), ("", Some(8)));
}

#[test]
fn a_removal_that_finds_nothing_says_so_and_names_another_spelling() {
    let stage = Stage::new(Kind::Directory);
    let (cache, program) = (stage.builder::<u8>().build().unwrap(), Program::of(&stage));
    cache.keyed::<String>().set(&"42".to_owned(), 1).unwrap();
    cache.keyed::<(u8, String)>().set(&(1, "2".to_owned()), 1).unwrap();
    cache.set("tea", 1).unwrap();
    for (typed, meant) in [("42", r#"'"42"'"#), ("1,2", r#"'1,"2"'"#), (r#""tea""#, "'tea'")] {
        let run = program.run(&["remove", NAME, typed]);
        assert!(run.code == 0 && run.stdout.contains("nothing was found"), "{run:?}");
        assert!(run.stderr.contains("no entry") && run.stderr.contains(meant), "{run:?}");
    }
    let removed = program.json(&["remove", NAME, r#""42""#, "coffee"]);
    assert_eq!(removed["missing"], serde_json::json!(["coffee"]));
}
