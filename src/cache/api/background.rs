//! Loads that may outlast their caller: those with a time-out, and those ahead of expiry.
//!
//! A worker runs the ordinary load path, so the key keeps its permit and its lease for as long as
//! the loader runs, and a write defeats it like any other load.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

use crate::base::limits::check_key;
use crate::base::process::lock;
use crate::base::wait::Deadline;
use crate::cache::engine::load::{Available, Count, Purpose, Request, Start};
use crate::cache::engine::workers::{Reservation, Workers};
use crate::cache::engine::{Blocking, Value};
use crate::cache::memory::in_flight::KeyWatch;
use crate::cache::stats::EventKind;
use crate::parts::change_log::NameHash;
use crate::{Answer, Cache, Entry, Error, ErrorKind, LoadError, Result};

/// While another process refreshes a value, this one asks after it this often.
const REFRESH_RETRY: Duration = Duration::from_secs(1);

type Loaded<V, E> = Result<Answer<V>, LoadError<E>>;

/// When a caller stops waiting.
struct Limits {
    soft: Option<Deadline>,
    hard: Option<Deadline>,
}

impl Limits {
    /// The soft limit applies only where there is a value to fall back on.
    fn nearest<V>(&self, available: &Available<V>) -> Option<Deadline> {
        self.soft
            .filter(|_| matches!(available, Available::Fallback))
            .into_iter()
            .chain(self.hard)
            .min()
    }
}

impl<V: Clone + Send + Sync + 'static> Cache<V> {
    /// Like [`fetch`](Self::fetch), with a loader that may go on after the call returns. Only this
    /// call honours [`soft_timeout`](crate::Options::soft_timeout),
    /// [`hard_timeout`](crate::Options::hard_timeout) and
    /// [`refresh_ahead`](crate::Options::refresh_ahead).
    ///
    /// Where one of those applies, the loader runs on a background thread, and its panic counts
    /// as a failure. Otherwise it runs on the caller's thread. If a loader hangs, a later call
    /// starts another after twice [`wait`](crate::Options::wait).
    ///
    /// ```
    /// use hostcache::{Answer, Cache};
    /// use std::time::Duration;
    ///
    /// let cache = Cache::builder("rates")
    ///     .stale_if_error(Duration::from_secs(3600))
    ///     .soft_timeout(Duration::from_millis(100))
    ///     .refresh_ahead(Duration::from_secs(30))
    ///     .build()?;
    /// let rate = cache.fetch_detached("EUR", |_| Ok::<_, std::io::Error>(1.08))?;
    /// assert_eq!(rate, Answer::Fresh(1.08));
    /// assert!(cache.wait_for_background(Duration::from_secs(5)));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    /// As for [`get_or_load`](Self::get_or_load). With no stale value, a hard time-out is
    /// [`ErrorKind::Timeout`], a panic is [`ErrorKind::LoadFailed`], and a full queue of
    /// background loads is [`ErrorKind::Unavailable`].
    #[inline]
    pub fn fetch_detached<E: Send + 'static>(
        &self,
        key: &str,
        loader: impl FnOnce(&mut Entry<V>) -> Result<V, E> + Send + 'static,
    ) -> Result<Answer<V>, LoadError<E>> {
        match self
            .engine
            .hit(key, Blocking::Allowed, |freshness, now| !freshness.is_refresh_due(now))
        {
            Some(value) => Ok(Answer::Fresh(value)),
            None => self.load_detached(key, loader),
        }
    }

    /// Waits until no load is running in the background and no invalidation is queued, and says
    /// whether that happened in time. Call it before the program exits or forks.
    #[must_use = "`false` means that a load or an invalidation is still pending"]
    pub fn wait_for_background(&self, timeout: Duration) -> bool {
        let deadline = Deadline::after(timeout);
        self.engine.coherence.upkeep();
        self.workers().await_idle(deadline) && self.engine.l2.backlog.await_empty(deadline)
    }

    fn workers(&self) -> Arc<Workers> {
        self.engine.workers.get_or_init(|| Workers::new(self.engine.max_threads))
    }

    #[inline(never)]
    fn load_detached<E: Send + 'static>(
        &self,
        key: &str,
        loader: impl FnOnce(&mut Entry<V>) -> Result<V, E> + Send + 'static,
    ) -> Loaded<V, E> {
        check_key(key)?;
        let limits = Limits {
            soft: self.options.soft_timeout.map(Deadline::after),
            hard: self.options.hard_timeout.map(Deadline::after),
        };
        let keys = [key];
        let mut request = Request::new(&self.engine, &keys, &self.options, Purpose::Answer);
        let reservation = loop {
            let available = match request.read_only()? {
                Available::Answer(answer) => return Ok(answer),
                Available::RefreshDue(answer) => {
                    self.start_refresh(key, loader);
                    return Ok(answer);
                }
                missing => missing,
            };
            let Some(limit) = limits.nearest(&available) else {
                return request.start()?.run_one(loader);
            };
            if let Some(reservation) = self.reserve(key) {
                break (reservation, limit);
            }
            if limit.has_passed() {
                if let Some(given_up) = self.give_up(&mut request, key, &limits) {
                    return Ok(given_up?);
                }
            } else {
                self.await_other_job(key, limit);
            }
        };
        let (reservation, mut limit) = reservation;
        // It goes to the job, unless this caller takes it back first.
        let loader = Arc::new(Mutex::new(Some(loader)));
        let claim_loader = move || lock(&loader).take();
        let job = (Purpose::Answer, request.share_count());
        let result = match self.submit(reservation, job, claim_loader.clone()) {
            Ok(result) => result,
            Err(error) => {
                request.count_misses();
                return Ok(self.fallback(key).ok_or(error)?);
            }
        };
        loop {
            match result.recv_timeout(limit.remaining()) {
                Ok(loaded) => return loaded,
                Err(mpsc::RecvTimeoutError::Disconnected) => return Err(panicked().into()),
                Err(mpsc::RecvTimeoutError::Timeout) => {}
            }
            if let Some(given_up) = self.give_up(&mut request, key, &limits) {
                return Ok(given_up?);
            }
            // With no limit left, a job that is still queued could be waiting for this very thread.
            if limits.hard.is_none()
                && let Some(loader) = claim_loader()
            {
                return request.start()?.run_one(loader);
            }
            limit = limits.hard.unwrap_or(Deadline::after(Duration::MAX));
        }
    }

    /// What a caller whose time is up gets. `None` if that was the soft limit, and the fallback
    /// has been removed meanwhile.
    fn give_up(
        &self,
        request: &mut Request<'_, V>,
        key: &str,
        limits: &Limits,
    ) -> Option<Result<Answer<V>>> {
        request.count_misses();
        let timed_out = || {
            Error::new(
                ErrorKind::Timeout,
                "the load is taking longer than hard_timeout, and goes on in the background",
            )
        };
        let given_up = match self.fallback(key) {
            Some(answer) => Ok(answer),
            // A write may have brought a value since, which needs no `stale_if_error`.
            None if limits.hard?.has_passed() => {
                request.read_only().and_then(|available| match available {
                    Available::Answer(answer) | Available::RefreshDue(answer) => Ok(answer),
                    Available::Fallback | Available::Nothing => Err(timed_out()),
                })
            }
            None => return None,
        };
        self.engine.observer().note(EventKind::LoadTimeout, key);
        Some(given_up)
    }

    fn fallback(&self, key: &str) -> Option<Answer<V>> {
        self.engine.fallbacks(&[key], &[&self.options])?.pop()
    }

    /// `None` if this process is loading the key already.
    fn reserve(&self, key: &str) -> Option<Reservation> {
        // In this order, because a job gives up its reservation only once it has the permit.
        let reservation = self.workers().reserve(key)?;
        let watch = self.engine.l1.in_flight.watch(NameHash::of(key));
        self.patience_for(&watch).is_none().then_some(reservation)
    }

    /// How much longer the load that is under way may take before it seems to hang.
    fn patience_for(&self, watch: &KeyWatch) -> Option<Duration> {
        self.options.patience().checked_sub(self.engine.l1.current_load(watch)?.elapsed())
    }

    fn await_other_job(&self, key: &str, limit: Deadline) {
        self.workers().await_reservation(key, limit);
        let watch = self.engine.l1.in_flight.watch(NameHash::of(key));
        if let Some(patience) = self.patience_for(&watch) {
            self.engine.l1.await_load(&watch, limit.min(Deadline::after(patience)));
        }
    }

    fn start_refresh<E: Send + 'static>(
        &self,
        key: &str,
        loader: impl FnOnce(&mut Entry<V>) -> Result<V, E> + Send + 'static,
    ) {
        if let Some(reservation) = self.reserve(key)
            && self.submit(reservation, (Purpose::Refresh, Count::Done), || Some(loader)).is_err()
        {
            self.engine.l1.postpone_refresh(key, REFRESH_RETRY);
        }
    }

    fn submit<E: Send + 'static, F: FnOnce(&mut Entry<V>) -> Result<V, E>>(
        &self,
        reservation: Reservation,
        job: (Purpose, Count),
        claim_loader: impl FnOnce() -> Option<F> + Send + 'static,
    ) -> Result<mpsc::Receiver<Loaded<V, E>>> {
        let (cache, key, (sender, result)) =
            (self.clone(), reservation.key.clone(), mpsc::sync_channel(1));
        let run = move |reservation| {
            if let Some(loader) = claim_loader() {
                // The caller may have stopped waiting.
                sender.send(run_job(&cache, reservation, job, loader)).ok();
            }
        };
        let submitted = reservation.submit(Box::new(run));
        submitted.inspect_err(|error| {
            self.engine.observer().record(EventKind::BackgroundFull, Some(&key), Some(error))
        })?;
        Ok(result)
    }
}

fn panicked() -> Error {
    Error::new(ErrorKind::LoadFailed, "the load panicked on a background thread")
}

fn run_job<V: Value, E>(
    cache: &Cache<V>,
    reservation: Reservation,
    (purpose, count): (Purpose, Count),
    loader: impl FnOnce(&mut Entry<V>) -> Result<V, E>,
) -> Loaded<V, E> {
    let key = reservation.key.clone();
    let mut reservation = Some(reservation);
    let contained = |entry: &mut Entry<V>| {
        reservation = None;
        catch_unwind(AssertUnwindSafe(|| loader(entry).map_err(LoadError::Loader)))
            .unwrap_or_else(|_| Err(panicked().into()))
    };
    let keys = [&*key];
    let request = Request::new(&cache.engine, &keys, &cache.options, purpose).counted_as(count);
    let start = match purpose {
        Purpose::Answer => request.start(),
        // The value is still fresh, so a refresh waits for nobody.
        Purpose::Refresh => {
            request.try_start().map(|start| start.unwrap_or(Start::Answered(Vec::new())))
        }
    };
    let loaded = start.map_err(LoadError::Cache).and_then(|start| start.run_one(contained));
    if purpose == Purpose::Refresh {
        cache.engine.l1.postpone_refresh(&key, REFRESH_RETRY);
    }
    loaded.map_err(LoadError::into_inner)
}
