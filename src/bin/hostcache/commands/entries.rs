//! The commands that show or invalidate caches.

use std::ops::ControlFlow;
use std::time::{SystemTime, UNIX_EPOCH};

use hostcache::{Action, Cache, EntryInfo, ErrorKind, Inspector, Notification, Target};
use serde_json::{Value, json};

use crate::arguments::Place;
use crate::output::{Output, quoted, safe_json, tell};
use crate::{Failure, value};

type Done = Result<(), Failure>;

fn time(time: SystemTime) -> String {
    // The format ends with the year 9999, and a message may claim any time.
    let latest = UNIX_EPOCH + std::time::Duration::from_secs(253_402_300_799);
    humantime::format_rfc3339_seconds(time.clamp(UNIX_EPOCH, latest)).to_string()
}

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

pub fn stats(inspector: &Inspector, only: Option<&str>, out: &mut Output) -> Done {
    out.begin_list();
    for cache in only.map_or_else(|| inspector.caches(), |cache| Ok(vec![cache.to_owned()]))? {
        let (mut entries, mut fresh, mut bytes) = (0, 0, 0);
        let counted = inspector.entries(&cache, |entry| {
            (entries, fresh, bytes) =
                (entries + 1, fresh + u64::from(entry.is_fresh()), bytes + entry.value().len());
            ControlFlow::Continue(())
        });
        match counted {
            // One cache whose values are elsewhere should not hide the others.
            Err(error) if only.is_none() && error.kind() == ErrorKind::Config => {
                log::warn!("{error}")
            }
            Err(error) => return Err(error.into()),
            Ok(()) => {
                let text = format!("{entries:>9}  {fresh:>9}  {bytes:>12}  {}", quoted(&cache));
                let json =
                    json!({ "cache": cache, "entries": entries, "fresh": fresh, "bytes": bytes });
                out.item("  ENTRIES      FRESH         BYTES  CACHE", text, &json)?;
            }
        }
    }
    Ok(())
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

pub fn invalidate(
    place: &Place,
    cache: &str,
    action: &str,
    names: &[String],
    apply: fn(&Cache<Vec<u8>>, &str) -> hostcache::Result<()>,
    out: &mut Output,
) -> Done {
    // The store changes before the announcement, or a listener could read the old value again.
    let opened = [Some(place.inspector()?.open(cache)?), place.announcer(cache)?];
    // All are done before anything is printed, so that a closed pipe cannot cut the work short.
    names.iter().try_for_each(|name| opened.iter().flatten().try_for_each(|it| apply(it, name)))?;
    let listed: Vec<_> = names.iter().map(|name| quoted(name)).collect();
    Ok(out.print(
        format_args!("{action}: {}", listed.join(" ")),
        &json!({ "action": action, "cache": cache, "names": names }),
    )?)
}

pub fn watch(place: &Place, cache: &str, out: &mut Output) -> Done {
    let opened = place.inspector()?.open(cache)?;
    let subscription = place.announcer(cache)?.unwrap_or(opened).subscribe()?;
    tell(format_args!("watching {}", quoted(cache)));
    for notification in subscription.receiver() {
        let (at, action, name) = match &notification {
            Notification::Gap => (SystemTime::now(), "gap", None),
            Notification::Message(message) => {
                let (action, name) = match (message.target(), message.action()) {
                    (Target::Key(key), Action::Set) => ("set", Some(key)),
                    (Target::Key(key), Action::Expire) => ("expire", Some(key)),
                    (Target::Key(key), _) => ("remove", Some(key)),
                    (Target::Tag(tag), _) => ("remove-tag", Some(tag)),
                    _ => ("clear", None),
                };
                (message.timestamp(), action, name)
            }
        };
        let text = format!("{}  {action:<10}  {}", time(at), name.map(quoted).unwrap_or_default());
        out.print(text.trim_end(), &json!({ "time": time(at), "action": action, "name": name }))?;
    }
    Ok(())
}
