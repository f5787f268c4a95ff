//! Connections that carry no HTTP of ours: those of a `[[stream]]`, and the first steps of every other.

use std::{
    future::poll_fn,
    io::{self, IoSlice},
    rc::Rc,
};

use super::{InFlight, Server, Tries, Upstream};
use crate::{
    log::{StreamClient, log},
    message::TransferError,
    metrics::Cause,
    net::{Stream, proxy_protocol},
    runtime,
};

impl Upstream {
    /// Connects to `server`, sends the PROXY header and runs the TLS handshake, where the upstream has them. With no
    /// `addresses`, the header says that the connection is our own. Has no timeout, so the caller must set one.
    pub(super) async fn dial(
        &self,
        server: &Server,
        addresses: Option<proxy_protocol::Addresses>,
        alpn: &[&[u8]],
    ) -> io::Result<Stream> {
        let mut stream = server.connect().await?;
        if let Some(version) = self.config.proxy_protocol {
            let mut header = proxy_protocol::stream_header(version, addresses);
            while !header.is_empty() {
                let sent = poll_fn(|_| stream.poll_write(&[IoSlice::new(&header)], false)).await?;
                header.drain(..sent);
            }
        }
        if let Some(connector) = self.prepared.tls.upstream(self.index) {
            stream.set_tls(Box::pin(connector.handshake(stream.io(), &server.host(), alpn)).await?);
        }
        Ok(stream)
    }

    /// Connects to a server for a client of a stream, and tries others while that fails. No byte of the client has been
    /// sent by then, so that is always safe. Returns `None` after it has logged the cause.
    pub async fn open_stream(
        &self,
        client: StreamClient,
        key: Option<u64>,
        addresses: Option<proxy_protocol::Addresses>,
    ) -> Option<(Stream, InFlight)> {
        let timeouts = &client.stream.settings.timeouts;
        self.cluster.wait_for_names(timeouts, |server| !server.config.backup).await;
        let mut tries = Tries::new(self.config, timeouts);
        loop {
            let server = self.pick_for_stream(client, &tries, key)?;
            let (in_flight, started) = (InFlight::new(server.clone()), runtime::now());
            let dial = || runtime::within(timeouts.connect, self.dial(&server, addresses, &[]));
            let error = match self.descriptors.open(dial).await {
                Ok(connection) => {
                    self.stream_succeeded(&server);
                    return Some((connection, in_flight));
                }
                Err(error) => TransferError::from(error),
            };
            if error.is_local() {
                log!(Error, request = &client, "cannot open a connection to upstream {}: {error}", self.config.name);
                return None;
            }
            let hint = if error.is_timeout() { " (timeouts.connect)" } else { "" };
            self.stream_failed(&server, &format!("cannot connect: {error}{hint}"), client);
            self.cluster.look_up_again(&server);
            tries.connect_failed(server, runtime::now() - started, error.is_timeout());
            if tries.remain() {
                self.cluster.wait_for_names(timeouts, |server| tries.allow(server)).await;
            }
        }
    }

    /// Picks a server for a client of a stream. If there is none, and no earlier try has logged its failure, logs that.
    pub fn pick_for_stream(&self, client: StreamClient, tries: &Tries, key: Option<u64>) -> Option<Rc<Server>> {
        let server = self.cluster.pick(tries, || key);
        if server.is_none() && tries.is_first() {
            self.has_no_server(&client);
        }
        server
    }

    /// Records that a server has accepted a connection, or answered a datagram.
    pub fn stream_succeeded(&self, server: &Server) {
        if server.health.record_success() {
            log!(Info, "{} answers again", self.cluster.describe(server));
        }
    }

    /// Logs that a server could not be reached, and counts that against its health.
    pub fn stream_failed(&self, server: &Server, error: &str, client: StreamClient) {
        let name = self.cluster.describe(server);
        self.meter().failed(Cause::Connect);
        log!(Error, request = &client, "{name}: {error}");
        if server.health.record_failure(error.into()) {
            log!(
                Warn,
                "{name} has reached max_fails, and rests for {:?} if others can serve",
                self.config.fail_timeout
            );
        }
    }
}
