//! The directives of nginx's rewrite module: `if`, `set`, `return`, `rewrite` and `break`.

use super::{Ending, Trace};
use crate::{
    findings::Problem,
    syntax::Directive,
    value::{Part, Value},
};

/// The directives that can only change a response, so that an `if` with nothing else keeps no client out.
const HARMLESS: [&str; 7] = ["add_header", "expires", "access_log", "gzip", "limit_rate", "more_set_headers", "set"];

/// How a script ends.
pub(super) enum Flow {
    /// It has run to its end, or to `break` or `last`.
    Done,
    Respond(Ending),
}

/// Returns the directives of a block that nginx runs in their order.
pub(super) fn script(block: &Directive) -> Vec<&Directive> {
    block
        .children()
        .iter()
        .filter(|child| matches!(&*child.name, "if" | "set" | "return" | "rewrite" | "break"))
        .collect()
}

impl<'a> Trace<'a, '_> {
    /// Runs a script. Returns `None` if it neither stops nor responds. `is_changed` says whether nginx must then search
    /// for a location again.
    pub(super) fn run_script(&mut self, script: &[&'a Directive], is_changed: &mut bool) -> Option<Flow> {
        let scope = self.request.scope.clone();
        for &directive in script {
            let flow = match &*directive.name {
                "set" => {
                    let value = self.expand(directive.arg(1));
                    self.bind(directive.arg(0).trim_start_matches('$'), value);
                    None
                }
                "break" => {
                    self.request.left_location |= std::mem::take(is_changed);
                    Some(Flow::Done)
                }
                "return" => Some(Flow::Respond(self.returned(directive))),
                "rewrite" => self.rewrite(directive, is_changed),
                _ if can_defer(directive, scope.block()) => {
                    let name = |set: &'a Directive| set.arg(0).trim_start_matches('$');
                    directive.children().iter().for_each(|set| self.bind_if(directive, name(set), set.arg(1)));
                    None
                }
                _ if self.is_idle_directory_test(directive, scope.block()) => None,
                _ => match self.holds(directive) {
                    Some(true) => {
                        // An `if` in a location is a location of its own, and the last one that holds wins.
                        if scope.block().name == "location" {
                            self.request.scope = scope.enter(directive);
                        }
                        self.run_script(&self::script(directive), is_changed)
                    }
                    Some(false) => None,
                    None => {
                        self.skip_if(directive);
                        None
                    }
                },
            };
            if flow.is_some() {
                return flow;
            }
        }
        None
    }

    /// Whether an `if` on a directory holds just one `rewrite`, which does not match. Asking that first keeps the test out
    /// of all other routes.
    fn is_idle_directory_test(&mut self, block: &Directive, parent: &Directive) -> bool {
        let [line] = block.children() else { return false };
        let is_test = block.args.iter().take(2).any(|word| word.ends_with("-d"));
        is_test
            && line.name == "rewrite"
            && parent.children_named("try_files").count() == 0
            && (parent.name == "server" || parent.children_named("if").count() == 1)
            && self.compare(&self.request.uri.clone(), &self.server.regex(line.arg(0), false), true) == Some(false)
    }

    fn skip_if(&mut self, block: &Directive) {
        for name in block.children_named("set").map(|set| set.arg(0).trim_start_matches('$')) {
            self.bind(name, Part::Unknown(name.into()).into());
        }
        let advice = "no matcher can express this condition; write a route for its requests, or leave it to the app";
        let is_guard = block.children().iter().any(|child| !HARMLESS.contains(&&*child.name));
        self.report(Problem { is_guard, ..Problem::new(block, advice) });
    }

    fn returned(&mut self, directive: &Directive) -> Ending {
        let (status, text) = match directive.arg(0).parse() {
            Ok(status) => (status, directive.args.get(1)),
            Err(_) => (302, directive.args.first()),
        };
        let text = text.map(|text| self.expand(text));
        match (status, text.as_ref().and_then(Value::unknown)) {
            (_, Some(name)) => self.give_up(directive, &format!("Turnpike has no placeholder for {name}")),
            (301..=303 | 307 | 308, _) if let Some(to) = text => Ending::Redirect { status, to },
            (200..=599, _) => match text.map(|text| self.settle_all(text)).as_ref().map(Value::constant) {
                Some(None) => self.give_up(directive, "a `respond` body has no placeholders"),
                body => Ending::Respond { status, body: body.flatten().map(str::to_owned) },
            },
            _ => self.give_up(directive, "`respond` takes a status from 200 to 599"),
        }
    }

    fn rewrite(&mut self, directive: &'a Directive, is_changed: &mut bool) -> Option<Flow> {
        let (regex, replacement) = (self.server.regex(directive.arg(0), false), directive.arg(1));
        match self.matches(&self.request.uri.clone(), &regex, true) {
            Some(false) => return None,
            Some(true) if regex.is_exact => {}
            Some(true) => return Some(Flow::Respond(self.give_up(directive, super::phases::INEXACT))),
            None => return Some(Flow::Respond(self.give_up(directive, super::phases::CHAINED))),
        }
        if has_groups(replacement) && self.goes_round(directive) {
            // A directory that this line has led to keeps its index.
            return (!self.request.is_index).then(|| Flow::Respond(Ending::status(404)));
        }
        // A final `?` drops the client's query.
        let kept = if replacement.ends_with('?') { Value::default() } else { self.request.args.clone() };
        let replacement = replacement.strip_suffix('?').unwrap_or(replacement);
        let (path, query) = match replacement.split_once('?') {
            Some((path, query)) => (self.expand(path), self.expand(query).with_query("&", &kept)),
            None => (self.expand(replacement), kept),
        };
        if let Some(name) = path.unknown().or(query.unknown()) {
            return Some(Flow::Respond(self.give_up(directive, &format!("Turnpike has no placeholder for {name}"))));
        }
        let is_url = ["http://", "https://", "$scheme"].iter().any(|start| replacement.starts_with(start));
        if is_url || matches!(directive.arg(2), "redirect" | "permanent") {
            let status = if directive.arg(2) == "permanent" { 301 } else { 302 };
            // With `$request_uri`, nginx sends the query twice, which no one means.
            let is_repeated = path.parts().last() == Some(&Part::Query("?")) && query == Value::query();
            let to = if is_repeated { path } else { path.with_query("?", &query) };
            return Some(Flow::Respond(Ending::Redirect { status, to }));
        }
        if !path.is_absolute() && path.leading_text().is_empty() {
            let note = "where this leaves an empty path (nginx: 500), or one without a leading slash, that gets one";
            self.server.notes.add_at(directive, note);
        }
        self.request.uri_has_query =
            path.split_query().1.is_some() || self.request.uri_has_query && has_groups(replacement);
        (self.request.uri, self.request.args) = (path.split_query().0, query);
        self.request.is_internal = true;
        *is_changed = directive.arg(2) != "break";
        self.request.left_location |= !*is_changed;
        (directive.args.len() == 3).then_some(Flow::Done)
    }
}

/// Whether a text uses `$1` or another numbered group.
pub fn has_groups(text: &str) -> bool {
    text.split('$').skip(1).any(|name| name.starts_with(|first: char| first.is_ascii_digit()))
}

/// Whether an `if` only sets variables, so that its condition matters only to the routes that use them. In a location,
/// an `if` that holds also hides `try_files` and the settings of any other `if`.
fn can_defer(block: &Directive, parent: &Directive) -> bool {
    let only_sets = |block: &Directive| {
        block.children().iter().all(|child| child.name == "set" && !matches!(child.arg(0), "$args" | "$limit_rate"))
    };
    let is_plain = |other: &Directive| match &*other.name {
        "if" => only_sets(other) || other.children_named("return").count() > 0,
        name => name != "try_files",
    };
    only_sets(block) && (parent.name == "server" || parent.children().iter().all(is_plain))
}
