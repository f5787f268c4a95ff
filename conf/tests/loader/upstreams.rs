//! Named upstreams, and addresses that stand in routes.

use turnpike_conf::{Action, Balance, CgiProtocol, Protocol};

use crate::{load, refuses, route, warns, with_site};

/// A config with an upstream `app`, and a route.
fn app(upstream: &str, lines: &str) -> String {
    format!("[upstream.app]\n{upstream}\n{}", route(lines))
}

#[test]
fn an_address_in_a_route_makes_an_upstream() {
    for (text, name) in [
        ("127.0.0.1:3000", "127.0.0.1:3000"),
        ("HTTP://App.Internal", "app.internal:80"),
        ("https://[::1]/", "https://[::1]:443"),
        ("h2c://my_app:50051", "h2c://my_app:50051"),
        ("h2c://unix:/run/a.sock", "h2c://unix:/run/a.sock"),
        ("unix:///run/a.sock", "unix:/run/a.sock"),
    ] {
        let upstream = &load(&route(&format!("proxy = '{text}'"))).upstreams[0];
        let scheme = match upstream.protocol {
            Protocol::Https(_) => "https://",
            Protocol::H2c => "h2c://",
            _ => "",
        };
        assert_eq!([&upstream.name, &format!("{scheme}{}", upstream.servers[0].address)], [name, name]);
    }
}

#[test]
fn routes_to_one_address_share_an_upstream() {
    let config = load(&route("path = '/a'\nproxy = 3000\n[[site.route]]\nproxy = 'http://127.0.0.1:3000'"));
    assert_eq!(config.upstreams.len(), 1);
}

#[test]
fn a_url_may_name_an_upstream() {
    let config = load(&app("servers = 'unix:/a'", "proxy = 'http://app'\nforward_auth.url = 'http://app/verify'"));
    let route = &config.sites[0].routes[0];
    assert!(config.upstreams.len() == 1 && matches!(route.action, Action::Proxy(0)));
    assert_eq!(route.settings.forward_auth.as_ref().unwrap().upstream, 0);
}

#[test]
fn an_upstream_that_php_names_speaks_fastcgi() {
    let config = load(&app("servers = [':9000', ':9001']", "root = 'public'\nphp = 'app'"));
    assert!(matches!(config.upstreams[0].protocol, Protocol::Cgi(CgiProtocol::FastCgi)));
}

#[test]
fn an_upstream_has_its_defaults_and_takes_every_key() {
    let plain = load(&app("servers = ':1'\nhealth.path = '/up'", "proxy = 'app'")).upstreams.remove(0);
    let health = plain.health.unwrap();
    assert_eq!((plain.tries, plain.max_fails, plain.keepalive.max, health.fails, health.passes), (3, 3, 256, 2, 2));
    let times =
        [plain.fail_timeout, plain.slow_start, plain.keepalive.idle, plain.resolve_every, health.every, health.timeout];
    assert_eq!(times.map(|time| time.as_secs()), [10, 0, 4, 10, 2, 1]);

    let lines = "servers = [{ address = 'https://a', weight = 5 }, { address = 'https://b', backup = true }]\n\
                 balance = 'Least_Busy'\nkeepalive = false\ntls = { name = 'C', cert = 'c', key = 'k', verify = false }";
    let full = load(&app(lines, "proxy = 'app'")).upstreams.remove(0);
    assert_eq!(full.servers.iter().map(|each| (each.weight, each.backup)).collect::<Vec<_>>(), [(5, false), (1, true)]);
    assert!(matches!(full.balance, Balance::LeastBusy) && full.keepalive.max == 0);
    let Protocol::Https(tls) = full.protocol else { panic!() };
    assert!(tls.name.as_deref() == Some("c") && tls.identity.is_some() && !tls.verify);
}

#[test]
fn faulty_upstreams_are_refused() {
    refuses(
        |lines| app(lines, "proxy = 'app'"),
        &[
            ("", "needs `servers`"),
            ("servers = []", "empty list"),
            ("servers = 'backend'", "it has no port"),
            ("servers = ['https://a', 'b:443']", "cannot mix https:// and http://"),
            ("servers = { address = ':1', backup = true }", "every server"),
            ("servers = { address = ':1', weight = 0 }", "from 1 to 1000"),
            ("servers = 'http://a'\ntls.verify = false", "servers that start with https://"),
            ("servers = 'https://a'\ntls.cert = 'c'", "works only with `key`"),
            ("servers = 'https://unix:/a'", "needs a name to verify"),
            ("servers = ':1'\nretry_on = [200]", "a status from 400 to 599"),
            ("servers = ':1'\nretry_on = 'timeout'", "retried without this"),
            ("servers = ':1'\nsticky_key = 'a'", "works only with `balance"),
            ("servers = ':1'\nbalance = 'sticky'\nsticky_key = ''", "`sticky_key` is empty"),
            ("servers = ':1'\nhash = '{uri}'", "works only with `balance"),
            ("servers = ':1'\nbalance = 'hash'\nhash = '{1}'", "no such group"),
            ("servers = ':1'\nhealth.path = 'up'", "starts with `/`"),
            ("servers = ':1'\nhealth = { path = '/', every = '0s' }", "at least 1ms"),
        ],
    );
    warns(|lines| app(lines, "proxy = 'app'"), &[("servers = { address = ':1', down = true }", "get 503")]);
    refuses(
        with_site,
        &[("[upstream]\nservers = ':1'", "[upstream.NAME]"), ("upstream.'a:1'.servers = 1", "not a name")],
    );
}

#[test]
fn faulty_references_to_upstreams_are_refused() {
    refuses(
        |lines| app("servers = ':1'", lines),
        &[
            ("proxy = 'ap'", "did you mean `app`?"),
            ("proxy = 'localhost'", "neither an upstream nor an address"),
            ("proxy = [':1', ':2']", "list several servers in an [upstream.NAME]"),
            ("proxy = 'http://a:1/api/'", r#"rewrite = "/api{path}""#),
            ("proxy = 'http://u:p@a'", "user and password"),
            ("proxy = 'ws://a'", "WebSockets need no setting"),
            ("proxy = '/run/a.sock'", "needs `unix:`"),
            ("proxy = '127.0.0.256:80'", "neither a name nor an IP"),
            ("proxy = 'a:0'", "from 1 to 65535"),
            ("proxy = 'https://app'", "speak http://"),
            ("root = 'public'\nphp = 'https://a'", "speaks FastCGI"),
            ("path = '/a'\nproxy = 'app'\n[[site.route]]\nroot = 'public'\nphp = 'app'", "both HTTP and FastCGI"),
        ],
    );
    warns(route, &[("prefix = '/api'\nproxy = 'http://a:1/'", "does not strip the prefix")]);
}

#[test]
fn tls_makes_servers_with_no_scheme_speak_it() {
    for servers in ["'a:8443'", "['a:8443', 'https://b']"] {
        let config = load(&with_site(&format!("[upstream.app]\nservers = {servers}\ntls = {{ ca = 'ca.pem' }}")));
        assert!(matches!(config.upstreams[0].protocol, Protocol::Https(_)), "{servers}");
    }
}
