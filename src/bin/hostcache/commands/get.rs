//! `get`.

use std::io::{self, Cursor, IsTerminal, Write};

use hostcache::__admin::Admin;
use hostcache::{Blob, EntryInfo};
use serde_json::json;

use super::entries::describe;
use super::run::is_key_of_command;
use crate::chunks::{self, Utf8Joiner, as_text, begin_json_object};
use crate::failure::{Done, Failure};
use crate::output::{Format, Output, safe_json, tell};
use crate::recording::{Ending, Recording, Stored, version1};
use crate::stream::Stream;
use crate::value;

/// The entry, and its blob if it is one.
fn find(admin: &Admin, cache: &str, key: &str) -> Result<(EntryInfo, Option<Blob>), Failure> {
    let (entry, blob) = admin.entry(cache, key)?.ok_or(Failure::NoEntry)?;
    if !entry.is_fresh() {
        tell("this value has expired");
    }
    Ok((entry, blob))
}

pub fn raw(admin: &Admin, cache: &str, key: &str, out: &mut Output) -> Done {
    match find(admin, cache, key)? {
        (_, Some(blob)) => chunks::read_all(blob, &mut |bytes| Ok(out.raw().write_all(bytes)?)),
        (entry, None) => Ok(out.raw().write_all(entry.value())?),
    }
}

pub fn show(admin: &Admin, cache: &str, key: &str, out: &mut Output) -> Done {
    let (entry, blob) = find(admin, cache, key)?;
    match (recording_in(&entry, blob.as_ref())?, blob, out.format()) {
        (Some(recording), _, Format::Text) => show_output(recording),
        (Some(mut recording), _, Format::Json) => {
            with_json_value(&entry, out, |out| recording.write_json(out.raw(), json!({})))
        }
        (None, Some(blob), Format::Text) => show_blob(blob, out),
        (None, Some(blob), Format::Json) => with_json_value(&entry, out, |out| {
            chunks::write_json(out.raw(), |visit| chunks::read_all(blob.clone(), visit))
        }),
        (None, None, _) => show_value(&entry, out),
    }
}

fn recording_in(entry: &EntryInfo, blob: Option<&Blob>) -> Result<Option<Recording>, Failure> {
    if !is_key_of_command(entry.key()) {
        return Ok(None);
    }
    let value = || version1::upgrade(entry.value()).unwrap_or_else(|| entry.value().to_vec());
    let mut stored: Box<dyn Stored> = match blob {
        Some(blob) => Box::new(blob.clone()),
        None => Box::new(Cursor::new(value())),
    };
    Ending::peek(&mut stored).is_ok().then(|| Recording::verify(stored)).transpose()
}

fn show_value(entry: &EntryInfo, out: &mut Output) -> Done {
    let value = value::to_json(entry.value()).ok_or(Failure::NotMessagePack)?;
    let (text, mut json) = (safe_json(format_args!("{value:#}")), describe(entry));
    json["value"] = value;
    Ok(out.print(text, &json)?)
}

fn show_output(mut recording: Recording) -> Done {
    let mut joiners = Stream::BOTH.map(|_| Utf8Joiner::default());
    recording.replay(|stream, bytes| {
        let joiner = &mut joiners[usize::from(stream == Stream::Stderr)];
        Ok(stream.write(as_text(&joiner.join(bytes)).as_bytes())?)
    })?;
    for (stream, joiner) in Stream::BOTH.into_iter().zip(joiners) {
        stream.write(as_text(&joiner.finish()).as_bytes())?;
    }
    if recording.ending.exit_code != 0 {
        tell(format_args!("the command ended with exit code {}", recording.ending.exit_code));
    }
    Ok(())
}

fn show_blob(blob: Blob, out: &mut Output) -> Done {
    if !io::stdout().is_terminal() {
        return chunks::read_all(blob, &mut |bytes| Ok(out.raw().write_all(bytes)?));
    }
    let mut joiner = Utf8Joiner::default();
    chunks::read_all(blob, &mut |bytes| {
        Ok(write!(out.raw(), "{}", as_text(&joiner.join(bytes)))?)
    })?;
    Ok(write!(out.raw(), "{}", as_text(&joiner.finish()))?)
}

fn with_json_value(
    entry: &EntryInfo,
    out: &mut Output,
    write_value: impl FnOnce(&mut Output) -> Done,
) -> Done {
    begin_json_object(out.raw(), &describe(entry))?;
    write!(out.raw(), ",\"value\":")?;
    write_value(out)?;
    Ok(writeln!(out.raw(), "}}")?)
}
