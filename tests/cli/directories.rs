//! The default place, and the commands that take a directory as a whole.

use hostcache::{Cache, Directory};
use serde_json::{Value, json};

use crate::support::{Sandbox, private_directory};
use crate::{Program, Run};

fn at_home(sandbox: &Sandbox, arguments: &[&str]) -> Run {
    let mut command = Program::at(&[]).command(arguments);
    command.env("HOSTCACHE_HOME", &sandbox.root).stdin(std::process::Stdio::null());
    command.output().unwrap().into()
}

#[track_caller]
fn json_at_home(sandbox: &Sandbox, arguments: &[&str]) -> Value {
    let run = at_home(sandbox, &[&["--json"], arguments].concat());
    assert_eq!(run.code, 0, "{run:?}");
    serde_json::from_str(&run.stdout).unwrap()
}

fn fill(directory: &Directory, name: &str, count: usize) -> Cache<String> {
    let cache = Cache::builder(name).directory(directory).build().unwrap();
    (0..count).for_each(|key| cache.set(&key.to_string(), "x".repeat(50_000)).unwrap());
    cache
}

#[test]
#[cfg(unix)]
fn with_no_place_the_commands_look_where_run_does() {
    let sandbox = Sandbox::new();
    let json = |arguments: &[&str]| json_at_home(&sandbox, arguments);
    assert_eq!([json(&["ls"]), json(&["stats"])], [json!([]), json!([])]);
    json(&["clear"]);
    json(&["run", "echo"]);
    assert_eq!((json(&["ls"]), &json(&["stats"])[0]["entries"]), (json!(["commands"]), &json!(1)));
    json(&["clear"]);
    assert_eq!(json(&["ls", "commands"]), json!([]));
    let lost = at_home(&sandbox, &["ls", "products"]);
    assert!(lost.code == 3 && lost.stderr.contains("--dir"), "{lost:?}");
}

#[test]
fn the_users_directories_are_listed_and_one_is_cleared_as_a_whole() {
    let sandbox = Sandbox::new();
    assert_eq!(json_at_home(&sandbox, &["dirs"]), json!([]));
    let directory = private_directory(&format!("{}/%53hop", sandbox.root));
    let caches = ["a", "b"].map(|name| fill(&directory, name, 20));
    std::fs::create_dir(format!("{}/other", sandbox.root)).unwrap();
    let listed = json_at_home(&sandbox, &["dirs"]);
    assert_eq!(listed.as_array().unwrap().len(), 1);
    assert_eq!([&listed[0]["name"], &listed[0]["caches"]], [&json!("Shop"), &json!(2)]);
    assert!(listed[0]["disk_bytes"].as_u64() > Some(2_000_000));

    assert_eq!(at_home(&sandbox, &["--user", "Shop", "clear"]).code, 2);
    json_at_home(&sandbox, &["--user", "Shop", "clear", "--all"]);
    assert!(caches.iter().all(|cache| cache.get("0").unwrap().is_none()));
    assert!(json_at_home(&sandbox, &["dirs"])[0]["disk_bytes"].as_u64() < Some(600_000));
}

#[test]
fn a_directorys_limit_holds_for_all_its_caches_together() {
    let sandbox = Sandbox::new();
    let (directory, program) = (sandbox.directory(), Program::at(&["--dir", &sandbox.root]));
    let held = || {
        let stats = program.json(&["stats"]);
        Vec::from_iter(stats.as_array().unwrap().iter().map(|it| it["bytes"].as_u64().unwrap()))
    };
    let (_small, open) = (fill(&directory, "a", 2), fill(&directory, "b", 80));
    assert_eq!(program.json(&["limit", "2 mb"])["disk_limit"], 2_000_000);
    assert!(held()[0] > 100_000 && (1_500_000..1_900_000).contains(&held()[1]), "{:?}", held());

    fill(&directory, "c", 80);
    (0..80).for_each(|key| open.set(&format!("more {key}"), "x".repeat(50_000)).unwrap());
    assert!(held().iter().sum::<u64>() <= 2_000_000 && held()[2] > 700_000, "{:?}", held());

    program.fails(&["limit", "1"], 2, "at least 1 MiB");
    assert_eq!(program.json(&["limit", "none"])["disk_limit"], Value::Null);
    fill(&directory, "c", 80);
    assert!(held()[2] > 4_000_000);
}

#[test]
fn a_directorys_limit_evicts_what_it_must_and_no_more() {
    let sandbox = Sandbox::new();
    let (directory, program) = (sandbox.directory(), Program::at(&["--dir", &sandbox.root]));
    let caches = ["a", "b", "c", "d"].map(|name| fill(&directory, name, 0));
    let store_in_each = || caches.iter().for_each(|it| it.set("key", "x".repeat(1 << 20)).unwrap());
    let entries = || {
        let stats = program.json(&["stats"]);
        Vec::from_iter(stats.as_array().unwrap().iter().map(|it| it["entries"].as_u64().unwrap()))
    };
    store_in_each();
    program.json(&["limit", "3.9MiB"]);
    assert_eq!(entries().iter().sum::<u64>(), 3);

    // Only the writer's own entry is spared, whatever its key.
    program.json(&["limit", "1.5MiB"]);
    store_in_each();
    assert_eq!(entries(), [0, 0, 0, 1]);
}

#[test]
#[cfg(unix)]
fn a_directorys_limit_outlasts_a_dropped_cache_and_is_named_as_the_cause() {
    let sandbox = Sandbox::new();
    let (directory, program) = (sandbox.directory(), Program::at(&["--dir", &sandbox.root]));
    let cache = Cache::builder("a").directory(&directory).capacity(1).build().unwrap();
    program.json(&["limit", "1MiB"]);
    program.json(&["drop", "a"]);
    for key in (0..3).flat_map(|_| 0..60) {
        cache.get_or_compute(&key.to_string(), || "x".repeat(50_000)).unwrap();
    }
    assert!(program.json(&["stats"])[0]["bytes"].as_u64() < Some(1 << 20));
    assert!(program.text(&["stats"]).contains("a larger limit for the directory"));
}
