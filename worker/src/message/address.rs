//! A client's address as text for forwarding fields and logs, and as a key for limits.

use std::net::IpAddr;

/// Each octet in decimal, padded with dots.
static OCTETS: [[u8; 4]; 256] = {
    let (mut table, mut octet) = ([[0; 4]; 256], 0);
    while octet < table.len() {
        let [hundreds, tens, ones] = [b'0' + octet as u8 / 100, b'0' + octet as u8 / 10 % 10, b'0' + octet as u8 % 10];
        table[octet] = match octet {
            0..10 => [ones, b'.', b'.', b'.'],
            10..100 => [tens, ones, b'.', b'.'],
            _ => [hundreds, tens, ones, b'.'],
        };
        octet += 1;
    }
    table
};

/// Appends the same text as `Display`, which alone would cost as much as the rest of a log line.
pub fn write(line: &mut Vec<u8>, address: IpAddr) {
    match address.to_canonical() {
        IpAddr::V4(address) => {
            let (mut text, mut length) = ([0; 20], 0);
            for octet in address.octets() {
                // The mask changes nothing, but spares a bounds check.
                text[length & 15..][..4].copy_from_slice(&OCTETS[usize::from(octet)]);
                length += 2 + usize::from(octet >= 10) + usize::from(octet >= 100);
            }
            // A copy of a fixed size needs no call of `memcpy`.
            let end = line.len() + length - 1;
            line.extend_from_slice(&text[..16]);
            line.truncate(end);
        }
        IpAddr::V6(address) => {
            // RFC 5952 section 4.2: the first of the longest runs of zeros is left out, unless it is a single one.
            let groups = address.segments();
            let zeros_from =
                |start: usize| start..start + groups[start..].iter().take_while(|&&group| group == 0).count();
            match (0..8).rev().map(zeros_from).max_by_key(|run| run.len()).filter(|run| run.len() > 1) {
                Some(run) => {
                    hex_groups(line, &groups[..run.start]);
                    line.extend_from_slice(b"::");
                    hex_groups(line, &groups[run.end..]);
                }
                None => hex_groups(line, &groups),
            }
        }
    }
}

/// Returns the address to count a client by. For IPv6 that is the /64, since a client can pick any address in it.
pub fn network(client: IpAddr) -> [u8; 16] {
    match client.to_canonical() {
        IpAddr::V4(address) => address.to_ipv6_mapped().octets(),
        IpAddr::V6(address) => (address.to_bits() >> 64 << 64).to_be_bytes(),
    }
}

fn hex_groups(line: &mut Vec<u8>, groups: &[u16]) {
    for (index, &group) in groups.iter().enumerate() {
        line.extend((index > 0).then_some(b':'));
        let shifts = [12, 8, 4, 0].into_iter().filter(|&shift| shift == 0 || group >> shift != 0);
        line.extend(shifts.map(|shift| b"0123456789abcdef"[usize::from(group >> shift & 15)]));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_read_as_the_standard_library_writes_them() {
        let mut random = fastrand::Rng::with_seed(6);
        for _ in 0..20_000 {
            let groups: [u16; 8] =
                std::array::from_fn(|_| u16::from(random.bool()) * (random.u16(..) >> random.u8(..16)));
            for ip in [IpAddr::from(groups), IpAddr::from(random.u32(..).to_be_bytes())] {
                let mut line = Vec::new();
                write(&mut line, ip);
                assert_eq!(String::from_utf8(line).unwrap(), ip.to_canonical().to_string());
            }
        }
    }
}
