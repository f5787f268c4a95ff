//! Recognises a certificate authority's HTTP-01 request (RFC 8555 section 8.3), which carries no credentials.

use conf::{Action, DocumentRoot, IfMissing, Matcher, Rewrite, Route};

use crate::{
    message::{Method, Name, Request, RequestError, Response, Status},
    prepare::Prepared,
};

const CHALLENGES: &str = "/.well-known/acme-challenge/";

/// Returns the answer if the request is for the token of one of the server's own orders. Any other token is left to the
/// routes, for a client such as certbot.
#[inline]
pub fn own_answer(prepared: &Prepared, request: &Request) -> Option<RequestError> {
    if prepared.config.managed_names.is_empty() || !is_challenge(request) {
        return None;
    }
    let body = prepared.tls.challenges.key_authorization(&request.uri.as_str()[CHALLENGES.len()..])?;
    let response = Response::new(Status::OK, None).with(Name::ContentType, "application/octet-stream");
    Some(RequestError::Verbatim(Box::new((response, body.into_bytes()))))
}

/// Whether the request is a GET or HEAD of one token, with no escape, query or body that an app could read otherwise.
pub fn is_challenge(request: &Request) -> bool {
    let is_token = |token: &str| {
        !token.is_empty() && token.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
    };
    request.uri.as_str().strip_prefix(CHALLENGES).is_some_and(is_token)
        && matches!(request.method, Method::Get | Method::Head)
        && !request.has_body()
}

/// Whether the request is a challenge, and the route would not answer it with a page or an app that is meant for others.
pub fn is_answered_by(route: &Route, request: &Request) -> bool {
    let is_for_challenges = || {
        route.matchers.iter().any(|matcher| match matcher {
            Matcher::Path(paths) | Matcher::Prefix(paths) => paths.iter().any(|path| path.starts_with("/.well-known")),
            Matcher::Regex(patterns) => patterns.iter().any(|pattern| pattern.as_str().contains("acme-challenge")),
            _ => false,
        })
    };
    is_challenge(request)
        && !route.tries_next
        && !route.action.root().is_some_and(DocumentRoot::has_stand_in)
        && match &route.action {
            Action::Files { if_missing: IfMissing::NotFound, .. } => match &route.rewrite {
                None => true,
                Some(Rewrite::StripPrefix) => is_for_challenges(),
                // A fixed target would be the same file for every token.
                Some(Rewrite::To(to)) => to.parts.len() > 1 && is_for_challenges(),
            },
            Action::Files { if_missing: IfMissing::File(_), .. } | Action::Purge | Action::Status | Action::Metrics => {
                false
            }
            Action::Php(php) => php.front_controller.is_none() && is_for_challenges(),
            Action::Files { if_missing: IfMissing::Proxy(_), .. } | Action::Proxy(_) | Action::Cgi(_) => {
                is_for_challenges()
            }
            Action::Redirect { .. } | Action::Respond { .. } | Action::Close => is_for_challenges(),
        }
}
