//! The tables of headers, `rewrite_location` and `rewrite_cookie`, and `intercept_errors`.

use crate::{answering, refuses, route};

#[test]
fn a_rule_that_could_not_work_is_refused() {
    refuses(
        answering,
        &[
            ("response_headers.A = { add = 'a', set = 'b' }", "exactly one of"),
            ("response_headers.A = { types = 'text/html' }", "exactly one of"),
            ("response_headers.A = { defualt = 'a' }", "did you mean `default`?"),
            ("response_headers.A = { set = 'a', types = 'html' }", "a media type"),
            ("response_headers.A = { set = 'a', types = [] }", "empty list"),
            ("response_headers.Content-Type = { add = 'a/b' }", "only one"),
            ("response_headers.Date = { set = false }", "cannot be removed"),
            ("request_headers.A = { set = 'a', types = 'a/b' }", "unknown key `types`"),
            ("intercept_errors = [302]", "not an error status"),
            ("rewrite_location = 'http://a/'", "true, false or a table"),
            ("rewrite_location.app = '/'", "not the start of a URL"),
            ("rewrite_location.'/' = 'app'", "a URL or a path"),
            ("rewrite_location.'http://' = '/'", "only replace a scheme"),
            ("rewrite_cookie.path = '/a; Secure'", "a path with no"),
            ("rewrite_cookie.domain = 'a.test:80'", "a domain"),
            ("response_headers.A = '?{&query}'", "only in the query of a URL"),
        ],
    );
    refuses(route, &[("redirect = '/a{&query}'", "only in the query of a URL")]);
}
