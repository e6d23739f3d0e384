//! `FILLGET` and `FILLSET` themselves, through the makers' client and through ours.

use std::thread;
use std::time::Duration;

use hostcache::{ErrorKind, Fill, Reply};
use ruvio_client::FillOutcome;

use super::fake_ruvio::FakeRuvio;
use super::mock::{Mock, bulk, call};
use crate::support::{PATIENCE, millis, seconds};

#[test]
fn the_makers_client_understands_the_fake() {
    let fake = FakeRuvio::start();
    let connect = || ruvio_client::Client::connect("127.0.0.1", fake.wire.port()).unwrap();
    let (mut client, mut waiter, time) = (connect(), connect(), seconds(10));
    let FillOutcome::Fill(lapsed) = client.fill_get("k", time).unwrap() else { panic!("no token") };
    assert_eq!(client.fill_get("k", time).unwrap(), FillOutcome::Busy);
    assert_eq!(client.fill_get_wait("k", time, millis(5)).unwrap(), FillOutcome::Busy);
    fake.advance(time);
    assert!(!client.fill_set("k", "late", time, &lapsed, None).unwrap());

    let FillOutcome::Fill(token) = client.fill_get("k", time).unwrap() else { panic!("no token") };
    let waiting = thread::spawn(move || waiter.fill_get_wait("k", time, PATIENCE).unwrap());
    fake.await_waiters(1);
    assert!(client.fill_set("k", "v", time, &token, Some(time)).unwrap());
    assert!(!client.fill_set("k", "again", time, &token, None).unwrap());
    assert_eq!(waiting.join().unwrap(), FillOutcome::Hit("v".into()));

    fake.advance(time);
    for token in [Some("3".to_owned()), None] {
        assert_eq!(
            client.fill_get("k", time).unwrap(),
            FillOutcome::Stale { value: "v".into(), token }
        );
    }
}

#[test]
fn a_value_is_served_stale_while_one_caller_builds_it_anew() {
    let fake = FakeRuvio::start();
    let client = fake.wire.client();
    let ask = || client.fill_get("k", seconds(30), Duration::ZERO).unwrap();
    let Fill::Build(token) = ask() else { panic!("no token") };
    assert_eq!(ask(), Fill::Busy);
    assert!(client.fill_set("k", b"old", seconds(1), token, Some(seconds(5))).unwrap());
    assert_eq!(
        fake.wire.take_lines(),
        ["FILLGET k 30000", "FILLGET k 30000", "FILLSET k old 1000 1 SWR 5000"]
    );
    assert_eq!(call(&client, "PTTL", "k").unwrap(), Reply::Integer(6000));
    assert_eq!(ask(), Fill::Hit(b"old".into()));

    fake.advance(seconds(1));
    let Fill::Stale(_, Some(fresh)) = ask() else { panic!("no token") };
    assert_eq!(ask(), Fill::Stale(b"old".into(), None));
    assert!(!client.fill_set("k", b"spent", seconds(1), token, None).unwrap());
    assert!(client.fill_set("k", b"new", seconds(1), fresh, None).unwrap());
    assert_eq!(ask(), Fill::Hit(b"new".into()));
}

#[test]
fn durations_are_sent_within_the_servers_range_or_refused() {
    let fake = FakeRuvio::start();
    let (client, tiny) = (fake.wire.client(), Duration::from_micros(999));
    let Fill::Build(token) = client.fill_get("k", Duration::MAX, Duration::MAX).unwrap() else {
        panic!("no token")
    };
    for error in [
        client.fill_get("k", tiny, seconds(1)).unwrap_err(),
        client.fill_set("k", b"v", tiny, token, None).unwrap_err(),
        client.fill_set("k", b"v", seconds(1), token, Some(tiny)).unwrap_err(),
    ] {
        assert_eq!(error.kind(), ErrorKind::InvalidInput);
    }
    assert_eq!(fake.wire.take_lines(), [format!("FILLGET k {0} WAIT {0}", i64::MAX)]);
}

#[test]
fn a_reply_of_another_shape_is_an_error() {
    for items in [&[][..], &["HIT"], &["FILL", "x"], &["BUSY", "1"], &["STALE", "v"], &["NEW", "v"]]
    {
        let body: String = items.iter().map(|item| bulk(item)).collect();
        let mock = Mock::always(&format!("*{}\r\n{body}", items.len()));
        let error = mock.client().fill_get("k", seconds(1), seconds(1)).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Protocol, "{items:?}");
    }
}
