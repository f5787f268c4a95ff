//! Claims: the request headers by which a proxy tells an app about the client, and which a client must not be able to
//! set.

use super::{Field, Fields, Name, Request};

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
const OTHER_CLAIMS: [&str; 16] = [
    "Client-Cert",
    "Client-Cert-Chain",
    "Front-End-Https",
    "Script-Name",
    "X-Accel-Mapping",
    "X-ARR-ClientCert",
    "X-ARR-SSL",
    "X-Client-Cert",
    "X-Client-DN",
    "X-Client-Verify",
    "X-Host",
    "X-Rewrite-URL",
    "X-Scheme",
    "X-Script-Name",
    "X-Sendfile-Type",
    "X-Url-Scheme",
];

/// The prefixes that make any header a claim.
const CLAIM_PREFIXES: [&str; 5] = ["X-Forwarded-", "X-Original-", "X-SSL-", "SSL-Client-", "X-Amzn-Mtls-"];

/// The `start_bit` of every claim. It rules out most other names with one test.
const CLAIM_STARTS: u128 = start_bits(&ADDRESS_CLAIMS) | start_bits(&OTHER_CLAIMS) | start_bits(&CLAIM_PREFIXES);

/// Hashes the first two characters of a name, in any letter case, to one bit.
const fn start_bit(name: &[u8]) -> u128 {
    let [first, second, ..] = *name else { return 0 };
    1 << (((first | 0x20) as u32 * 29 + (second | 0x20) as u32) % u128::BITS)
}

const fn start_bits(names: &[&str]) -> u128 {
    match names {
        [name, rest @ ..] => start_bit(name.as_bytes()) | start_bits(rest),
        [] => 0,
    }
}

/// The fields that never pass as the client sent them. The proxy sets or drops each itself.
const REPLACED: [Name; 7] = [
    Name::Expect,
    Name::Proxy,
    Name::XForwardedFor,
    Name::XForwardedHost,
    Name::XForwardedProto,
    Name::XRealIp,
    Name::XRequestId,
];

impl Request {
    /// Copies the fields that may go on to an upstream: all but the hop-by-hop ones and the client's claims.
    /// `keep_trusted` keeps the claims that `server.trusted_headers` lists.
    #[inline(always)]
    pub fn forwardable_fields(&self, keep_trusted: bool) -> Fields {
        let mut fields = Fields::default();
        fields.append(&self.fields);
        fields.remove_hop_by_hop();
        // A header with one of these names comes from `forward_auth`, since the client's own is dropped before routing.
        let identities = self.site.map_or(&[][..], |site| &site.identity_headers);
        let is_believed = |field: Field<'_>| {
            keep_trusted && self.client.trusts_header(field.name) || identities.iter().any(|name| field.is(name))
        };
        fields.remove_all(&REPLACED);
        // No other known name is a claim.
        let has_other_claim = || fields.others().any(|field| field.is_claim()) || self.fields.has_odd_name();
        if fields.has(Name::Forwarded) || fields.has(Name::Other) && has_other_claim() {
            fields.retain(|field| !field.is_withheld(is_believed(field)));
        }
        fields
    }
}

impl Field<'_> {
    /// Whether this request field is kept from the app. A claim passes only if it `is_believed`.
    pub fn is_withheld(&self, is_believed: bool) -> bool {
        static IS_LIKE_DASH: [bool; 256] = byte_set!(|byte| !byte.is_ascii_alphanumeric() && byte != b'-');
        let is_like_dash = |byte: &u8| IS_LIKE_DASH[usize::from(*byte)];
        if self.known == Name::Other && self.name.iter().any(is_like_dash) {
            // CGI, WSGI and Rack map all these spellings to one variable.
            let dashed: Vec<_> = self.name.iter().map(|byte| if is_like_dash(byte) { b'-' } else { *byte }).collect();
            let field = Field::new(&dashed, b"");
            return field.known.is_among(&Name::HOP_BY_HOP) || field.is_withheld(false);
        }
        self.known.is_among(&REPLACED) || !is_believed && self.is_claim()
    }

    /// Whether apps take this header for a statement of their proxy. The headers in `REPLACED` are not included.
    #[inline]
    fn is_claim(&self) -> bool {
        let starts_with = |prefix: &&str| {
            self.name.get(..prefix.len()).is_some_and(|start| start.eq_ignore_ascii_case(prefix.as_bytes()))
        };
        match self.known {
            Name::Forwarded => true,
            Name::Other if CLAIM_STARTS & start_bit(self.name) != 0 => {
                CLAIM_PREFIXES.iter().any(starts_with)
                    || ADDRESS_CLAIMS.iter().chain(&OTHER_CLAIMS).any(|it| self.is(it))
            }
            _ => false,
        }
    }

    /// Whether the field's value is a client's address, or a list of them.
    pub fn names_client(&self) -> bool {
        matches!(self.known, Name::XForwardedFor | Name::XRealIp) || ADDRESS_CLAIMS.iter().any(|name| self.is(name))
    }
}
