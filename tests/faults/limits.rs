//! Input past each limit is refused by a process that has little memory to spare.

use std::convert::Infallible;
use std::fmt::Debug;
use std::io::{Read, Write};
use std::net::TcpListener;

use hostcache::{
    Action, Backplane, Cache, Client, ErrorKind, Expiry, FileBackplane, FileStore, Message,
    Options, RawBytes, Store,
};
use rustix::process::{Resource, Rlimit, setrlimit};

use crate::support::setups::{Kind, NAME, Stage};
use crate::support::{Child, PATIENCE};
use crate::{apart, read, set, setup_of};

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;

/// An allocation past `bytes` in all aborts the process.
fn cap_memory(bytes: usize) {
    let limit = Some(bytes as u64);
    setrlimit(Resource::Data, Rlimit { current: limit, maximum: limit }).unwrap();
    assert!(Vec::<u8>::new().try_reserve(bytes).is_err(), "the cap does not bind");
}

#[track_caller]
fn assert_refused<T>(result: hostcache::Result<T>, limit: usize) {
    let error = result.map(drop).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidInput, "{error}");
    let text = error.to_string();
    assert!(text.len() < KIB && text.contains(&limit.to_string()), "{text:.200}");
}

fn failed_load<T: Debug>(
    result: Result<T, hostcache::LoadError<Infallible>>,
) -> hostcache::Result<T> {
    result.map_err(|error| match error {
        hostcache::LoadError::Cache(error) => error,
        other => panic!("{other:?}"),
    })
}

#[test]
fn a_key_or_message_past_the_limit_is_refused_without_being_copied() {
    apart(&Stage::new(Kind::Directory), |parent| {
        cap_memory(96 * MIB);
        let (setup, limit) = (setup_of(parent), 128 * KIB);
        let (cache, directory) = (setup.open(), setup.directory());
        let store = FileStore::new(&directory, NAME).unwrap();
        let backplane = FileBackplane::new(&directory, NAME).unwrap();
        let huge = "k".repeat(64 * MIB);
        for key in [&huge[..=limit], &huge] {
            assert_refused(cache.get(key), limit);
            assert_refused(cache.get_many(&[key]), limit);
            assert_refused(cache.set(key, String::new()), limit);
            assert_refused(failed_load(cache.get_or_load(key, || Ok(String::new()))), limit);
            assert_refused(cache.remove(key), limit);
            assert_refused(cache.expire(key), limit);
            assert_refused(store.get(key), limit);
            assert_refused(store.set(key, b"", Expiry::never()), limit);
            let error = backplane.publish(Action::Remove, key).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::InvalidInput, "{error}");
        }
        assert_refused(cache.remove_by_tag(&huge), 256);
        assert!(Message::decode(huge.as_bytes()).is_err());
        set(&cache, &huge[..limit], "fits");
        assert_eq!(read(&setup.open(), &huge[..limit]), "fits");
    });
}

#[test]
fn a_value_past_the_limit_is_refused_and_the_old_one_goes() {
    apart(&Stage::new(Kind::Directory), |parent| {
        // Room for the value and its encoding, and not for a third copy.
        cap_memory(160 * MIB);
        let directory = setup_of(parent).directory();
        let store = FileStore::new(&directory, NAME).unwrap();
        assert_refused(store.set("key", &vec![0; 128 * MIB], Expiry::never()), 64 * MIB);
        assert_refused(store.set("key", &vec![0; 64 * MIB + 1], Expiry::never()), 64 * MIB);

        let cache = Cache::<Vec<u8>>::with_codec(NAME, RawBytes).directory(&directory);
        let (cache, limit) = (cache.build().unwrap(), 64 * MIB - 64 * KIB);
        cache.set("key", vec![1]).unwrap();
        assert_refused(cache.set("key", vec![0; limit + 1]), limit);
        assert_eq!(cache.get("key").unwrap(), None);
    });
}

#[test]
fn tags_batches_and_names_are_taken_up_to_their_limits() {
    apart(&Stage::new(Kind::Directory), |parent| {
        cap_memory(96 * MIB);
        let cache = setup_of(parent).open();
        let set_with_tags = |count: usize, width: usize| {
            let options = (0..count).fold(Options::new(), |it, n| it.tag(format!("{n:width$}")));
            cache.with(options).set("key", String::new())
        };
        set_with_tags(64, 256).unwrap();
        assert_refused(set_with_tags(65, 8), 64);
        assert_refused(set_with_tags(100_000, 8), 64);
        assert_refused(set_with_tags(1, 257), 256);
        assert_refused(cache.get_many(&vec!["key"; 65_537]), 65_536);
        Cache::<u8>::builder(&"n".repeat(KIB)).build().unwrap();
        let error = Cache::<u8>::builder(&"n".repeat(KIB + 1)).build().unwrap_err();
        assert!(error.to_string().contains("1024"), "{error}");
    });
}

/// Answers a capped client with `start`, and then with `piece` for as long as it listens.
fn assert_endless_reply_is_refused(start: &str, piece: &str) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("redis://{}", listener.local_addr().unwrap());
    let (start, pieces) = (start.to_owned(), piece.repeat(MIB.div_ceil(piece.len())));
    std::thread::spawn(move || -> std::io::Result<()> {
        let (mut stream, _) = listener.accept()?;
        stream.read_exact(&mut [0])?;
        stream.write_all(start.as_bytes())?;
        loop {
            stream.write_all(pieces.as_bytes())?;
        }
    });
    Child::spawn(&[&url], |parent| {
        cap_memory(160 * MIB);
        let client = Client::builder(parent.argument(0)).timeout(PATIENCE).build().unwrap();
        let error = client.ping().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Protocol, "{error}");
    })
    .finish();
}

#[test]
fn an_endless_line_or_string_in_a_reply_is_refused() {
    assert_endless_reply_is_refused("+", "x");
    assert_endless_reply_is_refused("$4000000000\r\n", "x");
}

#[test]
fn a_reply_of_endless_strings_is_refused() {
    assert_endless_reply_is_refused("*1000000\r\n", &format!("${MIB}\r\n{}\r\n", "x".repeat(MIB)));
}

#[test]
fn a_reply_of_endless_elements_or_depth_is_refused() {
    assert_endless_reply_is_refused("*100000\r\n", &format!("*1000\r\n{}", ":1\r\n".repeat(1000)));
    assert_endless_reply_is_refused("", "*1\r\n");
    assert_endless_reply_is_refused("", "*1000000\r\n");
}
