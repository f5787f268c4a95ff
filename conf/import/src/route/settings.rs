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

impl<'a> Translator<'a, '_> {
    /// Adds the settings that any route may have.
    pub(super) fn add_settings(&self, trace: &mut Trace<'a, '_>, route: &mut Route) {
        let scope = trace.request.scope.clone();
        let module = scope.handler(&["proxy_pass", "grpc_pass", "fastcgi_pass"]).filter(|_| route.has_app());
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
        if !route.has_app() && !route.keys.has("root") {
            return;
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
        for (key, directive) in [("max_rate", "limit_rate"), ("max_rate_after", "limit_rate_after")] {
            let line = scope.get(directive).or_else(|| {
                scope.own("set").iter().copied().rfind(|set| set.arg(0).strip_prefix('$') == Some(directive))
            });
            let Some(line) = line.filter(|_| key == "max_rate" || keys.has("max_rate")) else { continue };
            match trace.expand(line.arg(usize::from(line.name == "set"))).constant().and_then(units::size) {
                Some(0) => {}
                Some(bytes) => keys.set(key, units::size_text(bytes)),
                None => trace.report(Problem::new(line, format!("set `{key}` to a fixed size"))),
            }
        }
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
        if let Some(buffers) =
            scope.flag(&format!("{module}_buffering")).filter(|&buffers| buffers != (module == "fastcgi"))
        {
            keys.set("buffer_response", buffers);
        }
        cache::add(trace, keys, module);
        self.add_accel_redirect(trace, keys);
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
