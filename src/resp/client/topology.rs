//! Which server has which keys, as far as this process knows.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use super::pool::{Pool, PoolSize};
use super::url::Endpoint;
use crate::process::lock;
use crate::resp::slot::{SLOTS, slot};
use crate::{Error, ErrorKind, Result};

/// Bounds the connections that redirects can make a client open.
const MAX_NODES: usize = 1024;

pub(super) struct Topology {
    size: PoolSize,
    map: Mutex<Map>,
}

struct Map {
    nodes: HashMap<Endpoint, Arc<Pool>>,
    /// Gets the commands whose slot has no known owner.
    home: Arc<Pool>,
    /// Empty until a server redirects a command.
    owners: Vec<Option<Arc<Pool>>>,
}

impl Topology {
    pub(super) fn new(home: &Endpoint, size: PoolSize) -> Self {
        let pool = Arc::new(Pool::new(home.clone(), size));
        let nodes = HashMap::from([(home.clone(), pool.clone())]);
        Self { size, map: Mutex::new(Map { nodes, home: pool, owners: Vec::new() }) }
    }

    pub(super) fn owner_of(&self, key: Option<&[u8]>) -> Arc<Pool> {
        let map = lock(&self.map);
        let owner =
            key.filter(|_| !map.owners.is_empty()).and_then(|key| map.owners[slot(key)].as_ref());
        owner.unwrap_or(&map.home).clone()
    }

    pub(super) fn node(&self, endpoint: &Endpoint) -> Result<Arc<Pool>> {
        let nodes = &mut lock(&self.map).nodes;
        if nodes.len() >= MAX_NODES && !nodes.contains_key(endpoint) {
            return Err(Error::new(
                ErrorKind::Protocol,
                format!("the servers name more than {MAX_NODES} nodes"),
            ));
        }
        Ok(nodes
            .entry(endpoint.clone())
            .or_insert_with(|| Arc::new(Pool::new(endpoint.clone(), self.size)))
            .clone())
    }

    pub(super) fn assign(&self, slot: usize, owner: Arc<Pool>) {
        let owners = &mut lock(&self.map).owners;
        owners.resize(SLOTS, None);
        owners[slot] = Some(owner);
    }
}
