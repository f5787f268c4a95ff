//! The settings of a route that sends files: `index`, `autoindex`, `types` and the like.

use super::Route;
use crate::{findings::Problem, nginx::Scope, table::Item, trace::Trace, value::Value};

/// The extensions for whose built-in types a browser runs scripts.
const ACTIVE: [&str; 7] = ["html", "htm", "xhtml", "svg", "svgz", "xml", "js"];

/// Sets `index` and `listing`, and returns the index names.
pub(super) fn add_index(trace: &mut Trace, route: &mut Route) -> Vec<String> {
    let scope = trace.request.scope.clone();
    let mut names = Vec::new();
    for (line, name) in scope.all("index").iter().flat_map(|line| line.args.iter().map(move |name| (line, name))) {
        let name = &trace.expand(name).constant().map_or(name.clone(), str::to_owned);
        match name {
            // An absolute name is a fallback for directories, and the route's own fallback takes its place.
            _ if name.starts_with('/') && (scope.get("try_files").is_some() || scope.own("index").is_empty()) => {
                trace.server.notes.add_at(line, "for an absolute name here, a directory gets what a missing file gets");
            }
            _ if name.contains(['$', '/']) || name.trim_matches('.').is_empty() => {
                trace.report(Problem::new(line, "`index` takes plain names; see `try_files`"))
            }
            _ if !names.contains(name) => names.push(name.clone()),
            _ => {}
        }
    }
    if scope.get("index").is_none() {
        names.push("index.html".into());
    }
    route.keys.set("index", Item::list(names.clone()));
    if scope.is_on("autoindex") {
        route.keys.set("listing", true);
    }
    names
}

pub(super) fn add(trace: &mut Trace, route: &mut Route) {
    let scope = trace.request.scope.clone();
    // Turnpike's own table takes the place of the one that comes with nginx.
    let own_tables = scope.all("types").iter().filter(|table| !table.position.file.ends_with("mime.types"));
    for entry in own_tables.flat_map(|table| table.children()).filter(|entry| entry.name.contains('/')) {
        let extensions = entry.args.iter().filter(|ext| !ext.is_empty() && !ext.contains(['/', '*', '|', ',', ' ']));
        extensions.for_each(|ext| route.keys.set_field("mime_types", ext, &*entry.name));
    }
    keep_inert(&scope, route);
    let has_no_types =
        scope.get("types").is_some() && scope.all("types").iter().all(|table| table.children().is_empty());
    // A part of a config counts on the usual main file, which overrides nginx's own default.
    let is_whole = scope.levels().any(|level| level.block().name == "http" && !level.block().is_implied);
    if is_whole && scope.get("default_type").is_none() {
        trace.server.notes.add("A file of unknown type is application/octet-stream (nginx: text/plain).");
    }
    match scope.get("default_type").map(|line| Value::from(line.arg(0))) {
        Some(media_type) if has_no_types => route.keys.set_field("response_headers", "Content-Type", media_type),
        Some(media_type) if media_type != "application/octet-stream".into() => {
            // nginx has no type for Markdown, so configs show it as text in this way.
            let may_be_markdown =
                scope.location().is_some_and(|location| location.args.iter().any(|arg| arg.contains("md")));
            let types = ["application/octet-stream"].into_iter().chain(may_be_markdown.then_some("text/markdown"));
            let fields = [("set", Some(media_type.into())), ("types", Some(Item::list(types)))];
            route.keys.set_field("response_headers", "Content-Type", Item::inline(fields));
        }
        _ => {}
    }
    trace
        .server
        .notes
        .add("Files get Turnpike's media types, with `charset=utf-8` for text and a gzip coding for .svgz.");
    if scope.flag("gzip_static") == Some(false) {
        route.keys.set("precompressed", false);
    }
    if let Some(line) = scope.unless_off("disable_symlinks") {
        route.keys.set("symlinks", "inside");
        trace.server.notes.add_at(line, "links that stay inside the root are followed");
    }
    if let Some(line) =
        scope.unless_off("charset").filter(|line| !line.arg(0).replace('-', "").eq_ignore_ascii_case("utf8"))
    {
        for (ext, media_type) in [("html", "text/html"), ("htm", "text/html"), ("txt", "text/plain")] {
            route.keys.set_field("mime_types", ext, format!("{media_type}; charset={}", line.arg(0)));
        }
    }
}

/// A `types` block in a server or location replaces nginx's whole table, which is how configs keep an uploaded page from
/// running. `mime_types` only adds to Turnpike's table, so it must name those extensions too.
fn keep_inert(scope: &Scope, route: &mut Route) {
    let Some(level) = scope.nearest(&["types"]).filter(|level| level.block().name != "http") else { return };
    let tables = level.own("types");
    if tables.iter().any(|table| table.position.file.ends_with("mime.types")) || !route.keys.has("mime_types") {
        return;
    }
    let default = scope.get("default_type").map(|line| line.arg(0)).filter(|media_type| media_type.contains('/'));
    let default = default.unwrap_or("application/octet-stream");
    let is_listed = |ext: &str| tables.iter().flat_map(|table| table.children()).any(|entry| entry.has_arg(ext));
    for ext in ACTIVE.into_iter().filter(|ext| !is_listed(ext)) {
        route.keys.set_field("mime_types", ext, default);
    }
}
