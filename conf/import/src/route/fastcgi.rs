//! The CGI variables, the route for `uwsgi_pass`, and that for a `fastcgi_pass` that runs no PHP script.

use super::{Action, Route, Translator, give_up, headers::is_token};
use crate::{
    condition::Condition,
    findings::Problem,
    pattern::Pattern,
    syntax::Directive,
    table::{Item, Table},
    trace::Trace,
    value::{Part, Value},
};

/// The variables that Turnpike sets by itself, with the values that nginx configs give them.
const STANDARD: [(&str, &str); 21] = [
    ("QUERY_STRING", "$query_string $args"),
    ("REQUEST_METHOD", "$request_method"),
    ("CONTENT_TYPE", "$content_type"),
    ("CONTENT_LENGTH", "$content_length"),
    ("REQUEST_URI", "$request_uri"),
    ("DOCUMENT_URI", "$document_uri $uri"),
    ("SERVER_PROTOCOL", "$server_protocol"),
    ("REQUEST_SCHEME", "$scheme"),
    ("HTTPS", "$https"),
    ("GATEWAY_INTERFACE", "*"),
    ("SERVER_SOFTWARE", "*"),
    ("REMOTE_ADDR", "$remote_addr"),
    ("REMOTE_PORT", "$remote_port"),
    ("REMOTE_USER", "$remote_user"),
    ("SERVER_ADDR", "$server_addr"),
    ("SERVER_PORT", "$server_port"),
    ("SERVER_NAME", "$server_name $host"),
    ("REDIRECT_STATUS", "200"),
    ("HTTP_HOST", "$host $http_host $host$is_request_port$request_port"),
    ("HTTP_AUTHORIZATION", "$http_authorization"),
    ("HTTP_PROXY", "*"),
];

const UWSGI_NOTE: &str = "uWSGI gets no DOCUMENT_ROOT, and a few more variables, such as HTTP_X_FORWARDED_FOR. \
    If cookies are large, raise its `buffer-size`.";

impl<'a> Translator<'a, '_> {
    pub(super) fn fastcgi(
        &self,
        trace: &mut Trace<'a, '_>,
        route: &mut Route,
        handler: &Directive,
        has_try_files: bool,
    ) -> Action {
        let (module, key) =
            if handler.name == "uwsgi_pass" { ("uwsgi", "uwsgi_params") } else { ("fastcgi", "fastcgi_params") };
        if has_try_files {
            return give_up(trace, handler, &format!("`{module}` cannot be limited to paths whose file exists"));
        }
        if handler.arg(0).starts_with("suwsgi://") {
            return give_up(trace, handler, "`uwsgi` has no TLS; have uWSGI serve HTTPS, and use `proxy`");
        }
        let address = trace.expand(handler.arg(0).trim_start_matches("uwsgi://"));
        let Some(upstream) = address.constant().and_then(|address| self.upstreams.refer(trace, module, "", address))
        else {
            return give_up(trace, handler, &format!("`{module}` takes one fixed address, or the name of an upstream"));
        };
        route.keys.set(module, upstream);
        let uri = trace.request.uri.clone();
        route.set_target(&uri, &trace.request.args.clone());
        trace.split_script_name();
        let is_implied = |trace: &mut Trace, param: &Directive| match (module, param.arg(0)) {
            ("fastcgi", "SCRIPT_NAME") | ("uwsgi", "PATH_INFO") => trace.expand(param.arg(1)) == uri,
            ("fastcgi", "PATH_INFO") | ("uwsgi", "SCRIPT_NAME") => trace.expand(param.arg(1)).is_empty(),
            ("uwsgi", "UWSGI_SCHEME") => param.arg(1) == "$scheme",
            // The stock parameters have this one, but a WSGI app has no document root.
            ("uwsgi", "DOCUMENT_ROOT") => param.arg(1) == "$document_root",
            _ => false,
        };
        if module == "uwsgi" && uri != Value::path() {
            // The rewrite may become `strip_prefix`, which would tell the app of a mount point.
            route.keys.set_field(key, "SCRIPT_NAME", "");
        }
        if module == "uwsgi" {
            self.server.notes.add(UWSGI_NOTE);
        }
        add_params(trace, &mut route.keys, key, is_implied);
        self.app_settings(trace, route, module);
        Action::Done
    }
}

/// Sets the variables that Turnpike would not send by itself, as the fields of `key`.
pub(super) fn add_params(
    trace: &mut Trace,
    keys: &mut Table,
    key: &'static str,
    is_implied: impl Fn(&mut Trace, &Directive) -> bool,
) {
    let (scope, mut extra) = (trace.request.scope.clone(), Vec::<(String, Item)>::new());
    let lines = scope.all(if key == "uwsgi_params" { "uwsgi_param" } else { "fastcgi_param" });
    for param in lines.iter().filter(|param| is_token(param.arg(0))) {
        let (name, text) = (param.arg(0), param.arg(1));
        extra.retain(|earlier| earlier.0 != name);
        let is_usual = |values: &str| values.split(' ').any(|usual| usual == "*" || usual == text);
        if STANDARD.iter().any(|standard| standard.0 == name && is_usual(standard.1)) || is_implied(trace, param) {
            continue;
        }
        let value = trace.expand(text.trim());
        let mut lines = || Item::list(text.trim().lines().map(|line| trace.expand(line.trim())));
        match value.unknown() {
            Some(variable) => {
                let advice = format!("Turnpike has no placeholder for {variable}; see `{key}`");
                // PHP_ADMIN_VALUE may confine the script, and without the others the app may run another one.
                let is_guard = name.starts_with("PHP_")
                    || key != "php_params" && name.starts_with("SCRIPT_")
                    || key == "uwsgi_params" && (name.starts_with("UWSGI_") || name == "PATH_INFO");
                trace.report(Problem { is_guard, ..Problem::new(param, advice) });
                // A client's header must not take the variable's place.
                extra.extend(name.starts_with("HTTP_").then(|| (name.into(), "".into())));
            }
            None if value.is_empty() && param.args.len() == 3 => {}
            None if text.trim().contains('\n') => extra.push((name.into(), lines())),
            None => extra.push((name.into(), value.into())),
        }
    }
    extra.into_iter().for_each(|(name, value)| keys.set_field(key, &name, value));
}

/// Takes the path in a route's variables from a group, which is decoded as `$uri` is, while `{path}` is not.
pub(super) fn decode_paths(trace: &Trace, keys: &mut Table) {
    let is_params = |name: &str| matches!(name, "php_params" | "fastcgi_params" | "uwsgi_params");
    let is_path = |parts: &[Part], index: usize| {
        parts[index] == Part::Tail(String::new()) && parts.get(index + 1) != Some(&Part::Query("?"))
    };
    let (mut has_path, mut has_group) = (false, false);
    for (key, item) in &mut keys.0 {
        item.visit(&mut |item| {
            let Item::Template(value) = item else { return };
            has_path |= is_params(key.0) && (0..value.parts().len()).any(|index| is_path(value.parts(), index));
            let is_group =
                |part: &Part| matches!(part, Part::Group(..)) || matches!(part, Part::Tail(start) if !start.is_empty());
            has_group |= value.parts().iter().any(is_group);
        });
    }
    if !has_path || !trace.facts().allows(&[Condition::path(Pattern::builtin(r"[^\w/.~-]"))]) {
        return;
    }
    if has_group {
        return trace.server.notes.add("Where a route has groups, `{path}` in a CGI variable stays percent-encoded.");
    }
    for (_, item) in keys.0.iter_mut().filter(|(key, _)| is_params(key.0)) {
        item.visit(&mut |item| {
            let Item::Template(value) = item else { return };
            let decoded = |(index, part): (usize, &Part)| match is_path(value.parts(), index) {
                true => Part::Group(Pattern::builtin("(.*)"), 1),
                false => part.clone(),
            };
            *value = value.parts().iter().enumerate().map(decoded).fold(Value::default(), Value::join);
        });
    }
}
