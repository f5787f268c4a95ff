//! The handshake with a client: which site's certificate it gets, and what its own proves.

use std::{
    future::poll_fn,
    io::{self, Write},
    rc::Rc,
    sync::Arc,
};

use conf::{Listener, is_private};
use rustls::{
    CipherSuite, HandshakeKind, ServerConfig,
    crypto::CryptoProvider,
    pki_types::UnixTime,
    server::{
        self, AcceptedAlert, ClientHello, NoServerSessionStorage, WebPkiClientVerifier, danger::ClientCertVerifier,
    },
};
use socket2::SockRef;

use super::{
    H2, HTTP_1_1, HandshakeQueue, Tls, TlsSession,
    certificate::{self, Certificate},
    error,
    queue::Step,
    store::SiteCertificate,
    tickets::Ticketer,
    wire::{Boundary, Inlet, Outlet},
};
use crate::runtime::{Charge, Interest, Io};

/// A record with the fatal alert `unrecognized_name` (RFC 6066 section 3). rustls has no call that sends it.
const UNRECOGNIZED_NAME: [u8; 7] = [21, 3, 3, 0, 2, 2, 112];

/// About the memory of a handshake, apart from what the client sends, which rustls holds both raw and parsed.
const HANDSHAKE_SIZE: usize = 16 << 10;

/// What a client's certificate has proved.
pub struct VerifiedClient {
    /// The `client_ca` that it was checked against, as `Tls::client_ca` names it.
    pub client_ca: u32,
    pub subject: Rc<str>,
}

/// One `client_ca`, however many sites and files hold it.
pub struct ClientCa {
    pub id: u32,
    pub digest: Vec<u8>,
    pub verifier: Arc<dyn ClientCertVerifier>,
}

/// One site's side of the handshake.
pub struct Acceptor {
    in_our_order: Arc<ServerConfig>,
    in_client_order: Arc<ServerConfig>,
    pub client_ca: Option<Arc<ClientCa>>,
}

impl Acceptor {
    pub fn new(provider: Arc<CryptoProvider>, tls: &Tls, site: usize, client_ca: Option<Arc<ClientCa>>) -> Self {
        let verifier = client_ca.as_ref().map_or_else(WebPkiClientVerifier::no_client_auth, |ca| ca.verifier.clone());
        let mut config = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .expect("the provider has suites for both versions")
            .with_client_cert_verifier(verifier)
            .with_cert_resolver(Arc::new(SiteCertificate { store: Arc::clone(&tls.certificates), site }));
        config.alpn_protocols = [H2, HTTP_1_1, b"http/1.0"].map(Vec::from).into();
        // The next connection is likely to reach another worker.
        config.session_storage = Arc::new(NoServerSessionStorage {});
        let rules = client_ca.as_ref().map(|ca| ca.digest.clone()).unwrap_or_default();
        config.ticketer = Arc::new(Ticketer { keys: Arc::clone(&tls.ticket_keys), rules });
        let in_client_order = Arc::new(config.clone());
        config.ignore_client_order = true;
        Self { in_our_order: Arc::new(config), in_client_order, client_ca }
    }

    /// A client that puts ChaCha20 first has no AES in hardware, and gets its wish.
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
    fn certify(&self, negotiated: &rustls::CommonState) -> Result<VerifiedClient, rustls::Error> {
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
    /// Makes the handshake with a client of `listener`. The caller bounds the wait.
    pub async fn accept(&self, queue: &HandshakeQueue, io: &Io, listener: &Listener) -> io::Result<Box<TlsSession>> {
        let mut boundary = Boundary::default();
        let mut charge = Charge::new(HANDSHAKE_SIZE);
        let hello = read_hello(io, &mut boundary, &mut charge).await?;
        let site = self.site_for(hello.client_hello().server_name(), io, listener)?;
        let config = site.config(&hello.client_hello());
        // A client that has given up while it stood in the queue is not worth a signature.
        let answer = || (!io.is(Interest::Broken) && !io.is(Interest::PeerDone)).then(|| hello.into_connection(config));
        let tls = queue.run(Step::First, answer).await.ok_or(io::ErrorKind::UnexpectedEof)?;
        let tls = tls.map_err(|(error, alert)| reject(io, &error, alert))?;

        let mut session = TlsSession::negotiate(io, tls.into(), boundary, Some(queue)).await?;
        if let Some(client_ca) = &site.client_ca {
            let verified_client = client_ca.certify(session.negotiated()).map_err(|error| error::failure(&error))?;
            session.verified_client = Some(Box::new(verified_client));
        }
        session.establish(io).await?;
        Ok(session)
    }

    /// A client that was given an IP address sends no name (RFC 6066 section 3), so the address stands in for it.
    /// With no site for the name the handshake is refused, since any certificate would show some site's names.
    fn site_for(&self, name: Option<&str>, io: &Io, listener: &Listener) -> io::Result<&Acceptor> {
        let address = || Some(certificate::as_host(SockRef::from(io).local_addr().ok()?.as_socket()?.ip()));
        // Balancers and health checks often send no name, and say it only in `Host`.
        let fallback = || (!listener.proxy_protocol && has_local_peer(io)).then(|| self.fallbacks[&listener.address]);
        let site = match name {
            Some(name) => listener.hosts.find(name.strip_suffix('.').unwrap_or(name)),
            None => listener.hosts.find(&address().unwrap_or_default()).or_else(fallback),
        };
        let Some(site) = site else {
            // The alert is a courtesy.
            let _ = Outlet::of(io).write(&UNRECOGNIZED_NAME);
            return Err(error::unknown_name(name));
        };
        Ok(self.sites[site].as_ref().expect("a site on a TLS listener has a certificate"))
    }
}

/// Whether the peer is on a unix socket, on loopback or in a private network.
fn has_local_peer(io: &Io) -> bool {
    SockRef::from(io).peer_addr().is_ok_and(|peer| peer.as_socket().is_none_or(|peer| is_private(peer.ip())))
}

async fn read_hello(io: &Io, boundary: &mut Boundary, charge: &mut Charge) -> io::Result<server::Accepted> {
    let mut reader = server::Acceptor::default();
    loop {
        let mut read = |_: std::os::fd::BorrowedFd<'_>| reader.read_tls(&mut boundary.watching(Inlet(io)));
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
    // The alert is a courtesy.
    let _ = alert.write(&mut Outlet::of(io));
    error::failure(error)
}
