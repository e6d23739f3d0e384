//! What can be cloned, shared between threads, and used as `dyn`.

use std::sync::Arc;
use std::time::Duration;

use hostcache::*;

use crate::support::{PATIENCE, Sandbox, eventually};

const fn sendable<T: Send + std::fmt::Debug + 'static>() {}
const fn shareable<T: Send + Sync + std::fmt::Debug + 'static>() {}
const fn cloneable<T: Clone + Send + Sync + std::fmt::Debug + 'static>() {}

const fn pointers<S: Store, L: Locker, B: Backplane, E: Executor>() {}

const _: () = {
    sendable::<Lookup<String>>();
    pointers::<&dyn Store, &dyn Locker, &dyn Backplane, &dyn Executor>();
    pointers::<Box<dyn Store>, Box<dyn Locker>, Box<dyn Backplane>, Box<dyn Executor>>();
    pointers::<Arc<dyn Store>, Arc<dyn Locker>, Arc<dyn Backplane>, Arc<dyn Executor>>();
    cloneable::<Cache<String>>();
    cloneable::<Directory>();
    cloneable::<Error>();
    cloneable::<Expiry>();
    cloneable::<LoadError<String>>();
    cloneable::<Notification>();
    cloneable::<Options>();
    cloneable::<Stats>();
    cloneable::<TestClock>();
    shareable::<CacheBuilder<String>>();
    shareable::<FileBackplane>();
    shareable::<FileLocker>();
    shareable::<FileStore>();
    shareable::<LockGuard>();
    shareable::<Subscription>();
};

#[test]
fn a_clone_on_another_thread_is_the_same_cache() -> Result<()> {
    let cache = Cache::builder("numbers").build()?;
    let clone = cache.clone();
    std::thread::spawn(move || clone.set("k", 7)).join().unwrap()?;
    assert_eq!(cache.get("k")?, Some(7));
    Ok(())
}

#[test]
fn the_parts_are_called_as_trait_objects() -> anyhow::Result<()> {
    let sandbox = Sandbox::new();
    let dir = sandbox.directory();

    let store: &dyn Store = &FileStore::new(&dir, "pages")?;
    (&store).get_or_create("k", Expiry::never(), || anyhow::Ok(vec![1]))?;
    assert_eq!(store.get("k")?, Some(vec![1]));

    let locker: &dyn Locker = &FileLocker::new(&dir, "jobs")?;
    let _guard = locker.acquire("k", PATIENCE)?;
    assert!(locker.acquire("k", Duration::ZERO)?.is_none());

    let listener: &dyn Backplane = &FileBackplane::new(&dir, "news")?;
    let publisher: &dyn Backplane = &FileBackplane::new(&dir, "news")?;
    let subscription = listener.subscribe()?;
    publisher.publish(Action::Set, "k")?;
    let heard = subscription.receiver().recv_timeout(PATIENCE)?;
    assert!(matches!(heard, Notification::Message(message) if message.key() == "k"));
    Ok(())
}

#[test]
fn a_cache_is_built_from_trait_objects() -> Result<()> {
    let sandbox = Sandbox::new();
    let dir = sandbox.directory();
    let open = || {
        let store: Arc<dyn Store> = Arc::new(FileStore::new(&dir, "numbers")?);
        let backplane: Box<dyn Backplane> = Box::new(FileBackplane::new(&dir, "numbers")?);
        let locker: Arc<dyn Locker> = Arc::new(FileLocker::new(&dir, "numbers")?);
        Cache::builder("numbers").store(store).backplane(backplane).locker(locker).build()
    };
    let (writer, reader) = (open()?, open()?);
    writer.set("k", 1)?;
    assert_eq!(reader.get("k")?, Some(1));
    writer.set("k", 2)?;
    eventually("the reader hears of the write", || reader.get("k").unwrap() == Some(2));
    Ok(())
}
