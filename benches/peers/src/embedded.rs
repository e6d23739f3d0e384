//! The file store against LMDB, SQLite and Redis. Each call is one transaction, which copies the
//! value out and flushes nothing.

use std::cell::RefCell;

use heed::types::{Bytes, Str};
use heed::{CommitOrAbort, EnvFlags, EnvOpenOptions};
use hostcache::{Expiry, FileStore, Store};
use rand::RngExt;
use redis::Commands;

use crate::parts::connect;
use crate::support::*;

const ROUNDS: usize = 9;

/// Calls in a round. The slower contenders make a twentieth as many.
const CALLS: usize = 40_000;

pub fn embedded() {
    for entries in [10_000, 1_000_000] {
        [100, 1024].into_iter().for_each(|bytes| compare(entries, bytes));
    }
}

fn compare(entries: usize, bytes: usize) {
    let (scratch, server, value) = (Scratch::new(), Server::start(), vec![7; bytes]);
    let files = FileStore::builder(&scratch.directory, "bench").max_bytes(8 << 30).build().unwrap();
    let files_set = |key: &str| files.set(key, &value, Expiry::after(HOUR)).unwrap();

    let folder = tempfile::tempdir().unwrap();
    let mut options = EnvOpenOptions::new();
    // SAFETY: nothing else opens this new folder, and its contents need not survive a crash.
    let lmdb =
        unsafe { options.map_size(16 << 30).flags(EnvFlags::NO_SYNC).open(folder.path()).unwrap() };
    let created =
        lmdb.create_databases_and_commit(lmdb.write_txn().unwrap(), |opener, creation| {
            opener.create_database::<Str, Bytes>(creation, None).map(CommitOrAbort::<_, ()>::Commit)
        });
    let table = created.unwrap().unwrap_commit();
    let lmdb_set = |key: &str| {
        let mut transaction = lmdb.write_txn().unwrap();
        table.put(&mut transaction, key, &value).unwrap();
        transaction.commit().unwrap();
    };
    let lmdb_get = |key: &str| table.get(&lmdb.read_txn().unwrap(), key).unwrap().unwrap().to_vec();

    let sqlite = rusqlite::Connection::open(folder.path().join("sqlite")).unwrap();
    let schema =
        "PRAGMA journal_mode = WAL; PRAGMA synchronous = OFF; PRAGMA mmap_size = 4000000000;
        CREATE TABLE cache (key TEXT PRIMARY KEY, value BLOB)";
    sqlite.execute_batch(schema).unwrap();
    let sqlite_set = |key: &str| {
        let mut insert =
            sqlite.prepare_cached("INSERT OR REPLACE INTO cache VALUES (?, ?)").unwrap();
        insert.execute((key, &value)).unwrap();
    };
    let sqlite_get = |key: &str| {
        let mut select = sqlite.prepare_cached("SELECT value FROM cache WHERE key = ?").unwrap();
        select.query_row([key], |row| row.get::<_, Vec<u8>>(0)).unwrap()
    };

    let redis = RefCell::new(connect(&server.url));
    let redis_set = |key: &str| redis.borrow_mut().set_ex::<_, _, ()>(key, &value, 3600).unwrap();
    let redis_get = |key: &str| redis.borrow_mut().get::<_, Option<Vec<u8>>>(key).unwrap().unwrap();

    let (all, work) = (keys(entries), format!("{entries} entries of {bytes} B"));
    sqlite.execute_batch("BEGIN").unwrap();
    for keys in all.chunks(1000) {
        keys.iter().for_each(|key| sqlite_set(key));
        let pairs: Vec<_> = keys.iter().map(|key| (key, &value)).collect();
        redis.borrow_mut().mset::<_, _, ()>(&pairs).unwrap();
    }
    sqlite.execute_batch("COMMIT").unwrap();
    let [ours, theirs] =
        [&files_set as &dyn Fn(&str), &lmdb_set].map(|set| micros_each(entries, |n| set(&all[n])));
    let (count, used) = scratch.disk_use();
    println!("Fill {work}: FileStore {ours:.2} us, LMDB {theirs:.2} us, {:.2}x", theirs / ours);
    println!("  FileStore takes {:.1} MB in {count} files", used as f64 / 1e6);

    let random = RefCell::new(seeded(1));
    let time = |calls: usize, call: &dyn Fn(&str)| {
        let draws: Vec<_> =
            (0..calls).map(|_| key(random.borrow_mut().random_range(0..entries))).collect();
        micros_each(calls, |index| call(&draws[index]))
    };
    let race_all = |what: &str, [a, b, c, d]: [&dyn Fn(&str); 4]| {
        race(
            &format!("{what}, {work}"),
            "us",
            ROUNDS,
            &mut [
                ("FileStore", &mut || time(CALLS, a)),
                ("LMDB", &mut || time(CALLS, b)),
                ("SQLite", &mut || time(CALLS / 20, c)),
                ("Redis", &mut || time(CALLS / 20, d)),
            ],
        );
    };
    let keep = |value: Vec<u8>| drop(std::hint::black_box(value));
    race_all(
        "Get",
        [
            &|key| keep(files.get(key).unwrap().unwrap()),
            &|key| keep(lmdb_get(key)),
            &|key| keep(sqlite_get(key)),
            &|key| keep(redis_get(key)),
        ],
    );
    race_all("Set", [&files_set, &lmdb_set, &sqlite_set, &redis_set]);
}
