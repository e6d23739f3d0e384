//! No loss is silent.

use crate::mailbox::*;
use crate::support::{Sandbox, eventually};

#[test]
fn a_slow_consumer_gets_what_fits_and_then_a_logged_gap() {
    let sandbox = Sandbox::new();
    let mut child = spawn_subscriber(&sandbox.root);
    let publisher = open_with_ttl(&sandbox.root, PATIENCE);
    // Keys this long fill the queue with 64 messages.
    let key = |number: usize| format!("{number:04}{}", "k".repeat(128 * 1024 - 4));
    (0..65).for_each(|number| send(&publisher, key(number)));
    eventually("the loss is logged", || child.ask("notifications behind") == "1");
    (0..64).for_each(|number| assert!(child.ask("next") == key(number)));
    assert_eq!(child.ask("next"), GAP);
    send(&publisher, "after");
    assert_eq!(child.ask("next"), "after");
}

#[test]
fn a_hole_in_a_publishers_numbers_is_a_gap() {
    let sandbox = Sandbox::new();
    let subscription = open(&sandbox.root).subscribe().unwrap();
    for number in [7, 8, 10] {
        plant(&sandbox.root, &format!("other-{number:016x}.msg"), &encoded(&number.to_string()));
    }
    assert_eq!([(); 4].map(|()| next(&subscription)), ["7", "8", GAP, "10"]);
}

#[cfg(unix)]
#[test]
fn a_wipe_is_a_gap_and_then_delivery_resumes() {
    let wipes: [fn(&Sandbox); 3] = [
        // A subscriber may refill a folder as it is emptied.
        |sandbox| eventually("it is wiped", || std::fs::remove_dir_all(&sandbox.root).is_ok()),
        |sandbox| std::fs::rename(&sandbox.root, sandbox.path("moved")).unwrap(),
        |sandbox| std::fs::rename(folder(&sandbox.root), sandbox.path("moved")).unwrap(),
    ];
    for wipe in wipes {
        let sandbox = Sandbox::new();
        let (mut child, publisher) = (spawn_subscriber(&sandbox.root), open(&sandbox.root));
        send(&publisher, "before");
        assert_eq!(child.ask("next"), "before");
        wipe(&sandbox);
        assert_eq!(child.ask("next"), GAP);
        assert_ne!(child.ask("may have missed messages"), "0");
        for key in ["after", "again"] {
            send(&publisher, key);
            let mut heard = std::iter::repeat_with(|| child.ask("next"));
            assert_eq!(heard.find(|heard| heard != GAP).unwrap(), key);
        }
    }
}

#[cfg(unix)]
mod stopped {
    use super::*;
    use crate::support::millis;

    #[test]
    fn a_message_that_expires_unread_is_a_logged_gap() {
        let sandbox = Sandbox::new();
        let mut child = spawn_subscriber(&sandbox.root);
        child.stop();
        let publisher = open_with_ttl(&sandbox.root, millis(10));
        send(&publisher, "lost");
        eventually("it expires", || message_files(&sandbox.root).is_empty());
        child.resume();
        assert_eq!(child.ask("next"), GAP);
        assert_eq!(child.ask("deleted before it was read"), "1");
    }

    #[test]
    fn a_poller_that_slept_past_the_ttl_reports_a_gap() {
        let sandbox = Sandbox::new();
        let mut child = Child::spawn(&[&sandbox.root], |parent| {
            let builder = FileBackplane::builder(&private_directory(parent.argument(0)), CHANNEL);
            let builder = builder.message_ttl(millis(500)).poll_interval(millis(5));
            relay(parent, &builder.build().unwrap());
        });
        child.expect("subscribed");
        child.stop();
        let publisher = open_with_ttl(&sandbox.root, millis(500));
        send(&publisher, "lost");
        eventually("it expires", || message_files(&sandbox.root).is_empty());
        child.resume();
        assert_eq!(child.ask("next"), GAP);
        assert_ne!(child.ask("further apart than message_ttl"), "0");
    }

    #[test]
    fn a_poller_that_finds_as_many_messages_as_a_publisher_keeps_reports_a_gap() {
        let sandbox = Sandbox::new();
        let mut child = Child::spawn(&[&sandbox.root], |parent| {
            let builder = FileBackplane::builder(&private_directory(parent.argument(0)), CHANNEL);
            let builder = builder.message_ttl(PATIENCE * 10).poll_interval(millis(1000));
            relay(parent, &builder.build().unwrap());
        });
        child.expect("subscribed");
        child.stop();
        // Links are made much faster than files, but a file may have only so many.
        let originals = ["even", "odd"].map(|name| sandbox.path(name));
        originals.iter().for_each(|file| std::fs::write(file, encoded("key")).unwrap());
        for number in 1..=65_536 {
            let name = folder(&sandbox.root).join(format!("other-{number:016x}.msg"));
            std::fs::hard_link(&originals[number % 2], name).unwrap();
        }
        child.resume();
        assert_eq!(child.ask("next"), GAP);
    }

    #[test]
    fn predecessors_come_first_whatever_the_order_of_events() {
        let sandbox = Sandbox::new();
        let mut child = spawn_subscriber(&sandbox.root);
        child.stop();
        for number in [2, 0, 1, 3] {
            plant(
                &sandbox.root,
                &format!("other-{number:016x}.msg"),
                &encoded(&number.to_string()),
            );
        }
        child.resume();
        assert_eq!([(); 4].map(|()| child.ask("next")), ["0", "1", "2", "3"]);
    }

    #[cfg(target_os = "linux")]
    #[test]
    fn an_overflow_of_the_os_queue_is_a_logged_gap_and_a_rescan() {
        let capacity = std::fs::read_to_string("/proc/sys/fs/inotify/max_queued_events").unwrap();
        let sandbox = Sandbox::new();
        let mut child = spawn_subscriber(&sandbox.root);
        child.stop();
        // Each rename is two events, and none is a message that would fill the subscriber's queue.
        let names = ["left", "right"].map(|name| folder(&sandbox.root).join(name));
        std::fs::write(&names[0], "").unwrap();
        for turn in 0..capacity.trim().parse::<usize>().unwrap() / 2 + 1 {
            std::fs::rename(&names[turn % 2], &names[1 - turn % 2]).unwrap();
        }
        let publisher = open(&sandbox.root);
        (0..20).for_each(|key| send(&publisher, key));
        child.resume();
        // The periodic rescan may find the messages before the overflow is read.
        let mut heard = [(); 21].map(|()| child.ask("next")).to_vec();
        heard.retain(|key| key != GAP);
        assert_eq!(heard, (0..20).map(|key| key.to_string()).collect::<Vec<_>>());
        assert_eq!(child.ask("event queue overflowed"), "1");
    }
}
