//! A short-lived program that needs an access token, of which 50 copies fetch one between them.
//!
//! The refresh token works only once, so a second fetch would log the user out. With no arguments,
//! this logs in, lets the access token expire, starts the copies, and counts their fetches.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use hostcache::{Access, Cache, Directory, OnWaitTimeout};
use serde::{Deserialize, Serialize};

const COPIES: usize = 50;

#[derive(Clone, Serialize, Deserialize)]
struct Token {
    access: String,
    refresh: String,
    lifetime: Duration,
}

fn open_cache(root: &Path) -> hostcache::Result<Cache<Token>> {
    // A real program would use `Directory::user("its-name")`.
    let directory = Directory::open(root.join("cache"), Access::Owner)?;
    Cache::builder("tokens")
        .directory(&directory)
        // The refresh token is needed long after the access token has expired.
        .keep_previous(Duration::from_secs(30 * 24 * 3600))
        // Better to fail than to spend a refresh token that another copy is spending.
        .wait(Duration::from_secs(30))
        .on_wait_timeout(OnWaitTimeout::Fail)
        .build()
}

/// All that one copy does.
fn access_token(root: &Path) -> Result<Token> {
    let provider = Provider(root);
    let token = open_cache(root)?.get_or_load_with("token", |entry| {
        let token = match entry.previous() {
            Some(expired) => provider.refresh(&expired.refresh)?,
            None => provider.log_in()?,
        };
        entry.ttl(token.lifetime);
        anyhow::Ok(token)
    })?;
    Ok(token)
}

fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    match &arguments[..] {
        [] => run_copies(tempfile::tempdir()?.path())?,
        [flag, root] if flag == "--copy" => println!("{}", access_token(Path::new(root))?.access),
        _ => bail!("usage: token"),
    }
    Ok(())
}

fn run_copies(root: &Path) -> Result<()> {
    let first = access_token(root)?;
    std::thread::sleep(2 * first.lifetime);
    let fetches_before = Provider(root).fetches()?;

    let mut command = Command::new(std::env::current_exe()?);
    command.arg("--copy").arg(root).stdout(Stdio::piped());
    let copies = (0..COPIES).map(|_| command.spawn()).collect::<io::Result<Vec<_>>>()?;
    let mut tokens = Vec::new();
    for copy in copies {
        let output = copy.wait_with_output()?;
        if output.status.success() {
            tokens.push(String::from_utf8(output.stdout)?.trim().to_owned());
        }
    }

    let fetches = Provider(root).fetches()? - fetches_before;
    let distinct = tokens.iter().collect::<HashSet<_>>().len();
    println!("copies served:   {} of {COPIES}", tokens.len());
    println!("fetches:         {fetches}");
    println!("distinct tokens: {distinct}");
    ensure!(tokens.len() == COPIES, "a copy got no token");
    ensure!(!tokens.contains(&first.access), "a copy got the expired token");
    ensure!(fetches == 1 && distinct == 1, "the copies should have shared one fetch");
    Ok(())
}

/// Stands in for an identity provider. Each unspent refresh token is a file.
struct Provider<'a>(&'a Path);

impl Provider<'_> {
    /// The first access token is brief, so that the example need not wait long for its end.
    fn log_in(&self) -> Result<Token> {
        self.count_fetch()?;
        self.issue(Duration::from_millis(100))
    }

    fn refresh(&self, refresh: &str) -> Result<Token> {
        self.count_fetch()?;
        fs::remove_file(self.0.join(refresh)).context("the refresh token was already spent")?;
        std::thread::sleep(Duration::from_millis(500));
        self.issue(Duration::from_secs(3600))
    }

    fn issue(&self, lifetime: Duration) -> Result<Token> {
        let [access, refresh] = rand::random::<[u64; 2]>().map(|secret| format!("{secret:016x}"));
        File::create_new(self.0.join(&refresh))?;
        Ok(Token { access, refresh, lifetime })
    }

    fn count_fetch(&self) -> io::Result<()> {
        File::options().create(true).append(true).open(self.0.join("fetches"))?.write_all(b".")
    }

    fn fetches(&self) -> io::Result<u64> {
        Ok(fs::metadata(self.0.join("fetches"))?.len())
    }
}
