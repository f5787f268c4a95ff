//! The request headers by which a proxy tells an app about the client, and which a client must not be able to set.

use super::{Field, Name};

/// Headers that name the client's address.
const ADDRESS_CLAIMS: [&str; 13] = [
    "CF-Connecting-IP",
    "Client-IP",
    "Fastly-Client-IP",
    "Fly-Client-IP",
    "Forwarded-For",
    "True-Client-IP",
    "X-Client-IP",
    "X-Cluster-Client-IP",
    "X-Envoy-External-Address",
    "X-Forwarded",
    "X-Originating-IP",
    "X-Remote-Addr",
    "X-Remote-IP",
];

/// Headers about the URL that the client asked for, about its certificate (RFC 9440, and what balancers use), or by
/// which Rack learns how to hand files to its proxy.
const OTHER_CLAIMS: [&str; 14] = [
    "Client-Cert",
    "Client-Cert-Chain",
    "Front-End-Https",
    "X-Accel-Mapping",
    "X-ARR-ClientCert",
    "X-ARR-SSL",
    "X-Client-Cert",
    "X-Client-DN",
    "X-Client-Verify",
    "X-Host",
    "X-Rewrite-URL",
    "X-Scheme",
    "X-Sendfile-Type",
    "X-Url-Scheme",
];

/// Every name that starts like this is a claim.
const CLAIM_PREFIXES: [&str; 5] = ["X-Forwarded-", "X-Original-", "X-SSL-", "SSL-Client-", "X-Amzn-Mtls-"];

impl Field<'_> {
    /// Whether apps take this header for a proxy's word. Those that Turnpike writes itself are not included.
    #[inline]
    pub fn is_claim(&self) -> bool {
        let starts_with = |prefix: &&str| {
            self.name.get(..prefix.len()).is_some_and(|start| start.eq_ignore_ascii_case(prefix.as_bytes()))
        };
        match self.known {
            Name::Forwarded => true,
            Name::Other => {
                CLAIM_PREFIXES.iter().any(starts_with)
                    || ADDRESS_CLAIMS.iter().chain(&OTHER_CLAIMS).any(|it| self.is(it))
            }
            _ => false,
        }
    }

    /// Whether its value is a client's address, or a list of them.
    pub fn names_client(&self) -> bool {
        matches!(self.known, Name::XForwardedFor | Name::XRealIp) || ADDRESS_CLAIMS.iter().any(|name| self.is(name))
    }
}
