//! The ways in which a request ends without a complete response from its handler.

use conf::{AccessRules, Level, Route};

use super::{Fault, Name, Refusal, Response, Status, TransferError};

/// Why a request has failed, and so what the pipeline sends. If the response has started already, it is cut off.
#[derive(Debug)]
pub enum RequestError {
    /// Send this head with the error page for its status. The cause has been logged, or needs no log line.
    Page(Box<Response>),
    /// Send this head and body as they are, such as the refusal of a `forward_auth` service.
    Verbatim(Box<(Response, Vec<u8>)>),
    /// The request is at fault, and both the page and the error log say why.
    Refused(Refusal),
    /// Turnpike or its setup is at fault. The error log says why, and the page does not.
    Failed(Box<Failure>),
    /// The worker is exiting, and can wait for the request no longer.
    CutOff,
    /// The request has yet to pass the guards of this alias. Nothing has been read or sent, so it can be run again.
    Guarded(Box<Alias>),
    /// The route has `try_next`, and no file for the request. Nothing has been read or sent, so a later route can run.
    NextRoute,
    /// Send nothing. The front ends the connection or stream, as it does for any unfinished reply.
    Close,
    /// The connection to the client has failed.
    Client(TransferError),
}

/// A cause for the error log, with the status that the client gets.
#[derive(Debug)]
pub struct Failure {
    pub status: Status,
    pub level: Level,
    pub cause: String,
}

/// Another URL for what a request reaches, whose guards the request has yet to pass. See `access::guard`.
#[derive(Debug)]
pub struct Alias {
    /// The decoded path of the URL.
    pub path: Vec<u8>,
    /// The route that matches the URL. With none, the request gets 404.
    pub route: Option<&'static Route>,
    /// Those rules of the route that are still to be applied.
    pub rules: AccessRules<'static>,
}

impl RequestError {
    /// Returns an error page with one field that its status calls for.
    pub fn page_with(status: Status, name: Name, value: impl AsRef<[u8]>) -> Self {
        Response::new(status, None).with(name, value).into()
    }

    /// Returns an error that the pipeline logs at `level`, for code that has no access to the request.
    pub fn failed(status: Status, level: Level, cause: String) -> Self {
        Self::Failed(Box::new(Failure { status, level, cause }))
    }

    /// Maps an error in reading the request body to its status.
    pub fn of_request_body(error: TransferError) -> Self {
        match error.fault() {
            Fault::TimedOut => Refusal::new(Status::REQUEST_TIMEOUT, "the body stalled for timeouts.body").into(),
            Fault::TooLarge => Refusal::BODY_TOO_LONG.into(),
            Fault::Malformed => Refusal::bad_request("the body is not framed right").into(),
            Fault::CutOff => Refusal::bad_request("the body was cut off").into(),
            _ => Self::Client(error),
        }
    }
}

impl From<Response> for RequestError {
    fn from(response: Response) -> Self {
        Self::Page(Box::new(response))
    }
}

impl From<Status> for RequestError {
    fn from(status: Status) -> Self {
        Response::new(status, None).into()
    }
}

impl From<Box<Alias>> for RequestError {
    fn from(alias: Box<Alias>) -> Self {
        Self::Guarded(alias)
    }
}

impl From<Refusal> for RequestError {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

/// Converts the errors of a `Reply`. Those of the request body go through `of_request_body`.
impl From<TransferError> for RequestError {
    fn from(error: TransferError) -> Self {
        Self::Client(error)
    }
}
