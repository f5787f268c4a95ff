//! `internal` locations whose files an app names in X-Accel-Redirect.

use super::{HANDLERS, Translator, headers, unsupported};
use crate::{
    condition::Facts,
    findings::Problem,
    nginx::{Scope, Selector},
    syntax::Directive,
    table::{Item, Table},
    trace::{Request, Trace, explore, header_name},
    value::{Part, Value},
};

const JUMPS: [&str; 4] = ["error_page", "auth_request", "rewrite", "try_files"];
/// A file's name that no config spells out.
const PROBE: &str = "/\u{1}";
/// The headers that keep an uploaded page from running as a part of the site.
const SANDBOX_HEADERS: [&str; 2] = ["Content-Disposition", "Content-Security-Policy"];

/// One table of `accel_redirect`.
pub(super) struct Mapping<'a> {
    fields: Vec<(String, Item)>,
    /// The headers of the location, each with the line that adds it. One with no value has no translation.
    headers: Vec<(&'a Directive, &'a str, Option<Value>)>,
}

impl Mapping<'_> {
    /// Returns the table for a route with this scope. The route's own headers are sent with the files anyway.
    fn table(&self, scope: &Scope) -> Item {
        let mut headers = Table::default();
        for (line, name, value) in &self.headers {
            if let Some(value) = value.clone().filter(|_| scope.all(&line.name).iter().all(|own| own.args != line.args))
            {
                let earlier = headers.0.get(&("", name.to_string())).map_or(&[][..], Item::items);
                headers.set_field("", name, Item::list([earlier, &[value.into()]].concat()));
            }
        }
        let headers: Vec<_> = headers.0.into_iter().map(|(key, item)| (key.1, item)).collect();
        let headers = (!headers.is_empty()).then(|| ("headers".into(), Item::Inline(headers)));
        Item::Inline(self.fields.iter().cloned().chain(headers).collect())
    }
}

impl<'a> Translator<'a, '_> {
    pub(super) fn add_accel_redirect(&self, trace: &mut Trace<'a, '_>, keys: &mut Table) {
        let (mappings, problems) = self.accel_redirect.get_or_init(|| self.find_accel_redirect());
        self.server.notes.add("An app's X-Accel-Redirect gets 502, unless it names a file in an `internal` location.");
        if !mappings.is_empty() {
            keys.set("accel_redirect", Item::list(mappings.iter().map(|it| it.table(&trace.request.scope))));
            self.server.notes.add("A file that an app names is sent with all headers of the app and of its route too.");
        }
        problems.iter().for_each(|problem| trace.report(problem.clone()));
    }

    fn find_accel_redirect(&self) -> (Vec<Mapping<'a>>, Vec<Problem>) {
        let locations = self.server.locations.for_start(b"/").filter(|location| !location.adds_slash);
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
                Some(mapping) if let Some(problem) = lost_protection(scope, &mapping) => problems.push(problem),
                Some(mapping) if mappings.is_empty() || !is_bare(scope) => {
                    let lost = mapping.headers.iter().filter(|header| header.2.is_none());
                    problems.extend(lost.map(|header| Problem::new(header.0, "have the app set this header")));
                    mappings.push(mapping);
                }
                _ if is_bare(scope) || matches!(Selector::of(scope.block()), Selector::Exact(_)) => {}
                _ => problems
                    .push(Problem::new(scope.block(), "`accel_redirect` sends the files under a prefix, and no more")),
            }
        }
        (mappings, problems)
    }

    /// Returns the prefix and root of a location. It finds the root by following a made-up name under the prefix.
    fn mapping(&self, scope: &Scope<'a>) -> Option<Mapping<'a>> {
        let (prefix, regex) = match Selector::of(scope.block()) {
            Selector::Prefix { text, .. } => (text.to_owned(), None),
            Selector::Regex { source, ignores_case } => {
                // An app's path starts with the location's text, even if the regex would find that anywhere.
                let source = &format!("^{}", source.trim_start_matches('^'));
                let regex = self.server.regex(source, ignores_case);
                let takes_all = ["/(.*)", "/(.+)"].iter().any(|end| source.trim_end_matches('$').ends_with(end));
                let is_prefix = takes_all && source.starts_with("^/") && regex.is_exact && regex.look_ahead.is_none();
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
            let [only] = &tried[..] else { return None };
            Some((trace.filename_of(only)?, own_headers(trace)))
        });
        let (file, headers) = branches.pop()?.result?;
        let trimmed =
            |path: &str| Item::from(Some(path.trim_end_matches('/')).filter(|it| !it.is_empty()).unwrap_or("/"));
        let mut fields = vec![("prefix".into(), trimmed(&prefix))];
        match file.parts() {
            [Part::Text(file)] => fields.push(("root".into(), trimmed(file.strip_suffix(PROBE)?))),
            [Part::Unknown(variable), Part::Text(name)] if PROBE.ends_with(name) => {
                let header = header_name(variable.strip_prefix("upstream_http_")?);
                fields.extend([("root".into(), "/".into()), ("root_header".into(), header.into())]);
                let note =
                    "the app may name any directory, as in nginx; narrow `accel_redirect.root` to that of its files";
                self.server.notes.add_at(scope.block(), note);
            }
            _ => return None,
        }
        Some(Mapping { fields, headers })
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

fn own_headers<'a>(trace: &mut Trace<'a, '_>) -> Vec<(&'a Directive, &'a str, Option<Value>)> {
    let (scope, mut found) = (trace.request.scope.clone(), Vec::new());
    if let Some(line) = scope.unless_off("expires") {
        found.push((line, "Cache-Control", headers::expires(trace, line, &line.args.join(" "))));
    }
    for &line in scope.all("add_header").iter().filter(|line| headers::is_settable(line.arg(0))) {
        let (name, text) = (line.arg(0), line.arg(1));
        let is_the_apps =
            text.strip_prefix("$upstream_http_").is_some_and(|own| header_name(own).eq_ignore_ascii_case(name));
        let value = trace.expand(&headers::one_line(text));
        let names_file =
            value.parts().iter().any(|part| matches!(part, Part::Text(text) if text.contains(&PROBE[1..])));
        let is_known = value.unknown().is_none() && !names_file;
        if !is_the_apps && !value.is_empty() {
            found.push((line, name, is_known.then_some(value)));
        }
    }
    // An inherited line with no translation is reported where it stands.
    found.retain(|header| header.2.is_some() || !scope.own(&header.0.name).is_empty());
    found
}

/// Returns the problem with a location whose files are safe to send only with one of its own directives.
fn lost_protection(scope: &Scope, mapping: &Mapping) -> Option<Problem> {
    let login =
        ["auth_basic", "auth_request"].into_iter().flat_map(|name| scope.own(name)).find(|it| it.arg(0) != "off");
    let unknown = || scope.block().children().iter().find(|line| unsupported(line).is_some_and(|it| it.is_guard));
    if let Some(line) = login.copied().or_else(unknown) {
        let advice =
            "`accel_redirect` has no guard of its own, so these files get 502; guard the app's route, and add it";
        return Some(Problem::new(line, advice));
    }
    let lost = mapping.headers.iter().filter(|header| header.2.is_none());
    let mut lost = lost.filter(|header| SANDBOX_HEADERS.iter().any(|name| header.1.eq_ignore_ascii_case(name)));
    let advice =
        "Turnpike has no placeholder for this, so these files get 502; have the app set it, and add `accel_redirect`";
    lost.next().map(|header| Problem::new(header.0, advice))
}
