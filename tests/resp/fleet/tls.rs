//! TLS, with certificates that each test makes.

use std::net::TcpListener;

use hostcache::{ClientBuilder, Error, ErrorKind};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

use super::*;
use crate::support::{Child, Sandbox, eventually};

struct Authority(CertifiedIssuer<'static, KeyPair>);

impl Authority {
    fn new() -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(DnType::CommonName, "test authority");
        Self(CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap())
    }

    fn pem(&self) -> String {
        self.0.pem()
    }

    /// A certificate and its key.
    fn issue(&self, name: &str) -> (String, String) {
        let (params, key) =
            (CertificateParams::new([name.to_owned()]).unwrap(), KeyPair::generate().unwrap());
        (params.signed_by(&key, &self.0).unwrap().pem(), key.serialize_pem())
    }
}

struct TlsServer {
    server: Server,
    authority: Authority,
    files: Sandbox,
    url: String,
}

impl TlsServer {
    /// Its certificate is for `name`. `client_certificates` is `yes` or `no`.
    fn start(name: &str, client_certificates: &str) -> Self {
        let (authority, files) = (Authority::new(), Sandbox::new());
        let (certificate, key) = authority.issue(name);
        let mut config = format!("tls-auth-clients {client_certificates}\n");
        for (file, pem) in [("cert", certificate), ("key", key), ("ca-cert", authority.pem())] {
            std::fs::write(files.path(file), pem).unwrap();
            config += &format!("tls-{file}-file {:?}\n", files.path(file));
        }
        let server = Server::start_with_config(&config, &[]);
        let free_port = || TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let is_bound = |port: &String| {
            !matches!(server.call(&["CONFIG", "SET", "tls-port", port]), Reply::Error(_))
        };
        let port = (0..10).map(|_| free_port().to_string()).find(is_bound).expect("a TLS port");
        Self { server, authority, files, url: format!("rediss://127.0.0.1:{port}") }
    }

    fn trusting(&self, authority: &Authority) -> ClientBuilder {
        Client::builder(&self.url).timeout(PATIENCE).tls_ca(authority.pem())
    }

    fn builder(&self) -> ClientBuilder {
        self.trusting(&self.authority)
    }
}

fn ping(builder: ClientBuilder) -> Result<(), Error> {
    builder.build().unwrap().ping()
}

#[track_caller]
fn assert_refused(builder: ClientBuilder, reason: &str) {
    let error = ping(builder).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::PermissionDenied, "{error}");
    assert!(error.to_string().to_lowercase().contains(reason), "{error}");
}

#[test]
#[ignore = "needs a server"]
fn large_values_and_messages_travel_over_tls() {
    let tls = TlsServer::start("127.0.0.1", "no");
    let [writer, reader] = [(); 2].map(|()| open(&tls.builder().build().unwrap()));
    for letter in ["a", "b"] {
        let value = letter.repeat(1 << 20);
        set(&writer, "key", &value);
        eventually("the value arrives", || read(&reader, "key") == value);
    }
    assert_eq!(reader.stats().store_errors, 0);
}

#[test]
#[ignore = "needs a server"]
fn a_quiet_subscription_lasts_through_heartbeats_and_a_closed_one_reconnects() {
    use hostcache::{Action, Backplane, RespBackplane};
    let tls = TlsServer::start("127.0.0.1", "no");
    let handle = || {
        let builder = RespBackplane::builder(&tls.builder().build().unwrap(), CHANNEL);
        builder.heartbeat(crate::support::millis(500)).build().unwrap()
    };
    let (publisher, subscription) = (handle(), handle().subscribe().unwrap());
    eventually("three heartbeats were sent", || {
        let counts = text(&tls.server.call(&["INFO", "commandstats"]));
        let pings = counts.split("cmdstat_ping:calls=").nth(1).and_then(|it| it.split(',').next());
        pings.is_some_and(|pings| pings.parse::<u32>().unwrap() >= 3)
    });
    publisher.publish(Action::Set, "first").unwrap();
    assert_eq!(next(&subscription), "first");
    administer(&tls.server, &["CLIENT", "KILL", "TYPE", "normal"]);
    administer(&tls.server, &["CLIENT", "KILL", "TYPE", "pubsub"]);
    assert_eq!(next(&subscription), "gap");
    eventually("it is heard again", || {
        publisher.publish(Action::Set, "second").unwrap();
        subscription.receiver().try_iter().any(|it| it != Notification::Gap)
    });
}

#[test]
#[ignore = "needs a server"]
fn another_authoritys_certificate_is_refused() {
    let tls = TlsServer::start("127.0.0.1", "no");
    let stranger = Authority::new();
    assert_refused(tls.trusting(&stranger), "certificate");
    let client = tls.trusting(&stranger).build().unwrap();
    assert!(Cache::<String>::builder(NAME).server(&client).build().is_err());
}

#[test]
#[ignore = "needs a server"]
fn the_certificate_must_name_the_host() {
    let tls = TlsServer::start("cache.test", "no");
    assert_refused(tls.builder(), "not valid for name");
    assert_refused(tls.builder().tls_server_name("other.test"), "not valid for name");
    ping(tls.builder().tls_server_name("cache.test")).unwrap();
}

#[test]
#[ignore = "needs a server"]
fn a_server_can_demand_a_client_certificate() {
    let tls = TlsServer::start("127.0.0.1", "yes");
    let (certificate, key) = tls.authority.issue("client.test");
    ping(tls.builder().tls_identity(certificate, key)).unwrap();
    // The server refuses after our side of the handshake, so its alert races with our command.
    for _ in 0..50 {
        assert_refused(tls.builder(), "certificate");
    }
    let (certificate, key) = Authority::new().issue("client.test");
    assert_refused(tls.builder().tls_identity(certificate, key), "alert");
}

#[test]
#[ignore = "needs a server"]
fn the_systems_authorities_are_the_default() {
    let tls = TlsServer::start("127.0.0.1", "no");
    std::fs::write(tls.files.path("stranger"), Authority::new().pem()).unwrap();
    for (file, expected) in [("ca-cert", "Ok(())"), ("stranger", "Err(PermissionDenied)")] {
        let child = Child::spawn_with(
            &[&tls.url],
            |it| _ = it.env("SSL_CERT_FILE", tls.files.path(file)).env_remove("SSL_CERT_DIR"),
            |parent| {
                let answer = ping(Client::builder(parent.argument(0)).timeout(PATIENCE));
                parent.say(format_args!("{:?}", answer.map_err(|error| error.kind())));
            },
        );
        child.expect(expected);
        child.finish();
    }
}

#[test]
fn unusable_settings_are_refused_before_connecting() {
    let authority = Authority::new();
    let secure = || Client::builder("rediss://127.0.0.1").tls_ca(authority.pem());
    let ((certificate, _), (_, other_key)) = (authority.issue("a.test"), authority.issue("b.test"));
    for (builder, setting) in [
        (secure().tls_ca("ca.pem"), "tls_ca"),
        (secure().tls_identity(&*certificate, "key.pem"), "tls_identity"),
        (secure().tls_identity(&*certificate, other_key), "tls_identity"),
        (secure().tls_server_name("not a name"), "tls_server_name"),
        (Client::builder("redis://127.0.0.1").tls_ca(authority.pem()), "rediss://"),
    ] {
        let error = builder.build().unwrap_err();
        assert!(error.to_string().contains(setting), "{error}");
    }
}
