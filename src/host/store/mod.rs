//! The embedded store. Small values are packed into 64 mapped shards, and large ones get a file.

pub(crate) mod blobs;
mod bookmark;
mod browse;
mod dirty;
mod eviction;
mod files;
mod flush;
pub(crate) mod format1;
mod holder;
mod large;
mod layout;
mod lease;
mod limit;
mod lock;
mod lost;
mod mapped;
mod migrate;
mod namespace;
mod power_cut;
pub(crate) mod quota;
pub(crate) mod rebuild;
pub(crate) mod record;
mod rollback;
mod room;
pub(crate) mod shard;
mod shards;
mod shrink;
pub(crate) mod slot;
mod writer;

use std::sync::Arc;
use std::time::Duration;

use blobs::BlobStore;
use files::Files;
use namespace::Namespace;
use shard::PAGE_BYTES;

use super::directory::Area;
use super::part_folder::PartFolder;
use crate::base::clock::Clock;
use crate::parts::backend::{Address, Backend, Binding, Reach, fill_once};
use crate::{Access, Directory, Error, Expiry, Result, Store, TestClock};

pub(crate) use browse::browse;
#[cfg(feature = "cli")]
pub(super) use browse::{blobs_in_use, stored_limit};

/// A [`Store`] in a [`Directory`]. Clones share it.
///
/// Values of up to 32 KiB are packed into files that every process maps, so reading one takes no
/// system call. A larger value has a file of its own.
///
/// Keys may have 128 KiB and values 64 MiB. Entries carry checksums. A power cut may empty the
/// store, but never brings back a value that was replaced or removed. For that, the first `set` or
/// `remove` after a pause waits for the disk once, and the store is flushed when writes pause for a
/// few seconds, when its last clone is dropped, and when the process exits.
///
/// ```
/// use hostcache::{Expiry, FileStore, Store};
/// use std::time::Duration;
///
/// # let temp = tempfile::tempdir()?;
/// # let dir = hostcache::Directory::open(temp.path(), hostcache::Access::Owner)?;
/// let store = FileStore::new(&dir, "pages")?;
/// store.set("/", b"<h1>Shop</h1>", Expiry::after(Duration::from_secs(60)))?;
/// assert_eq!(store.get("/")?.as_deref(), Some(&b"<h1>Shop</h1>"[..]));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct FileStore(Namespace);

/// Configures a [`FileStore`].
#[derive(Clone, Debug)]
#[must_use]
pub struct FileStoreBuilder {
    directory: Directory,
    name: String,
    max_bytes: Option<u64>,
    fill_wait: Duration,
    clock: Clock,
}

impl FileStoreBuilder {
    /// The limit on disk use, which the store may pass by 256 KiB. Writers evict expired entries
    /// first, then roughly the coldest, and do the same when the disk is full.
    ///
    /// The limit is kept with the store, and applies to every process until one gives another.
    /// Default: 1 GiB.
    pub fn max_bytes(self, max_bytes: u64) -> Self {
        Self { max_bytes: Some(max_bytes), ..self }
    }

    /// How long [`get_or_create`](Store::get_or_create) waits for another caller before it creates
    /// the value itself. Default: 10 s.
    pub fn fill_wait(self, fill_wait: Duration) -> Self {
        Self { fill_wait, ..self }
    }

    /// Judges expiry by `clock`. Default: the system's clock.
    pub fn clock(self, clock: &TestClock) -> Self {
        Self { clock: Clock::Test(clock.clone()), ..self }
    }

    /// Opens the store. One that an earlier release wrote is first converted to the present format.
    ///
    /// # Errors
    /// Fails if the directory is open to everyone or on a network filesystem, `max_bytes` is under
    /// 4 KiB, or the store's folder cannot be created.
    pub fn build(self) -> Result<FileStore> {
        self.build_in(Area::Stores)
    }

    pub(crate) fn build_in(self, area: Area) -> Result<FileStore> {
        let Self { directory, name, max_bytes, fill_wait, clock } = self;
        if *directory.access() == Access::Everyone {
            return Err(Error::config(format!(
                "{} is open to everyone, so anyone could plant a value there; use Access::Group",
                directory.path().display()
            )));
        }
        if max_bytes.is_some_and(|limit| limit < PAGE_BYTES as u64) {
            return Err(Error::config(format!("max_bytes must be at least {PAGE_BYTES}")));
        }
        let folder = PartFolder::open(&directory, area, &name)?;
        let files = Files { folder, max_bytes, fill_wait, clock, upkept_at: 0.into() };
        max_bytes.into_iter().for_each(|limit| files.folder.borrow().set_limit(Some(limit)));
        Ok(FileStore(Namespace::new(Arc::new(files), String::new())))
    }
}

impl FileStore {
    /// Opens the store called `name`, with default settings.
    ///
    /// # Errors
    /// Fails if the directory is open to everyone, or the store's folder cannot be created.
    pub fn new(directory: &Directory, name: &str) -> Result<Self> {
        Self::builder(directory, name).build()
    }

    /// Starts configuring the store called `name`.
    pub fn builder(directory: &Directory, name: &str) -> FileStoreBuilder {
        FileStoreBuilder {
            directory: directory.clone(),
            name: name.to_owned(),
            max_bytes: None,
            fill_wait: Duration::from_secs(10),
            clock: Clock::System,
        }
    }

    pub(crate) fn blobs(&self) -> Result<BlobStore> {
        BlobStore::open(self.0.files.clone())
    }

    /// The whole store as the shared level of the one cache that it was made for.
    pub(crate) fn into_backend(self) -> Arc<dyn Backend> {
        Arc::new(self.0)
    }
}

impl Store for FileStore {
    fn get(&self, key: &str) -> Result<Option<Vec<u8>>> {
        self.0.files.get_quickly(&self.0.name_of(Address::Entry(key))?)
    }

    fn set(&self, key: &str, value: &[u8], expiry: Expiry) -> Result<()> {
        self.0.write(Address::Entry(key), value, expiry)
    }

    fn remove(&self, key: &str) -> Result<()> {
        self.0.delete(Address::Entry(key))
    }

    fn fill(
        &self,
        key: &str,
        expiry: Expiry,
        create: Box<dyn FnOnce() -> Result<Vec<u8>> + '_>,
    ) -> Result<Vec<u8>> {
        fill_once(&self.0, key, expiry, self.0.files.fill_wait, create)
    }

    fn bind(&self, cache: &str) -> Option<Binding> {
        let files = self.0.files.clone();
        let identity = format!("the file store {}", files.folder.borrow().folder.path.display());
        Some(Binding {
            backend: Arc::new(Namespace::new(files, format!("cache:{cache}"))),
            identity,
            reach: Reach::Host,
        })
    }
}
