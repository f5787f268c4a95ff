//! Sizes, durations, words, networks and environment variables.

use std::time::Duration;

use turnpike_conf::{Action, Level, LogFormat, LogTarget};

use crate::{Dir, answering, load, refuses, route, warns, with_site};

#[test]
fn sizes_are_powers_of_1024_in_every_spelling() {
    let tens = ["10485760", "10_485_760", "0xA00000", "'10m'", "'10M'", "'10 MB'", "' 10MiB '", "'10240k'", "'10Mi'"];
    for (text, size) in tens.map(|text| (text, 10 << 20)).into_iter().chain([("'1.5g'", 3 << 29), ("'7 B'", 7)]) {
        assert_eq!(load(&with_site(&format!("defaults.max_body = {text}"))).defaults.max_body, Some(size), "{text}");
    }
    let wrong = ["'10x'", "-1", "1.5", "'1,5m'", "'1e3'", "'m'", "inf", "true"].map(|text| (text, "must be a size"));
    refuses(|text| answering(&format!("max_body = {text}")), &wrong);
    refuses(answering, &[("max_body = '99999999999t'", "from 0 to 1024TiB"), ("max_rate = 0", "from 1 to")]);
    warns(answering, &[("max_body = 0", "for no limit, write `false`")]);
}

#[test]
fn durations_need_a_unit_and_have_bounds() {
    let timeout = |text: &str| with_site(&format!("server.header_timeout = {text}"));
    for (text, millis) in
        [("'500ms'", 500), ("'1m 30s'", 90_000), ("'1M'", 60_000), ("'2 Hours'", 7_200_000), ("'1.5s'", 1500)]
    {
        assert_eq!(load(&timeout(text)).server.header_timeout, Duration::from_millis(millis), "{text}");
    }
    refuses(
        timeout,
        &[
            ("30", r#"write "30s""#),
            ("'0'", "needs a unit"),
            ("'0s'", "at least 1ms"),
            ("'366d'", "at most 365 days"),
            ("'99999999999999999999s'", "must be a duration"),
            ("'-1s'", "must be a duration"),
            ("00:00:30", "time of day"),
        ],
    );
}

#[test]
fn a_config_that_says_nothing_gets_the_documented_server() {
    let config = load("[[site]]");
    let (server, log) = (&config.server, &config.log);
    assert_eq!((server.workers, server.offload_threads, server.max_header_size), (None, 4, 64 << 10));
    let timeouts = [server.header_timeout, server.keepalive_timeout, server.drain_timeout, server.stop_timeout];
    assert_eq!(timeouts.map(|timeout| timeout.as_secs()), [15, 75, 3600, 25]);
    assert_eq!((server.file_cache.unwrap().size, server.max_spool, server.sandbox), (64 << 20, 4 << 30, true));
    assert_eq!(log.targets[log.error], LogTarget::Stderr);
    assert_eq!(log.targets[config.defaults.access_log.unwrap()], LogTarget::Stdout);
    assert!(matches!((&*log.format, log.level), (LogFormat::Combined, Level::Info)));
}

#[test]
fn words_are_read_in_any_letter_case() {
    let log = "log = { level = 'Warning', format = 'JSON', access = 'STDERR' }";
    let config = load(&with_site(&format!("server = {{ workers = 'AUTO', file_cache = false }}\n{log}")));
    assert!(config.server.workers.is_none() && config.server.file_cache.is_none());
    assert!(matches!((&*config.log.format, config.log.level), (LogFormat::Json, Level::Warn)));
    assert_eq!(config.log.targets, [LogTarget::Stderr]);
}

#[test]
fn server_and_log_values_out_of_bounds_are_refused() {
    refuses(
        with_site,
        &[
            ("server.workers = 1025", "from 1 to 1024"),
            ("server.workers = 99999999999999999999", "too large"),
            ("server.offload_threads = 0", "from 1 to 256"),
            ("server.max_header_size = '2m'", "from 1KiB to 1MiB"),
            ("server.sandbox = 'on'", "true or false"),
            ("server.pid_file = ''", "empty"),
            ("server.temp_dir = '~/tmp'", "${HOME}"),
            (&format!("server.control_socket = '/{}'", "s".repeat(107)), "too long for a unix socket"),
            ("log.level = 'debg'", "did you mean `debug`?"),
            ("log.format = 'jsno'", "text with placeholders"),
            ("log.access = 'off'", "`false` turns the log off"),
            ("log.access = 'syslog:server=10.0.0.1'", "syslog:192.0.2.7:514"),
            ("log.error = 'syslog:logs.test:99999'", "not the address of a syslog server"),
            ("defaults.log_format = 'jsno'", "text with placeholders"),
            ("defaults.response_headers.A = '{response.B}'", "`{response.NAME}` works only in"),
            ("log.error = false", "must be a path"),
        ],
    );
}

#[test]
fn each_log_file_is_listed_once() {
    let dir = Dir::new();
    let config =
        dir.load(format!("log = {{ access = false, error = 'a.log' }}\n{}", answering("access_log = './a.log'")));
    assert_eq!(config.log.targets, [LogTarget::File(dir.path("a.log"))]);
    assert_eq!((config.defaults.access_log, config.sites[0].routes[0].settings.access_log), (None, Some(0)));
}

#[test]
fn networks_may_be_bare_addresses() {
    let config = load(&with_site("server.trusted_proxies = ['10.1.2.3/8', '192.0.2.7', '::1', '::ffff:10.0.0.0/104']"));
    let networks: Vec<_> = config.server.trusted_proxies.iter().map(ToString::to_string).collect();
    assert_eq!(networks, ["10.0.0.0/8", "192.0.2.7/32", "::1/128", "10.0.0.0/8"]);
    refuses(answering, &[("allow = '10.0.0.0/33'", "not an IP address"), ("deny = 'all'", "0.0.0.0/0")]);
}

#[test]
fn environment_variables_fill_strings() {
    // Cargo sets these for the tests that it runs; the second is empty.
    for (text, expected) in [
        ("a${CARGO_PKG_NAME}b", "aturnpike-confb"),
        ("${CARGO_PKG_NAME:-other}", "turnpike-conf"),
        ("${CARGO_PKG_VERSION_PRE:-empty}", "empty"),
        ("${TURNPIKE_UNSET:-}${TURNPIKE_UNSET:-{a}:-b}", "{a}:-b"),
        ("$${HOME} costs $5", "${HOME} costs $5"),
    ] {
        let config = load(&route(&format!("respond.body = '{text}'")));
        let Action::Respond { body, .. } = &config.sites[0].routes[0].action else { panic!() };
        assert_eq!(body.as_deref(), Some(expected));
    }
}

#[test]
fn environment_variables_stand_for_numbers_and_flags() {
    let server = "server = { workers = '${TURNPIKE_UNSET:-3}', sandbox = '${TURNPIKE_UNSET:-False}' }";
    let config = load(&with_site(&format!("{server}\ndefaults.max_body = '${{TURNPIKE_UNSET:-false}}'")));
    assert_eq!((config.server.workers, config.server.sandbox, config.defaults.max_body), (Some(3), false, None));
}

#[test]
fn a_faulty_variable_gives_one_error() {
    refuses(
        route,
        &[
            ("proxy = '${TURNPIKE_UNSET}'", "`TURNPIKE_UNSET` is not set"),
            ("root = '${HOME'", "never closed"),
            ("redirect = '/${1}'", "is {1}, with no $"),
            ("respond = '${A:-${B}}'", "names another variable"),
        ],
    );
}
