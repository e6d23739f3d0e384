//! What subscribers hear of a cache's writes.

use hostcache::{Action, Backplane, ErrorKind, FileBackplane, Notification, Subscription, Target};

use super::worker::{Worker, worker};
use super::*;
use crate::support::setups::{Kind, NAME, Setup, Stage, per_setup};
use crate::support::{PATIENCE, eventually, files_below};

per_setup!(shared: a_subscriber_hears_the_writes_of_others_and_no_loads);

#[track_caller]
fn expect(subscription: &Subscription, action: Action, target: Target<'_>) {
    match subscription.receiver().recv_timeout(PATIENCE).unwrap() {
        Notification::Message(it) => assert_eq!((it.action(), it.target()), (action, target)),
        Notification::Gap => panic!("a gap"),
    }
}

fn a_subscriber_hears_the_writes_of_others_and_no_loads(setup: &Setup) {
    let (cache, mut other) = (setup.open(), worker(setup));
    let subscription = cache.subscribe().unwrap();
    set(&cache, "own", "v1");
    other.run("load loaded").run("return v1").reach("got v1");
    other.run("set a v1").run("expire a").run("remove ");
    expect(&subscription, Action::Set, Target::Key("a"));
    expect(&subscription, Action::Expire, Target::Key("a"));
    expect(&subscription, Action::Remove, Target::Key(""));
}

#[test]
fn a_bare_backplane_of_the_same_name_hears_a_directory_cache() {
    let stage = Stage::new(Kind::Directory);
    let subscription = FileBackplane::new(&stage.directory(), NAME).unwrap().subscribe().unwrap();
    let mut writer = worker(&stage);
    writer.run("set key v1").run("remove key");
    expect(&subscription, Action::Set, Target::Key("key"));
    expect(&subscription, Action::Remove, Target::Key("key"));
}

#[test]
fn nothing_is_published_while_nobody_listens() {
    let stage = Stage::new(Kind::Directory);
    let (cache, channels) = (stage.open(), stage.directory().path().join("channels"));
    let publishes = || {
        let before = files_below(&channels);
        set(&cache, "key", "v1");
        files_below(&channels).iter().any(|file| !before.contains(file))
    };
    assert!(!publishes());
    let subscription = stage.open().subscribe().unwrap();
    assert!(publishes());
    drop(subscription);
    eventually("publishing stops", || !publishes());
}

#[test]
fn a_cache_that_shares_nothing_has_nothing_to_subscribe_to() {
    assert_eq!(Stage::new(Kind::Memory).open().subscribe().unwrap_err().kind(), ErrorKind::Config);
}
