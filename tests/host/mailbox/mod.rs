//! The file backplane and its message format.

mod cleanup;
mod codec;
mod delivery;
mod gaps;
mod planted;
#[cfg(target_os = "linux")]
mod threads;
#[cfg(unix)]
mod users;

use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::support::{Child, PATIENCE, Parent, private_directory};
use hostcache::{Action, Backplane, FileBackplane, Message, Notification, Subscription};

const CHANNEL: &str = "news";

/// How [`next`] shows a gap.
const GAP: &str = "<gap>";

fn open(root: &str) -> FileBackplane {
    FileBackplane::new(&private_directory(root), CHANNEL).unwrap()
}

fn open_with_ttl(root: &str, ttl: Duration) -> FileBackplane {
    FileBackplane::builder(&private_directory(root), CHANNEL).message_ttl(ttl).build().unwrap()
}

fn open_polling(root: &str) -> FileBackplane {
    let builder = FileBackplane::builder(&private_directory(root), CHANNEL);
    builder.poll_interval(crate::support::millis(5)).build().unwrap()
}

fn folder(root: &str) -> PathBuf {
    Path::new(root).join("channels").join(CHANNEL)
}

fn message_files(root: &str) -> Vec<PathBuf> {
    let paths = std::fs::read_dir(folder(root)).unwrap().map(|entry| entry.unwrap().path());
    paths.filter(|path| path.extension().is_some_and(|extension| extension == "msg")).collect()
}

/// Makes a file appear whole in the channel, as another program would.
fn plant(root: &str, name: &str, contents: &[u8]) {
    let staged = Path::new(root).join("planting");
    std::fs::write(&staged, contents).unwrap();
    std::fs::rename(staged, folder(root).join(name)).unwrap();
}

fn encoded(key: &str) -> Vec<u8> {
    Message::new("other", Action::Remove, key).unwrap().encode()
}

fn send(backplane: &FileBackplane, key: impl ToString) {
    backplane.publish(Action::Remove, &key.to_string()).unwrap();
}

/// The key of the next notification, or [`GAP`].
#[track_caller]
fn next(subscription: &Subscription) -> String {
    match subscription.receiver().recv_timeout(PATIENCE).expect("a notification") {
        Notification::Message(message) => message.key().to_owned(),
        Notification::Gap => GAP.to_owned(),
    }
}

fn times_logged(text: &str) -> usize {
    crate::support::logged().iter().filter(|line| line.contains(text)).count()
}

/// Plays a subscriber that answers `next` with a notification, and any other line with how often
/// it has logged that text.
fn relay(parent: &Parent, backplane: &FileBackplane) {
    crate::support::logged();
    let subscription = backplane.subscribe().unwrap();
    parent.say("subscribed");
    while let Some(line) = parent.hear() {
        match line.as_str() {
            "next" => parent.say(next(&subscription)),
            text => parent.say(times_logged(text)),
        }
    }
}

fn spawn_subscriber(root: &str) -> Child {
    let child = Child::spawn(&[root], |parent| relay(parent, &open(parent.argument(0))));
    child.expect("subscribed");
    child
}
