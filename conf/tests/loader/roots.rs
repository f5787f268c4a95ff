//! `root` as a list or with `{host}`, and `try_files`.

use crate::{refuses, route, warns};

#[test]
fn a_root_or_candidate_that_could_not_work_is_refused() {
    refuses(
        route,
        &[
            ("root = []", "empty list"),
            (&format!("root = [{}]", "'public',".repeat(17)), "16 entries at most"),
            ("root = 'public/{path}'", "takes `{host}` once"),
            ("root = 'public/{host}/{host}'", "takes `{host}` once"),
            ("root = 'public/{host}/../a'", "`..` after"),
            ("root = 'public/{host}'\nphp = ':1'\nphp_root = '/app'", "one for each host"),
            ("root = 'public'\nproxy = 1\ntry_next = true", "both say"),
            ("root = 'public'\ntry_next = true\n[[site.route]]\nprefix = '/a'\nrespond = 403", "would not hold"),
            ("proxy = 1\ntry_files = '{path}'", "works only with `root`"),
        ],
    );
    refuses(
        |list| route(&format!("root = 'public'\ntry_files = {list}")),
        &[
            ("'$uri $uri/'", "{path} for $uri"),
            ("'{path} {path}.html'", "write a list"),
            ("['{path}', '=404']", "leave it out"),
            ("'@app'", "give the route a `proxy`"),
            ("'/index.php?{query}'", "leave out the query"),
            ("'{uri}'", "write {path}"),
            ("'/../{path}'", "`..` as a segment"),
            ("'/{1}'", "no group"),
        ],
    );
    warns(route, &[("root = 'none/{host}'", "none is missing"), ("root = ['public', 'none']", "none is missing")]);
}
