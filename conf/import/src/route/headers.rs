//! Response headers: `add_header`, `expires`, the `…_hide_header` directives and those of the headers-more module.

use super::{Route, header_cases};
use crate::{
    findings::Problem,
    nginx::units,
    syntax::Directive,
    table::{Item, Table},
    trace::{Trace, header_name},
    value::{Part, Value},
};

/// The headers that belong to one connection, which Turnpike sets by itself.
const FRAMING: &str = "connection content-length keep-alive proxy-connection te trailer transfer-encoding upgrade";
/// The headers that only protect, and so are sent with errors too, whether or not nginx was told `always`.
const PROTECTIVE: &str = "strict-transport-security content-security-policy x-frame-options x-content-type-options \
    x-xss-protection referrer-policy permissions-policy feature-policy x-robots-tag x-download-options \
    x-permitted-cross-domain-policies cross-origin-opener-policy";

fn is_listed(names: &str, name: &str) -> bool {
    names.split_whitespace().any(|listed| listed.eq_ignore_ascii_case(name))
}

pub fn is_token(name: &str) -> bool {
    !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"!#$%&'*+-.^_`|~".contains(&byte))
}

pub(super) fn is_settable(name: &str) -> bool {
    is_token(name) && !is_listed(FRAMING, name)
}

/// Joins the lines of a value that the config has broken up, as is usual for a long Content-Security-Policy.
pub(super) fn one_line(text: &str) -> String {
    text.split(['\n', '\r']).map(str::trim).collect::<Vec<_>>().join(" ")
}

/// What is done to one header.
struct Header {
    name: String,
    values: Vec<Value>,
    /// Whether the values take the place of the app's.
    replaces: bool,
    on_errors: bool,
}

/// Sets the route's `response_headers` and `cache_control`. `module` is the prefix of the handler's directives.
pub(super) fn add(trace: &mut Trace, route: &mut Route, module: Option<&str>) {
    let (scope, mut written) = (trace.request.scope.clone(), Vec::new());
    let added = scope.all("add_header").iter().map(|&line| (line, line.arg(0).trim_end_matches(':')));
    for (line, name) in added.chain(scope.get("expires").map(|line| (line, "Cache-Control"))) {
        let is_wanted = |other: &str| other.eq_ignore_ascii_case(name);
        if line.args.iter().any(|arg| arg.contains('$'))
            && !written.iter().copied().any(is_wanted)
            && let Some(rules) =
                header_cases::rules(trace, route, line, |trace, route| add_some(trace, route, module, is_wanted))
        {
            route.keys.set_field("response_headers", name, rules);
            written.push(name);
        }
    }
    add_some(trace, route, module, |name| !written.iter().any(|other| other.eq_ignore_ascii_case(name)));
}

/// Sets the headers whose names are wanted. The trace forks where their values depend on the request.
fn add_some(trace: &mut Trace, route: &mut Route, module: Option<&str>, is_wanted: impl Fn(&str) -> bool) {
    let (scope, mut headers) = (trace.request.scope.clone(), Vec::new());
    for line in module.map_or(&[][..], |module| scope.all(&format!("{module}_hide_header"))) {
        let hidden = header(&mut headers, line.arg(0));
        (hidden.replaces, hidden.on_errors) = (true, true);
    }
    if let Some(line) = scope.get("expires").filter(|_| is_wanted("Cache-Control")) {
        match by_response(trace, line.arg(0)) {
            Some(map) => by_map(trace, route, line, "Cache-Control", map),
            None if let Some(value) = expires(trace, line, &line.args.join(" ")) => {
                let header = header(&mut headers, "Cache-Control");
                (header.values, header.replaces) = (vec![value], true);
            }
            None => {}
        }
    }
    for line in scope.all("add_header") {
        let name = line.arg(0).trim_end_matches(':');
        match by_response(trace, line.arg(1)) {
            _ if !is_wanted(name) => {}
            Some(map) => by_map(trace, route, line, name, map),
            // nginx replaces these two. With the present date, no copy is ever current, as with no header at all.
            None if is_listed("etag last-modified", name) => {
                let values = (line.arg(1) != "$date_gmt").then(|| value(trace, line, name, line.arg(1))).flatten();
                let (values, on_errors) = (values.into_iter().collect(), line.has_arg("always"));
                *header(&mut headers, name) = Header { name: name.into(), values, replaces: true, on_errors };
            }
            None if let Some(value) = value(trace, line, name, line.arg(1)) => {
                let header = header(&mut headers, name);
                header.values.push(value);
                header.on_errors |= line.has_arg("always") || is_listed(PROTECTIVE, name);
                if !line.has_arg("always") && is_listed(PROTECTIVE, name) {
                    trace.server.notes.add("Security headers such as X-Frame-Options are sent with errors too.");
                }
            }
            None => {}
        }
    }
    // The lines of headers-more add up from the outside in.
    let levels: Vec<_> = scope.levels().collect();
    for line in levels
        .iter()
        .rev()
        .flat_map(|level| level.own("more_set_headers").iter().chain(level.own("more_clear_headers")))
    {
        if line.args.iter().any(|arg| arg.starts_with('-') || arg.ends_with('*') && !arg.contains(':')) {
            trace.report(Problem::new(
                line,
                "set these in `response_headers`, which has `types` but no statuses or wildcards",
            ));
            continue;
        }
        for (name, text) in line.args.iter().map(|arg| arg.split_once(':').unwrap_or((arg, ""))) {
            let values = value(trace, line, name, text.trim()).into_iter().collect();
            *header(&mut headers, name) = Header { name: name.into(), values, replaces: true, on_errors: true };
        }
    }
    headers.retain(|header| is_settable(&header.name) && is_wanted(&header.name));
    headers.into_iter().for_each(|header| write(route, header));
}

/// Translates the lines of headers-more for the request. `proxy_set_header` runs later, and so overrides them.
pub(super) fn add_for_app(trace: &mut Trace, keys: &mut Table) {
    let scope = trace.request.scope.clone();
    let lines = scope.levels().flat_map(|level| level.block().children().iter().rev());
    for line in lines.filter(|line| matches!(&*line.name, "more_set_input_headers" | "more_clear_input_headers")) {
        for (name, text) in line.args.iter().map(|arg| arg.split_once(':').unwrap_or((arg, ""))) {
            let value = trace.expand(text.trim());
            let is_plain = is_settable(name) && !name.starts_with('-') && !name.ends_with('*');
            if !is_plain || value.unknown().is_some() || name.eq_ignore_ascii_case("host") {
                // The line may keep a client from sending a header that the app trusts.
                trace.report(Problem::guard(line, "set this in `request_headers`, which has no wildcards or options"));
            } else if !keys.0.keys().any(|key| key.0 == "request_headers" && key.1.eq_ignore_ascii_case(name)) {
                keys.set_field(
                    "request_headers",
                    name,
                    if value.is_empty() { false.into() } else { Item::from(value) },
                );
            }
        }
    }
}

fn header<'h>(headers: &'h mut Vec<Header>, name: &str) -> &'h mut Header {
    let index = headers.iter().position(|header| header.name.eq_ignore_ascii_case(name)).unwrap_or_else(|| {
        headers.push(Header { name: name.into(), values: Vec::new(), replaces: false, on_errors: false });
        headers.len() - 1
    });
    &mut headers[index]
}

/// Returns a header's value, or `None` if no such header is to be added.
fn value(trace: &mut Trace, line: &Directive, name: &str, text: &str) -> Option<Value> {
    if text.contains("$upstream_cache_status") {
        trace.server.notes.add_at(line, "the cache says what it did in Cache-Status");
        return None;
    }
    let value = trace.expand(&one_line(text));
    if let Some(variable) = value.unknown() {
        trace.report(Problem::new(
            line,
            format!("Turnpike has no placeholder for {variable}, so this header is not sent"),
        ));
        return None;
    }
    let is_automatic = value == Part::AuthHeader("Set-Cookie".into()).into()
        || name.eq_ignore_ascii_case("alt-svc") && value.leading_text().starts_with("h3");
    (!value.is_empty() && !is_automatic).then_some(value)
}

fn write(route: &mut Route, Header { name, values, replaces, on_errors }: Header) {
    let is = |wanted: &str| name.eq_ignore_ascii_case(wanted);
    let constants: Option<Vec<_>> = values.iter().map(Value::constant).collect();
    let is_file = route.keys.has("root") && !route.has_app();
    // A fixed candidate gets `no-cache`, whatever `cache_control` says.
    let is_fixed = |tried: &Item| matches!(tried, Item::Template(path) if path.constant().is_some());
    let has_fixed = route.keys.get("try_files").is_some_and(|tried| tried.items().iter().any(is_fixed));
    let item = match constants {
        _ if is("date") || values.is_empty() && !replaces => return,
        _ if values.is_empty() => false.into(),
        Some(values) if is("cache-control") && is_file && !has_fixed => {
            return route.keys.set("cache_control", values.join(", "));
        }
        _ if is("content-type") && !route.has_app() => Item::list(values.last().cloned()),
        _ if replaces && on_errors => Item::list(values),
        _ => {
            let errors = (!on_errors).then_some(false.into());
            // A .svgz file has its coding already, and a second one would garble it.
            let replaces = replaces || (is("content-encoding") || is("cache-control")) && is_file;
            Item::inline([(if replaces { "set" } else { "add" }, Some(Item::list(values))), ("errors", errors)])
        }
    };
    route.keys.set_field("response_headers", &name, item);
}

/// Returns the Cache-Control that `expires` sends, or `None` for `off`.
pub(super) fn expires(trace: &mut Trace, line: &Directive, text: &str) -> Option<Value> {
    let value = trace.expand(text);
    let seconds = match value.constant().unwrap_or("?") {
        "off" | "" => return None,
        "max" => Some(10 * 365 * 24 * 3600),
        time if time == "epoch" || time.starts_with('-') => return Some("no-cache".into()),
        time => units::time(time.trim_start_matches('+')).map(|milliseconds| milliseconds / units::SECOND),
    };
    match seconds {
        Some(_) => trace.server.notes.add("`expires` becomes Cache-Control alone, which clients prefer to Expires."),
        None => trace.report(Problem::new(line, "set `cache_control` to a fixed max-age")),
    }
    Some(Value::from(&*format!("max-age={}", seconds?)))
}

/// Returns the `map`, if the text is a variable that depends on the response.
fn by_response<'a>(trace: &Trace<'a, '_>, text: &str) -> Option<&'a Directive> {
    let map = trace.table(text.strip_prefix('$')?)?;
    ["$sent_http_", "$upstream_http_", "$status"].iter().any(|start| map.arg(0).starts_with(start)).then_some(map)
}

/// Translates the two idioms for such a `map`: a value for each content type, and a value that the app may override.
fn by_map(trace: &mut Trace, route: &mut Route, line: &Directive, name: &str, map: &Directive) {
    let mut value = |entry: &Directive| match line.name == "expires" {
        true => expires(trace, line, entry.arg(0)),
        false => value(trace, line, name, entry.arg(0)),
    };
    let (defaults, entries): (Vec<_>, Vec<_>) = map.children().iter().partition(|entry| entry.name == "default");
    let default = defaults.first().and_then(|entry| value(entry));
    let entries: Vec<_> = entries.into_iter().map(|entry| (&*entry.name, value(entry))).collect();
    let source = header_name(map.arg(0).split_once("_http_").map_or("", |split| split.1));
    let errors = || ("errors", (!line.has_arg("always") && !is_listed(PROTECTIVE, name)).then_some(false.into()));
    let item = match (&entries[..], default) {
        ([("", Some(value))], None) if source.eq_ignore_ascii_case(name) => {
            Some(Item::inline([("default", Some(value.clone().into())), errors()]))
        }
        (_, Some(value))
            if map.arg(0) == "$status" && entries.iter().all(|entry| matches!(entry, ("204" | "304", None))) =>
        {
            trace.server.notes.add_at(line, "this header is sent with responses that have no body too");
            Some(Item::inline([("add", Some(value.into())), errors()]))
        }
        (_, default)
            if source == "Content-Type" && (default.is_none() || entries.iter().all(|entry| entry.1.is_some())) =>
        {
            let rule = |value: Value, types: Option<Item>| {
                Item::inline([("set", Some(value.into())), ("types", types), errors()])
            };
            let typed: Vec<_> = entries.iter().filter(|entry| !entry.0.is_empty()).collect();
            let typed = typed.chunk_by(|a, b| a.1 == b.1).rev().filter_map(|same| {
                let types: Option<Vec<_>> = same.iter().map(|entry| media_type(entry.0)).collect();
                same[0].1.clone().map(|value| Some(rule(value, Some(Item::list(types?)))))
            });
            let rules: Option<Vec<_>> = default.map(|value| Some(rule(value, None))).into_iter().chain(typed).collect();
            rules.map(Item::list)
        }
        _ => None,
    };
    match item {
        Some(item) if item.items().is_empty() => {}
        Some(item) => route.keys.set_field("response_headers", name, item),
        None => trace.report(Problem::new(
            line,
            "a header can depend only on the response's type, or on whether the app set it",
        )),
    }
}

/// Turns a key such as `text/css` or `~^image/` into an entry of `types`.
fn media_type(key: &str) -> Option<String> {
    let text = key.trim_start_matches(['~', '*', '^']).trim_end_matches(['$', '*', '.']).replace('\\', "");
    let (kind, subtype) = text.split(';').next()?.split_once('/')?;
    let is_name = |name: &str| name.chars().all(|each| each.is_ascii_alphanumeric() || "-+.".contains(each));
    (is_name(kind) && is_name(subtype) && !kind.is_empty())
        .then(|| format!("{kind}/{}", if subtype.is_empty() { "*" } else { subtype }))
}
