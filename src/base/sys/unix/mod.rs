//! Linux and macOS.

mod accounts;
mod bus_errors;
mod clock;
mod descriptor;
mod files;
mod filesystem;
mod fork;
mod limits;
mod local_place;
mod power;
#[cfg(feature = "cli")]
pub(crate) mod signals;
mod socket;
#[cfg(feature = "cli")]
pub mod streams;

pub(crate) use accounts::{Sharing, access_of, machine_base, user_base};
pub(super) use bus_errors::{catch_bus_errors, map_file_at};
pub(crate) use clock::{
    COARSE_CLOCK_LAG_MILLIS, coarse_steady_millis, coarse_wall_time, wall_time,
};
pub(crate) use files::{Handle, file_info, may_replace, path_id, read_exact_at};
pub(crate) use filesystem::filesystem;
pub(crate) use fork::{count_forks, forks, forks_on_either_side, hold_off_forks};
pub(super) use limits::limit_on;
pub(crate) use local_place::{local_bases, local_place};
pub(crate) use power::{boot_id, flush_file, flush_folder, start_flush};
pub(crate) use socket::{LocalSocket, connect_local, is_quiet, peek};
