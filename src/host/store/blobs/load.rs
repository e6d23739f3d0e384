//! A blob's file while it is being written. It makes room for itself as it grows.

use std::fs::File;
use std::io::{self, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use crossbeam_channel::RecvTimeoutError;

use super::held::HeldFile;
use super::pending::{EXPECTED_SUFFIX, PENDING, shard_of_blob};
use crate::base::process::{Origin, random};
use crate::base::sys::{self, FileInfo, FileRole, OpenMode, shares};
use crate::host::flock;
use crate::host::folder::Folder;
use crate::host::store::files::Files;
use crate::host::store::record::Name;
use crate::host::store::shard::PAGE_BYTES;
use crate::host::store::shards::Shards;
use crate::parts::blob::{BlobFile, BlobId};
use crate::{Error, ErrorKind, Result};

/// Room is made ahead of the writing, by the limit divided by this, but by no more than the most.
const STEPS_PER_LIMIT: u64 = 256;
const LONGEST_STEP: u64 = 8 << 20;

/// How often a load that is busy, but not writing, shows that it is alive.
const HEARTBEAT: Duration = Duration::from_millis(50);

/// Dropping it deletes the file, unless that has a record or a holder by then.
#[derive(Debug)]
pub(crate) struct NewFile {
    files: Arc<Files>,
    name: Name<'static>,
    /// The length of the key's blob if the loader holds it. Evicting that would free nothing.
    previous_len: Option<u64>,
    folder: Folder,
    pub(crate) path: PathBuf,
    /// `None` while another program may be using it, which on Windows it could not do otherwise.
    file: Option<File>,
    position: u64,
    /// The store has room for the file up to here.
    reserved: u64,
    pub(crate) expected: Option<u64>,
    note: Note,
}

/// Says that the load is under way, for as long as it is locked.
#[derive(Debug)]
struct Note {
    shards: Arc<Shards>,
    id: BlobId,
    file: File,
    origin: Origin,
}

impl Note {
    fn create(shards: &Arc<Shards>, key_hash: u64) -> Result<Self> {
        let pending = shards.folder.child(PENDING)?;
        loop {
            let id = BlobId { key_hash, number: random() };
            let name = id.to_string();
            let Some(file) = pending.create(&name, b"", FileRole::Lock)? else { continue };
            let note = Self { shards: shards.clone(), id, file, origin: Origin::here() };
            let lock = || Ok(flock::try_hold(&note.file)?.then_some(sys::file_info(&note.file)?));
            // Until it is locked, a sweep takes it for a dead loader's.
            let locked = lock().map_err(pending.failed("lock", &name))?;
            if locked.is_some_and(|info| pending.holds(&name, info.id)) {
                return Ok(note);
            }
        }
    }
}

impl Drop for Note {
    fn drop(&mut self) {
        if self.origin.is_here() {
            flock::unlock(&self.file);
            self.shards.sweep_blobs();
        }
    }
}

impl NewFile {
    pub(super) fn create(
        files: &Arc<Files>,
        shards: &Arc<Shards>,
        name: Name<'static>,
        previous_len: Option<u64>,
    ) -> Result<Self> {
        let create = || {
            let note = Note::create(shards, name.hash)?;
            let (folder, file_name) =
                (shards.make_large_folder(shard_of_blob(note.id))?, note.id.to_string());
            let file = folder.handle.create_file(&file_name, &folder.sharing, FileRole::Data);
            let file = file.map_err(folder.failed("create", &file_name))?;
            Ok((note, folder, file))
        };
        shards.sweep_blobs();
        let (note, folder, file) = shards.with_disk_space((&name, 0), files.clock.now(), create)?;
        let (files, path) = (files.clone(), folder.path.join(note.id.to_string()));
        Ok(Self {
            files,
            name,
            previous_len,
            folder,
            path,
            file: Some(file),
            position: 0,
            reserved: 0,
            expected: None,
            note,
        })
    }

    fn failed<'a>(&'a self, operation: &'a str) -> impl Fn(io::Error) -> Error + 'a {
        move |cause| Error::io(operation, &self.path, cause)
    }

    pub(crate) fn file(&self) -> Result<&File> {
        self.file.as_ref().ok_or_else(|| self.vanished())
    }

    pub(crate) fn close(&mut self) {
        self.file = None;
    }

    /// Goes on from the same position, if the file was closed.
    pub(crate) fn resume(&mut self) -> Result<()> {
        if self.file.is_none() {
            let position = self.position;
            self.reopen()?;
            self.seek(SeekFrom::Start(position))?;
        }
        Ok(())
    }

    pub(crate) fn position(&self) -> u64 {
        self.position
    }

    pub(crate) fn len(&self) -> Result<u64> {
        Ok(self.file()?.metadata().map_err(self.failed("measure"))?.len())
    }

    /// Tells waiters, and loads that are making room, how long the file will be.
    pub(crate) fn expect_len(&mut self, len: u64) -> Result<()> {
        self.expected = Some(len);
        let pending = self.note.shards.folder.child(PENDING)?;
        let staged = pending.stage(len.to_string().as_bytes(), FileRole::Data)?;
        staged.rename_into(&pending, &format!("{}{EXPECTED_SUFFIX}", self.note.id))
    }

    pub(crate) fn seek(&mut self, to: SeekFrom) -> Result<u64> {
        self.resume()?;
        self.position = self.file()?.seek(to).map_err(self.failed("seek in"))?;
        Ok(self.position)
    }

    /// Writes some of `bytes`, and says how many.
    pub(crate) fn write(&mut self, bytes: &[u8]) -> Result<usize> {
        self.resume()?;
        let bytes = &bytes[..bytes.len().min(LONGEST_STEP as usize)];
        let end = self.position.saturating_add(bytes.len() as u64);
        if end > self.reserved {
            shares::check_file_size(end).map_err(self.failed("write"))?;
            // The flush at the end then finds little left to do.
            sys::start_flush(self.file()?, self.position);
            self.reserved = self.make_room(end).min(shares::file_bytes());
        }
        let to_come = self.expected.unwrap_or(0).max(end) - self.position;
        let write = || loop {
            match self.file()?.write(bytes) {
                Err(cause) if cause.kind() == io::ErrorKind::Interrupted => {}
                written => return written.map_err(self.failed("write")),
            }
        };
        let (shards, now) = (&self.note.shards, self.files.clock.now());
        let count = shards.with_disk_space((&self.name, to_come), now, write)?;
        self.position += count as u64;
        Ok(count)
    }

    /// Evicts until the store and all loads fit the limit, and returns the length that this file
    /// may then reach. A load that is known to be too large for the store evicts nothing.
    fn make_room(&self, len: u64) -> u64 {
        let (shards, limit) = (&self.note.shards, self.files.limit(&self.note.shards));
        let step = (limit / STEPS_PER_LIMIT).clamp(PAGE_BYTES as u64, LONGEST_STEP);
        let room_for = |len: u64, expected: Option<u64>| {
            (len.max(expected.unwrap_or(0)) <= limit).then_some(len.saturating_add(step))
        };
        let Some(ours) = room_for(len, self.expected) else {
            return len.saturating_add(LONGEST_STEP);
        };
        let others = shards.sweep_blobs().loads.into_iter().filter(|it| it.id != self.note.id);
        let rooms = others.filter_map(|load| room_for(load.written, load.expected));
        let target = limit.saturating_sub(rooms.fold(ours, u64::saturating_add));
        let target = target.saturating_add(self.previous_len.unwrap_or(0));
        let excess = shards.total_size().saturating_sub(target);
        shards.shrink(
            target,
            excess,
            self.previous_len.and(Some(&self.name)),
            self.files.clock.now(),
        );
        ours
    }

    /// Moves the file at `path` into this one's place, if that makes it ours in every way.
    pub(crate) fn try_move_from(&mut self, path: &Path) -> Result<bool> {
        let mode = self.file()?.metadata().map_err(self.failed("measure"))?.permissions();
        if !sys::may_replace(path, self.file()?) || std::fs::rename(path, &self.path).is_err() {
            return Ok(false);
        }
        std::fs::set_permissions(&self.path, mode).map_err(self.failed("take over"))?;
        self.reopen().map(|()| true)
    }

    /// Goes on at the end of whatever another program has left at the path.
    pub(crate) fn reopen(&mut self) -> Result<()> {
        let open = |mode| self.folder.open(&self.note.id.to_string(), mode);
        let file = match open(OpenMode::ReadWrite) {
            Ok(Some((file, info))) if info.links == 1 => file,
            // A file that has another name could change under its readers.
            _ => self.replace_with_copy(open(OpenMode::Read)?.ok_or_else(|| self.vanished())?)?,
        };
        self.file = Some(file);
        self.seek(SeekFrom::End(0))?;
        self.make_room(self.position);
        Ok(())
    }

    fn replace_with_copy(&self, (mut original, info): (File, FileInfo)) -> Result<File> {
        let (folder, name) = (&self.folder, self.note.id.to_string());
        folder.remove(&name)?;
        let copy = || {
            shares::check_file_size(info.len)?;
            let mut copy = folder.handle.create_file(&name, &folder.sharing, FileRole::Data)?;
            io::copy(&mut original, &mut copy).map(|_| copy)
        };
        self.with_heartbeat(info.len, copy).map_err(self.failed("copy"))
    }

    fn vanished(&self) -> Error {
        let message = format!("{} was deleted or changed during its load", self.path.display());
        Error::new(ErrorKind::Io, message)
    }

    /// Runs `work` on `len` bytes, which waiters must not take for a pause.
    pub(crate) fn with_heartbeat<T>(&self, len: u64, work: impl FnOnce() -> T) -> T {
        // That is no slower than one write.
        if len <= LONGEST_STEP {
            return work();
        }
        let (working, ended) = crossbeam_channel::bounded::<()>(0);
        let beat = move || {
            while ended.recv_timeout(HEARTBEAT) == Err(RecvTimeoutError::Timeout) {
                self.note.file.set_modified(SystemTime::now()).ok();
            }
        };
        std::thread::scope(|scope| {
            // Without it, waiters only run out of patience sooner.
            std::thread::Builder::new()
                .name("hostcache-blob".into())
                .spawn_scoped(scope, beat)
                .ok();
            let _working = working;
            work()
        })
    }

    /// Makes the file read-only and durable, so that a record may name it.
    pub(crate) fn seal(&self, len: u64) -> Result<HeldFile> {
        self.folder.sharing.make_read_only(self.file()?).map_err(self.failed("protect"))?;
        self.file()?.sync_data().map_err(self.failed("flush"))?;
        let held = HeldFile::open(self.note.shards.clone(), BlobFile { id: self.note.id, len })?;
        held.ok_or_else(|| self.vanished())
    }
}
