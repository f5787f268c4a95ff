//! Placeholders and braces.

use turnpike_conf::{
    Action, LogFormat, LogPlaceholder, Placeholder,
    TemplatePart::{self, Outcome, Request},
};

use crate::{answering, load, refuses, route, warns, with_site};

fn header(value: &str) -> String {
    answering(&format!("regex = '(a)(b)'\nresponse_headers.X = '{value}'"))
}

fn parts(value: &str) -> Vec<TemplatePart> {
    load(&header(value)).sites[0].routes[0].settings.response_headers[0].values[0].parts.clone()
}

fn text(text: &str) -> TemplatePart {
    TemplatePart::Text(text.into())
}

#[test]
fn names_in_braces_are_placeholders() {
    let (header, cookie) = (Placeholder::Header("X-A".into()), Placeholder::Cookie("Id".into()));
    let expected =
        [Request(Placeholder::Host), text(":"), Request(header), Request(cookie), Request(Placeholder::Capture(2))];
    assert_eq!(parts("{Host}:{header.X-A}{cookie.Id}{2}"), expected);
}

#[test]
fn other_braces_are_text() {
    for value in [r#"{"a":1}"#, r#"{"a":{"b":[{}]}}"#, "}{", "{host: 1}", "{ a b }"] {
        assert_eq!(parts(value), [text(value)]);
    }
    assert_eq!(parts("{{host}} $${{other}}"), [text("{host} ${other}")]);
}

#[test]
fn a_log_format_may_be_json_with_placeholders() {
    let LogFormat::Template(format) = &*load(&with_site(r#"log.format = '{"s":{status}}'"#)).log.format else {
        panic!()
    };
    assert_eq!(format.parts, [text(r#"{"s":"#), Outcome(LogPlaceholder::Status), text("}")]);
}

#[test]
fn the_text_of_a_url_is_encoded_once() {
    let config = load(&route("redirect = '/ö b%2F?q={query}#top'"));
    let Action::Redirect { to, .. } = &config.sites[0].routes[0].action else { panic!() };
    assert_eq!(to.parts, [text("/%C3%B6%20b%2F?q="), Request(Placeholder::Query), text("#top")]);
    refuses(route, &[("redirect = '/100%'", "%25")]);
}

#[test]
fn faulty_placeholders_are_refused() {
    refuses(
        header,
        &[
            ("{hots}", "did you mean `host`?"),
            ("{remote_addr}", "did you mean `{client_ip}`?"),
            ("{zzzzzz}", "write {{zzzzzz}}"),
            ("https://{host/a", "write {host}"),
            ("{ uri }", "write {uri}"),
            ("{header.}", "unknown placeholder"),
            ("{01}", "unknown placeholder"),
            ("{+1}", "unknown placeholder"),
            ("{status}", "only in `log.format`"),
            ("{3}", "no group for `{3}`"),
        ],
    );
    refuses(answering, &[("regex = ['(a)', 'b']\nrewrite = '/{1}'", "no group")]);
    refuses(with_site, &[("defaults.request_headers.X = '{1}'", "no group")]);
}

#[test]
fn variables_of_nginx_are_pointed_out() {
    warns(header, &[("$remote_addr", "{client_ip}"), ("a $http_user_agent", "{header.user-agent}"), ("/$2", "{2}")]);
    assert_eq!(parts("$3 or $price"), [text("$3 or $price")]);
}
