//! One worker: a few threads that answer `GET` and `PUT` on `/products/{id}`.

use anyhow::{Result, anyhow};
use hostcache::{Access, Cache, Directory};
use rusqlite::{Connection, OptionalExtension};
use std::io::{self, Read};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::{path::Path, sync::Arc, thread, time::Duration};
use tiny_http::{Method, Request, Response, Server};

/// Names by product id. `None` is a cached "no such row".
type Names = Cache<Option<String>>;

static QUERIES: AtomicUsize = AtomicUsize::new(0);

pub fn connect(folder: &Path) -> rusqlite::Result<Connection> {
    Connection::open(folder.join("shop.db"))
}

/// Prints its URL, and serves until its input closes.
pub fn run(folder: &Path) -> Result<()> {
    let dir = Directory::open(folder.join("cache"), Access::Owner)?;
    let cache = Names::builder("products").directory(&dir).ttl(Duration::from_secs(300)).build()?;
    let server = Arc::new(Server::http("127.0.0.1:0").map_err(|error| anyhow!(error))?);
    for _ in 0..4 {
        let (server, cache, database) = (server.clone(), cache.clone(), connect(folder)?);
        thread::spawn(move || {
            for mut request in server.incoming_requests() {
                let (status, body) = route(&cache, &database, &mut request)
                    .inspect_err(|error| eprintln!("{error:#}"))
                    .unwrap_or((500, String::new()));
                let _ = request.respond(Response::from_string(body).with_status_code(status));
            }
        });
    }
    println!("http://{}", server.server_addr());
    io::copy(&mut io::stdin(), &mut io::sink())?;
    Ok(())
}

fn route(cache: &Names, database: &Connection, request: &mut Request) -> Result<(u16, String)> {
    let id = request.url().strip_prefix("/products/").and_then(|id| id.parse().ok());
    Ok(match (request.method(), id) {
        (Method::Get, Some(id)) => {
            read(cache, database, id)?.map_or((404, String::new()), |name| (200, name))
        }
        (Method::Put, Some(id)) => match io::read_to_string(request.as_reader().take(1025)) {
            Ok(name) if name.len() <= 1024 => {
                write(cache, database, id, &name).map(|()| (204, String::new()))?
            }
            _ => (400, "a name is up to 1 KiB of UTF-8".to_owned()),
        },
        _ if request.url() == "/queries" => (200, QUERIES.load(Ordering::Relaxed).to_string()),
        _ => (404, String::new()),
    })
}

fn read(cache: &Names, database: &Connection, id: i64) -> Result<Option<String>> {
    Ok(cache.get_or_load_with(&id.to_string(), |entry| {
        QUERIES.fetch_add(1, Ordering::Relaxed);
        let sql = "SELECT name FROM products WHERE id = ?1";
        let name: Option<String> = database.query_row(sql, [id], |row| row.get(0)).optional()?;
        if name.is_none() {
            entry.fresh_for(Duration::from_secs(30));
        }
        Ok::<_, rusqlite::Error>(name)
    })?)
}

fn write(cache: &Names, database: &Connection, id: i64, name: &str) -> Result<()> {
    database.execute("REPLACE INTO products VALUES (?1, ?2)", (id, name))?;
    // Not `set`: two writers could reach the database in one order and the cache in the other.
    Ok(cache.remove(&id.to_string())?)
}
