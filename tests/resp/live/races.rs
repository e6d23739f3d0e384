//! A load that begins between any two commands of a write.

use std::sync::{Arc, Mutex, mpsc};

use hostcache::{Cache, Client, Command, Entry, Error, Executor, Options, Reply, Result};

use super::site::{Site, patient};
use super::*;
use crate::support::{PATIENCE, eventually, millis};

type Interlude = (usize, Box<dyn FnOnce() + Send>);

/// Sends commands one by one, as a server may interleave them with another client's.
struct Stepper {
    client: Client,
    /// Runs after this many more commands.
    interlude: Mutex<Option<Interlude>>,
}

impl Executor for Stepper {
    fn execute(&self, commands: &[Command<'_>]) -> Result<Vec<Reply>> {
        let step = |command| {
            let mut interlude = self.interlude.lock().unwrap();
            interlude.take_if(|(left, _)| *left == 0).into_iter().for_each(|(_, run)| run());
            interlude.iter_mut().for_each(|(left, _)| *left -= 1);
            Ok(self.client.execute(std::slice::from_ref(command))?.remove(0))
        };
        commands.iter().map(step).collect()
    }
}

fn open(site: &Site, executor: &(impl Executor + Clone + 'static)) -> Cache<String> {
    let store = patient(executor, &site.instance).build().unwrap();
    Cache::builder("races").store(store).stale_if_error(HOUR).build().unwrap()
}

/// After `write`, the entry must be gone from the server, at once or soon.
fn assert_never_revived(write: fn(&Cache<String>, &str) -> Result<()>) {
    let site = Site::new();
    let stepper = Arc::new(Stepper { client: site.client.clone(), interlude: Mutex::default() });
    let writer = open(&site, &stepper);
    for step in 0.. {
        let key = step.to_string();
        writer.set(&key, "old".into()).unwrap();
        writer.expire(&key).unwrap();
        let (start, started) = mpsc::channel();
        let (has_read, read) = mpsc::channel();
        let (finish, finished) = mpsc::channel::<()>();
        let (cache, loaded) = (open(&site, &site.client), key.clone());
        let loader = std::thread::spawn(move || {
            let Ok(()) = started.recv() else { return };
            let revalidate = |entry: &mut Entry<String>| {
                has_read.send(()).unwrap();
                finished.recv().ok();
                Ok::<_, Error>(entry.not_modified().unwrap_or("loaded".into()))
            };
            cache.get_or_load_with(&loaded, revalidate).unwrap();
        });
        let begin_load = move || {
            start.send(()).unwrap();
            // It ends without loading if it finds a fresh value.
            assert_ne!(read.recv_timeout(PATIENCE), Err(mpsc::RecvTimeoutError::Timeout));
        };
        *stepper.interlude.lock().unwrap() = Some((step, Box::new(begin_load)));
        write(&writer, &key).unwrap();
        let is_past_the_end = stepper.interlude.lock().unwrap().take().is_some();
        let name = format!("{}:races:ruvio:cache:v1:{key}", site.instance);
        eventually("the entry is gone", || site.call("GET", &name, &[]) == Reply::Nil);
        drop(finish);
        loader.join().unwrap();
        let seen = open(&site, &site.client).get(&key).unwrap();
        assert_ne!(seen.as_deref(), Some("old"), "a load after command {step}");
        if is_past_the_end {
            return assert!(step >= 2);
        }
    }
}

#[test]
#[ignore = "needs a server"]
fn a_removed_value_is_not_stored_again() {
    assert_never_revived(Cache::remove);
}

#[test]
#[ignore = "needs a server"]
fn a_replaced_value_is_not_stored_again_once_its_successor_has_expired() {
    assert_never_revived(|cache, key| {
        let brief = Options::new().ttl(millis(100)).stale_if_error(Duration::ZERO);
        cache.with(brief).set(key, "new".into())
    });
}
