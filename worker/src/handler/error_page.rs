//! Error pages: the operator's `error_pages`, or the built-in one.

use std::os::unix::ffi::OsStrExt;

use conf::Settings;

use crate::{
    message::{Name, Reply, Response, TransferResult, html::Escaped},
    mime,
    prepare::Prepared,
};

const STYLE: &str = ":root{color-scheme:light dark}\
    body{font:1rem/1.5 system-ui,sans-serif;text-align:center;margin:30vh 1rem 0}h1{font-weight:500}";

/// Sends `response` with an error page as its body. `reason` is our own text, with nothing from the request in it.
pub async fn send(
    prepared: &Prepared,
    settings: &Settings,
    response: Response,
    reason: Option<&str>,
    reply: &mut impl Reply,
) -> TransferResult {
    let status = response.status;
    if let Some(page) = settings.error_pages.iter().find(|page| page.statuses.contains(&status.0))
        && let Some(bytes) = prepared.error_pages.get(&page.file.path)
    {
        let content_type = mime::of_path(page.file.path.as_os_str().as_bytes(), settings);
        return reply.send_whole(response.with(Name::ContentType, content_type.as_bytes()), bytes).await;
    }
    let reason = reason.map(|reason| format!("<p>{}</p>\n", Escaped(reason))).unwrap_or_default();
    let page = format!(
        "<!doctype html>\n<html lang=\"en\">\n<meta name=\"viewport\" content=\"width=device-width\">\n\
         <title>{status}</title>\n<style>{STYLE}</style>\n<h1>{status}</h1>\n{reason}"
    );
    reply.send_whole(response.with(Name::ContentType, "text/html; charset=utf-8"), page.as_bytes()).await
}
