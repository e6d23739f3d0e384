//! The reasons for misses, in plain words.

use hostcache::__admin::{MissReason, Totals, Usage};
use serde_json::{Map, Value};

use crate::output::quoted;

fn counted(totals: &Totals) -> impl Iterator<Item = (MissReason, u64)> {
    MissReason::ALL.into_iter().zip(totals.miss_reasons)
}

pub fn to_json(totals: &Totals) -> Value {
    Map::from_iter(counted(totals).map(|(reason, count)| (reason.name().into(), count.into())))
        .into()
}

/// A line for each cache that has missed, and then a sentence on the main cause of all misses.
pub fn summary(caches: &[(String, Usage)], directory_limit: Option<u64>) -> Vec<String> {
    let missed = || {
        let with_totals =
            caches.iter().filter_map(|(cache, usage)| Some((cache, usage, usage.totals?)));
        with_totals.filter(|(.., totals)| totals.misses > 0)
    };
    let line = |(cache, _, totals): (&String, _, Totals)| {
        let seen = counted(&totals).filter(|(_, count)| *count > 0);
        let counts: Vec<_> =
            seen.map(|(reason, count)| format!("{count} {}", reason.name())).collect();
        format!("Misses of {}: {}", quoted(cache), counts.join(", "))
    };
    let advice =
        missed().max_by_key(|(.., totals)| totals.misses).and_then(|(cache, usage, totals)| {
            // Each key is new once, so among equals, the other reason says more.
            let (reason, count) = counted(&totals).max_by_key(|(_, count)| *count)?;
            let share = (100.0 * count as f64 / totals.misses as f64).min(100.0);
            Some(format!(
                "{share:.0}% of the misses of {} {}.",
                quoted(cache),
                advice(reason, room(usage, directory_limit))
            ))
        });
    missed().map(line).chain(advice).collect()
}

/// The setting that bounds the cache.
fn room(usage: &Usage, directory_limit: Option<u64>) -> &'static str {
    match (usage.disk_limit, directory_limit) {
        (None, _) => "capacity",
        (Some(_), None) => "max_disk_bytes",
        (Some(own), Some(whole)) if own < whole => "max_disk_bytes, or limit for the directory,",
        (Some(_), Some(_)) => "limit for the directory",
    }
}

fn advice(reason: MissReason, room: &str) -> String {
    match reason {
        MissReason::New => "were for new keys, so no setting would help, but leaving out of the \
                            key whatever makes it unique would"
            .into(),
        MissReason::Expired => {
            "were for values that had expired, so a longer ttl would help".into()
        }
        MissReason::Evicted => {
            format!("were for values that had been evicted, so a larger {room} would help")
        }
        MissReason::Invalidated => "were for values that had been invalidated, so it would help \
                                    to remove single keys or tags, and to clear less often"
            .into(),
        MissReason::OtherVersion => "found a value of another version or build, so the same \
                                     value_version, or version in #[memoize], everywhere would help"
            .into(),
        MissReason::NotStored => format!(
            "were for values that were not stored, so if they are too large a larger {room} would \
             help, and otherwise the loader fails or skips them"
        ),
        MissReason::Unknown => "have an unknown reason, as on a server, where a longer ttl or a \
                                larger maxmemory may help"
            .into(),
    }
}

/// The rest of a sentence about a key that has no entry.
pub fn story(reason: MissReason) -> &'static str {
    match reason {
        MissReason::New => "it is new, as far as the cache remembers",
        MissReason::Expired => "its value expired",
        MissReason::Evicted => "its value was evicted to make room",
        MissReason::Invalidated => "its value was invalidated, by a removal or a clear",
        MissReason::NotStored => "its last load failed, or the value was not stored",
        MissReason::OtherVersion | MissReason::Unknown => {
            "it was never stored, or has been removed, or evicted, or expired long ago"
        }
    }
}
