//! Reads a store's entries without renewing them or counting a use.

use std::ops::ControlFlow;

use super::entry::{Entry, MAX_SHARD_NAMES};
use super::{FileStore, Namespace};
use crate::Result;
use crate::parts::backend::{Address, Backend, Browse, Found};

impl FileStore {
    pub(crate) fn into_browser(self) -> Box<dyn Browse> {
        Box::new(self.0)
    }
}

impl Browse for Namespace {
    fn backend(&self) -> &dyn Backend {
        self
    }

    fn peek(&self, key: &str) -> Found {
        let (shards, name) = (self.store.place.current()?, self.entry_name(Address::Entry(key))?);
        let Some(folder) = shards.existing(name.shard)? else { return Ok(None) };
        Ok(shards
            .read_settled(name.shard, || Entry::read(&folder, &name))?
            .map(|entry| entry.value))
    }

    fn scan(&self, visit: &mut dyn FnMut(&str, Found) -> ControlFlow<()>) -> Result<()> {
        let (shards, prefix) =
            (self.store.place.current()?, self.entry_name(Address::Entry(""))?.full_key);
        for index in 0..=u8::MAX {
            let Some(folder) = shards.existing(index)? else { continue };
            // Leases, pinned markers and temporary files all have a dot.
            for name in folder.names(MAX_SHARD_NAMES)?.iter().filter(|name| !name.contains('.')) {
                let next = match shards.read_settled(index, || Entry::read_file(&folder, name)) {
                    Ok(Some(Entry { full_key, value, .. })) if full_key.starts_with(&prefix) => {
                        visit(&String::from_utf8_lossy(&full_key[prefix.len()..]), Ok(Some(value)))
                    }
                    Ok(_) => continue,
                    Err(error) => visit("", Err(error)),
                };
                if next.is_break() {
                    return Ok(());
                }
            }
        }
        Ok(())
    }
}
