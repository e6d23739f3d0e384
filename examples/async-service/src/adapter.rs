//! `get_or_load` for async code. No thread waits for a loader, so a slow key costs no threads.

use std::time::Duration;

use hostcache::{Answer, Cache, Lookup};
use tokio::task::spawn_blocking;

const POLL: Duration = Duration::from_millis(20);

/// If this future is dropped while it loads, so is its guard, and one waiter takes over. To bound
/// the wait for another's loader, put a time-out around it.
pub async fn get_or_load<V: Clone + Send + Sync + 'static>(
    cache: &Cache<V>,
    key: &str,
    loader: impl Future<Output = anyhow::Result<V>>,
) -> anyhow::Result<V> {
    let guard = loop {
        if let Some(value) = cache.peek(key) {
            return Ok(value);
        }
        let (cache, key) = (cache.clone(), key.to_owned());
        match spawn_blocking(move || cache.try_begin_load(&key)).await?? {
            Some(Lookup::Hit(value)) => return Ok(value),
            Some(Lookup::Miss(guard)) => break guard,
            None => tokio::time::sleep(POLL).await,
        }
    };
    match loader.await {
        Ok(value) => Ok(spawn_blocking(move || guard.commit(value)).await??),
        Err(error) => {
            spawn_blocking(move || guard.fail()).await?.map(Answer::into_value).ok_or(error)
        }
    }
}
