//! The settings that need no more than a new name and unit.

use super::{Route, Translator, cache, headers, logs};
use crate::{
    findings::Problem,
    nginx::units,
    syntax::Directive,
    table::{Item, Table},
    trace::Trace,
};

/// The default of most timeouts, in nginx and in Turnpike.
const DEFAULT_TIMEOUT: u64 = 60 * units::SECOND;
/// What Turnpike always does, though nginx can turn it off.
const IGNORED_OFF: [(&str, &str); 3] = [
    ("merge_slashes", "routes always see a path with its slashes merged, while an app gets it as it was sent"),
    ("etag", "files always have an ETag"),
    ("if_modified_since", "If-Modified-Since is always obeyed"),
];

impl<'a> Translator<'a, '_> {
    /// Adds the settings that any route may have.
    pub(super) fn add_settings(&self, trace: &mut Trace<'a, '_>, route: &mut Route) {
        let scope = trace.request.scope.clone();
        let module =
            scope.handler(&["proxy_pass", "grpc_pass", "fastcgi_pass", "uwsgi_pass"]).filter(|_| route.has_app());
        let module = module.map(|handler| handler.name.trim_end_matches("_pass"));
        headers::add(trace, route, module);
        logs::add(trace, &mut route.keys);
        if !route.keys.has("redirect") {
            self.add_error_pages(
                trace,
                route,
                module.is_some_and(|module| scope.is_on(&format!("{module}_intercept_errors"))),
            );
        }
        if let Some(line) = scope.get("keepalive_timeout").filter(|line| line.args.len() == 2) {
            self.server.notes.add_at(line, "responses have no Keep-Alive header");
        }
        let naming = [("port_in_redirect", false), ("server_name_in_redirect", true)].into_iter();
        for line in naming.filter(|&(name, flag)| scope.flag(name) == Some(flag)).filter_map(|it| scope.get(it.0)) {
            self.server.notes.add_at(line, "a redirect to a path keeps the host and port that the client has used");
        }
        if !route.has_app() && !route.keys.has("root") {
            return;
        }
        for (name, note) in IGNORED_OFF {
            scope.get(name).filter(|line| line.arg(0) == "off").inspect(|line| self.server.notes.add_at(line, note));
        }
        let keys = &mut route.keys;
        keys.set("max_body", trace.request.max_body.map_or(false.into(), |bytes| Item::from(units::size_text(bytes))));
        if ["gzip", "brotli", "zstd"].iter().any(|name| scope.is_on(name)) {
            keys.set("compress", true);
        }
        for (field, directive) in [("body", "client_body_timeout"), ("send", "send_timeout")] {
            set_time(keys, "timeouts", field, scope.get(directive), DEFAULT_TIMEOUT)
                .unwrap_or_else(|it| trace.report(it));
        }
        max_rate(trace, keys, module == Some("proxy") && scope.flag("proxy_buffering") != Some(false));
    }

    /// Adds the settings of a route with an upstream. `module` is the prefix of the handler's directives.
    pub(super) fn app_settings(&self, trace: &mut Trace<'a, '_>, route: &mut Route, module: &str) {
        let (scope, keys) = (trace.request.scope.clone(), &mut route.keys);
        let get = |name: &str| scope.get(&format!("{module}_{name}"));
        let time = |line: &&Directive| units::time(line.arg(0));
        // Turnpike has one timeout for both directions.
        let longer_send = get("send_timeout").filter(|line| time(line) > Some(DEFAULT_TIMEOUT));
        let upstream = [get("read_timeout"), longer_send].into_iter().flatten().max_by_key(time);
        let tunnel = upstream.filter(|line| module != "fastcgi" && time(line) > Some(units::HOUR));
        for (field, line, default) in
            [("connect", get("connect_timeout"), 5000), ("upstream", upstream, DEFAULT_TIMEOUT), ("tunnel", tunnel, 0)]
        {
            set_time(keys, "timeouts", field, line, default).unwrap_or_else(|problem| trace.report(problem));
        }
        if scope.flag(&format!("{module}_request_buffering")) == Some(false) {
            keys.set("buffer_request", false);
        }
        if let Some(buffers) = scope
            .flag(&format!("{module}_buffering"))
            .filter(|&buffers| buffers != matches!(module, "fastcgi" | "uwsgi"))
        {
            keys.set("buffer_response", buffers);
        }
        headers::add_for_app(trace, keys);
        cache::add(trace, keys, module);
        self.add_accel_redirect(trace, keys);
    }
}

/// `proxy_limit_rate` holds only for a response that nginx buffers.
fn max_rate(trace: &mut Trace, keys: &mut Table, is_buffered: bool) {
    let scope = trace.request.scope.clone();
    // `set $limit_rate` overrides the directive.
    let assigned = trace.expand("$limit_rate");
    let is_assigned = !assigned.is_empty() && assigned.unknown().as_deref() != Some("$limit_rate");
    for (key, directive) in [("max_rate", "limit_rate"), ("max_rate_after", "limit_rate_after")] {
        let (line, value) = match scope.get(directive) {
            _ if key == "max_rate" && is_assigned => (scope.block(), assigned.clone()),
            Some(line) if key == "max_rate" || keys.has("max_rate") => (line, trace.expand(line.arg(0))),
            None if key == "max_rate"
                && is_buffered
                && let Some(line) = scope.get("proxy_limit_rate") =>
            {
                (line, trace.expand(line.arg(0)))
            }
            _ => return,
        };
        match value.constant().and_then(|text| if text.is_empty() { Some(0) } else { units::size(text) }) {
            Some(0) => {}
            Some(bytes) => keys.set(key, units::size_text(bytes)),
            None => trace.report(Problem::new(line, format!("set `{key}` to a fixed size"))),
        }
    }
}

/// Sets a time from a directive, unless it is `default` milliseconds.
pub fn set_time(
    keys: &mut Table,
    name: &'static str,
    field: &str,
    line: Option<&Directive>,
    default: u64,
) -> Result<(), Problem> {
    let Some(line) = line else { return Ok(()) };
    match units::time(line.arg(0)).ok_or_else(|| Problem::new(line, "this is not a time"))? {
        time if time == default => {}
        0 if name == "keepalive_timeout" => keys.set(name, "0s"),
        time => keys.set_field(name, field, units::time_text(time)),
    }
    Ok(())
}
