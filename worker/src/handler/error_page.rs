//! The body of a response that Turnpike makes itself.

use std::io;

use conf::Settings;

use crate::{
    Plan,
    body::Reply,
    http::{Name, Response},
};

/// `reason` is a sentence of our own, with nothing of the request in it.
pub async fn send(
    _plan: &Plan,
    _settings: &Settings,
    response: Response,
    reason: Option<&str>,
    reply: &mut impl Reply,
) -> io::Result<()> {
    let page = format!("{}\n{}\n", response.status, reason.unwrap_or_default());
    reply.whole(response.with(Name::ContentType, "text/plain; charset=utf-8"), page.as_bytes()).await
}
