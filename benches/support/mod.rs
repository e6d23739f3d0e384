//! What the benchmarks share: timing, child processes and a server.

#![allow(dead_code, reason = "each benchmark program uses a part")]

use std::fmt::Display;
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::{Barrier, OnceLock};
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use hostcache::{Access, Directory};
use rand::{RngExt, SeedableRng, rngs::StdRng};

pub const HOUR: Duration = Duration::from_secs(3600);

/// A name, and a round of its work that returns one measurement.
pub type Contender<'a> = (&'a str, &'a mut dyn FnMut() -> f64);

/// Runs the contenders in turns, so that noise falls on all alike, and prints their medians and
/// each one's ratio to the first. One round warms up and is not counted.
pub fn race(work: &str, unit: &str, rounds: usize, contenders: &mut [Contender<'_>]) -> Vec<f64> {
    let mut samples = vec![Vec::new(); contenders.len()];
    for _ in 0..=rounds {
        contenders.iter_mut().zip(&mut samples).for_each(|((_, run), samples)| samples.push(run()));
    }
    let medians: Vec<_> =
        samples.iter_mut().map(|samples| quantile(&mut samples[1..], 0.5)).collect();
    println!("{work}");
    for ((name, _), median) in contenders.iter().zip(&medians) {
        println!("  {name:<32}{median:>12.2} {unit:<4}{:>8.2}x", median / medians[0]);
    }
    medians
}

pub fn quantile(samples: &mut [f64], share: f64) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[((samples.len() - 1) as f64 * share).round() as usize]
}

/// Nanoseconds for each of `count` calls.
pub fn nanos_each<T>(count: usize, mut operation: impl FnMut(usize) -> T) -> f64 {
    let start = Instant::now();
    (0..count).for_each(|index| drop(std::hint::black_box(operation(index))));
    start.elapsed().as_nanos() as f64 / count as f64
}

pub fn micros_each<T>(count: usize, operation: impl FnMut(usize) -> T) -> f64 {
    nanos_each(count, operation) / 1000.0
}

/// Like [`nanos_each`], as each of several threads sees it while all run at once.
pub fn nanos_each_on<T>(
    threads: usize,
    count: usize,
    operation: impl Fn(usize) -> T + Sync,
) -> f64 {
    let (start, operation) = (&Barrier::new(threads), &operation);
    std::thread::scope(|scope| {
        let run = |thread: usize| {
            scope.spawn(move || {
                start.wait();
                nanos_each(count, |index| operation(index + thread * 5003))
            })
        };
        let running: Vec<_> = (0..threads).map(run).collect();
        running.into_iter().map(|thread| thread.join().unwrap()).sum::<f64>() / threads as f64
    })
}

/// Wall time in nanoseconds, which processes can compare.
pub fn now() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_nanos() as u64
}

pub fn micros_since(then: u64) -> f64 {
    now().saturating_sub(then) as f64 / 1000.0
}

pub fn key(number: usize) -> String {
    format!("product:{number}")
}

pub fn keys(count: usize) -> Vec<String> {
    (0..count).map(key).collect()
}

pub fn seeded(seed: u64) -> StdRng {
    StdRng::seed_from_u64(seed)
}

/// `count` draws from `0..keys`, in which rank `r` has the weight `1 / r^skew`.
pub fn zipf(keys: usize, skew: f64, count: usize, seed: u64) -> Vec<usize> {
    let mut total = 0.0;
    let mut cumulative = |rank: usize| {
        total += (rank as f64).powf(-skew);
        total
    };
    let bounds: Vec<_> = (1..=keys).map(&mut cumulative).collect();
    let mut random = seeded(seed);
    let draw = |point: f64| bounds.partition_point(|bound| *bound < point * bounds[keys - 1]);
    (0..count).map(|_| draw(random.random())).collect()
}

static OPERANDS: OnceLock<Vec<String>> = OnceLock::new();

/// The arguments that name files.
pub fn operands() -> &'static [String] {
    OPERANDS.get().unwrap()
}

type Role = fn(&[String]);

/// Runs the benchmarks whose names are on the command line, or all, unless this is a child.
pub fn run(benchmarks: &[(&str, fn())], roles: &[(&str, Role)]) {
    let arguments: Vec<_> =
        std::env::args().skip(1).filter(|argument| argument != "--bench").collect();
    if let [flag, role, arguments @ ..] = &arguments[..]
        && flag == "--role"
    {
        return roles.iter().find(|(name, _)| name == role).expect("a known role").1(arguments);
    }
    let names: Vec<_> = benchmarks.iter().map(|(name, _)| *name).collect();
    let (operands, wanted): (Vec<_>, Vec<_>) =
        arguments.into_iter().partition(|argument| argument.contains(['/', '.', ':']));
    assert!(wanted.iter().all(|name| names.contains(&&**name)), "the benchmarks are {names:?}");
    OPERANDS.set(operands).unwrap();
    let is_wanted = |name: &str| wanted.is_empty() || wanted.iter().any(|wanted| wanted == name);
    benchmarks.iter().filter(|(name, _)| is_wanted(name)).for_each(|(_, benchmark)| benchmark());
}

/// The lines that a child's parent sends.
pub fn orders() -> impl Iterator<Item = String> {
    std::io::stdin().lines().map_while(Result::ok)
}

/// A child process, which is killed on drop.
pub struct Process {
    child: Child,
    output: BufReader<ChildStdout>,
}

impl Process {
    /// This program again, in one of its roles.
    pub fn playing(role: &str, arguments: &[&str]) -> Self {
        Self::start(
            Command::new(std::env::current_exe().unwrap()).args(["--role", role]).args(arguments),
        )
    }

    fn start(command: &mut Command) -> Self {
        let started = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
        let mut child = started.unwrap_or_else(|error| panic!("cannot start {command:?}: {error}"));
        Self { output: BufReader::new(child.stdout.take().unwrap()), child }
    }

    pub fn say(&mut self, line: impl Display) {
        self.child.stdin.as_mut().unwrap().write_all(format!("{line}\n").as_bytes()).unwrap();
    }

    pub fn hear(&mut self) -> String {
        let mut line = String::new();
        assert!(self.output.read_line(&mut line).unwrap() > 0, "the child has ended");
        line.trim_end().to_owned()
    }

    pub fn hear_numbers(&mut self) -> Vec<f64> {
        self.hear().split(' ').map(|number| number.parse().unwrap()).collect()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.child.kill().ok();
        self.child.wait().ok();
    }
}

/// A `redis-server` of our own on loopback.
pub struct Server {
    pub url: String,
    _process: Process,
}

impl Server {
    pub fn start() -> Self {
        let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
        let port = address.port().to_string();
        let mut process = Process::start(Command::new("redis-server").args([
            "--bind",
            "127.0.0.1",
            "--port",
            &port,
            "--save",
            "",
        ]));
        while !process.hear().contains("Ready to accept") {}
        TcpStream::connect(address).unwrap();
        Self { url: format!("redis://{address}"), _process: process }
    }
}

/// A directory that is deleted on drop.
pub struct Scratch {
    pub directory: Directory,
    temp: tempfile::TempDir,
}

impl Scratch {
    pub fn new() -> Self {
        let temp = tempfile::tempdir().unwrap();
        Self { directory: open(temp.path().to_str().unwrap()), temp }
    }

    pub fn path(&self) -> &str {
        self.temp.path().to_str().unwrap()
    }

    /// The number of files, and their bytes in whole blocks.
    pub fn disk_use(&self) -> (usize, u64) {
        let (mut folders, mut files, mut bytes) = (vec![self.temp.path().to_owned()], 0, 0);
        while let Some(folder) = folders.pop() {
            for entry in std::fs::read_dir(folder).into_iter().flatten().flatten() {
                match entry.metadata() {
                    Ok(it) if it.is_dir() => folders.push(entry.path()),
                    Ok(it) => (files, bytes) = (files + 1, bytes + it.len().next_multiple_of(4096)),
                    Err(_) => {}
                }
            }
        }
        (files, bytes)
    }
}

pub fn open(path: &str) -> Directory {
    Directory::open(path, Access::Owner).unwrap()
}
