//! A connection attempt, and the ways to answer it: accept, Retry, refuse or ignore.

use std::{net::SocketAddr, rc::Rc, sync::Arc, time::Instant};

use quinn_proto::{ConnectionError, Incoming, crypto};

use super::{
    Connection, Endpoint,
    amplification::{AmplificationLimit, ProbeCredit},
};

/// A client's first packet, before any work is spent on it. Dropping it ignores the client, which will try again.
pub struct Attempt {
    endpoint: &'static Endpoint,
    /// Present until a method consumes the attempt.
    incoming: Option<Box<Incoming>>,
    length: usize,
}

impl Attempt {
    /// `length` is that of the datagram which has brought `incoming`.
    pub(super) fn new(endpoint: &'static Endpoint, incoming: Incoming, length: usize) -> Self {
        Self { endpoint, incoming: Some(incoming.into()), length }
    }

    pub fn peer(&self) -> SocketAddr {
        self.incoming().remote_address()
    }

    /// Returns the address that the client sent to.
    pub fn local(&self) -> Option<SocketAddr> {
        Some((self.incoming().local_ip()?, self.endpoint.socket.port()).into())
    }

    /// Whether the client has answered a Retry, which proves that it receives packets at its address.
    pub fn is_validated(&self) -> bool {
        self.incoming().remote_address_validated()
    }

    /// Asks a client that is not validated to prove its address (RFC 9000 section 8.1.2). Keeps no state.
    pub fn retry(mut self) {
        let (endpoint, incoming) = (self.endpoint, self.take());
        endpoint.respond(|protocol, output| {
            let retry = endpoint.ids.for_retry(|| protocol.retry(incoming, output));
            retry.map_err(|error| protocol.ignore(error.into_incoming())).ok()
        });
    }

    /// Tells the client that it gets no connection, so that it can turn to TCP at once.
    pub fn refuse(mut self) {
        let incoming = self.take();
        self.endpoint.respond(|protocol, output| Some(protocol.refuse(incoming, output)));
    }

    /// Begins the handshake, which includes the key exchange and the signature if the ClientHello is complete. The running
    /// task becomes the connection's driver.
    pub fn accept(mut self, crypto: Arc<dyn crypto::ServerConfig>) -> Result<Rc<Connection>, ConnectionError> {
        let limit =
            (!self.is_validated()).then(|| AmplificationLimit::new(*self.incoming().orig_dst_cid(), self.length));
        let (endpoint, incoming) = (self.endpoint, self.take());
        let mut config = endpoint.config.clone();
        config.crypto = crypto;
        let mut output = endpoint.output.borrow_mut();
        output.clear();
        let accepted =
            endpoint.protocol.borrow_mut().accept(incoming, Instant::now(), &mut output, Some(config.into()));
        let (handle, protocol) = accepted.map_err(|error| {
            _ = error.response.map(|transmit| endpoint.send(&transmit, &output));
            error.cause
        })?;
        let connection = Rc::new(Connection::new(endpoint, handle, protocol, limit, ProbeCredit::new(self.length)));
        endpoint.insert(handle, &connection);
        Ok(connection)
    }

    fn incoming(&self) -> &Incoming {
        self.incoming.as_ref().expect("only a method that consumes the attempt takes it")
    }

    fn take(&mut self) -> Incoming {
        *self.incoming.take().expect("only a method that consumes the attempt takes it")
    }
}

impl Drop for Attempt {
    fn drop(&mut self) {
        if let Some(incoming) = self.incoming.take() {
            self.endpoint.protocol.borrow_mut().ignore(*incoming);
        }
    }
}
