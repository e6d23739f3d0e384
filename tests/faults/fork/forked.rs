//! A real `fork`. Call it only in a child process, where no other test's thread is at work.

#![allow(unsafe_code)]

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::panic::{AssertUnwindSafe, catch_unwind};

use rustix::process::{Pid, Signal, WaitOptions, kill_process, waitpid};

use crate::support::PATIENCE;

/// One end of the link between a process and its fork.
pub struct Link(UnixStream);

impl Link {
    /// Returns once the other end has made the same call.
    #[track_caller]
    pub fn meet(&self) {
        (&self.0).write_all(&[0]).unwrap();
        (&self.0).read_exact(&mut [0]).expect("the other process");
    }
}

/// A forked process. Dropping it kills the process.
pub struct Forked {
    pid: Option<Pid>,
    pub link: Link,
}

/// Runs `work` in a fork, on its copy of whatever `work` borrows.
pub fn fork(work: impl FnOnce(&Link)) -> Forked {
    let (ours, theirs) = UnixStream::pair().unwrap();
    // SAFETY: the only other threads are the harness's, which waits, and the crate's own, whose
    // safety across a fork is under test. The fork never returns from this block.
    let pid = unsafe {
        let pid = libc::fork();
        if pid == 0 {
            libc::alarm(PATIENCE.as_secs() as u32 / 2);
            drop(ours);
            let outcome = catch_unwind(AssertUnwindSafe(|| work(&Link(theirs))));
            libc::_exit(outcome.is_err().into());
        }
        pid
    };
    assert!(pid > 0, "cannot fork");
    Forked { pid: Pid::from_raw(pid), link: Link(ours) }
}

impl Forked {
    #[track_caller]
    pub fn finish(mut self) {
        let (_, status) = waitpid(self.pid.take(), WaitOptions::empty()).unwrap().unwrap();
        assert_eq!(status.terminating_signal(), None, "the fork hung or crashed");
        assert_eq!(status.exit_status(), Some(0), "the fork failed");
    }
}

impl Drop for Forked {
    fn drop(&mut self) {
        if let Some(pid) = self.pid {
            kill_process(pid, Signal::KILL).ok();
            waitpid(Some(pid), WaitOptions::empty()).ok();
        }
    }
}
