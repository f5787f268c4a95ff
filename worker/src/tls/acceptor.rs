//! The server side of a handshake: chooses the site by SNI, and verifies the client's certificate.

use std::{
    future::poll_fn,
    io::{self, Write},
    rc::Rc,
    sync::Arc,
    time::Duration,
};

use conf::{Listener, is_private};
use futures_lite::future;
use rustls::{
    CipherSuite, HandshakeKind, ServerConfig,
    crypto::CryptoProvider,
    pki_types::UnixTime,
    server::{
        self, AcceptedAlert, ClientHello, NoServerSessionStorage, WebPkiClientVerifier, danger::ClientCertVerifier,
    },
    version::TLS13,
};
use socket2::SockRef;

use super::{
    H2, HTTP_1_1, HandshakeQueue, Tls, TlsSession,
    certificate::{self, Certificate},
    error,
    queue::Step,
    store::SiteCertificate,
    tickets::Ticketer,
    wire::{RecordBoundary, SocketReader, SocketWriter},
};
use crate::runtime::{self, Charge, Interest, Io};

/// A record with the fatal alert `unrecognized_name` (RFC 6066 section 3). rustls has no call that sends it.
const UNRECOGNIZED_NAME: [u8; 7] = [21, 3, 3, 0, 2, 2, 112];

/// A record with the fatal alert `internal_error`.
const INTERNAL_ERROR: [u8; 7] = [21, 3, 3, 0, 2, 2, 80];

/// How long a handshake waits for a name's first certificate, which is enough for most orders.
const CERTIFICATE_WAIT: Duration = Duration::from_secs(10);

static ONLY_TLS_1_3: &[&rustls::SupportedProtocolVersion] = &[&TLS13];

/// The approximate memory of a handshake, apart from the client's messages, which rustls holds both raw and parsed.
const HANDSHAKE_SIZE: usize = 16 << 10;

/// The identity that a client's certificate has proved.
pub struct VerifiedClient {
    /// The `client_ca` that the certificate was verified against, as `Tls::client_ca` numbers it.
    pub client_ca: u32,
    pub subject: Rc<str>,
}

/// One set of client authorities. All sites whose `client_ca` and `client_crl` have the same contents share it.
pub struct ClientCa {
    pub id: u32,
    pub digest: Vec<u8>,
    pub verifier: Arc<dyn ClientCertVerifier>,
}

/// The server-side TLS configuration of one site.
pub struct Acceptor {
    pub(super) in_our_order: Arc<ServerConfig>,
    in_client_order: Arc<ServerConfig>,
    pub client_ca: Option<Arc<ClientCa>>,
}

impl Acceptor {
    pub fn new(
        provider: Arc<CryptoProvider>,
        tls: &Tls,
        site: usize,
        client_ca: Option<Arc<ClientCa>>,
        requires_tls_1_3: bool,
    ) -> Self {
        let verifier = client_ca.as_ref().map_or_else(WebPkiClientVerifier::no_client_auth, |ca| ca.verifier.clone());
        let mut config = ServerConfig::builder_with_provider(provider)
            .with_protocol_versions(if requires_tls_1_3 { ONLY_TLS_1_3 } else { rustls::ALL_VERSIONS })
            .expect("the provider has suites for both versions")
            .with_client_cert_verifier(verifier)
            .with_cert_resolver(Arc::new(SiteCertificate { store: Arc::clone(&tls.certificates), site }));
        config.alpn_protocols = [H2, HTTP_1_1, b"http/1.0"].map(Vec::from).into();
        // Keep no session cache, since the next connection is likely to reach another worker. Resumption uses tickets.
        config.session_storage = Arc::new(NoServerSessionStorage {});
        let client_ca_digest = client_ca.as_ref().map(|ca| ca.digest.clone()).unwrap_or_default();
        config.ticketer = Arc::new(Ticketer { keys: Arc::clone(&tls.ticket_keys), client_ca_digest });
        tls.compression.enable(&mut config);
        let in_client_order = Arc::new(config.clone());
        config.ignore_client_order = true;
        Self { in_our_order: Arc::new(config), in_client_order, client_ca }
    }

    /// Replaces HTTP's ALPN names. With none, a client's offer is ignored.
    pub fn set_alpn(&mut self, protocols: &[String]) {
        for config in [&mut self.in_our_order, &mut self.in_client_order] {
            Arc::make_mut(config).alpn_protocols = protocols.iter().map(|protocol| protocol.clone().into()).collect();
        }
    }

    /// Chooses whose cipher order counts. A client that puts ChaCha20 first has no AES in hardware, so its order wins.
    fn config(&self, hello: &ClientHello<'_>) -> Arc<ServerConfig> {
        use CipherSuite::*;
        match hello.cipher_suites().iter().find(|suite| !matches!(suite, Unknown(_))) {
            Some(
                TLS13_CHACHA20_POLY1305_SHA256
                | TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256
                | TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305_SHA256,
            ) => self.in_client_order.clone(),
            _ => self.in_our_order.clone(),
        }
    }
}

impl ClientCa {
    fn verify_client(&self, negotiated: &rustls::CommonState) -> Result<VerifiedClient, rustls::Error> {
        let chain = negotiated.peer_certificates().and_then(<[_]>::split_first);
        let (own, issuers) = chain.ok_or(rustls::Error::NoCertificatesPresented)?;
        // Each resumption earns a new ticket, so a session could otherwise outlive its certificate for ever.
        if negotiated.handshake_kind() == Some(HandshakeKind::Resumed) {
            self.verifier.verify_client_cert(own, issuers, UnixTime::now())?;
        }
        let own = Certificate::parse(own).ok_or(rustls::CertificateError::BadEncoding)?;
        Ok(VerifiedClient { client_ca: self.id, subject: own.subject().into() })
    }
}

impl Tls {
    /// Performs the handshake with a client of `listener`. Has no timeout, so the caller must set one.
    pub async fn accept(&self, queue: &HandshakeQueue, io: &Io, listener: &Listener) -> io::Result<Box<TlsSession>> {
        let mut boundary = RecordBoundary::default();
        let mut charge = Charge::new(HANDSHAKE_SIZE);
        let hello = read_hello(io, &mut boundary, &mut charge).await?;
        if let Some(config) = self.challenges.config_for(&hello.client_hello()) {
            return Err(Box::pin(answer_challenge(io, hello, config, boundary)).await);
        }
        let index = self.site_for(hello.client_hello().server_name(), io, listener)?;
        // A passthrough has no certificate. It gets here only if rustls reads the name otherwise than `hello` has.
        let site = self.sites[index].as_ref().ok_or_else(|| error::unknown_name(hello.client_hello().server_name()))?;
        let mut config = site.config(&hello.client_hello());
        if self.certificates.is_managed(index) {
            let name = hello.client_hello().server_name().map(String::from);
            Box::pin(self.use_managed(index, name, &mut config, queue, io)).await?;
        }
        // Skip the costly signature if the client has left while it waited in the queue.
        let answer =
            || (!io.is(Interest::Broken) && !io.is(Interest::ReadClosed)).then(|| hello.into_connection(config));
        let tls = queue.run(Step::First, answer).await.ok_or(io::ErrorKind::UnexpectedEof)?;
        let tls = tls.map_err(|(error, alert)| reject(io, &error, alert))?;

        let mut session = TlsSession::negotiate(io, tls.into(), boundary, Some(queue)).await?;
        if let Some(client_ca) = &site.client_ca {
            let verified_client =
                client_ca.verify_client(session.negotiated()).map_err(|error| error::failure(&error))?;
            session.verified_client = Some(Box::new(verified_client));
        }
        session.establish(io).await?;
        Ok(session)
    }

    /// Waits until a site has its automatic certificate for the client's server name, or else for the address that the
    /// client has connected to.
    async fn use_managed(
        &self,
        site: usize,
        server_name: Option<String>,
        config: &mut Arc<ServerConfig>,
        queue: &HandshakeQueue,
        io: &Io,
    ) -> io::Result<()> {
        let name = server_name.clone().or_else(|| local_host(io)).unwrap_or_default();
        // A failed order can change which slot serves the name.
        let slot = || self.certificates.slot(site, &name);
        let is_settled = || !slot().is_some_and(|slot| slot.is_awaited());
        if !is_settled() {
            future::or(queue.certificate_arrived.wait_until(is_settled), runtime::sleep(CERTIFICATE_WAIT)).await;
        }
        if let Some(slot) = slot().filter(|slot| slot.get().is_some()) {
            if server_name.is_none() {
                // The site's own resolver cannot see the address.
                Arc::make_mut(config).cert_resolver = slot;
            }
            return Ok(());
        }
        // The handshake fails whether or not the alert can be sent.
        let _ = SocketWriter::of(io).write(&INTERNAL_ERROR);
        Err(error::no_certificate(&name))
    }

    /// Chooses the site by SNI. A client that was given an IP address sends no name (RFC 6066 section 3), so the
    /// address stands in for it. With no site for the name the handshake is refused, since any certificate would show
    /// some site's names.
    pub fn site_for(&self, name: Option<&str>, io: &Io, listener: &Listener) -> io::Result<usize> {
        let by_public_address = || self.address_sites.get(&listener.address).copied();
        // Balancers and health checks often send no name, and say it only in `Host`.
        let fallback = || {
            self.fallbacks.get(&listener.address).copied().filter(|_| !listener.proxy_protocol && has_local_peer(io))
        };
        let site = match name {
            Some(name) => listener.hosts.find(name.strip_suffix('.').unwrap_or(name)),
            None => {
                listener.hosts.find(&local_host(io).unwrap_or_default()).or_else(by_public_address).or_else(fallback)
            }
        };
        let Some(site) = site else {
            // The handshake fails whether or not the alert can be sent.
            let _ = SocketWriter::of(io).write(&UNRECOGNIZED_NAME);
            return Err(error::unknown_name(name));
        };
        Ok(site)
    }
}

/// Completes an authority's TLS-ALPN-01 handshake. Such a connection must carry no data (RFC 8737 section 4), so even
/// success yields no session, and the result says why the connection ends.
async fn answer_challenge(
    io: &Io,
    hello: server::Accepted,
    config: Arc<ServerConfig>,
    boundary: RecordBoundary,
) -> io::Error {
    let handshake = async {
        let tls = hello.into_connection(config).map_err(|(error, alert)| reject(io, &error, alert))?;
        TlsSession::negotiate(io, tls.into(), boundary, None).await?.establish(io).await
    };
    handshake.await.err().unwrap_or_else(|| io::Error::other("the connection was for an ACME challenge"))
}

/// Returns our address on the socket, spelled as in `hosts`.
fn local_host(io: &Io) -> Option<String> {
    Some(certificate::as_host(SockRef::from(io).local_addr().ok()?.as_socket()?.ip()))
}

/// Whether the peer is on a unix socket, on loopback or in a private network.
fn has_local_peer(io: &Io) -> bool {
    SockRef::from(io).peer_addr().is_ok_and(|peer| peer.as_socket().is_none_or(|peer| is_private(peer.ip())))
}

async fn read_hello(io: &Io, boundary: &mut RecordBoundary, charge: &mut Charge) -> io::Result<server::Accepted> {
    let mut reader = server::Acceptor::default();
    loop {
        let mut read = |_: std::os::fd::BorrowedFd<'_>| reader.read_tls(&mut boundary.tracking(SocketReader(io)));
        match poll_fn(|_| io.poll_transfer(Interest::Read, &mut read)).await? {
            0 => return Err(io::ErrorKind::UnexpectedEof.into()),
            count => charge.add(2 * count),
        }
        if let Some(hello) = reader.accept().map_err(|(error, alert)| reject(io, &error, alert))? {
            return Ok(hello);
        }
    }
}

fn reject(io: &Io, error: &rustls::Error, mut alert: AcceptedAlert) -> io::Error {
    // The handshake fails whether or not the alert can be sent.
    let _ = alert.write(&mut SocketWriter::of(io));
    error::failure(error)
}
