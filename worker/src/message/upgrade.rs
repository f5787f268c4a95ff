//! The `Upgrade` field (RFC 9110 section 7.8). It is hop-by-hop, but a tunnel makes the app's protocols ours too.

use super::{Fields, Name, Status};

/// Returns the protocols in all `Upgrade` lines that a tunnel may carry.
pub fn protocols(fields: &Fields) -> impl Iterator<Item = &[u8]> {
    fields.list(Name::Upgrade).filter(|protocol| !carries_http(protocol))
}

/// Whether the protocol carries further HTTP requests. In a tunnel they would bypass every route and guard.
pub fn carries_http(protocol: &[u8]) -> bool {
    let name = protocol.split(|&byte| byte == b'/').next().unwrap_or_default().trim_ascii();
    ["h2c", "h2", "HTTP", "TLS"].iter().any(|known| name.eq_ignore_ascii_case(known.as_bytes()))
}

/// Removes the hop-by-hop fields of an app's response, but for an `Upgrade` that the client needs: a 101 names the
/// new protocol with it, a 426 demands one, and any other final response may offer some.
pub fn remove_other_hop_by_hop(status: Status, fields: &mut Fields) {
    let kept: Vec<_> = match status {
        Status::SWITCHING_PROTOCOLS | Status::UPGRADE_REQUIRED => fields.list(Name::Upgrade).collect(),
        _ if !status.is_interim() && fields.lists(Name::Connection, "upgrade") => protocols(fields).collect(),
        _ => Vec::new(),
    };
    let kept = kept.join(&b", "[..]);
    fields.remove_hop_by_hop();
    if !kept.is_empty() {
        fields.push(Name::Upgrade, kept);
    }
}
