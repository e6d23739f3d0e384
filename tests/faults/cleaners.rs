//! systemd-tmpfiles leaves a directory alone while some process holds a shared lock on it.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::process::Command;

use crate::set;
use crate::support::setups::{Kind, Stage};
use crate::support::{eventually, files_below};

fn is_protected(root: &str) -> bool {
    File::open(root).unwrap().try_lock().is_err()
}

#[test]
fn the_root_is_locked_while_a_cache_is_open_and_again_after_a_wipe() {
    let stage = Stage::new(Kind::Directory);
    let cache = stage.open();
    assert!(is_protected(&stage.root));
    fs::remove_dir_all(&stage.root).unwrap();
    set(&cache, "key", "value");
    assert!(is_protected(&stage.root));
    drop(cache);
    eventually("the lock ends", || !is_protected(&stage.root));
}

/// Runs systemd-tmpfiles on the sandbox alone, with no age limit. Where it is not installed, does
/// as it would: deletes what it can lock.
fn clean(stage: &Stage) {
    let rules = stage.sandbox.path("rules.conf");
    fs::write(&rules, format!("e {} - - - 0\n", rules.parent().unwrap().display())).unwrap();
    match Command::new("systemd-tmpfiles").arg("--clean").arg(&rules).status() {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            eprintln!("systemd-tmpfiles is not installed, so only its lock is tried");
            if !is_protected(&stage.root) {
                fs::remove_dir_all(&stage.root).unwrap();
            }
        }
        status => assert!(status.unwrap().success()),
    }
}

#[test]
fn a_cleaner_empties_the_directory_only_once_it_is_closed() {
    let stage = Stage::new(Kind::Directory);
    let cache = stage.open();
    set(&cache, "key", "value");
    let files = files_below(&stage.root);
    clean(&stage);
    assert_eq!(files_below(&stage.root), files);
    drop(cache);
    eventually("the directory is cleaned", || {
        clean(&stage);
        files_below(&stage.root).is_empty()
    });
}
