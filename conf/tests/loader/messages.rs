//! What a report says, and how it looks.

use turnpike_conf::{Origin, Report};

use crate::{Dir, answering, refuses, route, warns, with_site};

#[test]
fn an_error_shows_its_place_its_line_and_a_hint() {
    let expected = "\
error: unknown key `prefx` in [[site.route]]
 --> main.toml:3:3
  |
3 |   prefx = '/größe'
  |   ^^^^^
  |
  = hint: did you mean `prefix`?";
    assert_eq!(Dir::new().errors(route("  prefx = '/größe'\nrespond = 200")), expected);
}

#[test]
fn one_run_reports_every_fault_in_file_order() {
    let dir = Dir::new();
    dir.write("a.toml", "oops\n[[site]\n");
    dir.write("b.toml", "upstream.b.servers = ['x', 'y']");
    let main =
        "include = '?.toml'\n[[site]]\nlisten = 0\n[[site.route]]\nroot = 'gone'\nindex = 'a/b'\n[server]\nworkers = 0";
    let errors = dir.errors(main);
    let places: Vec<_> = errors.lines().filter_map(|line| line.trim().strip_prefix("--> ")).collect();
    let files = ["main.toml:3:10", "main.toml:5:8", "main.toml:6:9", "main.toml:8:11", "a.toml:1:5", "a.toml:2:8"];
    assert_eq!(places, [&files[..], &["b.toml:1:23", "b.toml:1:28"]].concat(), "{errors}");
}

#[test]
fn an_unknown_key_gets_the_best_advice() {
    refuses(
        route,
        &[
            ("proxy_pass = 'http://app'", "use `proxy`"),
            ("Root = 'public'", "did you mean `root`?"),
            ("respond = 200\nstrip-prefix = true", "did you mean `strip_prefix`?"),
            ("respond = 200\nhosts = 'a'", "`hosts` belongs in [[site]]"),
            ("respond = 200\nworkers = 2", "`workers` belongs in [server]"),
            ("respond = 200\ninclude = 'a'", "above the first [table]"),
            ("respond = 200\ntimeouts.zzz = '1s'", "are body, send, connect, upstream, tunnel"),
            ("respond = 200\nbasic_auth.fiel = 'x'", "did you mean `file`?"),
        ],
    );
    refuses(
        str::to_owned,
        &[
            ("[[sites]]", "did you mean `site`?"),
            ("[[site]]\nserver_name = 'a'\n[[site]]", "use `hosts`"),
            ("[[site]]\nprefix = '/a'", "`prefix` belongs in [[site.route]]"),
            ("[defaults]\nuse = 'a'\n[[site]]", "`use` belongs in [[site]]"),
            ("[server]\ncompress = true\n[[site]]", "belongs in [defaults], [[site]] or [[site.route]]"),
        ],
    );
}

#[test]
fn syntax_errors_come_with_advice() {
    refuses(answering, &[(r#"regex = "\.php$""#, "single quotes"), ("path = “/a”", "typographic")]);
    refuses(with_site, &[("[log]\n[log]", "only once"), ("worker_processes 4;", "the config is TOML")]);
}

#[test]
fn what_came_in_with_pasted_text_is_named() {
    refuses(with_site, &[("server.workers\u{a0}= 1", "invisible"), ("```toml", "Markdown"), ("# a\r# b", "CR alone")]);
    warns(
        answering,
        &[("cache_control = 'public,\u{a0}immutable'", "U+00A0"), ("prefix = '/admin\u{200b}'", "U+200B")],
    );
}

#[test]
fn a_flood_of_errors_is_counted_and_not_printed() {
    let keys: Vec<_> = (0..5000).map(|number| format!("key{number} = 1")).collect();
    let report = Dir::new().try_load(format!("site = {{ {} }}", keys.join(", "))).unwrap_err();
    let text = report.to_string();
    assert_eq!((report.iter().count(), text.matches("error: ").count()), (5000, 200));
    assert!(text.contains("main.toml:1:10") && text.ends_with("only the first 200 of 5000 errors are shown"));
}

#[test]
fn a_later_stage_can_blame_a_line() {
    let config = Dir::new().load("[[site]]\ntls = { cert = 'a.crt', key = 'a.key' }");
    let mut report = Report::from(config.warning(Origin::default(), "no place"));
    assert!(!report.has_errors() && !report.is_empty());
    let turnpike_conf::CertificateSource::Files { key, .. } = &config.sites[0].tls.as_ref().unwrap().source else {
        panic!()
    };
    report.push(config.error(key.origin, "bad key").hint("renew it"));
    let text = report.to_string();
    assert!(report.has_errors() && text.starts_with("error: bad key") && text.contains("main.toml:2:31"), "{text}");
    assert!(text.ends_with("hint: renew it\n\nwarning: no place"), "{text}");
}

#[test]
fn no_damage_to_a_config_makes_the_loader_or_its_report_panic() {
    let pieces =
        ["", "\"", "'", "{", "}", "[", "]", "${", "é", "\n", "\r", "\t", "\\", "%", ":", "/", ".", "0", "=", "\0"];
    let (dir, mut random) = (Dir::new(), fastrand::Rng::with_seed(7));
    let examples = crate::manual::examples();
    let mut refused = 0;
    for _ in 0..1500 {
        let mut text = random.choice(&examples).unwrap().clone();
        let start = text.floor_char_boundary(random.usize(..=text.len()));
        let end = text.floor_char_boundary(start.saturating_add(random.choice([0, 1, 4, usize::MAX]).unwrap()));
        text.replace_range(start..end, random.choice(pieces).unwrap());
        if let Err(report) = dir.try_load(&text) {
            assert!(report.to_string().contains("error: "), "{text}");
            refused += 1;
        }
    }
    assert!(refused > 500, "{refused}");
}

#[test]
fn a_value_that_does_not_do_what_it_seems_to_gets_a_warning() {
    warns(
        route,
        &[
            ("root = 'public/$host'", "write {host}"),
            ("root = '/{host}'", "any top directory"),
            ("respond = 444", r#"write "close""#),
            ("respond = 200\naccess_log = '{host}.log'", "put `{site}` in the path"),
            ("respond = 200\n[log]\naccess = '{site}.log'", "`{site}` is plain text"),
            ("proxy = 'a'\n[upstream.a]\nservers = [1, 2]\nretry_on = 503\ntries = 1", "has no effect"),
        ],
    );
}
