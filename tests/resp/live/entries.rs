//! Entries as another client sees and writes them.

use hostcache::{Error, ErrorKind, LoadError, Reply};

use super::site::Site;
use super::*;

#[test]
#[ignore = "needs a server"]
fn a_set_and_a_fill_leave_the_same_bytes_and_lifetime() {
    let site = Site::new();
    let (store, end) = (site.store(), now_ms() + HOUR_MS);
    let at = Expiry::at(time_at(end));
    for (expiry, fields, ttl) in [
        (Expiry::never(), "0\n0".to_owned(), None),
        (at, format!("{end}\n0"), Some(HOUR_MS)),
        (Expiry::never().sliding(HOUR), "0\n3600000".into(), Some(HOUR_MS)),
        (at.sliding(HOUR / 2), format!("{end}\n1800000"), Some(HOUR_MS / 2)),
        (at.sliding(HOUR * 2), format!("{end}\n7200000"), Some(HOUR_MS)),
    ] {
        store.set("set", b"a\0\r\nb", expiry).unwrap();
        store.remove("filled").unwrap();
        store.get_or_create("filled", expiry, || Ok::<_, ()>(b"a\0\r\nb".to_vec())).unwrap();
        for key in ["set", "filled"] {
            assert_eq!(site.stored(key).unwrap(), format!("RDC1\n{fields}\na\0\r\nb"));
            match ttl {
                Some(ttl) => site.expect_ttl(key, ttl),
                None => assert_eq!(site.ttl_of(&site.name(key)), -1),
            }
        }
    }
}

#[test]
#[ignore = "needs a server"]
fn entries_written_as_dotnet_would_are_read_and_renewed() {
    let site = Site::new();
    let (store, end) = (site.store(), now_ms() + HOUR_MS);
    for (fields, ttl_after) in [
        ("0\n0".to_owned(), 600_000),
        ("000\n00".into(), 600_000),
        (format!("{end}\n0"), 600_000),
        ("0\n1800000".into(), HOUR_MS / 2),
        (format!("{end}\n1800000"), HOUR_MS / 2),
        (format!("{end}\n7200000"), HOUR_MS),
    ] {
        for payload in ["", "RDC1\n1\n2\n"] {
            site.plant("key", &[&format!("RDC1\n{fields}\n{payload}"), "PX", "600000"]);
            assert_eq!(read(&store, "key"), payload);
            site.expect_ttl("key", ttl_after);
        }
    }
}

#[test]
#[ignore = "needs a server"]
fn the_longest_lifetimes_are_accepted_by_the_server() {
    const LATEST: i64 = 253_402_300_799_999;
    let site = Site::new();
    let store = site.store();
    let window = Expiry::never().sliding(Duration::from_millis(LATEST as u64));
    for expiry in [Expiry::at(time_at(LATEST)), window] {
        store.set("key", b"value", expiry).unwrap();
        assert_eq!([read(&store, "key"), read(&store, "key")], ["value"; 2]);
    }
    site.plant("key", &[&format!("RDC1\n{0}\n{0}\nvalue", i64::MAX)]);
    assert_eq!([read(&store, "key"), read(&store, "key")], ["value"; 2]);
}

#[test]
#[ignore = "needs a server"]
fn an_entry_past_its_deadline_is_a_miss_and_is_deleted() {
    let site = Site::new();
    let store = site.store();
    site.plant("key", &["RDC1\n1\n3600000\nold"]);
    assert_eq!((read(&store, "key"), site.stored("key")), ("miss".into(), None));
    site.plant("key", &["RDC1\n1\n0\nold"]);
    assert_eq!([fill(&store, "key", || "new"), read(&store, "key")], ["new"; 2]);
}

#[test]
#[ignore = "needs a server"]
fn a_read_never_renews_or_deletes_what_replaced_its_entry() {
    let site = Site::new();
    let (store, sent) = site.recorded();
    for (envelope, seen) in [("RDC1\n0\n3600000\nold", "old"), ("RDC1\n1\n0\nold", "miss")] {
        site.plant("key", &[envelope]);
        let other = site.store();
        sent.before("EVAL", move || other.set("key", b"new", Expiry::never()).unwrap());
        assert_eq!(read(&store, "key"), seen);
        assert_eq!(site.stored("key").unwrap(), "RDC1\n0\n0\nnew");
        assert_eq!(site.ttl_of(&site.name("key")), -1);
    }
}

/// The errors of each call that reads the key `secret`. None may quote it or its value.
#[track_caller]
fn read_errors(store: &RespStore, kind: ErrorKind) -> [Error; 3] {
    let filled = store.get_or_create("secret", Expiry::never(), || Err("it was built"));
    let Err(LoadError::Cache(error)) = filled else { panic!("{filled:?}") };
    let errors = [store.get("secret").unwrap_err(), store.refresh("secret").unwrap_err(), error];
    for error in &errors {
        assert_eq!(error.kind(), kind, "{error}");
        assert!(!format!("{error} {error:?}").contains("secret"), "{error}");
    }
    errors
}

#[test]
#[ignore = "needs a server"]
fn a_damaged_entry_is_an_error_and_stays_until_it_is_written() {
    let site = Site::new();
    let store = site.store();
    let fields = ["0", "\n0\n", "-1\n0\n", "0\r\n0\n", "0\n 1\n", "9223372036854775808\n0\n"];
    let damaged = fields.map(|fields| format!("RDC1\n{fields}secret"));
    for bytes in damaged.iter().map(|it| &**it).chain(["", "secret", "rdc1\n0\n0\n"]) {
        site.plant("secret", &[bytes]);
        read_errors(&store, ErrorKind::Damaged);
        assert_eq!(site.stored("secret").unwrap(), bytes);
    }
    store.set("secret", b"mended", Expiry::never()).unwrap();
    assert_eq!(read(&store, "secret"), "mended");
}

#[test]
#[ignore = "needs a server"]
fn an_rdc2_entry_is_an_error_that_names_the_format_and_stays() {
    let (site, bytes) = (Site::new(), "RDC2\n0\n0\n0\n0\nsecret");
    site.plant("secret", &[bytes]);
    for error in read_errors(&site.store(), ErrorKind::UnsupportedFormat) {
        assert!(error.to_string().contains("RDC2"), "{error}");
    }
    assert_eq!(site.stored("secret").unwrap(), bytes);
}

#[test]
#[ignore = "needs a server"]
fn a_key_of_another_type_is_an_error_and_stays_until_it_is_removed() {
    let site = Site::new();
    let (store, name) = (site.store(), site.name("secret"));
    assert_eq!(site.call("RPUSH", &name, &["secret"]), Reply::Integer(1));
    for error in read_errors(&store, ErrorKind::Damaged) {
        assert!(error.to_string().contains("WRONGTYPE"), "{error}");
    }
    assert_eq!(site.call("LLEN", &name, &[]), Reply::Integer(1));
    store.remove("secret").unwrap();
    assert_eq!(read(&store, "secret"), "miss");
}
