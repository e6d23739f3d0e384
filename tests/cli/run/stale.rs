//! `--stale`, with a script that prints the file `state` and then waits until the pipe `gate` ends.

use std::fs::File;

use serde_json::Value;

use super::Shell;
use crate::support::eventually;
use crate::support::setups::{Kind, Stage};

const SCRIPT: &str = "sh -c 'cat state; if [ -p gate ]; then exec <gate; touch begun; cat; fi'";

struct Scene {
    shell: Shell,
    /// The options that say where the cache is.
    place: String,
}

impl Scene {
    fn new(place: &str) -> Self {
        let scene = Self { shell: Shell::new(), place: place.to_owned() };
        // On a server, the last scene has left its entry.
        scene.shell.typed(&format!("hostcache {place} clear commands"));
        scene.shell.write("state", "old");
        assert_eq!((scene.run("--stale 0"), scene.shell.runs()), ("old".to_owned(), 1));
        scene.shell.write("state", "new");
        scene
    }

    /// The substitution ends only when no process has its pipe, also as descriptor 3.
    fn run(&self, options: &str) -> String {
        let run = format!("hostcache {} run --tag red {options} count {SCRIPT} 3>&1", self.place);
        let run = self.shell.typed(&format!("shown=$({run}); printf %s \"$shown\""));
        assert_eq!(run.stderr, "");
        run.stdout
    }

    fn admin(&self, arguments: &str) -> Value {
        let run = self.shell.typed(&format!("hostcache {} --json {arguments}", self.place));
        serde_json::from_str(&run.stdout).unwrap()
    }

    fn key(&self) -> String {
        self.admin("ls commands")[0]["key"].as_str().unwrap().replace('\'', r"'\''")
    }

    /// Starts a refresh, which goes on until the result is dropped.
    fn begin_refresh(&self) -> File {
        let gate = self.shell.gate();
        assert_eq!(self.run("--stale 0"), "old");
        eventually("the refresh begins", || self.shell.0.path("begun").exists());
        gate
    }

    fn end_refresh(&self, gate: File, key: &str) {
        std::fs::remove_file(self.shell.0.path("gate")).unwrap();
        drop(gate);
        eventually("it ends", || self.admin(&format!("why commands '{key}'"))["load"].is_null());
    }
}

fn one_refresh_serves_all_and_nobody_waits_for_it(place: &str) {
    let scene = Scene::new(place);
    let (key, gate) = (scene.key(), scene.begin_refresh());
    for options in ["--stale 0", "--stale 0", "--stale 0", "--stale 1m", ""] {
        assert_eq!(scene.run(options), "old");
    }
    scene.end_refresh(gate, &key);
    assert_eq!((scene.run("--stale 1m"), scene.shell.runs()), ("new".to_owned(), 1));
    // A refresh is no call of its own. Only a directory has counts.
    let stats = &scene.admin("stats commands")[0];
    assert!(stats["misses"].is_null() || (stats["misses"] == 1 && stats["hits"] == 7), "{stats}");
}

fn an_invalidation_wins_over_a_refresh(place: &str) {
    for invalidation in [
        "remove commands 'KEY'",
        "expire commands 'KEY'",
        "remove-tag commands red",
        "clear commands",
    ] {
        let scene = Scene::new(place);
        let (key, gate) = (scene.key(), scene.begin_refresh());
        scene.shell.write("state", "newest");
        scene.admin(&invalidation.replace("KEY", &key));
        scene.end_refresh(gate, &key);
        assert_eq!(scene.run(""), "newest", "{invalidation}");
    }
}

#[test]
fn in_a_directory_one_refresh_serves_all_and_nobody_waits_for_it() {
    one_refresh_serves_all_and_nobody_waits_for_it("--user hostcache");
}

#[test]
fn in_a_directory_an_invalidation_wins_over_a_refresh() {
    an_invalidation_wins_over_a_refresh("--user hostcache");
}

#[test]
#[ignore = "needs a server"]
fn a_refresh_works_on_a_server() {
    let stage = Stage::new(Kind::Server);
    one_refresh_serves_all_and_nobody_waits_for_it(&format!("--server {}", stage.store));
    an_invalidation_wins_over_a_refresh(&format!("--server {}", stage.store));
}

#[test]
fn a_refresh_has_the_callers_input_and_streams() {
    let lines = [
        ("echo in | RUN --stdin SCRIPT 2>/dev/null", "pipe\nin\n"),
        ("true | { cat; RUN SCRIPT 2>&1; }", "pipe\nerror\n"),
        ("RUN --file <(echo data) --file bin/count SCRIPT 2>/dev/null", ""),
    ];
    for (line, rest) in lines {
        let shell = Shell::new();
        let script = "sh -c 'cat state; [ ! -p /dev/stdin ] || echo pipe; cat; echo error >&2'";
        let run = |options| {
            let line = line.replace("RUN", &format!("hostcache run {options}"));
            shell.typed(&format!("{}; :", line.replace("SCRIPT", script))).stdout
        };
        for state in ["old\n", "new\n"] {
            shell.write("state", state);
            assert_eq!(run("--stale 0"), format!("old\n{rest}"), "{line}");
        }
        eventually(line, || run("") == format!("new\n{rest}"));
    }
}

#[test]
fn a_refresh_that_fails_leaves_the_old_output() {
    let (shell, script) = (Shell::new(), "cat state; grep -q up state");
    shell.write("state", "up");
    shell.run(&["--stale=0"], script);
    shell.write("state", "down");
    let (code, shown) = shell.run(&["--json", "--stale=0"], script);
    let shown: Value = serde_json::from_str(&shown).unwrap();
    assert!(code == 0 && shown["stdout"] == "up" && shown["stale"] == true, "{shown}");
    eventually("it fails", || shell.program().json(&["stats"])[0]["load_failures"] == 1);
    assert_eq!((shell.run(&[], script), shell.runs()), ((0, "up".to_owned()), 2));
}

#[test]
fn stale_must_be_shorter_than_the_lifetime() {
    let shell = Shell::new();
    for options in [&["--stale=10m"][..], &["--stale=1h", "--ttl=60m"]] {
        let arguments = [&["run"], options, &["true"]].concat();
        shell.program().fails(&arguments, 2, "--stale must be shorter than --ttl");
    }
}
