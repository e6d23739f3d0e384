//! A namespace of one test's own on a server, and another client's view of it.

use std::collections::BTreeSet;

use hostcache::{Client, Command, Executor, FillProtocol, Reply, RespStore, RespStoreBuilder};

use super::recorder::Recorder;
use crate::support::PATIENCE;
use crate::support::server::{Server, call, patient_client};

pub struct Site {
    pub url: String,
    /// Part of every key that the test makes. It is unique, and means nothing to `SCAN`.
    pub instance: String,
    pub client: Client,
    own_server: Option<Server>,
}

/// A store with leases, whose callers neither lapse nor lose patience within a test.
pub fn patient(executor: &(impl Executor + Clone + 'static), instance: &str) -> RespStoreBuilder {
    let builder = RespStore::builder(executor).instance_name(instance);
    builder.fill_protocol(FillProtocol::Leases).fill_timeout(PATIENCE * 3).fill_wait(PATIENCE * 2)
}

impl Site {
    pub fn new() -> Self {
        let given = std::env::var("RUVIO_TEST_ADDR").ok().filter(|address| !address.is_empty());
        let own_server = given.is_none().then(Server::start);
        let url = given.or(own_server.as_ref().map(Server::url)).unwrap();
        let instance = format!("test-{:016x}", rand::random::<u64>());
        Self { client: patient_client(&url), url, instance, own_server }
    }

    pub fn builder(&self) -> RespStoreBuilder {
        patient(&self.client, &self.instance)
    }

    pub fn store(&self) -> RespStore {
        self.builder().build().unwrap()
    }

    pub fn recorded(&self) -> (RespStore, Recorder) {
        let recorder = Recorder::new(&self.client);
        (patient(&recorder, &self.instance).build().unwrap(), recorder)
    }

    /// The physical key of an entry.
    pub fn name(&self, key: &str) -> String {
        format!("{}:ruvio:cache:v1:{key}", self.instance)
    }

    /// Sends a command whose first argument is the physical key `name`.
    #[track_caller]
    pub fn call(&self, command: &str, name: &str, rest: &[&str]) -> Reply {
        let command = rest.iter().fold(Command::new(command).key(name), |it, word| it.arg(*word));
        self.client.execute(&[command]).unwrap().remove(0)
    }

    /// Writes an entry's bytes, and then any options of `SET`, as another client.
    #[track_caller]
    pub fn plant(&self, key: &str, rest: &[&str]) {
        assert_eq!(self.call("SET", &self.name(key), rest), Reply::Status("OK".into()));
    }

    #[track_caller]
    pub fn stored(&self, key: &str) -> Option<String> {
        Some(self.call("GET", &self.name(key), &[]))
            .filter(|it| *it != Reply::Nil)
            .map(|it| text(&it))
    }

    /// Milliseconds, or -1 for a key with no expiry, or -2 for an absent one.
    #[track_caller]
    pub fn ttl_of(&self, name: &str) -> i64 {
        match self.call("PTTL", name, &[]) {
            Reply::Integer(left) => left,
            other => panic!("{other:?}"),
        }
    }

    #[track_caller]
    pub fn expect_ttl(&self, key: &str, at_most: i64) {
        let left = self.ttl_of(&self.name(key));
        let least = at_most - PATIENCE.as_millis() as i64;
        assert!((least..=at_most + 1).contains(&left), "{key} has {left} ms left, not {at_most}");
    }

    /// Every physical key of this test, in order.
    pub fn keys(&self) -> Vec<String> {
        let (pattern, mut keys) = (format!("*{}*", self.instance), BTreeSet::new());
        for shard in self.shards() {
            let mut cursor = "0".to_owned();
            loop {
                let page = call(&shard, &["SCAN", &cursor, "MATCH", &pattern, "COUNT", "1000"]);
                keys.extend(items(&items(&page)[1]).iter().map(text));
                cursor = text(&items(&page)[0]);
                if cursor == "0" {
                    break;
                }
            }
        }
        keys.into_iter().collect()
    }

    /// A client for each shard, since `SCAN` covers only one.
    fn shards(&self) -> Vec<Client> {
        let Reply::Array(ranges) = call(&self.client, &["CLUSTER", "SLOTS"]) else {
            return vec![self.client.clone()];
        };
        let login = self.url.rfind('@').map_or("", |at| &self.url[..=at]);
        let url = |range| match items(&items(range)[2]) {
            [host, Reply::Integer(port), ..] => format!("{login}{}:{port}", text(host)),
            other => panic!("{other:?}"),
        };
        let urls: BTreeSet<_> = ranges.iter().map(url).collect();
        urls.iter().map(|url| patient_client(url)).collect()
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        if self.own_server.is_none() {
            // A second panic would abort the whole suite.
            let remove = || self.keys().iter().for_each(|name| _ = self.call("DEL", name, &[]));
            let removed = std::panic::catch_unwind(std::panic::AssertUnwindSafe(remove));
            assert!(removed.is_ok() || std::thread::panicking(), "the test's keys were left");
        }
    }
}

#[track_caller]
fn items(reply: &Reply) -> &[Reply] {
    let Reply::Array(items) = reply else { panic!("not an array: {reply:?}") };
    items
}

fn text(reply: &Reply) -> String {
    let Reply::Bulk(bytes) = reply else { panic!("not a bulk string: {reply:?}") };
    String::from_utf8(bytes.clone()).unwrap()
}
