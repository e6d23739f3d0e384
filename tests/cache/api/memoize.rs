//! `#[memoize]`, on the kinds of function that people write.

use std::cell::Cell;
use std::sync::LazyLock;

use hostcache::{Access, Cache, Directory, Inspector, TestClock};
use hostcache_macros::memoize;

use crate::support::{Child, logged, seconds};

static CLOCK: LazyLock<TestClock> = LazyLock::new(TestClock::new);

fn own<V>() -> hostcache::Result<Cache<V>>
where
    V: Clone + Send + Sync + serde::Serialize + serde::de::DeserializeOwned + 'static,
{
    Cache::builder("memos").clock(&CLOCK).build()
}

fn count(runs: &Cell<u32>) -> u32 {
    runs.update(|runs| runs + 1);
    runs.get()
}

#[test]
fn an_error_is_not_cached_whatever_the_result_is_called() {
    type Outcome<'a> = Result<u32, &'a str>;
    #[memoize(cache = own()?, skip(runs))]
    fn second_time_lucky<'a>(reason: &'a str, runs: &Cell<u32>) -> Outcome<'a> {
        if count(runs) == 1 {
            return Err(reason);
        }
        Ok(runs.get())
    }
    let runs = Cell::new(0);
    assert_eq!([(); 3].map(|()| second_time_lucky("no", &runs)), [Err("no"), Ok(2), Ok(2)]);
}

#[test]
fn patterns_owned_arguments_and_a_value_called_result_work() {
    #[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
    struct SearchResult(String, u32);
    #[memoize(cache = own()?, ttl = "1m", skip(run))]
    fn search(mut name: String, (a, b): (u8, u8), _: bool, run: impl Fn() -> u32) -> SearchResult {
        name.push_str(&(a + b).to_string());
        SearchResult(name, run())
    }
    let runs = Cell::new(0);
    let call = |pair| search("tea".to_owned(), pair, true, || count(&runs));
    assert_eq!(call((1, 2)), SearchResult("tea3".to_owned(), 1));
    assert_eq!([call((1, 2)).1, call((2, 1)).1], [1, 2]);
    CLOCK.advance(seconds(60));
    assert_eq!(call((1, 2)).1, 3);
}

#[test]
fn functions_that_share_a_cache_are_invalidated_apart() {
    static SHARED: LazyLock<Cache<u32>> = LazyLock::new(|| own().unwrap());
    #[memoize(cache = SHARED, skip(runs))]
    fn first(_id: u8, runs: &Cell<u32>) -> u32 {
        count(runs)
    }
    #[memoize(cache = SHARED, skip(runs))]
    fn second(_id: u8, runs: &Cell<u32>) -> u32 {
        count(runs)
    }
    let runs = Cell::new(0);
    let all = || [first(1, &runs), first(2, &runs), second(1, &runs)];
    assert_eq!([all(), all()], [[1, 2, 3]; 2]);
    first::invalidate(2).unwrap();
    assert_eq!(all(), [1, 4, 3]);
    first::invalidate_all().unwrap();
    assert_eq!(all(), [5, 6, 3]);
}

#[test]
fn a_function_runs_uncached_and_logs_it_if_the_cache_cannot_serve() {
    #[memoize(cache = Cache::builder("").directory(&Directory::open("", Access::Owner)?).build()?)]
    fn unopened() -> u32 {
        7
    }
    #[memoize(cache = own()?)]
    fn length(text: &str) -> usize {
        text.len()
    }
    logged();
    assert_eq!([unopened(), unopened()], [7, 7]);
    assert_eq!(length(&"k".repeat(1 << 20)), 1 << 20);
    let lines_with = |text| logged().iter().filter(|line| line.contains(text)).count();
    assert_eq!(["unopened runs uncached", "length runs uncached"].map(lines_with), [1, 1]);
    assert!(unopened::invalidate_all().is_err());
}

/// The name of a user's directory that only this test and its children know.
static DIRECTORY: LazyLock<String> = LazyLock::new(|| {
    let made_up = || format!("hostcache-test-{:x}", rand::random::<u64>());
    std::env::var("HOSTCACHE_TEST_DIRECTORY").unwrap_or_else(|_| made_up())
});

#[memoize(directory = &DIRECTORY, name = "process")]
fn computed_in(_question: u32) -> u32 {
    std::process::id()
}

#[memoize(directory = &DIRECTORY, name = "process", version = 2)]
fn in_a_newer_build(_question: u32) -> u32 {
    0
}

#[test]
fn processes_share_results_and_invalidations_through_the_users_directory() {
    let directory = Directory::user(&DIRECTORY).unwrap();
    let name_it =
        |it: &mut std::process::Command| _ = it.env("HOSTCACHE_TEST_DIRECTORY", &*DIRECTORY);
    let mut child = Child::spawn_with(&[], name_it, |parent| {
        while parent.hear().is_some() {
            parent.say(computed_in(42));
        }
    });
    let (theirs, ours) = (child.ask("call"), std::process::id().to_string());
    assert_ne!(theirs, ours);
    assert_eq!(computed_in(42).to_string(), theirs);
    assert!(Inspector::directory(&directory).entry("process", "42").unwrap().is_some());

    computed_in::invalidate(42).unwrap();
    assert_eq!([computed_in(42).to_string(), child.ask("call")], [&*ours; 2]);
    assert_eq!(in_a_newer_build(42), 0);
    in_a_newer_build::invalidate_all().unwrap();
    assert_eq!(child.ask("call"), theirs);
    child.finish();
    // Windows keeps the files that this process has mapped.
    std::fs::remove_dir_all(directory.path()).ok();
}
