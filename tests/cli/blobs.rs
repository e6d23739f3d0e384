//! The commands on a cache of blobs.

use std::io::Write;

use hostcache::{BlobCache, BlobLookup, Inspector};
use serde_json::{Value, json};

use crate::Program;
use crate::support::{Sandbox, files_below};

const NAME: &str = "artifacts";
const SIZE: usize = 3_000_000;

fn contents() -> Vec<u8> {
    (0..SIZE).map(|at| (at % 251) as u8).collect()
}

fn filled() -> (Sandbox, Program, BlobCache) {
    let sandbox = Sandbox::new();
    let blobs = BlobCache::builder(NAME).directory(&sandbox.directory()).build().unwrap();
    blobs.set("large", &contents()[..]).unwrap();
    let program = Program::at(&["--dir", &sandbox.root]);
    (sandbox, program, blobs)
}

fn files_of_blobs(sandbox: &Sandbox) -> Vec<std::path::PathBuf> {
    let is_blob = |path: &std::path::PathBuf| path.metadata().unwrap().len() == SIZE as u64;
    files_below(&sandbox.root).into_iter().filter(is_blob).collect()
}

#[test]
fn a_blob_is_shown_with_its_real_size() {
    let (sandbox, program, _) = filled();
    let listed = &program.json(&["ls", NAME])[0];
    assert_eq!([&listed["bytes"], &listed["blob"]], [&json!(SIZE), &json!(true)]);
    assert!(program.text(&["ls", NAME]).contains("3000000"));
    assert_eq!(program.json(&["why", NAME, "large"])["bytes"], SIZE);
    let stats = &program.json(&["stats"])[0];
    assert_eq!(stats["bytes"], SIZE);
    for name in ["stored_bytes", "disk_bytes"] {
        assert!(stats[name].as_u64() > Some(SIZE as u64), "{stats}");
    }
    let entry = Inspector::directory(&sandbox.directory()).entry(NAME, "large").unwrap().unwrap();
    assert_eq!((entry.is_blob(), entry.size(), entry.value()), (true, SIZE as u64, &[][..]));
}

#[test]
fn get_streams_a_blob_even_if_it_has_expired() {
    let (_sandbox, program, blobs) = filled();
    blobs.set("text", &b"tea\x1b"[..]).unwrap();
    program.text(&["expire", NAME, "large"]);
    assert!(blobs.get("large").unwrap().is_none());
    for options in [&[][..], &["--raw"]] {
        let output =
            program.command(&[&["get", NAME, "large"], options].concat()).output().unwrap();
        assert!(output.status.success() && output.stdout == contents());
    }
    assert!(program.json(&["get", NAME, "large"])["value"] == json!(contents()));
    let shown = program.json(&["get", NAME, "text"]);
    assert_eq!([&shown["value"], &shown["bytes"]], [&json!("tea\x1b"), &json!(4)]);
}

#[test]
#[cfg(unix)]
fn get_fails_on_a_damaged_blob() {
    use std::os::unix::fs::{FileExt, PermissionsExt};
    for options in [&[][..], &["--raw"], &["--json"]] {
        let (sandbox, program, _) = filled();
        let path = &files_of_blobs(&sandbox)[0];
        std::fs::set_permissions(path, std::fs::Permissions::from_mode(0o600)).unwrap();
        let file = std::fs::OpenOptions::new().write(true).open(path).unwrap();
        file.write_all_at(b"\xff", 2_000_000).unwrap();
        let run = program.run(&[&["get", NAME, "large"], options].concat());
        assert!(run.code == 4 && run.stderr.contains("damaged"), "{}: {}", run.code, run.stderr);
    }
}

#[test]
fn remove_and_gc_free_a_blobs_room() {
    let (sandbox, program, blobs) = filled();
    program.text(&["remove", NAME, "large"]);
    assert!(blobs.get("large").unwrap().is_none() && files_of_blobs(&sandbox).is_empty());

    blobs.set("large", &contents()[..]).unwrap();
    assert_eq!(program.json(&["gc"])[0]["freed_entries"], 0);
    program.text(&["expire", NAME, "large"]);
    let freed = &program.json(&["gc", "--all-expired"])[0];
    assert!(freed["freed_entries"] == 1 && freed["freed_bytes"].as_u64() >= Some(SIZE as u64));
    assert!(files_of_blobs(&sandbox).is_empty());
}

#[test]
fn drop_leaves_a_held_blob_where_it_is_and_says_so() {
    let (sandbox, program, blobs) = filled();
    let held = blobs.get("large").unwrap().unwrap();
    let run = program.run(&["--json", "drop", NAME]);
    assert!(run.code == 0 && run.stderr.contains("1 of its blobs"), "{run:?}");
    let dropped: Value = serde_json::from_str(&run.stdout).unwrap();
    assert!(dropped["held_blobs"] == 1 && dropped["freed_bytes"].as_u64() < Some(SIZE as u64));
    assert!(std::fs::read(held.path()).unwrap() == contents());
    assert_eq!(program.json(&["ls", NAME]), json!([]));

    drop((held, blobs));
    assert_eq!(program.json(&["drop", NAME])["held_blobs"], 0);
    assert!(program.json(&["ls"]) == json!([]) && files_of_blobs(&sandbox).is_empty());
}

#[test]
fn why_shows_a_blob_that_is_being_loaded() {
    let (_sandbox, program, blobs) = filled();
    let BlobLookup::Miss(mut writer) = blobs.begin_load("new").unwrap() else { panic!("a hit") };
    writer.write_all(&contents()).unwrap();
    assert_eq!(program.json(&["why", NAME, "new"])["load"]["process"], std::process::id());
    writer.commit().unwrap();
    assert_eq!(program.json(&["why", NAME, "new"])["load"], Value::Null);
}

#[test]
fn stats_counts_a_blob_that_was_too_large_to_store() {
    let sandbox = Sandbox::new();
    let builder = BlobCache::builder(NAME).directory(&sandbox.directory());
    let blobs = builder.max_disk_bytes(2 << 20).build().unwrap();
    blobs.get_or_load("large", |out| out.write_all(&contents())).unwrap();
    let program = Program::at(&["--dir", &sandbox.root]);
    assert_eq!(program.json(&["stats"])[0]["not_stored"], 1);
    assert!(program.text(&["stats"]).contains("NOT-STORED"));
}
