//! A server that each worker reaches through a proxy of its own, and the faults of both.

use std::time::Duration;

use hostcache::Reply;
use rand::RngExt;
use rand::rngs::StdRng;

use crate::support::proxy::{Link, Proxy};
use crate::support::server::Server;
use crate::worker::STRICT_LEASE;

pub struct Network {
    server: Server,
    proxies: Vec<Proxy>,
}

impl Network {
    pub fn new(workers: u8) -> Self {
        let server = Server::start();
        Self { proxies: (0..workers).map(|_| Proxy::before(&server)).collect(), server }
    }

    pub fn url_for(&self, worker: u8) -> String {
        self.proxies[usize::from(worker)].url()
    }

    /// Causes the round's fault, and says how long to wait before mending it.
    pub fn disturb(&mut self, round: u64, random: &mut StdRng) -> Duration {
        let proxy = &self.proxies[random.random_range(0..self.proxies.len())];
        // In every other turn of the faults, one member sleeps through what befalls the server.
        let is_deaf = round.is_multiple_of(6) || round / 6 % 2 == 1;
        proxy.set_link(if is_deaf { Link::Frozen } else { Link::Open });
        match round % 6 {
            0 => {}
            1 => proxy.set_link(Link::Severed),
            2 => self.server.restart(),
            3 => drop(self.server.call(&["FLUSHALL"])),
            4 => self.evict(if random.random() { "*:members:*" } else { "*:log:*" }, || true),
            _ => self.evict("*", || random.random()),
        }
        STRICT_LEASE * 3 / 2
    }

    fn evict(&self, pattern: &str, mut is_chosen: impl FnMut() -> bool) {
        let Reply::Array(keys) = self.server.call(&["KEYS", pattern]) else { panic!("no keys") };
        for key in keys.iter().filter(|_| is_chosen()) {
            let Reply::Bulk(key) = key else { panic!("not a key: {key:?}") };
            self.server.call(&["DEL", str::from_utf8(key).unwrap()]);
        }
    }

    pub fn mend(&self) {
        self.proxies.iter().for_each(|proxy| proxy.set_link(Link::Open));
    }
}
