//! A part's folder, which is opened again when the directory is wiped or replaced.

use std::sync::{Arc, Mutex};

use arc_swap::{ArcSwap, Guard};

use super::directory::Area;
use super::folder::Folder;
use crate::base::process::lock;
use crate::base::sys;
use crate::{Directory, Error, ErrorKind, Result};

/// How often an operation starts over because its folder vanished meanwhile.
const MAX_ATTEMPTS: usize = 8;

/// What a part keeps open in its folder.
pub(crate) trait Contents: Sized {
    fn open(folder: Folder) -> Result<Self>;

    /// Takes on the settings of the directory as a whole, each time that it has been opened.
    fn adopt_settings(&self, _: &Directory) {}

    /// Whether the directory's path still leads to these files.
    fn is_current(&self) -> bool;
}

#[derive(Debug)]
pub(crate) struct PartFolder<T> {
    pub(crate) directory: Directory,
    area: Area,
    name: String,
    contents: ArcSwap<T>,
    reopening: Mutex<()>,
}

impl<T: Contents> PartFolder<T> {
    pub(crate) fn open(directory: &Directory, area: Area, name: &str) -> Result<Self> {
        let contents = ArcSwap::new(open_contents(directory, area, name)?);
        Ok(Self {
            directory: directory.clone(),
            area,
            name: name.to_owned(),
            contents,
            reopening: Mutex::new(()),
        })
    }

    /// The contents as last opened, which may have been wiped since.
    pub(crate) fn last_opened(&self) -> Arc<T> {
        self.contents.load_full()
    }

    /// Like [`last_opened`](Self::last_opened), and cheaper for a short use.
    #[inline]
    pub(crate) fn borrow(&self) -> Guard<Arc<T>> {
        self.contents.load()
    }

    /// The contents that the directory's path leads to now.
    pub(crate) fn current(&self) -> Result<Arc<T>> {
        let contents = self.last_opened();
        if contents.is_current() { Ok(contents) } else { self.reopen() }
    }

    /// Runs `operation`, and again if the folder turns out to have been wiped or replaced,
    /// because other processes would not have seen its effect. It must be safe to repeat: the first
    /// run may have been seen after all, as when only one file was deleted.
    pub(crate) fn run<R>(&self, mut operation: impl FnMut(&Arc<T>) -> Result<R>) -> Result<R> {
        let mut contents = self.last_opened();
        for _ in 0..MAX_ATTEMPTS {
            let result = operation(&contents);
            if contents.is_current() {
                return result;
            }
            drop(result);
            contents = self.reopen()?;
        }
        Err(self.keeps_being_deleted())
    }

    /// Like [`run`](Self::run), but never repeats an `operation` that has succeeded. The folder is
    /// checked first, so a wipe that takes its effect away counts as having come after it.
    pub(crate) fn run_once<R>(&self, mut operation: impl FnMut(&Arc<T>) -> Result<R>) -> Result<R> {
        for _ in 0..MAX_ATTEMPTS {
            let contents = self.current()?;
            let result = operation(&contents);
            if result.is_ok() || contents.is_current() {
                return result;
            }
        }
        Err(self.keeps_being_deleted())
    }

    fn keeps_being_deleted(&self) -> Error {
        let message =
            format!("{} keeps being deleted, or its disk is full", self.directory.path().display());
        Error::new(ErrorKind::Io, message).uncertain()
    }

    fn reopen(&self) -> Result<Arc<T>> {
        let _no_fork = sys::hold_off_forks();
        let _reopening = lock(&self.reopening);
        if !self.borrow().is_current() {
            self.contents.store(open_contents(&self.directory, self.area, &self.name)?);
        }
        Ok(self.last_opened())
    }
}

fn open_contents<T: Contents>(directory: &Directory, area: Area, name: &str) -> Result<Arc<T>> {
    let mut attempts = 1;
    loop {
        match directory.folder(area, name).map(Folder::for_long_use).and_then(T::open) {
            // A wipe that is still under way deletes folders as they are made.
            Err(error) if error.kind() == ErrorKind::Io && attempts < MAX_ATTEMPTS => attempts += 1,
            opened => return opened.inspect(|it| it.adopt_settings(directory)).map(Arc::new),
        }
    }
}

impl Contents for Folder {
    fn open(folder: Folder) -> Result<Self> {
        Ok(folder)
    }

    fn is_current(&self) -> bool {
        self.is_in_place()
    }
}
