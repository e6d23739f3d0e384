//! Limits on input that every part shares.

use crate::{Error, Result};

/// The longest key, in bytes. A server store has a lower limit of its own.
pub(crate) const MAX_KEY_BYTES: usize = 128 << 10;

/// The largest stored value, in bytes.
pub(crate) const MAX_VALUE_BYTES: usize = 64 << 20;

pub(crate) fn check_size(what: &str, bytes: usize, limit: usize) -> Result<()> {
    if bytes > limit {
        return Err(Error::invalid(format!("the {what} has {bytes} bytes; the limit is {limit}")));
    }
    Ok(())
}

pub(crate) fn check_key(key: &str) -> Result<()> {
    check_size("key", key.len(), MAX_KEY_BYTES)
}
