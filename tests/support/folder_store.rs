//! A user's own store that processes and users can share, written with public API alone.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, ErrorKind, Write};
use std::path::PathBuf;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use hostcache::{Expiry, Result, Store, TestClock};

/// One file per key: a deadline, then the value. A cache asks its store for no sliding expiry.
#[derive(Clone, Debug)]
pub struct FolderStore {
    folder: PathBuf,
    clock: Option<TestClock>,
}

fn nanos(time: SystemTime) -> u128 {
    time.duration_since(UNIX_EPOCH).unwrap().as_nanos()
}

/// Windows refuses a file for a moment while another process reads, replaces or deletes it.
fn when_free<T>(mut attempt: impl FnMut() -> io::Result<T>) -> io::Result<T> {
    const ACCESS_DENIED: i32 = 5;
    const SHARING_VIOLATION: i32 = 32;
    let deadline = Instant::now() + Duration::from_secs(10);
    loop {
        let outcome = attempt();
        let code = outcome.as_ref().err().and_then(io::Error::raw_os_error);
        let is_busy = cfg!(windows) && matches!(code, Some(ACCESS_DENIED | SHARING_VIOLATION));
        if !is_busy || Instant::now() > deadline {
            return outcome;
        }
        std::thread::yield_now();
    }
}

impl FolderStore {
    /// `folder` must exist.
    pub fn new(folder: impl Into<PathBuf>, clock: Option<&TestClock>) -> Self {
        Self { folder: folder.into(), clock: clock.cloned() }
    }

    fn now(&self) -> SystemTime {
        self.clock.as_ref().map_or_else(SystemTime::now, TestClock::now)
    }

    fn path(&self, key: &str) -> PathBuf {
        let mut hasher = DefaultHasher::new();
        key.hash(&mut hasher);
        self.folder.join(format!("{:016x}", hasher.finish()))
    }
}

impl Store for FolderStore {
    fn get(&self, key: &str) -> Result<Option<Vec<u8>>> {
        let bytes = match when_free(|| std::fs::read(self.path(key))) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            bytes => bytes?,
        };
        let (deadline, value) = bytes.split_first_chunk().unwrap();
        Ok((nanos(self.now()) < u128::from_le_bytes(*deadline)).then(|| value.to_vec()))
    }

    fn set(&self, key: &str, value: &[u8], expiry: Expiry) -> Result<()> {
        assert_eq!(expiry.sliding_window(), None);
        let deadline = expiry.deadline(self.now()).map_or(u128::MAX, nanos);
        let mut file = tempfile::NamedTempFile::new_in(&self.folder)?;
        file.write_all(&[&deadline.to_le_bytes(), value].concat())?;
        #[cfg(unix)]
        file.as_file().set_permissions(std::os::unix::fs::PermissionsExt::from_mode(0o644))?;
        // Forks draw the same temporary names, so a clean-up after the rename could hit another's.
        let written = file.into_temp_path().keep().map_err(|failure| failure.error)?;
        Ok(when_free(|| std::fs::rename(&written, self.path(key)))?)
    }

    fn remove(&self, key: &str) -> Result<()> {
        match when_free(|| std::fs::remove_file(self.path(key))) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            removed => Ok(removed?),
        }
    }
}
