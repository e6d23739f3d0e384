//! The [`memoize`] attribute for [hostcache](https://docs.rs/hostcache). Add both crates to your
//! dependencies.

mod expand;
mod function;
mod scope;
mod settings;
mod tokens;

use proc_macro::TokenStream;

/// Caches a function's results by its arguments, for every process of this user that runs this
/// build of the program.
///
/// ```no_run
/// use hostcache_macros::memoize;
///
/// #[memoize(ttl = "10m")]
/// fn primes_below(limit: u32) -> usize {
///     (2..limit).filter(|n| (2..=n.isqrt()).all(|divisor| n % divisor != 0)).count()
/// }
///
/// primes_below(10_000_000); // This takes seconds.
/// primes_below(10_000_000); // This does not, even in another process.
///
/// primes_below::invalidate(10_000_000)?;
/// primes_below::invalidate_all()?;
/// # Ok::<(), hostcache::Error>(())
/// ```
///
/// The function keeps its signature. It may be a method, an associated function or generic, but
/// not async. If several callers want the same missing result, one runs the function and the others
/// wait for it. If the cache cannot be opened, or an argument fails to serialize, as a path that is
/// not UTF-8 does, the function runs uncached and a warning goes to the `log` crate.
///
/// - The arguments must be `Serialize`, unless they are skipped. That includes `self`.
/// - The result must be `Clone`, `Serialize` and `DeserializeOwned`. If it is a `Result`, under any
///   alias, that applies only to the `Ok` value, because an error is never cached.
/// - A generic argument also needs the bound `Hash` or `Debug`, and a generic result needs
///   `PartialEq` or `Debug`. The next section says why.
///
/// # When a result is used
///
/// - **It comes from the same build.** Identical copies of a program share their results, and any
///   change to the program starts afresh. To share results between builds or programs, give a
///   `version` or a `name`. It is then up to you to raise `version` when the results change.
/// - **It is for the same arguments and type parameters.** serde can hide a difference, such as a
///   skipped field or an untagged variant, so arguments are also compared by `Hash` and `Debug` if
///   they have those. Only a digest of that is stored, but a weak password can be guessed from a
///   digest. A relative `Path` or `PathBuf` counts together with the working directory.
/// - **It survives its encoding.** A result that comes back different, by `PartialEq` or `Debug`,
///   stays in its process. That is logged, and counted in `Stats::codec_errors`.
/// - **Its `ttl` has not passed.** Nothing else bounds what the function reads for itself, such as
///   a file, or takes from a skipped argument.
///
/// Under `cfg(test)`, results stay in the process, unless the function names a `cache`. With
/// `HOSTCACHE_DISABLE=1` in the environment, every call runs the function, and invalidations still
/// work. `HOSTCACHE_HOME` moves the user's directories to another folder.
///
/// # Settings
///
/// | Setting | What it sets | Default |
/// |---|---|---|
/// | `ttl = "90s"` | How long a result is used. It may also be a number of seconds, or a `Duration` such as `Duration::MAX`. | 5 minutes |
/// | `wait = "2m"` | How long a caller waits for another's run, before it runs the function too. | 10 s |
/// | `skip(db, self)` | The arguments that are not part of the key. | None are skipped. |
/// | `cache_if = Option::is_some` | A function or closure that is given a reference to the result, or to its `Ok` value, and says whether to cache it. | All are cached. |
/// | `version = 2` | The version of the results. All builds with that version share them. | Each build has its own. |
/// | `name = "prices"` | The cache's name. All programs with that name and directory share the results. | The function's path, such as `shop::db::price` |
/// | `directory = "shop"` | The name that is given to `Directory::user`. | The package's name |
/// | `cache = PRICES` | A `Cache` of your own, in place of `directory`. | |
///
/// # Invalidation
///
/// The macro adds two functions, which have the function's visibility. Both take effect in every
/// process and build, and return `hostcache::Result<()>`. The first takes the arguments that are
/// not skipped.
///
/// | For `price` as | To forget one result | To forget all |
/// |---|---|---|
/// | a free function | `price::invalidate(42)` | `price::invalidate_all()` |
/// | a method | `shop.price_invalidate(42)` | `Shop::price_invalidate_all()` |
/// | an associated function, or with `skip(self)` | `Shop::price_invalidate(42)` | `Shop::price_invalidate_all()` |
/// | a function beside a module or crate called `price` | `price_invalidate(42)` | `price_invalidate_all()` |
///
/// A trait has no room for them. To invalidate a trait's method, let it call a memoized function.
///
/// The macro reads the source file to see whether the function is in an `impl`. In a doc test it
/// cannot, so there an associated function needs `Self` in its signature, as in `where Self: Sized`.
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
///
/// # Coming from the `cached` crate
///
/// | With `#[cached]` | With `#[memoize]` |
/// |---|---|
/// | `time = 60`, `ttl_secs = 60` | Write `ttl = 60`. The default is 5 minutes, and `ttl = Duration::MAX` never expires. |
/// | `result = true`, `sync_writes` | Leave them out, because both are always on. |
/// | `option = true` | Write `cache_if = Option::is_some`. Without it, `None` is cached like any value. |
/// | `in_impl = true` | Leave it out. A method has `self` in its key, unless you write `skip(self)`. |
/// | `key`, `convert` | The arguments are the key, and references such as `&str` work. `skip(name)` leaves one out. |
/// | `size = 100`, `max_size = 100` | Build a `Cache` with a `directory` and that `capacity`, and give it as `cache = NAME`. The capacity bounds only memory, and `max_disk_bytes` bounds the directory. |
/// | `cache_hits()` | Give a `cache` in the same way, and add up the `l1_hits` and `l2_hits` of its `stats`. They count this process's hits in memory and in the store. |
/// | `cache_remove`, `cache_clear` | Call `name::invalidate(..)` or `name::invalidate_all()`. |
#[proc_macro_attribute]
pub fn memoize(settings: TokenStream, item: TokenStream) -> TokenStream {
    let item = proc_macro2::TokenStream::from(item);
    // The function stays, so that its callers add no errors of their own.
    let with_error =
        |error: syn::Error| [error.into_compile_error(), item.clone()].into_iter().collect();
    expand::memoize(settings.into(), item.clone()).unwrap_or_else(with_error).into()
}
