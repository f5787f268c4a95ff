//! Streams in front of real servers, used by their real clients.

mod postgres;

use std::{
    fs,
    process::{Command, Stdio},
};

use crate::harness::*;

/// Starts a server that listens on `address` over TCP, and waits until it does.
fn daemon(command: &mut Command, address: &str) -> Group {
    let group = Group::spawn(command.stdout(Stdio::null()));
    wait_until("the server to listen", || Conn::try_open(address).is_ok());
    group
}

#[track_caller]
fn output(setup: &Setup, script: &str) -> String {
    let outcome = setup.shell(script);
    assert_eq!(outcome.code, Some(0), "{outcome:?}");
    outcome.stdout
}

#[test]
fn redis_serves_pipelines_large_values_and_tls_that_ends_here() {
    let (authority, port) = (Authority::new("root"), free_port());
    let setup = Setup::new().var("REDIS", port).var("SECURE", free_port()).file("ca.pem", authority.pem());
    let setup = setup.identity("site", &authority.issue(&["localhost"])).file("value", noise(5 << 20));
    let mut redis = Command::new("redis-server");
    redis.args(["--bind", "127.0.0.1", "--save", "", "--port", &port.to_string()]).current_dir(setup.dir());
    let _redis = daemon(&mut redis, &format!("127.0.0.1:{port}"));
    let server = setup.start(
        "[[stream]]\nlisten = '$ADDR'\nproxy = $REDIS
        [[stream]]\nlisten = '127.0.0.1:$SECURE'\nproxy = $REDIS\ntls = { cert = 'site.crt', key = 'site.key' }",
    );
    output(&server, "redis-benchmark -p $PORT -n 20000 -c 20 -P 10 -q incr counter");
    assert_eq!(output(&server, "redis-cli -p $SECURE --tls --cacert ca.pem get counter"), "20000\n");
    output(&server, "redis-cli -p $PORT -x set big < value");
    output(&server, "redis-cli -p $SECURE --tls --cacert ca.pem --raw get big > copy; cmp <(cat value; echo) copy");
}

#[test]
fn a_mail_server_greets_first_and_takes_a_message() {
    let (setup, address) = (Setup::new(), free_address());
    let mut smtp = Command::new("/usr/bin/python3");
    smtp.args(["-m", "aiosmtpd", "--nosetuid", "--listen", &address, "--class", "aiosmtpd.handlers.Mailbox"]);
    let _smtp = daemon(smtp.arg(setup.path("mail")), &address);
    let server = setup
        .file("letter", "Subject: relayed\r\n\r\nHello\r\n")
        .start(&format!("[[stream]]\nlisten = '$ADDR'\nproxy = '{address}'"));
    assert!(server.connect().read_line().starts_with("220 "));
    output(&server, "curl -sS smtp://$ADDR --mail-from a@a.test --mail-rcpt b@b.test -T letter");
    let letter = fs::read_dir(server.path("mail/new")).unwrap().next().unwrap().unwrap().path();
    assert!(fs::read_to_string(letter).unwrap().contains("Subject: relayed"));
}

#[test]
fn dig_reaches_dnsmasq_over_udp_and_tcp_on_one_port() {
    let port = free_port();
    let mut dnsmasq = Command::new("/usr/sbin/dnsmasq");
    dnsmasq.args(["--no-daemon", "--conf-file=/dev/null", "--no-resolv", "--no-hosts", "--bind-interfaces"]);
    dnsmasq.args(["--listen-address=127.0.0.1", "--address=/db.test/192.0.2.7", &format!("--port={port}")]);
    let _dnsmasq = daemon(dnsmasq.stderr(Stdio::null()), &format!("127.0.0.1:{port}"));
    let server = Setup::new().var("DNS", port).var("DEAD", free_port()).start(
        "[[stream]]\nlisten = $PORT\nproxy = 'dns'\n[[stream]]\nlisten = $PORT\nproxy = 'dns'\nudp = true\nresponses = 1
        [upstream.dns]\nservers = [$DEAD, $DNS]\n[server]\nworkers = 2",
    );
    for flags in ["@127.0.0.1", "@127.0.0.53", "@127.0.0.1 +tcp"].repeat(3) {
        assert_eq!(output(&server, &format!("dig {flags} -p $PORT +short +tries=1 +time=20 db.test")), "192.0.2.7\n");
        assert_eq!(server.cli(&["reload"]).code, Some(0));
    }
    wait_until("a line for each query", || server.access_log().matches(" 200 ").count() == 9);
}

#[test]
fn curl_makes_a_post_quantum_handshake_through_a_passthrough() {
    let (authority, inner) = (Authority::new("root"), free_address());
    let site = |listen: &str, name: &str| {
        let tls = format!("tls = {{ cert = '{name}.crt', key = '{name}.key' }}");
        format!(
            "[[site]]\nhosts = '{name}.test'\nlisten_tls = '{listen}'\n{tls}\n[[site.route]]\nrespond.body = '{name}'\n"
        )
    };
    let _backend = Setup::new().identity("inner", &authority.issue(&["inner.test"])).start(&site(&inner, "inner"));
    let server =
        Setup::new().identity("outer", &authority.issue(&["outer.test"])).file("ca.pem", authority.pem()).start(
            &format!("{}[[stream]]\nlisten = '$ADDR'\nhosts = 'inner.test'\nproxy = '{inner}'", site("$ADDR", "outer")),
        );
    for name in ["inner", "outer"] {
        // `.ci/run` unpacks this curl, whose OpenSSL has ML-KEM. With no other group, no other handshake can succeed.
        let curl = "curl-pq -sS --curves X25519MLKEM768 --cacert ca.pem --noproxy '*' --connect-to ::$ADDR";
        assert_eq!(output(&server, &format!("{curl} https://{name}.test/")), name);
    }
    assert!(server.wait_access(r#""TCP inner.test""#).contains(" 200 "));
}
