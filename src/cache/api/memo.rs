//! What the code that `hostcache_macros::memoize` writes calls. It is not for any other use.

#![allow(missing_docs, missing_debug_implementations)]

use std::any::Any;
use std::convert::Infallible;
use std::marker::PhantomData;
use std::sync::{Mutex, OnceLock};
use std::time::Duration;

use serde::{Serialize, Serializer};

use super::cache::Cache;
use crate::base::process::lock;
use crate::base::wait::Deadline;
use crate::cache::model::key_text::KeyText;
use crate::{LoadError, Result};

/// How long a function runs uncached before its cache is tried again.
const REOPEN_PAUSE: Duration = Duration::from_secs(5);

/// What a memoized function keeps between calls.
pub struct State {
    /// A static must name its type, and the macro cannot tell that of the values from an alias.
    cache: OnceLock<Box<dyn Any + Send + Sync>>,
    reopen_at: Mutex<Option<Deadline>>,
}

impl State {
    #[expect(clippy::new_without_default, reason = "it is only ever a static")]
    pub const fn new() -> Self {
        Self { cache: OnceLock::new(), reopen_at: Mutex::new(None) }
    }
}

/// Says which part of a function's result is cached.
pub trait Shape {
    type Returned;
    type Value: Clone + Send + Sync + 'static;
    type Error;

    fn split(returned: Self::Returned) -> Result<Self::Value, Self::Error>;
    fn join(result: Result<Self::Value, Self::Error>) -> Self::Returned;
}

/// Its `shape` is the inherent method for a `Result`, and otherwise that of [`NoResult`].
pub struct Returns<R>(pub PhantomData<R>);

pub struct Fallible<T, E>(PhantomData<(T, E)>);

impl<T, E> Returns<Result<T, E>> {
    pub fn shape(self) -> Fallible<T, E> {
        Fallible(PhantomData)
    }
}

pub trait NoResult: Sized {
    fn shape(self) -> Self {
        self
    }
}

impl<R> NoResult for Returns<R> {}

impl<T: Clone + Send + Sync + 'static, E> Shape for Fallible<T, E> {
    type Returned = Result<T, E>;
    type Value = T;
    type Error = E;

    fn split(returned: Result<T, E>) -> Result<T, E> {
        returned
    }

    fn join(result: Result<T, E>) -> Result<T, E> {
        result
    }
}

impl<R: Clone + Send + Sync + 'static> Shape for Returns<R> {
    type Returned = R;
    type Value = R;
    type Error = Infallible;

    fn split(returned: R) -> Result<R, Infallible> {
        Ok(returned)
    }

    fn join(Ok(value): Result<R, Infallible>) -> R {
        value
    }
}

/// `Serialize` under another name. Any bound on that trait itself would bring serde's advice instead.
#[diagnostic::on_unimplemented(
    message = "an argument of the type `{Self}` cannot be part of a memoized function's key",
    label = "this is not `Serialize`",
    note = "derive `serde::Serialize` for it, or leave it out of the key with `#[memoize(skip(name))]`"
)]
pub trait Argument {
    fn write<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error>;
}

#[diagnostic::do_not_recommend]
impl<T: Serialize + ?Sized> Argument for T {
    fn write<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.serialize(serializer)
    }
}

pub struct InKey<'a, T: Argument + ?Sized>(pub &'a T);

impl<T: Argument + ?Sized> Serialize for InKey<'_, T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.0.write(serializer)
    }
}

/// It borrows nothing, so that the arguments can then move into the function.
pub struct Key(Result<KeyText>);

impl Key {
    #[inline]
    pub fn of(arguments: impl Serialize) -> Self {
        Self(KeyText::of(&arguments))
    }
}

pub struct Function<S: Shape> {
    state: &'static State,
    name: &'static str,
    open: fn(&str) -> Result<Cache<S::Value>>,
}

impl<S: Shape> Function<S> {
    #[inline]
    pub fn new(
        state: &'static State,
        name: &'static str,
        _: S,
        open: fn(&str) -> Result<Cache<S::Value>>,
    ) -> Self {
        Self { state, name, open }
    }

    #[inline]
    fn opened(&self) -> Option<&'static Cache<S::Value>> {
        self.state.cache.get()?.downcast_ref()
    }

    pub fn cache(&self) -> Result<Cache<S::Value>> {
        if self.opened().is_none() {
            self.state.cache.set(Box::new((self.open)(self.name)?)).ok();
        }
        Ok(self.opened().expect("one function has one type of value").clone())
    }

    #[cold]
    fn try_to_open(&self) -> Option<&'static Cache<S::Value>> {
        let is_due = lock(&self.state.reopen_at).is_none_or(Deadline::has_passed);
        if is_due && let Err(error) = self.cache() {
            log::warn!("{} runs uncached, because its cache cannot be opened: {error}", self.name);
            *lock(&self.state.reopen_at) = Some(Deadline::after(REOPEN_PAUSE));
        }
        self.opened()
    }

    #[inline]
    pub fn call(&self, Key(key): Key, function: impl FnOnce() -> S::Returned) -> S::Returned {
        let Some(cache) = self.opened().or_else(|| self.try_to_open()) else { return function() };
        let mut function = Some(function);
        // The cache fails only before it runs a loader that adds no tag.
        let mut run = || function.take().expect("the function runs at most once")();
        let loaded = match &key {
            Ok(key) => cache.get_or_load(key.as_ref(), || S::split(run())),
            Err(error) => Err(error.clone().into()),
        };
        match loaded {
            Ok(value) => S::join(Ok(value)),
            Err(LoadError::Loader(error)) => S::join(Err(error)),
            Err(LoadError::Cache(error)) => {
                log::warn!("this call of {} runs uncached: {error}", self.name);
                run()
            }
        }
    }

    pub fn invalidate(&self, Key(key): Key) -> Result<()> {
        self.cache()?.remove(key?.as_ref())
    }
}
