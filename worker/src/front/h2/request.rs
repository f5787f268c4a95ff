//! The task of one stream.

use std::pin::pin;

use conf::{ListenAddress, Listener};

use super::reply::H2Reply;
use crate::{
    context::Worker,
    front::skip,
    message::{Name, Refusal, Request},
    pipeline,
    proto::{
        h2::{ErrorCode, H2Source, H2Stream},
        mux::RequestDefect,
    },
    runtime::{Charge, memory::unless_aborted},
};

/// The approximate memory of a stream's task. It is charged, because `server.max_connections` does not limit streams.
const TASK_SIZE: usize = 6 << 10;

/// Serves the request on one stream. This is not an `async fn`, which would store its large argument twice in every
/// stream's task.
#[expect(clippy::manual_async_fn)]
pub fn serve_stream(
    worker: &'static Worker,
    listener: &'static Listener,
    stream: H2Stream,
    mut request: Request,
    defect: Option<RequestDefect>,
    has_body: bool,
) -> impl Future<Output = ()> {
    async move {
        let request = &mut request;
        let _charge = Charge::new(TASK_SIZE);
        if matches!(listener.address, ListenAddress::Unix(_)) {
            replace_socket_path(request);
        }
        let is_malformed = matches!(defect, Some(RequestDefect::Malformed(_)));
        let mut body = H2Source::new(&stream, has_body);
        let mut reply = H2Reply::new(&stream, request, is_malformed);
        let result = match defect {
            None => request.check(),
            Some(RequestDefect::Malformed(reason)) => Err(Refusal::bad_request(reason)),
            Some(RequestDefect::Refused(refusal)) => Err(refusal),
        };
        match result {
            // Skip a stream that is already reset, so that it costs the app nothing.
            Ok(()) if stream.error().is_some() => return,
            Ok(()) => unless_aborted(pin!(pipeline::serve(worker, listener, request, &mut body, &mut reply))).await,
            Err(refusal) => {
                pipeline::identify(worker, listener, request);
                unless_aborted(Box::pin(pipeline::refuse(worker, refusal, request, &mut reply)).as_mut()).await
            }
        };
        stream.reset_code.set(match reply.is_finished() {
            true => ErrorCode::NO_ERROR,
            false if is_malformed => ErrorCode::PROTOCOL_ERROR,
            false => ErrorCode::INTERNAL_ERROR,
        });
        if reply.is_finished() && !body.has_ended() {
            // RFC 9113 section 8.1 allows a reset at once, but curl 7.88 would then discard the response.
            unless_aborted(Box::pin(skip(&mut body, u64::MAX)).as_mut()).await;
        }
    }
}

/// gRPC clients name a unix socket's path as the authority. It names no site, so the request is one to this machine.
fn replace_socket_path(request: &mut Request) {
    if request.fields.get(Name::Host).is_some_and(|host| host.iter().any(|byte| b"%/@".contains(byte))) {
        request.head.fields.set(Name::Host, "localhost");
    }
}
