//! Runs on a terminal.

use std::fs::File;
use std::io::{BufRead, BufReader, Lines, Write};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::Child;

use rustix::fs::{Mode, OFlags};
use rustix::process::{Signal, ioctl_tiocsctty, setsid};
use rustix::pty::{OpenptFlags, grantpt, openpt, ptsname, unlockpt};

use super::Shell;

struct Terminal {
    shell: Child,
    keyboard: File,
    screen: Lines<BufReader<File>>,
}

impl Terminal {
    fn open(shell: &Shell, lines: &str) -> Self {
        let keyboard = File::from(openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY).unwrap());
        grantpt(&keyboard).and_then(|()| unlockpt(&keyboard)).unwrap();
        let name = ptsname(&keyboard, Vec::new()).unwrap();
        let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC;
        let device = rustix::fs::open(name, flags, Mode::empty()).unwrap();
        let stream = || device.try_clone().unwrap();
        let mut bash = shell.bash(&format!("stty -echo; {lines}"));
        bash.stdin(stream()).stdout(stream()).stderr(stream());
        #[allow(unsafe_code)]
        // SAFETY: the closure only makes two system calls.
        unsafe {
            bash.pre_exec(|| Ok(setsid().and_then(|_| ioctl_tiocsctty(rustix::stdio::stdin()))?));
        }
        let screen = BufReader::new(keyboard.try_clone().unwrap()).lines();
        Self { shell: bash.spawn().unwrap(), keyboard, screen }
    }

    #[track_caller]
    fn expect(&mut self, lines: &[&str]) {
        for line in lines {
            assert_eq!(self.screen.next().unwrap().unwrap(), *line);
        }
    }
}

#[test]
fn a_run_on_a_terminal_is_cached_with_its_streams_in_order() {
    let shell = Shell::new();
    let run = "hostcache run count sh -c 'echo 1; echo 2 >&2; echo 3'";
    let mut terminal = Terminal::open(&shell, &format!("{run}; {run}; :"));
    terminal.expect(&["1", "2", "3", "1", "2", "3"]);
    assert!(terminal.shell.wait().unwrap().success());
    assert_eq!(shell.runs(), 1);
}

#[test]
fn what_was_typed_is_not_replayed_to_a_run_with_no_input() {
    let shell = Shell::new();
    let run = "hostcache run sh -c 'read word; echo \"[$word]\"'";
    let mut terminal = Terminal::open(&shell, &format!("echo ready; {run}; {run} </dev/null; :"));
    terminal.expect(&["ready"]);
    terminal.keyboard.write_all(b"typed\n").unwrap();
    terminal.expect(&["[typed]", "[]"]);
    terminal.shell.wait().unwrap();
}

#[test]
fn an_interrupt_from_a_process_is_passed_on_in_the_foreground_too() {
    let shell = Shell::new();
    let lines = "exec hostcache run sh -c 'echo ready; read line; kill -INT $PPID; exec cat'";
    let mut terminal = Terminal::open(&shell, lines);
    terminal.expect(&["ready"]);
    terminal.keyboard.write_all(b"\n").unwrap();
    let status = terminal.shell.wait().unwrap();
    assert_eq!(status.signal(), Some(Signal::INT.as_raw()));
}

#[test]
#[cfg(target_os = "linux")]
fn an_interrupt_from_the_keyboard_is_not_passed_on_a_second_time() {
    use rustix::process::{Pid, kill_process};
    // In a session of its own, the command gets only what is passed on.
    let (shell, script) = (
        Shell::new(),
        "trap 'echo INT' INT; trap 'echo TERM; exit' TERM; \
                                          exec 3<gate; cat <&3 & echo ready; wait; wait",
    );
    let _gate = shell.gate();
    let lines = format!("stty echo; exec hostcache run setsid sh -c \"{script}\"");
    let mut terminal = Terminal::open(&shell, &lines);
    terminal.expect(&["ready"]);
    terminal.keyboard.write_all(b"\x03\n").unwrap();
    terminal.expect(&["^C"]);
    kill_process(Pid::from_child(&terminal.shell), Signal::TERM).unwrap();
    terminal.expect(&["TERM"]);
    terminal.shell.wait().unwrap();
}

#[test]
fn a_refresh_has_no_terminal_and_outlives_the_callers() {
    let shell = Shell::new();
    let script = "if [ -p gate ]; then exec <gate; touch begun; cat; fi; \
                  (exec </dev/tty) 2>/dev/null && echo terminal || echo none";
    let run = |options| format!("hostcache run {options} sh -c '{script}'; :");
    let last_line = |options| {
        let mut terminal = Terminal::open(&shell, &run(options));
        let line = terminal.screen.next().unwrap().unwrap();
        assert!(terminal.shell.wait().unwrap().success());
        line
    };
    assert_eq!(last_line("--stale 0"), "terminal");
    let gate = shell.gate();
    assert_eq!(last_line("--stale 0"), "terminal");
    crate::support::eventually("the refresh begins", || shell.0.path("begun").exists());
    drop(gate);
    crate::support::eventually("it is stored", || last_line("") == "none");
}
