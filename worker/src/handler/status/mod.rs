//! The handlers for `metrics = true` (Prometheus) and `status = true` (a page). Both show the whole server's figures.

mod page;
mod prometheus;

use std::rc::Rc;

use conf::Level;

use crate::{
    message::{Method, Name, Piece, Reply, Request, RequestError, Response, Status},
    runtime,
    stats::{Stats, StatsClient},
};

/// How much text is rendered in one turn of the event loop.
const CHUNK: usize = 32 << 10;

pub async fn metrics(stats: &StatsClient, request: &Request, reply: &mut impl Reply) -> Result<(), RequestError> {
    require_get(request)?;
    let answer = fetch_totals(stats).await?;
    reply.start(head("text/plain; version=0.0.4; charset=utf-8"))?;
    let mut blocks = prometheus::blocks(&answer.totals).filter(|block| !block.is_empty()).peekable();
    while blocks.peek().is_some() {
        let mut chunk = String::new();
        while let Some(block) = blocks.next_if(|_| chunk.len() < CHUNK) {
            chunk += &block;
        }
        reply.send(Piece::Bytes(chunk.as_bytes())).await?;
        runtime::yield_now().await;
    }
    Ok(reply.finish(None).await?)
}

/// Serves the status page, or its figures as JSON. The page fetches those from its own URL, so it needs no second
/// route.
pub async fn page(stats: &StatsClient, request: &Request, reply: &mut impl Reply) -> Result<(), RequestError> {
    require_get(request)?;
    let head = |content_type| head(content_type).with(Name::Vary, "Accept");
    if request.fields.lists(Name::Accept, "application/json") {
        let answer = fetch_totals(stats).await?;
        return Ok(reply.send_whole(head("application/json"), answer.json.as_bytes()).await?);
    }
    let mut response = head("text/html; charset=utf-8");
    response.fields.push_field(page::policy());
    Ok(reply.send_whole(response, page::html().as_bytes()).await?)
}

fn require_get(request: &Request) -> Result<(), RequestError> {
    match request.method {
        Method::Get | Method::Head => Ok(()),
        _ => Err(RequestError::page_with(Status::METHOD_NOT_ALLOWED, Name::Allow, "GET, HEAD")),
    }
}

async fn fetch_totals(stats: &StatsClient) -> Result<Rc<Stats>, RequestError> {
    stats.answer().await.map_err(|error| {
        let cause = format!("the master has not answered with the metrics: {error}");
        RequestError::failed(Status::SERVICE_UNAVAILABLE, Level::Warn, cause)
    })
}

fn head(content_type: &str) -> Response {
    Response::new(Status::OK, None).with(Name::ContentType, content_type).with(Name::CacheControl, "no-store")
}
