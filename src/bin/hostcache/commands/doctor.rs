//! Reports what a directory and a server are, and what may go wrong with them.

use hostcache::__admin::{Admin, Info, Member};
use hostcache::{
    Access, Client, Command, Directory, ErrorKind, Executor, Filesystem, FillProtocol, Reply,
    RespStore,
};
use serde_json::{Value, json};

use crate::failure::Failure;
use crate::location::{Location, NO_LOCATION};
use crate::output::{Output, printable, quoted, span};

#[derive(Default)]
struct Report {
    facts: Vec<(&'static str, Value)>,
    warnings: Vec<&'static str>,
}

pub fn examine(location: &Location, cache: Option<&str>, out: &mut Output) -> Result<(), Failure> {
    let mut report = Report::default();
    location.directory()?.iter().try_for_each(|directory| report.directory(directory))?;
    let mut strict = Vec::new();
    if let Some(client) = location.client()? {
        report.server(&client)?;
        strict = strict_caches(&location.admin()?, cache)?;
    }
    let (members, strict): (Vec<_>, Vec<_>) = strict.into_iter().unzip();
    let Report { facts, warnings } = report;
    if facts.is_empty() {
        return Err(NO_LOCATION);
    }
    let lines = facts.iter().map(|(name, fact)| match fact {
        Value::String(text) => format!("{name:<20}{}", printable(text)),
        other => format!("{name:<20}{other}"),
    });
    let text: Vec<_> = lines
        .chain(members)
        .chain(warnings.iter().map(|warning| format!("warning: {warning}")))
        .collect();
    let mut json: Value = facts.into_iter().collect();
    json["warnings"] = warnings.into();
    json["strict_caches"] = strict.into();
    Ok(out.print(text.join("\n"), &json)?)
}

/// The members of each strict cache, as text and as JSON.
fn strict_caches(admin: &Admin, only: Option<&str>) -> Result<Vec<(String, Value)>, Failure> {
    let caches = match admin.caches(only) {
        // The rest of the report is still of use to a user who may not scan.
        Err(error) if matches!(error.kind(), ErrorKind::PermissionDenied | ErrorKind::Server) => {
            log::warn!("cannot look for strict caches, so name the one to report on: {error}");
            Vec::new()
        }
        caches => caches?,
    };
    let mut reports = Vec::new();
    for cache in caches {
        let members = match admin.members(&cache) {
            Err(error) if only.is_none() => {
                log::warn!("{error}");
                None
            }
            members => members?,
        };
        let Some((term, members)) = members else { continue };
        let (lines, members): (String, Vec<_>) = members.iter().map(describe_member).unzip();
        let (name, count) = (quoted(&cache), members.len());
        reports.push((
            format!(
                "{:<20}{name}, with a lease of {}; members: {count}{lines}",
                "strict cache",
                span(term)
            ),
            json!({ "cache": cache, "lease_ms": term.as_millis(), "members": members }),
        ));
    }
    Ok(reports)
}

fn describe_member(Member { claimant, term_left, writes_behind }: &Member) -> (String, Value) {
    let state = match (term_left, writes_behind) {
        (Some(_), 0) => "up to date".to_owned(),
        (Some(left), behind) => {
            format!("behind by {behind} writes; writers wait for it for up to {}", span(*left))
        }
        (None, behind) => format!("its lease has ended, and it is behind by {behind} writes"),
    };
    let (process, host) = (claimant.process, &claimant.host);
    let left = term_left.map(|left| left.as_millis());
    (
        format!("\n{:<20}process {process} on {}: {state}", "", quoted(host)),
        json!({ "process": process, "host": host, "lease_left_ms": left, "writes_behind": writes_behind }),
    )
}

/// Every entry depends on the epoch, a key that is often read, seldom written and never expires.
fn eviction_warning(policy: &str) -> Option<&'static str> {
    Some(match policy {
        "volatile-ttl" => {
            "volatile-ttl evicts leases first, so a full server stores few loads; use allkeys-lru"
        }
        "allkeys-random" => {
            "allkeys-random can evict a cache's epoch, which loses all its entries; use allkeys-lru"
        }
        "allkeys-lrm" => {
            "allkeys-lrm soon evicts a cache's epoch, which loses all its entries; use allkeys-lru"
        }
        _ => return None,
    })
}

impl Report {
    fn directory(&mut self, directory: &Directory) -> Result<(), Failure> {
        self.facts.push(("path", directory.path().to_string_lossy().into()));
        let access = match directory.access() {
            Access::Group(group) => format!("group {group}"),
            other => format!("{other:?}").to_lowercase(),
        };
        self.facts.push(("access", access.into()));
        let filesystem = directory.filesystem()?;
        match filesystem {
            Filesystem::Local(_) => {}
            Filesystem::Network(_) => {
                self.warnings.push("this is a network share, which caches and stores refuse; move the folder to a local disk, or use a server")
            }
            _ => self
                .warnings
                .push("this may not be a local filesystem; on a network share no promise holds"),
        }
        self.facts.push(("filesystem", filesystem.name().into()));
        // Only Linux has these.
        for limit in ["max_user_instances", "max_user_watches", "max_queued_events"] {
            if let Ok(value) = std::fs::read_to_string(format!("/proc/sys/fs/inotify/{limit}")) {
                self.facts.push((limit, value.trim().parse::<u64>().ok().into()));
            }
        }
        Ok(())
    }

    fn server(&mut self, client: &Client) -> Result<(), Failure> {
        client.ping()?;
        self.facts.push(("server", client.describe().into()));
        let replies = client
            .execute(&[Command::new("INFO"), Command::new("EVAL").arg("return 1").arg("0")])?;
        let info = Info::new(&replies[0]);
        let field = |name: &str| info.field(name);
        let product = ["ruvio", "valkey", "redis"]
            .into_iter()
            .find_map(|name| Some((name, field(&format!("{name}_version"))?)));
        self.facts.push((
            "version",
            product.map_or("unknown".into(), |(name, version)| format!("{name} {version}").into()),
        ));
        self.facts
            .extend(field("redis_mode").or(field("server_mode")).map(|mode| ("mode", mode.into())));
        self.facts.extend(
            ["role", "maxmemory_policy"]
                .into_iter()
                .filter_map(|name| Some((name, field(name)?.into()))),
        );
        let has_identity = field("master_replid").or(field("run_id")).is_some();
        self.facts.push(("identity", has_identity.into()));
        self.warnings.extend((!has_identity).then_some(
            "INFO gives this user no identity of the server, so a failover or a restart may bring removed values back",
        ));
        let has_scripts = replies[1] == Reply::Integer(1);
        self.facts.push(("scripts", has_scripts.into()));
        let is_native =
            RespStore::builder(client).build()?.fill_protocol()? == FillProtocol::Native;
        self.facts.push(("fillget", is_native.into()));
        let numbers = |version: &str| {
            version.split('.').map_while(|number| number.parse().ok()).collect::<Vec<u32>>()
        };
        let is_old =
            product.is_some_and(|(name, version)| name == "redis" && numbers(version) < vec![6, 2]);
        self.warnings.extend(is_old.then_some("expiry and waiting need Redis 6.2 or later"));
        self.warnings.extend(
            (!has_scripts)
                .then_some("a cache needs EVAL, which this user or server does not allow"),
        );
        self.warnings.extend(field("maxmemory_policy").and_then(eviction_warning));
        self.warnings.extend(
            (field("role") == Some("slave"))
                .then_some("this is a replica; outside a cluster, writes will fail"),
        );
        Ok(())
    }
}
