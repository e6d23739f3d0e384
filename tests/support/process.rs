//! Real child processes, which the test binary plays itself.
//!
//! A test calls [`Child::spawn`] with a closure that captures nothing. The child runs that same
//! closure, found by its offset in the binary, and talks to the test in lines.

use std::io::{BufRead, BufReader, Write};
use std::process::{ChildStdin, Command, ExitStatus, Stdio};
use std::sync::mpsc;
use std::time::Duration;

/// How long a test waits for something that must happen. It only keeps failures from hanging.
pub const PATIENCE: Duration = Duration::from_secs(60);

const ROLE: &str = "HOSTCACHE_TEST_ROLE";
const ARGUMENTS: &str = "HOSTCACHE_TEST_ARGUMENTS";
const ACCOUNT: &str = "HOSTCACHE_TEST_ACCOUNT";
const SEPARATOR: &str = "\u{1f}";

/// Sets a child's lines apart from the test harness's own output.
const MARK: &str = "@child ";

pub type Role = fn(&Parent);

/// The child's view of the test.
pub struct Parent {
    arguments: Vec<String>,
}

impl Parent {
    pub fn argument(&self, index: usize) -> &str {
        &self.arguments[index]
    }

    pub fn say(&self, line: impl std::fmt::Display) {
        std::io::stdout().write_all(format!("\n{MARK}{line}\n").as_bytes()).unwrap();
    }

    /// The test's next line, or `None` once it has no more to say.
    pub fn hear(&self) -> Option<String> {
        std::io::stdin().lines().next().map(Result::unwrap)
    }
}

/// A user to run a child as. The ids need not be in the account database.
#[derive(Clone, Copy, Debug)]
pub struct Account {
    pub uid: u32,
    pub gid: u32,
    /// A supplementary group.
    pub group: u32,
    pub umask: u32,
}

/// A running child. Dropping it kills the process.
pub struct Child {
    process: std::process::Child,
    input: Option<ChildStdin>,
    lines: mpsc::Receiver<String>,
}

impl Child {
    pub fn spawn(arguments: &[&str], role: Role) -> Self {
        Self::spawn_with(arguments, |_| {}, role)
    }

    /// Needs root.
    pub fn spawn_as(account: Account, arguments: &[&str], role: Role) -> Self {
        let Account { uid, gid, group, umask } = account;
        let account = format!("{uid} {gid} {group} {umask}");
        Self::spawn_with(arguments, |command| _ = command.env(ACCOUNT, account), role)
    }

    pub fn spawn_with(arguments: &[&str], adjust: impl FnOnce(&mut Command), role: Role) -> Self {
        let mut command = Command::new(std::env::current_exe().unwrap());
        command
            .args(["--exact", "support::process::child", "--ignored", "--nocapture"])
            .env(ROLE, (role as usize).wrapping_sub(anchor()).to_string())
            .env(ARGUMENTS, arguments.join(SEPARATOR))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped());
        adjust(&mut command);
        let mut process = command.spawn().unwrap();
        let output = BufReader::new(process.stdout.take().unwrap());
        let (sender, lines) = mpsc::channel();
        std::thread::spawn(move || {
            let mut said = output.lines().map_while(Result::ok);
            said.try_for_each(|line| {
                line.strip_prefix(MARK).map_or(Ok(()), |line| sender.send(line.to_owned()))
            })
        });
        Self { input: process.stdin.take(), process, lines }
    }

    pub fn id(&self) -> u32 {
        self.process.id()
    }

    pub fn say(&mut self, line: impl std::fmt::Display) {
        self.input.as_mut().unwrap().write_all(format!("{line}\n").as_bytes()).unwrap();
    }

    #[track_caller]
    pub fn hear(&self) -> String {
        self.lines.recv_timeout(PATIENCE).expect("the child's next line")
    }

    /// A line that the child has already said.
    pub fn try_hear(&self) -> Option<String> {
        self.lines.try_recv().ok()
    }

    #[track_caller]
    pub fn expect(&self, line: &str) {
        assert_eq!(self.hear(), line);
    }

    #[track_caller]
    pub fn ask(&mut self, line: impl std::fmt::Display) -> String {
        self.say(line);
        self.hear()
    }

    /// Closes the child's input and waits for it to end.
    pub fn wait(&mut self) -> ExitStatus {
        self.input = None;
        super::eventually("the child ends", || self.process.try_wait().unwrap().is_some());
        self.process.wait().unwrap()
    }

    #[track_caller]
    pub fn finish(mut self) {
        assert!(self.wait().success(), "the child failed");
    }

    /// Kills the child outright, and returns once it is gone.
    pub fn kill(self) {}

    /// Freezes the child, and returns once it is frozen.
    #[cfg(unix)]
    pub fn stop(&self) {
        use rustix::process::{WaitOptions, waitpid};
        rustix::process::kill_process(self.pid(), rustix::process::Signal::STOP).unwrap();
        waitpid(Some(self.pid()), WaitOptions::UNTRACED).unwrap();
    }

    #[cfg(unix)]
    pub fn resume(&self) {
        rustix::process::kill_process(self.pid(), rustix::process::Signal::CONT).unwrap();
    }

    #[cfg(unix)]
    fn pid(&self) -> rustix::process::Pid {
        rustix::process::Pid::from_child(&self.process)
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        self.process.kill().ok();
        self.process.wait().ok();
    }
}

/// A fixed point in the binary, since it is loaded at another address each time.
fn anchor() -> usize {
    static ANCHOR: u8 = 0;
    (&raw const ANCHOR) as usize
}

#[test]
#[ignore = "the entry point of child processes, not a test"]
#[allow(unsafe_code)]
fn child() {
    let offset: usize = std::env::var(ROLE).expect("only Child::spawn runs this").parse().unwrap();
    // SAFETY: the parent is this same executable, and it took the offset from a `Role`.
    let role = unsafe { std::mem::transmute::<usize, Role>(anchor().wrapping_add(offset)) };
    #[cfg(unix)]
    if let Ok(account) = std::env::var(ACCOUNT) {
        let ids: Vec<u32> = account.split(' ').map(|id| id.parse().unwrap()).collect();
        // SAFETY: these calls take plain numbers, and a pointer to one group id.
        unsafe {
            assert_eq!(libc::setgroups(1, &ids[2]), 0, "this test needs root");
            assert_eq!(libc::setgid(ids[1]), 0);
            assert_eq!(libc::setuid(ids[0]), 0);
            libc::umask(ids[3] as libc::mode_t);
        }
    }
    let arguments = std::env::var(ARGUMENTS).unwrap_or_default();
    role(&Parent { arguments: arguments.split(SEPARATOR).map(str::to_owned).collect() });
}
