//! A downloader with ETags and a progress bar. Several processes want one file, and one fetches it.
//!
//! With no arguments, this starts an HTTP server on loopback. It makes a download that is cut short,
//! then starts the copies, and last has the server confirm that the cached file is still current.

use std::io::{self, BufRead, BufReader, IsTerminal, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use hostcache::{Access, Blob, BlobCache, Directory, Progress};

const COPIES: usize = 4;
const FILE: &str = "/model.bin";

fn open_cache(root: &Path) -> hostcache::Result<BlobCache> {
    // A real program would use `Directory::user("its-name")`.
    let directory = Directory::open(root.join("cache"), Access::Owner)?;
    BlobCache::builder("downloads")
        .directory(&directory)
        .max_disk_bytes(1 << 30)
        .ttl(Duration::from_secs(600))
        // An expired file is worth keeping, since its ETag can spare the next download.
        .keep_previous(Duration::from_secs(90 * 24 * 3600))
        .build()
}

fn download(cache: &BlobCache, server: SocketAddr, path: &str) -> Result<Blob> {
    Ok(cache.get_or_load(&format!("http://{server}{path}"), |out| {
        let mut response = get(server, path, out.entry().previous_validator())?;
        if response.status == "304" {
            out.entry().not_modified().context("the server answered 304, but was sent no ETag")?;
            return Ok(());
        }
        ensure!(response.status == "200", "the server answered {}", response.status);
        if let Some(etag) = header(&response.head, "ETag") {
            out.entry().validator(etag);
        }
        let length = header(&response.head, "Content-Length").context("no length")?.parse()?;
        out.expect_len(length);
        let received = io::copy(&mut response.body, out)?;
        // A connection that closes early looks like the end of the file. The error discards the part.
        ensure!(received == length, "the download ended after {received} of {length} bytes");
        Ok(())
    })?)
}

fn bar(progress: Progress) -> String {
    let filled = progress.expected.and_then(|all| (progress.written * 40).checked_div(all));
    format!("[{:40}] {} KiB", "#".repeat(filled.unwrap_or(0) as usize), progress.written >> 10)
}

/// All that one copy does. It has a bar whether it downloads the file or waits for another copy to.
fn be_a_copy(root: &Path, server: SocketAddr) -> Result<()> {
    let cache = open_cache(root)?.on_progress(|progress| println!("{}", bar(progress)));
    let mut blob = download(&cache, server, FILE)?;
    println!("read {} bytes", io::copy(&mut blob, &mut io::sink())?);
    Ok(())
}

fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    match &arguments[..] {
        [] => demonstrate(tempfile::tempdir()?.path()),
        [flag, root, server] if flag == "--copy" => be_a_copy(Path::new(root), server.parse()?),
        _ => bail!("usage: download"),
    }
}

fn demonstrate(root: &Path) -> Result<()> {
    let (cache, server) = (open_cache(root)?, Server::start()?);
    let key = format!("http://{}{FILE}", server.address);

    server.orders.send(Order::HangUp)?;
    let error = download(&cache, server.address, FILE).err().context("a part was accepted")?;
    println!("cut short: {error}; the server answered {}", server.answers());
    ensure!(cache.get(&key)?.is_none(), "a part was cached");

    run_copies(root, &server)?;
    println!("{COPIES} copies: the server answered {}", server.answers());

    // This stands in for the ten minutes of the lifetime.
    cache.expire(&key)?;
    let blob = download(&cache, server.address, FILE)?;
    println!("revalidated: {} bytes; the server answered {}", blob.len(), server.answers());
    Ok(())
}

/// Shows the latest line of each copy. The server pauses halfway until each has printed one.
fn run_copies(root: &Path, server: &Server) -> Result<()> {
    let mut command = Command::new(std::env::current_exe()?);
    command.arg("--copy").arg(root).arg(server.address.to_string()).stdout(Stdio::piped());
    let mut copies = (0..COPIES).map(|_| command.spawn()).collect::<io::Result<Vec<_>>>()?;
    let (sender, lines) = mpsc::channel();
    for (row, output) in copies.iter_mut().filter_map(|copy| copy.stdout.take()).enumerate() {
        let (sender, lines) = (sender.clone(), BufReader::new(output).lines());
        thread::spawn(move || {
            lines.map_while(Result::ok).try_for_each(|line| sender.send((row, line)))
        });
    }
    drop(sender);

    let mut rows = vec![String::new(); COPIES];
    for (row, line) in lines {
        let is_first = std::mem::replace(&mut rows[row], format!("copy {row}: {line}")).is_empty();
        if is_first && !rows.iter().any(String::is_empty) {
            server.orders.send(Order::Finish)?;
        }
        if io::stdout().is_terminal() {
            // Each row erases what was there, and then the cursor goes back up.
            println!("{}\x1b[K\x1b[{COPIES}F", rows.join("\x1b[K\n"));
        }
    }
    if io::stdout().is_terminal() {
        print!("\x1b[J");
    }
    println!("{}", rows.join("\n"));
    copies.iter_mut().try_for_each(|copy| {
        ensure!(copy.wait()?.success(), "a copy failed");
        Ok(())
    })
}

struct Response {
    status: String,
    head: Vec<String>,
    body: BufReader<TcpStream>,
}

/// Stands in for an HTTP client, such as ureq.
fn get(server: SocketAddr, path: &str, etag: Option<&str>) -> Result<Response> {
    let mut stream = TcpStream::connect(server)?;
    stream.set_read_timeout(Some(Duration::from_secs(60)))?;
    let condition = etag.map(|etag| format!("If-None-Match: {etag}\r\n")).unwrap_or_default();
    write!(stream, "GET {path} HTTP/1.0\r\n{condition}\r\n")?;
    let mut body = BufReader::new(stream);
    let head = read_head(&mut body)?;
    let status = head.first().and_then(|line| line.split(' ').nth(1)).context("no status")?;
    Ok(Response { status: status.to_owned(), head, body })
}

fn read_head(stream: impl BufRead) -> io::Result<Vec<String>> {
    stream.lines().take_while(|line| !line.as_ref().is_ok_and(String::is_empty)).collect()
}

fn header<'a>(head: &'a [String], name: &str) -> Option<&'a str> {
    let mut fields = head.iter().filter_map(|line| line.split_once(':'));
    fields.find(|(field, _)| field.eq_ignore_ascii_case(name)).map(|(_, value)| value.trim())
}

/// Serves one file slowly, and waits for an order halfway through each download.
struct Server {
    address: SocketAddr,
    orders: Sender<Order>,
    statuses: Receiver<&'static str>,
}

enum Order {
    Finish,
    HangUp,
}

impl Server {
    fn start() -> io::Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0")?;
        let address = listener.local_addr()?;
        let ((orders, ordered), (answered, statuses)) = (mpsc::channel(), mpsc::channel());
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                if let Err(error) = Self::serve(&stream, &ordered, &answered) {
                    eprintln!("server: {error}");
                }
            }
        });
        Ok(Self { address, orders, statuses })
    }

    fn serve(
        mut stream: &TcpStream,
        orders: &Receiver<Order>,
        statuses: &Sender<&'static str>,
    ) -> Result<()> {
        const ETAG: &str = "\"v1\"";
        const CHUNK: u64 = 256 << 10;
        const CHUNKS: u64 = 32;

        if header(&read_head(BufReader::new(stream))?, "If-None-Match") == Some(ETAG) {
            statuses.send("304")?;
            return Ok(write!(stream, "HTTP/1.0 304 Not Modified\r\nETag: {ETAG}\r\n\r\n")?);
        }
        statuses.send("200")?;
        let length = CHUNK * CHUNKS;
        write!(stream, "HTTP/1.0 200 OK\r\nETag: {ETAG}\r\nContent-Length: {length}\r\n\r\n")?;
        for chunk in 0..CHUNKS {
            if chunk == CHUNKS / 2 && matches!(orders.recv()?, Order::HangUp) {
                break;
            }
            io::copy(&mut io::repeat(chunk as u8).take(CHUNK), &mut stream)?;
            thread::sleep(Duration::from_millis(30));
        }
        Ok(())
    }

    /// The status of each response since the last call.
    fn answers(&self) -> String {
        self.statuses.try_iter().collect::<Vec<_>>().join(", ")
    }
}
