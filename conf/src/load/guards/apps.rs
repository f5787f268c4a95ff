//! Finds the upstreams that are one app, so that a guard on a path of one covers that path of the others.

use std::net::{Ipv4Addr, Ipv6Addr};

use foldhash::HashMap;

use crate::model::{Address, Upstream};

/// Returns, for each upstream, the index of the first upstream of the same app. Upstreams that share a server, directly
/// or through a third upstream, are one app.
pub(super) fn group(upstreams: &[Upstream]) -> Vec<usize> {
    // Union-find, in which each upstream points to an earlier one of its app, or to itself.
    let first_of = |apps: &[usize], mut index: usize| {
        while apps[index] != index {
            index = apps[index];
        }
        index
    };
    let (mut apps, mut users): (Vec<_>, HashMap<_, _>) = ((0..upstreams.len()).collect(), HashMap::default());
    for (index, upstream) in upstreams.iter().enumerate() {
        for server in &upstream.servers {
            let user = *users.entry(canonical(&server.address)).or_insert(index);
            let (own, other) = (first_of(&apps, index), first_of(&apps, user));
            apps[own.max(other)] = own.min(other);
        }
    }
    (0..apps.len()).map(|index| first_of(&apps, index)).collect()
}

/// Normalizes a server's address, so that `localhost`, `127.0.0.1` and `[::1]` compare equal, and so do sockets under
/// `/var/run` and `/run`.
fn canonical(address: &Address) -> Address {
    match address {
        Address::Ip(it)
            if it.ip() == Ipv4Addr::LOCALHOST || it.ip() == Ipv6Addr::LOCALHOST || it.ip().is_unspecified() =>
        {
            Address::Name("localhost".into(), it.port())
        }
        Address::Ip(_) => address.clone(),
        Address::Name(host, port) => Address::Name(host.trim_end_matches('.').to_ascii_lowercase(), *port),
        // The socket itself is missing while its app is down.
        Address::Unix(path) => {
            let real = || Some(path.parent()?.canonicalize().ok()?.join(path.file_name()?));
            Address::Unix(real().unwrap_or_else(|| path.clone()))
        }
    }
}
