//! The [`memoize`] attribute for [hostcache](https://docs.rs/hostcache). Add both crates to your
//! dependencies.

mod expand;
mod function;
mod settings;

use proc_macro::TokenStream;

/// Caches a function's results by its arguments, for every process of this user that calls it.
///
/// ```no_run
/// use hostcache_macros::memoize;
///
/// #[memoize(ttl = "10m")]
/// fn word_count(path: &str) -> std::io::Result<usize> {
///     Ok(std::fs::read_to_string(path)?.split_whitespace().count())
/// }
///
/// word_count("novel.txt")?; // This reads the file.
/// word_count("novel.txt")?; // This does not, even in another process.
///
/// word_count::invalidate("novel.txt")?;
/// word_count::invalidate_all()?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// The function keeps its signature. If several callers want the same missing result, one runs the
/// function and the others wait for it, for up to 10 s. If the cache cannot be opened, or an
/// argument fails to serialize, as a path that is not UTF-8 does, the function runs uncached and a
/// warning goes to the `log` crate.
///
/// - The arguments must be `Serialize`, unless they are skipped.
/// - The result must be `Clone`, `Serialize` and `DeserializeOwned`. If it is a `Result`, under any
///   alias, that applies only to the `Ok` value, because an error is never cached. `None` is cached
///   like any other value.
/// - It must be a free function that is not async and has no type parameters. Inside an `impl`
///   block, the compiler may only say "enum is not supported in `trait`s or `impl`s". Move the
///   function out of the block.
///
/// Results outlive the process. So when you change what the function computes or returns, raise its
/// `version`, or it will go on returning the old results until they expire.
///
/// # Settings
///
/// | Setting | What it sets | Default |
/// |---|---|---|
/// | `ttl = "90s"` | How long a result is used. It may also be a number of seconds, or a `Duration` such as `Duration::MAX`. | 5 minutes |
/// | `skip(db, logger)` | The arguments that are not part of the key. | None are skipped. |
/// | `version = 2` | The version of the results. Those of another version are not used. | 0 |
/// | `directory = "shop"` | The name that is given to `Directory::user`. | The package's name |
/// | `name = "prices"` | The cache's name. Give one to share results between different programs. | The function's path, such as `shop::db::price` |
/// | `cache = PRICES` | A `Cache` of your own, in place of `directory` and `version`. | |
///
/// # Invalidation
///
/// The macro adds two functions under the function's name, which have its visibility. Both take
/// effect in every process, and return `hostcache::Result<()>`.
///
/// - `name::invalidate(..)` forgets one result. It takes the arguments that are not skipped.
/// - `name::invalidate_all()` forgets every result.
///
/// # A cache of your own
///
/// Use `cache` for a server, another path, a capacity, statistics or any other setting of the
/// builder. The expression is evaluated at the first call. It may be a static or a call, and may use
/// `?`. Functions with the same type of value can share a cache: each key starts with the function's
/// name, and each result has that name as a tag.
///
/// Give the cache a directory or a server. Without either, it is private to its process.
///
/// ```
/// use hostcache::{Access, Cache, Directory};
/// use hostcache_macros::memoize;
/// use std::sync::LazyLock;
///
/// # static TEMP: std::sync::Mutex<Option<tempfile::TempDir>> = std::sync::Mutex::new(None);
/// static NUMBERS: LazyLock<Cache<u64>> = LazyLock::new(|| {
/// #   let path = TEMP.lock().unwrap().insert(tempfile::tempdir().unwrap()).path().to_owned();
///     let directory = Directory::open(path, Access::Owner).unwrap();
///     Cache::builder("numbers").directory(&directory).capacity(1000).build().unwrap()
/// });
///
/// #[memoize(cache = NUMBERS, skip(runs))]
/// fn fibonacci(n: u64, runs: &mut u32) -> u64 {
///     *runs += 1;
///     if n < 2 { n } else { fibonacci(n - 1, runs) + fibonacci(n - 2, runs) }
/// }
///
/// let mut runs = 0;
/// assert_eq!(fibonacci(80, &mut runs), 23_416_728_348_467_685);
/// fibonacci::invalidate(80)?;
/// fibonacci(80, &mut runs);
/// assert_eq!((runs, NUMBERS.stats().loads), (82, 82));
/// # TEMP.lock().unwrap().take();
/// # Ok::<(), hostcache::Error>(())
/// ```
#[proc_macro_attribute]
pub fn memoize(settings: TokenStream, item: TokenStream) -> TokenStream {
    let item = proc_macro2::TokenStream::from(item);
    // The function stays, so that its callers add no errors of their own.
    let with_error =
        |error: syn::Error| [error.into_compile_error(), item.clone()].into_iter().collect();
    expand::memoize(settings.into(), item.clone()).unwrap_or_else(with_error).into()
}
