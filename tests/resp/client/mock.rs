//! A server on a loopback port or a Unix socket, which answers as a test tells it to.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Condvar, Mutex};
use std::thread;

use hostcache::{Client, ClientBuilder, Command, Executor, FillProtocol, Reply, RespStore, Result};

use crate::support::{PATIENCE, eventually};

pub const OK: &str = "+OK\r\n";
pub const NIL: &str = "$-1\r\n";

pub fn bulk(text: &str) -> String {
    format!("${}\r\n{text}\r\n", text.len())
}

pub struct Request<'a> {
    pub words: Vec<String>,
    peer: &'a mut dyn Write,
    is_last: bool,
}

impl Request<'_> {
    pub fn words(&self) -> Vec<&str> {
        self.words.iter().map(String::as_str).collect()
    }

    /// Sends bytes ahead of the script's answer. False if the client has gone.
    pub fn send(&mut self, bytes: &str) -> bool {
        self.peer.write_all(bytes.as_bytes()).is_ok()
    }

    /// Closes the connection after `last_words`.
    pub fn hang_up(&mut self, last_words: &str) -> String {
        self.is_last = true;
        last_words.to_owned()
    }
}

struct Shared {
    script: Box<dyn Fn(&mut Request<'_>) -> String + Send + Sync>,
    received: Mutex<Vec<Vec<String>>>,
    /// What closes each connection that was accepted.
    closers: Mutex<Vec<Box<dyn Fn() + Send>>>,
    is_stopped: AtomicBool,
}

pub struct Mock {
    /// `host:port`, or a socket's path.
    pub address: String,
    shared: Arc<Shared>,
    wake_listener: Box<dyn Fn() + Send + Sync>,
}

macro_rules! listen {
    ($listener:expr, $address:expr, $stream:ty, $script:expr) => {{
        let (listener, address) = ($listener, $address);
        let shared = Arc::new(Shared {
            script: Box::new($script),
            received: Mutex::default(),
            closers: Mutex::default(),
            is_stopped: AtomicBool::new(false),
        });
        let (served, target) = (shared.clone(), address.clone());
        let listener = Arc::new(listener);
        let accepting = listener.clone();
        thread::spawn(move || {
            for stream in
                accepting.incoming().flatten().take_while(|_| !served.is_stopped.load(SeqCst))
            {
                let (shared, twin) = (served.clone(), stream.try_clone().unwrap());
                served
                    .closers
                    .lock()
                    .unwrap()
                    .push(Box::new(move || drop(twin.shutdown(Shutdown::Both))));
                thread::spawn(move || {
                    serve(&shared, &stream, &stream);
                    stream.shutdown(Shutdown::Both).ok();
                });
            }
        });
        let wake_listener = Box::new(move || {
            // Held, so that the address is still ours.
            let _listener = &listener;
            <$stream>::connect(&target).ok();
        });
        Mock { address, shared, wake_listener }
    }};
}

impl Mock {
    /// The script returns the bytes to answer with, which may be none.
    pub fn start(script: impl Fn(&mut Request<'_>) -> String + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap().to_string();
        listen!(listener, address, TcpStream, script)
    }

    #[cfg(unix)]
    pub fn at_path(
        path: &std::path::Path,
        script: impl Fn(&mut Request<'_>) -> String + Send + Sync + 'static,
    ) -> Self {
        use std::os::unix::net::{UnixListener, UnixStream};
        listen!(
            UnixListener::bind(path).unwrap(),
            path.to_str().unwrap().to_owned(),
            UnixStream,
            script
        )
    }

    pub fn always(answer: &str) -> Self {
        let answer = answer.to_owned();
        Self::start(move |_| answer.clone())
    }

    pub fn port(&self) -> u16 {
        self.address.rsplit_once(':').unwrap().1.parse().unwrap()
    }

    pub fn builder(&self) -> ClientBuilder {
        Client::builder(&self.address).timeout(PATIENCE)
    }

    pub fn client(&self) -> Client {
        self.builder().build().unwrap()
    }

    pub fn connections(&self) -> usize {
        self.shared.closers.lock().unwrap().len()
    }

    pub fn close_connections(&self) {
        self.shared.closers.lock().unwrap().iter().for_each(|close| close());
    }

    /// The commands since the last call.
    pub fn take(&self) -> Vec<Vec<String>> {
        std::mem::take(&mut self.shared.received.lock().unwrap())
    }

    pub fn take_lines(&self) -> Vec<String> {
        self.take().iter().map(|words| words.join(" ")).collect()
    }

    pub fn take_names(&self) -> Vec<String> {
        self.take().into_iter().map(|mut words| words.remove(0)).collect()
    }

    pub fn count(&self, name: &str) -> usize {
        self.shared.received.lock().unwrap().iter().filter(|words| words[0] == name).count()
    }

    #[track_caller]
    pub fn await_count(&self, name: &str, count: usize) {
        eventually(&format!("{name} arrives {count} times"), || self.count(name) >= count);
    }
}

impl Drop for Mock {
    fn drop(&mut self) {
        self.shared.is_stopped.store(true, SeqCst);
        (self.wake_listener)();
        self.close_connections();
    }
}

fn serve(shared: &Shared, input: impl Read, mut peer: impl Write) {
    let mut input = BufReader::new(input);
    while let Some(words) = read_command(&mut input) {
        shared.received.lock().unwrap().push(words.clone());
        let mut request = Request { words, peer: &mut peer, is_last: false };
        let answer = (shared.script)(&mut request);
        if !request.send(&answer) || request.is_last {
            return;
        }
    }
}

fn read_command(input: &mut impl BufRead) -> Option<Vec<String>> {
    fn length(input: &mut impl BufRead, mark: char) -> Option<usize> {
        let mut line = String::new();
        input.read_line(&mut line).ok()?;
        line.strip_prefix(mark)?.strip_suffix("\r\n")?.parse().ok()
    }
    (0..length(input, '*')?)
        .map(|_| {
            let mut bytes = vec![0; length(input, '$')? + 2];
            input.read_exact(&mut bytes).ok()?;
            Some(String::from_utf8_lossy(bytes.strip_suffix(b"\r\n")?).into_owned())
        })
        .collect()
}

/// Holds threads until a test opens it.
#[derive(Clone, Default)]
pub struct Gate(Arc<(Mutex<bool>, Condvar)>);

impl Gate {
    pub fn open(&self) {
        *self.0.0.lock().unwrap() = true;
        self.0.1.notify_all();
    }

    pub fn pass(&self) {
        let (is_open, opened) = &*self.0;
        let waited =
            opened.wait_timeout_while(is_open.lock().unwrap(), PATIENCE, |is_open| !*is_open);
        assert!(*waited.unwrap().0, "the gate was never opened");
    }
}

/// Sends `name key`, which the client takes for a write.
pub fn call(client: &Client, name: &str, key: &str) -> Result<Reply> {
    Ok(client.execute(&[Command::new(name).key(key)])?.remove(0))
}

/// A store that asks the server nothing about itself.
pub fn store_with(client: &Client, protocol: FillProtocol) -> RespStore {
    RespStore::builder(client).fill_protocol(protocol).build().unwrap()
}

pub fn plain_store(client: &Client) -> RespStore {
    store_with(client, FillProtocol::Native)
}

/// Answers `GET` with an entry that holds the end of its own key, and all else with `OK`.
pub fn echo(request: &mut Request<'_>) -> String {
    match request.words()[..] {
        ["GET", key] => bulk(&format!("RDC1\n0\n0\n{}", key.rsplit(':').next().unwrap())),
        _ => OK.to_owned(),
    }
}
