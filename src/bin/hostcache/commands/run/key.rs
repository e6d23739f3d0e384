//! The key that a command is cached under.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use clap::Args;
use xxhash_rust::xxh3::Xxh3Default;

use crate::failure::Failure;

/// This much of the command is spelled out in the key, for `ls` to show.
const SHOWN_CHARACTERS: usize = 100;

/// What the output depends on, besides the arguments.
#[derive(Args)]
pub struct Inputs {
    /// Cache the output for each working directory apart
    #[arg(long, alias = "use-working-dir")]
    cwd: bool,
    /// The same for each value of this environment variable. It may be given several times
    #[arg(long, value_name = "NAME", alias = "use-environment")]
    env: Vec<OsString>,
    /// The same for each content of this file. It may be given several times
    #[arg(long, value_name = "FILE")]
    file: Vec<PathBuf>,
    /// The same for each modification time of this file or folder. It may be given several times
    #[arg(long, value_name = "FILE", alias = "use-file-modtime")]
    modtime: Vec<PathBuf>,
}

#[derive(Default)]
struct Digest(Xxh3Default);

impl Digest {
    /// With its length, so that no two lists of parts run together alike.
    fn add(&mut self, kind: &str, part: impl AsRef<OsStr>) {
        let part = part.as_ref().as_encoded_bytes();
        self.0.update(format!("{kind} {} ", part.len()).as_bytes());
        self.0.update(part);
    }
}

impl Write for Digest {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.update(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Inputs {
    pub fn key_for(&self, command: &[OsString]) -> Result<String, Failure> {
        let mut digest = Digest::default();
        command.iter().for_each(|argument| digest.add("argument", argument));
        if self.cwd {
            let failed = |cause| Failure::CannotRead("the working directory".to_owned(), cause);
            digest.add("cwd", std::env::current_dir().map_err(failed)?);
        }
        for name in sorted(&self.env) {
            if name.is_empty() || name.as_encoded_bytes().contains(&b'=') {
                return Err(Failure::Usage("--env takes the name of a variable, with no value"));
            }
            digest.add("variable", name);
            std::env::var_os(name).iter().for_each(|value| digest.add("value", value));
        }
        type Probe = fn(&Path) -> io::Result<String>;
        for (paths, probe) in [(&self.file, contents as Probe), (&self.modtime, modification_time)]
        {
            for path in sorted(paths) {
                digest.add("path", path);
                match probe(path) {
                    Ok(state) => digest.add("state", state),
                    // That a file is missing is a state too.
                    Err(cause) if cause.kind() == io::ErrorKind::NotFound => {}
                    Err(cause) => return Err(Failure::CannotRead(format!("{path:?}"), cause)),
                }
            }
        }
        let line = command.join(OsStr::new(" "));
        let shown: String = line.to_string_lossy().chars().take(SHOWN_CHARACTERS).collect();
        Ok(format!("{shown} #{:032x}", digest.0.digest128()))
    }
}

fn sorted<T: Ord>(items: &[T]) -> std::collections::BTreeSet<&T> {
    items.iter().collect()
}

fn contents(path: &Path) -> io::Result<String> {
    let mut digest = Digest::default();
    io::copy(&mut File::open(path)?, &mut digest)?;
    Ok(format!("{:032x}", digest.0.digest128()))
}

fn modification_time(path: &Path) -> io::Result<String> {
    let since_1970 = path.metadata()?.modified()?.duration_since(std::time::UNIX_EPOCH);
    Ok(since_1970.unwrap_or_default().as_nanos().to_string())
}
