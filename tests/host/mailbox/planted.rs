//! Files that the backplane did not write.

use super::*;
use crate::support::Sandbox;

#[test]
fn a_well_formed_message_is_delivered_whatever_its_name() {
    let sandbox = Sandbox::new();
    let subscription = open(&sandbox.root).subscribe().unwrap();
    plant(&sandbox.root, "not-a-message.txt", &encoded("ignored"));
    for name in [".msg", "é é.msg", "-0000000000000000.msg", "x-ffffffffffffffff.msg", "x-1.msg"]
    {
        plant(&sandbox.root, name, &encoded(name));
        assert_eq!(next(&subscription), name);
    }
}

#[test]
fn a_publisher_steps_over_a_name_that_is_taken() {
    let sandbox = Sandbox::new();
    let (publisher, subscription) = (open(&sandbox.root), open(&sandbox.root).subscribe().unwrap());
    send(&publisher, "first");
    assert_eq!(next(&subscription), "first");
    let first = message_files(&sandbox.root).remove(0);
    let second = first.file_name().unwrap().to_str().unwrap().replace("0.msg", "1.msg");
    plant(&sandbox.root, &second, &encoded("planted"));
    assert_eq!(next(&subscription), "planted");
    send(&publisher, "second");
    assert_eq!(next(&subscription), "second");
}

#[cfg(unix)]
#[test]
fn anything_else_is_skipped_and_logged_once_with_its_name_escaped() {
    crate::support::logged();
    for open_subscriber in [open, open_polling] {
        let sandbox = Sandbox::new();
        let subscription = open_subscriber(&sandbox.root).subscribe().unwrap();
        let at = |name| folder(&sandbox.root).join(name);
        std::fs::write(sandbox.path("private"), encoded("secret")).unwrap();
        std::os::unix::fs::symlink(sandbox.path("private"), at("link.msg")).unwrap();
        assert!(
            std::process::Command::new("mkfifo").arg(at("pipe.msg")).status().unwrap().success()
        );
        std::fs::create_dir(at("folder\n.msg")).unwrap();
        std::fs::File::create(sandbox.path("huge")).unwrap().set_len(1 << 36).unwrap();
        std::fs::rename(sandbox.path("huge"), at("huge.msg")).unwrap();
        plant(&sandbox.root, "garbage.msg", b"\0garbage");
        plant(&sandbox.root, "empty.msg", b"");

        let publisher = open(&sandbox.root);
        for key in ["one", "two", "three"] {
            send(&publisher, key);
            assert_eq!(next(&subscription), key);
        }
        let mut lines = crate::support::logged();
        lines.retain(|line| line.contains(sandbox.directory().path().to_str().unwrap()));
        for name in ["link", "pipe", "folder\\n", "huge", "garbage", "empty"] {
            let skipping = format!("skipping \"{name}.msg\"");
            assert_eq!(
                lines.iter().filter(|line| line.contains(&skipping)).count(),
                1,
                "{lines:?}"
            );
        }
        assert!(!lines.concat().contains('\n'));
    }
}

#[cfg(unix)]
#[test]
fn a_link_in_place_of_the_staging_folder_redirects_nothing() {
    let sandbox = Sandbox::new();
    let publisher = open(&sandbox.root);
    let (staging, elsewhere) = (folder(&sandbox.root).join("staging"), sandbox.path("elsewhere"));
    std::fs::create_dir(&elsewhere).unwrap();
    std::fs::remove_dir(&staging).unwrap();
    std::os::unix::fs::symlink(&elsewhere, &staging).unwrap();
    let subscription = open(&sandbox.root).subscribe().unwrap();
    send(&publisher, "42");
    assert_eq!(next(&subscription), "42");
    assert_eq!(std::fs::read_dir(elsewhere).unwrap().count(), 0);
}
