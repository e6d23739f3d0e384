//! Passes a cache's counts to the `metrics` facade. Without that feature, all of this does nothing.

#[cfg(not(feature = "metrics"))]
pub(crate) use disabled::{LoadTimer, Metrics};
#[cfg(feature = "metrics")]
pub(crate) use enabled::{LoadTimer, Metrics};

/// The name of a count, and what it counts.
pub(crate) type Description = (&'static str, &'static str);

#[cfg(feature = "metrics")]
mod enabled {
    use std::time::Instant;

    use metrics::{Counter, Gauge, Histogram, Unit, counter, gauge, histogram};

    use super::Description;
    use crate::parts::recent_keys::MissReason;

    const MISS_REASONS: &str = "hostcache_miss_reasons_total";
    const LOAD_TIMES: &str = "hostcache_load_duration_seconds";

    const GAUGES: [(&str, Unit, &str); 3] = [
        ("hostcache_l1_entries", Unit::Count, "The entries in this process's memory."),
        (
            "hostcache_l1_bytes",
            Unit::Bytes,
            "Their weight under max_weight, or else their size without what their values own.",
        ),
        ("hostcache_disk_bytes", Unit::Bytes, "What counts against max_disk_bytes."),
    ];

    pub(crate) struct Metrics {
        counts: Vec<Counter>,
        miss_reasons: [Counter; MissReason::ALL.len()],
        gauges: [Gauge; GAUGES.len()],
        load_times: Histogram,
    }

    pub(crate) struct LoadTimer(Instant);

    impl LoadTimer {
        pub(crate) fn start() -> Self {
            Self(Instant::now())
        }
    }

    impl Metrics {
        pub(crate) fn new(cache: &str, counts: &[Description]) -> Self {
            let label = || ("cache", cache.to_owned());
            let count = |(name, description): &Description| {
                let name = format!("hostcache_{name}_total");
                metrics::describe_counter!(name.clone(), Unit::Count, description.trim());
                counter!(name, &[label()])
            };
            metrics::describe_counter!(MISS_REASONS, Unit::Count, "The misses, by their reason.");
            metrics::describe_histogram!(LOAD_TIMES, Unit::Seconds, "How long loaders ran.");
            Self {
                counts: counts.iter().map(count).collect(),
                miss_reasons: MissReason::ALL
                    .map(|it| counter!(MISS_REASONS, &[label(), ("reason", it.name().to_owned())])),
                gauges: GAUGES.map(|(name, unit, description)| {
                    metrics::describe_gauge!(name, unit, description);
                    gauge!(name, &[label()])
                }),
                load_times: histogram!(LOAD_TIMES, &[label()]),
            }
        }

        pub(crate) fn count(&self, index: usize, amount: u64) {
            self.counts[index].increment(amount);
        }

        pub(crate) fn count_miss(&self, reason: MissReason) {
            self.miss_reasons[reason as usize].increment(1);
        }

        pub(crate) fn time_load(&self, timer: &LoadTimer) {
            self.load_times.record(timer.0.elapsed());
        }

        pub(crate) fn show_memory(&self, entries_and_bytes: impl FnOnce() -> (u64, u64)) {
            let (entries, bytes) = entries_and_bytes();
            self.gauges[0].set(entries as f64);
            self.gauges[1].set(bytes as f64);
        }

        pub(crate) fn show_disk(&self, bytes: impl FnOnce() -> u64) {
            self.gauges[2].set(bytes() as f64);
        }
    }
}

#[cfg(not(feature = "metrics"))]
mod disabled {
    use super::Description;
    use crate::parts::recent_keys::MissReason;

    pub(crate) struct Metrics;
    pub(crate) struct LoadTimer;

    impl LoadTimer {
        pub(crate) fn start() -> Self {
            Self
        }
    }

    impl Metrics {
        pub(crate) fn new(_: &str, _: &[Description]) -> Self {
            Self
        }

        pub(crate) fn count(&self, _: usize, _: u64) {}
        pub(crate) fn count_miss(&self, _: MissReason) {}
        pub(crate) fn time_load(&self, _: &LoadTimer) {}
        pub(crate) fn show_memory(&self, _: impl FnOnce() -> (u64, u64)) {}
        pub(crate) fn show_disk(&self, _: impl FnOnce() -> u64) {}
    }
}
