//! URLs as people write them. Only the tests' own servers are connected to.

use hostcache::{Client, ErrorKind, Executor};

use super::mock::{Mock, echo};
use crate::support::{PATIENCE, seconds};

#[test]
fn a_url_names_its_host_port_and_database() {
    for (url, place) in [
        ("redis://cache.example", "cache.example:6379/0"),
        ("valkey://cache.example:7000", "cache.example:7000/0"),
        ("ruvio://cache.example:7000/3", "cache.example:7000/3"),
        ("cache.example", "cache.example:6379/0"),
        ("cache.example:7000/2", "cache.example:7000/2"),
        ("my_redis_1:7000", "my_redis_1:7000/0"),
        (" \tredis://cache.example:7000/1\r\n", "cache.example:7000/1"),
        ("REDIS://Cache.EXAMPLE", "cache.example:6379/0"),
        ("redis://cache.example/", "cache.example:6379/0"),
        ("redis://cache.example:/4/", "cache.example:6379/4"),
        ("redis://cache.example?db=5", "cache.example:6379/5"),
        ("redis://cache.example/?", "cache.example:6379/0"),
        ("redis://192.0.2.1:65535", "192.0.2.1:65535/0"),
        ("redis://[2001:DB8::1]", "[2001:db8::1]:6379/0"),
        ("[2001:db8::1]:7000", "[2001:db8::1]:7000/0"),
        ("redis://me:p@ss@[2001:db8::1]:7000/9", "[2001:db8::1]:7000/9"),
        ("redis://127.0.0.1", "localhost:6379/0"),
        ("redis://[::1]", "localhost:6379/0"),
        ("LocalHost", "localhost:6379/0"),
    ] {
        let client = Client::connect(url).unwrap_or_else(|error| panic!("{url:?}: {error}"));
        assert_eq!(client.describe(), format!("the server {place}"), "{url:?}");
    }
}

fn assert_greeting(mock: &Mock, url: &str, greeting: &[&str]) {
    let client = Client::builder(url).timeout(PATIENCE).build();
    client.and_then(|client| client.ping()).unwrap_or_else(|error| panic!("{url}: {error}"));
    let received: Vec<_> = mock.take().iter().map(|words| words.join("|")).collect();
    assert_eq!(received, [greeting, &["PING"]].concat(), "{url}");
}

#[test]
fn the_login_and_database_reach_the_server() {
    let mock = Mock::start(echo);
    for (url, greeting) in [
        ("HOST", &[][..]),
        ("redis://HOST/0", &[]),
        ("redis://:@HOST", &[]),
        ("redis://HOST/7", &["SELECT|7"]),
        ("redis://:Secret@HOST", &["AUTH|Secret"]),
        ("redis://Secret@HOST", &["AUTH|Secret"]),
        ("Me:Secret@HOST", &["AUTH|Me|Secret"]),
        ("valkey://me:secret@HOST/2/", &["AUTH|me|secret", "SELECT|2"]),
        ("redis://me:@HOST", &["AUTH|me|"]),
        ("redis://m%3Ae:p%40%2f%3F%23%25%20%C3%A9@HOST", &["AUTH|m:e|p@/?#% é"]),
        ("redis://me:p@ss@@HOST", &["AUTH|me|p@ss@"]),
        ("redis://:a:b,c=d+e&f[é] 100%@HOST", &["AUTH|a:b,c=d+e&f[é] 100%"]),
        ("redis://:a%0D%0AQUIT@HOST", &["AUTH|a\r\nQUIT"]),
        ("redis://HOST?password=a%26b+c==&db=3", &["AUTH|a&b+c==", "SELECT|3"]),
        ("redis://HOST/1?username=me&pass=secret", &["AUTH|me|secret", "SELECT|1"]),
    ] {
        assert_greeting(&mock, &url.replace("HOST", &mock.address), greeting);
    }
}

#[cfg(unix)]
#[test]
fn every_form_of_unix_url_reaches_the_socket() {
    let folder = tempfile::tempdir().unwrap();
    let mock = Mock::at_path(&folder.path().join("a @b.sock"), echo);
    for (url, greeting) in [
        ("DIR/a @b.sock", &[][..]),
        ("unix:DIR/a @b.sock", &[]),
        (" UNIX://DIR/a%20%40b.sock\n", &[]),
        ("redis+unix://DIR/a @b.sock?db=2", &["SELECT|2"]),
        ("valkey+unix://me:p@ss@DIR/a @b.sock", &["AUTH|me|p@ss"]),
        ("unix://:a%2Fb@DIR/a @b.sock", &["AUTH|a/b"]),
        ("DIR/a @b.sock?user=me&password=p@ss&db=1", &["AUTH|me|p@ss", "SELECT|1"]),
    ] {
        assert_greeting(&mock, &url.replace("DIR", folder.path().to_str().unwrap()), greeting);
    }
}

#[test]
fn a_wrong_url_is_refused_with_its_cause_and_without_its_password() {
    for (url, cause) in [
        ("", "empty"),
        (" \n", "empty"),
        ("redis://", "no host"),
        ("redis://:hunter2@", "no host"),
        ("redis://:hunter2@:7000", "no host"),
        ("http://:hunter2@host", "scheme \"http\""),
        ("\"redis://:hunter2@host\"", "stray characters"),
        ("URL=redis://:hunter2@host", "stray characters"),
        ("redis://host:0", "port"),
        ("redis://host:65536", "port"),
        ("redis://host:-1", "port"),
        ("redis://me:hunter2", "port"),
        ("redis://[::1]:x", "port"),
        ("redis://::1", "brackets"),
        ("redis://[::1", "host"),
        ("redis://two words", "host"),
        ("host:7000,password=hunter2", "host"),
        ("redis://:hunter2@host/one", "database"),
        ("redis://host/-1", "database"),
        ("redis://host?db=4294967296", "database"),
        ("redis://host?passwrd=hunter2", "unknown parameter"),
        ("redis://host?hunter2", "unknown parameter"),
        ("redis://:hunter2/x@host", "%2F"),
        ("redis://:hunter2#x@host", "%23"),
        ("redis://host?password=hunter2@x", "%40"),
        ("unix://:hunter2/x@/none/a.sock", "%2F"),
        ("unix://me:hunter2/x@/none/a.sock", "%2F"),
        ("unix://", "no socket path"),
        ("unix:///none/%ff", "UTF-8"),
    ] {
        let error = Client::connect(url).expect_err(url);
        assert_eq!(error.kind(), ErrorKind::Config, "{url}");
        assert!(error.to_string().contains(cause), "{url}: {error}");
        assert!(!format!("{error:?}").contains("hunter2"), "{url}: {error}");
    }
}

#[test]
fn settings_that_cannot_work_are_refused() {
    let builder = || Client::builder("cache.example");
    for (builder, setting) in [
        (builder().timeout(seconds(0)), "timeout"),
        (builder().max_connections(0), "max_connections"),
    ] {
        let error = builder.build().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Config);
        assert!(error.to_string().contains(setting), "{error}");
    }
}
