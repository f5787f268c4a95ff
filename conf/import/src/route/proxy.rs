//! `proxy_pass` and `grpc_pass`: the upstream, and the method, path and headers that it gets.

use super::{
    Action, Route, Translator, give_up,
    headers::{is_settable, is_token, one_line},
    public_urls,
};
use crate::{
    findings::Problem,
    nginx::Selector,
    pattern::Pattern,
    syntax::Directive,
    table::{Item, Table},
    trace::{Trace, header_name},
    value::{Part, Value},
};

/// The headers that Turnpike sets by itself, with the values that nginx configs give them.
const DEFAULTS: [(&str, &str); 7] = [
    ("Host", "$http_host"),
    ("X-Real-IP", "$remote_addr $proxy_protocol_addr"),
    ("X-Forwarded-For", "$remote_addr $proxy_add_x_forwarded_for $proxy_protocol_addr $http_x_forwarded_for"),
    ("X-Forwarded-Proto", "$scheme $http_x_forwarded_proto"),
    ("X-Forwarded-Host", "$http_host"),
    ("X-Request-Id", "$request_id"),
    ("Range", "$slice_range"),
];

/// A URL from `proxy_pass`.
pub(super) struct Target {
    pub scheme: String,
    pub authority: String,
    pub path: Value,
    pub query: Value,
}

impl<'a> Translator<'a, '_> {
    pub(super) fn proxy(&self, trace: &mut Trace<'a, '_>, route: &mut Route, handler: &Directive) -> Action {
        let module = if handler.name == "grpc_pass" { "grpc" } else { "proxy" };
        let target = match target(trace, handler) {
            Ok(target) => target,
            Err(advice) => return give_up(trace, handler, &advice),
        };
        let Some(upstream) = self.upstreams.refer(trace, module, &target.scheme, &target.authority) else {
            return give_up(trace, handler, "this is neither an address nor the name of an upstream");
        };
        route.keys.set("proxy", upstream);
        route.set_target(&target.path, &target.query);
        if module == "proxy" {
            request_parts(trace, &mut route.keys);
        }
        request_headers(trace, &mut route.keys, module, &target);
        public_urls::add(trace, &mut route.keys, &target);
        self.app_settings(trace, route, module);
        self.server.notes.add(
            "Apps always get X-Forwarded-For, X-Forwarded-Proto, X-Forwarded-Host and X-Real-IP from Turnpike, and never a \
             client's own, nor another header that claims an address. List a proxy in front in `server.trusted_proxies`.",
        );
        self.server
            .notes
            .add("WebSockets and headers with `_` reach every app, and an app's Server header its clients.");
        if target.path != Value::path() && !route.keys.has("rewrite_location") {
            let note =
                "the removed prefix is sent as X-Forwarded-Prefix, and put back into the app's redirects and cookies";
            self.server.notes.add_at(handler, note);
        }
        Action::Done
    }
}

/// Works out the URL that nginx requests.
pub(super) fn target(trace: &mut Trace, handler: &Directive) -> Result<Target, String> {
    let own_scheme = handler.arg(0).strip_prefix("$scheme://");
    let url = match own_scheme {
        Some(rest) => Value::from(if trace.server.is_tls() { "https://" } else { "http://" }).join(trace.expand(rest)),
        None => trace.expand(handler.arg(0)),
    };
    let (scheme, rest) = match url.leading_text().split_once("://") {
        Some(split) => split,
        None if handler.name == "grpc_pass" => ("grpc", url.leading_text()),
        None => return Err("the URL must start with a fixed http:// or https://".into()),
    };
    let (authority, separator) = match rest.strip_prefix("unix:") {
        Some(path) => path.find(':').map_or((rest, ""), |end| (&rest[..end + "unix:".len()], ":")),
        None => (&rest[..rest.find(['/', '?']).unwrap_or(rest.len())], ""),
    };
    let start = url.leading_text().len() - rest.len() + authority.len() + separator.len();
    let uri = url.strip_prefix(&url.leading_text()[..start]).unwrap_or_default();
    let starts_path = match uri.parts().first() {
        Some(Part::Tail(_) | Part::Text(_)) | None => true,
        Some(Part::Query("?")) => true,
        Some(_) => uri.is_absolute(),
    };
    if !starts_path || authority.is_empty() || authority.ends_with(':') {
        return Err("the upstream depends on the request; write one route for each upstream".into());
    }
    if matches!(uri.parts(), [Part::Group(..)] | [Part::Group(..), Part::Query("?")]) {
        trace.server.notes.add_at(handler, "where the group is empty, the app gets `/` (nginx: the client's path)");
    }
    let (request, has_variables) = (&trace.request, handler.arg(0).contains('$'));
    let (path, query) = match uri.split_query() {
        _ if uri.is_empty() || !has_variables && request.left_location => (request.uri.clone(), request.args.clone()),
        (path, None) if request.uri_has_query && handler.arg(0).ends_with("$uri") => (path, Value::query()),
        // With a variable, the URL is sent as it is, even without the client's query.
        (path, query) if has_variables => (if path.is_empty() { "/".into() } else { path }, query.unwrap_or_default()),
        (path, query) => {
            let matched = request.scope.location().and_then(|location| Selector::of(location).literal());
            let is_exact =
                request.scope.location().is_some_and(|location| matches!(Selector::of(location), Selector::Exact(_)));
            let rest =
                if is_exact { Some(Value::default()) } else { matched.and_then(|text| request.uri.strip_prefix(text)) };
            let rest = rest.ok_or("nginx allows a URI here only in an exact or prefix location")?;
            match query {
                // nginx puts a second `?` before the client's query, so the app sees it in the last parameter.
                Some(query) => {
                    let args = request.args.clone();
                    let has_args = trace.compare(&args, &Pattern::builtin(".").into(), true) != Some(false);
                    (path, if has_args { query.join(rest).join("?").join(args) } else { query.join(rest) })
                }
                None => (path.join(rest), request.args.clone()),
            }
        }
    };
    match path.unknown().or(query.unknown()) {
        Some(variable) => Err(format!("Turnpike has no placeholder for {variable}")),
        None => Ok(Target { scheme: scheme.to_ascii_lowercase(), authority: authority.into(), path, query }),
    }
}

/// Translates `proxy_method`, `proxy_pass_request_headers` and `proxy_pass_request_body`.
fn request_parts(trace: &mut Trace, keys: &mut Table) {
    let scope = trace.request.scope.clone();
    if let Some(line) = scope.get("proxy_method").filter(|line| line.arg(0) != "$request_method") {
        let method = trace.expand(line.arg(0));
        match method.constant().filter(|it| is_token(it) && !it.contains(char::is_lowercase)) {
            Some("HEAD" | "CONNECT") | None => {
                trace.report(Problem::guard(line, "`request_method` takes a fixed method other than HEAD and CONNECT"))
            }
            Some(method) => {
                keys.set("request_method", method);
                trace.server.notes.add_at(line, "HEAD stays HEAD");
            }
        }
    }
    for key in ["pass_request_headers", "pass_request_body"] {
        if scope.flag(&format!("proxy_{key}")) == Some(false) {
            keys.set(key, false);
        }
    }
    // Such an upstream is a third party, which is not to learn the client's address either.
    for name in
        ["X-Forwarded-For", "X-Real-IP"].into_iter().filter(|_| scope.flag("proxy_pass_request_headers") == Some(false))
    {
        keys.set_field("request_headers", name, false);
    }
}

fn request_headers(trace: &mut Trace, keys: &mut Table, module: &str, target: &Target) {
    let (scope, authority) = (trace.request.scope.clone(), &*target.authority);
    let lines = scope.all(&format!("{module}_set_header"));
    // Unless told otherwise, nginx sends the upstream's name as Host.
    let own_host = if authority.starts_with("unix:") { "localhost" } else { authority.trim_end_matches(":80") };
    let own_port = authority.rsplit_once(':').map(|split| split.1).filter(|port| port.parse::<u16>().is_ok());
    let own_port = own_port.unwrap_or(if target.scheme == "https" { "443" } else { "80" });
    keys.set_field("request_headers", "Host", Value::from(own_host));
    for line in lines.iter().filter(|line| is_settable(line.arg(0))) {
        let (name, text) = (line.arg(0), line.arg(1));
        if text == "$proxy_host" && name.eq_ignore_ascii_case("host") {
            continue;
        }
        keys.0.retain(|key, _| key.0 != "request_headers" || !key.1.eq_ignore_ascii_case(name));
        if is_default(trace, name, text) {
            continue;
        }
        // The usual `map` for Forwarded appends to a client's own, which only a trusted proxy may send.
        let relay = trace.table(text.trim_start_matches('$')).filter(|map| map.arg(0) == "$http_forwarded");
        let text = relay.and_then(|map| map.children_named("default").next()).map_or(text, |entry| entry.arg(0));
        let value = trace.expand(&one_line(text).replace("$proxy_host", own_host).replace("$proxy_port", own_port));
        let item: Item = match (value.parts(), value.unknown()) {
            ([Part::AuthHeader(own)], _) if own.eq_ignore_ascii_case(name) => continue,
            ([], _) if name.eq_ignore_ascii_case("host") || name.eq_ignore_ascii_case("proxy") => continue,
            ([], _) => false.into(),
            (_, None) => value.into(),
            (_, Some(variable)) => {
                let advice = format!("Turnpike has no placeholder for {variable}, so the app does not get this header");
                trace.report(Problem::new(line, advice));
                if name.eq_ignore_ascii_case("host") { continue } else { false.into() }
            }
        };
        keys.set_field("request_headers", name, item);
    }
}

/// Whether the app gets this header with no setting.
fn is_default(trace: &mut Trace, name: &str, text: &str) -> bool {
    let is = |wanted: &str| name.eq_ignore_ascii_case(wanted);
    let names_header = |text: &str| text.strip_prefix("$http_").is_some_and(|own| is(&header_name(own)));
    let is_forwarding = name.to_ascii_lowercase().starts_with("x-forwarded-");
    // A `map` that prefers what a proxy in front has sent is what `trusted_proxies` is for.
    let is_relayed =
        is_forwarding && trace.table(text.trim_start_matches('$')).is_some_and(|map| names_header(map.arg(0)));
    // Turnpike passes a trusted proxy's list on, to which its clients can add what they like.
    if is("X-Forwarded-For") && text == "$remote_addr" && trace.request.scope.get("set_real_ip_from").is_some() {
        return false;
    }
    let is_host = is("Host") || is("X-Forwarded-Host");
    DEFAULTS.iter().any(|(own, usual)| is(own) && usual.split(' ').any(|usual| usual == text))
        || is_relayed && !is("X-Forwarded-Port") && !is("X-Forwarded-Ssl")
        || names_header(text) && !is_forwarding && trace.request.scope.flag("proxy_pass_request_headers") != Some(false)
        // `$host` lacks the port, which clients send only if it is not the usual one.
        || is_host && text == "$host" && trace.server.has_usual_ports()
        || is("X-Forwarded-Proto") && text == "https" && trace.server.is_tls_only()
}
