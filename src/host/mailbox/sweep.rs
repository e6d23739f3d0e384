//! Removes the messages and temporary files that their publishers left behind.

use std::time::{Duration, SystemTime};

use super::channel::{Channel, is_message};
use crate::base::process::random;

/// How often a janitor or a subscriber sweeps.
pub(super) const SWEEP_INTERVAL: Duration = Duration::from_secs(5);

const MAX_LISTED_MESSAGES: usize = 65_536;
const MAX_LISTED_TEMPORARIES: usize = 64;

/// A sweep ends once it has removed this many files, or met this many that must stay.
#[derive(Clone, Copy)]
pub(super) struct Effort {
    removed: usize,
    kept: usize,
}

impl Effort {
    /// On a caller's thread. It removes more than the one message that a short-lived process adds.
    pub(super) const BRIEF: Self = Self { removed: 32, kept: 32 };
    pub(super) const BACKGROUND: Self = Self { removed: 8192, kept: 256 };
}

pub(super) fn sweep(channel: &Channel, ttl: Duration, mut left: Effort) {
    let Channel { folder, staging, .. } = channel;
    for name in staging.names(MAX_LISTED_TEMPORARIES).unwrap_or_default() {
        staging.remove_if_abandoned(&name);
    }
    let mut names = folder.names(MAX_LISTED_MESSAGES).unwrap_or_default();
    while !names.is_empty() && left.removed > 0 && left.kept > 0 {
        // At random, so that files which must stay cannot hide the others for ever.
        let name = names.swap_remove(random() as usize % names.len());
        if !is_message(&name) {
            folder.remove_if_abandoned(&name);
            left.kept -= 1;
        } else if folder.handle.info(&name).is_ok_and(|info| age(info.modified) > ttl)
            // In a sticky folder, only its owner may.
            && folder.handle.remove(&name).is_ok()
        {
            left.removed -= 1;
        } else {
            left.kept -= 1;
        }
    }
}

/// A date in the future counts too, or such a file would stay until then.
fn age(modified: SystemTime) -> Duration {
    modified.elapsed().unwrap_or_else(|ahead| ahead.duration())
}
