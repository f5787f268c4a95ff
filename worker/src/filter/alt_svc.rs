//! The `Alt-Svc` header (RFC 7838), by which a browser learns of HTTP/3.

use std::io::Write;

use ipc::quic::ALT_SVC_LIFETIME;

use crate::message::{AltSvc, Field, Fields, Name, Request};

const NAME: &[u8] = b"Alt-Svc";

/// Sets the header in place of the app's, which describes a server that the client does not reach.
#[inline]
pub fn apply(request: &Request, fields: &mut Fields) {
    if let Some(alt_svc) = request.alt_svc {
        set(alt_svc, request, fields);
    }
}

fn set(alt_svc: AltSvc, request: &Request, fields: &mut Fields) {
    if fields.has(Name::Other) {
        fields.retain(|field| !field.is(NAME));
    }
    let mut buffer = [0; 40];
    let value = match alt_svc {
        AltSvc::Clear => &b"clear"[..],
        // Behind a NAT or in a container, the port that the client used is not the listener's.
        AltSvc::Http3 => {
            let (mut rest, mut port, mut age) = (&mut buffer[..], itoa::Buffer::new(), itoa::Buffer::new());
            let parts = [
                "h3=\":",
                port.format(request.port().unwrap_or(443)),
                "\"; ma=",
                age.format(ALT_SVC_LIFETIME.as_secs()),
            ];
            let length = parts.iter().map(|part| rest.write(part.as_bytes()).unwrap_or(0)).sum();
            &buffer[..length]
        }
    };
    fields.push_field(Field { known: Name::Other, name: NAME, value });
}
