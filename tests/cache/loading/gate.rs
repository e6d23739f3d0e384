//! A loader that ends when the test says so.

use std::sync::mpsc::{self, Receiver, Sender};

use hostcache::Entry;

use super::Loaded;
use crate::support::PATIENCE;

pub struct Gate {
    entered: Receiver<()>,
    result: Sender<Loaded>,
}

/// The loader adds the tag `late` just before it returns.
pub fn gated() -> (Gate, impl FnOnce(&mut Entry<String>) -> Loaded + Send + 'static) {
    let ((enter, entered), (result, results)) = (mpsc::channel(), mpsc::channel());
    let loader = move |entry: &mut Entry<String>| {
        enter.send(()).ok();
        let result = results.recv_timeout(PATIENCE).unwrap_or(Err("abandoned"));
        entry.tag("late");
        result
    };
    (Gate { entered, result }, loader)
}

impl Gate {
    #[track_caller]
    pub fn await_loader(&self) {
        self.entered.recv_timeout(PATIENCE).expect("the loader starts");
    }

    #[track_caller]
    pub fn give(&self, value: &str) {
        self.result.send(Ok(value.to_owned())).unwrap();
    }

    #[track_caller]
    pub fn fail(&self) {
        self.result.send(Err("down")).unwrap();
    }
}
