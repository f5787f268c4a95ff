//! One TLS session in the form that quinn drives. Unlike quinn's own adapter, it tells whether the session was resumed,
//! and frees rustls's state once the handshake is over.

use std::{any::Any, sync::Arc, time::Duration};

use bytes::Buf;
use quinn_proto::{
    ConnectionId, Side, TransportError, TransportErrorCode, VarInt,
    coding::Codec,
    crypto::{self, ExportKeyingMaterialError, HeaderKey, KeyPair, Keys, PacketKey, ServerConfig as _},
    transport_parameters::TransportParameters,
};
use rustls::{
    AlertDescription, HandshakeKind,
    quic::{KeyChange, Secrets, ServerConnection, Space, Version},
};

use super::Handshake;

/// What a complete handshake has settled.
#[derive(Clone, Copy, Default)]
pub struct QuicHandshake {
    pub is_resumed: bool,
    /// The client's `max_idle_timeout`, if it has one.
    pub idle_timeout: Option<Duration>,
}

impl QuicHandshake {
    pub fn of(connection: &quinn_proto::Connection) -> Self {
        let data = connection.crypto_session().handshake_data();
        data.and_then(|data| data.downcast().ok()).map_or_else(Self::default, |data| *data)
    }
}

/// The server side of one connection's TLS.
pub(super) struct QuicSession {
    /// Present until the handshake's last message has been written.
    tls: Option<Box<ServerConnection>>,
    handshake: Arc<Handshake>,
    /// The packet number space in which the client's next message is due. quinn passes on no data from another.
    space: Space,
    /// The secrets from which key updates derive.
    secrets: Option<Secrets>,
    outcome: QuicHandshake,
}

impl QuicSession {
    pub fn new(handshake: Arc<Handshake>, parameters: &TransportParameters) -> Self {
        let (mut config, mut encoded) = (handshake.shared.config.clone(), Vec::new());
        config.cert_resolver = handshake.clone();
        parameters.write(&mut encoded);
        let tls = ServerConnection::new(config.into(), Version::V1, encoded).expect("the config allows TLS 1.3");
        Self {
            tls: Some(tls.into()),
            handshake,
            space: Space::Initial,
            secrets: None,
            outcome: QuicHandshake::default(),
        }
    }
}

impl crypto::Session for QuicSession {
    fn initial_keys(&self, id: &ConnectionId, _side: Side) -> Keys {
        self.handshake.initial_keys(1, id).expect("version 1 is supported")
    }

    fn is_handshaking(&self) -> bool {
        self.tls.as_ref().is_some_and(|tls| tls.is_handshaking())
    }

    fn read_handshake(&mut self, bytes: &[u8]) -> Result<bool, TransportError> {
        let failure = |alert: AlertDescription, reason| TransportError {
            code: TransportErrorCode::crypto(alert.into()),
            frame: None,
            reason,
        };
        let Some(tls) = &mut self.tls else {
            return Err(failure(AlertDescription::UnexpectedMessage, "a TLS message follows the handshake".into()));
        };
        let Err(error) = tls.read_hs_in_space(bytes, self.space) else { return Ok(false) };
        Err(match self.handshake.refusal.get() {
            Some((alert, reason)) => failure(*alert, reason.clone()),
            None => failure(tls.alert().unwrap_or(AlertDescription::InternalError), error.to_string()),
        })
    }

    fn write_handshake(&mut self, out: &mut Vec<u8>) -> Option<Keys> {
        let tls = self.tls.as_mut()?;
        let keys = match tls.write_hs(out) {
            Some(KeyChange::Handshake { keys }) => {
                self.space = Space::Handshake;
                keys
            }
            Some(KeyChange::OneRtt { keys, next }) => {
                self.secrets = Some(next);
                keys
            }
            None => {
                if !tls.is_handshaking() {
                    self.outcome.is_resumed = tls.handshake_kind() == Some(HandshakeKind::Resumed);
                    self.outcome.idle_timeout = tls.quic_transport_parameters().and_then(idle_timeout);
                    self.tls = None;
                }
                return None;
            }
        };
        Some(Keys {
            header: KeyPair { local: Box::new(keys.local.header), remote: Box::new(keys.remote.header) },
            packet: KeyPair { local: Box::new(keys.local.packet), remote: Box::new(keys.remote.packet) },
        })
    }

    fn transport_parameters(&self) -> Result<Option<TransportParameters>, TransportError> {
        let encoded = self.tls.as_ref().and_then(|tls| tls.quic_transport_parameters());
        Ok(encoded.map(|mut encoded| TransportParameters::read(Side::Server, &mut encoded)).transpose()?)
    }

    fn next_1rtt_keys(&mut self) -> Option<KeyPair<Box<dyn PacketKey>>> {
        let keys = self.secrets.as_mut()?.next_packet_keys();
        Some(KeyPair { local: Box::new(keys.local), remote: Box::new(keys.remote) })
    }

    fn handshake_data(&self) -> Option<Box<dyn Any>> {
        Some(Box::new(self.outcome))
    }

    /// Clients present no certificate.
    fn peer_identity(&self) -> Option<Box<dyn Any>> {
        None
    }

    /// 0-RTT is off, since an attacker can replay it.
    fn early_crypto(&self) -> Option<(Box<dyn HeaderKey>, Box<dyn PacketKey>)> {
        None
    }

    /// Only a client is asked.
    fn early_data_accepted(&self) -> Option<bool> {
        None
    }

    /// Only a client receives a Retry.
    fn is_valid_retry(&self, _: &ConnectionId, _: &[u8], _: &[u8]) -> bool {
        false
    }

    /// The exporter's secret goes with rustls's state.
    fn export_keying_material(&self, _: &mut [u8], _: &[u8], _: &[u8]) -> Result<(), ExportKeyingMaterialError> {
        Err(ExportKeyingMaterialError)
    }
}

/// Finds `max_idle_timeout` in a client's transport parameters (RFC 9000 section 18), which quinn keeps to itself.
fn idle_timeout(mut parameters: &[u8]) -> Option<Duration> {
    let integer = |bytes: &mut &[u8]| VarInt::decode(bytes).ok().map(VarInt::into_inner);
    while parameters.has_remaining() {
        let (id, length) = (integer(&mut parameters)?, integer(&mut parameters)?);
        let mut value = parameters.split_off(..length.try_into().ok()?)?;
        if id == 0x01 {
            return integer(&mut value).filter(|&millis| millis > 0).map(Duration::from_millis);
        }
    }
    None
}
