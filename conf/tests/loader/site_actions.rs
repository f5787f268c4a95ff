//! An action in `[[site]]`, and what routes take of it.

use turnpike_conf::{Action, IfMissing};

use crate::{load, refuses, warns};

fn site(lines: &str) -> String {
    format!("[[site]]\n{lines}\n")
}

#[test]
fn a_route_takes_the_action_with_its_options_and_may_override_them() {
    let config = load(&site(
        "root = 'public'\nphp = ':1'\nfront_controller = '/app.php'\nphp_params = { A = '1' }
        route = [
            { path = '/a', php_params = { B = '2' } },
            { path = '/b', try_next = true },
            { path = '/c', php = ':2' },
            { path = '/d', root = 'public' },
        ]",
    ));
    let php = |action: &Action| match action {
        Action::Php(php) => Some((php.front_controller.clone(), php.params.len())),
        _ => None,
    };
    let (own, usual) = (Some("/app.php".to_owned()), Some("/index.php".to_owned()));
    assert_eq!(
        Vec::from_iter(config.sites[0].routes.iter().map(|route| php(&route.action))),
        [Some((own.clone(), 2)), Some((None, 1)), Some((usual, 0)), None, Some((own, 1))]
    );
}

#[test]
fn a_route_with_an_upstream_of_its_own_serves_no_files_of_the_site() {
    let config = load(&site("root = 'public'\nroute = { prefix = '/api', proxy = 1 }"));
    let [api, rest] = &config.sites[0].routes[..] else { panic!() };
    assert!(matches!(api.action, Action::Proxy(_)));
    assert!(matches!(rest.action, Action::Files { if_missing: IfMissing::NotFound, .. }) && rest.matchers.is_empty());
}

#[test]
fn the_action_may_come_from_a_snippet_and_reaches_the_routes_of_one() {
    let config = load("snippet.a = { proxy = 1, route = { prefix = '/admin', allow = [] } }\n[[site]]\nuse = 'a'");
    assert!(
        matches!(&config.sites[0].routes[..], [a, b] if [a, b].iter().all(|it| matches!(it.action, Action::Proxy(_))))
    );
}

#[test]
fn an_action_that_nothing_reaches_gets_a_warning() {
    warns(site, &[("root = 'public'\nroute.proxy = 1", "no request reaches the site's own action")]);
    assert_eq!(load(&site("root = 'public'\nroute.php = ':1'")).sites[0].routes.len(), 1);
    load(&site("root = 'public'\nroute = { regex = '^/(.*)', rewrite = '/a/{1}' }"));
}

#[test]
fn an_error_in_the_action_comes_once() {
    refuses(
        site,
        &[
            ("redirect = 'example.com'\nroute = [{ path = '/a' }, { path = '/b' }]", "a URL or a path"),
            ("proxy = 1\nrespond = 200", "both `proxy` and `respond`"),
            ("root = 'public'\ntry_next = true", "`try_next` belongs in [[site.route]]"),
        ],
    );
}
