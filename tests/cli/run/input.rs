//! Standard input, and other data that can be read only once.

use super::Shell;

const ADVICE: &str = "add --stdin to key on it, or </dev/null";

#[test]
fn different_input_never_shares_output() {
    let shell = Shell::new();
    shell.check("hostcache run count cat", "", 1);
    for given in ["echo $word |", "echo $word >file; <file", "<<<$word"] {
        let each = |option| {
            format!("for word in one two one; do {given} hostcache run {option} count cat; done")
        };
        shell.check_uncached(&each(""), "one\ntwo\none\n", 3, ADVICE);
        for option in ["--stdin", "--file -", "--file /dev/stdin", "--file=/dev/fd/0"] {
            shell.typed("hostcache --user hostcache clear commands");
            shell.check(&each(option), "one\ntwo\none\n", 2);
        }
    }
}

#[test]
fn a_loop_keeps_the_lines_that_its_command_leaves() {
    let shell = Shell::new();
    let lines = "seq 3 > list; while read n; do hostcache run count echo $n; done < list";
    shell.check_uncached(lines, "1\n2\n3\n", 3, ADVICE);
    let lines = "seq 3 | while read n; do hostcache run count echo $n 2>/dev/null; done";
    shell.check(lines, "1\n2\n3\n", 3);
    let lines = "seq 3 | while read n; do hostcache run count echo $n </dev/null; done";
    shell.check(lines, "1\n2\n3\n", 3);
    shell.check(lines, "1\n2\n3\n", 0);
}

#[test]
fn an_idle_pipe_holds_nothing_up() {
    let shell = Shell::new();
    let _gate = shell.gate();
    shell.check_uncached("hostcache run count echo ran <gate", "ran\n", 1, ADVICE);
}

#[test]
fn a_run_with_no_input_is_cached() {
    // The first `cat` sees to it that the pipe has ended.
    for line in ["RUN </dev/null", "RUN <&-", "true | { cat; RUN; }"] {
        let line = line.replace("RUN", "hostcache run count sh -c 'cat; echo ran'");
        Shell::new().check(&format!("{line}; {line}; :"), "ran\nran\n", 1);
    }
}

#[test]
fn an_empty_pipe_is_not_taken_for_no_pipe() {
    let run = "hostcache run sh -c 'test -p /dev/stdin; echo $?'";
    Shell::new().check(&format!("{run}; true | {{ cat; {run}; }}"), "1\n0\n", 0);
}

#[test]
fn keyed_input_reaches_the_command_whole_even_if_it_is_not_cached() {
    let shell = Shell::new();
    shell.check("seq 200000 | hostcache run --stdin count cat | tail -1", "200000\n", 1);
    shell.check("seq 200000 | hostcache run --stdin count head -1", "1\n", 1);
    let large =
        "echo $(head -c 70000000 /dev/zero | TMPDIR=missing hostcache run --stdin count wc -c)";
    shell.check_uncached(large, "70000000\n", 1, "a temporary file cannot be written");
    let broken = "touch file; echo one | hostcache --dir file run --stdin count cat";
    shell.check_uncached(broken, "one\n", 1, "uncached");
}

#[test]
fn a_command_that_is_given_a_descriptor_or_a_pipe_is_not_cached() {
    let shell = Shell::new();
    shell.typed("ln -s /dev/fd/3 link; mkfifo pipe");
    let lines = [
        "hostcache run count cat <(echo $word)",
        "hostcache run count sh -c 'cat ${0#*=}' --config=<(echo $word)",
        "hostcache run count sh -c 'cat /dev/fd/3' 3<<<$word",
        "hostcache run count cat link 3<<<$word",
        "hostcache run --file /dev/fd/3 count cat /dev/fd/3 3< <(echo $word)",
        "echo $word >pipe & hostcache run count cat pipe",
        "CONFIG=/dev/fd/3 hostcache run count sh -c 'cat $CONFIG' 3<<<$word",
    ];
    for line in lines {
        let lines = format!("for word in one two; do {line}; done");
        shell.check_uncached(&lines, "one\ntwo\n", 2, "names a descriptor");
    }
}

#[test]
fn the_names_of_the_standard_streams_do_not_stop_caching() {
    let line = "echo one | hostcache run --stdin count cp /dev/stdin /dev/stdout";
    Shell::new().check(&format!("{line}; {line}"), "one\none\n", 1);
}
