//! The pool, the deadline, and what becomes of a connection that failed.

use std::cell::Cell;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::{Duration, Instant};

use hostcache::{Client, ErrorKind, Outcome, Store};

use super::mock::{Gate, Mock, OK, call, echo, plain_store};
use crate::support::millis;

pub const SHORT: Duration = millis(500);

#[test]
fn the_first_call_connects_and_clones_and_stores_share_the_connection() {
    let mock = Mock::start(echo);
    let client = mock.builder().timeout(Duration::MAX).build().unwrap();
    let store = plain_store(&client);
    // Connections are accepted in order, so an early one would be counted by now.
    mock.client().ping().unwrap();
    assert_eq!(mock.connections(), 1);

    assert_eq!(store.get("k").unwrap().unwrap(), b"k");
    drop(store);
    client.clone().ping().unwrap();
    assert_eq!(mock.connections(), 2);
}

#[test]
fn many_threads_get_their_own_replies_over_a_bounded_pool() {
    let gate = Gate::default();
    let held = gate.clone();
    let mock = Mock::start(move |request| {
        held.pass();
        echo(request)
    });
    let store = &plain_store(&mock.builder().max_connections(3).build().unwrap());
    thread::scope(|scope| {
        for caller in 0..12 {
            scope.spawn(move || {
                for key in (0..20).map(|round| format!("{caller}-{round}")) {
                    assert_eq!(store.get(&key).unwrap().unwrap(), key.as_bytes());
                }
            });
        }
        mock.await_count("GET", 3);
        gate.open();
    });
    assert_eq!(mock.connections(), 3);
}

#[test]
fn a_late_reply_never_answers_the_next_read() {
    for sent_in_time in [0, 9] {
        let gate = Gate::default();
        let late = gate.clone();
        let mock = Mock::start(move |request| {
            let mut answer = echo(request);
            if request.words[1].ends_with("k1") {
                request.send(answer.drain(..sent_in_time).as_str());
                late.pass();
            }
            answer
        });
        let store = plain_store(&mock.builder().timeout(SHORT).max_connections(1).build().unwrap());
        assert_eq!(store.get("k1").unwrap_err().kind(), ErrorKind::Timeout);
        assert_eq!(store.get("k2").unwrap().unwrap(), b"k2");
        gate.open();
        assert_eq!(store.get("k3").unwrap().unwrap(), b"k3");
        assert_eq!(mock.connections(), 2);
    }
}

#[test]
fn a_reply_too_many_never_answers_the_next_read() {
    let mock = Mock::start(|request| echo(request).repeat(2));
    let store = plain_store(&mock.client());
    for key in ["k1", "k2"] {
        assert_eq!(store.get(key).unwrap().unwrap(), key.as_bytes());
    }
}

#[test]
fn a_server_that_goes_silent_costs_a_time_out() {
    let mock = Mock::start(|request| if request.words[0] == "PING" { OK } else { "" }.into());
    let client = mock.builder().timeout(SHORT).build().unwrap();
    client.ping().unwrap();
    let error = plain_store(&client).get("k").unwrap_err();
    assert_eq!((error.kind(), error.outcome()), (ErrorKind::Timeout, Outcome::NotApplied));
    assert!(error.to_string().contains(&mock.address), "{error}");
    assert_eq!(mock.take_names(), ["PING", "GET"]);
}

#[test]
fn idle_connections_that_went_silent_together_cost_one_time_out() {
    thread_local!(static IS_FORGOTTEN: Cell<bool> = const { Cell::new(false) });
    let gate = Gate::default();
    let held = gate.clone();
    // The mock has a thread for each connection.
    let mock = Mock::start(move |request| {
        held.pass();
        if IS_FORGOTTEN.replace(request.words[0] == "LAST") { "" } else { OK }.into()
    });
    let client = mock.builder().timeout(SHORT * 4).build().unwrap();
    thread::scope(|scope| {
        (0..3).for_each(|_| drop(scope.spawn(|| call(&client, "LAST", "k").unwrap())));
        mock.await_count("LAST", 3);
        gate.open();
    });
    assert_eq!(client.ping().unwrap_err().kind(), ErrorKind::Timeout);
    client.ping().unwrap();
}

#[test]
fn a_server_that_never_reads_costs_a_time_out() {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let client = Client::builder(&listener.local_addr().unwrap().to_string())
        .timeout(SHORT)
        .build()
        .unwrap();
    let error = call(&client, "SET", &"x".repeat(32 << 20)).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Timeout);
}

#[test]
fn a_trickling_reply_does_not_extend_the_deadline() {
    let mock = Mock::start(|request| {
        request.send("+");
        for _ in 0..200 {
            thread::sleep(millis(20));
            request.send("x");
        }
        "\r\n".into()
    });
    let error = mock.builder().timeout(SHORT).build().unwrap().ping().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Timeout);
}

#[test]
fn the_pool_the_login_and_the_reply_share_one_deadline() {
    // Each of the three takes half of the time-out.
    let start = Arc::new(OnceLock::<Instant>::new());
    let started = start.clone();
    let mock = Mock::start(move |request| {
        let until = |time| thread::sleep(millis(time).saturating_sub(started.wait().elapsed()));
        match request.words[0].as_str() {
            "HOLD" => {
                until(500);
                return request.hang_up("");
            }
            "AUTH" if started.get().is_none() => {}
            "AUTH" => until(900),
            _ => until(1400),
        }
        OK.into()
    });
    let builder = Client::builder(&format!(":secret@{}", mock.address));
    let client = builder.timeout(millis(1000)).max_connections(1).build().unwrap();
    thread::scope(|scope| {
        scope.spawn(|| call(&client, "HOLD", "k").unwrap_err());
        mock.await_count("HOLD", 1);
        start.set(Instant::now()).unwrap();
        assert_eq!(client.ping().unwrap_err().kind(), ErrorKind::Timeout);
    });
}

#[test]
fn after_an_idle_close_the_next_read_reconnects_and_logs_in_again() {
    let mock = Mock::start(echo);
    let store = plain_store(&Client::connect(&format!(":secret@{}/3", mock.address)).unwrap());
    for _ in 0..3 {
        assert_eq!(store.get("k").unwrap().unwrap(), b"k");
        assert_eq!(mock.take_names(), ["AUTH", "SELECT", "GET"]);
        mock.close_connections();
    }
}

#[test]
fn a_read_that_crosses_an_idle_close_is_sent_again() {
    let has_closed = AtomicBool::new(false);
    let mock = Mock::start(move |request| {
        if request.words[0] == "GET" && !has_closed.swap(true, SeqCst) {
            request.hang_up("")
        } else {
            echo(request)
        }
    });
    let client = mock.client();
    client.ping().unwrap();
    assert_eq!(plain_store(&client).get("k").unwrap().unwrap(), b"k");
    assert_eq!(mock.take_names(), ["PING", "GET", "GET"]);
}

#[test]
fn a_malformed_or_oversized_reply_is_an_error_and_ends_its_connection() {
    for answer in [
        "HTTP/1.1 400 Bad Request\r\n".to_owned(),
        "+OK\n".to_owned(),
        ":twelve\r\n".to_owned(),
        "$-2\r\n".to_owned(),
        "$1\r\nabc\r\n".to_owned(),
        "$67108865\r\n".to_owned(),
        "$99999999999999999999\r\n".to_owned(),
        "*2000000000\r\n".to_owned(),
        "*1\r\n".repeat(100),
        "+".repeat(100_000),
    ] {
        let label = format!("{answer:.30}");
        let mock = Mock::start(move |request| {
            if request.words[1].ends_with("bad") { answer.clone() } else { echo(request) }
        });
        let store = plain_store(&mock.client());
        assert_eq!(store.get("bad").unwrap_err().kind(), ErrorKind::Protocol, "{label}");
        assert_eq!(store.get("good").unwrap().unwrap(), b"good", "{label}");
        assert_eq!(mock.connections(), 2, "{label}");
    }
}
