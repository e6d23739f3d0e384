//! A user's own store that processes and users can share, written with public API alone.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{ErrorKind, Write};
use std::path::PathBuf;
use std::time::{SystemTime, UNIX_EPOCH};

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
        let bytes = match std::fs::read(self.path(key)) {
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
        Ok(file.into_temp_path().persist(self.path(key)).map_err(|failure| failure.error)?)
    }

    fn remove(&self, key: &str) -> Result<()> {
        match std::fs::remove_file(self.path(key)) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            removed => Ok(removed?),
        }
    }
}
