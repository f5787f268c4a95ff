//! `intercept_errors`: an app's error response gives way to the site's error page.

use std::time::Duration;

use conf::Settings;
use futures_lite::future;

use crate::{
    log::log,
    message::{Field, Request, Response, Source, Status},
    runtime,
    upstream::Attempt,
};

/// The fields that still hold with another body. All `Access-Control-` fields do too.
const KEPT: [&str; 7] = [
    "Allow",
    "Content-Range",
    "Proxy-Authenticate",
    "Retry-After",
    "Set-Cookie",
    "Strict-Transport-Security",
    "WWW-Authenticate",
];

/// How much of the app's body is read, and for how long, to keep its connection.
const MAX_DISCARDED: usize = 64 << 10;
const DISCARD_TIMEOUT: Duration = Duration::from_millis(20);

#[inline]
pub fn applies(settings: &Settings, response: &Response) -> bool {
    settings.intercept_errors.iter().any(|statuses| statuses.contains(&response.status.0))
}

/// Logs an app's 5xx. The page shows the request's id as for Turnpike's own errors, so that id must lead to a cause.
#[cold]
pub fn report(attempt: &Attempt<'_>, request: &Request, status: Status) {
    if status >= Status::INTERNAL_SERVER_ERROR {
        log!(Warn, request = request, "{attempt} answers {}, so the error page is sent (intercept_errors)", status.0);
    }
}

/// Returns the head of the error page that stands in for `response`.
pub fn page_head(Response { status, mut fields, .. }: Response) -> Response {
    let is_cors =
        |field: &Field<'_>| field.name.get(..15).is_some_and(|it| it.eq_ignore_ascii_case(b"access-control-"));
    fields.retain(|field| KEPT.iter().any(|name| field.is(name)) || is_cors(&field));
    Response::of(status, fields, None)
}

/// Reads a short body to its end, so that the connection can go back to its pool.
pub async fn discard_body(source: &mut impl Source) {
    let read = async {
        let mut length = 0;
        while length <= MAX_DISCARDED
            && let Ok(Some(bytes)) = source.next_bytes().await
        {
            length += bytes.len();
        }
    };
    future::or(read, runtime::sleep(DISCARD_TIMEOUT)).await;
}
