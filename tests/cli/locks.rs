//! `lock`, against the library's lockers.

#![cfg(unix)]

use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::time::Duration;

use hostcache::{FileLocker, Locker, RespLocker};

use crate::Program;
use crate::support::Sandbox;
use crate::support::server::Server;

fn excludes_and_is_excluded(program: &Program, locker: &dyn Locker) {
    let lock = |rest: &[&'static str]| [&["lock", "--locker", "jobs", "nightly"], rest].concat();
    let guard = locker.acquire("nightly", Duration::ZERO).unwrap().unwrap();
    for timeout in ["0", "0.01", "10ms"] {
        program.fails(&lock(&["--timeout", timeout, "--", "echo", "ran"]), 75, "holds the lock");
    }
    drop(guard);

    let mut holder = program
        .command(&lock(&["--", "sh", "-c", "echo running; read line; exit 7"]))
        .stdin(Stdio::piped())
        .spawn()
        .unwrap();
    assert_eq!(
        BufReader::new(holder.stdout.take().unwrap()).lines().next().unwrap().unwrap(),
        "running"
    );
    assert!(locker.acquire("nightly", Duration::ZERO).unwrap().is_none());
    assert_eq!(holder.wait().unwrap().code(), Some(7));
    let killed = program.command(&lock(&["--", "sh", "-c", "kill -KILL $$"])).output().unwrap();
    assert_eq!(killed.status.code(), Some(137));
    program.fails(&lock(&["--", "no-such-program"]), 127, "no-such-program");
    assert_eq!(program.text(&lock(&["--", "echo", "$HOME; *"])), "$HOME; *\n");
    assert!(locker.acquire("nightly", Duration::ZERO).unwrap().is_some());
}

#[test]
fn lock_takes_the_file_lockers_lock() {
    let sandbox = Sandbox::new();
    let locker = FileLocker::new(&sandbox.directory(), "jobs").unwrap();
    excludes_and_is_excluded(&Program::at(&["--dir", &sandbox.root]), &locker);
}

#[test]
#[ignore = "needs a server"]
fn lock_takes_the_server_lockers_lock() {
    let server = Server::start();
    let locker = RespLocker::new(&server.client(), "jobs").unwrap();
    excludes_and_is_excluded(&Program::at(&["--server", &server.url()]), &locker);
}

#[test]
fn lock_creates_a_directory_only_on_request() {
    let sandbox = Sandbox::new();
    let program = Program::at(&["--dir", &sandbox.root]);
    program.fails(&["lock", "job", "--", "echo", "ran"], 3, "no hostcache directory");
    assert_eq!(program.text(&["lock", "--create", "job", "--", "echo", "ran"]), "ran\n");
}
