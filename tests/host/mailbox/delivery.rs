//! Who hears what, and in which order.

use std::collections::HashMap;

use hostcache::ErrorKind;

use super::*;
use crate::support::{Sandbox, eventually, files_below};

#[test]
fn every_subscribing_process_hears_a_message() {
    let sandbox = Sandbox::new();
    let children = [spawn_subscriber(&sandbox.root), spawn_subscriber(&sandbox.root)];
    send(&open(&sandbox.root), "42");
    for mut child in children {
        assert_eq!(child.ask("next"), "42");
        child.finish();
    }
}

#[test]
fn any_action_and_key_arrive_as_the_file_holds_them() {
    let sandbox = Sandbox::new();
    let subscription = open(&sandbox.root).subscribe().unwrap();
    let publisher = open(&sandbox.root);
    let longest = "k".repeat(128 * 1024);
    for (action, key) in
        [(Action::Set, ""), (Action::Remove, "../../é\0"), (Action::Expire, &longest)]
    {
        publisher.publish(action, key).unwrap();
        let file = message_files(&sandbox.root).into_iter().max().unwrap();
        let stored = Message::decode(&std::fs::read(file).unwrap()).unwrap();
        assert_eq!((stored.action(), stored.key()), (action, key));
        let heard = subscription.receiver().recv_timeout(PATIENCE).unwrap();
        assert_eq!(heard, Notification::Message(stored));
    }
}

#[test]
fn a_handle_does_not_hear_itself() {
    let sandbox = Sandbox::new();
    let backplane = open(&sandbox.root);
    let subscription = backplane.subscribe().unwrap();
    send(&backplane, "own");
    let own = std::fs::read(&message_files(&sandbox.root)[0]).unwrap();
    plant(&sandbox.root, "copy.msg", &own);
    send(&open(&sandbox.root), "other");
    assert_eq!(next(&subscription), "other");
}

#[test]
fn nothing_from_before_the_subscription_arrives() {
    for open_subscriber in [open, open_polling] {
        let sandbox = Sandbox::new();
        let publisher = open(&sandbox.root);
        let earlier = open(&sandbox.root).subscribe().unwrap();
        (0..200).for_each(|key| send(&publisher, key));
        let later = open_subscriber(&sandbox.root).subscribe().unwrap();
        send(&publisher, "after");
        assert_eq!(next(&later), "after");
        assert_eq!(next(&earlier), "0");
    }
}

#[test]
fn racing_publishers_arrive_whole_once_and_in_order() {
    // Windows queues only a few hundred events, and reports a gap when a subscriber falls behind.
    const EACH: usize = if cfg!(windows) { 50 } else { 600 };
    crate::support::logged();
    let sandbox = Sandbox::new();
    let subscriptions = [open, open_polling].map(|open| open(&sandbox.root).subscribe().unwrap());
    let publishers = ["a", "b", "c"].map(|name| {
        Child::spawn(&[&sandbox.root, name], |parent| {
            let backplane = open(parent.argument(0));
            std::thread::scope(|scope| {
                for thread in 0..2 {
                    let (backplane, name) = (&backplane, parent.argument(1));
                    scope.spawn(move || {
                        (0..EACH).for_each(|n| send(backplane, format!("{name}{thread} {n}")));
                    });
                }
            });
        })
    });
    for subscription in &subscriptions {
        let mut counts = HashMap::new();
        for _ in 0..6 * EACH {
            let key = next(subscription);
            let (writer, number) = key
                .split_once(' ')
                .unwrap_or_else(|| panic!("a gap: {:?}", crate::support::logged()));
            let count = counts.entry(writer.to_owned()).or_insert(0);
            assert_eq!(number, count.to_string());
            *count += 1;
        }
    }
    publishers.into_iter().for_each(Child::finish);
    send(&open(&sandbox.root), "end");
    assert_eq!(subscriptions.each_ref().map(next), ["end", "end"]);
}

#[test]
fn channels_are_apart_whatever_their_names() {
    let sandbox = Sandbox::new();
    let dir = sandbox.directory();
    let names = ["", "a", "A", "../../../escape", "a/b\0", "x.msg", &"long".repeat(200)];
    let handle = |name| FileBackplane::new(&dir, name).unwrap();
    let subscriptions = names.map(|name| handle(name).subscribe().unwrap());
    names.iter().for_each(|name| send(&handle(name), name));
    assert_eq!(subscriptions.each_ref().map(next), names);
    assert_eq!(std::fs::read_dir(dir.path().join("channels")).unwrap().count(), names.len());
}

#[test]
fn dropping_one_subscription_leaves_the_others() {
    let sandbox = Sandbox::new();
    let (publisher, kept) = (open(&sandbox.root), open(&sandbox.root).subscribe().unwrap());
    for key in 0..20 {
        drop(open(&sandbox.root).subscribe().unwrap());
        send(&publisher, key);
        assert_eq!(next(&kept), key.to_string());
    }
}

#[test]
fn a_name_is_forgotten_once_its_file_is_gone() {
    let sandbox = Sandbox::new();
    let subscription = open_polling(&sandbox.root).subscribe().unwrap();
    plant(&sandbox.root, "again.msg", &encoded("first"));
    assert_eq!(next(&subscription), "first");
    std::fs::remove_file(folder(&sandbox.root).join("again.msg")).unwrap();
    // The second of these is found by a poll that began after the removal.
    for key in ["one", "two"] {
        send(&open(&sandbox.root), key);
        assert_eq!(next(&subscription), key);
    }
    plant(&sandbox.root, "again.msg", &encoded("second"));
    assert_eq!(next(&subscription), "second");
}

#[test]
fn a_refused_publish_leaves_no_file_and_no_hole() {
    let sandbox = Sandbox::new();
    let (publisher, subscription) = (open(&sandbox.root), open(&sandbox.root).subscribe().unwrap());
    send(&publisher, "before");
    let files = files_below(&sandbox.root).len();
    let error = publisher.publish(Action::Set, &"k".repeat(128 * 1024 + 1)).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidInput);
    assert_eq!(files_below(&sandbox.root).len(), files);
    send(&publisher, "after");
    assert_eq!([next(&subscription), next(&subscription)], ["before", "after"]);
}

#[test]
fn zero_durations_are_refused_by_name_and_huge_ones_work() {
    let sandbox = Sandbox::new();
    let builder = || FileBackplane::builder(&sandbox.directory(), CHANNEL);
    for (setting, builder) in [
        ("message_ttl", builder().message_ttl(Duration::ZERO)),
        ("poll_interval", builder().poll_interval(Duration::ZERO)),
    ] {
        let error = builder.build().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Config);
        assert!(error.to_string().contains(setting), "{error}");
    }
    let huge = builder().message_ttl(Duration::MAX).poll_interval(Duration::MAX).build().unwrap();
    let (_idle, subscription) =
        (huge.subscribe().unwrap(), open(&sandbox.root).subscribe().unwrap());
    send(&huge, "42");
    eventually("the message arrives", || !subscription.receiver().is_empty());
    assert_eq!(next(&subscription), "42");
}
