//! Turns a regex on `$remote_addr` into the networks whose addresses it matches.

use ipnet::IpNet;

use crate::pattern::{Pattern, Term, Witness, witness};

/// The most networks that one regex is split into, before they are joined.
const MAX_NETWORKS: usize = 2048;
const OCTET: &str = r"(25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)";

/// Returns `None` if the regex matches only some IPv6 addresses other than `::1`, or takes too many networks.
pub(super) fn networks(regex: &Pattern) -> Option<Vec<IpNet>> {
    let (ipv6, loopback) = (Pattern::builtin("^[0-9a-f]*:[0-9a-f]*:[0-9a-f:]*$"), Pattern::exact("::1"));
    let others = [Term::new(&ipv6, true), Term::new(&loopback, false)];
    let mut found = match (verdict(regex, "", &others)?, regex.is_match("::1")) {
        (true, true) => vec!["::/0".parse().ok()?],
        (false, true) => vec!["::1/128".parse().ok()?],
        (false, false) => Vec::new(),
        (true, false) => return None,
    };
    let rests = (0..4).rev().map(|dots| Pattern::regex(&format!(r"^{OCTET}(\.{OCTET}){{{dots}}}$")));
    let rests: Vec<_> = rests.collect::<Option<_>>()?;
    let mut pending = vec![Vec::<u8>::new()];
    for _ in 0..MAX_NETWORKS {
        let Some(octets) = pending.pop() else { return Some(IpNet::aggregate(&found)) };
        let start: String = octets.iter().map(|octet| format!("{octet}.")).collect();
        let answer = match rests.get(octets.len()) {
            Some(rest) => verdict(regex, &start, &[Term::new(rest, true)]),
            None => Some(regex.is_match(start.trim_end_matches('.'))),
        };
        let address: [u8; 4] = std::array::from_fn(|index| octets.get(index).copied().unwrap_or(0));
        match answer {
            Some(true) => found.push(IpNet::new(address.into(), 8 * octets.len() as u8).ok()?),
            Some(false) => {}
            None => pending.extend((0..=u8::MAX).map(|next| [&octets[..], &[next]].concat())),
        }
    }
    None
}

/// Whether the regex is found in all texts that are `start` and a rest with these terms, or in none.
fn verdict(regex: &Pattern, start: &str, rest: &[Term]) -> Option<bool> {
    [true, false].into_iter().find(|&holds| {
        let terms = [Term::new(regex, !holds).around(start, "")].into_iter().chain(rest.iter().copied());
        witness(&terms.map(|term| vec![term]).collect::<Vec<_>>()) == Witness::None
    })
}
