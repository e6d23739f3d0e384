//! The core calls, with everything imported by one glob.

use hostcache::*;
use serde::{Deserialize, Serialize};

use std::time::{Duration, SystemTime};

use crate::support::{PATIENCE, Sandbox};

const FIVE_MINUTES: Duration = Duration::from_secs(300);
const ONE_HOUR: Duration = Duration::from_secs(3600);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Product {
    name: String,
}

fn product(name: &str) -> Product {
    Product { name: name.to_owned() }
}

#[test]
fn a_directory_is_opened_by_user_by_machine_or_by_path() -> anyhow::Result<()> {
    let name = format!("api-test-{:x}", rand::random::<u64>());
    let access_then_delete = |directory: Directory| {
        let (access, path) = (directory.access().clone(), directory.path().to_owned());
        // Windows cannot delete a directory in use.
        drop(directory);
        std::fs::remove_dir_all(path).map(|()| access)
    };
    assert_eq!(access_then_delete(Directory::user(&name)?)?, Access::Owner);
    assert_eq!(access_then_delete(Directory::machine(&name)?)?, Access::Everyone);

    let sandbox = Sandbox::new();
    assert!(Directory::open(sandbox.path("owner"), Access::Owner)?.path().is_dir());
    #[cfg(unix)]
    {
        use std::os::unix::fs::MetadataExt;
        let group = Access::Group(sandbox.path("owner").metadata()?.gid().to_string());
        assert_eq!(Directory::open(sandbox.path("group"), group.clone())?.access(), &group);
    }
    Ok(())
}

#[test]
fn a_cache_loads_reads_writes_and_invalidates() -> anyhow::Result<()> {
    let sandbox = Sandbox::new();
    let dir = Directory::open(&sandbox.root, Access::Owner)?;
    let cache = Cache::<Product>::builder("products")
        .directory(&dir)
        .ttl(FIVE_MINUTES)
        .capacity(100_000)
        .stale_if_error(ONE_HOUR)
        .build()?;
    let outage = || Err("the database is down");

    let mut rows = vec![product("teapot")];
    assert_eq!(cache.get_or_load("42", || rows.pop().ok_or("no row"))?, product("teapot"));
    assert_eq!(cache.get("42")?, Some(product("teapot")));

    cache.get_or_load_with("token", |entry| {
        entry.ttl(ONE_HOUR);
        entry.tag("auth");
        Ok::<_, std::io::Error>(product("token"))
    })?;
    assert_eq!(cache.get("token")?, Some(product("token")));
    cache.remove_by_tag("auth")?;
    assert_eq!(cache.get("token")?, None);

    cache.set("42", product("kettle"))?;
    cache.expire("42")?;
    assert_eq!(cache.get("42")?, None);
    assert_eq!(cache.get_or_load("42", outage)?, product("kettle"));
    cache.remove("42")?;
    assert!(matches!(cache.get_or_load("42", outage), Err(LoadError::Loader(_))));

    cache.set("42", product("cup"))?;
    cache.clear()?;
    assert!(matches!(cache.get_or_load("42", outage), Err(LoadError::Loader(_))));
    Ok(())
}

#[test]
fn raw_bytes_are_cached_without_serde() -> Result<()> {
    let sandbox = Sandbox::new();
    let open = || Cache::with_codec("pages", RawBytes).directory(&sandbox.directory()).build();
    open()?.set("k", vec![0, 255])?;
    assert_eq!(open()?.get("k")?, Some(vec![0, 255]));
    Ok(())
}

#[test]
fn a_locker_works_alone() -> Result<()> {
    let sandbox = Sandbox::new();
    let locker = FileLocker::new(&sandbox.directory(), "jobs")?;
    let guard: Option<LockGuard> = locker.acquire("nightly", PATIENCE)?;
    assert!(locker.acquire("nightly", Duration::ZERO)?.is_none());
    drop(guard);
    assert!(locker.acquire("nightly", PATIENCE)?.is_some());
    Ok(())
}

#[test]
fn a_backplane_works_alone() -> anyhow::Result<()> {
    let sandbox = Sandbox::new();
    let dir = sandbox.directory();
    let subscription = FileBackplane::new(&dir, "products")?.subscribe()?;
    let backplane = FileBackplane::new(&dir, "products")?;
    backplane.publish(Action::Remove, "42")?;

    let Notification::Message(heard) = subscription.receiver().recv_timeout(PATIENCE)? else {
        panic!("a gap came instead of the message");
    };
    let message = Message::decode(&heard.encode())?;
    assert_eq!((message.action(), message.key()), (Action::Remove, "42"));
    Ok(())
}

#[test]
fn a_store_works_alone() -> anyhow::Result<()> {
    let sandbox = Sandbox::new();
    let store = FileStore::new(&sandbox.directory(), "pages")?;
    let render = || Ok::<_, std::io::Error>(b"rendered".to_vec());
    for expiry in [
        Expiry::after(ONE_HOUR).sliding(FIVE_MINUTES),
        Expiry::never(),
        Expiry::at(SystemTime::now() + ONE_HOUR),
    ] {
        store.set("k", b"page", expiry)?;
        store.refresh("k")?;
        assert_eq!(store.get("k")?, Some(b"page".to_vec()));
        store.remove("k")?;
        assert_eq!(store.get_or_create("k", expiry, render)?, b"rendered");
    }
    Ok(())
}
