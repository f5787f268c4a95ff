//! Sites, their hosts and their listeners.

use crate::{load, refuses, warns};

const TLS: &str = "tls = { cert = 'a.crt', key = 'a.key' }";

/// Builds a config with one site for each `|`-separated part.
fn sites(parts: &str) -> String {
    parts.split('|').map(|part| format!("[[site]]\n{}\n", part.replace("TLS", TLS).replace(';', "\n"))).collect()
}

fn listeners(parts: &str) -> Vec<(String, bool)> {
    load(&sites(parts)).listeners.iter().map(|listener| (listener.address.to_string(), listener.tls)).collect()
}

#[test]
fn a_site_listens_on_the_usual_ports_unless_told_otherwise() {
    assert_eq!(listeners(""), [(":80".into(), false)]);
    assert_eq!(listeners("TLS"), [(":80".into(), false), (":443".into(), true)]);
    assert_eq!(listeners("TLS; listen_tls = 8443"), [(":8443".into(), true)]);
}

#[test]
fn every_spelling_of_an_address_means_one_listener() {
    let found = listeners("listen = [81, '81', ':81', '*:81', '127.0.0.1:81', 'LocalHost:81', '[0::1]:81', 'UNIX:/s']");
    let addresses: Vec<_> = found.iter().map(|(address, _)| address).collect();
    assert_eq!(addresses, [":81", "127.0.0.1:81", "[::1]:81", "unix:/s"]);
    assert!(load(&sites("listen = { address = 81, proxy_protocol = true }")).listeners[0].proxy_protocol);
}

#[test]
fn plain_listeners_redirect_only_to_a_tls_listener() {
    let port = |parts| load(&sites(parts)).sites[0].https_redirect;
    assert_eq!(port("TLS"), Some(443));
    assert_eq!(port("TLS; listen = 81; listen_tls = [8443, 9443]"), Some(8443));
    assert_eq!((port("TLS; https_redirect = false"), port("https_redirect = true")), (None, None));
    warns(sites, &[("TLS; listen = 443", "has no TLS listener")]);
}

#[test]
fn a_host_finds_its_exact_name_then_the_longest_wildcard_then_the_default() {
    let config = load(&sites("hosts = '*.a.test' | hosts = '*.B.a.test.' | hosts = ['X.b.a.test:80', '::1'] | "));
    let found =
        ["y.a.test", "z.y.b.a.test", "x.b.a.test", "[::1]", "a.test"].map(|host| config.listeners[0].hosts.find(host));
    assert_eq!(found, [0, 1, 2, 2, 3].map(Some));
}

#[test]
fn sites_that_share_a_host_on_different_listeners_get_different_names() {
    let config = load(&sites("hosts = 'a' | hosts = 'a'; listen = 81 | listen = 82"));
    assert_eq!(config.sites.iter().map(|site| &site.name).collect::<Vec<_>>(), ["a", "a@:81", ":82"]);
}

#[test]
fn clashes_between_sites_name_both_places() {
    refuses(
        sites,
        &[
            ("hosts = 'a'; TLS | hosts = ['b', 'A.']; TLS", "two sites on :80 have the host `a`"),
            ("hosts = '*.a' | hosts = '*.a'", "main.toml:1"),
            (" | ", "only one can be its default"),
            ("listen = 81 | TLS; listen_tls = 81", ":81 cannot be both plain and TLS"),
            ("listen = [81, { address = 81, proxy_protocol = true }]", "with and without `proxy_protocol`"),
            ("listen = 80 | listen = '0.0.0.0:80'", "0.0.0.0:80 overlaps :80"),
            ("listen = '[::]:80' | hosts = 'a'", ":80 overlaps [::]:80"),
        ],
    );
}

#[test]
fn faulty_hosts_and_addresses_are_refused() {
    refuses(
        sites,
        &[
            ("listen_tls = 443", "`listen_tls` needs `tls`"),
            ("tls.cert = 'a'", "needs `key`"),
            ("listen = []", "listens nowhere"),
            ("listen = 65536", "not an address to listen on"),
            ("listen = '::1:80'", "not an address to listen on"),
            ("listen = '443 ssl'", "`listen_tls`"),
            ("listen.proxy_protocol = true", "needs `address`"),
            ("hosts = []", "empty list"),
            ("hosts = '_'", "a site without `hosts`"),
            ("hosts = 'https://a.test'", "no scheme"),
            ("hosts = 'a.test b.test'", "write a list"),
            ("hosts = 'bücher.test'", "xn--"),
            ("hosts = '*.www.*'", "not a host name"),
        ],
    );
}
