//! Maps an app's paths to the site's public paths, on a route with `strip_prefix` or `rewrite`.

use conf::{Action, IfMissing, Placeholder, Rewrite, Route, Template, TemplatePart};
use percent_encoding::{AsciiSet, CONTROLS, percent_encode};

use crate::{
    message::{Method, Name, Request, Response, Status},
    mime,
};

/// The bytes that must be percent-encoded in a path, or that would end it within a `Link`, `Set-Cookie` or list.
const ESCAPED: &AsciiSet = &CONTROLS
    .add(b' ')
    .add(b'"')
    .add(b'#')
    .add(b'%')
    .add(b'\'')
    .add(b',')
    .add(b';')
    .add(b'<')
    .add(b'>')
    .add(b'?')
    .add(b'\\');

/// A prefix mapping: the route has replaced `public` with `inner`. Both are percent-encoded, and have no final slash.
pub struct Mount {
    pub public: String,
    pub inner: String,
}

impl Mount {
    /// Returns the route's mapping, or `None` unless the route replaces whole leading segments and keeps the rest of
    /// the path.
    pub fn of(route: &Route, request: &Request) -> Option<Self> {
        let (public, inner) = (request.uri.decoded(), request.rewritten.as_ref()?.decoded());
        let tail = match route.rewrite.as_ref()? {
            Rewrite::StripPrefix => &inner[1..],
            Rewrite::To(template) => kept_tail(template, request)?,
        };
        let prefix = |path: &[u8]| {
            let prefix = path.strip_suffix(tail)?;
            let is_whole = prefix.ends_with(b"/") || matches!(tail, [] | [b'/', ..]);
            is_whole.then(|| percent_encode(prefix.strip_suffix(b"/").unwrap_or(prefix), ESCAPED).to_string())
        };
        Some(Self { public: prefix(public)?, inner: prefix(inner)? }).filter(|mount| mount.public != mount.inner)
    }

    /// Returns the public form of an app's path, with any query. Returns `None` if the route does not lead to that
    /// path, or if the app has added the public prefix itself.
    pub fn to_public(&self, path: &str) -> Option<String> {
        if self.public.len() >= self.inner.len() && strip_segments(path, &self.public).is_some() {
            return None;
        }
        let rest = strip_segments(path, &self.inner)?;
        let slash = if self.public.is_empty() && !rest.starts_with('/') { "/" } else { "" };
        Some(format!("{}{slash}{rest}", self.public))
    }
}

/// Returns what follows `prefix`, if the path starts with its whole segments.
pub fn strip_segments<'a>(path: &'a str, prefix: &str) -> Option<&'a str> {
    path.strip_prefix(prefix).filter(|rest| rest.is_empty() || rest.starts_with(['/', '?', '#']))
}

/// Returns the part of the client's path that the template's path ends with.
fn kept_tail<'a>(template: &Template, request: &'a Request) -> Option<&'a [u8]> {
    let is_before_query = |part: &&TemplatePart| !matches!(part, TemplatePart::Text(text) if text.starts_with('?'));
    match template.parts.iter().take_while(is_before_query).last()? {
        TemplatePart::Request(Placeholder::Path | Placeholder::Uri) => Some(request.uri.decoded()),
        TemplatePart::Request(Placeholder::Capture(number)) => {
            request.uri.decoded().get(request.captures.get(number.checked_sub(1)?)?.clone())
        }
        _ => None,
    }
}

/// Returns the `slash_redirect` for a browser that navigates to a page. The app need not be asked first.
pub fn page_redirect(route: &Route, request: &Request) -> Option<Response> {
    let may_proxy = matches!(route.action, Action::Proxy(_) | Action::Files { if_missing: IfMissing::Proxy(_), .. });
    let redirect = may_proxy.then(|| slash_redirect(route, request))??;
    request.fields.list(Name::Accept).any(is_page).then_some(redirect)
}

/// Returns the `slash_redirect` for any other client, if the app's response has turned out to be a page.
pub fn redirect_instead(route: &Route, request: &Request, response: &Response) -> Option<Response> {
    let redirect = slash_redirect(route, request)?;
    (response.status == Status::OK && response.fields.get(Name::ContentType).is_some_and(is_page)).then_some(redirect)
}

fn is_page(media_type: &[u8]) -> bool {
    let essence = mime::essence(media_type);
    essence.eq_ignore_ascii_case(b"text/html") || essence.eq_ignore_ascii_case(b"application/xhtml+xml")
}

/// Returns the redirect from `/app` to `/app/`, for a request that reaches the app's `/` by a URL with no final slash.
/// A page needs it, because a browser would resolve its relative links against the parent.
fn slash_redirect(route: &Route, request: &Request) -> Option<Response> {
    let reads = matches!(request.method, Method::Get | Method::Head) && !request.fields.has(Name::Upgrade);
    if !reads || request.target().path() != "/" || request.uri.path().ends_with('/') {
        return None;
    }
    let public = Mount::of(route, request)?.public;
    // A regex may match `/app` and not `/app/`.
    let with_slash = [request.uri.decoded(), b"/"].concat();
    if route.matchers.iter().any(|matcher| matcher.matches_path(&with_slash) == Some(false)) {
        return None;
    }
    let query = &request.uri.as_str()[request.uri.path().len()..];
    Some(Response::new(Status::PERMANENT_REDIRECT, None).with(Name::Location, format!("{public}/{query}")))
}
