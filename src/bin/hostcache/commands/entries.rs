//! `ls` and `get`.

use std::ops::ControlFlow;

use hostcache::{EntryInfo, Inspector};
use serde_json::{Value, json};

use crate::failure::{Done, Failure};
use crate::output::{Output, quoted, safe_json, tell, time};
use crate::value;

fn describe(entry: &EntryInfo) -> Value {
    json!({
        "key": entry.key(),
        "bytes": entry.value().len(),
        "fresh": entry.is_fresh(),
        "written_at": time(entry.written_at()),
        "expires_at": entry.expires_at().map(time),
        "tags": entry.tags().collect::<Vec<_>>(),
    })
}

pub fn list(inspector: &Inspector, out: &mut Output) -> Done {
    out.begin_list();
    Ok(inspector.caches()?.iter().try_for_each(|name| out.item("", quoted(name), &json!(name)))?)
}

pub fn list_entries(inspector: &Inspector, cache: &str, out: &mut Output) -> Done {
    let row = |bytes: &dyn std::fmt::Display, expiry: &str, key: &str, tags: &str| {
        format!("{bytes:>9}  {expiry:<20}  {key:<24}  {tags}").trim_end().to_owned()
    };
    let heading = row(&"BYTES", "EXPIRES", "KEY", "TAGS");
    let mut written = Ok(());
    out.begin_list();
    inspector.entries(cache, |entry| {
        let expiry = if entry.is_fresh() {
            entry.expires_at().map_or("never".into(), time)
        } else {
            "expired".into()
        };
        let tags: Vec<_> = entry.tags().map(quoted).collect();
        written = out.item(
            &heading,
            row(&entry.value().len(), &expiry, &quoted(entry.key()), &tags.join(",")),
            &describe(&entry),
        );
        if written.is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    })?;
    Ok(written?)
}

fn entry(inspector: &Inspector, cache: &str, key: &str) -> Result<EntryInfo, Failure> {
    let entry = inspector.entry(cache, key)?.ok_or(Failure::NoEntry)?;
    if !entry.is_fresh() {
        tell("this value has expired");
    }
    Ok(entry)
}

pub fn get(inspector: &Inspector, cache: &str, key: &str, out: &mut Output) -> Done {
    let entry = entry(inspector, cache, key)?;
    let value = value::to_json(entry.value()).ok_or(Failure::NotMessagePack)?;
    let (text, mut json) = (safe_json(format_args!("{value:#}")), describe(&entry));
    json["value"] = value;
    Ok(out.print(text, &json)?)
}

pub fn get_raw(inspector: &Inspector, cache: &str, key: &str, out: &mut Output) -> Done {
    Ok(out.raw(entry(inspector, cache, key)?.value())?)
}
