//! The responses that nginx makes by itself: a status with an optional body, or a redirect.

use super::Route;
use crate::{
    condition::Condition,
    pattern::Pattern,
    table::Item,
    trace::Trace,
    value::{Part, Value},
};

/// The types that nginx gives the body of a `return` by the extension in the path.
const BODY_TYPES: [(&str, &str); 6] = [
    (r"\.txt$", "text/plain"),
    (r"\.html?$", "text/html"),
    (r"\.json$", "application/json"),
    (r"\.js$", "application/javascript"),
    (r"\.css$", "text/css"),
    (r"\.xml$", "text/xml"),
];

pub(super) fn respond(trace: &mut Trace, route: &mut Route, status: u16, body: Option<String>) {
    let body = body.filter(|body| !body.is_empty() && !matches!(status, 204 | 205 | 304));
    let Some(body) = body else {
        return route.keys.set("respond", if status == 444 { "close".into() } else { Item::from(u64::from(status)) });
    };
    let status = (status != 200).then(|| u64::from(status).into());
    route.keys.set("respond", Item::inline([("status", status), ("body", Some(body.into()))]));
    trace.server.notes.add("The body of a `return` has one media type for all its paths, by default text/plain.");
    let (scope, facts) = (&trace.request.scope, trace.facts());
    let has_types = scope.get("types").is_none_or(|table| !table.children().is_empty());
    let by_extension = BODY_TYPES.iter().find(|(extension, _)| match trace.request.uri.constant() {
        Some(path) => Pattern::builtin(extension).is_match(path),
        None => trace.request.uri == Value::path() && facts.implies(&[Condition::path(Pattern::builtin(extension))]),
    });
    let by_extension = by_extension.filter(|_| has_types).map(|known| known.1);
    let media_type = by_extension.or(scope.get("default_type").map(|line| line.arg(0)));
    if let Some(media_type) = media_type.filter(|own| !["text/plain", "application/octet-stream"].contains(own)) {
        route.keys.set_field("response_headers", "Content-Type", Value::from(media_type));
    }
}

pub(super) fn redirect(trace: &mut Trace, route: &mut Route, status: u16, to: Value) {
    let to = location(trace, to);
    let with_status = || Item::inline([("to", Some(to.clone().into())), ("status", Some(u64::from(status).into()))]);
    route.keys.set("redirect", if status == 308 { to.clone().into() } else { with_status() });
}

/// Returns the URL of a redirect as Turnpike wants it.
pub(super) fn location(trace: &Trace, to: Value) -> Value {
    let is_of_path = |part: &Part| matches!(part, Part::Tail(_) | Part::Group(..));
    if to.split_query().1.is_some_and(|query| query.parts().iter().any(is_of_path)) {
        trace.server.notes.add("A path or query that a redirect puts into a parameter is percent-encoded.");
    }
    // A relative URL must be marked as one.
    match to.parts() {
        [Part::Text(text), ..] if !text.starts_with(['/', '.', '?']) && !text.contains("://") && text != "http" => {
            Value::from("./").join(to)
        }
        [] => "./".into(),
        _ => to,
    }
}
