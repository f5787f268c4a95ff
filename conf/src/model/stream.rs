//! TCP and UDP streams, which are relayed with no knowledge of their protocol.

/// What a `[[stream]]` has in place of routes. Its hosts, certificate and settings are those of its [`Site`].
///
/// [`Site`]: super::Site
#[derive(Debug)]
pub struct Stream {
    /// The backends, as an index into `Config::upstreams`.
    pub upstream: usize,
    /// The protocol names that are accepted by ALPN where TLS ends here. With none, ALPN is ignored.
    pub alpn: Vec<String>,
    /// Present for `udp = true`.
    pub udp: Option<Udp>,
}

/// The limits of a UDP stream. A flow is the datagrams between one client address and its backend.
#[derive(Debug, Clone, Copy)]
pub struct Udp {
    /// The most flows in one worker.
    pub max_flows: usize,
    /// If present, a flow ends once each of the client's datagrams has had this many in response.
    pub responses: Option<u32>,
}

impl Stream {
    /// Returns `tcp` or `udp`.
    pub fn scheme(&self) -> &'static str {
        if self.udp.is_some() { "udp" } else { "tcp" }
    }
}
