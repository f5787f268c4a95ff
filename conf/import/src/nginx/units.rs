//! Sizes, times and networks as nginx writes them, and as Turnpike does.

use std::net::IpAddr;

use ipnet::IpNet;

const SIZE_UNITS: [(&str, u64); 3] = [("GiB", 1 << 30), ("MiB", 1 << 20), ("KiB", 1 << 10)];
pub const SECOND: u64 = 1000;
pub const HOUR: u64 = 3600 * SECOND;
const DAY: u64 = 24 * HOUR;
const TIME_UNITS: [(&str, u64); 5] = [("d", DAY), ("h", HOUR), ("m", 60 * SECOND), ("s", SECOND), ("ms", 1)];

/// Parses a size such as `10m` into bytes.
pub fn size(text: &str) -> Option<u64> {
    let unit = SIZE_UNITS.iter().find(|(name, _)| text.to_ascii_uppercase().ends_with(&name[..1]));
    let (number, factor) = unit.map_or((text, 1), |&(_, factor)| (&text[..text.len() - 1], factor));
    number.parse::<u64>().ok()?.checked_mul(factor)
}

/// Formats bytes in the largest unit that divides them, up to Turnpike's limit of 1024 TiB.
pub fn size_text(bytes: u64) -> String {
    in_largest_unit(bytes.min(1 << 50), &SIZE_UNITS)
}

/// Parses a time such as `1h 30m` or `90` into milliseconds.
pub fn time(text: &str) -> Option<u64> {
    let (mut rest, mut total) = (Some(text.trim()).filter(|text| !text.is_empty())?, 0_u64);
    while !rest.is_empty() {
        let (number, tail) = rest.split_at(rest.find(|each: char| !each.is_ascii_digit()).unwrap_or(rest.len()));
        let (unit, tail) = tail.split_at(tail.find(|each: char| each.is_ascii_digit()).unwrap_or(tail.len()));
        let factor = match unit.trim() {
            "y" => 365 * DAY,
            "M" => 30 * DAY,
            "w" => 7 * DAY,
            "" => SECOND,
            unit => TIME_UNITS.iter().find(|(name, _)| *name == unit)?.1,
        };
        total = total.checked_add(number.parse::<u64>().ok()?.checked_mul(factor)?)?;
        rest = tail;
    }
    Some(total)
}

/// Formats milliseconds in the largest unit that divides them, within Turnpike's limits of 1 ms and 365 days.
pub fn time_text(milliseconds: u64) -> String {
    in_largest_unit(milliseconds.clamp(1, 365 * DAY), &TIME_UNITS)
}

fn in_largest_unit(amount: u64, units: &[(&str, u64)]) -> String {
    let unit = units.iter().find(|(_, factor)| amount > 0 && amount.is_multiple_of(*factor));
    unit.map_or(amount.to_string(), |(name, factor)| format!("{}{name}", amount / factor))
}

/// Parses a network or one address. As in nginx, the host bits of a network are ignored.
pub fn network(text: &str) -> Option<IpNet> {
    text.parse::<IpNet>().map(|network| network.trunc()).or_else(|_| text.parse::<IpAddr>().map(IpNet::from)).ok()
}

pub fn network_text(network: &IpNet) -> String {
    if network.prefix_len() == network.max_prefix_len() { network.addr().to_string() } else { network.to_string() }
}
