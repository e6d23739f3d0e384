//! What holds when the machine misbehaves: the "Faults" and "Forking" parts of the guarantees.

#[path = "../support/mod.rs"]
mod support;

#[cfg(target_os = "linux")]
mod blobs;
#[cfg(target_os = "linux")]
mod bus_errors;
#[cfg(target_os = "linux")]
mod cleaners;
mod clock;
#[cfg(target_os = "linux")]
mod dirty_flag;
#[cfg(unix)]
mod fork;
#[cfg(unix)]
mod frozen;
#[cfg(target_os = "linux")]
mod limits;
mod power;
#[cfg(unix)]
mod resources;
#[cfg(unix)]
mod restore;
#[cfg(target_os = "linux")]
mod shares;
#[cfg(unix)]
mod wipe;

use std::convert::Infallible;

use hostcache::{Cache, Notification, Subscription};
use support::setups::Setup;
use support::{Child, PATIENCE, Parent};

/// How [`read`] shows a miss.
const MISS: &str = "<miss>";

/// How [`next`] shows a gap.
const GAP: &str = "<gap>";

#[track_caller]
fn read(cache: &Cache<String>, key: &str) -> String {
    cache.get(key).unwrap().unwrap_or_else(|| MISS.to_owned())
}

#[track_caller]
fn set(cache: &Cache<String>, key: &str, value: &str) {
    cache.set(key, value.to_owned()).unwrap();
}

#[track_caller]
fn load(cache: &Cache<String>, key: &str, value: &str) -> String {
    cache.get_or_load(key, || Ok::<_, Infallible>(value.to_owned())).unwrap()
}

/// The key of the next notification, or [`GAP`].
#[track_caller]
#[cfg_attr(not(unix), allow(dead_code))]
fn next(subscription: &Subscription) -> String {
    match subscription.receiver().recv_timeout(PATIENCE).expect("a notification") {
        Notification::Message(message) => message.key().to_owned(),
        Notification::Gap => GAP.to_owned(),
    }
}

/// Runs `role` in a process of its own, where [`setup_of`] gives it `setup`.
#[track_caller]
#[cfg_attr(not(unix), allow(dead_code))]
fn apart(setup: &Setup, role: fn(&Parent)) {
    Child::spawn(&[&setup.to_string()], role).finish();
}

#[cfg_attr(not(unix), allow(dead_code))]
fn setup_of(parent: &Parent) -> Setup {
    parent.argument(0).parse().unwrap()
}
