//! `error_page`, which either names a file or is a jump.

use super::{Missing, Route, Translator, access};
use crate::{
    condition::Facts,
    findings::Problem,
    nginx::Scope,
    syntax::Directive,
    table::{Item, Table},
    trace::{Ending, Entry, Request, Trace, explore},
    value::{Part, Value},
};

/// What the target of an `error_page` turns out to be.
#[derive(Clone)]
pub(super) enum Page {
    File(String),
    Redirect(Value),
    /// An app or a script at this path, with the argument of its `…_pass`.
    App(Value, Option<String>),
    Other,
}

impl Page {
    /// Whether an HTTP app is asked for the page by its path. It would answer with 200, unlike a front controller.
    fn is_proxied(&self, line: &Directive) -> bool {
        matches!(self, Self::App(_, Some(app)) if app.contains("://")) && !target(line).starts_with('@')
    }
}

pub(super) fn line_for<'a>(scope: &Scope<'a>, status: u16) -> Option<&'a Directive> {
    scope.all("error_page").iter().copied().find(|line| statuses(line).any(|own| own == status))
}

fn statuses(line: &Directive) -> impl Iterator<Item = u16> {
    line.args.iter().map_while(|arg| arg.parse().ok())
}

/// Returns the status after `=`, which is `Some(None)` if the target decides it.
pub(super) fn new_status(line: &Directive) -> Option<Option<u16>> {
    line.args.iter().find_map(|arg| arg.strip_prefix('=')).map(|status| status.parse().ok())
}

fn target(line: &Directive) -> &str {
    line.arg(line.args.len() - 1)
}

fn upstream(scope: &Scope) -> Option<String> {
    scope.handler(&super::HANDLERS).map(|handler| handler.arg(0).into())
}

/// Whether nginx redirects the client to an expanded target.
fn is_url(target: &Value) -> bool {
    !target.leading_text().starts_with(['/', '@']) && !matches!(target.parts().first(), Some(Part::Tail(_)))
}

/// Reports an `error_page` for the redirects that an app sends, or that add a directory's slash.
fn report_redirects(trace: &mut Trace, route: &Route, line: &Directive, intercepts: bool) {
    let is_replaced = new_status(line).is_some() || target(line).contains("://");
    if intercepts && statuses(line).any(|status| status < 400) {
        trace.report(Problem::new(line, "an app's redirect goes to the client as it is; have the app follow it"));
    } else if is_replaced && route.keys.has("root") && statuses(line).any(|status| status == 301) {
        trace.server.notes.add_at(line, "the redirect that adds a directory's slash is not replaced");
    }
}

/// Writes one page for the usual list of 500, 502, 503 and 504 as `5xx`.
fn join_server_errors(keys: &mut Table) {
    let page = |status: &str| keys.0.get(&("error_pages", status.into()));
    let Some(common) = page("500").filter(|&first| ["502", "503", "504"].iter().all(|it| page(it) == Some(first)))
    else {
        return;
    };
    let common = common.clone();
    keys.0.retain(|key, page| key.0 != "error_pages" || !key.1.starts_with('5') || *page != common);
    keys.set_field("error_pages", "5xx", common);
}

impl<'a> Translator<'a, '_> {
    /// Returns where nginx goes instead of responding with `status`, unless `error_pages` can do the same.
    pub(super) fn on_error(&self, trace: &mut Trace<'a, '_>, status: u16) -> Option<Missing> {
        let is_first = !trace.request.has_failed && trace.request.error_page.is_none();
        let line = line_for(&trace.request.scope, status).filter(|_| is_first)?;
        let (to, new_status) = (trace.expand(target(line)), new_status(line));
        if to.unknown().is_some() {
            return None;
        }
        if is_url(&to) {
            let status = new_status.flatten().filter(|status| matches!(status, 301..=303 | 307 | 308)).unwrap_or(302);
            return Some(Missing::End(Ending::Redirect { status, to }));
        }
        match (self.page(trace, line), new_status) {
            (Page::File(_), None) => return None,
            (_, Some(Some(new @ 400..))) if new == status => return None,
            (_, Some(Some(new @ 400..=599))) => return Some(Missing::OtherStatus { old: status, new }),
            (page @ Page::App(..), None) if status != 404 || page.is_proxied(line) => return None,
            (Page::App(..), None) => {
                self.server.notes.add_at(line, "the app gets the client's query, and its own status is sent");
                // With the query, the page is what a front controller does.
                if let (path, None) = to.split_query()
                    && !target(line).starts_with('@')
                {
                    return Some(Missing::Fail(Entry::Uri(path, trace.request.args.clone())));
                }
            }
            _ => {}
        }
        Some(Missing::Fail(trace.entry(target(line))))
    }

    /// Returns where nginx goes instead of sending a redirect with `status`. It keeps the Location header unless it
    /// redirects to another URL, so only that case is a jump here.
    pub(super) fn on_redirect(&self, trace: &mut Trace<'a, '_>, status: u16) -> Option<Missing> {
        let line = line_for(&trace.request.scope, status).filter(|_| !trace.request.has_failed)?;
        match (self.page(trace, line), new_status(line)) {
            (Page::Redirect(_), _) if is_url(&trace.expand(target(line))) => {
                let jump = self.on_error(trace, status);
                trace.request.has_failed = true;
                return jump;
            }
            (Page::File(_), None) => self.server.notes.add_at(line, "a redirect is sent without this page as its body"),
            // The location that it leads to may ask for a login, or refuse.
            _ => trace.report(Problem::guard(line, "a redirect cannot be replaced; write the route for its outcome")),
        }
        None
    }

    /// Sets `error_pages`, and reports the pages that this route could need but cannot have.
    pub(super) fn add_error_pages(&self, trace: &mut Trace<'a, '_>, route: &mut Route, intercepts: bool) {
        let (scope, mut intercepted) = (trace.request.scope.clone(), Vec::new());
        for &line in scope.all("error_page").iter().rev() {
            let page = self.page(trace, line);
            report_redirects(trace, route, line, intercepts);
            for status in statuses(line).filter(|status| (400..600).contains(status)) {
                let can_occur = match status {
                    403 if route.refusal() == Some(403) => true,
                    403 => (route.keys.has("allow") || route.keys.has("deny")) && !access::has_forked(trace),
                    405 => route.keys.has("root") && !route.has_app(),
                    413 | 502 | 504 => route.has_app(),
                    // Turnpike redirects or refuses such a request before it looks at routes.
                    494..=497 => continue,
                    404 => {
                        let may_miss = route.keys.has("root") || route.refusal() == Some(404);
                        may_miss && !route.has_app() && page.is_proxied(line) && new_status(line).is_none()
                    }
                    _ => route.refusal() == Some(status.into()),
                };
                match (&page, new_status(line)) {
                    (Page::File(file), new) if new.is_none_or(|new| new.is_some_and(|new| new >= 400)) => {
                        route.keys.set_field("error_pages", &status.to_string(), &**file);
                        intercepted.push(u64::from(status));
                        self.server.notes.add("An error page is sent with the headers of the route that failed.");
                    }
                    (Page::File(file), _) if status >= 500 && route.has_app() => {
                        route.keys.set_field("error_pages", &status.to_string(), &**file);
                        intercepted.push(u64::from(status));
                        self.server.notes.add_at(line, "this page is sent with the error's own status");
                    }
                    // The app that has failed cannot render the page either, so nginx sends its own.
                    (Page::App(_, Some(app)), _)
                        if matches!(status, 502 | 504) && !intercepts && upstream(&scope).as_ref() == Some(app) => {}
                    _ if status == 401 && route.keys.has("forward_auth") => {}
                    (page, _)
                        if intercepts
                            && route.keys.has("php")
                            && (status == 404 || !can_occur && matches!(page, Page::App(..))) =>
                    {
                        self.server.notes.add_at(line, "an error from a script that exists is sent as it is");
                    }
                    _ if can_occur || intercepts && status != 418 => {
                        trace.report(Problem::new(
                            line,
                            "`error_pages` are files, and keep the status; save this page as a file",
                        ));
                    }
                    _ => {}
                }
            }
        }
        if let Some((line, status)) = trace.request.error_page.zip(route.refusal()) {
            match self.page(trace, line) {
                Page::File(file) => route.keys.set_field("error_pages", &status.to_string(), &*file),
                _ => trace.report(Problem::new(line, "`error_pages` are files; save this page as a file")),
            }
        }
        join_server_errors(&mut route.keys);
        if intercepts && !intercepted.is_empty() {
            intercepted.sort_unstable();
            intercepted.dedup();
            route.keys.set("intercept_errors", Item::List(intercepted.into_iter().map(Item::from).collect()));
        }
    }

    pub(super) fn page(&self, trace: &mut Trace<'a, '_>, line: &Directive) -> Page {
        let to = trace.expand(target(line));
        if is_url(&to) {
            return if to.unknown().is_none() { Page::Redirect(to) } else { Page::Other };
        }
        let key = (line.position.clone(), target(line).to_owned());
        if let Some(known) = self.pages.borrow().get(&key) {
            return known.clone();
        }
        let mut branches = explore(self.server, &Facts::new(), &Request::new(self.server), |trace| {
            trace.set_server_variables();
            let entry = trace.entry(target(line));
            match trace.run(&entry) {
                Ending::Redirect { to, .. } => Page::Redirect(to),
                Ending::Content => self.content_page(trace),
                _ => Page::Other,
            }
        });
        let page = branches.pop().map_or(Page::Other, |branch| branch.result);
        self.pages.borrow_mut().insert(key, page.clone());
        page
    }

    fn content_page(&self, trace: &mut Trace<'a, '_>) -> Page {
        let uri = trace.request.uri.clone();
        if let Some(upstream) = upstream(&trace.request.scope) {
            return Page::App(uri, Some(upstream));
        }
        let mut candidates = self.try_files(trace).map_or(vec![uri.clone()], |(candidates, _)| candidates);
        // Of `$uri/index.html $uri.html $uri`, only the last is likely to exist for `/500.html`.
        if uri.leading_text().contains('.') {
            candidates.sort_by_key(|candidate| *candidate != uri);
        }
        let files = candidates.iter().filter_map(|candidate| trace.filename_of(candidate));
        let mut files = files.filter_map(|file| file.constant().filter(|file| !file.ends_with('/')).map(str::to_owned));
        files.next().map_or(Page::App(uri, None), Page::File)
    }
}
