//! Reads a cache's entries without renewing them or counting a use.

use std::ops::ControlFlow;

use super::format1::{Format1, migrate};
use super::record::{Kind, Name};
use super::shard::{Damage, SHARDS, Use};
use super::shards::Shards;
use crate::host::directory::Area;
use crate::parts::backend::{Address, Browse, Found};
use crate::{Directory, Result};

/// Looking does not convert a store of format 1, since that would lock out the processes using it.
pub(crate) fn browse(directory: &Directory, cache: &str) -> Result<Box<dyn Browse>> {
    let folder = directory.folder(Area::Caches, cache)?;
    if migrate::has_format_1_table(&folder)? {
        return Ok(Box::new(Format1(folder)));
    }
    Ok(Box::new(migrate::open(folder)?))
}

impl Browse for Shards {
    fn peek(&self, address: Address<'_>) -> Found {
        let name = Name::of("", address);
        self.read(&name, Use::Uncounted)?.map_or(Ok(None), |stored| self.value_of(&name, stored))
    }

    fn scan(&self, visit: &mut dyn FnMut(&str, Found) -> ControlFlow<()>) -> Result<()> {
        let ours = Name::of("", Address::Entry(""));
        let mut scan_shard = |index| {
            let shard = match self.shard(index).1 {
                Ok(Some(shard)) => shard,
                Ok(None) => return ControlFlow::Continue(()),
                Err(error) => return visit("", Err(error)),
            };
            shard.index().iter().try_for_each(|word| {
                match shard.through(word, |at| shard.record(at)) {
                    Ok(Some((name, stored))) => {
                        match name.within(&ours).filter(|_| name.kind == Kind::Entry) {
                            Some(key) => visit(key, self.value_of(&name, stored)),
                            None => ControlFlow::Continue(()),
                        }
                    }
                    Ok(None) => ControlFlow::Continue(()),
                    Err(Damage) => visit("", Err(self.damaged(index, shard.id))),
                }
            })
        };
        _ = (0..SHARDS).try_for_each(&mut scan_shard);
        Ok(())
    }
}
