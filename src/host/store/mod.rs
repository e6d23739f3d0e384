//! The embedded store: one file per key.

mod browse;
mod entry;
pub(crate) mod format;
mod lease;
mod shard;
mod sweep;
mod usage;

use std::sync::Arc;
use std::time::Duration;

use entry::{Entry, EntryName, read_header};
use format::{Header, USED_AT_OFFSET};
use lease::FileLeases;
use shard::{Growth, Shards, WRITE_LOCK_TIMEOUT};
use sweep::Sweeper;
use usage::{BLOCK_BYTES, footprint};

use super::directory::Area;
use super::folder::Folder;
use super::place::Place;
use crate::base::clock::Clock;
use crate::base::limits::{MAX_VALUE_BYTES, check_key, check_size};
use crate::base::sys;
use crate::parts::backend::{
    Address, Backend, Binding, Found, IfHeld, Leases, Put, Reach, fill_once,
};
use crate::{Access, Directory, Error, Expiry, Result, Store, TestClock};

/// How often a write makes room on a full disk, where other writers may take that room first.
const MAX_FULL_DISK_RETRIES: usize = 8;

/// A [`Store`] in a [`Directory`], with one file per key. Clones share it.
///
/// Keys may have 128 KiB and values 64 MiB. Entries carry checksums, and are not flushed to disk:
/// after a power loss, recent writes and removals may be undone.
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
    max_bytes: u64,
    fill_wait: Duration,
    clock: Clock,
}

impl FileStoreBuilder {
    /// The approximate limit on disk use, with each file rounded up to 4 KiB. Writers evict
    /// expired entries first, then roughly the coldest, and do the same when the disk is full.
    /// Default: 1 GiB.
    pub fn max_bytes(self, max_bytes: u64) -> Self {
        Self { max_bytes, ..self }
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

    /// Opens the store.
    ///
    /// # Errors
    /// Fails if the directory is open to everyone, `max_bytes` is under 4 KiB, or the store's
    /// folder cannot be created.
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
        if max_bytes < BLOCK_BYTES {
            return Err(Error::config(format!("max_bytes must be at least {BLOCK_BYTES}")));
        }
        let place = Place::open(&directory, area, &name)?;
        let store = Arc::new(Files { place, max_bytes, fill_wait, clock });
        Ok(FileStore(Namespace { store, name: String::new() }))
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
            max_bytes: 1 << 30,
            fill_wait: Duration::from_secs(10),
            clock: Clock::System,
        }
    }

    /// The whole store as the shared level of the one cache that it was made for.
    pub(crate) fn into_backend(self) -> Arc<dyn Backend> {
        Arc::new(self.0)
    }
}

impl Store for FileStore {
    fn get(&self, key: &str) -> Result<Option<Vec<u8>>> {
        self.0.read_one(Address::Entry(key))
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
        fill_once(&self.0, key, expiry, self.0.store.fill_wait, create)
    }

    fn bind(&self, cache: &str) -> Option<Binding> {
        let store = self.0.store.clone();
        let identity =
            format!("the file store {}", store.place.last_opened().folder.path.display());
        Some(Binding {
            backend: Arc::new(Namespace { store, name: format!("cache:{cache}") }),
            identity,
            reach: Reach::Host,
        })
    }
}

#[derive(Debug)]
struct Files {
    place: Place<Shards>,
    max_bytes: u64,
    fill_wait: Duration,
    clock: Clock,
}

impl Files {
    /// A live entry that this read need not change.
    fn get_directly(&self, name: &EntryName) -> Option<Vec<u8>> {
        let shards = self.place.last_opened();
        let Entry { header, value, .. } = Entry::read_directly(&shards.folder, name)?;
        let is_plain = header.lifetime.sliding.is_none() && !self.has_cooled(&shards, &header);
        (is_plain && self.clock.at_latest() < header.expires_at).then_some(value)
    }

    /// Whether a use of the entry is worth recording.
    fn has_cooled(&self, shards: &Shards, header: &Header) -> bool {
        shards.usage.age(header.used_at) > self.max_bytes / 16
    }

    fn get(&self, shards: &Shards, name: &EntryName) -> Found {
        let Some(folder) = shards.existing(name.shard)? else { return Ok(None) };
        let entry = shards.read_settled(name.shard, || Entry::read(&folder, name))?;
        let Some(entry) = entry.filter(|entry| self.clock.now() < entry.header.expires_at) else {
            return Ok(None);
        };
        if entry.header.lifetime.sliding.is_some() {
            self.renew(shards, name, &entry.header)?;
        }
        if self.has_cooled(shards, &entry.header) {
            // A failure only makes the entry seem colder.
            sys::write_at(&entry.file, &shards.usage.odometer().to_le_bytes(), USED_AT_OFFSET).ok();
        }
        Ok(Some(entry.value))
    }

    /// Moves a sliding expiry on, unless the entry was replaced or has expired since it was read.
    fn renew(&self, shards: &Shards, name: &EntryName, read: &Header) -> Result<()> {
        if read.lifetime.end(self.clock.now()) <= read.expires_at {
            return Ok(());
        }
        let Some(shard) = shards.lock_existing(name.shard, WRITE_LOCK_TIMEOUT)? else {
            return Ok(());
        };
        let now = self.clock.now();
        let Some((file, header, _)) = read_header(&shard.folder, &name.file)? else {
            return Ok(());
        };
        if !header.has_contents_of(read) || now >= header.expires_at {
            return Ok(());
        }
        let renewed = header.expiring_at(header.lifetime.end(now));
        sys::write_at(&file, &renewed.encode(), 0).map_err(shard.folder.failed("renew", &name.file))
    }

    /// Reads a live entry under its shard's lock, without counting that as a use.
    fn peek(&self, shard: &Folder, name: &EntryName) -> Found {
        let live =
            Entry::read(shard, name)?.filter(|entry| self.clock.now() < entry.header.expires_at);
        Ok(live.map(|entry| entry.value))
    }

    fn header_for(
        &self,
        shards: &Shards,
        name: &EntryName,
        value: &[u8],
        expiry: Expiry,
    ) -> Result<Header> {
        check_size("value", value.len(), MAX_VALUE_BYTES)?;
        let now = self.clock.now();
        let header =
            Header::new(&name.full_key, value, expiry.resolve(now)?, now, shards.usage.odometer());
        let needed = footprint(header.file_len() as u64);
        if needed > self.max_bytes {
            let limit = self.max_bytes;
            return Err(Error::invalid(format!(
                "the entry needs {needed} bytes; the whole store has {limit}"
            )));
        }
        Ok(header)
    }

    /// Call this with no shard locked.
    fn make_room(&self, shards: &Shards, growth: Growth) {
        if let Growth::Bytes(bytes) = growth {
            Sweeper { shards, max_bytes: self.max_bytes, now: self.clock.now() }
                .after_adding(bytes);
        }
    }

    /// Runs `write`, and while the disk is too full for its `len` bytes, frees as many and runs it
    /// again. Call this with no shard locked.
    fn with_disk_space<T>(
        &self,
        shards: &Shards,
        len: usize,
        mut write: impl FnMut() -> Result<T>,
    ) -> Result<T> {
        let needed = footprint(len as u64);
        for _ in 0..MAX_FULL_DISK_RETRIES {
            let error = match write() {
                Err(error) if is_disk_full(&error) => error,
                done => return done,
            };
            let used = shards.usage.total();
            let free = fs2::available_space(&shards.folder.path).unwrap_or(0);
            // A value that can never fit must not empty the store.
            if used.saturating_add(free) < needed {
                return Err(error);
            }
            let max_bytes = used.saturating_sub(needed);
            Sweeper { shards, max_bytes, now: self.clock.now() }.shrink(needed);
        }
        write()
    }
}

fn is_disk_full(error: &Error) -> bool {
    use std::io::ErrorKind::{QuotaExceeded, StorageFull};
    let cause = std::error::Error::source(error).and_then(|it| it.downcast_ref::<std::io::Error>());
    cause.is_some_and(|cause| matches!(cause.kind(), StorageFull | QuotaExceeded))
}

/// The records of one cache in a store, or with an empty name, the store's own.
#[derive(Clone, Debug)]
struct Namespace {
    store: Arc<Files>,
    name: String,
}

impl Namespace {
    fn entry_name(&self, address: Address<'_>) -> Result<EntryName> {
        check_key(address.parts().1)?;
        Ok(EntryName::new(&self.name, address))
    }

    /// Revokes the lease, and then does `more` under the same lock.
    fn revoke_and(
        &self,
        name: &EntryName,
        more: impl Fn(&shard::Shard<'_>) -> Result<()>,
    ) -> Result<()> {
        self.store.place.run(|shards| {
            let Some(shard) = shards.lock_existing(name.shard, WRITE_LOCK_TIMEOUT)? else {
                return Ok(());
            };
            shard.folder.remove(&name.lease())?;
            more(&shard)
        })
    }
}

impl Backend for Namespace {
    fn read(&self, addresses: &[Address<'_>]) -> Result<Vec<Found>> {
        let read = |address: &Address<'_>| {
            let name = self.entry_name(*address)?;
            Ok(match self.store.get_directly(&name) {
                Some(value) => Ok(Some(value)),
                None => self.store.get(&*self.store.place.current()?, &name),
            })
        };
        addresses.iter().map(read).collect()
    }

    fn write(&self, address: Address<'_>, value: &[u8], expiry: Expiry) -> Result<()> {
        let name = self.entry_name(address)?;
        self.store.place.run(|shards| {
            let header = self.store.header_for(shards, &name, value, expiry)?;
            let growth = self.store.with_disk_space(shards, header.file_len(), || {
                let shard = shards.lock(name.shard)?;
                shard.folder.remove(&name.lease())?;
                shard.put(&name, &header, value, None)
            })?;
            self.store.make_room(shards, growth);
            Ok(())
        })
    }

    fn delete(&self, address: Address<'_>) -> Result<()> {
        let name = self.entry_name(address)?;
        self.revoke_and(&name, |shard| shard.remove(&name.file))
    }

    fn swap(&self, address: Address<'_>, put: &Put<'_>) -> Result<bool> {
        let name = self.entry_name(address)?;
        self.store.place.run(|shards| {
            let header = self.store.header_for(shards, &name, put.value, put.expiry)?;
            let written = self.store.with_disk_space(shards, header.file_len(), || {
                let shard = shards.lock(name.shard)?;
                let is_allowed = put.replaces.matches(&self.store.peek(&shard.folder, &name));
                is_allowed.then(|| shard.put(&name, &header, put.value, None)).transpose()
            })?;
            let Some(growth) = written else { return Ok(false) };
            self.store.make_room(shards, growth);
            Ok(true)
        })
    }

    fn revoke(&self, key: &str) -> Result<()> {
        self.revoke_and(&self.entry_name(Address::Entry(key))?, |_| Ok(()))
    }

    fn claim(&self, keys: &[&str], if_held: IfHeld) -> Result<Box<dyn Leases>> {
        let names: Vec<_> =
            keys.iter().map(|key| self.entry_name(Address::Entry(key))).collect::<Result<_>>()?;
        self.store.place.run(|shards| {
            let leases = self
                .store
                .with_disk_space(shards, 0, || FileLeases::claim(self, shards, &names, if_held))?;
            if !leases.is_contended() {
                // A lease takes no room, but a dead holder's name must be swept some day.
                self.store.make_room(shards, Growth::Bytes(0));
            }
            Ok(Box::new(leases) as Box<dyn Leases>)
        })
    }
}
