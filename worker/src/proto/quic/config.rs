//! The transport parameters and keys of an endpoint.

use std::{sync::Arc, time::Duration};

use aws_lc_rs::{hkdf, hmac};
use quinn_proto::{EndpointConfig, MtuDiscoveryConfig, ServerConfig, TransportConfig, VarInt, crypto};

use super::{congestion::LossTolerantCubic, ids::IdGenerator};

/// The most requests in flight on a connection. quinn keeps a table entry for each even while the connection is idle,
/// and its tables double above 112.
pub const MAX_STREAMS: usize = 100;
/// HTTP/3 needs three unidirectional streams, and a client may add some of unknown types.
const MAX_UNI_STREAMS: u32 = 6;
const STREAM_WINDOW: u32 = 1 << 20;

/// The limits of an endpoint that depend on the config.
#[derive(Clone, Copy)]
pub struct Limits {
    /// The most connection attempts that may wait to be accepted.
    pub attempts: usize,
    /// The flow-control window of a whole connection.
    pub receive_window: u32,
    /// The silence after which either side drops a connection without notice.
    pub idle_timeout: Duration,
}

pub fn endpoint(secret: &[u8], ids: IdGenerator) -> EndpointConfig {
    let mut config = EndpointConfig::new(Arc::new(hmac::Key::new(hmac::HMAC_SHA256, secret)));
    config.cid_generator(move || Box::new(ids.clone())).supported_versions(vec![1]).grease_quic_bit(false);
    // All clients of a dead worker need a reset at once. A reset is shorter than its cause, so it amplifies nothing.
    config.min_reset_interval(Duration::ZERO);
    config
}

pub fn server(secret: &[u8], crypto: Arc<dyn crypto::ServerConfig>, limits: Limits) -> ServerConfig {
    // This is enough for a ClientHello of several packets.
    const EARLY_BYTES: u64 = 8 << 10;
    let mut config = ServerConfig::new(crypto, Arc::new(hkdf::Salt::new(hkdf::HKDF_SHA256, b"retry").extract(secret)));
    config.transport_config(Arc::new(transport(limits)));
    config.max_incoming(limits.attempts).incoming_buffer_size(EARLY_BYTES);
    config
}

fn transport(limits: Limits) -> TransportConfig {
    // Two probes then find the usual MTU of 1,500 bytes.
    let mut mtu_discovery = MtuDiscoveryConfig::default();
    mtu_discovery.minimum_change(64);
    let mut config = TransportConfig::default();
    config
        .max_concurrent_bidi_streams((MAX_STREAMS as u32).into())
        .max_concurrent_uni_streams(MAX_UNI_STREAMS.into())
        .stream_receive_window(STREAM_WINDOW.into())
        .receive_window(limits.receive_window.into())
        // `SendMemory` bounds what is buffered for sending.
        .send_window(u64::MAX)
        .max_idle_timeout(Some(limits.idle_timeout.try_into().unwrap_or(VarInt::MAX.into())))
        .datagram_receive_buffer_size(None)
        .mtu_discovery_config(Some(mtu_discovery))
        // Loss is detected by time alone, as in RACK (RFC 8985), so that reordering does not count as loss.
        .packet_threshold(u32::MAX)
        .time_threshold(1.25)
        .congestion_controller_factory(LossTolerantCubic::factory());
    config
}
