//! Where processes meet.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, Weak};

use super::folder::{Folder, if_present};
use super::names::escape;
use crate::base::environment;
use crate::base::limits::check_setting;
use crate::base::log;
use crate::base::process::{PerProcess, lock};
use crate::base::sys::{self, FileRole, Handle, Sharing, is_temporary};
use crate::{Access, Error, ErrorKind, Filesystem, Result};

const LAYOUT_FILE: &str = "layout";
const LAYOUT_PREFIX: &str = "hostcache directory ";
/// A directory that has only locks, channels and stores keeps this, so that all releases share it.
const FIRST_LAYOUT: u32 = 1;
const LAYOUT_VERSION: u32 = 3;

/// A directory on a local filesystem, through which processes share caches, locks and messages.
///
/// Clones are cheap. If the directory is deleted while in use, it is created again. One on a network
/// filesystem opens, but caches and stores refuse it.
///
/// ```
/// use hostcache::{Access, Directory};
///
/// # let temp = tempfile::tempdir()?;
/// # let path = temp.path().join("shop");
/// let dir = Directory::open(&path, Access::Owner)?;
/// assert!(dir.path().is_dir());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct Directory(Arc<Root>);

struct Root {
    path: PathBuf,
    access: Access,
    sharing: Sharing,
    opened: Mutex<Arc<Folder>>,
}

impl Root {
    /// A directory that is opened many times, as by each memoized function, takes one descriptor.
    fn share(self) -> Arc<Self> {
        static OPEN: PerProcess<Mutex<Vec<Weak<Root>>>> = PerProcess::new();
        let open = OPEN.get();
        let mut open = lock(&open);
        open.retain(|root| root.strong_count() > 0);
        let is_same = |root: &Arc<Self>| {
            root.path == self.path && (&root.access, root.sharing) == (&self.access, self.sharing)
        };
        if let Some(root) = open.iter().filter_map(Weak::upgrade).find(is_same) {
            std::mem::swap(&mut *lock(&root.opened), &mut *lock(&self.opened));
            return root;
        }
        let root = Arc::new(self);
        open.push(Arc::downgrade(&root));
        root
    }
}

impl Directory {
    /// Opens this user's private directory for the application `name`.
    ///
    /// It is `.cache/hostcache/{name}` in the account's home on Linux,
    /// `Library/Caches/hostcache/{name}` on macOS and `AppData\Local\hostcache\{name}` on Windows.
    /// The home comes from the account, so a shell, cron and a service all reach the same place.
    /// Only a Unix user id with no account, as in a container, goes by `HOME`.
    ///
    /// On Unix, if that place is on a network filesystem, the directory is
    /// `/var/tmp/hostcache.{user id}.{name}.0` instead. The last number is higher if another user
    /// has taken that name.
    ///
    /// If the variable `HOSTCACHE_HOME` is set, the directory is `{name}` in the folder that it
    /// names, wherever that is.
    ///
    /// # Errors
    /// Fails if the user has no home directory, and as [`open`](Self::open) does.
    pub fn user(name: &str) -> Result<Self> {
        let path = Self::user_path(name)?;
        Self::open(&path, Access::Owner).or_else(|error| match Self::user_path(name)? {
            // Another user took the name just before us.
            next if next != path => Self::open(next, Access::Owner),
            _ => Err(error),
        })
    }

    /// Where [`user`](Self::user) would open. It creates nothing.
    ///
    /// # Errors
    /// Fails if the user has no home directory.
    pub fn user_path(name: &str) -> Result<PathBuf> {
        if let Some(home) = environment::home() {
            return Ok(home.join(escape(name)));
        }
        let base = sys::user_base().map_err(|cause| {
            let remedy = "set HOSTCACHE_HOME, or give a path to Directory::open instead";
            Error::config(format!("{cause}; {remedy}")).caused_by(cause)
        })?;
        let path = base.join("hostcache").join(escape(name));
        #[cfg(unix)]
        if is_on_network(&path)
            && let Some(base) = sys::local_bases().find(|base| !is_on_network(base))
        {
            return Ok(sys::local_place(base, &escape(name)));
        }
        Ok(path)
    }

    /// Opens the directory that every user shares for the application `name`, with
    /// [`Access::Everyone`]. It is `/var/tmp/hostcache-{name}`, whatever `TMPDIR` says, and
    /// `ProgramData\hostcache-{name}` on Windows.
    ///
    /// It holds no values. To share those between users, [`open`](Self::open) a path with
    /// [`Access::Group`].
    ///
    /// A service with a private temp directory (systemd's `PrivateTmp=` or `DynamicUser=`) sees
    /// another `/var/tmp` and would silently be alone there. Give it, and its peers, an explicit
    /// path.
    ///
    /// # Errors
    /// As for [`open`](Self::open).
    pub fn machine(name: &str) -> Result<Self> {
        Self::open(Self::machine_path(name)?, Access::Everyone)
    }

    /// Where [`machine`](Self::machine) would open. It creates nothing.
    ///
    /// # Errors
    /// Fails if the system cannot say where its shared data is.
    pub fn machine_path(name: &str) -> Result<PathBuf> {
        let base = sys::machine_base().map_err(|cause| Error::config(cause.to_string()))?;
        Ok(base.join(format!("hostcache-{}", escape(name))))
    }

    /// Opens the directory at `path`, creating it and its parents if need be.
    ///
    /// An empty directory of your own is given the permissions that `access` needs. Those of any
    /// other directory are checked and never changed.
    ///
    /// # Errors
    /// Fails if the directory cannot be created or opened, if its owner, group or mode does not
    /// fit `access`, if it is a link that another user made, or if a newer release laid it out.
    pub fn open(path: impl AsRef<Path>, access: Access) -> Result<Self> {
        let typed = path.as_ref();
        check_spelling(typed)?;
        let failed = |cause| Error::io("open the directory", typed, cause);
        if let Access::Group(group) = &access {
            check_setting("group's name", group.len())?;
        }
        let sharing = Sharing::resolve(&access)
            .map_err(|cause| Error::config(format!("Access::Group: {cause}")))?;
        // Without its trailing slash, which would make the check below look through a link.
        let absolute: PathBuf = std::path::absolute(typed).map_err(failed)?.components().collect();
        sharing.check_link(&absolute).map_err(failed)?;
        create_root(&absolute, sharing)?;
        let path = absolute.canonicalize().map_err(failed)?;
        // A link may have been planted since the first check.
        sharing.check_link(&absolute).map_err(failed)?;
        let opened = Mutex::new(open_root(&path, sharing)?);
        Ok(Self(Root { path, access, sharing, opened }.share()))
    }

    /// Opens a directory that [`open`](Self::open) has laid out before, with the access that its
    /// permissions show. It is for tools, which should not act on a mistyped path.
    ///
    /// # Errors
    /// [`ErrorKind::NotFound`] if there is no such directory, and otherwise as for
    /// [`open`](Self::open).
    pub fn open_existing(path: impl AsRef<Path>) -> Result<Self> {
        let typed = path.as_ref();
        let failed = |cause| Error::io("open the directory", typed, cause);
        check_spelling(typed)?;
        if typed.is_file() || !typed.join(LAYOUT_FILE).try_exists().map_err(failed)? {
            return Err(Error::new(
                ErrorKind::NotFound,
                format!("there is no hostcache directory at {}", typed.display()),
            ));
        }
        let root = typed.canonicalize().and_then(|path| Handle::open(&path));
        Self::open(typed, root.and_then(|root| sys::access_of(&root)).map_err(failed)?)
    }

    /// The filesystem that the directory is on.
    ///
    /// # Errors
    /// Fails if the system cannot say.
    pub fn filesystem(&self) -> Result<Filesystem> {
        let root = self.root()?;
        sys::filesystem(&root.handle).map_err(root.failed("inspect", ""))
    }

    /// The directory's absolute path, with links resolved.
    pub fn path(&self) -> &Path {
        &self.0.path
    }

    /// Who may use the directory.
    pub fn access(&self) -> &Access {
        &self.0.access
    }

    /// Opens the folder of the part called `name`, creating whatever is missing.
    pub(crate) fn folder(&self, area: Area, name: &str) -> Result<Folder> {
        match (self.require_local(), area) {
            (Ok(()), _) => {}
            (Err(error), Area::Caches | Area::Stores) => return Err(error),
            // These map nothing of their own, and work as far as the filesystem does.
            (Err(_), Area::Channels | Area::Locks) => log::warn!(
                "{} is on a network filesystem, so other hosts may miss its locks and messages",
                self.path().display()
            ),
        }
        self.root()?.child(area.folder_name())?.child(&escape(name))
    }

    /// Call this before anything of a cache or store is mapped or converted. Hosts do not share
    /// mapped memory, so each would overwrite what the others wrote.
    pub(crate) fn require_local(&self) -> Result<()> {
        let Ok(Filesystem::Network(kind)) = self.filesystem() else { return Ok(()) };
        Err(Error::config(format!(
            "{} is on a network filesystem ({kind}), where a cache or store would give wrong \
             results; move the folder to a local disk and give that path, in HOSTCACHE_HOME if it \
             came from there, or use a server to share between hosts",
            self.path().display()
        )))
    }

    pub(super) fn path_of(&self, area: Area, name: &str) -> PathBuf {
        self.path().join(area.folder_name()).join(escape(name))
    }

    /// Keeps out earlier releases, whose subscribers would not hear a cache's writes.
    pub(super) fn raise_layout(&self) -> Result<()> {
        let root = self.root()?;
        if read_layout(&root)? == Some(LAYOUT_VERSION) {
            return Ok(());
        }
        root.stage(layout_text(LAYOUT_VERSION).as_bytes(), FileRole::Data)?.replace(LAYOUT_FILE)
    }

    pub(crate) fn existing_area(&self, area: Area) -> Result<Option<Folder>> {
        self.root()?.existing_child(area.folder_name())
    }

    pub(super) fn root(&self) -> Result<Arc<Folder>> {
        let Root { path, sharing, opened, .. } = &*self.0;
        let mut opened = lock(opened);
        if !opened.is_in_place() {
            log::warn!("{} was deleted or replaced; opening it again", path.display());
            create_root(path, *sharing)?;
            *opened = open_root(path, *sharing)?;
        }
        Ok(opened.clone())
    }
}

impl fmt::Debug for Directory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Directory")
            .field("path", &self.0.path)
            .field("access", &self.0.access)
            .finish()
    }
}

/// The top-level folders. Each holds one folder per named part.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Area {
    Caches,
    Channels,
    Locks,
    Stores,
}

impl Area {
    fn folder_name(self) -> &'static str {
        match self {
            Self::Caches => "caches",
            Self::Channels => "channels",
            Self::Locks => "locks",
            Self::Stores => "stores",
        }
    }
}

/// Whether `path` is on a network filesystem, or would be once it is created.
#[cfg(unix)]
fn is_on_network(path: &Path) -> bool {
    let nearest = path.ancestors().find_map(|path| Handle::open(&path.canonicalize().ok()?).ok());
    nearest.is_some_and(|folder| matches!(sys::filesystem(&folder), Ok(Filesystem::Network(_))))
}

fn check_spelling(typed: &Path) -> Result<()> {
    check_setting("directory's path", typed.as_os_str().len())?;
    if typed.starts_with("~") {
        let typed = typed.display();
        return Err(Error::config(format!(
            "the path {typed} starts with ~, which only a shell expands"
        )));
    }
    if typed.as_os_str().is_empty() {
        return Err(Error::config("the directory's path is empty"));
    }
    Ok(())
}

fn create_root(path: &Path, sharing: Sharing) -> Result<()> {
    let failed = |cause| Error::io("create the directory", path, cause);
    if if_present(sys::path_id(path)).map_err(failed)?.is_none() {
        sharing.create_ancestors(path.parent().unwrap_or(path)).map_err(failed)?;
        Handle::create(path, &sharing).map_err(failed)?;
    }
    Ok(())
}

fn open_root(path: &Path, sharing: Sharing) -> Result<Arc<Folder>> {
    let failed = |cause| Error::io("use the directory", path, cause);
    let root = Handle::open(path).and_then(|it| Folder::new(it, path.to_owned(), sharing));
    let root = root.map_err(failed)?;
    let layout = read_layout(&root)?;
    if layout.is_none() && root.names(8)?.iter().all(|name| is_temporary(name)) {
        sharing.adopt(&root.handle).map_err(failed)?;
    }
    sharing.check(&root.handle).map_err(failed)?;
    if layout.is_none() {
        root.create(LAYOUT_FILE, layout_text(FIRST_LAYOUT).as_bytes(), FileRole::Data)?;
    }
    root.handle.protect_from_cleaners();
    Ok(Arc::new(root))
}

fn layout_text(version: u32) -> String {
    format!("{LAYOUT_PREFIX}{version}\n")
}

/// The version, or `None` if the file is missing.
fn read_layout(root: &Folder) -> Result<Option<u32>> {
    let version = match root.read(LAYOUT_FILE, 256) {
        Ok(None) => return Ok(None),
        Ok(Some(bytes)) => {
            let text = String::from_utf8_lossy(&bytes);
            text.lines()
                .next()
                .and_then(|line| line.strip_prefix(LAYOUT_PREFIX)?.parse::<u32>().ok())
        }
        Err(error) if matches!(error.kind(), ErrorKind::Damaged | ErrorKind::PermissionDenied) => {
            None
        }
        Err(error) => return Err(error),
    };
    match version {
        Some(version) if version > LAYOUT_VERSION => {
            Err(Error::newer_format("directory layout", version).at(root.path.display()))
        }
        Some(_) => Ok(version),
        None => {
            log::warn!("ignoring {}, which is damaged", root.path.join(LAYOUT_FILE).display());
            Ok(Some(LAYOUT_VERSION))
        }
    }
}
