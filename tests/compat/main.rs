//! A program built on release 0.1 runs beside the present code. The two stay coherent, or the old
//! one gets misses or clear errors. `scripts/build-released` builds that program.

#![cfg(unix)]

#[path = "../support/mod.rs"]
mod support;

mod caches;
mod pair;
mod parts;
mod program;
mod round_trips;

use pair::{Expect, Pair, Side};
use support::folder_store;
use support::setups::Kind;

/// Runs every case of [`caches`] on each pair.
macro_rules! set_ups {
    ($($name:ident: $start:expr;)+) => {$(
        mod $name {
            use super::*;
            set_ups!(@cases $start =>
                a_write_outdates_the_others_copy,
                a_tag_removes_only_what_the_other_set_with_it,
                a_late_load_never_wins,
                one_loads_at_a_time,
                a_subscriber_hears_the_others_writes,
                values_that_have_one_encoding_are_shared,
                an_address_that_the_old_one_stored_is_read,
                a_value_with_two_encodings_is_a_miss_for_the_old_one,
            );
        }
    )+};
    (@cases $start:expr => $($case:ident,)+) => {$(
        #[test]
        #[ignore = "needs release 0.1"]
        fn $case() {
            caches::$case(|| $start);
        }
    )+};
}

set_ups! {
    directory: Pair::start(Kind::Directory, Expect::MissesOrErrors);
    memory_with_directory: Pair::start(Kind::MemoryWithDirectory, Expect::Coherent);
    own_store: Pair::start(Kind::OwnStore, Expect::Coherent);
    file_parts: Pair::start(Kind::FileParts, Expect::MissesOrErrors);
    server: Pair::start(Kind::Server, Expect::Coherent);
    server_with_directory: Pair::start(Kind::ServerWithDirectory, Expect::Coherent);
    later_layout: on_a_later_layout();
}

/// The old program starts on a directory that is marked as a later release's, and is refused.
fn on_a_later_layout() -> Pair {
    let mut pair = Pair::unopened(Kind::Directory, Expect::MissesOrErrors);
    for (command, answer) in [("open", "ok"), ("host-get key", "miss"), ("peer-get key", "miss")] {
        pair.must(Side::Present, command, answer);
    }
    std::fs::write(pair.stage.sandbox.path("root/layout"), "hostcache directory 999\n").unwrap();
    let refusal = pair.process(Side::Old).ask("open");
    assert!(refusal.contains("needs a newer hostcache"), "{refusal}");
    pair
}
