//! Drives real copies of the service over HTTP.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

/// It only keeps a failure from hanging.
const PATIENCE: Duration = Duration::from_secs(60);

struct Service {
    process: Child,
    lines: Receiver<String>,
    address: String,
}

impl Service {
    fn start(folder: &Path) -> Self {
        let mut command = Command::new(env!("CARGO_BIN_EXE_hostcache-async-service"));
        command.arg(folder.join("shop")).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut process = command.spawn().unwrap();
        let (output, (sender, lines)) = (process.stdout.take().unwrap(), mpsc::channel());
        std::thread::spawn(move || {
            BufReader::new(output).lines().map_while(Result::ok).try_for_each(|it| sender.send(it))
        });
        let mut service = Self { process, lines, address: String::new() };
        service.address = service.hear().strip_prefix("listening on ").unwrap().to_owned();
        service
    }

    fn hear(&self) -> String {
        self.lines.recv_timeout(PATIENCE).unwrap()
    }

    fn request(&self, id: &str) -> TcpStream {
        let mut stream = TcpStream::connect(&self.address).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        let request =
            format!("GET /products/{id} HTTP/1.1\r\nHost: shop\r\nConnection: close\r\n\r\n");
        stream.write_all(request.as_bytes()).unwrap();
        stream
    }

    /// Returns once the request's loader is running.
    fn request_and_load(&self, id: &str) -> TcpStream {
        let stream = self.request(id);
        assert_eq!(self.hear(), format!("loading {id:?}"));
        stream
    }

    fn supply(&mut self, product: &str) {
        writeln!(self.process.stdin.as_ref().unwrap(), "{product}").unwrap();
    }

    /// Ends the service, and returns the loads that the test has not heard of.
    fn further_loads(mut self) -> Vec<String> {
        self.process.kill().unwrap();
        self.lines.iter().collect()
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        self.process.kill().ok();
        self.process.wait().ok();
    }
}

fn body(mut stream: TcpStream) -> String {
    let mut response = String::new();
    stream.read_to_string(&mut response).unwrap();
    response.split_once("\r\n\r\n").unwrap().1.to_owned()
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "counts threads through /proc")]
fn six_hundred_requests_for_a_slow_key_take_few_threads_and_stall_no_hit() {
    let folder = tempfile::tempdir().unwrap();
    let mut service = Service::start(folder.path());
    let warm = service.request_and_load("warm");
    service.supply("teapot");
    assert_eq!(body(warm), "teapot");

    let first = service.request_and_load("slow");
    let tasks = format!("/proc/{}/task", service.process.id());
    let mut waiting = Vec::new();
    for _ in 0..599 {
        waiting.push(service.request("slow"));
        assert_eq!(body(service.request("warm")), "teapot");
        let threads = std::fs::read_dir(&tasks).unwrap().count();
        assert!(threads < 40, "{threads} threads");
    }
    drop(waiting);
    service.supply("kettle");
    assert_eq!(body(first), "kettle");
    assert_eq!(service.further_loads(), [""; 0]);
}

#[test]
fn two_processes_load_once() {
    let folder = tempfile::tempdir().unwrap();
    let [mut loader, mut waiter] = [(); 2].map(|()| Service::start(folder.path()));
    let requests = [loader.request_and_load("42"), waiter.request("42")];
    // By the time that it has loaded another key, the waiter has found this one taken.
    let other = waiter.request_and_load("other");
    waiter.supply("kettle");
    assert_eq!(body(other), "kettle");
    loader.supply("teapot");
    assert_eq!(requests.map(body), ["teapot"; 2]);
    assert_eq!(waiter.further_loads(), [""; 0]);
}

#[test]
fn a_waiter_takes_over_when_the_loading_request_is_cancelled() {
    let folder = tempfile::tempdir().unwrap();
    let (loader, mut waiter) = (Service::start(folder.path()), Service::start(folder.path()));
    let (cancelled, waiting) = (loader.request_and_load("42"), waiter.request("42"));
    drop(cancelled);
    assert_eq!(waiter.hear(), r#"loading "42""#);
    waiter.supply("teapot");
    assert_eq!([waiting, loader.request("42")].map(body), ["teapot"; 2]);
}
