//! `auth_request`, which becomes `forward_auth`.

use super::{Missing, Translator, error_pages::Page, headers::is_settable, proxy};
use crate::{
    condition::Facts,
    findings::Problem,
    nginx::Scope,
    table::Item,
    trace::{Ending, Entry, Request, Trace, explore, header_name},
    value::Value,
};

/// The headers from which the service learns about the request. Turnpike sends it all of that by itself.
const DESCRIBING: [&str; 9] = [
    "x-original-",
    "x-forwarded-",
    "x-real-ip",
    "host",
    "x-scheme",
    "x-request-id",
    "x-auth-request-redirect",
    "x-url",
    "x-origin-",
];

impl<'a> Translator<'a, '_> {
    pub(super) fn forward_auth(&self, trace: &mut Trace<'a, '_>, scope: &Scope<'a>) -> Option<Item> {
        let line = scope.unless_off("auth_request")?;
        let (path, query) = Value::from(line.arg(0)).split_query();
        let subrequests = explore(self.server, &Facts::new(), &Request::new(self.server), |subrequest| {
            let url = self.service_url(subrequest, Entry::Uri(path.clone(), query.clone().unwrap_or_default()));
            // The server's own `if`s, such as one that redirects other hosts, have already let the request through.
            subrequest.request.location.map(|_| url)
        });
        let mut urls: Vec<_> = subrequests.into_iter().filter_map(|branch| branch.result).collect();
        urls.dedup();
        let url = match &urls[..] {
            [Ok(url)] => url.clone(),
            _ => {
                let general = || Problem::guard(line, "`forward_auth` needs one fixed URL, and this location has none");
                trace.report(urls.into_iter().find_map(|url| url.err()?).unwrap_or_else(general));
                return None;
            }
        };
        let sources = scope.all("auth_request_set").iter().filter_map(|set| set.arg(1).strip_prefix("$upstream_http_"));
        // The service's cookies reach the client anyway, and a 401 has no use for the app.
        let mut copied: Vec<_> =
            sources.map(header_name).filter(|name| !["Set-Cookie", "Location"].contains(&&**name)).collect();
        copied.dedup();
        let copied = (!copied.is_empty()).then(|| Item::list(copied));
        self.server.notes.add(
            "The service of `forward_auth` finds the request's host in X-Forwarded-Host. Any response of its but 2xx goes \
             to the client.",
        );
        Some(Item::inline([
            ("url", Some(url.into())),
            ("copy_headers", copied),
            ("sign_in", self.sign_in(trace, scope)),
        ]))
    }

    /// Follows a subrequest to the URL that it asks. The error is a specific problem, if there is one.
    fn service_url(&self, trace: &mut Trace<'a, '_>, mut entry: Entry) -> Result<String, Option<Problem>> {
        let handler = loop {
            if trace.run(&entry) != Ending::Content {
                return Err(None);
            }
            match self.try_files(trace) {
                Some((candidates, Missing::Jump(next))) if candidates.is_empty() => entry = next,
                _ => break trace.request.scope.handler(&["proxy_pass"]).ok_or(None)?,
            }
        };
        let scope = trace.request.scope.clone();
        // What the service's location cannot do may be a part of the check.
        super::report_unsupported(trace);
        if let Some(problem) = trace.request.problems.iter().find(|problem| problem.is_guard) {
            return Err(Some(problem.clone()));
        }
        if let Some(line) = scope.get("proxy_pass_request_headers").filter(|line| line.arg(0) == "off") {
            return Err(Some(Problem::guard(line, "the service of `forward_auth` gets all of the client's headers")));
        }
        for line in scope.all("proxy_set_header") {
            let name = line.arg(0).to_ascii_lowercase();
            let is_copy = line.arg(1).strip_prefix("$http_").is_some_and(|own| own.replace('_', "-") == name);
            if is_settable(&name)
                && !is_copy
                && !line.arg(1).is_empty()
                && !DESCRIBING.iter().any(|start| name.starts_with(start))
            {
                return Err(Some(Problem::guard(
                    line,
                    "`forward_auth` sends no headers of your own; put this into its URL",
                )));
            }
        }
        let target = proxy::target(trace, handler).map_err(|advice| Problem::guard(handler, advice))?;
        let upstream = self.upstreams.refer(trace, "proxy", &target.scheme, &target.authority).ok_or(None)?;
        let uri = target.path.with_query("?", &target.query);
        let scheme = if upstream.contains("://") { "" } else { "http://" };
        let separator = if upstream.contains("unix:") { ":" } else { "" };
        Ok(format!("{scheme}{upstream}{separator}{}", uri.constant().ok_or(None)?))
    }

    fn sign_in(&self, trace: &mut Trace<'a, '_>, scope: &Scope<'a>) -> Option<Item> {
        let line = super::error_pages::line_for(scope, 401)?;
        match self.page(trace, line) {
            Page::Redirect(to) => return Some(super::returns::location(trace, to).into()),
            // nginx's way with oauth2-proxy is to show its sign-in page in place, and a redirect to it does the same.
            Page::App(path, _) if path.constant().is_some() => {
                self.server.notes.add_at(line, "the client is redirected to this page, with its own URL in `rd`");
                return Some(path.join("?rd=").join(Value::path().with_query("?", &Value::query())).into());
            }
            Page::File(_) => {}
            _ => trace.report(Problem::new(
                line,
                "set `forward_auth.sign_in`, or use a URL of the service that redirects by itself",
            )),
        }
        None
    }
}
