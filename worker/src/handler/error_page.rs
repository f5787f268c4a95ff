//! Error pages: the operator's `error_pages`, or the built-in one.

use std::{borrow::Cow, os::unix::ffi::OsStrExt};

use conf::Settings;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};

use crate::{
    message::{Name, Reply, Request, Response, Status, TransferResult, html::Escaped},
    mime,
    prepare::Prepared,
};

const STYLE: &str = ":root{color-scheme:light dark}\
    body{font:1rem/1.5 system-ui,sans-serif;text-align:center;margin:30vh 1rem 0}h1{font-weight:500}\
    small{opacity:.7;overflow-wrap:anywhere}";

/// The text in an operator's page that stands for the request's id.
const ID_PLACEHOLDER: &[u8] = b"{request_id}";
/// A trusted proxy may choose the id. With these bytes percent-encoded, it is plain text in HTML, JSON and URLs alike.
const UNSAFE_IN_ID: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b':').remove(b'=').remove(b'+').remove(b'/');

/// Sends `response` with an error page as its body, and with the request's id in both.
///
/// `reason` is our own text, with nothing from the request in it.
pub async fn send(
    prepared: &Prepared,
    settings: &Settings,
    request: &Request,
    mut response: Response,
    reason: Option<&str>,
    reply: &mut impl Reply,
) -> TransferResult {
    let (status, id) = (response.status, percent_encode(request.id(), UNSAFE_IN_ID).to_string());
    response.fields.set(Name::XRequestId, request.id());
    if let Some(page) = settings.error_pages.iter().find(|page| page.statuses.contains(&status.0))
        && let Some(bytes) = prepared.error_pages.get(&page.file.path)
    {
        let content_type = mime::of_path(page.file.path.as_os_str().as_bytes(), settings);
        return reply.send_whole(response.with(Name::ContentType, content_type.as_bytes()), &with_id(bytes, &id)).await;
    }
    let reason = reason.map(|reason| format!("<p>{}</p>\n", Escaped(reason))).unwrap_or_default();
    let host = match status {
        Status::MISDIRECTED_REQUEST => format!("Host: {}<br>", Escaped(&request.host())),
        _ => String::new(),
    };
    let page = format!(
        "<!doctype html>\n<html lang=\"en\">\n<meta name=\"viewport\" content=\"width=device-width\">\n\
         <title>{status}</title>\n<style>{STYLE}</style>\n<h1>{status}</h1>\n{reason}\
         <p><small>{host}Request ID: {id}</small></p>\n"
    );
    reply.send_whole(response.with(Name::ContentType, "text/html; charset=utf-8"), page.as_bytes()).await
}

/// Replaces each `{request_id}` in a page.
fn with_id<'a>(page: &'a [u8], id: &str) -> Cow<'a, [u8]> {
    let (mut filled, mut copied) = (Vec::new(), 0);
    for at in memchr::memmem::find_iter(page, ID_PLACEHOLDER) {
        filled.extend([&page[copied..at], id.as_bytes()].concat());
        copied = at + ID_PLACEHOLDER.len();
    }
    if copied == 0 { page.into() } else { [&filled, &page[copied..]].concat().into() }
}
