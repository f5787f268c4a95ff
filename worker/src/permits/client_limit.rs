//! `server.max_client_connections`, for connections of any protocol.

use std::net::IpAddr;

use conf::Server;

use super::{Permit, Permits};
use crate::log::log;

/// The limit on the connections from one IPv4 address or IPv6 /64.
pub struct ClientLimit {
    server: &'static Server,
    permits: &'static Permits,
}

/// The client is at its limit, so the caller must close the connection. The refusal has been logged.
#[derive(Debug)]
pub struct TooManyConnections;

impl ClientLimit {
    pub fn new(server: &'static Server, permits: &'static Permits) -> Self {
        Self { server, permits }
    }

    pub fn is_on(&self) -> bool {
        self.server.max_client_connections.is_some()
    }

    /// Counts a new connection, for as long as the permit lives. There is no permit if no limit applies to `client`.
    pub async fn admit(&self, client: IpAddr) -> Result<Option<Permit>, TooManyConnections> {
        let client = client.to_canonical();
        let Some(max) = self.max_for(client) else { return Ok(None) };
        let permit = self.permits.acquire(key(client), max).await;
        if permit.is_none() {
            log!(Info, "closed a connection from {client}: it is past server.max_client_connections");
        }
        permit.map(Some).ok_or(TooManyConnections)
    }

    /// Counts a connection that an older worker has admitted. A reload closes none, even if it lowers the limit.
    pub fn adopt(&self, client: IpAddr) -> Option<Permit> {
        let client = client.to_canonical();
        Some(self.permits.force(key(client), self.max_for(client)?))
    }

    /// A trusted proxy has no limit, since its connections carry many clients.
    fn max_for(&self, client: IpAddr) -> Option<u32> {
        self.server.max_client_connections.filter(|_| !self.server.trusted_proxies.contains(client))
    }
}

/// IPv4 keys cannot collide with those of IPv6 clients, since `::/32` is reserved.
fn key(client: IpAddr) -> u64 {
    match client {
        IpAddr::V4(address) => address.to_bits().into(),
        IpAddr::V6(address) => (address.to_bits() >> 64) as u64,
    }
}
