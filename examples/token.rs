//! A short-lived program that calls an API with an access token. Fifty copies of it all get a 401,
//! and refresh the token once between them.
//!
//! The refresh token works only once, so a second refresh would log the user out. With no
//! arguments, this logs in, revokes the access token, starts the copies, and counts their refreshes.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Write};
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

fn token(cache: &Cache<Token>, provider: &Provider<'_>) -> Result<Token> {
    Ok(cache.get_or_load_with("token", |entry| {
        let token = match entry.previous() {
            Some(expired) => provider.refresh(&expired.refresh)?,
            None => provider.issue()?,
        };
        entry.ttl(token.lifetime);
        anyhow::Ok(token)
    })?)
}

/// All that one copy does. It returns the access token that the API accepted.
fn call_api(root: &Path) -> Result<String> {
    let (cache, provider) = (open_cache(root)?, Provider(root));
    let mut access = token(&cache, &provider)?.access;
    if !provider.accepts(&access) {
        wait_for_the_other_copies()?;
        // Only the first copy finds this token still cached. With `expire`, each of the others
        // would discard the refresh that is under way.
        cache.expire_if("token", |cached| cached.access == access)?;
        access = token(&cache, &provider)?.access;
        ensure!(provider.accepts(&access), "the new token was rejected too");
    }
    Ok(access)
}

/// Brings about the worst case, in which every copy has had its 401 before any acts on it.
fn wait_for_the_other_copies() -> io::Result<()> {
    println!("401");
    io::stdin().read_to_end(&mut Vec::new()).map(drop)
}

fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    match &arguments[..] {
        [] => run_copies(tempfile::tempdir()?.path())?,
        [flag, root] if flag == "--copy" => println!("{}", call_api(Path::new(root))?),
        _ => bail!("usage: token"),
    }
    Ok(())
}

fn run_copies(root: &Path) -> Result<()> {
    let provider = Provider(root);
    provider.revoke(&call_api(root)?)?;

    let mut command = Command::new(std::env::current_exe()?);
    command.arg("--copy").arg(root).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut copies = (0..COPIES).map(|_| command.spawn()).collect::<io::Result<Vec<_>>>()?;
    let outputs = copies.iter_mut().filter_map(|copy| copy.stdout.take());
    let mut outputs: Vec<_> = outputs.map(|output| BufReader::new(output).lines()).collect();
    let mut next_lines =
        || outputs.iter_mut().filter_map(Iterator::next).collect::<io::Result<Vec<_>>>();

    let rejected = next_lines()?.iter().filter(|line| *line == "401").count();
    copies.iter_mut().for_each(|copy| drop(copy.stdin.take()));
    let tokens = next_lines()?;
    copies.iter_mut().try_for_each(|copy| copy.wait().map(drop))?;

    let (refreshes, distinct) =
        (provider.refreshes()?, tokens.iter().collect::<HashSet<_>>().len());
    println!("copies rejected: {rejected} of {COPIES}");
    println!("copies served:   {} of {COPIES}", tokens.len());
    println!("refreshes:       {refreshes}");
    println!("distinct tokens: {distinct}");
    ensure!(tokens.len() == COPIES, "a copy got no token");
    ensure!(refreshes == 1 && distinct == 1, "the copies should have shared one refresh");
    Ok(())
}

/// Stands in for an identity provider and its API. Each token that is still good is a file.
struct Provider<'a>(&'a Path);

impl Provider<'_> {
    fn issue(&self) -> Result<Token> {
        let [access, refresh] = rand::random::<[u64; 2]>().map(|secret| format!("{secret:016x}"));
        File::create_new(self.0.join(&access))?;
        File::create_new(self.0.join(&refresh))?;
        Ok(Token { access, refresh, lifetime: Duration::from_secs(3600) })
    }

    fn refresh(&self, refresh: &str) -> Result<Token> {
        File::options()
            .create(true)
            .append(true)
            .open(self.0.join("refreshes"))?
            .write_all(b".")?;
        self.revoke(refresh).context("the refresh token was already spent")?;
        std::thread::sleep(Duration::from_millis(500));
        self.issue()
    }

    fn accepts(&self, access: &str) -> bool {
        self.0.join(access).exists()
    }

    fn revoke(&self, token: &str) -> io::Result<()> {
        fs::remove_file(self.0.join(token))
    }

    fn refreshes(&self) -> io::Result<u64> {
        Ok(fs::metadata(self.0.join("refreshes"))?.len())
    }
}
