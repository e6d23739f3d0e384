//! `remove`, `expire`, `remove-tag` and `clear`.

use hostcache::{Cache, ErrorKind, Inspector};
use serde_json::json;

use super::run::DEFAULT_CACHE;
use crate::failure::{Done, Failure};
use crate::location::Location;
use crate::output::{Output, printable, quoted, tell};

#[derive(Clone, Copy, PartialEq)]
pub enum Action {
    Remove,
    Expire,
    RemoveTag,
    Clear,
}

impl Action {
    fn name(self) -> &'static str {
        match self {
            Self::Remove => "remove",
            Self::Expire => "expire",
            Self::RemoveTag => "remove-tag",
            Self::Clear => "clear",
        }
    }

    fn apply(self, cache: &Cache<Vec<u8>>, name: &str) -> hostcache::Result<()> {
        match self {
            Self::Remove => cache.remove(name),
            Self::Expire => cache.expire(name),
            Self::RemoveTag => cache.remove_by_tag(name),
            Self::Clear => cache.clear(),
        }
    }

    fn apply_to_all(self, location: &Location, cache: &str, names: &[String]) -> Done {
        // The store changes before the announcement, or a listener could read the old value again.
        let opened = [Some(location.inspector()?.open(cache)?), location.announcer(cache)?];
        let apply = |name: &String| opened.iter().flatten().try_for_each(|it| self.apply(it, name));
        Ok(names.iter().try_for_each(apply)?)
    }
}

pub fn invalidate(
    location: &Location,
    (action, cache): (Action, &str),
    names: &[String],
    out: &mut Output,
) -> Done {
    let inspector = location.inspector()?;
    let names_keys = matches!(action, Action::Remove | Action::Expire);
    // A key is invalidated even so, since a process may have a copy or a load of it.
    let (missing, found): (Vec<_>, Vec<_>) =
        names.iter().partition(|key| names_keys && matches!(inspector.entry(cache, key), Ok(None)));
    // All are done before anything is printed, so that a closed pipe cannot cut the work short.
    action.apply_to_all(location, cache, names)?;
    for key in &missing {
        let hint = spelling_hint(&inspector, cache, key).map(|hint| format!(", but {hint}"));
        tell(format_args!("there was no entry for {}{}", quoted(key), hint.unwrap_or_default()));
    }
    let listed: Vec<_> = found.iter().map(|name| quoted(name)).collect();
    let listed = if found.is_empty() { "nothing was found".to_owned() } else { listed.join(" ") };
    let mut json = json!({ "action": action.name(), "cache": cache, "names": names });
    if !missing.is_empty() {
        json["missing"] = json!(missing);
    }
    Ok(out.print(format_args!("{}: {listed}", action.name()), &json)?)
}

/// Names an entry whose key differs from `key` only in its quotes, as typed keys can.
pub fn spelling_hint(inspector: &Inspector, cache: &str, key: &str) -> Option<String> {
    const MAX_PARTS: usize = 6;
    let bare = key.replace(['"', '\''], "");
    let parts: Vec<_> = bare.splitn(MAX_PARTS, ',').collect();
    let with_quotes = |choice: usize| {
        let part = |(at, part): (usize, &&str)| match choice >> at & 1 {
            0 => (*part).to_owned(),
            _ => format!("\"{part}\""),
        };
        parts.iter().enumerate().map(part).collect::<Vec<_>>().join(",")
    };
    let mut spellings = (0..1 << parts.len()).map(with_quotes).chain([format!("\"{bare}\"")]);
    let other = spellings.find(|other| matches!(inspector.entry(cache, other), Ok(Some(_))))?;
    let escaped = other.replace('\'', r"'\''");
    Some(printable(&format!("there is one for {other}; in a shell, type '{escaped}'")).to_string())
}

pub fn clear(location: &Location, cache: Option<&str>, out: &mut Output) -> Done {
    let cache = cache.or(location.is_default.then_some(DEFAULT_CACHE));
    let cache = cache.ok_or(Failure::Usage(match location.client()? {
        Some(_) => "name the cache to clear on the server; `--user hostcache clear commands` forgets what run has kept",
        None => "name the cache to clear, or give --all",
    }))?;
    // Before the first `run`, there is just nothing to clear.
    if location.is_default && cache == DEFAULT_CACHE {
        location.builder(cache)?.build()?;
    }
    invalidate(location, (Action::Clear, cache), &[cache.to_owned()], out)
}

pub fn clear_all(location: &Location, out: &mut Output) -> Done {
    let mut cleared = Vec::new();
    for cache in location.inspector()?.caches()? {
        match Action::Clear.apply_to_all(location, &cache, std::slice::from_ref(&cache)) {
            Ok(()) => cleared.push(cache),
            // One cache whose values are elsewhere should not keep the others full.
            Err(Failure::Cache(error)) if error.kind() == ErrorKind::Config => {
                log::warn!("{error}")
            }
            Err(failure) => return Err(failure),
        }
    }
    let listed: Vec<_> = cleared.iter().map(|name| quoted(name)).collect();
    let listed = if listed.is_empty() { "there is no cache".to_owned() } else { listed.join(" ") };
    Ok(out.print(
        format_args!("clear: {listed}"),
        &json!({ "action": "clear", "cache": null, "names": cleared }),
    )?)
}
