//! What travels with a client connection from an old worker to a new one.

use std::net::SocketAddr;

use serde::{Deserialize, Serialize};

use crate::{bytes::Bytes, stream::HandedTunnel};

/// A connection on its way to another worker: an HTTP one between two requests, or a TCP stream.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct HandedConnection {
    /// The address of the listener that accepted it, as the config spells it.
    pub listener: String,
    /// The client, which a PROXY header may have named. `None` on a unix socket.
    pub peer: Option<SocketAddr>,
    /// How far the connection has progressed.
    pub stage: Stage,
    /// The bytes that have been read from the connection but not parsed yet.
    #[serde(default, skip_serializing_if = "Bytes::is_empty")]
    pub input: Bytes,
    /// Present if the descriptor is not the client's socket, but a relay to the worker that holds its TLS session.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub relay: Option<Box<Relay>>,
    /// Present for a TCP stream.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tunnel: Option<Box<HandedTunnel>>,
}

impl HandedConnection {
    /// Returns how many descriptors come with the connection.
    pub fn descriptors(&self) -> usize {
        1 + usize::from(self.tunnel.is_some())
    }

    /// Returns how many bytes of the client's and the backend's it carries.
    pub fn data_length(&self) -> usize {
        let certificates = self.relay.iter().flat_map(|relay| &relay.certificates);
        let unsent = self.tunnel.iter().flat_map(|tunnel| &tunnel.directions).map(|direction| &direction.unsent);
        certificates.chain(unsent).chain([&self.input]).map(|data| data.0.len()).sum()
    }

    /// Gives each connection of a message its descriptors. A receiver that is short of descriptors gets only the first
    /// ones, so the result may end early.
    pub fn with_descriptors<T>(all: Vec<Self>, descriptors: Vec<T>) -> impl Iterator<Item = (Self, Vec<T>)> {
        let mut descriptors = descriptors.into_iter();
        all.into_iter().map_while(move |handed| {
            let own: Vec<_> = descriptors.by_ref().take(handed.descriptors()).collect();
            (own.len() == handed.descriptors()).then_some((handed, own))
        })
    }
}

/// What a new worker must know of a TLS connection whose plain bytes an old worker relays to it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Relay {
    /// Our address on the client's socket. `None` on a unix socket.
    pub local: Option<SocketAddr>,
    /// The other end of the client's socket, whatever a PROXY header has named.
    pub remote: Option<SocketAddr>,
    /// The name that the client sent in the handshake (SNI).
    pub server_name: Option<String>,
    /// Whether ALPN has chosen HTTP/2.
    pub http2: bool,
    /// Whether the session uses TLS 1.2, which a new `tls.min_version` may refuse.
    #[serde(default)]
    pub tls_1_2: bool,
    /// The client's certificate chain in DER. The handshake has proved that the client holds its key.
    pub certificates: Vec<Bytes>,
    /// When the connection should close even if the client pipelines, in microseconds of CLOCK_MONOTONIC.
    pub close_at_us: u64,
}

/// How far a client's connection has progressed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stage {
    /// Nothing has been read.
    Accepted,
    /// The PROXY header and the TLS handshake, if any, are complete.
    #[serde(rename = "greeted")]
    Established,
    /// At least one request has been served.
    Served,
}
