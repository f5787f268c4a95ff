//! `internal` locations whose files an app names in X-Accel-Redirect.

use super::{HANDLERS, Translator};
use crate::{
    condition::Facts,
    findings::Problem,
    nginx::{Scope, Selector},
    syntax::Directive,
    table::{Item, Table},
    trace::{Request, Trace, explore},
};

const JUMPS: [&str; 4] = ["error_page", "auth_request", "rewrite", "try_files"];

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
                Some(mapping) if mappings.is_empty() || !is_bare(scope) => mappings.push(mapping),
                _ if is_bare(scope) || matches!(Selector::of(scope.block()), Selector::Exact(_)) => {}
                _ => problems
                    .push(Problem::new(scope.block(), "`accel_redirect` sends the files under a prefix, and no more")),
            }
        }
        ((!mappings.is_empty()).then(|| Item::list(mappings)), problems)
    }

    fn mapping(&self, scope: &Scope<'a>) -> Option<Item> {
        let Selector::Prefix { text: prefix, .. } = Selector::of(scope.block()) else { return None };
        scope.nearest(&["root", "alias"]).filter(|_| scope.handler(&HANDLERS).is_none())?;
        let mut branches = explore(self.server, &Facts::new(), &Request::new(self.server), |trace| {
            trace.set_server_variables();
            trace.request.scope = scope.clone();
            trace.filename_of(&prefix.into())
        });
        let root = branches.pop()?.result?;
        let trimmed = |path: &str| Some(Item::from(if path == "/" { path } else { path.trim_end_matches('/') }));
        Some(Item::inline([("prefix", trimmed(prefix)), ("root", trimmed(root.constant()?))]))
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
