//! Where an app's paths lie among the site's, on a route with `strip_prefix` or `rewrite`.

use conf::{Action, IfMissing, Placeholder, Rewrite, Route, Template, TemplatePart};
use percent_encoding::{AsciiSet, CONTROLS, percent_encode};

use crate::{
    message::{Method, Name, Request, Response, Status},
    mime,
};

/// What cannot stand for itself in a path, or would end one within a `Link`, `Set-Cookie` or list.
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

/// The route has replaced the prefix `public` with `inner`. Both are percent-encoded, and have no final slash.
pub struct Mount {
    pub public: String,
    pub inner: String,
}

impl Mount {
    /// Gives `None` unless the route keeps the end of the path and changes the whole segments before it.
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

    /// The public form of a path of the app's, with any query. Gives `None` for one that the route does not lead to,
    /// and for one that has the public prefix already, because the app knows of it.
    pub fn to_public(&self, path: &str) -> Option<String> {
        if self.public.len() >= self.inner.len() && strip_segments(path, &self.public).is_some() {
            return None;
        }
        let rest = strip_segments(path, &self.inner)?;
        let slash = if self.public.is_empty() && !rest.starts_with('/') { "/" } else { "" };
        Some(format!("{}{slash}{rest}", self.public))
    }
}

/// What follows `prefix`, if the path starts with its whole segments.
pub fn strip_segments<'a>(path: &'a str, prefix: &str) -> Option<&'a str> {
    path.strip_prefix(prefix).filter(|rest| rest.is_empty() || rest.starts_with(['/', '?', '#']))
}

/// The part of the client's path that the template's path ends with.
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

/// The `slash_redirect` for a browser that navigates to a page, which the app need not be asked for.
pub fn page_redirect(route: &Route, request: &Request) -> Option<Response> {
    let may_proxy = matches!(route.action, Action::Proxy(_) | Action::Files { if_missing: IfMissing::Proxy(_), .. });
    let redirect = may_proxy.then(|| slash_redirect(route, request))??;
    request.fields.list(Name::Accept).any(is_page).then_some(redirect)
}

/// The `slash_redirect` for any other client, which gets it only in place of a response that is a page.
pub fn redirect_instead(route: &Route, request: &Request, response: &Response) -> Option<Response> {
    let redirect = slash_redirect(route, request)?;
    (response.status == Status::OK && response.fields.get(Name::ContentType).is_some_and(is_page)).then_some(redirect)
}

fn is_page(media_type: &[u8]) -> bool {
    let essence = mime::essence(media_type);
    essence.eq_ignore_ascii_case(b"text/html") || essence.eq_ignore_ascii_case(b"application/xhtml+xml")
}

/// The redirect from `/app` to `/app/`, for a request that gets the app's `/` by a URL with no final slash. It is due
/// if that is a page, because a browser would resolve the page's relative links against the parent.
fn slash_redirect(route: &Route, request: &Request) -> Option<Response> {
    let reads = matches!(request.method, Method::Get | Method::Head) && !request.fields.has(Name::Upgrade);
    if !reads || request.target().path() != "/" || request.uri.path().ends_with('/') {
        return None;
    }
    let public = Mount::of(route, request)?.public;
    // A pattern may take `/app` and not `/app/`.
    let with_slash = [request.uri.decoded(), b"/"].concat();
    if route.matchers.iter().any(|matcher| matcher.matches_path(&with_slash) == Some(false)) {
        return None;
    }
    let query = &request.uri.as_str()[request.uri.path().len()..];
    Some(Response::new(Status::PERMANENT_REDIRECT, None).with(Name::Location, format!("{public}/{query}")))
}
