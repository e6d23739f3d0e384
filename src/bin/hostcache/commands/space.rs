//! `gc` and `drop`.

use clap::Args;
use hostcache::__admin::{Admin, Deleted, Doomed, Reclaimed};
use hostcache::ErrorKind;
use indicatif::{BinaryBytes, ProgressBar, ProgressFinish};
use serde_json::json;

use crate::failure::Done;
use crate::location::Location;
use crate::output::{Output, quoted, tell};

#[derive(Args)]
pub struct Request {
    /// Default: every cache
    cache: Option<String>,
    /// Also free expired values that are still kept as a fallback, or for their next loader
    #[arg(long)]
    all_expired: bool,
}

/// Runs `work`, which reports each entry. On a terminal, a bar shows how far it has got.
fn with_progress<T>(admin: &Admin, cache: &str, work: impl FnOnce(&dyn Fn()) -> T) -> T {
    let bar = ProgressBar::new(0).with_finish(ProgressFinish::AndClear);
    if !bar.is_hidden() {
        // If this fails, so will the work, which says why.
        bar.set_length(admin.count(cache).unwrap_or(0));
    }
    work(&|| bar.inc(1))
}

pub fn collect_garbage(admin: &Admin, request: &Request, out: &mut Output) -> Done {
    let doomed = if request.all_expired { Doomed::NotFresh } else { Doomed::Useless };
    let messages = admin.sweep_messages(request.cache.as_deref())?;
    if messages > 0 {
        tell(format_args!("deleted {messages} expired messages"));
    }
    let mut done = Vec::new();
    for cache in admin.caches(request.cache.as_deref())? {
        match with_progress(admin, &cache, |progress| admin.reclaim(&cache, doomed, progress)) {
            // One cache whose values are elsewhere should not keep the others full.
            Err(error) if request.cache.is_none() && error.kind() == ErrorKind::Config => {
                log::warn!("{error}")
            }
            reclaimed => done.push((cache, reclaimed?)),
        }
    }
    // Only now, so that a closed pipe cannot cut the work short.
    out.begin_list();
    for (cache, Reclaimed { entries, bytes, kept_expired }) in done {
        let mut text =
            format!("{}: freed {} and {entries} entries", quoted(&cache), BinaryBytes(bytes));
        if kept_expired > 0 {
            text += &format!(
                "; {kept_expired} expired ones may still be used, and --all-expired frees them"
            );
        }
        let json = json!({
            "cache": cache,
            "freed_entries": entries,
            "freed_bytes": bytes,
            "kept_expired": kept_expired,
        });
        out.item("", text, &json)?;
    }
    Ok(())
}

pub fn drop_cache(location: &Location, cache: &str, out: &mut Output) -> Done {
    let (admin, announcer) = (location.admin()?, location.announcer(cache)?);
    let Deleted { bytes, held_blobs } =
        with_progress(&admin, cache, |progress| admin.delete(cache, progress))?;
    announcer.iter().try_for_each(|announcer| announcer.clear())?;
    if held_blobs > 0 {
        tell(format_args!(
            "the cache is empty but stays, because {held_blobs} of its blobs are in use"
        ));
    }
    Ok(out.print(
        format_args!("{}: dropped, which freed {}", quoted(cache), BinaryBytes(bytes)),
        &json!({ "action": "drop", "cache": cache, "freed_bytes": bytes, "held_blobs": held_blobs }),
    )?)
}
