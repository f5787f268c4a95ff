//! Guards that depend on a header or a query parameter, which apps read in different ways.

use crate::harness::{App, Server, Setup};

#[test]
fn a_guard_on_a_header_or_query_covers_the_spellings_that_apps_accept() {
    let app = App::listen().saying("app");
    let server: Server = Setup::new().var("APP", app.address()).start(
        "[[site.route]]\nheader = { X-Internal = '1' }\nproxy = '$APP'\n\
         [[site.route]]\nheader = { X-Debug = '.' }\nrespond = 403\n\
         [[site.route]]\nprefix = '/admin'\nquery = { action = '^drop$' }\nrespond = 403\n\
         [[site.route]]\nproxy = '$APP'",
    );
    let headers =
        [&["X_Debug: 1"][..], &["x.debug: 1", "X_Internal: 1"], &["X_Other: 1"], &["X_Debug: 1", "X-Internal: 1"]];
    assert_eq!(headers.map(|headers| server.ask("GET /", headers, "").status), [403, 403, 200, 200]);
    let targets = ["/admin?a=1;action=drop", "/ADMIN?action=drop;a", "/admin?a=1;action=keep", "/?a;action=drop"];
    assert_eq!(targets.map(|target| server.get(target).status), [403, 403, 200, 200]);
}

#[test]
fn a_guard_on_a_parameter_covers_its_name_in_any_case() {
    let app = App::listen().saying("app");
    let server: Server = Setup::new().var("APP", app.address()).start(
        "[[site.route]]\nquery = { doAction = '^drop$', force = '^1$' }\nrespond = 403\n[[site.route]]\nproxy = '$APP'",
    );
    let queries = ["doaction=drop&force=1", "doAction=drop&%46ORCE=1", "doaction=keep&force=1", "DOACTION=drop"];
    assert_eq!(queries.map(|query| server.get(&format!("/?{query}")).status), [403, 403, 200, 200]);
}

#[test]
fn an_exception_by_a_parameter_needs_all_its_values_to_match() {
    let app = App::listen().saying("app");
    let listed = "query = { do = '^(view|list)$' }";
    let open_first = format!("[[site.route]]\n{listed}\nproxy = '$APP'\n[[site.route]]\nrespond = 403");
    let guard_first = format!("[[site.route]]\nnot = {{ {listed} }}\nrespond = 403\n[[site.route]]\nproxy = '$APP'");
    let by_address = format!("[[site.route]]\n{listed}\nproxy = '$APP'\n[[site.route]]\nallow = []\nproxy = '$APP'");
    let lifted =
        format!("[[site]]\nlisten = '$ADDR'\nallow = []\n[[site.route]]\n{listed}\nallow = false\nproxy = '$APP'");
    for routes in [open_first, guard_first, by_address, lifted] {
        let server: Server = Setup::new().var("APP", app.address()).start(&routes);
        for (status, queries) in [
            (200, ["do=view", "do=view&do=list", "do=view&a=1&a=2", "do=view&undo=drop", "do=view&DO=list"]),
            (403, ["do=drop&do=view", "do=view&do=drop", "DO=drop&do=view", "do=view&a;%64o=drop", "DO=view"]),
        ] {
            assert_eq!(queries.map(|query| server.get(&format!("/?{query}")).status), [status; 5], "{routes}");
        }
        assert_eq!(["/?do=view&do=view;drop", "/?do=view&+do[]=drop"].map(|it| server.get(it).status), [403; 2]);
    }
}

#[test]
fn a_limit_that_matches_only_for_some_apps_hides_no_guard_below_it() {
    let app = App::listen().saying("app");
    let server: Server = Setup::new().var("APP", app.address()).start(
        "[[site.route]]\nquery = { s = '.' }\nrate_limit = { rate = '1000/s' }\nproxy = '$APP'\n\
         [[site.route]]\nquery = { do = '^drop$' }\nrespond = 403\n\
         [[site.route]]\nproxy = '$APP'",
    );
    assert_eq!(["/?S=1&DO=drop", "/?S=1"].map(|target| server.get(target).status), [403, 200]);
}

#[test]
fn a_method_override_that_no_route_takes_gets_the_rules_of_the_site() {
    let app = App::listen().saying("app");
    let server: Server = Setup::new().var("APP", app.address()).start(
        "[[site]]\nlisten = '$ADDR'\nallow = []\n[[site.route]]\nmethods = 'POST'\nallow = false\nproxy = '$APP'",
    );
    let lines = ["POST /", "POST /?_method=POST", "POST /?_method=DELETE"];
    assert_eq!(lines.map(|line| server.ask(line, &[], "").status), [200, 200, 403]);
}

#[test]
fn a_repeated_parameter_still_selects_a_route_that_passes_no_guard() {
    let (one, other) = (App::listen().saying("one"), App::listen().saying("other"));
    let server: Server = Setup::new().var("ONE", one.address()).var("OTHER", other.address()).start(
        "[[site.route]]\nprefix = '/admin'\nrespond = 403\n\
         [[site.route]]\nquery = { tag = '^a$' }\nproxy = '$ONE'\n\
         [[site.route]]\nproxy = '$OTHER'",
    );
    assert_eq!(["/?tag=b&tag=a", "/?TAG=a"].map(|target| server.get(target).text().to_owned()), ["one", "other"]);
}
