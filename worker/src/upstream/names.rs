//! Keeps the addresses of a server's name up to date.

use std::{io, net::ToSocketAddrs, time::Duration};

use conf::Timeouts;

use super::Upstream;
use crate::{
    log::log,
    net::Endpoint,
    runtime::{self, Lane},
};

/// A name that has no address yet is tried this often, whatever `resolve_every` says.
const RETRY_EVERY: Duration = Duration::from_secs(1);
const MAX_ADDRESSES: usize = 256;

impl Upstream {
    /// A worker takes requests before it has looked its names up.
    pub(super) async fn first_look_ups(&self, timeouts: &Timeouts) {
        let ready = self.resolved.wait_until(|| self.unresolved.get() == 0 || !self.servers.borrow().is_empty());
        futures_lite::future::or(ready, runtime::sleep(timeouts.connect)).await;
    }
}

/// The last good answer stays when a look-up fails.
pub async fn follow(upstream: &Upstream, entry: usize, host: &'static str, port: u16) {
    let (mut first, mut known, mut failing) = (true, false, false);
    loop {
        match look_up(host, port).await {
            Ok(endpoints) => {
                upstream.set_addresses(entry, endpoints);
                (known, failing) = (true, false);
            }
            Err(_) if failing => {}
            Err(error) => {
                let outlook =
                    if known { "its last addresses stay in use" } else { "it gets no requests until it does" };
                log!(Warn, "upstream {}: {host} does not resolve, and {outlook}: {error}", upstream.config.name);
                failing = true;
            }
        }
        if std::mem::take(&mut first) {
            upstream.unresolved.set(upstream.unresolved.get() - 1);
        }
        upstream.resolved.notify();
        let every = upstream.config.resolve_every;
        runtime::sleep(if known { every } else { every.min(RETRY_EVERY) }).await;
    }
}

async fn look_up(host: &'static str, port: u16) -> io::Result<Vec<Endpoint>> {
    let found = runtime::offload(Lane::Names, move || (host, port).to_socket_addrs()).await??;
    let mut addresses: Vec<_> = found.collect();
    addresses.sort_unstable();
    addresses.dedup();
    Ok(addresses.into_iter().take(MAX_ADDRESSES).map(Endpoint::Tcp).collect())
}
