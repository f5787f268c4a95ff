//! `internal` locations whose files an app names in X-Accel-Redirect.

use super::{HANDLERS, Translator, unsupported};
use crate::{
    condition::Facts,
    findings::Problem,
    nginx::{Scope, Selector},
    syntax::Directive,
    table::{Item, Table},
    trace::{Request, Trace, explore},
    value::Value,
};

const JUMPS: [&str; 4] = ["error_page", "auth_request", "rewrite", "try_files"];
/// A file's name that no config spells out.
const PROBE: &str = "/\u{1}";
/// The headers that keep an uploaded page from running as a part of the site.
const SANDBOX_HEADERS: [&str; 2] = ["Content-Disposition", "Content-Security-Policy"];

impl<'a> Translator<'a, '_> {
    pub(super) fn add_accel_redirect(&self, trace: &mut Trace<'a, '_>, keys: &mut Table) {
        let (mapping, problems) = self.accel_redirect.get_or_init(|| self.find_accel_redirect());
        mapping.iter().for_each(|mapping| keys.set("accel_redirect", mapping.clone()));
        problems.iter().for_each(|problem| trace.report(problem.clone()));
    }

    fn find_accel_redirect(&self) -> (Option<Item>, Vec<Problem>) {
        let locations = self.server.locations.ordered.iter().filter(|location| !location.adds_slash);
        let is_for_apps = |scope: &&Scope| {
            let is_hidden = !scope.own("internal").is_empty() && scope.own("deny").is_empty();
            is_hidden && scope.handler(&["fastcgi_pass"]).is_none() && !self.is_jump_target(scope.block(), &JUMPS)
        };
        let mut scopes: Vec<_> = locations.map(|location| &location.scope).filter(is_for_apps).collect();
        // A location with nothing but `internal` may be there only to hide its path.
        let is_bare = |scope: &Scope| scope.block().children().len() == 1;
        scopes.sort_by_key(|scope| is_bare(scope));
        let (mut mappings, mut problems) = (Vec::new(), Vec::new());
        for scope in scopes {
            match self.mapping(scope) {
                Some(_) if let Some(problem) = lost_protection(scope) => problems.push(problem),
                Some(mapping) if mappings.is_empty() || !is_bare(scope) => {
                    for line in scope.own("add_header").iter().chain(scope.own("expires")) {
                        self.server.notes.add_at(line, "a file that the app names is sent with the app's headers only");
                    }
                    mappings.push(mapping);
                }
                _ if is_bare(scope) || matches!(Selector::of(scope.block()), Selector::Exact(_)) => {}
                _ => problems
                    .push(Problem::new(scope.block(), "`accel_redirect` sends the files under a prefix, and no more")),
            }
        }
        ((!mappings.is_empty()).then(|| Item::list(mappings)), problems)
    }

    /// Returns the prefix and root of a location. It finds the root by following a made-up name under the prefix.
    fn mapping(&self, scope: &Scope<'a>) -> Option<Item> {
        let (prefix, regex) = match Selector::of(scope.block()) {
            Selector::Prefix { text, .. } => (text.to_owned(), None),
            Selector::Regex { source, ignores_case } => {
                let regex = self.server.regex(source, ignores_case);
                let takes_all = ["/(.*)", "/(.+)"].iter().any(|end| source.trim_end_matches('$').ends_with(end));
                let is_prefix = takes_all && source.starts_with('^') && regex.is_exact && regex.look_ahead.is_none();
                (regex.pattern.frame().filter(|_| is_prefix)?.0, Some(regex))
            }
            _ => return None,
        };
        scope.nearest(&["root", "alias"]).filter(|_| scope.handler(&HANDLERS).is_none())?;
        let uri = Value::from(prefix.trim_end_matches('/')).join(PROBE);
        let mut branches = explore(self.server, &Facts::new(), &Request::new(self.server), |trace| {
            trace.set_server_variables();
            (trace.request.scope, trace.request.uri) = (scope.clone(), uri.clone());
            if let Some(regex) = &regex {
                trace.matches(&uri, regex, true);
            }
            let mut tried = self.try_files(trace).map_or_else(|| vec![uri.clone()], |(tried, _)| tried);
            tried.retain(|candidate| !candidate.ends_with("/"));
            if let [only] = &tried[..] { trace.filename_of(only) } else { None }
        });
        let file = branches.pop()?.result?;
        let trimmed =
            |path: &str| Some(Item::from(Some(path.trim_end_matches('/')).filter(|it| !it.is_empty()).unwrap_or("/")));
        Some(Item::inline([("prefix", trimmed(&prefix)), ("root", trimmed(file.constant()?.strip_suffix(PROBE)?))]))
    }

    /// Whether one of these directives sends requests to a location.
    pub(super) fn is_jump_target(&self, location: &Directive, directives: &[&str]) -> bool {
        let text = location.arg(location.args.len() - 1).trim_start_matches(['=', '~', '^']);
        let start = text.split(|each: char| r"\.*+?([$".contains(each)).next().unwrap_or_default();
        let outer = self.server.scope.levels().skip(1).flat_map(|level| level.own("error_page").iter().copied());
        let lines = self.server.scope.block().descendants().into_iter().chain(outer);
        let mut jumps = lines.filter(|line| directives.contains(&&*line.name));
        jumps.any(|line| {
            line.args.iter().skip(usize::from(line.name == "rewrite")).any(|target| target.starts_with(start))
        })
    }
}

/// Returns the problem with a location whose files are safe to send only with one of its own directives.
fn lost_protection(scope: &Scope) -> Option<Problem> {
    let login =
        ["auth_basic", "auth_request"].into_iter().flat_map(|name| scope.own(name)).find(|it| it.arg(0) != "off");
    let unknown = || scope.block().children().iter().find(|line| unsupported(line).is_some_and(|it| it.is_guard));
    if let Some(line) = login.copied().or_else(unknown) {
        let advice =
            "`accel_redirect` has no guard of its own, so these files get 502; guard the app's route, and add it";
        return Some(Problem::new(line, advice));
    }
    let is_sandbox = |line: &&&Directive| SANDBOX_HEADERS.iter().any(|name| line.arg(0).eq_ignore_ascii_case(name));
    let advice =
        "`accel_redirect` sends only the app's headers, so these files get 502; have the app set this one, and add it";
    scope.own("add_header").iter().find(is_sandbox).map(|line| Problem::new(line, advice))
}
