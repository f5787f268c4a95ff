//! `proxy_cache` and `fastcgi_cache`.

use crate::{
    findings::Problem,
    nginx::{Scope, units},
    syntax::Directive,
    table::{Item, Table},
    trace::Trace,
    value::{Part, Value},
};

/// The requests that Turnpike's cache handles correctly by itself.
const HANDLED: [&str; 4] = ["$http_upgrade", "$http_authorization", "$http_pragma", "$http_cache_control"];
/// nginx's default for how long an unused response is kept, which bounds how long it may serve a stale one.
const INACTIVE: u64 = 600 * units::SECOND;

pub(super) fn add(trace: &mut Trace, keys: &mut Table, module: &str) {
    let scope = trace.request.scope.clone();
    let all = |name: &str| scope.all(&format!("{module}_{name}"));
    if let Some(line) = scope.get("slice") {
        trace.server.notes.add_at(line, "the app is asked for whole responses, which `cache.max_object` limits");
    }
    let Some(zone) = scope.unless_off(&format!("{module}_cache")) else { return };
    let mut cookies = Vec::new();
    for line in all("cache_bypass").iter().chain(all("no_cache")) {
        for text in line.args.iter().filter(|text| !HANDLED.contains(&text.as_str())) {
            if let Some(name) = text.strip_prefix("$cookie_").filter(|name| !name.contains('$')) {
                cookies.extend((!cookies.contains(&name)).then_some(name));
                continue;
            }
            match trace.is_true(text) {
                Some(false) => {}
                Some(true) => return,
                None => {
                    return trace.report(Problem::new(line, "no matcher can express this, so nothing is cached here"));
                }
            }
        }
    }
    if let Some(line) = all("ignore_headers").first() {
        trace.server.notes.add_at(line, "the cache obeys the app's headers, and stores no response that sets a cookie");
    }
    let lifetime =
        all("cache_valid").iter().find(|line| line.args.len() == 1 || line.has_arg("200") || line.has_arg("any"));
    let lifetime = lifetime.and_then(|line| units::time(line.args.last()?)).filter(|&time| time > 0);
    let stale = scope.unless_off(&format!("{module}_cache_use_stale")).map(|_| inactive(&scope, module, zone));
    let key = all("cache_key").last().and_then(|line| extra_key(trace, line));
    let [lifetime, stale] = [lifetime, stale].map(|time| time.map(|time| units::time_text(time).into()));
    let cookies = (!cookies.is_empty()).then(|| Item::list(cookies));
    if lifetime.is_some() {
        trace.server.notes.add(
            "`cache.lifetime` is the time for status 200, and holds for all that may be cached. It does not apply to \
                 requests with a cookie, unless `bypass_cookies` is set.",
        );
    }
    match Item::inline([("lifetime", lifetime), ("stale", stale), ("bypass_cookies", cookies), ("key", key)]) {
        Item::Inline(fields) if fields.is_empty() => keys.set("cache", true),
        table => keys.set("cache", table),
    }
}

fn inactive(scope: &Scope, module: &str, zone: &Directive) -> u64 {
    let is_named =
        |path: &&&Directive| path.option("keys_zone").is_some_and(|own| own.split(':').next() == Some(zone.arg(0)));
    let path = scope.all(&format!("{module}_cache_path")).iter().find(is_named);
    path.and_then(|path| units::time(path.option("inactive")?)).unwrap_or(INACTIVE)
}

/// Returns what a key holds besides the URL, which is always part of Turnpike's.
fn extra_key(trace: &mut Trace, line: &Directive) -> Option<Item> {
    let key = trace.expand(&line.arg(0).replace("$proxy_host", ""));
    let mut extra = Value::default();
    for part in key.parts() {
        match part {
            Part::Header(name) if name == "Host" || name == "Range" => {}
            Part::Header(_) | Part::Cookie(_) | Part::AuthHeader(_) | Part::Placeholder("client_ip" | "user") => {
                extra = extra.clone().join(if extra.is_empty() { "" } else { " " }).join(part.clone());
            }
            Part::Unknown(name) => {
                trace.report(Problem::guard(line, format!("`cache.key` has no placeholder for ${name}")))
            }
            _ => {}
        }
    }
    (!extra.is_empty()).then(|| extra.into())
}
