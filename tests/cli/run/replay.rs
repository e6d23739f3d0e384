//! What is stored and replayed, and how a run ends.

use std::io::Read;
use std::os::unix::process::ExitStatusExt;
use std::process::Command;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use super::Shell;

#[test]
fn binary_output_is_replayed_on_both_streams() {
    let shell = Shell::new();
    for _ in 0..2 {
        let output =
            shell.command(&[], r"printf '\033\0\377'; printf warning >&2").output().unwrap();
        assert_eq!((&output.stdout[..], &output.stderr[..]), (&b"\x1b\0\xff"[..], &b"warning"[..]));
    }
    assert_eq!(shell.runs(), 1);
}

#[test]
fn fifty_at_once_share_a_run_whose_output_shows_as_it_comes() {
    let (shell, script) = (Shell::new(), "exec <gate; echo begun; read line; echo $$");
    let gate = shell.gate();
    let first = shell.start(script);
    let others: Vec<_> = (0..49).map(|_| shell.command(&[], script).spawn().unwrap()).collect();
    crate::support::eventually("all wait", || shell.program().json(&["stats"])[0]["waits"] == 49);
    drop(gate);
    let rest = first.wait_with_output().unwrap().stdout;
    for other in others {
        assert_eq!(other.wait_with_output().unwrap().stdout, [&b"begun\n"[..], &rest].concat());
    }
    assert_eq!(shell.runs(), 1);
}

#[test]
fn a_failure_is_cached_only_for_those_who_ask() {
    let (shell, failed) = (Shell::new(), (3, "no\n".to_owned()));
    for (options, runs) in [(&[][..], 2), (&["--cache-failures"], 1), (&[], 2)] {
        (0..2).for_each(|_| assert_eq!(shell.run(options, "echo no; exit 3"), failed));
        assert_eq!(shell.runs(), runs, "{options:?}");
    }
    shell.program().fails(&["run", "--", "no-such-program"], 127, "no-such-program");
}

#[test]
fn force_a_tags_removal_and_a_shorter_lifetime_each_rerun_it() {
    let shell = Shell::new();
    let runs_with = |options: &[&str]| (shell.run(options, "sleep 0.01"), shell.runs()).1;
    assert_eq!([&["--tag=git"][..], &["--force", "--tag=git"], &[]].map(runs_with), [1, 1, 0]);
    shell.program().text(&["remove-tag", "commands", "git"]);
    assert_eq!(runs_with(&[]), 1);
    crate::support::eventually("it is too old", || runs_with(&["--ttl=1ms"]) == 1);
}

#[test]
fn stale_output_stands_in_for_all_of_a_failed_run() {
    let (shell, script) = (Shell::new(), "cat state; grep -q up state");
    let run_with = |state| {
        shell.write("state", state);
        shell.run(&["--force", "--stale-if-error=1h"], script)
    };
    let outcomes = ["down", "up", "down", "up again"].map(run_with);
    assert_eq!(
        outcomes,
        [(1, "down".into()), (0, "up".into()), (0, "up".into()), (0, "up again".into())]
    );
}

#[test]
fn output_that_is_too_old_for_one_caller_stands_in_for_its_failure_and_stays_for_others() {
    let (shell, script) = (Shell::new(), "cat state; grep -q up state");
    shell.write("state", "up");
    shell.run(&["--stale-if-error=1h"], script);
    shell.write("state", "down");
    shell.runs();
    crate::support::eventually("it is too old", || {
        assert_eq!(shell.run(&["--ttl=1ms", "--stale-if-error=1h"], script), (0, "up".into()));
        shell.runs() == 1
    });
    assert_eq!((shell.run(&[], script), shell.runs()), ((0, "up".into()), 0));
}

#[test]
fn wait_ends_even_if_the_other_run_keeps_writing() {
    let shell = Shell::new();
    let script = "if mkdir first; then while echo more; do sleep 0.01; done; else echo second; fi";
    let mut first = shell.start(script);
    assert_eq!(shell.run(&["--wait=500ms"], script), (0, "second\n".into()));
    drop(first.stdout.take());
    first.wait().unwrap();
}

#[test]
fn get_shows_the_output_as_text_that_cannot_control_a_terminal() {
    let shell = Shell::new();
    let script = r"printf 'é\t\033[2J\377\n'; echo warning >&2; exit 3";
    shell.write("script", script);
    shell.typed("hostcache run --cache-failures sh script; :");
    let arguments = ["get", "commands", &shell.only_key()];
    let run = shell.users_program().run(&arguments);
    assert_eq!((run.code, &*run.stdout), (0, "é\t\\u{1b}[2J\\xff\n"));
    assert_eq!(run.stderr, "warning\nhostcache: the command ended with exit code 3\n");
    let value = &shell.users_program().json(&arguments)["value"];
    assert_eq!([&value["exit_code"], &value["stderr"]], [&json!(3), &json!("warning\n")]);
}

#[test]
fn a_signal_reaches_the_command_and_its_run_is_not_cached() {
    let shell = Shell::new();
    let _gate = shell.gate();
    for signal in [Signal::TERM, Signal::INT] {
        let endings = [
            ("exec <gate; echo ready; exec cat", (None, Some(signal.as_raw()))),
            ("trap 'exit 0' TERM INT; exec 3<gate; cat <&3 & echo ready; wait", (Some(0), None)),
        ];
        for (script, ending) in endings.iter().chain(&endings) {
            let mut child = shell.start(script);
            kill_process(Pid::from_child(&child), signal).unwrap();
            let status = child.wait().unwrap();
            assert_eq!(((status.code(), status.signal()), shell.runs()), (*ending, 1));
        }
    }
}

#[test]
fn a_closed_pipe_ends_a_run_or_a_replay_as_it_would_the_command() {
    let (shell, finite) = (Shell::new(), "seq 300000");
    shell.run(&[], finite);
    for script in ["exec yes", finite] {
        let mut child = shell.start(script);
        drop(child.stdout.take());
        let mut errors = String::new();
        child.stderr.take().unwrap().read_to_string(&mut errors).unwrap();
        assert_eq!((child.wait().unwrap().signal(), &*errors), (Some(Signal::PIPE.as_raw()), ""));
    }
    assert_eq!(shell.runs(), 2);
}

#[test]
fn json_has_the_output_and_says_where_it_came_from() {
    let shell = Shell::new();
    for is_cached in [false, true] {
        let (code, text) =
            shell.run(&["--json", "--cache-failures"], "echo out; echo err >&2; exit 4");
        let shown: Value = serde_json::from_str(&text).unwrap();
        let fields = ["exit_code", "stdout", "stderr", "cached"].map(|name| &shown[name]);
        assert_eq!((code, json!(fields)), (4, json!([4, "out\n", "err\n", is_cached])));
    }
}

#[test]
fn a_cache_that_cannot_be_opened_does_not_keep_the_command_from_running() {
    let shell = Shell::new();
    shell.write("root", "a file in the directory's place");
    assert_eq!(shell.run(&[], "echo ran"), (0, "ran\n".to_owned()));
}

#[test]
fn a_command_that_handles_a_closed_pipe_keeps_its_exit_code() {
    let shell = Shell::new();
    let mut child = shell.start("trap '' PIPE; while echo more; do :; done; exit 3");
    drop(child.stdout.take());
    assert_eq!(child.wait().unwrap().code(), Some(3));
}

#[test]
fn an_interrupted_run_does_not_wait_for_what_its_command_left_behind() {
    let shell = Shell::new();
    let _keeps_cat_alive = shell.gate();
    let mut child = shell.start("trap 'exit 5' TERM; exec 3<gate; cat <&3 & echo ready; wait");
    kill_process(Pid::from_child(&child), Signal::TERM).unwrap();
    crate::support::eventually("it ends", || child.try_wait().unwrap().is_some());
    assert_eq!(child.wait().unwrap().code(), Some(5));
}

#[test]
fn a_signal_that_was_ignored_from_the_start_changes_nothing() {
    let shell = Shell::new();
    let direct = shell.command(&[], "kill -HUP $PPID; echo survived");
    for _ in 0..2 {
        let mut ignoring = Command::new("sh");
        ignoring.args(["-c", "trap '' HUP; exec \"$0\" \"$@\""]).arg(direct.get_program());
        ignoring.env_remove("HOSTCACHE_DISABLE");
        assert_eq!(ignoring.args(direct.get_args()).output().unwrap().stdout, b"survived\n");
    }
    assert_eq!(shell.runs(), 1);
}
