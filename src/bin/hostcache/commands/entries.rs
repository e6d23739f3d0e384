//! `ls`.

use std::ops::ControlFlow;

use hostcache::{EntryInfo, Inspector};
use serde_json::{Value, json};

use crate::failure::Done;
use crate::output::{Output, quoted, time};

pub fn describe(entry: &EntryInfo) -> Value {
    json!({
        "key": entry.key(),
        "bytes": entry.size(),
        "blob": entry.is_blob(),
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
            row(&entry.size(), &expiry, &quoted(entry.key()), &tags.join(",")),
            &describe(&entry),
        );
        if written.is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    })?;
    Ok(written?)
}
