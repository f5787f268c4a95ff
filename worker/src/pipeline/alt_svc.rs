//! Decides whether a response announces HTTP/3. `filter::alt_svc` writes the header.

use conf::Listener;

use crate::{
    context::Worker,
    message::{AltSvc, Request},
    runtime,
};

/// Decides what a response says about HTTP/3. A site that verifies client certificates is not served over it.
#[inline]
pub fn decide(worker: &Worker, listener: &Listener, request: &Request) -> Option<AltSvc> {
    match listener.http3 {
        true => (request.site.is_some() && request.client.client_ca.is_none()).then_some(AltSvc::Http3),
        false => (listener.tls && runtime::now() < worker.clears_alt_svc_until.get()).then_some(AltSvc::Clear),
    }
}
