//! How a request ends that gets no answer from its handler.

use std::io;

use crate::{
    access::guard::Alias,
    filter::TOO_LARGE,
    message::{Name, Refusal, Response, Status},
};

/// Once a response has started, each of these just cuts it off.
#[derive(Debug)]
pub enum Failure {
    /// Send this head with our own page for its status. The cause has been logged, or needs no line.
    Page(Box<Response>),
    /// Send this head and body, with which another server has turned the request away.
    Answered(Box<(Response, Vec<u8>)>),
    /// The request is at fault, and both the page and the error log say why.
    Refused(Refusal),
    /// The request has yet to pass the guards of this alias. Nothing has been read or sent, so it can be run again.
    Guarded(Box<Alias>),
    /// The connection to the client has failed.
    Client(io::Error),
}

impl Failure {
    /// Our own page, with one field that its status calls for.
    pub fn page_with(status: Status, name: Name, value: impl AsRef<[u8]>) -> Self {
        Response::new(status, None).with(name, value).into()
    }

    /// What follows from an error in reading the request's body.
    pub fn of_request_body(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::TimedOut => {
                Refusal::new(Status::REQUEST_TIMEOUT, "the body stalled for timeouts.body").into()
            }
            io::ErrorKind::FileTooLarge => TOO_LARGE.into(),
            io::ErrorKind::InvalidData => Refusal::bad_request("the body is not framed right").into(),
            io::ErrorKind::UnexpectedEof => Refusal::bad_request("the body was cut off").into(),
            _ => Self::Client(error),
        }
    }
}

impl From<Response> for Failure {
    fn from(response: Response) -> Self {
        Self::Page(Box::new(response))
    }
}

impl From<Status> for Failure {
    fn from(status: Status) -> Self {
        Response::new(status, None).into()
    }
}

impl From<Box<Alias>> for Failure {
    fn from(alias: Box<Alias>) -> Self {
        Self::Guarded(alias)
    }
}

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

/// For the errors of a `Reply`.
impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::Client(error)
    }
}
