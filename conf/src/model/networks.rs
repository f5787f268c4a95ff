//! A list of IP networks that can be searched in logarithmic time.

use std::{net::IpAddr, ops::Deref, sync::Arc};

use ipnet::{IpNet, Ipv4Net};

use super::NetworkFile;

/// The networks of `allow`, `deny`, `client` or `trusted_proxies`. It dereferences to those that are written in the
/// config itself.
#[derive(Debug, Default)]
pub struct Networks {
    listed: Box<[IpNet]>,
    set: NetworkSet,
    files: Box<[Arc<NetworkFile>]>,
}

impl Networks {
    pub(crate) fn new(listed: Vec<IpNet>, files: Vec<Arc<NetworkFile>>) -> Self {
        Self { set: listed.iter().copied().collect(), listed: listed.into(), files: files.into() }
    }

    /// Whether any of the networks, or of those that are in the files now, holds this address.
    #[inline]
    pub fn contains(&self, address: IpAddr) -> bool {
        self.set.contains(address) || self.files.iter().any(|file| file.contains(address))
    }

    /// Whether the list has neither a network nor a file.
    pub fn is_empty(&self) -> bool {
        self.listed.is_empty() && self.files.is_empty()
    }
}

impl From<Vec<IpNet>> for Networks {
    fn from(listed: Vec<IpNet>) -> Self {
        Self::new(listed, Vec::new())
    }
}

/// A set of addresses, as ranges for binary search.
#[derive(Debug, Default)]
pub struct NetworkSet {
    v4: Ranges<u32>,
    v6: Ranges<u128>,
}

impl NetworkSet {
    /// Whether the set holds this address.
    #[inline]
    pub fn contains(&self, address: IpAddr) -> bool {
        match address {
            IpAddr::V4(address) => self.v4.contains(address.to_bits()),
            IpAddr::V6(address) => self.v6.contains(address.to_bits()),
        }
    }

    /// Returns the addresses that are in either set.
    #[must_use]
    pub fn union(&self, other: &Self) -> Self {
        Self {
            v4: Ranges::new([&self.v4.0[..], &other.v4.0].concat()),
            v6: Ranges::new([&self.v6.0[..], &other.v6.0].concat()),
        }
    }
}

impl FromIterator<IpNet> for NetworkSet {
    fn from_iter<I: IntoIterator<Item = IpNet>>(networks: I) -> Self {
        let (mut v4, mut v6) = (Vec::new(), Vec::new());
        for network in networks {
            match network {
                IpNet::V4(network) => v4.push((network.network().to_bits(), network.broadcast().to_bits())),
                IpNet::V6(network) => v6.push((network.network().to_bits(), network.broadcast().to_bits())),
            }
        }
        Self { v4: Ranges::new(v4), v6: Ranges::new(v6) }
    }
}

/// Parses an IP address, or a network in CIDR notation.
pub fn parse_network(text: &str) -> Option<IpNet> {
    let network: IpNet = if text.contains('/') { text.parse().ok()? } else { text.parse::<IpAddr>().ok()?.into() };
    // IPv4 clients are matched by their IPv4 address, so an IPv4-mapped network like `::ffff:192.0.2.7` is converted.
    let unmapped = match (network, network.addr().to_canonical()) {
        (IpNet::V6(v6), IpAddr::V4(ip)) => v6.prefix_len().checked_sub(96).and_then(|len| Ipv4Net::new(ip, len).ok()),
        _ => None,
    };
    Some(unmapped.map_or(network, IpNet::V4).trunc())
}

impl Deref for Networks {
    type Target = [IpNet];

    fn deref(&self) -> &[IpNet] {
        &self.listed
    }
}

/// Whether an address is loopback, link-local, or in a private network (RFC 1918, RFC 4193).
pub fn is_private(address: IpAddr) -> bool {
    match address.to_canonical() {
        IpAddr::V4(address) => address.is_loopback() || address.is_private() || address.is_link_local(),
        IpAddr::V6(address) => address.is_loopback() || address.is_unique_local() || address.is_unicast_link_local(),
    }
}

/// Inclusive ranges, sorted and disjoint.
#[derive(Debug, Default)]
struct Ranges<T>(Box<[(T, T)]>);

impl<T: Ord + Copy> Ranges<T> {
    fn new(mut ranges: Vec<(T, T)>) -> Self {
        ranges.sort_unstable();
        ranges.dedup_by(|next, kept| {
            let overlaps = next.0 <= kept.1;
            if overlaps {
                kept.1 = kept.1.max(next.1);
            }
            overlaps
        });
        Self(ranges.into())
    }

    #[inline]
    fn contains(&self, value: T) -> bool {
        let after = self.0.partition_point(|&(first, _)| first <= value);
        self.0[..after].last().is_some_and(|&(_, last)| value <= last)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_search_agrees_with_a_scan_of_the_list() {
        let address = |number: u8, is_v6| match is_v6 {
            true => IpAddr::from((u128::MAX << 8 | u128::from(number)).to_be_bytes()),
            false => IpAddr::from([255, 255, 255, number]),
        };
        for seed in 0..300_u32 {
            let network = |index: u32| {
                let [number, bits, family, _] = (seed * 31 + index).wrapping_mul(0x9e37_79b9).to_be_bytes();
                let address = address(number, family % 2 == 0);
                IpNet::new(address, IpNet::from(address).prefix_len() - bits % 8).unwrap().trunc()
            };
            let list: Vec<_> = (0..seed % 12).map(network).collect();
            let networks = Networks::from(list.clone());
            for address in (0..=255).flat_map(|number| [address(number, false), address(number, true)]) {
                let expected = list.iter().any(|network| network.contains(&address));
                assert_eq!(networks.contains(address), expected, "{address} in {list:?}");
            }
        }
    }
}
