//! The `metrics` feature.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use metrics::{
    Counter, Gauge, Histogram, HistogramFn, Key, KeyName, Metadata, Recorder, SharedString, Unit,
};

use super::*;

#[derive(Default)]
struct Recorded {
    /// Counters and gauges, by their name and labels.
    numbers: Mutex<BTreeMap<String, Arc<AtomicU64>>>,
    samples: Arc<Samples>,
    described: Mutex<BTreeSet<String>>,
}

#[derive(Default)]
struct Samples(Mutex<Vec<f64>>);

impl HistogramFn for Samples {
    fn record(&self, value: f64) {
        self.0.lock().unwrap().push(value);
    }
}

impl Recorded {
    fn describe(&self, name: &KeyName, description: &str) {
        assert!(description.ends_with('.'), "{description}");
        self.described.lock().unwrap().insert(name.as_str().to_owned());
    }

    fn number(&self, key: &Key) -> Arc<AtomicU64> {
        assert!(self.described.lock().unwrap().contains(key.name()), "{key}");
        let labels = key.labels().map(|label| format!(" {}={}", label.key(), label.value()));
        let name = format!("{}{}", key.name(), labels.collect::<String>());
        self.numbers.lock().unwrap().entry(name).or_default().clone()
    }

    fn gauge(&self, name: &str) -> f64 {
        f64::from_bits(self.numbers.lock().unwrap()[&format!("{name} cache=prices")].load(SeqCst))
    }
}

impl Recorder for Recorded {
    fn describe_counter(&self, name: KeyName, _: Option<Unit>, description: SharedString) {
        self.describe(&name, &description);
    }

    fn describe_gauge(&self, name: KeyName, _: Option<Unit>, description: SharedString) {
        self.describe(&name, &description);
    }

    fn describe_histogram(&self, name: KeyName, _: Option<Unit>, description: SharedString) {
        self.describe(&name, &description);
    }

    fn register_counter(&self, key: &Key, _: &Metadata<'_>) -> Counter {
        Counter::from_arc(self.number(key))
    }

    fn register_gauge(&self, key: &Key, _: &Metadata<'_>) -> Gauge {
        Gauge::from_arc(self.number(key))
    }

    fn register_histogram(&self, key: &Key, _: &Metadata<'_>) -> Histogram {
        self.number(key);
        Histogram::from_arc(self.samples.clone())
    }
}

#[test]
fn counts_are_exported_once_under_the_caches_name() {
    let recorded = Recorded::default();
    metrics::with_local_recorder(&recorded, || {
        let cache = Cache::builder("prices").build().unwrap();
        (0..4).for_each(|_| _ = cache.get_or_load("key", || ok("value")).unwrap());
        assert_eq!(cache.stats(), cache.stats());
    });
    let numbers = recorded.numbers.into_inner().unwrap();
    let counters = numbers.iter().filter(|(name, _)| name.contains("_total "));
    let counts = counters.map(|(name, it)| (&**name, it.load(SeqCst)));
    let (counts, zeros): (Vec<_>, Vec<_>) = counts.partition(|(_, count)| *count > 0);
    assert!(zeros.contains(&("hostcache_gaps_total cache=prices", 0)));
    let expected = [
        ("hostcache_l1_hits_total cache=prices", 3),
        ("hostcache_loads_total cache=prices", 1),
        ("hostcache_miss_reasons_total cache=prices reason=new", 1),
        ("hostcache_misses_total cache=prices", 1),
    ];
    assert_eq!(counts, expected);
}

#[test]
fn sizes_and_load_times_are_exported() {
    let (recorded, sandbox) = (Recorded::default(), crate::support::Sandbox::new());
    let builder = Cache::<String>::builder("prices").directory(&sandbox.directory());
    let builder = builder.max_weight(1 << 20, |_, value| value.len() as u64);
    let cache = metrics::with_local_recorder(&recorded, || builder.build().unwrap());
    cache.get_or_load("loaded", || ok("value")).unwrap();
    cache.get_or_load("failed", fail).unwrap_err();
    set(&cache, "large", &"x".repeat(100_000));
    let gauges = ["hostcache_l1_entries", "hostcache_l1_bytes", "hostcache_disk_bytes"];
    assert_eq!(gauges.map(|name| recorded.gauge(name)), [2.0, 100_005.0, 102_400.0]);
    assert_eq!(recorded.samples.0.lock().unwrap().len(), 2);
}
