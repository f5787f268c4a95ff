//! Ends a request that has failed: logs the cause, and sends the error page if the client can still get one.

use super::RequestContext;
use crate::{
    filter::FilteredReply,
    handler::error_page,
    lifecycle::Phase,
    log::{self, log},
    message::{Failure, Refusal, Reply, Request, RequestError, Response, Status, TransferError},
    runtime::Charge,
};

impl RequestContext {
    /// Logs `failure`, and answers it unless a response has started. The caller then records the request.
    pub(super) async fn fail(
        &self,
        failure: RequestError,
        request: &Request,
        reply: &mut FilteredReply<'_, impl Reply>,
    ) {
        let (response, reason) = match failure {
            RequestError::Page(response) => (*response, None),
            RequestError::NextRoute => (Response::new(Status::NOT_FOUND, None), None),
            RequestError::Guarded(_) => (Response::new(Status::FORBIDDEN, None), None),
            RequestError::Refused(refusal) => {
                log_refusal(request, &refusal);
                (Response::new(refusal.status, None), Some(refusal.reason))
            }
            RequestError::Failed(failure) => {
                let Failure { status, level, cause } = *failure;
                log::report(level, request, status.reason(), format_args!("{cause}"));
                (Response::new(status, None), None)
            }
            RequestError::Verbatim(answer) => {
                let _charge = Charge::new(answer.1.capacity());
                reply.mark_as_failure(answer.0.status, None);
                return drop(reply.send_whole(answer.0, &answer.1).await);
            }
            RequestError::Close => return reply.status = Some(Status::CLOSED),
            RequestError::CutOff => {
                // The client gets no response, since one might make it repeat what the app has begun.
                reply.status.get_or_insert(Status::SERVICE_UNAVAILABLE);
                return log_cut_off(request, self.worker.lifecycle.phase());
            }
            RequestError::Client(error) => return log_lost_client(request, &error),
        };
        if reply.status.is_some() {
            return;
        }
        reply.mark_as_failure(response.status, self.route_match.route);
        let (prepared, settings) = (self.worker.prepared, self.route_match.settings);
        // A client that is gone by now needs no page.
        _ = match response.status < Status::BAD_REQUEST {
            true => reply.send_whole(response, b"").await,
            false => error_page::send(prepared, settings, request, response, reason, reply).await,
        };
    }
}

fn log_refusal(request: &Request, &Refusal { status, reason }: &Refusal) {
    let (client, status) = (request.client.ip, status.0);
    log!(Info, request = request, kind = reason, "refused a request from {client} with {status}: {reason}");
}

fn log_cut_off(request: &Request, phase: Phase) {
    let setting = if phase == Phase::Stopping { "stop" } else { "drain" };
    log!(Warn, request = request, "cut off a request, as its worker has to exit (server.{setting}_timeout)");
}

fn log_lost_client(request: &Request, error: &TransferError) {
    let client = request.client.ip;
    if error.is_local() {
        log!(Warn, request = request, "cannot send the response: {error}");
    } else if error.is_timeout() {
        log!(Info, request = request, "{client} took nothing of its response for timeouts.send");
    } else {
        log!(Debug, request = request, "lost the connection to {client}: {error}");
    }
}
