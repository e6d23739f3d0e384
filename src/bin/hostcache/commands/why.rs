//! `why`: where a key is in its life, in plain words.

use std::time::{SystemTime, UNIX_EPOCH};

use hostcache::__admin::{Admin, RecordStatus, RunningLoad, Validity};
use hostcache::ErrorKind;
use serde_json::{Value, json};

use super::invalidate::spelling_hint;
use crate::failure::Done;
use crate::output::{Output, quoted, span, time};

pub fn explain(admin: &Admin, cache: &str, key: &str, out: &mut Output) -> Done {
    let (name, mut json) = (quoted(key), json!({ "cache": cache, "key": key }));
    let (state, mut lines) = match admin.status(cache, key) {
        Ok(Some(status)) => {
            describe(&status, &mut json);
            let (state, summary) = summarize(&status);
            (state, [vec![format!("{name} {summary}.")], details(&status)].concat())
        }
        Ok(None) => {
            let reason = admin.recall(cache, key)?;
            json["reason"] = reason.name().into();
            let causes = super::misses::story(reason);
            let totals = admin.usage(cache)?.and_then(|usage| usage.totals);
            // A directory deletes the entries at once, so none is left to show the clear.
            let cleared_at = totals.and_then(|totals| totals.cleared_at);
            json["cleared_at"] = json!(cleared_at.map(time));
            let clear = cleared_at.map(|at| {
                format!(
                    "The cache was cleared at {}, which invalidated any earlier value.",
                    moment(at)
                )
            });
            let hint = spelling_hint(&admin.0, cache, key).map(|hint| format!("But {hint}."));
            let lines = [Some(format!("{name} has no entry: {causes}.")), hint, clear];
            ("missing", lines.into_iter().flatten().collect())
        }
        Err(error) if error.kind() == ErrorKind::Damaged => (
            "damaged",
            vec![format!("{name} is a miss until a load replaces it, because {error}.")],
        ),
        Err(error) => return Err(error.into()),
    };
    json["state"] = state.into();
    match admin.running_load(cache, key) {
        Ok(load) => lines.push(describe_load(load.as_ref(), &mut json)),
        Err(error) if error.kind() == ErrorKind::Config => log::warn!("cannot see loads: {error}"),
        Err(error) => return Err(error.into()),
    }
    Ok(out.print(lines.join("\n"), &json)?)
}

/// A time, and how far it is from now.
fn moment(at: SystemTime) -> String {
    match at.elapsed() {
        Ok(past) => format!("{} ({} ago)", time(at), span(past)),
        Err(ahead) => format!("{} (in {})", time(at), span(ahead.duration())),
    }
}

fn until(end: Option<SystemTime>) -> String {
    end.map_or("with no end".to_owned(), |end| format!("until {}", moment(end)))
}

fn is_ahead(status: &RecordStatus, end: Option<SystemTime>) -> bool {
    end.is_none_or(|end| status.seen_at < end)
}

/// The state's name in JSON, and the rest of a sentence that starts with the key.
fn summarize(status: &RecordStatus) -> (&'static str, String) {
    let expiry = || match status.fresh_until {
        Some(end) if end > UNIX_EPOCH => format!("expired at {}", moment(end)),
        _ => "was expired by a call of expire".to_owned(),
    };
    match (&status.validity, status.retry_at, status.failed_until) {
        (Validity::Cleared, ..) => {
            ("cleared", "was invalidated by a clear of the cache".to_owned())
        }
        (Validity::TagRemoved(tag), ..) => {
            ("tag_removed", format!("was invalidated by the removal of its tag {}", quoted(tag)))
        }
        (Validity::FromTheFuture, ..) => (
            "from_the_future",
            "is a miss, because it is dated in the future; check the clocks".to_owned(),
        ),
        (Validity::Lapsed, ..) => ("expired", expiry()),
        _ if status.value_bytes.is_some() && is_ahead(status, status.fresh_until) => {
            ("fresh", format!("is fresh, {}", until(status.fresh_until)))
        }
        (_, Some(retry_at), _) if is_ahead(status, status.stale_until) => {
            let (expiry, retry) = (expiry(), moment(retry_at));
            let reason = "is being served stale because its loader fails";
            ("stale", format!("{reason}. It {expiry}, and the next try is at {retry}"))
        }
        (.., Some(end)) => (
            "failing",
            format!(
                "has a loader that failed, and callers share that failure {}",
                until(Some(end))
            ),
        ),
        _ if status.value_bytes.is_none() => {
            ("missing", "has no value; its last load failed, or could not be stored".to_owned())
        }
        _ => ("expired", expiry()),
    }
}

fn details(status: &RecordStatus) -> Vec<String> {
    let Some(bytes) = status.value_bytes else { return Vec::new() };
    let mut stored =
        format!("Its value has {bytes} bytes, and was stored at {}", moment(status.written_at));
    if status.value_version != 0 {
        stored += &format!(" as version {}", status.value_version);
    }
    if !status.tags.is_empty() {
        let tags: Vec<_> = status.tags.iter().map(|tag| quoted(tag)).collect();
        stored += &format!(" with the tags {}", tags.join(", "));
    }
    let has_fallback =
        status.stale_until != status.fresh_until && is_ahead(status, status.stale_until);
    let afterwards = if status.validity != Validity::Valid {
        Some("No process will use it again, and gc frees its room.".to_owned())
    } else if has_fallback {
        Some(format!("If its loader fails, it may be served stale {}.", until(status.stale_until)))
    } else {
        let kept = format!("It is kept for its next loader to see {}.", until(status.kept_until));
        (!is_ahead(status, status.fresh_until)).then_some(kept)
    };
    [stored + "."].into_iter().chain(afterwards).collect()
}

fn describe(status: &RecordStatus, json: &mut Value) {
    for (name, at) in [
        ("written_at", Some(status.written_at)),
        ("expires_at", status.fresh_until),
        ("stale_until", status.stale_until),
        ("kept_until", status.kept_until),
        ("retry_at", status.retry_at),
        ("failed_until", status.failed_until),
    ] {
        json[name] = json!(at.map(time));
    }
    json["bytes"] = json!(status.value_bytes);
    json["value_version"] = json!(status.value_version);
    json["tags"] = json!(status.tags);
    if let Validity::TagRemoved(tag) = &status.validity {
        json["removed_tag"] = json!(tag);
    }
}

fn describe_load(load: Option<&RunningLoad>, json: &mut Value) -> String {
    let (text, load) = match load.map(|load| &load.claim) {
        None => ("No load is under way.".to_owned(), Value::Null),
        Some(None) => (
            "A load is under way, in a process that does not say which it is.".to_owned(),
            json!({}),
        ),
        Some(Some((claimant, since))) => {
            let (process, host) = (claimant.process, &claimant.host);
            (
                format!(
                    "A load is under way in process {process} on {}, since {}.",
                    quoted(host),
                    moment(*since)
                ),
                json!({ "process": process, "host": host, "since": time(*since) }),
            )
        }
    };
    json["load"] = load;
    text
}
