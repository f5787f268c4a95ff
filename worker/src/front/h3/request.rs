//! The task of one stream.

use std::{pin::pin, time::Duration};

use futures_lite::future;

use super::{H3Listener, reply::H3Reply};
use crate::{
    front::skip,
    log::log,
    message::{Client, Refusal, Request},
    pipeline,
    proto::{
        h3::{ErrorCode, H3Source, H3Stream, Incoming},
        mux::RequestDefect,
    },
    runtime::{self, Charge, memory::unless_aborted},
};

/// The approximate memory of a stream's task. It is charged, because `server.max_connections` does not limit streams.
const TASK_SIZE: usize = 6 << 10;

/// Serves the request on one stream. This is not an `async fn`, which would store its large argument twice in every
/// stream's task.
#[expect(clippy::manual_async_fn)]
pub fn serve_stream(front: &'static H3Listener, stream: H3Stream, client: Client) -> impl Future<Output = ()> {
    async move {
        let (worker, _charge) = (front.worker, Charge::new(TASK_SIZE));
        let mut body = H3Source::new(&stream);
        let incoming = unless_aborted(pin!(body.head(worker.prepared.config.server.header_timeout))).await;
        let Some(Incoming { head, defect, priority }) = incoming.flatten() else { return };
        // A request that is skipped here costs the app nothing, and its reset tells the client that it may retry.
        if stream.is_cancelled() {
            return;
        }
        if worker.lifecycle.is_retired() {
            return log_rejection(&client);
        }
        let request = &mut Request::new(head, client);
        let mut reply = H3Reply::new(&stream, request, priority);
        stream.reset_code.set(ErrorCode::INTERNAL_ERROR);
        let result = match defect {
            None => request.check(),
            Some(RequestDefect::Refused(refusal)) => Err(refusal),
            Some(RequestDefect::Malformed(reason)) => {
                stream.reset_code.set(ErrorCode::MESSAGE_ERROR);
                Err(Refusal::bad_request(reason))
            }
        };
        match result {
            Ok(()) => {
                unless_aborted(pin!(pipeline::serve(worker, front.listener, request, &mut body, &mut reply))).await
            }
            Err(refusal) => {
                pipeline::identify(worker, front.listener, request);
                unless_aborted(Box::pin(pipeline::refuse(worker, refusal, request, &mut reply)).as_mut()).await
            }
        };
        if reply.is_finished() && !body.has_ended() {
            // RFC 9114 section 4.1 allows STOP_SENDING at once, but some clients would then discard the response.
            unless_aborted(Box::pin(skip(&mut body, u64::MAX)).as_mut()).await;
            stream.reset_code.set(ErrorCode::NO_ERROR);
        } else if !reply.is_finished() && reply.has_started() {
            // A reset discards what has not arrived, so the start of the response gets time to reach the client.
            let round_trip = stream.session.quic.protocol().rtt().min(Duration::from_millis(500));
            let delay = runtime::sleep(2 * round_trip + Duration::from_millis(10));
            Box::pin(future::or(stream.cancelled(), delay)).await;
        }
    }
}

/// Logs a stream that came too late for a connection that is shutting down.
#[cold]
pub fn log_rejection(client: &Client) {
    log!(Info, "refused an HTTP/3 stream from {} with H3_REQUEST_REJECTED: it came after the GOAWAY", client.peer);
}
