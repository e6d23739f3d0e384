//! The names of files and folders that are still being made.

use crate::base::process::random;

/// No escaped name starts with a dot, so none can be mistaken for a temporary one.
const TEMPORARY_PREFIX: &str = ".tmp-";

pub(crate) fn temporary_name() -> String {
    format!("{TEMPORARY_PREFIX}{:016x}", random())
}

pub(crate) fn is_temporary(name: &str) -> bool {
    name.starts_with(TEMPORARY_PREFIX)
}
