//! Output and input that do not fit in memory, on the disk or on a server.

use std::fs::{OpenOptions, Permissions};
use std::os::unix::fs::{FileExt, PermissionsExt};

use serde_json::json;

use super::Shell;
use crate::support::files_below;
use crate::support::setups::{Kind, Stage};

/// Linux lets no process of the script allocate more than 40 MiB.
const LITTLE_MEMORY: &str = "ulimit -d 40960";

/// No file can grow past 8 MiB, as if the disk were then full.
const LITTLE_DISK: &str = "ulimit -f 8192";

/// They print 97 MB and 15 MB.
const LARGE: &str = "seq 12000000";
const MEDIUM: &str = "seq 2000000";

fn checksum(shell: &Shell, command: &str) -> String {
    shell.typed(&format!("{command} | cksum")).stdout
}

#[test]
fn large_output_is_recorded_replayed_and_shown_in_little_memory() {
    let shell = Shell::new();
    let expected = checksum(&shell, LARGE);
    for runs in [1, 0] {
        shell.check(
            &format!("{LITTLE_MEMORY}; hostcache run count {LARGE} | cksum"),
            &expected,
            runs,
        );
    }
    let key = shell.only_key();
    let lines =
        format!("{LITTLE_MEMORY}; hostcache --user hostcache get --raw commands '{key}' | wc -c");
    assert!(shell.typed(&lines).stdout.trim().parse::<u64>().unwrap() > 96_000_000);
}

#[test]
fn large_output_is_held_back_in_little_memory() {
    let shell = Shell::new();
    let run_with = |state: &str| {
        shell.write("state", state);
        let run = "hostcache run --force --stale-if-error 1h sh state";
        checksum(&shell, &format!("{LITTLE_MEMORY}; {run} 2>/dev/null"))
    };
    let expected = checksum(&shell, LARGE);
    assert_eq!(run_with("echo first"), checksum(&shell, "echo first"));
    assert_eq!(run_with(LARGE), expected);
    assert_eq!(run_with(&format!("echo partial; {LARGE}; exit 1")), expected);
}

#[test]
fn large_output_becomes_json_in_little_memory() {
    let shell = Shell::new();
    let expected = "é0123456789\n".repeat(3_500_000);
    for is_cached in [false, true] {
        let run = "hostcache --json run sh -c 'yes é0123456789 | head -n 3500000'";
        let shown = shell.typed(&format!("{LITTLE_MEMORY}; {run}; :")).stdout;
        let shown: serde_json::Value = serde_json::from_str(&shown).unwrap();
        assert!(shown["stdout"] == expected.as_str() && shown["cached"] == is_cached);
    }
}

#[test]
fn large_input_is_keyed_in_little_memory() {
    let shell = Shell::new();
    let lines = "head -c 45000000 /dev/zero | hostcache run --stdin count cksum";
    let expected = checksum(&shell, "head -c 45000000 /dev/zero");
    for runs in [1, 0] {
        shell.check(&format!("{LITTLE_MEMORY}; {lines}"), &expected, runs);
    }
}

#[test]
fn a_full_disk_costs_only_the_caching() {
    let shell = Shell::new();
    let expected = checksum(&shell, MEDIUM);
    let lines = format!("{LITTLE_DISK}; set -o pipefail; hostcache run count {MEDIUM} | cksum");
    (0..2).for_each(|_| shell.check_uncached(&lines, &expected, 1, "the output is not cached"));
    assert!(files_below(&shell.0.root).iter().all(|it| it.metadata().unwrap().len() < 4 << 20));
    let stats = shell.users_program().json(&["stats"]);
    assert_eq!([&stats[0]["entries"], &stats[0]["not_stored"]], [0, 2]);
}

#[test]
fn output_that_is_held_back_outlives_a_full_disk() {
    let shell = Shell::new();
    let run = "hostcache run --force --stale-if-error 1h sh state 2>/dev/null";
    shell.typed(&format!("echo 'echo first' >state; {run}; :"));
    // The first still fits in memory, and the second has to be let go.
    for command in [MEDIUM, LARGE] {
        shell.write("state", command);
        let shown = checksum(&shell, &format!("{LITTLE_DISK}; {run}"));
        assert_eq!(shown, checksum(&shell, command));
    }
}

#[test]
fn json_that_a_full_disk_cuts_short_is_a_failure() {
    let run = "hostcache --json run sh -c 'yes 0123456789 | head -c 90000000'";
    let run = Shell::new().typed(&format!("{LITTLE_DISK}; set -o pipefail; {run} | cut -c1-120"));
    assert!(run.code == 4 && run.stderr.contains("cut short"), "{run:?}");
    assert!(run.stdout.contains(r#""truncated":true"#), "{run:?}");
}

#[test]
fn output_past_the_disk_limit_is_cached_once_that_is_raised() {
    let shell = Shell::new();
    let expected = checksum(&shell, MEDIUM);
    let with = |option| format!("hostcache run {option} count {MEDIUM} | cksum");
    for option in ["--max-disk-bytes 10MB", ""] {
        shell.check_uncached(&with(option), &expected, 1, "--max-disk-bytes");
    }
    shell.check(&with("--max-disk-bytes '0.5 gib'"), &expected, 1);
    shell.check(&with(""), &expected, 0);
}

#[test]
fn no_part_of_damaged_output_is_replayed() {
    let shell = Shell::new();
    let (expected, lines) =
        (checksum(&shell, MEDIUM), format!("hostcache run count {MEDIUM} | cksum"));
    shell.check(&lines, &expected, 1);
    for damage in ["start", "middle", "end", "length"] {
        let files = files_below(&shell.0.root).into_iter();
        let blob = files.max_by_key(|it| it.metadata().unwrap().len()).unwrap();
        std::fs::set_permissions(&blob, Permissions::from_mode(0o600)).unwrap();
        let file = OpenOptions::new().write(true).open(blob).unwrap();
        match damage {
            "start" => file.write_all_at(b"?", 0),
            "middle" => file.write_all_at(b"?", 9_000_000),
            "end" => file.write_all_at(b"?", file.metadata().unwrap().len() - 12),
            _ => file.set_len(9_000_000),
        }
        .unwrap();
        let run = shell.typed(&lines);
        assert_eq!((&run.stdout, shell.runs()), (&expected, 1), "{damage}: {run:?}");
        shell.check(&lines, &expected, 0);
    }
}

#[test]
#[ignore = "needs a server"]
fn a_server_caches_output_up_to_the_limit_of_a_value() {
    let (shell, stage) = (Shell::new(), Stage::new(Kind::Server));
    let run = |command| format!("hostcache -s {} run count {command} | cksum", stage.store);
    for runs in [1, 0] {
        shell.check(&run("seq 100000"), &checksum(&shell, "seq 100000"), runs);
        shell.check_uncached(&run(LARGE), &checksum(&shell, LARGE), 1, "64 MiB");
    }
    let stats = crate::Program::of(&stage).json(&["stats"]);
    assert_eq!(stats[0]["entries"], json!(1));
}
