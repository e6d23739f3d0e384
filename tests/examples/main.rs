//! Runs the examples. Plain `cargo test` builds them; before `cargo test --test examples`, run
//! `cargo build --examples`.

#[path = "../support/mod.rs"]
mod support;

use std::process::Command;

/// The lines that an example prints, with runs of spaces closed up. It must succeed.
fn run(example: &str) -> Vec<String> {
    run_with(example, &[])
}

fn run_with(example: &str, arguments: &[&str]) -> Vec<String> {
    let this_test = std::env::current_exe().unwrap();
    let program = this_test
        .ancestors()
        .map(|folder| folder.join(format!("examples/{example}{}", std::env::consts::EXE_SUFFIX)))
        .find(|program| program.is_file())
        .expect("the example is not built: run `cargo build --examples`");
    let home = tempfile::tempdir().unwrap();
    let output =
        Command::new(program).args(arguments).env("HOSTCACHE_HOME", home.path()).output().unwrap();
    let [printed, errors] =
        [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert!(output.status.success(), "{example}: {}\n{printed}{errors}", output.status);
    assert_eq!(errors, "");
    printed.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect()
}

#[test]
fn workers_load_once_stay_fresh_hear_every_update_and_recover() {
    check_workers(&run("workers"));
}

#[test]
#[ignore = "needs a server"]
fn workers_do_the_same_on_a_server() {
    let server = support::server::Server::start();
    check_workers(&run_with("workers", &[&server.url()]));
    check_workers(&run_with("workers", &["--strict", &server.url()]));
}

fn check_workers(lines: &[String]) {
    assert_eq!(lines.len(), 6, "{lines:#?}");
    assert_eq!(lines[1], "loads: 10 for 10000 requests over 10 products");
    assert_eq!(lines[2], "stale reads: 0 of 800 after 200 updates");
    assert_eq!(lines[3], "notifications: 800 of 800 delivered by the watcher threads");
    assert!(lines[4].starts_with("killed loader: 1 took over, 4 of 4 served"), "{lines:#?}");
}

#[test]
fn fifty_rejected_copies_of_token_refresh_once() {
    let served = ["copies rejected: 50 of 50", "copies served: 50 of 50"];
    assert_eq!(run("token"), [served, ["refreshes: 1", "distinct tokens: 1"]].concat());
}

#[test]
fn download_keeps_no_part_fetches_once_for_all_and_revalidates() {
    let expected = [
        "cut short: the download ended after 4194304 of 8388608 bytes; the server answered 200",
        "copy 0: read 8388608 bytes",
        "copy 1: read 8388608 bytes",
        "copy 2: read 8388608 bytes",
        "copy 3: read 8388608 bytes",
        "4 copies: the server answered 200",
        "revalidated: 8388608 bytes; the server answered 304",
    ];
    assert_eq!(run("download"), expected);
}

#[test]
fn lock_does_its_job_under_the_lock() {
    let lines = run("lock");
    assert_eq!(lines.len(), 3, "{lines:#?}");
    let real = hostcache::Directory::user_path("hostcache-examples").unwrap();
    assert!(!lines[0].ends_with(real.to_str().unwrap()), "{lines:#?}");
    assert!(lines[1].ends_with("is writing the report"), "{lines:#?}");
    assert!(lines[2].starts_with("done"), "{lines:#?}");
}

#[test]
fn backplane_hears_in_order_what_another_process_publishes() {
    let lines = run("backplane");
    let events = |verb: &str| -> (Vec<&str>, Vec<&str>) {
        lines.iter().filter_map(|line| line.split_once(verb)).unzip()
    };
    let ((publishers, published), (listeners, heard)) = (events(" publishes "), events(" hears "));
    assert_eq!(published, ["Set 42", "Expire 7", "Remove 42"]);
    assert_eq!(heard, published);
    assert_ne!(publishers[0], listeners[0]);
}

#[test]
fn outage_serves_every_request() {
    let expected = [
        "all is well: 1000 of 1000 served, 0 stale, 10 queries",
        "database down: 1000 of 1000 served, 1000 stale, 10 queries",
        "store down: 1000 of 1000 served, 0 stale, 10 queries",
        "calls: 1 reached the dead store",
        "store back: 1 failed removal made good",
    ];
    assert_eq!(run("outage"), expected);
}
