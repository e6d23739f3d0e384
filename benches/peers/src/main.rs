//! hostcache side by side with its peers. `scripts/bench-peers NAME` runs one benchmark.

#[path = "../../support/mod.rs"]
mod support;

mod blobs;
mod chart;
mod embedded;
mod end_to_end;
mod memory;
mod parts;
mod policies;
mod strict;
mod traces;
mod write_log;

fn main() {
    support::run(
        &[
            ("traces", traces::replay),
            ("store-traces", traces::store_ratios),
            ("hits", memory::hits),
            ("million", memory::million),
            ("misses", memory::misses),
            ("ratios", traces::ratios),
            ("stalls", memory::stalls),
            ("bytes", memory::bytes),
            ("embedded", embedded::embedded),
            ("blobs", blobs::blobs),
            ("stores", parts::stores),
            ("locks", parts::locks),
            ("delivery", parts::delivery),
            ("start", parts::start),
            ("service", end_to_end::service),
            ("warm", end_to_end::warm),
            ("strict", strict::strict),
            ("log", write_log::log),
        ],
        &[
            ("subscriber", parts::subscriber),
            ("worker", end_to_end::worker),
            ("member", strict::member),
            ("idler", write_log::idler),
        ],
    );
}
