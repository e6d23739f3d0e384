//! Passwords, keys and values stay out of `Debug`, errors and logs.

use hostcache::{Client, Command, ErrorKind, Expiry, Outcome, Store};

use super::mock::{Mock, plain_store};
use crate::support::{PATIENCE, logged};

fn logging_in(mock: &Mock, password: &str) -> Client {
    Client::builder(&format!("redis://:{password}@{}", mock.address))
        .timeout(PATIENCE)
        .build()
        .unwrap()
}

#[test]
fn debug_forms_hold_no_password() {
    for url in [
        "redis://me:hunter2@cache.example/1",
        "cache.example?password=hunter2",
        "unix://:hunter2@/none/a.sock",
    ] {
        let (builder, client) = (Client::builder(url), Client::connect(url).unwrap());
        let shown = format!(
            "{builder:?} {client:#?} {:?} {:?}",
            plain_store(&client),
            Command::new("AUTH").arg("hunter2")
        );
        assert!(!shown.contains("hunter2"), "{shown}");
    }
}

#[test]
fn a_password_that_the_server_echoes_is_left_out() {
    logged();
    for (password, answer) in [
        ("zq9-long", "-ERR unknown command 'AUTH', with args beginning with: 'zq9-long'"),
        ("zq9-long", "-WRONGPASS zq9-long is wrong"),
        ("zq9", "-ERR bad password zq9"),
        ("zq9-cut-short", "-ERR bad password zq9-cu..."),
        ("zq9%0Ax", "-ERR bad password zq9 x"),
        ("zq9%FF", "-ERR bad password=zq9?"),
        ("zq9", "-zq9"),
        ("zq9", "+zq9"),
        ("zq9", "zq9"),
    ] {
        let mock = Mock::always(&format!("{answer}\r\n"));
        let error = plain_store(&logging_in(&mock, password)).remove("k").unwrap_err();
        assert!(!format!("{error} {error:?} {:?}", logged()).contains("zq9"), "{error}");
        assert_eq!(error.outcome(), Outcome::NotApplied, "{answer}");
        assert_eq!(mock.take_names(), ["AUTH"]);
    }
}

#[test]
fn a_refused_login_still_says_why() {
    for (answer, kind, cause) in [
        (
            "WRONGPASS invalid username-password pair",
            ErrorKind::PermissionDenied,
            "user and password",
        ),
        ("ERR invalid password", ErrorKind::PermissionDenied, "invalid password"),
        (
            "ERR AUTH <password> called without any password configured for the default user.",
            ErrorKind::Server,
            "without any password",
        ),
        ("ERR max number of clients reached", ErrorKind::Unavailable, "number of clients"),
    ] {
        let mock = Mock::always(&format!("-{answer}\r\n"));
        let error = logging_in(&mock, "hunter2").ping().unwrap_err();
        assert_eq!(error.kind(), kind, "{error}");
        assert!(error.to_string().contains(cause), "{error}");
    }
}

#[test]
fn keys_and_values_that_the_server_echoes_are_left_out() {
    for answer in [
        "ERR no: 'default:ruvio:cache:v1:zq9' 'RDC1 0 0 zq9'",
        "ERR no `zq9`",
        "ERR no default:ruvio:cache:v1:zq9",
    ] {
        let mock = Mock::always(&format!("-{answer}\r\n"));
        let error = plain_store(&mock.client()).set("zq9", b"zq9", Expiry::never()).unwrap_err();
        let shown = format!("{error:?}");
        assert!(shown.contains("SET: ERR no") && !shown.contains("zq9"), "{shown}");
    }
}
