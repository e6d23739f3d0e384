//! Writes that a refusal or a panic cuts short, and writes that fall between a load's steps.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::{Arc, Mutex, mpsc};

use hostcache::{Cache, Codec, Entry, Error, ErrorKind, Expiry, Options, Result, Store, TestClock};

use super::*;
use crate::support::setups::{Kind, NAME, Setup, Stage, per_setup};
use crate::support::{MemoryStore, PATIENCE, Sandbox, seconds};

per_setup!(all:
    a_panic_in_the_weigher_leaves_the_old_value_with_nobody,
    a_set_with_a_refused_tag_leaves_the_old_value_with_nobody,
    a_refused_tag_runs_no_loader,
);
per_setup!(shared: a_value_that_is_not_encoded_leaves_the_old_one_with_nobody);

/// Both handles hold `old` before `write` runs, and neither has anything afterwards.
fn leaves_nothing(setup: &Setup, writer: &Cache<String>, other: &Cache<String>, write: impl Fn()) {
    for cache in [writer, other] {
        assert_eq!(cache.get_or_load("key", || ok("old")).unwrap(), "old");
    }
    write();
    assert_eq!(read(writer, "key"), "miss");
    if setup.kind != Kind::Memory {
        setup.expect_visible("the other handle misses", || read(other, "key") == "miss");
    }
}

fn quiet_panic() -> ! {
    resume_unwind(Box::new(()))
}

#[track_caller]
fn assert_panics<T>(work: impl FnOnce() -> T) {
    assert!(catch_unwind(AssertUnwindSafe(work)).is_err());
}

fn a_panic_in_the_weigher_leaves_the_old_value_with_nobody(setup: &Setup) {
    let weigh = |_: &str, value: &String| if value == "new" { quiet_panic() } else { 1 };
    let writer = setup.builder().max_weight(100, weigh).build().unwrap();
    leaves_nothing(setup, &writer, &setup.open(), || assert_panics(|| set(&writer, "key", "new")));
}

fn a_set_with_a_refused_tag_leaves_the_old_value_with_nobody(setup: &Setup) {
    let writer = setup.open();
    leaves_nothing(setup, &writer, &setup.open(), || {
        let refused = tagged(&writer, &[&"t".repeat(257)]).set("key", "new".into());
        assert_eq!(refused.unwrap_err().kind(), ErrorKind::InvalidInput);
    });
}

fn a_refused_tag_runs_no_loader(setup: &Setup) {
    let many: Vec<_> = numbered(65);
    for tags in [vec![&*"t".repeat(257)], many.iter().map(String::as_str).collect()] {
        let cache = tagged(&setup.open(), &tags).with(Options::new().hard_timeout(PATIENCE));
        let errors = [
            cache.get_or_load("key", never).map(drop),
            cache.fetch_detached("key", |_| never()).map(drop),
            cache.get_or_load_many(&["key"], |keys| never().and_then(|_| echo(keys))).map(drop),
        ];
        for error in errors.map(Result::unwrap_err) {
            assert!(error.to_string().contains("the limit is"), "{error}");
        }
        assert_eq!(cache.stats().loads, 0);
    }
}

struct Moody;

impl Codec<String> for Moody {
    fn encode(&self, value: &String) -> Result<Vec<u8>> {
        match value.as_str() {
            "fails" => Err(Error::other("no")),
            "panics" => quiet_panic(),
            "too large" => Ok(vec![0; 64 << 20]),
            _ => Ok(value.clone().into_bytes()),
        }
    }

    fn decode(&self, bytes: &[u8]) -> Result<String> {
        String::from_utf8(bytes.to_vec()).map_err(Error::other)
    }
}

fn a_value_that_is_not_encoded_leaves_the_old_one_with_nobody(setup: &Setup) {
    for (value, kind) in [
        ("fails", Some(ErrorKind::Codec)),
        ("too large", Some(ErrorKind::InvalidInput)),
        ("panics", None),
    ] {
        let [writer, other] =
            [(); 2].map(|()| setup.wire(Cache::with_codec(NAME, Moody), None).build().unwrap());
        leaves_nothing(setup, &writer, &other, || {
            let result = catch_unwind(|| writer.set("key", value.into()));
            assert_eq!(result.ok().map(|result| result.unwrap_err().kind()), kind);
        });
    }
}

#[test]
fn a_value_that_the_store_refuses_leaves_the_old_one_with_nobody() {
    let stage = Stage::new(Kind::Directory);
    let [writer, other] =
        [(); 2].map(|()| stage.builder().max_disk_bytes(64 << 10).build().unwrap());
    leaves_nothing(&stage, &writer, &other, || {
        let refused = writer.set("key", "v".repeat(1 << 20));
        assert_eq!(refused.unwrap_err().kind(), ErrorKind::InvalidInput);
    });
}

type Hook = Box<dyn FnOnce() + Send>;

/// A store that runs a hook after the call which a test names.
/// The calls that are still to come, as a method and the end of a name.
type Calls = Vec<(&'static str, &'static str)>;

#[derive(Clone, Default)]
struct Stepped {
    entries: MemoryStore,
    plan: Arc<Mutex<Option<(Calls, Hook)>>>,
}

impl Stepped {
    fn after(&self, calls: &[(&'static str, &'static str)], hook: impl FnOnce() + Send + 'static) {
        *self.plan.lock().unwrap() = Some((calls.to_vec(), Box::new(hook)));
    }

    fn has_run_its_hook(&self) -> bool {
        self.plan.lock().unwrap().is_none()
    }

    fn step<T>(&self, method: &str, name: &str, result: T) -> T {
        let due = self.plan.lock().unwrap().take_if(|(calls, _)| {
            if method == calls[0].0 && name.ends_with(calls[0].1) {
                calls.remove(0);
            }
            calls.is_empty()
        });
        if let Some((_, hook)) = due {
            hook();
        }
        result
    }
}

impl Store for Stepped {
    fn get(&self, key: &str) -> Result<Option<Vec<u8>>> {
        self.step("get", key, self.entries.get(key))
    }

    fn set(&self, key: &str, value: &[u8], expiry: Expiry) -> Result<()> {
        self.step("set", key, self.entries.set(key, value, expiry))
    }

    fn remove(&self, key: &str) -> Result<()> {
        self.step("remove", key, self.entries.remove(key))
    }
}

#[test]
fn a_store_that_panics_after_a_change_leaves_the_old_value_with_nobody() {
    type Write = fn(&Cache<String>) -> Result<()>;
    let writes: [(_, Write); 5] = [
        (("set", "entry:key"), |cache| cache.set("key", "new".into())),
        (("remove", "entry:key"), |cache| cache.remove("key")),
        (("set", "entry:key"), |cache| cache.expire("key")),
        (("remove", "tag:tag"), |cache| cache.remove_by_tag("tag")),
        (("set", "epoch:"), Cache::clear),
    ];
    for (call, write) in writes {
        let (store, sandbox) = (Stepped::default(), Sandbox::new());
        let [writer, other] = [(); 2].map(|()| {
            let builder = Cache::builder(NAME).store(store.clone()).directory(&sandbox.directory());
            tagged(&builder.build().unwrap(), &["tag"])
        });
        set(&writer, "key", "old");
        assert_eq!(read(&other, "key"), "old");
        store.after(&[call], || quiet_panic());
        assert_panics(|| write(&writer));
        assert_ne!(read(&writer, "key"), "old", "{call:?}");
        assert_ne!(read(&other, "key"), "old", "{call:?}");
        assert!(writer.wait_for_background(PATIENCE));
        assert_eq!(read(&writer, "key"), read(&other, "key"));
    }
}

/// Handles that share a store and a clock. Each has a locker of its own, so none waits for another.
fn handles<const N: usize>(store: &Stepped, clock: &TestClock) -> [Cache<String>; N] {
    let builder = || Cache::builder(NAME).store(store.clone()).clock(clock).ttl(seconds(100));
    [(); N].map(|()| builder().refresh_ahead(seconds(50)).build().unwrap())
}

#[test]
fn a_failed_refresh_does_not_undo_an_expiry_that_it_began_within() {
    let (store, clock) = (Stepped::default(), TestClock::new());
    let [writer, refresher, reader] = handles(&store, &clock);
    set(&writer, "key", "old");
    clock.advance(seconds(60));
    let ((enter, entered), (finish, finished)) = (mpsc::channel(), mpsc::channel());
    let refreshing = refresher.clone();
    store.after(&[("remove", "lease:key")], move || {
        let loader = move |_: &mut Entry<String>| {
            enter.send(()).unwrap();
            finished.recv().map_err(|_| "abandoned".to_owned()).and_then(|()| fail())
        };
        refreshing.fetch_detached("key", loader).unwrap();
        entered.recv_timeout(PATIENCE).unwrap();
    });
    writer.expire("key").unwrap();
    finish.send(()).unwrap();
    assert!(refresher.wait_for_background(PATIENCE));
    assert_eq!((refresher.stats().load_failures, read(&reader, "key")), (1, "miss".into()));
}

fn revalidate(entry: &mut Entry<String>) -> Result<String, String> {
    entry.not_modified().map_or_else(|| ok("new"), Ok)
}

#[test]
fn a_clear_as_a_load_begins_keeps_the_previous_value_from_being_stored_again() {
    let (lease, epoch) = (("set", "lease:key"), ("get", "epoch:"));
    for calls in [&[lease][..], &[lease, epoch], &[lease, epoch, epoch]] {
        let (store, clock) = (Stepped::default(), TestClock::new());
        let [writer, loader, reader] = handles(&store, &clock);
        set(&writer, "key", "old");
        clock.advance(seconds(100));
        store.after(calls, move || writer.clear().unwrap());
        loader.get_or_load_with("key", revalidate).unwrap();
        assert!(store.has_run_its_hook());
        assert_ne!(read(&reader, "key"), "old", "{calls:?}");
    }
}

#[test]
fn a_load_within_a_tag_removal_does_not_store_the_previous_value_again() {
    let (store, clock) = (Stepped::default(), TestClock::new());
    let [writer, loader, reader] = handles(&store, &clock);
    tagged(&writer, &["tag"]).get_or_load("key", || ok("old")).unwrap();
    clock.advance(seconds(100));
    let ((enter, entered), (finish, finished)) = (mpsc::channel(), mpsc::channel());
    let (start, started) = mpsc::channel();
    store.after(&[("set", "removals:")], move || {
        start.send(()).unwrap();
        entered.recv_timeout(PATIENCE).unwrap();
    });
    let load = std::thread::spawn(move || {
        started.recv_timeout(PATIENCE).unwrap();
        loader.get_or_load_with("key", |entry| {
            enter.send(()).unwrap();
            finished.recv_timeout(PATIENCE).unwrap();
            revalidate(entry)
        })
    });
    writer.remove_by_tag("tag").unwrap();
    finish.send(()).unwrap();
    assert_eq!(load.join().unwrap().unwrap(), "old");
    assert_eq!(read(&reader, "key"), "miss");
}
