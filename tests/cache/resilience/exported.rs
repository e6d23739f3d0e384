//! The `metrics` feature.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use metrics::{Counter, Gauge, Histogram, Key, KeyName, Metadata, Recorder, SharedString, Unit};

use super::*;

#[derive(Default)]
struct Counters(Mutex<BTreeMap<String, Arc<AtomicU64>>>);

impl Recorder for Counters {
    fn describe_counter(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}

    fn describe_gauge(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}

    fn describe_histogram(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}

    fn register_counter(&self, key: &Key, _: &Metadata<'_>) -> Counter {
        let labels = key.labels().map(|label| format!(" {}={}", label.key(), label.value()));
        let name = format!("{}{}", key.name(), labels.collect::<String>());
        Counter::from_arc(self.0.lock().unwrap().entry(name).or_default().clone())
    }

    fn register_gauge(&self, _: &Key, _: &Metadata<'_>) -> Gauge {
        Gauge::noop()
    }

    fn register_histogram(&self, _: &Key, _: &Metadata<'_>) -> Histogram {
        Histogram::noop()
    }
}

#[test]
fn counts_are_exported_once_under_the_caches_name() {
    let counters = Counters::default();
    metrics::with_local_recorder(&counters, || {
        let cache = Cache::builder("prices").build().unwrap();
        (0..4).for_each(|_| _ = cache.get_or_load("key", || ok("value")).unwrap());
        assert_eq!(cache.stats(), cache.stats());
    });
    let counters = counters.0.into_inner().unwrap();
    let counts: Vec<_> = counters.iter().map(|(name, it)| (&**name, it.load(SeqCst))).collect();
    let (counts, zeros): (Vec<_>, Vec<_>) = counts.into_iter().partition(|(_, count)| *count > 0);
    assert!(zeros.contains(&("hostcache_gaps_total cache=prices", 0)));
    let expected = [
        ("hostcache_l1_hits_total cache=prices", 3),
        ("hostcache_loads_total cache=prices", 1),
        ("hostcache_misses_total cache=prices", 1),
    ];
    assert_eq!(counts, expected);
}
