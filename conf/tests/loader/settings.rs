//! Settings, merged from `[defaults]` to a site to a route.

use std::{sync::Arc, time::Duration};

use turnpike_conf::{Config, Settings, TemplatePart};

use crate::{answering, load, refuses};

fn layers(defaults: &str, site: &str, route: &str) -> Config {
    load(&format!("[defaults]\n{defaults}\n[[site]]\n{site}\n[[site.route]]\nrespond = 200\n{route}"))
}

fn merged(defaults: &str, site: &str, route: &str) -> Arc<Settings> {
    layers(defaults, site, route).sites[0].routes[0].settings.clone()
}

#[test]
fn the_nearest_setting_wins() {
    let config = layers("compress = true\nmax_body = 1", "max_body = 2\nindex = ['a', 'b']", "max_body = false");
    let (site, route) = (&config.sites[0].settings, &config.sites[0].routes[0].settings);
    assert_eq!((config.defaults.max_body, site.max_body, route.max_body), (Some(1), Some(2), None));
    assert!(route.compress && route.index == ["a", "b"] && config.defaults.index == ["index.html"]);
}

#[test]
fn headers_merge_by_name_in_any_letter_case() {
    let settings = merged(
        "response_headers = { B = 'one', A = 'one', C = 'one' }",
        "response_headers = { b = ['two', 3], D = 'false' }",
        "response_headers.c = false",
    );
    let text = |part: &TemplatePart| if let TemplatePart::Text(text) = part { text.clone() } else { panic!() };
    let rules = settings.response_headers.iter().map(|rule| {
        format!("{}={}", rule.name, rule.values.iter().map(|value| text(&value.parts[0])).collect::<Vec<_>>().join(","))
    });
    assert_eq!(rules.collect::<Vec<_>>(), ["b=two,3", "A=one", "c=", "D=false"]);
}

#[test]
fn tables_merge_key_by_key() {
    let settings = merged(
        "timeouts.send = '1s'\nmime_types = { a = 'x/a', b = 'x/b' }\nerror_pages = { 5xx = 'a', 404 = 'b' }\n\
         basic_auth = { realm = 'Staff', file = 'a' }\naccel_redirect = { prefix = '/a', root = 'public' }",
        "forward_auth.url = 'http://Auth:9091?rd=a b'\nerror_pages.503 = 'c'",
        "timeouts.body = '2s'\nmime_types = { '.A' = 'x/c', b = false }\nerror_pages.404 = false\n\
         basic_auth.file = 'b'\naccel_redirect.prefix = '/b/'\nforward_auth.copy_headers = 'Remote-User'",
    );
    let timeouts = settings.timeouts;
    assert_eq!([timeouts.send, timeouts.body, timeouts.connect].map(|each| each.as_secs()), [1, 2, 5]);
    assert_eq!(Vec::from_iter(settings.mime_types.clone()), [("a".into(), "x/c".into())]);
    assert_eq!(
        settings.error_pages.iter().map(|page| page.statuses.clone()).collect::<Vec<_>>(),
        [503..=503, 500..=599]
    );
    let (basic, accel) = (settings.basic_auth.as_ref().unwrap(), &settings.accel_redirect[0]);
    assert!(basic.realm == "Staff" && basic.file.path.ends_with("b"));
    assert!(accel.prefix == "/b" && accel.root.ends_with("public"));
    let forward = settings.forward_auth.as_ref().unwrap();
    assert_eq!(
        [&forward.authority, &forward.target, &forward.copy_headers[0]],
        ["Auth:9091", "/?rd=a%20b", "Remote-User"]
    );
}

#[test]
fn false_lifts_what_was_inherited() {
    let site = "allow = []\ndeny = '::1'\nbasic_auth.file = 'a'\nforward_auth.url = 'http://a'\nrate_limit.rate = '1/s'\n\
                request_headers.A = 'a'\ncache_control = 'a'\nmax_rate = '1M/s'\nindex = 'a'\nerror_pages.404 = 'a'";
    let lifted: Vec<_> =
        site.lines().map(|line| format!("{} = false", line.split(['.', ' ']).next().unwrap())).collect();
    let config = layers("index = []", site, &lifted.join("\n"));
    assert_eq!(
        (config.sites[0].settings.allow.as_ref().map(|list| list.len()), config.sites[0].settings.max_rate),
        (Some(0), Some(1 << 20))
    );
    assert_eq!(format!("{:?}", config.sites[0].routes[0].settings), format!("{:?}", config.defaults));
}

#[test]
fn burst_follows_the_rate_unless_it_was_given() {
    let limit = |site: &str, route: &str| {
        let limit = merged("", &format!("rate_limit = {site}"), route).rate_limit.clone().unwrap();
        (limit.interval, limit.burst)
    };
    assert_eq!(limit("{ rate = '3/s' }", "").1, 3);
    assert_eq!(limit("{ rate = '100/M' }", ""), (Duration::from_millis(600), 100));
    assert_eq!(limit("{ rate = '1000/h' }", ""), (Duration::from_millis(3600), 1000));
    assert_eq!([limit("{ rate = '0.5/s' }", "").1, limit("{ rate = '5/10m' }", "rate_limit.key = 'all'").1], [1, 5]);
    assert_eq!(limit("{ rate = '5/10m' }", "rate_limit.rate = '50r/s'"), (Duration::from_millis(20), 50));
    assert_eq!(limit("{ rate = '1/s', burst = 7 }", "rate_limit.rate = '50/s'").1, 7);
}

#[test]
fn a_rate_limit_is_named_by_its_place_and_not_by_its_line() {
    let ids = |first: &str| {
        let route = |path| format!("[[site.route]]\npath = '{path}'\nrespond = 200\nrate_limit.rate = '1/s'\n");
        let config = load(&format!("[[site]]\n{first}{}{}", route("/a"), route("/b")));
        let limits = config.sites[0].routes.iter().filter_map(|route| route.settings.rate_limit.as_ref());
        limits.map(|limit| limit.id.clone()).collect::<Vec<_>>()
    };
    let before = ids("");
    assert_ne!(before[0], before[1]);
    assert_eq!(before, ids("[[site.route]]\npath = '/new'\nrespond = 200\n"));
}

#[test]
fn places_that_say_the_same_share_their_settings() {
    let site = |host, own| {
        format!(
            "[[site]]\nhosts = '{host}'\n{own}\nroute = [{{ path = '/a', respond = 200, listing = true }}, {{ respond = 200 }}]\n"
        )
    };
    let config = load(&[site("a", ""), site("b", ""), site("c", "compress = true")].concat());
    let of = |site: usize, route: usize| &config.sites[site].routes[route].settings;
    assert!(Arc::ptr_eq(of(0, 1), &config.defaults) && Arc::ptr_eq(of(0, 0), of(1, 0)));
    assert!(of(2, 0).compress && !of(1, 0).compress);
}

#[test]
fn explain_gives_each_setting_with_its_line() {
    let config = layers(
        "response_headers = { A = 'a', B = 'b' }\nbasic_auth.file = 'f'",
        "timeouts.send = '1s'",
        "response_headers.a = ['x', 'y']\nbasic_auth = false",
    );
    let lines = |route| -> Vec<_> {
        let line = |origin| config.locate(origin).to_string().rsplit(':').next().unwrap().to_owned();
        let all = config.settings_in_force(0, route).into_iter();
        all.map(|each| format!("{} = {} @{}", each.key, each.value, each.origin.map(line).unwrap_or_default()))
            .collect()
    };
    let about = |route, start| lines(route).into_iter().filter(|line| line.starts_with(start)).collect::<Vec<_>>();
    assert_eq!(about(Some(0), "response"), [r#"response_headers.B = "b" @2"#, r#"response_headers.a = ["x", "y"] @8"#]);
    assert_eq!(about(Some(0), "basic_auth"), ["basic_auth = false @9"]);
    assert_eq!(about(None, "basic_auth"), [r#"basic_auth.file = "f" @3"#, r#"basic_auth.realm = "Restricted" @"#]);
    assert_eq!(about(Some(0), "timeouts")[..2], [r#"timeouts.send = "1s" @5"#, r#"timeouts.body = "60s" @"#]);
    assert_eq!(about(Some(0), "compress"), ["compress = false @"]);
}

#[test]
fn explain_gives_every_list_that_adds_up_until_false_lifts_them() {
    for (key, outer, inner) in [("deny", "10.0.0.0/8", "192.0.2.7"), ("hide", "*.bak", "*.sql")] {
        let values = |route: &str| -> Vec<_> {
            let config = layers(&format!("{key} = '{outer}'"), "", &format!("{key} = {route}"));
            let all = config.settings_in_force(0, Some(0)).into_iter();
            all.filter(|each| each.key == key).map(|each| each.value.replace('"', "")).collect()
        };
        assert_eq!(values(&format!("'{inner}'")), [outer, inner]);
        assert_eq!(values("false"), ["false"]);
    }
}

#[test]
fn explain_gives_a_burst_that_follows_from_the_rate() {
    let bursts = |site| -> Vec<_> {
        let all = layers("", site, "rate_limit.rate = '50/s'").settings_in_force(0, Some(0));
        all.into_iter().filter(|each| each.key == "rate_limit.burst").map(|each| each.value).collect()
    };
    assert_eq!([bursts(""), bursts("rate_limit = { rate = '1/s', burst = 7 }")], [["50"], ["7"]]);
}

#[test]
fn faulty_settings_are_refused() {
    let many: String = (0..101).map(|number| format!("response_headers.H{number} = 1\n")).collect();
    refuses(
        answering,
        &[
            ("response_headers.content-LENGTH = 1", "frames the message"),
            ("request_headers.Connection = 'upgrade'", "frames the message"),
            ("request_headers.Transfer-Encoding = false", "frames the message"),
            ("request_headers.Host = false", "exactly one Host"),
            ("response_headers.Date = false", "cannot be removed"),
            ("response_headers.date = []", "cannot be removed"),
            ("response_headers.DATE = ''", "cannot be removed"),
            ("request_headers.'A:' = 'a'", "not a header name"),
            (r#"response_headers.A = "a\r\nB: b""#, r"control character '\r'"),
            (r#"cache_control = "a\u0000""#, "control character"),
            (r#"basic_auth = { file = 'a', realm = "a\nb" }"#, "control character"),
            ("response_headers = { a = 1, A = 2 }", "stands twice"),
            ("response_headers.A = true", r#"write "true""#),
            (&many, "100 headers at most"),
            ("mime_types.a = 'text'", "a media type"),
            ("error_pages.200 = 'a'", "not an error status"),
            ("index = '/index.html'", "no directory"),
            ("symlinks = 'insid'", "did you mean `inside`?"),
            ("basic_auth.realm = 'a'", "needs `file`"),
            ("accel_redirect.prefix = '/a'", "needs `root`"),
            ("forward_auth = { url = 'http://a', copy_headers = 'Connection' }", "frames the message"),
            ("rate_limit.burst = 5", "needs `rate`"),
            ("rate_limit.rate = 10", "must be a rate"),
            ("rate_limit.rate = '0/s'", "from one a day"),
            ("rate_limit = { rate = '1/d', burst = 1000 }", "365 days"),
        ],
    );
}

#[test]
fn a_when_that_cannot_be_meant_is_refused() {
    refuses(
        answering,
        &[
            ("response_headers.A = { set = 'a', when = {} }", "has no matcher"),
            ("response_headers.A = { set = 'a', when.prefx = '/a' }", "did you mean `prefix`?"),
            ("response_headers.A = ['a', { set = 'b', when.prefix = '/a' }]", "can never apply"),
            ("request_headers.A = { set = 'a', when.prefix = '/a' }", "unknown key `when`"),
        ],
    );
}
