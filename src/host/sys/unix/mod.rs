//! Linux and macOS.

mod accounts;
mod files;
mod process;
mod socket;

pub(crate) use accounts::{Sharing, machine_base, user_base};
pub(crate) use files::{Handle, canonical, file_info, path_id, read_at, write_at};
pub(crate) use process::{COARSE_CLOCK_LAG_MILLIS, coarse_wall_millis, count_forks, forks};
pub(crate) use socket::{LocalSocket, connect_local};
