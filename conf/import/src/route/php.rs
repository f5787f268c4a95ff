//! `fastcgi_pass`, which becomes a `php` route.

use super::{
    Action, Missing, Route, Translator,
    fastcgi::add_params,
    files::{CIRCLE, split_root},
    give_up,
};
use crate::{
    nginx::Selector,
    pattern::Pattern,
    syntax::Directive,
    table::Table,
    trace::{Ending, Entry, Trace},
    value::{Part, Value},
};

impl<'a> Translator<'a, '_> {
    pub(super) fn php(
        &self,
        trace: &mut Trace<'a, '_>,
        route: &mut Route,
        handler: &Directive,
        candidates: Option<Vec<Value>>,
        mut missing: Missing,
    ) -> Action {
        let scope = trace.request.scope.clone();
        let params = scope.all("fastcgi_param");
        // PHP takes the last of two variables with one name.
        let filename = params.iter().rfind(|param| param.arg(0) == "SCRIPT_FILENAME").map(|param| param.arg(1));
        let takes_index = filename.is_some_and(|text| text.ends_with("$fastcgi_script_name"));
        if filename.is_none() {
            if !scope
                .location()
                .is_some_and(|location| location.args.iter().any(|arg| arg.contains("php") || arg.contains(".ph")))
            {
                return self.fastcgi(trace, route, handler, candidates.is_some());
            }
            self.server.notes.add_at(handler, "no SCRIPT_FILENAME is set here, so the script is the requested file");
        }
        let filename = trace.expand(filename.unwrap_or("$request_filename"));
        let Some((root, script)) = split_root(trace, &filename) else {
            return give_up(trace, handler, "SCRIPT_FILENAME has a part that Turnpike has no placeholder for");
        };
        let names_php = scope.location().is_some_and(|location| match Selector::of(location) {
            Selector::Regex { source, .. } => {
                (source.contains("php") || source.contains(".ph")) && script.constant().is_none()
            }
            _ => false,
        });
        // A loose regex such as `\.php` takes `/a.php.txt` too. php-fpm refuses that, and a `php` route would send it.
        if names_php && trace.compare(&script, &Pattern::builtin(r"(?i)\.php(/|$)").into(), true) == Some(false) {
            route.keys.set("respond", 404);
            return Action::Done;
        }
        if candidates.as_ref().is_some_and(|candidates| tries_path_info(trace, candidates)) {
            return Action::Skipped(missing);
        }
        let mut has = |regex| trace.compare(&script, &Pattern::builtin(regex).into(), true) == Some(true);
        // nginx appends `fastcgi_index` to a script's name that ends with a slash.
        let index = match scope.get("fastcgi_index").map(|line| line.arg(0)) {
            _ if names_php || has(r"\.php(/|$)") => "",
            Some(index) if takes_index && index.ends_with(".php") && !index.contains('$') && has("/$") => index,
            _ => return self.fastcgi(trace, route, handler, candidates.is_some()),
        };
        let address = trace.expand(handler.arg(0));
        let Some(upstream) = address.constant().and_then(|address| self.upstreams.refer(trace, "fastcgi", "", address))
        else {
            return give_up(trace, handler, "`php` takes one fixed address, or the name of an upstream");
        };
        route.keys.set("php", upstream);
        set_roots(trace, &mut route.keys, root, &script);
        let script = script.join(index);
        route.set_target(&script, &trace.request.args.clone());

        // Turnpike always checks that the script exists, which is what `try_files` is for here.
        let uri = trace.request.uri.clone();
        let mut others = candidates.iter().flatten().filter(|&other| *other != uri && *other != uri.clone().join("/"));
        if let Some(other) = others.next().filter(|other| other.ends_with(".php")) {
            missing = Missing::Jump(Entry::Uri(other.clone(), trace.request.args.clone()));
        }
        if matches!(&missing, Missing::Jump(Entry::Uri(path, _)) if *path == uri.clone().join("/")) {
            self.server.notes.add(CIRCLE);
            missing = Missing::End(Ending::status(404));
        }
        let is_fixed = script.leading_text().split('/').any(|name| name.ends_with(".php"));
        if !is_fixed || !script.leading_text().starts_with("/index.php") {
            route.keys.set("front_controller", false);
        }
        // Without `try_files`, the 404 for a missing script is PHP's, and only an intercepted one gets the error page.
        let is_checked = candidates.is_some() || scope.is_on("fastcgi_intercept_errors");
        let if_missing = if is_fixed || !is_checked { None } else { self.unless_plain_404(trace, missing) };

        add_params(trace, &mut route.keys, "php_params", |trace, param| is_implied(trace, param, &script));
        // nginx cuts off what a rewrite has put after the script's name, and only a parameter would pass it on.
        let is_cut = takes_index && scope.get("fastcgi_split_path_info").is_some();
        if is_cut && has_fixed_path_info(&script) && params.iter().all(|it| it.arg(0) != "PATH_INFO") {
            route.keys.set_field("php_params", "PATH_INFO", "");
        }
        self.app_settings(trace, route, "fastcgi");
        self.server.notes.add(
            "A path such as /a.php/b runs /a.php with PATH_INFO, which is always decoded. Scripts in a directory named \
             `upload` or `uploads` run only if `entry_points` names it, and those with a leading dot only with \
             `dotfiles`.",
        );
        Action::Files { if_missing, index: Vec::new() }
    }
}

/// Whether a rewrite has put a path after a script's name, as in `/index.php/$1` and `/index.php$uri`.
fn has_fixed_path_info(script: &Value) -> bool {
    let start = script.leading_text();
    start.contains(".php/") || start.ends_with(".php") && script.parts().get(1) == Some(&Part::Tail(String::new()))
}

/// Whether `try_files` looks only for a URI such as `/index.php/a`, with its PATH_INFO, and so finds nothing.
fn tries_path_info(trace: &Trace, candidates: &[Value]) -> bool {
    let (uri, line) = (&trace.request.uri, trace.request.scope.own("try_files")[0]);
    has_fixed_path_info(uri) && line.args[..candidates.len()].iter().all(|arg| arg.starts_with("$uri"))
}

/// Sets `root`, and `php_root` if SCRIPT_FILENAME names the same scripts as php-fpm sees them in a container.
fn set_roots(trace: &mut Trace, keys: &mut Table, root: Value, script: &Value) {
    let (own, scope) = (trace.document_root(), &trace.request.scope);
    let is_mapped = scope.get("root").is_some() && scope.get("alias").is_none() && *script == trace.request.uri;
    let exists = |dir: &Value| dir.constant().is_some_and(|dir| std::path::Path::new(dir).is_dir());
    if is_mapped && own != root && root.constant().is_some() && !exists(&root) {
        keys.set("php_root", root);
        return keys.set("root", own);
    }
    keys.set("root", root);
}

/// Whether a variable holds the part of the path after the script, which Turnpike sends by itself. Configs copy that to a
/// variable of their own, since `try_files` clears nginx's.
fn is_usual_path_info(value: &Value, script: &Value) -> bool {
    match value.parts() {
        [] => true,
        [Part::Unknown(name)] => name == "fastcgi_path_info",
        [Part::Group(regex, _)] => *script == Value::path() && regex.to_string().contains("php"),
        _ => false,
    }
}

/// Whether Turnpike sets one of the variables that name a script as the config does.
fn is_implied(trace: &mut Trace, param: &Directive, script: &Value) -> bool {
    let text = param.arg(1);
    match param.arg(0) {
        "SCRIPT_FILENAME" => true,
        "DOCUMENT_ROOT" => matches!(text, "$document_root" | "$realpath_root"),
        "SCRIPT_NAME" => text == "$fastcgi_script_name" || trace.expand(text) == *script,
        "PATH_TRANSLATED" => text.contains("path_info"),
        "PATH_INFO" => text.contains("path_info") && is_usual_path_info(&trace.expand(text.trim()), script),
        _ => false,
    }
}
