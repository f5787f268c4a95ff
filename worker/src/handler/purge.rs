//! The `purge` action: takes purges of the response cache over HTTP.

use conf::Level;

use crate::{
    cache::{Cache, purges_of},
    message::{Name, Reply, Request, RequestError, Response, Status},
};

/// Responds once no worker can serve what the request names.
pub async fn run(cache: &Cache, request: &Request, reply: &mut impl Reply) -> Result<(), RequestError> {
    let failed =
        |reason| RequestError::failed(Status::SERVICE_UNAVAILABLE, Level::Error, format!("cannot purge: {reason}"));
    let count = cache.purge(purges_of(request)).await.map_err(failed)?;
    let head = Response::new(Status::OK, None)
        .with(Name::ContentType, "text/plain; charset=utf-8")
        .with(Name::CacheControl, "no-store");
    Ok(reply.send_whole(head, format!("{}\n", ipc::cache::describe_purged(count)).as_bytes()).await?)
}
