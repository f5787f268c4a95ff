//! How a request is matched to its site and route, and how that route responds.

mod actions;
mod exceptions;
mod matchers;
mod paths;
mod settings;
mod sites;
mod snippets;
mod try_next;

use crate::harness::Server;

/// Starts a server with one route for each set of matchers. Each route responds with its index.
fn routes(matchers: &[&str]) -> Server {
    let route = |(n, keys)| format!("[[site.route]]\n{keys}\nrespond = {{ status = 200, body = '{n}' }}\n");
    Server::start(&matchers.iter().enumerate().map(route).collect::<String>())
}

/// Returns the index of the route that takes a request to a server from `routes`, or `None` for 404.
#[track_caller]
fn route_of(server: &Server, line: &str, headers: &[&str]) -> Option<usize> {
    let response = server.ask(line, headers, "");
    assert!(matches!(response.status, 200 | 404), "{line} got {response:?}");
    (response.status == 200).then(|| response.text().parse().unwrap())
}

/// Asserts that a route with `matchers` takes each target in `hits`, and none in `misses`.
#[track_caller]
fn assert_matches(matchers: &str, hits: &[&str], misses: &[&str]) {
    let server = routes(&[matchers]);
    for (targets, expected) in [(hits, Some(0)), (misses, None)] {
        for target in targets {
            assert_eq!(route_of(&server, &format!("GET {target}"), &[]), expected, "{target} with {matchers}");
        }
    }
}
