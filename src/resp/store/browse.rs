//! Finds the caches on a server, and their entries.

use std::ops::ControlFlow;

use super::keyspace::Keyspace;
use super::leased::{Leased, Term};
use super::{CACHE_LEASE, RespStore};
use crate::Result;
use crate::parts::backend::{Address, Backend, Browse, Found};
use crate::resp::Client;

/// A cache's records as the store keeps them never slide, so reading one renews nothing.
struct Browsed {
    client: Client,
    leased: Leased,
}

impl RespStore {
    pub(crate) fn browse(client: &Client, cache: &str) -> Box<dyn Browse> {
        let leased = Leased {
            keyspace: Keyspace::of_cache(client, cache),
            term: Term::Fixed(CACHE_LEASE),
            log: None,
        };
        Box::new(Browsed { client: client.clone(), leased })
    }

    pub(crate) fn has_cache(client: &Client, cache: &str) -> Result<bool> {
        Ok(Self::browse(client, cache).peek(Address::Epoch)?.is_some())
    }

    pub(crate) fn cache_names(client: &Client) -> Result<Vec<String>> {
        let suffix = Keyspace::of_cache(client, "").name(Address::Epoch)?;
        let mut names = Vec::new();
        client.scan(&format!("*{suffix}"), &mut |keys| {
            let caches = keys.iter().filter_map(|key| key.strip_suffix(&suffix));
            // A key or a tag may end that way too.
            names.extend(
                caches
                    .filter(|name| {
                        !name.contains(super::ENTRY_INFIX) && !name.contains(":hostcache:")
                    })
                    .map(str::to_owned),
            );
            Ok(ControlFlow::Continue(()))
        })?;
        Ok(names)
    }
}

impl Browse for Browsed {
    fn peek(&self, address: Address<'_>) -> Found {
        self.leased.read_one(address)
    }

    fn scan(&self, visit: &mut dyn FnMut(&str, Found) -> ControlFlow<()>) -> Result<()> {
        let prefix = self.leased.keyspace.name(Address::Entry(""))?;
        // Ruvio's patterns have no escapes, so special characters match anything, and we filter.
        let pattern = prefix.replace(['*', '[', ']', '\\'], "?") + "*";
        self.client.scan(&pattern, &mut |names| {
            let keys: Vec<_> = names.iter().filter_map(|name| name.strip_prefix(&prefix)).collect();
            let found = self
                .leased
                .read(&keys.iter().map(|key| Address::Entry(key)).collect::<Vec<_>>())?;
            Ok(keys.into_iter().zip(found).try_for_each(|(key, found)| visit(key, found)))
        })
    }
}
