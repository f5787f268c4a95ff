//! Decides whether a new connection is for a `[[stream]]`, and takes it through that stream's guards and TLS.

use std::{future::poll_fn, io, net::SocketAddr};

use conf::{ListenerKind, Site};
use rustix::{
    buffer::spare_capacity,
    net::{RecvFlags, recv},
};
use socket2::SockRef;

use super::{Connection, Next};
use crate::{
    context::Worker,
    log::log,
    metrics,
    net::proxy_protocol::Addresses,
    runtime::{self, Buffer, Interest, Io},
    streams::{End, Session},
    tls::hello::{self, ClientHello, HelloError},
};

/// The stream that a connection is for.
pub(super) struct Selected {
    site: &'static Site,
    server_name: Option<Box<str>>,
    /// The address that the client connected to, if a PROXY header has named it.
    pub destination: Option<SocketAddr>,
}

/// A client that has passed its stream's guards, and has no backend yet.
pub struct Admitted {
    pub session: Session,
    /// The two ends of the client's connection, if the upstream wants a PROXY header.
    pub addresses: Option<Addresses>,
}

impl Connection {
    /// Returns `None` if the connection is for one of the listener's HTTP sites. It consumes no byte, so that the
    /// ClientHello is still in the socket for a backend or for rustls.
    pub(super) async fn select_stream(&mut self, worker: &'static Worker) -> io::Result<Option<Selected>> {
        let (listener, prepared) = (self.listener, worker.prepared);
        let (index, server_name) = if !listener.tls {
            (listener.hosts.only(), None)
        } else {
            let server_name = match peek_hello(self.stream.io()).await? {
                // No guard of a stream may keep the authority from its answer. The connection then carries nothing.
                Ok(hello) if hello.is_challenge && !self.is_backends_challenge(worker, &hello) => {
                    return self.accept_tls(worker).await.and(Err(io::ErrorKind::ConnectionAborted.into()));
                }
                Ok(hello) => hello.server_name,
                // Plain HTTP gets an error page.
                Err(HelloError::NotTls) if listener.kind == ListenerKind::Http && self.speaks_http()? => {
                    return Ok(None);
                }
                Err(error) => {
                    metrics::failed_handshake();
                    return Err(io::Error::new(io::ErrorKind::InvalidData, error));
                }
            };
            let index = prepared.tls.site_for(server_name.as_deref(), self.stream.io(), listener);
            (Some(index.inspect_err(|_| metrics::failed_handshake())?), server_name)
        };
        let site = index.map(|index| &prepared.config.sites[index]).filter(|site| site.stream.is_some());
        Ok(site.map(|site| Selected { site, server_name, destination: None }))
    }

    /// Whether a TLS-ALPN-01 handshake is for the backend of a passthrough. This server may have an order of its own
    /// for the same name, on behalf of another port.
    fn is_backends_challenge(&self, worker: &Worker, hello: &ClientHello) -> bool {
        let (name, prepared) = (hello.server_name.as_deref().unwrap_or_default(), worker.prepared);
        self.listener.hosts.find(name).is_some_and(|site| prepared.config.sites[site].tls.is_none())
            && !prepared.tls.challenges.awaits_handshake(name)
    }

    /// A method starts with a capital letter, and no TLS record does.
    fn speaks_http(&self) -> io::Result<bool> {
        Ok(self.stream.peek()?.is_some_and(|byte| byte.is_ascii_uppercase()))
    }

    /// Runs the guards, and then the TLS handshake if it ends here. So a denied client costs no signature.
    pub(super) async fn admit_to_stream(&mut self, worker: &'static Worker, selected: Selected) -> Next {
        let mut session = Session::begin(worker, selected.site, self.peer, selected.server_name);
        session.client_permit = self.permit.take();
        let admitted = async {
            session.admit(worker).await?;
            match session.site.tls {
                Some(_) => self.end_tls(worker, &mut session).await,
                None => Ok(()),
            }
        };
        if let Err(end) = admitted.await {
            session.finish(end);
            return Next::Close;
        }
        let addresses = session.upstream.config.proxy_protocol.and_then(|_| {
            let local = || SockRef::from(self.stream.io()).local_addr().ok()?.as_socket();
            Some(Addresses { source: self.peer?, destination: selected.destination.or_else(local)? })
        });
        Next::Stream(Box::new(Admitted { session, addresses }))
    }

    async fn end_tls(&mut self, worker: &'static Worker, session: &mut Session) -> Result<(), End> {
        let config = &worker.prepared.config;
        if let Err(error) = runtime::before(self.since + config.server.header_timeout, self.accept_tls(worker)).await {
            log!(Info, request = &session.subject(), "the TLS handshake has failed: {error}");
            return Err(End::Handshake);
        }
        // rustls reads the server name for itself, and takes an IP address there for none. So it may have made the
        // handshake of another site.
        let client_ca = config.sites.element_offset(session.site).and_then(|site| worker.prepared.tls.client_ca(site));
        let verified = self.stream.verified_client();
        verified.into_iter().for_each(|client| session.set_certificate(client.subject.clone()));
        if verified.map(|client| client.client_ca) == client_ca { Ok(()) } else { Err(End::Denied) }
    }
}

/// Waits until the socket holds a whole ClientHello, or something that cannot become one. Has no timeout.
async fn peek_hello(socket: &Io) -> io::Result<Result<ClientHello, HelloError>> {
    poll_fn(|_| {
        socket.poll_call(Interest::Read, |fd| {
            let mut seen = Buffer::default();
            recv(fd, spare_capacity(seen.back(hello::MAX_WIRE)), RecvFlags::PEEK)?;
            hello::parse(&seen).transpose().ok_or_else(|| match seen.is_empty() || socket.is(Interest::ReadClosed) {
                true => io::ErrorKind::UnexpectedEof.into(),
                false => io::ErrorKind::WouldBlock.into(),
            })
        })
    })
    .await
}
