//! The handlers for `redirect` and `respond`.

use conf::Template;

use crate::message::{Name, Reply, Request, RequestError, Response, Status, template};

pub async fn redirect(
    to: &Template,
    status: Status,
    request: &Request,
    reply: &mut impl Reply,
) -> Result<(), RequestError> {
    let location = template::url(to, request, request.target())?;
    Ok(reply.send_whole(Response::new(status, None).with(Name::Location, location), b"").await?)
}

pub async fn respond(status: Status, body: Option<&str>, reply: &mut impl Reply) -> Result<(), RequestError> {
    let response = Response::new(status, None);
    match body {
        None if status >= Status::BAD_REQUEST => Err(status.into()),
        None => Ok(reply.send_whole(response, b"").await?),
        Some(body) => {
            Ok(reply.send_whole(response.with(Name::ContentType, "text/plain; charset=utf-8"), body.as_bytes()).await?)
        }
    }
}
