//! `[[stream]]`, and the keys of an upstream that streams need.

use std::time::Duration;

use turnpike_conf::{ListenerKind, ProxyProtocol};

use crate::{load, refuses};

const HTTPS: &str = "[[site]]\nhosts = '*.a.test'\nlisten_tls = 443\ntls = { cert = 'c', key = 'k' }\n";

fn stream(lines: &str) -> String {
    format!("[[stream]]\n{lines}\n")
}

#[test]
fn tcp_and_udp_share_a_port_and_need_no_site() {
    let config = load(&(stream("listen = 53\nproxy = 5353") + &stream("listen = 53\nproxy = 5353\nudp = true")));
    let listeners: Vec<_> = config.listeners.iter().map(|it| (it.name(), it.kind, it.tls)).collect();
    assert_eq!(
        listeners,
        [(":53".into(), ListenerKind::Stream, false), (":53/udp".into(), ListenerKind::Datagram, false)]
    );
    assert_eq!(config.streams().map(|(site, _)| &site.name).collect::<Vec<_>>(), [":53", ":53/udp"]);
    assert!(config.lints().is_empty());
}

#[test]
fn server_names_select_among_the_sites_and_streams_of_a_port() {
    let streams = stream("listen = 443\nproxy = 1") + &stream("listen = 443\nhosts = 'Mail.a.test'\nproxy = 2");
    let config = load(&(streams.clone() + HTTPS));
    let [listener] = &config.listeners[..] else { panic!() };
    assert!(listener.kind == ListenerKind::Http && listener.has_streams);
    assert_eq!(["www.a.test", "other", "mail.a.test"].map(|host| listener.hosts.find(host)), [0, 1, 2].map(Some));
    assert!(load(&streams).listeners[0].tls);
}

#[test]
fn a_stream_may_stall_for_as_long_as_it_may_be_silent() {
    let timeouts = |lines: &str| {
        let config =
            load(&format!("defaults.timeouts.tunnel = '2h'\n{}", stream(&format!("listen = 1\nproxy = 2\n{lines}"))));
        let timeouts = config.sites[0].settings.timeouts;
        [timeouts.tunnel, timeouts.send, timeouts.upstream].map(|timeout: Duration| timeout.as_secs())
    };
    assert_eq!(timeouts(""), [7200; 3]);
    assert_eq!(timeouts("timeouts = { tunnel = '9s', send = '1s' }"), [9, 1, 9]);
    assert_eq!(timeouts("udp = true")[0], 60);
    assert_eq!(timeouts("udp = true\ntimeouts.tunnel = '5m'")[0], 300);
}

#[test]
fn an_upstream_sends_the_proxy_header_and_is_checked_by_connecting() {
    let upstream = "upstream.db = { servers = ':1', proxy_protocol = 2, health = { connect = true } }\n";
    let upstream = load(&(upstream.to_owned() + &stream("listen = 2\nproxy = 'db'"))).upstreams.remove(0);
    assert_eq!((upstream.proxy_protocol, upstream.health.unwrap().path), (Some(ProxyProtocol::V2), None));
}

#[test]
fn what_a_stream_cannot_do_is_refused() {
    refuses(
        stream,
        &[
            ("proxy = 1", "needs `listen`"),
            ("listen = 1\nproxy = 1", "relay to itself"),
            ("listen = '0.0.0.0:1'\nproxy = 1", "relay to itself"),
            ("listen = 1\nproxy = 'localhost:1'", "relay to itself"),
            ("listen = 1", "needs `proxy`"),
            ("listen = '53/udp'\nproxy = 2", "`udp = true`"),
            ("listen = 1\nproxy = 'tcp://127.0.0.1:2'", "with no scheme"),
            ("listen = 1\nproxy = 2\nproxy_timeout = '5m'", "use `timeouts.tunnel`"),
            ("listen = 1\nproxy = 2\nproxy_protocol = 2", "in an [upstream.NAME]"),
            ("listen = 1\nproxy = 2\ncompress = true", "is for HTTP"),
            ("listen = 1\nproxy = 2\nmax_flows = 5", "only with `udp = true`"),
            ("listen = 1\nproxy = 2\nalpn = 'x'", "only with `tls`"),
            ("listen = 1\nproxy = 2\nudp = true\nhosts = 'a'", "only with TCP"),
            ("listen = 'unix:/s'\nproxy = 2\nudp = true", "unix socket"),
            ("listen = 1\nproxy = 'unix:/s'\nudp = true", "cannot carry UDP"),
            ("listen = { address = 1, proxy_protocol = true }\nproxy = 2\nudp = true", "PROXY protocol"),
            ("listen = 1\nhosts = 'a'\nproxy = 'https://b'", "passes the client's own TLS"),
            ("listen = 1\nproxy = 2\n[[stream]]\nlisten = 1\nproxy = 3", "only one can be its default"),
            ("listen = 1\nproxy = 2\nudp = true\n[[stream]]\nlisten = 1\nproxy = 3\nudp = true", "two UDP streams"),
            ("listen = 80\nhosts = 'a'\nproxy = 2\n[[site]]", "both plain HTTP and a stream"),
            (&format!("listen = 443\nhosts = '*.a.test'\nproxy = 2\n{HTTPS}"), "have the host `*.a.test`"),
        ],
    );
    refuses(
        |lines| format!("[upstream.u]\nservers = ':1'\n{lines}\n{}", stream("listen = 2\nproxy = 'u'\nudp = true")),
        &[
            ("balance = 'sticky'", "by a cookie"),
            ("balance = 'hash'\nhash = '{path}'", "part of an HTTP request"),
            ("proxy_protocol = 1", "use `proxy_protocol = 2`"),
            ("proxy_protocol = true", "must be 1 or 2"),
            ("health = {}", "`connect = true`"),
            ("health = { connect = true, path = '/' }", "only with an HTTP check"),
        ],
    );
}

#[test]
fn http3_and_a_udp_stream_share_no_address() {
    let config = |listen: &str| {
        format!("server.http3 = true\n{HTTPS}{}", stream(&format!("listen = {listen}\nudp = true\nproxy = 1")))
    };
    refuses(config, &["443", "'127.0.0.1:443'", "'[::]:443'"].map(|listen| (listen, "both HTTP/3 and a stream")));
    load(&config("444"));
}

#[test]
fn a_stream_whose_certificate_no_authority_could_validate_gets_a_warning() {
    let warnings = |port: u16, host: &str, more: &str| {
        let stream = stream(&format!("listen = {port}\nproxy = 1\nhosts = '{host}'\ntls = 'auto'"));
        load(&format!("server.state_dir = '/state'\n{stream}{more}")).lints().len()
    };
    assert_eq!(warnings(993, "example.com", ""), 1);
    assert_eq!(warnings(993, "example.com", "[[site]]\n[[site.route]]\nrespond = 404"), 0);
    assert_eq!(warnings(443, "example.com", "") + warnings(993, "mail.internal", ""), 0);
}
