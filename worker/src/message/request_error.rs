//! How a request ends that gets no answer from its handler.

use conf::{AccessRules, Route};

use super::{Fault, Name, Refusal, Response, Status, TransferError};

/// Once a response has started, each of these just cuts it off.
#[derive(Debug)]
pub enum RequestError {
    /// Send this head with our own page for its status. The cause has been logged, or needs no line.
    Page(Box<Response>),
    /// Send this head and body, with which another server has turned the request away.
    Verbatim(Box<(Response, Vec<u8>)>),
    /// The request is at fault, and both the page and the error log say why.
    Refused(Refusal),
    /// The request has yet to pass the guards of this alias. Nothing has been read or sent, so it can be run again.
    Guarded(Box<Alias>),
    /// The connection to the client has failed.
    Client(TransferError),
}

/// A URL whose guards a request has yet to pass.
#[derive(Debug)]
pub struct Alias {
    /// Its decoded path.
    pub path: Vec<u8>,
    /// The route that takes it. `None` if there is none, so that it gets 404.
    pub route: Option<&'static Route>,
    /// Those rules of the route that are still to be applied.
    pub rules: AccessRules<'static>,
}

impl RequestError {
    /// Our own page, with one field that its status calls for.
    pub fn page_with(status: Status, name: Name, value: impl AsRef<[u8]>) -> Self {
        Response::new(status, None).with(name, value).into()
    }

    /// What follows from an error in reading the request's body.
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

/// For the errors of a `Reply`.
impl From<TransferError> for RequestError {
    fn from(error: TransferError) -> Self {
        Self::Client(error)
    }
}
