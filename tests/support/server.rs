//! A real server on a loopback port of its own, which ends with the test.
//!
//! `HOSTCACHE_TEST_SERVER` names the program: `redis-server` (the default), `valkey-server` or
//! `ruvio`. `HOSTCACHE_TEST_SERVER_ARGS` adds arguments to every server, split at spaces.

use std::fs::{self, File};
use std::net::{Ipv4Addr, TcpListener};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::process::{Command as Process, Stdio};

use hostcache::{Client, Command, Executor, Reply};

use super::{PATIENCE, eventually};

/// Below the ports that systems hand out, even with the 10,000 that a cluster's bus adds, so that
/// no outgoing connection takes the port of a server that is about to restart.
const PORTS: Range<u16> = 10_000..20_000;

const ATTEMPTS: usize = 10;

/// What Redis and Valkey, a sentinel, and Ruvio log once they have bound their ports. Going by
/// our own process's log, we never mistake another server on the port for it.
const READY: [&str; 3] = ["ready to accept connections", "sentinel id is", "server listening"];

/// A running server. Dropping it kills the process and deletes its folder.
pub struct Server {
    process: Option<std::process::Child>,
    port: u16,
    arguments: Vec<String>,
    folder: tempfile::TempDir,
}

impl Server {
    pub fn start() -> Self {
        Self::start_with(&[])
    }

    /// `arguments` come last, so they override the defaults.
    pub fn start_with(arguments: &[&str]) -> Self {
        Self::start_with_config("", arguments)
    }

    /// Also gives the text of its configuration file, as a sentinel needs.
    pub fn start_with_config(config: &str, arguments: &[&str]) -> Self {
        let common = std::env::var("HOSTCACHE_TEST_SERVER_ARGS").unwrap_or_default();
        let arguments = common.split_whitespace().chain(arguments.iter().copied());
        let mut server = Self {
            process: None,
            port: 0,
            arguments: arguments.map(str::to_owned).collect(),
            folder: tempfile::tempdir().unwrap(),
        };
        for _ in 0..ATTEMPTS {
            server.port = free_port();
            if is_ruvio() && config.is_empty() {
                // It writes its own, and would keep the last attempt's port there.
                fs::remove_file(server.config()).ok();
            } else {
                fs::write(server.config(), config).unwrap();
            }
            if server.launch() {
                return server;
            }
        }
        panic!("the server does not start:\n{}", server.log());
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    /// `host:port`.
    pub fn address(&self) -> String {
        format!("127.0.0.1:{}", self.port)
    }

    pub fn url(&self) -> String {
        format!("redis://{}", self.address())
    }

    /// Its working folder.
    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub fn client(&self) -> Client {
        patient_client(&self.url())
    }

    /// Sends one command on a new connection.
    #[track_caller]
    pub fn call(&self, words: &[&str]) -> Reply {
        call(&self.client(), words)
    }

    /// What it has logged since it last started.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.folder().join("log")).unwrap()).into_owned()
    }

    /// Kills it outright, and returns once it is gone.
    pub fn kill(&mut self) {
        if let Some(mut process) = self.process.take() {
            process.kill().ok();
            process.wait().ok();
        }
    }

    /// Kills it if it runs, and starts it again on the same port and in the same folder.
    pub fn restart(&mut self) {
        self.kill();
        assert!((0..ATTEMPTS).any(|_| self.launch()), "no restart:\n{}", self.log());
    }

    /// Returns once it is frozen. Connections are still accepted, but nothing is answered.
    #[cfg(unix)]
    pub fn freeze(&self) {
        use rustix::process::{Signal, WaitOptions, kill_process, waitpid};
        kill_process(self.pid(), Signal::STOP).unwrap();
        waitpid(Some(self.pid()), WaitOptions::UNTRACED).unwrap();
    }

    #[cfg(unix)]
    pub fn thaw(&self) {
        rustix::process::kill_process(self.pid(), rustix::process::Signal::CONT).unwrap();
    }

    #[cfg(unix)]
    fn pid(&self) -> rustix::process::Pid {
        rustix::process::Pid::from_child(self.process.as_ref().expect("the server was killed"))
    }

    fn config(&self) -> PathBuf {
        self.folder().join(if is_ruvio() { "ruvio.toml" } else { "server.conf" })
    }

    /// False if it ended instead, as it does when another process took the port first.
    fn launch(&mut self) -> bool {
        let mut command = Process::new(program());
        if is_ruvio() {
            command.arg("--config").arg(self.config()).args(["--address", &self.address()]);
            command.args(["--durability", "memory", "--data-dir"]).arg(self.folder());
        } else {
            command.arg(self.config()).args(["--port", &self.port.to_string()]);
            command.args(["--bind", "127.0.0.1"]);
            if !self.arguments.iter().any(|argument| argument == "--sentinel") {
                command.args(["--save", ""]);
            }
        }
        let log = File::create(self.folder().join("log")).unwrap();
        command.args(&self.arguments).current_dir(self.folder()).stdin(Stdio::null());
        command.env_remove("RUST_LOG");
        command.stdout(log.try_clone().unwrap()).stderr(log);
        self.process = Some(command.spawn().unwrap_or_else(|error| {
            panic!("cannot run {:?}; install it or set HOSTCACHE_TEST_SERVER: {error}", program())
        }));
        let shards = self.arguments.iter().skip_while(|it| *it != "--shards").nth(1);
        let shards = shards.map_or(1, |count| count.parse().unwrap());
        let mut has_ended = false;
        eventually("the server is ready", || {
            let log = self.log().to_lowercase();
            has_ended = self.process.as_mut().unwrap().try_wait().unwrap().is_some();
            has_ended || READY.iter().any(|line| log.matches(line).count() >= shards)
        });
        !has_ended
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.kill();
    }
}

fn program() -> PathBuf {
    let named = std::env::var_os("HOSTCACHE_TEST_SERVER").filter(|name| !name.is_empty());
    named.unwrap_or("redis-server".into()).into()
}

pub fn is_ruvio() -> bool {
    program().file_stem().is_some_and(|name| name.to_string_lossy().starts_with("ruvio"))
}

/// An even port, since Ruvio's second shard takes the next one.
fn free_port() -> u16 {
    let is_free = |port| TcpListener::bind((Ipv4Addr::LOCALHOST, port)).is_ok();
    let candidates = std::iter::repeat_with(|| rand::random_range(PORTS) & !1);
    candidates.take(1000).find(|port| is_free(*port) && is_free(port + 1)).expect("a free port")
}

/// The `ACL SETUSER` command in the deployment guide.
pub fn documented_acl() -> Vec<&'static str> {
    let page = include_str!("../../docs/deployment.md");
    let block = &page[page.find("ACL SETUSER").unwrap()..];
    block[..block.find("```").unwrap()].split_whitespace().collect()
}

/// A client that a busy machine does not time out.
pub fn patient_client(url: &str) -> Client {
    Client::builder(url).timeout(PATIENCE).build().unwrap()
}

/// Sends one command.
#[track_caller]
pub fn call(client: &Client, words: &[&str]) -> Reply {
    let command = words[1..].iter().fold(Command::new(words[0]), |it, word| it.arg(*word));
    client.execute(&[command]).unwrap().remove(0)
}
