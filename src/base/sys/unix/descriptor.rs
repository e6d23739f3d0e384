//! A directory's descriptor, which is opened for each use if the process has few to spare.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use crate::base::sys::{FileId, shares};

/// How many descriptors count against the library's share.
static COUNTED: AtomicUsize = AtomicUsize::new(0);

#[derive(Debug)]
pub(super) struct Descriptor {
    open: OnceLock<Arc<File>>,
    /// Where it leads, once it has been closed.
    place: Option<(PathBuf, FileId)>,
    is_counted: bool,
}

impl Descriptor {
    pub(super) fn new(file: File) -> Self {
        Self { open: Arc::new(file).into(), place: None, is_counted: false }
    }

    /// Counts the descriptor against the share, or closes it if that is used up.
    pub(super) fn close_if_scarce(&mut self, path: &Path, id: FileId) {
        self.is_counted = COUNTED.fetch_add(1, Relaxed) < shares::folders();
        if !self.is_counted {
            COUNTED.fetch_sub(1, Relaxed);
            self.place = Some((path.to_owned(), id));
            self.open.take();
        }
    }

    pub(super) fn get(&self, reopen: Reopen) -> io::Result<Arc<File>> {
        match (self.open.get(), &self.place) {
            (Some(file), _) => Ok(file.clone()),
            (None, Some((path, id))) => reopen(path, *id).map(Arc::new),
            (None, None) => unreachable!("a descriptor is closed only once its place is known"),
        }
    }

    pub(super) fn keep_open(&self, reopen: Reopen) -> io::Result<()> {
        self.get(reopen).map(|file| drop(self.open.set(file)))
    }
}

type Reopen = fn(&Path, FileId) -> io::Result<File>;

impl Drop for Descriptor {
    fn drop(&mut self) {
        if self.is_counted {
            COUNTED.fetch_sub(1, Relaxed);
        }
    }
}
