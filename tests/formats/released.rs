//! Opens the data in `tests/fixtures/release-*`.
//!
//! A release that changes a format adds a fixture, and never rewrites one. To write it, run these
//! tests, the ignored ones too, with `HOSTCACHE_NEW_FIXTURE` set to the new folder.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use hostcache::*;

use crate::contents::*;
use crate::support::server::Server;
use crate::support::{MemoryStore, Sandbox, files_below, seconds};

const RELEASES: [&str; 3] = ["release-0.1", "release-0.2", "release-0.3"];

pub fn fixture(release: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(release)
}

pub fn read_json<T: serde::de::DeserializeOwned>(release: &str, file: &str) -> T {
    serde_json::from_slice(&fs::read(fixture(release).join(file)).unwrap()).unwrap()
}

fn check_cache(cache: &Cache<Product>, clock: &TestClock) {
    let get = |key| cache.get(key).unwrap();
    for key in ["plain", "", "ключ/\0{}", "for ever", "sliding", "early", "kept"] {
        assert_eq!(get(key), Some(product(key)), "{key:?}");
    }
    assert_eq!(["cleared", "removed", "expired"].map(get), [None, None, None]);
    assert_eq!(cache.get_stale("expired").unwrap(), Some(Answer::Stale(product("expired"))));
    let failed = cache.get_or_load("failed", || Ok::<_, Error>(product("too soon")));
    assert!(
        matches!(failed, Err(LoadError::Cache(error)) if error.kind() == ErrorKind::LoadFailed)
    );

    clock.advance(seconds(9));
    assert!(get("sliding").is_some());
    clock.advance(seconds(9));
    assert!(get("sliding").is_some());
    cache.fetch_detached("early", |_| Ok::<_, Error>(product("refreshed"))).unwrap();
    assert!(cache.wait_for_background(crate::support::PATIENCE));
    assert_eq!(get("early"), Some(product("refreshed")));

    clock.advance(seconds(42));
    assert_eq!(
        [get("plain"), get("sliding"), get("for ever")],
        [None, None, Some(product("for ever"))]
    );
    let revalidate = |entry: &mut Entry<Product>| {
        assert_eq!(entry.previous_validator(), Some("v7"));
        entry.not_modified().ok_or("no previous value")
    };
    assert_eq!(cache.get_or_load_with("kept", revalidate).unwrap(), product("kept"));
    cache.remove_by_tag("kept").unwrap();
    assert_eq!(get("kept"), None);
    assert_eq!((cache.stats().store_errors, cache.stats().codec_errors), (0, 0));
}

fn check_store(store: &dyn Store) {
    assert_eq!(
        ["", "large", "sliding"].map(|key| store.get(key).unwrap().unwrap()),
        [vec![], large(), b"\0\n\xff".to_vec()]
    );
}

fn in_directory(dir: &Directory, clock: &TestClock) -> (Cache<Product>, FileStore) {
    (
        builder(clock).directory(dir).build().unwrap(),
        FileStore::builder(dir, "pages").clock(clock).build().unwrap(),
    )
}

fn on_server(server: &Server, clock: &TestClock) -> (Cache<Product>, RespStore) {
    let client = server.client();
    (builder(clock).server(&client).build().unwrap(), RespStore::new(&client, "pages").unwrap())
}

pub fn copy_tree(from: &Path, to: &Path) {
    for file in files_below(from) {
        let copy = to.join(file.strip_prefix(from).unwrap());
        fs::create_dir_all(copy.parent().unwrap()).unwrap();
        fs::copy(file, copy).unwrap();
    }
}

pub fn copy_of(saved: &Path) -> Sandbox {
    let sandbox = Sandbox::new();
    // Git keeps no modes, so the root is made by opening it, and then filled.
    drop(sandbox.directory());
    copy_tree(saved, Path::new(&sandbox.root));
    sandbox
}

pub fn check_directory(saved: &Path) {
    let (sandbox, clock) = (copy_of(saved), clock());
    let (cache, store) = in_directory(&sandbox.directory(), &clock);
    check_store(&store);
    // Format 1 gave every value a file.
    let own_file = (!saved.starts_with(fixture(RELEASES[0]))).then(|| large().repeat(2));
    assert!(store.get("own file").unwrap() == own_file);
    check_cache(&cache, &clock);
    assert_eq!(Inspector::directory(&sandbox.directory()).caches().unwrap(), [CACHE]);
}

/// `saved` maps each key to its value in hex.
pub fn server_with(saved: &BTreeMap<String, String>) -> Server {
    let server = Server::start();
    for (key, value) in saved {
        let value = hex::decode(value).unwrap();
        assert_eq!(
            server.client().execute(&[Command::new("SET").key(key).arg(&value)]).unwrap(),
            [Reply::Status("OK".into())]
        );
    }
    server
}

pub fn check_server(server: &Server) {
    let clock = clock();
    let (cache, store) = on_server(server, &clock);
    check_store(&store);
    check_cache(&cache, &clock);
}

/// Since 0.3 a cache records its server's identity, and by default takes another for a failover.
fn check_on_another_server(saved: &BTreeMap<String, String>) {
    let (copy, clock) = (server_with(saved), clock());
    let kept = builder(&clock).server(&copy.client()).on_failover(OnFailover::KeepValues);
    check_cache(&kept.build().unwrap(), &clock);
    check_store(&RespStore::new(&copy.client(), "pages").unwrap());
}

#[test]
fn each_releases_directory_opens_whole() {
    for saved in RELEASES.into_iter().chain(["directory-2", "directory-3"]) {
        check_directory(&fixture(saved).join("directory"));
    }
}

#[test]
#[ignore = "needs a server"]
fn each_releases_server_entries_open_whole() {
    for release in &RELEASES[..2] {
        check_server(&server_with(&read_json(release, "server.json")));
    }
    for release in &RELEASES[2..] {
        check_on_another_server(&read_json(release, "server.json"));
    }
}

#[test]
fn a_copy_of_a_directory_written_now_opens_whole() {
    let sandbox = Sandbox::new();
    let (cache, store) = in_directory(&sandbox.directory(), &clock());
    write_cache(&cache);
    write_store(&store);
    store.set("own file", &large().repeat(2), Expiry::never()).unwrap();
    check_directory(Path::new(&sandbox.root));
    // Files that are open for writing are marked, and another boot would take that for a power cut.
    drop((cache, store));
    if let Some(folder) = std::env::var_os("HOSTCACHE_NEW_FIXTURE") {
        copy_tree(Path::new(&sandbox.root), &Path::new(&folder).join("directory"));
    }
}

#[test]
#[ignore = "needs a server"]
fn a_copy_of_server_entries_written_now_opens_whole() {
    let server = Server::start();
    let (cache, store) = on_server(&server, &clock());
    write_cache(&cache);
    write_store(&store);
    let call = |command: Command<'_>| server.client().execute(&[command]).unwrap().remove(0);
    let bytes = |reply| if let Reply::Bulk(bytes) = reply { bytes } else { panic!("{reply:?}") };
    let Reply::Array(keys) = call(Command::new("KEYS").arg("*")) else { panic!("no list of keys") };
    let entry = |key: Vec<u8>| {
        (
            String::from_utf8(key.clone()).unwrap(),
            hex::encode(bytes(call(Command::new("GET").key(&key)))),
        )
    };
    // The write log holds no values, and a cache starts a new one.
    let is_kept = |key: &Vec<u8>| !String::from_utf8_lossy(key).contains(":hostcache:log:");
    let saved: BTreeMap<_, _> = keys.into_iter().map(bytes).filter(is_kept).map(entry).collect();
    check_on_another_server(&saved);
    if let Some(folder) = std::env::var_os("HOSTCACHE_NEW_FIXTURE") {
        fs::create_dir_all(&folder).unwrap();
        fs::write(
            Path::new(&folder).join("server.json"),
            serde_json::to_string_pretty(&saved).unwrap(),
        )
        .unwrap();
    }
}

/// A cache opens only if this line is the same, so no release may reword one.
#[test]
fn each_kind_of_store_keeps_its_line_in_the_binding() {
    #[derive(Clone)]
    struct Unnamed;
    impl Executor for Unnamed {
        fn execute(&self, _: &[Command<'_>]) -> Result<Vec<Reply>> {
            Err(Error::other("opening a cache sends nothing"))
        }
    }
    let sandbox = Sandbox::new();
    let dir = sandbox.directory();
    let line = |name: &str, builder: &dyn Fn(CacheBuilder<u8>) -> CacheBuilder<u8>| {
        // With a backplane of its own, no cache connects.
        let backplane = FileBackplane::new(&dir, name).unwrap();
        builder(Cache::builder(name).directory(&dir).backplane(backplane)).build().unwrap();
        let binding = fs::read_to_string(dir.path().join("caches").join(name).join("binding"));
        binding.unwrap().lines().nth(1).unwrap().to_owned()
    };
    assert_eq!(line("a", &|it| it), "the files in its directory");
    assert_eq!(line("b", &CacheBuilder::memory_only), "no store");
    assert_eq!(line("c", &|it| it.store(MemoryStore::new())), "a custom store");
    assert_eq!(
        line("d", &|it| it.store(FileStore::new(&dir, "pages").unwrap())),
        format!("the file store {}", dir.path().join("stores").join("pages").display())
    );
    assert_eq!(
        line("e", &|it| it.store(RespStore::builder(&Unnamed).build().unwrap())),
        "a server of the application's, instance default:e"
    );
    for (name, url, server) in [
        ("f", "redis://user:secret@127.0.0.1:1/3", "the server localhost:1/3"),
        ("g", "redis://localhost:2,localhost:1", "the server localhost:1,localhost:2/0"),
        ("h", "redis+sentinel://localhost:1/main/2", "the sentinels' primary main/2"),
    ] {
        let client = Client::connect(url).unwrap();
        assert_eq!(line(name, &|it| it.server(&client)), format!("{server}, instance {name}"));
    }
}
