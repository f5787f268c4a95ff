//! Finds out whether an `https://` upstream speaks HTTP/2, for a request that must know before it picks a server.

use conf::{Protocol, Timeouts};

use super::{connection::UpstreamConnection, h2::Negotiated};
use crate::upstream::Upstream;

impl Upstream {
    /// Whether the upstream may speak HTTP/2. It connects if no ALPN result is known yet. If no server can be reached
    /// the result is true, so that a gRPC stream, whose body may never end, gets its error at once.
    pub async fn may_speak_h2(&self, timeouts: &Timeouts) -> bool {
        if !matches!(self.config.protocol, Protocol::Https(_)) {
            return matches!(self.config.protocol, Protocol::H2c);
        }
        if self.negotiated().is_none() {
            Box::pin(self.probe_alpn(timeouts)).await;
        }
        self.negotiated() != Some(Negotiated::H1)
    }

    fn negotiated(&self) -> Option<Negotiated> {
        self.cluster.find_map(|server| Some(server.pools.h2.negotiated()).filter(|&it| it != Negotiated::Unknown))
    }

    /// Connects to learn the ALPN result, and pools the connection. Errors are ignored: the request itself will meet
    /// them.
    async fn probe_alpn(&self, timeouts: &Timeouts) {
        self.cluster.wait_for_names(timeouts, |_| true).await;
        let mut servers = self.cluster.servers();
        servers.sort_by_key(|server| server.rank());
        let up = servers.into_iter().filter(|server| server.is_in_service() && !server.health.is_ejected());
        for server in up.take(self.config.tries as usize).take_while(|_| self.negotiated().is_none()) {
            if let Ok(UpstreamConnection::H1(stream)) =
                UpstreamConnection::open_shared(self, &server, timeouts.connect).await
            {
                server.pools.h1.put(stream, None);
            }
        }
    }
}
