//! Loads a route's action, and its `rewrite` or `strip_prefix`.

use super::{Loader, headers};
use crate::{
    keys,
    model::{Action, CgiApp, CgiProtocol, IfMissing, Php, Rewrite, Template, TemplatePart},
    read::{Node, TableReader, TemplateUse, is_token},
};

const ACTIONS: [&str; 10] =
    ["root", "proxy", "php", "fastcgi", "uwsgi", "redirect", "respond", "metrics", "status", "purge"];
/// The keys that say what becomes of a request that finds no file. `try_next` takes their place.
pub(super) const IF_MISSING: [&str; 3] = ["fallback", "proxy", "front_controller"];

impl Loader {
    pub(super) fn action(&mut self, route: TableReader, groups: usize) -> Option<Action> {
        let given: Vec<_> = route.iter().filter(|&node| is_action(node)).collect();
        let has = |key: &str| given.iter().any(|node| node.key == key);
        if !has("php") {
            route.forbid(&["front_controller", "entry_points", "php_index", "php_params"], "`php`");
        }
        if !has("fastcgi") {
            route.forbid(&["fastcgi_params"], "`fastcgi`");
        }
        if !has("uwsgi") {
            route.forbid(&["uwsgi_params"], "`uwsgi`");
        }
        if !has("root") {
            route.forbid(&["try_files", "try_next"], "`root`");
        }
        if !has("root") || has("proxy") || has("php") {
            route.forbid(&["fallback"], "`root`, and neither `proxy` nor `php`");
        }

        // Beside `proxy` or `php`, `root` is part of that action and not a second one.
        let joins = has("proxy") || has("php");
        let mut actions = given.iter().filter(|node| !(joins && node.key == "root"));
        let Some(&first) = actions.next() else {
            if route.all_keys_known {
                let hint = format!("give it or its site one of {}", ACTIONS.join(", "));
                route.node.error("this route has no action", hint);
            }
            return None;
        };
        for second in actions {
            let message = format!("a route has one action, and this one has both `{}` and `{}`", first.key, second.key);
            let mut hint = "start another [[site.route]]; only `root` goes with `proxy` or `php`".to_owned();
            if first.origin.user().is_some() {
                hint += &format!("\n`{}` is at {}", first.key, first.context.sources.locate(first.origin));
            }
            second.at_key().error(message, hint);
        }
        match first.key {
            "root" => self.files(route, groups),
            "proxy" => self.proxy(route, first, groups),
            "php" => self.php(route, first, groups).map(Action::Php),
            "fastcgi" => self.cgi(CgiProtocol::FastCgi, first, route.get("fastcgi_params"), groups),
            "uwsgi" => self.cgi(CgiProtocol::Uwsgi, first, route.get("uwsgi_params"), groups),
            "redirect" => redirect(first, groups),
            "respond" => respond(first),
            "status" if first.scalar().is_some_and(|text| text.parse::<u16>().is_ok()) => {
                first.expected("true or false", format!("to answer with a status, write `respond = {}`", first.data))
            }
            "status" => first.flag().map(|_| Action::Status),
            "purge" => first.flag().map(|_| Action::Purge),
            "metrics" => first.flag().map(|_| Action::Metrics),
            key => unreachable!("`{key}` is in ACTIONS, but has no arm here"),
        }
    }

    fn files(&mut self, route: TableReader, groups: usize) -> Option<Action> {
        let if_missing = route.get("fallback").and_then(file_under_root).map_or(IfMissing::NotFound, IfMissing::File);
        Some(Action::Files { root: self.document_root(route, groups)?, if_missing })
    }

    fn proxy(&mut self, route: TableReader, node: Node, groups: usize) -> Option<Action> {
        let keeps_prefix = route.get("prefix").is_some_and(|prefix| !prefix.is("/"))
            && route.get("strip_prefix").or(route.get("rewrite")).is_none();
        if keeps_prefix && node.scalar().is_some_and(|text| text.ends_with('/')) {
            let hint = "drop the slash, or say what you want with `strip_prefix`";
            node.warn("unlike in nginx, a final slash here does not strip the prefix", hint);
        }
        let root = route.get("root").map(|_| self.document_root(route, groups));
        let upstream = self.upstreams.for_proxy(node, groups)?;
        Some(match root {
            Some(root) => Action::Files { root: root?, if_missing: IfMissing::Proxy(upstream) },
            None => Action::Proxy(upstream),
        })
    }

    fn cgi(&mut self, protocol: CgiProtocol, node: Node, params: Option<Node>, groups: usize) -> Option<Action> {
        let params = cgi_params(params, groups);
        Some(Action::Cgi(CgiApp { protocol, upstream: self.upstreams.for_cgi(node, protocol, groups)?, params }))
    }

    fn php(&mut self, route: TableReader, node: Node, groups: usize) -> Option<Php> {
        if route.get("root").is_none() {
            route.forbid(&["php"], "`root`, the directory of the scripts");
        }
        let root = self.document_root(route, groups);
        let upstream = self.upstreams.for_cgi(node, CgiProtocol::FastCgi, groups);
        let script = |node: Node| node.unless_false().map_or(Some(None), |node| file_under_root(node).map(Some));
        let front_controller = route.read("front_controller", script);
        let has_next = route.get("try_next").is_some_and(|node| !node.is_false());
        let front_controller = front_controller.filter(|_| !has_next);
        let entry_point = |node: Node| node.path_under_root().map(|path| path.trim_end_matches('/').to_owned());
        let entry_points = route.get("entry_points").and_then(|node| node.non_empty_list(entry_point));
        let params = cgi_params(route.get("php_params"), groups);
        Some(Php {
            root: root?,
            upstream: upstream?,
            front_controller,
            names_front_controller: route.get("front_controller").is_some(),
            entry_points: entry_points.unwrap_or_default(),
            implies_index: route.read("php_index", Node::flag),
            params,
        })
    }
}

/// Whether a key of a route names its action, and is not only an option of it.
pub(super) fn is_action(node: Node) -> bool {
    match node.key {
        "metrics" | "status" | "purge" => !node.is_false(),
        key => ACTIONS.contains(&key),
    }
}

/// Reads `try_next`, and reports the other keys that would take a request that finds no file.
pub(super) fn tries_next(route: TableReader) -> bool {
    let is_on = route.read("try_next", Node::flag) && route.get("root").is_some();
    let rivals = IF_MISSING.into_iter().filter_map(|key| route.get(key)?.unless_false());
    for rival in rivals.filter(|_| is_on) {
        let message = format!("`try_next` and `{}` both say what to do if there is no file", rival.key);
        rival.at_key().error(message, "move it to a later route");
    }
    is_on
}

fn file_under_root(node: Node) -> Option<String> {
    let path = node.path_under_root()?;
    if path.ends_with('/') {
        return node.expected("the path of a file under `root`", "");
    }
    Some(path)
}

fn cgi_params(table: Option<Node>, groups: usize) -> Vec<(String, Template)> {
    table.and_then(Node::entries).into_iter().flatten().filter_map(|entry| cgi_param(entry, groups)).collect()
}

fn cgi_param(entry: Node, groups: usize) -> Option<(String, Template)> {
    // PHP_VALUE takes one setting a line.
    let lines = entry.non_empty_list(|line| Some(headers::value(line, groups)?.parts));
    let value = lines.map(|lines| Template { parts: lines.join(&TemplatePart::Text("\n".into())) });
    if !is_token(entry.key) {
        return entry.at_key().reject(format!("`{}` is not a name for a CGI variable", entry.key), "");
    }
    Some((entry.key.into(), value?))
}

fn redirect(node: Node, groups: usize) -> Option<Action> {
    let fields = node.fields_or_shorthand(&keys::REDIRECT);
    let status = fields.read("status", |node| match node.scalar().and_then(|text| text.trim().parse().ok()) {
        Some(status @ (301..=303 | 307 | 308)) => Some(status),
        _ => node.expected("301, 302, 303, 307 or 308", ""),
    });
    Some(Action::Redirect { to: location(fields.main("to")?, groups)?, status })
}

/// Reads the target URL of a redirect.
pub(super) fn location(node: Node, groups: usize) -> Option<Template> {
    let to = node.template(TemplateUse::Url, groups)?;
    // A browser would treat `example.com/x` as a relative path.
    let is_clear =
        |text: &str| text.starts_with(['/', '.', '?']) || text.contains("://") || text.starts_with("mailto:");
    if !has_valid_start(&to, is_clear) {
        return node.expected("a URL or a path", "start it with https://, with `/` or with a placeholder");
    }
    Some(to)
}

fn respond(node: Node) -> Option<Action> {
    if node.is("close") {
        return Some(Action::Close);
    }
    if !node.is_table() {
        if node.scalar().is_none_or(|text| text.trim().parse::<i64>().is_err()) {
            return node
                .expected("a status or a table", r#"write such as 404, "close" or { status = 200, body = "ok" }"#);
        }
        if node.is("444") {
            node.warn("unlike in nginx, 444 is sent as a response", r#"to send none, write "close""#);
        }
        return Some(Action::Respond { status: node.integer(200..=599)?, body: None });
    }
    let fields = node.fields(&keys::RESPOND);
    let status = fields.read("status", |node| node.integer(200..=599));
    let body = fields.get("body").and_then(|node| match node.text()? {
        // These statuses forbid a body (RFC 9110 sections 15.3.5, 15.3.6 and 15.4.5).
        body if !body.is_empty() && matches!(status, 204 | 205 | 304) => {
            node.reject(format!("a response with status {status} cannot have a body"), "")
        }
        body => Some(body.into()),
    });
    Some(Action::Respond { status, body })
}

pub(super) fn rewrite(route: TableReader, groups: usize) -> Option<Rewrite> {
    let strips = route.read("strip_prefix", Node::flag);
    if strips && route.get("prefix").is_none() {
        route.forbid(&["strip_prefix"], "`prefix`");
    }
    let Some(node) = route.get("rewrite") else { return strips.then_some(Rewrite::StripPrefix) };
    if strips {
        let hint = "`rewrite` replaces the whole path; a `regex` group can keep its end";
        node.at_key().error("a route cannot have both `strip_prefix` and `rewrite`", hint);
    }
    let to = node.template(TemplateUse::Url, groups)?;
    if !has_valid_start(&to, |text| text.starts_with('/')) {
        let hint = "the pattern goes in `regex`, and `redirect` sends the client to another URL";
        return node.reject("`rewrite` must start with `/` or a placeholder", hint);
    }
    let text = node.text()?.trim();
    let path = text.split('?').next().unwrap_or(text);
    if text.contains('#') || path.split('/').any(|segment| matches!(segment, "." | "..")) {
        return node.reject("`rewrite` cannot have `#`, or `.` or `..` as a segment", "");
    }
    Some(Rewrite::To(to))
}

/// Whether a template starts with a placeholder, or with text that passes `test`.
fn has_valid_start(template: &Template, test: impl Fn(&str) -> bool) -> bool {
    template.parts.first().is_some_and(|first| if let TemplatePart::Text(text) = first { test(text) } else { true })
}
