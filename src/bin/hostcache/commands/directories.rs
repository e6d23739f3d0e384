//! `dirs` and `limit`, which take a directory as a whole.

use std::path::PathBuf;

use bytesize::ByteSize;
use hostcache::__admin::Admin;
use hostcache::{Directory, ErrorKind, Inspector};
use indicatif::BinaryBytes;
use percent_encoding::percent_decode_str;
use serde_json::json;

use crate::failure::{Done, Failure};
use crate::output::{Output, printable, quoted};

/// `None` stands for no limit.
#[derive(Clone)]
pub struct Limit(Option<u64>);

impl std::str::FromStr for Limit {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.trim() {
            word if word.eq_ignore_ascii_case("none") => Ok(Self(None)),
            size => Ok(Self(Some(size.parse::<ByteSize>()?.as_u64()))),
        }
    }
}

fn size(bytes: u64) -> String {
    BinaryBytes(bytes).to_string().replace(' ', "")
}

/// The names and paths of what may be the user's directories.
fn candidates() -> Result<Vec<(String, PathBuf)>, Failure> {
    // Where the home is on the network, a directory's name is only the middle of its folder's.
    const PROBE: &str = "-probe-";
    let probe = Directory::user_path(PROBE)?;
    let pattern = probe.file_name().unwrap_or_default().to_string_lossy();
    let (prefix, suffix) = pattern.split_once(PROBE).unwrap_or_default();
    let entries = probe.parent().and_then(|base| base.read_dir().ok()).into_iter().flatten();
    let named = |entry: std::fs::DirEntry| {
        let folder = entry.file_name().into_string().ok()?;
        let name = percent_decode_str(folder.strip_prefix(prefix)?.strip_suffix(suffix)?);
        Some((name.decode_utf8_lossy().into_owned(), entry.path()))
    };
    let mut found: Vec<_> = entries.flatten().filter_map(named).collect();
    found.sort();
    Ok(found)
}

pub fn list(out: &mut Output) -> Done {
    let row = |[caches, disk, limit, name, path]: [&str; 5]| {
        format!("{caches:>6}  {disk:>10}  {limit:>10}  {name:<24}  {path}")
    };
    out.begin_list();
    for (name, path) in candidates()? {
        let measure = |directory| {
            let admin = Admin(Inspector::directory(&directory));
            Ok((admin.caches(None)?.len(), admin.disk_bytes()?, admin.directory_limit()?))
        };
        let (caches, disk, limit) = match Directory::open_existing(&path).and_then(measure) {
            Ok(measured) => measured,
            Err(error) if error.kind() == ErrorKind::NotFound => continue,
            Err(error) => {
                log::warn!("{error}");
                continue;
            }
        };
        let (path, shown_limit) = (path.to_string_lossy(), limit.map_or("-".to_owned(), size));
        out.item(
            &row(["CACHES", "DISK", "LIMIT", "NAME", "PATH"]),
            row([&caches.to_string(), &size(disk), &shown_limit, &quoted(&name), &printable(&path)]),
            &json!({ "name": name, "path": path, "caches": caches, "disk_bytes": disk, "disk_limit": limit }),
        )?;
    }
    Ok(())
}

pub fn limit(admin: &Admin, new: Option<&Limit>, out: &mut Output) -> Done {
    new.into_iter().try_for_each(|Limit(limit)| admin.set_directory_limit(*limit))?;
    let (limit, disk) = (admin.directory_limit()?, admin.disk_bytes()?);
    let shown = limit.map_or("no limit as a whole".into(), |it| format!("a limit of {}", size(it)));
    Ok(out.print(
        format_args!(
            "The directory takes {} with its bookkeeping. Its entries have {shown}.",
            size(disk)
        ),
        &json!({ "disk_bytes": disk, "disk_limit": limit }),
    )?)
}
