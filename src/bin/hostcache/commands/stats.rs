//! `stats`: what each cache holds, and what its processes have done.

use std::collections::HashMap;
use std::io::Write;
use std::time::{Duration, Instant, SystemTime};

use clap::Args;
use hostcache::__admin::{Admin, Census, Totals, Usage};
use hostcache::ErrorKind;
use indicatif::BinaryBytes;
use serde_json::{Value, json};

use super::misses;
use crate::failure::{Done, Failure};
use crate::output::{Format, Output, quoted, tell, time};
use crate::value::lifetime;

#[derive(Args)]
pub struct Request {
    cache: Option<String>,
    /// Keep showing the rates for each second, until interrupted
    #[arg(long)]
    watch: bool,
    /// How often to show them
    #[arg(long, requires = "watch", default_value = "1s", value_parser = lifetime)]
    interval: Duration,
}

const NO_TOTALS: &str = "hits, misses, loads and waits are added up only in an owner's or group's \
                         directory; a server never sees the hits in memory, so without one, ask \
                         each process with Cache::stats";

const COUNTS: [&str; 6] = ["hits", "misses", "loads", "load_failures", "waits", "not_stored"];

fn counts(totals: &Totals) -> [u64; 6] {
    [
        totals.hits,
        totals.misses,
        totals.loads,
        totals.load_failures,
        totals.waits,
        totals.not_stored,
    ]
}

fn hit_ratio([hits, misses, ..]: [u64; 6]) -> Option<f64> {
    (hits > 0 || misses > 0).then(|| hits as f64 / (hits as f64 + misses as f64))
}

/// A dash stands for what cannot be known.
fn cell(value: Option<impl ToString>) -> String {
    value.map_or("-".to_owned(), |value| value.to_string())
}

fn percentage(ratio: Option<f64>) -> String {
    cell(ratio.map(|ratio| format!("{:.1}%", 100.0 * ratio)))
}

pub fn show(admin: &Admin, request: &Request, out: &mut Output) -> Done {
    let only = request.cache.as_deref();
    if request.watch {
        return watch(admin, only, request.interval, out);
    }
    let (caches, mut lacks_totals) = (admin.caches(only)?, false);
    let width = caches.iter().map(|cache| quoted(cache).chars().count()).fold(5, usize::max);
    let row = |[entries, fresh, bytes, cache, rest @ ..]: [String; 14]| {
        let rest: String = rest.iter().map(|cell| format!("  {cell:>10}")).collect();
        format!("{entries:>9}  {fresh:>9}  {bytes:>12}  {cache:<width$}{rest}")
    };
    let heading = "ENTRIES FRESH BYTES CACHE STORED DISK LIMIT HITS MISSES LOADS FAILURES WAITS \
                   NOT-STORED HIT-RATIO";
    let mut words = heading.split(' ');
    let heading = row(std::array::from_fn(|_| cell(words.next())));
    let mut shown = Vec::new();
    out.begin_list();
    for cache in caches {
        let (census, usage) = (admin.census(&cache), admin.usage(&cache)?);
        let has_totals = usage.is_some_and(|usage| usage.totals.is_some());
        let census = match census {
            // A cache whose values are elsewhere still has counts, and must not hide the others.
            Err(error) if error.kind() == ErrorKind::Config && (has_totals || only.is_none()) => {
                log::warn!("{error}");
                None
            }
            census => Some(census?),
        };
        if census.is_some() || has_totals {
            let (cells, json) = describe(&cache, census, usage);
            out.item(&heading, row(cells), &json)?;
            lacks_totals |= !has_totals;
            shown.extend(usage.map(|usage| (cache, usage)));
        }
    }
    if lacks_totals {
        tell(NO_TOTALS);
    }
    let summary = misses::summary(&shown, admin.directory_limit().ok().flatten());
    if out.format() == Format::Text && !summary.is_empty() {
        writeln!(out.raw(), "\n{}", summary.join("\n"))?;
    }
    Ok(())
}

fn describe(cache: &str, census: Option<Census>, usage: Option<Usage>) -> ([String; 14], Value) {
    let (totals, disk) = (usage.and_then(|it| it.totals), usage.map(|it| it.disk_bytes));
    let (counts, limit) = (totals.as_ref().map(counts), usage.and_then(|it| it.disk_limit));
    let mut json = json!({
        "cache": cache,
        "entries": census.map(|it| it.entries),
        "fresh": census.map(|it| it.fresh),
        "bytes": census.map(|it| it.value_bytes),
        "stored_bytes": census.map(|it| it.stored_bytes),
        "disk_bytes": disk,
        "disk_limit": limit,
        "hit_ratio": counts.and_then(hit_ratio),
        "miss_reasons": totals.as_ref().map(misses::to_json),
        "counted_since": totals.and_then(|it| it.since).map(time),
    });
    COUNTS.iter().enumerate().for_each(|(at, name)| json[name] = json!(counts.map(|it| it[at])));
    let number = |name: &str| cell(json[name].as_u64());
    let size = |name: &str| cell(json[name].as_u64().map(BinaryBytes)).replace(' ', "");
    let [hits, misses, loads, failures, waits, not_stored] = COUNTS.map(number);
    let [entries, fresh, bytes] = ["entries", "fresh", "bytes"].map(number);
    let [stored, disk, limit] = ["stored_bytes", "disk_bytes", "disk_limit"].map(size);
    let (cache, ratio) = (quoted(cache), percentage(counts.and_then(hit_ratio)));
    (
        [
            entries, fresh, bytes, cache, stored, disk, limit, hits, misses, loads, failures,
            waits, not_stored, ratio,
        ],
        json,
    )
}

/// It reads no entry, so it costs the same for a cache of any size.
fn watch(admin: &Admin, only: Option<&str>, interval: Duration, out: &mut Output) -> Done {
    if let Some(Err(error)) = only.map(|cache| admin.builder(cache))
        && error.kind() == ErrorKind::NotFound
    {
        return Err(error.into());
    }
    if admin.usage(only.unwrap_or_default())?.is_none_or(|it| only.is_some() && it.totals.is_none())
    {
        return Err(Failure::Usage(NO_TOTALS));
    }
    let row = |at: &str, cells: &[String], cache: &str| {
        let cells: String = cells.iter().map(|cell| format!("  {cell:>10}")).collect();
        format!("{at:<20}{cells}  {cache}")
    };
    let heading = [
        "HITS/S",
        "MISSES/S",
        "LOADS/S",
        "FAILURES/S",
        "WAITS/S",
        "UNSTORED/S",
        "HIT-RATIO",
        "DISK",
    ];
    let mut heading = Some(row("TIME", &heading.map(str::to_owned), "CACHE") + "\n");
    let mut readings = HashMap::new();
    loop {
        for cache in admin.caches(only)? {
            let Some(usage) = admin.usage(&cache)? else { continue };
            let Some(now) = usage.totals.as_ref().map(counts) else { continue };
            let Some((before, then)) = readings.insert(cache.clone(), (now, Instant::now())) else {
                continue;
            };
            // The counts start again when a cache is dropped.
            let added =
                std::array::from_fn(|at| now[at].checked_sub(before[at]).unwrap_or(now[at]));
            let rates = added.map(|added: u64| added as f64 / then.elapsed().as_secs_f64());
            let (at, ratio, disk) = (time(SystemTime::now()), hit_ratio(added), usage.disk_bytes);
            let mut json =
                json!({ "time": at, "cache": cache, "hit_ratio": ratio, "disk_bytes": disk });
            COUNTS
                .iter()
                .zip(rates)
                .for_each(|(name, rate)| json[format!("{name}_per_second")] = json!(rate));
            let mut cells = Vec::from(rates.map(|rate| format!("{rate:.1}")));
            cells.extend([percentage(ratio), BinaryBytes(disk).to_string().replace(' ', "")]);
            out.print(
                heading.take().unwrap_or_default() + &row(&at, &cells, &quoted(&cache)),
                &json,
            )?;
        }
        std::thread::sleep(interval);
    }
}
