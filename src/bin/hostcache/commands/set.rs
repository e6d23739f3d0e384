//! `set`.

use std::ffi::OsString;
use std::io::{self, Read};
use std::time::Duration;

use clap::Args;
use hostcache::__admin::{MAX_VALUE_BYTES, check_tag_limits};
use hostcache::{ErrorKind, Options};
use serde_json::{Value, json};

use crate::failure::{Done, Failure};
use crate::location::Location;
use crate::output::{Output, quoted, tell};
use crate::value::lifetime;

#[derive(Args)]
pub struct Request {
    cache: String,
    key: String,
    /// JSON, such as 42, '"tea"' or '{"cents": 350}'. Without it, or with -, standard input is read
    #[arg(allow_negative_numbers = true)]
    value: Option<OsString>,
    /// Store the bytes as they are, for a cache with RawBytes or a codec of its own
    #[arg(long)]
    raw: bool,
    /// How long the value is fresh, such as 30 (seconds), 10m or forever
    #[arg(long, default_value = "5m", value_parser = lifetime)]
    ttl: Duration,
    /// A tag for remove-tag. It may be given several times
    #[arg(long = "tag", value_name = "TAG")]
    tags: Vec<String>,
    /// The value_version that the cache's processes give
    #[arg(long, value_name = "NUMBER", default_value_t = 0)]
    value_version: u32,
    /// Create the cache if it is missing, and its directory; one given with --dir is private
    #[arg(long)]
    create: bool,
}

pub fn store(location: &Location, request: &Request, out: &mut Output) -> Done {
    let Request { cache, key, ttl, tags, .. } = request;
    // All input is checked first, because a cache removes the key when it refuses a value.
    check_tag_limits(tags)?;
    let value = encoded(request)?;
    let builder =
        if request.create { location.builder(cache)? } else { location.admin()?.builder(cache)? };
    match location.admin()?.value_version(cache, key) {
        Ok(Some(version)) if version != request.value_version => tell(format_args!(
            "the cache's entries have the value version {version}, so its processes will miss this \
             one unless you give --value-version {version}"
        )),
        Err(error) if error.kind() == ErrorKind::Config => return Err(error.into()),
        _ => {}
    }
    let (announcer, bytes) = (location.announcer(cache)?, value.len());
    let opened = builder.value_version(request.value_version).ttl(*ttl).build()?;
    opened.with(tags.iter().fold(Options::new(), Options::tag)).set(key, value)?;
    announcer.iter().try_for_each(|announcer| announcer.remove(key))?;
    Ok(out.print(
        format_args!("set: {}", quoted(key)),
        &json!({ "action": "set", "cache": cache, "names": [key], "bytes": bytes }),
    )?)
}

fn encoded(request: &Request) -> Result<Vec<u8>, Failure> {
    let within_limit = |bytes: Vec<u8>| match bytes.len() {
        ..=MAX_VALUE_BYTES => Ok(bytes),
        _ => Err(Failure::Usage("the value is too large; the limit is 64 MiB, less 64 KiB")),
    };
    let mut given = Vec::new();
    match request.value.as_ref().filter(|value| *value != "-") {
        Some(value) => given.extend(value.as_encoded_bytes()),
        None => {
            let read = io::stdin().take(MAX_VALUE_BYTES as u64 + 1).read_to_end(&mut given);
            read.map_err(|cause| Failure::CannotRead("standard input".to_owned(), cause))?;
        }
    }
    let given = within_limit(given)?;
    if request.raw {
        return Ok(given);
    }
    // Windows programs start their text with a byte order mark.
    let text = given.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&given);
    let json: Value = serde_json::from_slice(text).map_err(Failure::NotJson)?;
    within_limit(rmp_serde::to_vec(&json).map_err(hostcache::Error::other)?)
}
