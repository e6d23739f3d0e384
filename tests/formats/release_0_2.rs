//! What release 0.2 stored beyond the cache and the store of [`released`](crate::released).

use std::fs;
use std::ops::ControlFlow;
use std::sync::OnceLock;

use hostcache::*;
use hostcache_macros::memoize;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::contents::*;
use crate::released::{check_server, copy_of, fixture, read_json, server_with};
use crate::support::{PATIENCE, Sandbox, eventually, seconds};

const RELEASE: &str = "release-0.2";

fn saved(folder: &str) -> Sandbox {
    copy_of(&fixture(RELEASE).join(folder))
}

fn open<V>(sandbox: &Sandbox, name: &str, version: u32) -> Cache<V>
where
    V: Clone + Send + Sync + Serialize + DeserializeOwned + 'static,
{
    Cache::builder(name).directory(&sandbox.directory()).value_version(version).build().unwrap()
}

fn entries(sandbox: &Sandbox, cache: &str) -> Vec<EntryInfo> {
    let mut entries = Vec::new();
    let visit = |entry| {
        entries.push(entry);
        ControlFlow::Continue(())
    };
    Inspector::directory(&sandbox.directory()).entries(cache, visit).unwrap();
    entries
}

#[test]
fn every_cache_and_entry_is_listed() {
    let sandbox = saved("programs");
    let counts = [
        ("commands", 1),
        ("limited", 1),
        ("named", 1),
        ("own", 2),
        ("shop::by_default", 1),
        ("shop::with_version", 1),
        ("values", 20),
    ];
    assert_eq!(counts.map(|(cache, _)| (cache, entries(&sandbox, cache).len())), counts);
    let inspector = Inspector::directory(&sandbox.directory());
    assert_eq!(inspector.caches().unwrap().len(), counts.len() + 1);
    inspector.open("memory").unwrap().remove("key").unwrap();
}

#[test]
fn each_typed_key_finds_its_value() {
    struct Reader(Cache<String>);
    impl KeyVisitor for Reader {
        fn visit<K: Serialize>(&self, key: K, label: &str) {
            assert_eq!(self.0.keyed::<K>().get(&key).unwrap().as_deref(), Some(label));
        }
    }
    let sandbox = saved("programs");
    visit_typed_keys(&Reader(open(&sandbox, "values", 0)));
}

#[test]
fn each_version_of_a_record_opens() {
    let sandbox = saved("programs");
    for version in [0, 7] {
        let address = open(&sandbox, "values", version).get(&format!("address {version}"));
        let tea = open(&sandbox, "values", version).get(&format!("product {version}"));
        assert_eq!((address.unwrap(), tea.unwrap()), (Some(ADDRESS), Some(product("tea"))));
    }
    assert_eq!(open::<Product>(&sandbox, "values", 0).get("product 7").unwrap(), None);
    assert_eq!(open(&sandbox, "values", 0).get("large").unwrap(), Some("large".repeat(7000)));
}

#[test]
fn values_from_the_command_line_open() {
    let sandbox = saved("programs");
    assert_eq!(open(&sandbox, "values", 0).get("set product").unwrap(), Some(product("tea")));
    assert_eq!(open(&sandbox, "values", 0).get("set address").unwrap(), Some(ADDRESS));
    assert_eq!(open(&sandbox, "values", 7).get("set number").unwrap(), Some(3.0));
    let raw = Inspector::directory(&sandbox.directory()).open("values").unwrap();
    assert_eq!(raw.get("set raw").unwrap().unwrap(), b"as it is");
    raw.remove_by_tag("typed").unwrap();
    assert_eq!(raw.get("set address").unwrap(), None);
}

#[test]
fn a_commands_output_opens_by_its_key() {
    let sandbox = saved("programs");
    let key = entries(&sandbox, "commands")[0].key().to_owned();
    assert!(key.starts_with("sh -c echo out;"), "{key}");
    let commands = Inspector::directory(&sandbox.directory()).open("commands").unwrap();
    let bytes = commands.get(&key).unwrap().unwrap();
    let (version, exit_code, _ended_at, stdout, out, stderr, err): (
        u8,
        u8,
        u64,
        u8,
        &str,
        u8,
        &str,
    ) = rmp_serde::from_slice(&bytes).unwrap();
    assert_eq!((version, exit_code, stdout, out, stderr, err), (1, 3, 1, "out\n", 2, "err\n"));
}

#[test]
#[cfg(all(unix, feature = "cli"))]
fn the_program_shows_a_commands_output_and_caches_more_beside_it() {
    let sandbox = saved("programs");
    let key = entries(&sandbox, "commands")[0].key().to_owned();
    let hostcache = |arguments: &[&str]| {
        let mut command = std::process::Command::new(env!("CARGO_BIN_EXE_hostcache"));
        command.env_remove("HOSTCACHE_SERVER").env_remove("HOSTCACHE_DISABLE");
        let output = command.args(["--dir", &sandbox.root]).args(arguments).output().unwrap();
        [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap())
    };
    let [first, second] = [(); 2].map(|()| hostcache(&["run", "sh", "-c", "echo $$"]));
    assert!(first == second && !first[0].is_empty(), "{first:?} {second:?}");
    let shown = hostcache(&["get", "commands", &key]);
    assert_eq!(shown, ["out\n", "err\nhostcache: the command ended with exit code 3\n"]);
}

#[test]
fn memoized_results_open_by_their_keys() {
    let sandbox = saved("programs");
    let get = |cache, version, key| open(&sandbox, cache, version).get(key).unwrap();
    assert_eq!(get("shop::by_default", 0, "tea"), Some(product("tea")));
    assert_eq!(get("named", 0, "tea"), Some(product("tea")));
    assert_eq!(get("own", 0, "shop::with_cache,tea"), Some(product("tea")));
    let versioned = open(&sandbox, "shop::with_version", 2);
    assert_eq!(versioned.keyed().get(&("tea", 2)).unwrap(), Some(product("tea 2")));
}

#[test]
fn a_memoized_function_with_a_name_still_hits() {
    static OWN: OnceLock<Cache<Product>> = OnceLock::new();
    #[memoize(cache = OWN.wait(), name = "priced")]
    fn priced(name: &str, size: u32) -> Product {
        product(&format!("{name} {size}, computed again"))
    }
    let sandbox = saved("programs");
    OWN.get_or_init(|| open(&sandbox, "own", 0));
    assert_eq!(priced("tea", 2), product("tea 2"));
    priced::invalidate_all().unwrap();
    assert_eq!(priced("tea", 2), product("tea 2, computed again"));
}

#[test]
fn the_disk_limit_and_the_totals_are_kept() {
    let sandbox = saved("programs");
    let refusal = open(&sandbox, "limited", 0).set("large", "x".repeat(6 << 20)).unwrap_err();
    assert!(refusal.to_string().contains(&(5 << 20).to_string()), "{refusal}");

    // When the log was made, and its count of loads.
    let totals = || {
        let log = fs::read(sandbox.path("root/caches/named/changes")).unwrap();
        [1, 5].map(|word| u64::from_ne_bytes(log.as_chunks().0[word]))
    };
    let before = totals();
    drop(open::<Product>(&sandbox, "named", 0));
    assert_eq!((totals(), before[1]), (before, 1));
}

#[test]
fn a_cache_in_a_file_store_opens() {
    let sandbox = saved("directory");
    let store = FileStore::new(&sandbox.directory(), "pages").unwrap();
    let guest = Cache::builder("guest").store(store).build().unwrap();
    assert_eq!(guest.get("key").unwrap(), Some(product("guest")));
}

#[test]
fn the_message_log_goes_on_after_its_old_messages() {
    let sandbox = saved("directory");
    let subscription = open::<Product>(&sandbox, CACHE, 0).subscribe().unwrap();
    open::<Product>(&sandbox, CACHE, 0).remove("new").unwrap();
    let heard = subscription.receiver().recv_timeout(PATIENCE).unwrap();
    assert!(matches!(&heard, Notification::Message(it) if it.key() == "new"), "{heard:?}");
}

#[test]
#[ignore = "needs a server"]
fn a_server_opens_with_its_write_logs_and_members() {
    let server = server_with(&read_json(RELEASE, "server.json"));
    for command in read_json::<Vec<Vec<String>>>(RELEASE, "server-logs.json") {
        let reply = server.call(&command.iter().map(String::as_str).collect::<Vec<_>>());
        assert!(matches!(reply, Reply::Bulk(_) | Reply::Integer(_)), "{command:?}: {reply:?}");
    }
    check_server(&server);

    let strict = || Cache::builder("strict").server(&server.client()).strict(seconds(1));
    let [reader, writer] = [(); 2].map(|()| strict().build().unwrap());
    eventually("the reader has a copy", || {
        assert_eq!(reader.get("key").unwrap(), Some(product("strict")));
        reader.peek("key").is_some()
    });
    writer.set("key", product("newer")).unwrap();
    assert_eq!(reader.get("key").unwrap(), Some(product("newer")));
}
