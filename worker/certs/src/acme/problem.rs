//! Puts the authority's errors into words: what it has said, and what the operator should check.

use http::StatusCode;
use instant_acme::{Error, Problem};

use super::http::HttpError;
use crate::{
    failure::{Failure, FailureKind},
    message::AcmeSettings,
    record::ChallengeKind,
};

/// The most characters that are quoted from one problem.
const MAX_QUOTED: usize = 500;
const RATE_LIMITED: &str = "a rate limit has been reached; wait, and use a staging acme.directory for experiments";

/// Returns the last word of a problem's type, such as `badNonce` (RFC 8555 section 6.7).
pub fn kind(problem: &Problem) -> &str {
    problem.r#type.as_deref().and_then(|urn| urn.rsplit(':').next()).unwrap_or_default()
}

/// Whether an error says to come back later, and nothing about the request itself.
pub fn is_transient(error: &Error) -> bool {
    match error {
        Error::Api(problem) => ["rateLimited", "badNonce"].contains(&kind(problem)),
        // Authorities also answer 500 to a request that they will never take.
        Error::Other(other) => other.downcast_ref().is_some_and(|error| match error {
            HttpError::Status { status, retry_after, .. } => {
                retry_after.is_some() || matches!(status.as_u16(), 429 | 502..)
            }
            HttpError::Transport(..) => true,
        }),
        _ => false,
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        match error {
            Error::Api(problem) => of_problem(&problem),
            Error::Other(other) => match other.downcast_ref() {
                Some(error) => of_http(error),
                None => Self::refusal(format!("the authority's answer is not usable: {other}")),
            },
            other => Self::outage(format!("the authority's answer is not usable: {other}; check acme.directory")),
        }
    }
}

fn of_http(error: &HttpError) -> Failure {
    let HttpError::Status { status, problem, retry_after } = error else {
        let advice = "check acme.directory, and this machine's DNS and outbound access; for a certificate error, also \
                      its clock, and acme.ca or the package ca-certificates";
        return Failure::outage(format!("{error}; {advice}"));
    };
    let said = problem.as_ref().map_or_else(|| error.to_string(), quote);
    let failure = match problem {
        _ if *status == StatusCode::TOO_MANY_REQUESTS => {
            Failure::new(FailureKind::RateLimit, format!("{said}; {RATE_LIMITED}"))
        }
        _ if status.is_server_error() => Failure::outage(format!("{said}; it is down or overloaded")),
        Some(problem) => of_problem(problem),
        None => Failure::refusal(format!("{said}; check acme.directory")),
    };
    Failure { retry_after: *retry_after, ..failure }
}

fn of_problem(problem: &Problem) -> Failure {
    use FailureKind::*;
    let (kind, advice) = match kind(problem) {
        "rateLimited" => (RateLimit, RATE_LIMITED),
        "badNonce" | "serverInternal" => (Outage, "it is down or overloaded"),
        "accountDoesNotExist" => (UnknownAccount, "check acme.directory"),
        "externalAccountRequired" => (Refusal, "set acme.eab to the credentials that the authority gave you"),
        "invalidContact" | "unsupportedContact" => (Refusal, "check acme.email"),
        "unauthorized" => (
            Refusal,
            "check acme.eab; if the account has been deactivated, delete its account.json from the store and restart",
        ),
        "invalidProfile" => (Refusal, "check acme.profile"),
        "caa" => (Refusal, "check that the domain's CAA records in DNS allow this authority"),
        "rejectedIdentifier" | "unsupportedIdentifier" => {
            (Refusal, "check the name in hosts; a private one needs tls.issuer = \"local\"")
        }
        _ => (Refusal, "check the name in hosts, and the settings in [acme]"),
    };
    Failure::new(kind, format!("{}; {advice}", quote(problem)))
}

/// Describes a validation that has failed.
pub fn of_validation(problem: &Problem, challenge: ChallengeKind, host: &str, settings: &AcmeSettings) -> String {
    let (port, listened) = match challenge {
        ChallengeKind::TlsAlpn => (443, &settings.tls_ports),
        _ => (80, &settings.plain_ports),
    };
    let advice = match (kind(problem), challenge) {
        ("caa" | "rateLimited" | "serverInternal", _) => return of_problem(problem).message,
        (_, ChallengeKind::Dns) => {
            "check that acme.dns_hook returns only when all DNS servers have the TXT record".into()
        }
        ("dns", _) => format!("check that DNS has an A or AAAA record for {host}"),
        _ => {
            let unless = if listened.contains(&port) { "" } else { ", which has no listener on that port" };
            format!("check that the A and AAAA records in DNS, and port {port} there, lead to this server{unless}")
        }
    };
    format!("{}; {advice}", quote(problem))
}

fn quote(problem: &Problem) -> String {
    let details = problem.detail.iter().chain(problem.subproblems.iter().filter_map(|sub| sub.detail.as_ref()));
    let details = details.map(String::as_str).collect::<Vec<_>>().join(": ");
    format!("the authority said \"{details:.MAX_QUOTED$}\" ({:.40})", kind(problem))
}
