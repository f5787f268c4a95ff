//! TLS connections across a reload. A TLS session cannot move to another process, so the retired worker keeps it, and
//! relays the plain bytes over a socket pair to a new worker. The relay knows nothing of HTTP.

use std::{
    cell::Cell,
    future::poll_fn,
    io::{self, IoSlice},
    pin::pin,
};

use futures_lite::future;
use ipc::{Bytes, Relay};
use rustls::pki_types::CertificateDer;
use socket2::SockRef;

use super::{Connection, linger};
use crate::{
    context::Worker,
    net::Stream,
    runtime::{self, Buffer, Interest, Time},
    tls::{H2, VerifiedClient},
};

/// The new worker's view of a relayed connection.
pub struct Relayed {
    pub relay: Relay,
    /// The client's certificate as verified under this worker's config.
    pub(super) verified_client: Option<VerifiedClient>,
}

impl Relayed {
    pub fn new(relay: Relay) -> Box<Self> {
        Box::new(Self { relay, verified_client: None })
    }
}

impl Connection {
    /// Returns what a new worker must know of this TLS connection.
    pub fn describe_relay(&self, close_at: Time) -> Relay {
        let (socket, (server_name, chain)) = (SockRef::from(self.stream.io()), self.stream.client_identity());
        Relay {
            local: socket.local_addr().ok().and_then(|address| address.as_socket()),
            remote: socket.peer_addr().map_or(self.peer, |address| address.as_socket()),
            server_name,
            http2: self.stream.alpn() == Some(H2),
            tls_1_2: self.stream.is_tls_1_2(),
            certificates: chain.into_iter().map(Bytes).collect(),
            close_at_us: close_at.as_micros(),
        }
    }

    /// Verifies the certificate of a relayed client against this worker's `client_ca`. Until then, the client counts as
    /// having none.
    pub async fn recheck_certificate(&mut self, worker: &Worker) {
        let Some(Relayed { relay, verified_client }) = self.relayed.as_deref_mut() else { return };
        let chain: Vec<_> = relay.certificates.iter().map(|der| CertificateDer::from(&der.0[..])).collect();
        let local = relay.local.map(|address| address.ip());
        *verified_client = worker
            .prepared
            .tls
            .recheck(&worker.handshakes, self.listener, relay.server_name.as_deref(), local, &chain)
            .await;
    }
}

/// Copies bytes both ways, `input` first, until the new worker or the client has closed.
///
/// The new worker's timeouts end the relay. Once that worker has closed, the client has `timeouts.send` for the rest.
pub async fn relay(client: &Stream, worker: &Stream, input: Buffer, this_worker: &Worker) {
    let send_timeout = this_worker.prepared.config.defaults.timeouts.send;
    let client_done = Cell::new(false);
    let up = pin!(async {
        let closed = async { worker.io().until(Interest::Broken).await.and(Err(io::ErrorKind::BrokenPipe.into())) };
        client_done.set(future::or(closed, copy(client, worker, input)).await.is_ok());
        // What the new worker has sent is still to be delivered, so this direction never fails the relay.
        let _ = worker.shutdown();
        Ok(())
    });
    let down = async {
        copy(worker, client, Buffer::default()).await?;
        // The new worker shuts down its side and lingers after a complete response. A bare close means a cut-off one.
        if worker.io().is(Interest::Broken) && !client_done.get() {
            client.omit_close_notify();
        }
        client.shutdown()?;
        poll_fn(|_| client.poll_flush()).await
    };
    let stalled = async {
        worker.io().until(Interest::Broken).await?;
        runtime::sleep(send_timeout).await;
        Err(io::ErrorKind::TimedOut.into())
    };
    let lost = async { client.io().until(Interest::Broken).await.and(Err(io::ErrorKind::ConnectionReset.into())) };
    match future::or(future::try_zip(runtime::uncharged(up), down), future::or(stalled, lost)).await {
        Ok(_) if client.is_delivered() => {}
        Ok(_) => linger(client, Buffer::default(), this_worker).await,
        Err(_) => drop(client.reset_on_close()),
    }
}

/// Copies bytes until `from` has closed or failed, and all are sent. Only an error of `to` is returned.
async fn copy(from: &Stream, to: &Stream, mut buffer: Buffer) -> io::Result<()> {
    loop {
        while !buffer.is_empty() {
            let sent = poll_fn(|_| to.poll_write(&[IoSlice::new(&buffer)], false)).await?;
            buffer.consume(sent);
        }
        buffer.shrink();
        poll_fn(|_| to.poll_flush()).await?;
        match from.read(&mut buffer).await {
            Ok(1..) => {}
            _ => return Ok(()),
        }
    }
}
