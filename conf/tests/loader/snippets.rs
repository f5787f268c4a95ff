//! `[snippet.NAME]` and `use`.

use turnpike_conf::Action;

use crate::{Dir, load, refuses};

/// Returns the statuses that the routes of the first site respond with.
fn statuses(config: &str) -> Vec<u16> {
    let status = |action: &Action| if let Action::Respond { status, .. } = action { *status } else { 0 };
    load(config).sites[0].routes.iter().map(|route| status(&route.action)).collect()
}

#[test]
fn routes_of_snippets_come_first_but_for_one_that_takes_everything() {
    let snippets = "snippet.base.route = [{ path = '/a', respond = 201 }, { prefix = '/', respond = 202 }]
        snippet.more = { use = 'base', route = { path = '/b', respond = 203 } }\n[[site]]\nuse = ['more', 'base']\n";
    assert_eq!(statuses(snippets), [201, 203, 202]);
    assert_eq!(statuses(&format!("{snippets}route = {{ path = '/c', respond = 204 }}")), [201, 203, 204, 202]);
    let replacing = "route = [{ path = ['/a'], respond = 205 }, { path = '/c', respond = 204 }, { respond = 206 }]";
    assert_eq!(statuses(&format!("{snippets}{replacing}")), [205, 203, 204, 206]);
}

#[test]
fn settings_combine_as_if_inherited_and_explain_names_both_lines() {
    let config = load(
        "snippet.a = { compress = true, deny = '10.0.0.1', timeouts.send = '1s', listen = 81 }
        snippet.b = { deny = '10.0.0.2', timeouts.body = '2s', respond = 201 }
        [[site]]\nuse = 'a'\ncompress = false\n[[site.route]]\nuse = 'b'\ndeny = '10.0.0.3'\nrespond = 202",
    );
    let route = &config.sites[0].routes[0];
    assert!(matches!(route.action, Action::Respond { status: 202, .. }) && !route.settings.compress);
    let timeouts = route.settings.timeouts;
    assert_eq!((route.settings.deny.len(), timeouts.send.as_secs(), timeouts.body.as_secs()), (3, 1, 2));
    assert_eq!(config.listeners[0].address.to_string(), ":81");
    let settings = config.settings_in_force(0, Some(0));
    let send = settings.iter().find(|setting| setting.key == "timeouts.send").unwrap();
    let place = config.locate(send.origin.unwrap()).to_string();
    assert!(place.contains("main.toml:1 (used at ") && place.ends_with("main.toml:4)"), "{place}");
}

#[test]
fn an_error_in_a_snippet_comes_once_and_shows_both_places() {
    let dir = Dir::new();
    dir.write("shared.toml", "[snippet.a]\nmax_body = 'much'");
    let errors = dir.errors("include = 'shared.toml'\n[[site]]\nuse = 'a'\n[[site]]\nhosts = 'b'\nuse = 'a'");
    assert_eq!(errors.matches("error:").count(), 1, "{errors}");
    assert!(errors.contains("shared.toml:2:12") && errors.contains("main.toml:3:7"), "{errors}");
}

#[test]
fn what_cannot_be_meant_is_refused() {
    let deep: String = (0..17).map(|at| format!("snippet.s{at}.use = 's{}'\n", at + 1)).collect();
    let guarded = "snippet.a.route = { prefix = '/x', allow = [], respond = 200 }\n[[site]]\nuse = 'a'\n";
    refuses(
        str::to_owned,
        &[
            ("snippet.common = {}\n[[site]]\nuse = 'comon'", "did you mean `common`?"),
            ("snippet.a.use = 'a'\n[[site]]", "a -> a"),
            ("snippet.a.use = 'b'\nsnippet.b.use = 'c'\nsnippet.c.use = 'a'\n[[site]]\nuse = 'b'", "a -> b -> c -> a"),
            (&format!("{deep}snippet.s17 = {{}}\n[[site]]"), "16 deep"),
            ("snippet.a.hosts = 'a'\n[[site]]", "belongs in [[site]]"),
            ("snippet.a.route.prxy = 1\n[[site]]\nuse = 'a'", "did you mean `proxy`?"),
            ("snippet.a.proxy = 1\n[[site]]\nroute = { use = 'a', respond = 200 }", "main.toml:1 (used at "),
            ("snippet.a.prefix = '/a'\n[[site]]\nuse = 'a'", "which [[site]] cannot take"),
            ("snippet.a.route.respond = 200\n[[site]]\nroute.use = 'a'", "which [[site.route]] cannot take"),
            (&format!("{guarded}route = {{ prefix = '/x', respond = 200 }}"), "its guard would not hold"),
            (
                "snippet.a.tls = { client_ca = 'a', cert = 'b', key = 'c' }\n[[site]]\nuse = 'a'\ntls = 'auto'",
                "would drop",
            ),
        ],
    );
    assert_eq!(statuses(&format!("{guarded}route = {{ prefix = '/x', allow = false, respond = 201 }}")), [201]);

    let dir = Dir::new();
    dir.write("more.toml", "[snippet.a]");
    let errors = dir.errors("include = 'more.toml'\n[snippet.a]\n[[site]]");
    assert!(errors.contains("more.toml:1") && errors.contains("the other is at main.toml:2"), "{errors}");
}

#[test]
fn snippets_that_each_use_the_next_twice_do_not_multiply() {
    let level = |at| format!("snippet.s{at} = {{ use = ['s{0}', 's{0}'], deny = '10.0.0.{at}' }}\n", at + 1);
    let config = load(&((0..15).map(level).collect::<String>() + "snippet.s15 = {}\n[[site]]\nuse = 's0'"));
    assert_eq!(config.sites[0].settings.deny.len(), 15);
}
