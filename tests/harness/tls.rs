//! Certificates that are made on the spot, and TLS from the client's side or the app's.

use std::{io, ops::DerefMut, sync::Arc};

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::{
    ClientConfig, ClientConnection, ConnectionCommon, RootCertStore, ServerConfig, ServerConnection, SideData,
    StreamOwned, SupportedProtocolVersion,
    crypto::{CryptoProvider, aws_lc_rs::default_provider},
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, pem::PemObject},
    server::WebPkiClientVerifier,
};
use socket2::Socket;

use super::{Conn, Setup};

/// A client's connection over TLS.
pub type TlsConn = Conn<StreamOwned<ClientConnection, Socket>>;

/// A certificate authority.
#[derive(Debug)]
pub struct Authority(CertifiedIssuer<'static, KeyPair>);

/// A certificate chain and its key, in PEM.
#[derive(Debug, Clone)]
pub struct Identity {
    /// The chain.
    pub cert: String,
    /// The key.
    pub key: String,
}

impl Authority {
    /// A root with this common name.
    pub fn new(name: &str) -> Self {
        Self::with(name, |_| {})
    }

    /// A root, once `change` has had its way.
    pub fn with(name: &str, change: impl FnOnce(&mut CertificateParams)) -> Self {
        let mut params = authority_params(name);
        change(&mut params);
        Self(CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap())
    }

    /// An authority below this one.
    pub fn intermediate(&self, name: &str) -> Self {
        Self(CertifiedIssuer::signed_by(authority_params(name), KeyPair::generate().unwrap(), &self.0).unwrap())
    }

    /// Its certificate.
    pub fn pem(&self) -> String {
        self.0.pem()
    }

    /// A certificate for these names or addresses. The first is also its common name.
    pub fn issue(&self, hosts: &[&str]) -> Identity {
        self.issue_with(hosts, |_| {})
    }

    /// The same, once `change` has had its way.
    pub fn issue_with(&self, hosts: &[&str], change: impl FnOnce(&mut CertificateParams)) -> Identity {
        let mut params = CertificateParams::new(hosts.iter().map(|&host| host.into()).collect::<Vec<_>>()).unwrap();
        params.distinguished_name.push(DnType::CommonName, hosts[0]);
        change(&mut params);
        let key = KeyPair::generate().unwrap();
        Identity { cert: params.signed_by(&key, &self.0).unwrap().pem(), key: key.serialize_pem() }
    }

    /// A client that trusts this authority and shows no certificate.
    pub fn client(&self) -> TlsClient {
        self.client_with(None, rustls::ALL_VERSIONS, default_provider())
    }

    /// One that shows a certificate when it is asked.
    pub fn client_as(&self, identity: &Identity) -> TlsClient {
        self.client_with(Some(identity), rustls::ALL_VERSIONS, default_provider())
    }

    /// One that speaks only these versions, with the suites of `provider` in their order.
    pub fn client_with(
        &self,
        identity: Option<&Identity>,
        versions: &[&'static SupportedProtocolVersion],
        provider: CryptoProvider,
    ) -> TlsClient {
        let builder = ClientConfig::builder_with_provider(provider.into()).with_protocol_versions(versions).unwrap();
        let builder = builder.with_root_certificates(self.roots());
        TlsClient(match identity {
            Some(identity) => builder.with_client_auth_cert(identity.chain(), identity.private_key()).unwrap(),
            None => builder.with_no_client_auth(),
        })
    }

    fn roots(&self) -> Arc<RootCertStore> {
        let mut roots = RootCertStore::empty();
        roots.add(self.0.der().clone()).unwrap();
        Arc::new(roots)
    }
}

fn authority_params(name: &str) -> CertificateParams {
    let mut params = CertificateParams::default();
    params.distinguished_name.push(DnType::CommonName, name);
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params
}

impl Identity {
    /// The chain in DER.
    pub fn chain(&self) -> Vec<CertificateDer<'static>> {
        CertificateDer::pem_slice_iter(self.cert.as_bytes()).map(Result::unwrap).collect()
    }

    /// The settings of an app that shows this certificate, and demands one from `client_ca` if there is one.
    pub fn server_config(&self, client_ca: Option<&Authority>) -> ServerConfig {
        let provider = Arc::new(default_provider());
        let verifier = client_ca.map_or_else(WebPkiClientVerifier::no_client_auth, |authority| {
            WebPkiClientVerifier::builder_with_provider(authority.roots(), provider.clone()).build().unwrap()
        });
        let builder = ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions().unwrap();
        builder.with_client_cert_verifier(verifier).with_single_cert(self.chain(), self.private_key()).unwrap()
    }

    fn private_key(&self) -> PrivateKeyDer<'static> {
        PrivateKeyDer::from_pem_slice(self.key.as_bytes()).unwrap()
    }
}

/// A client's settings. Its connections, and those of its clones, share their tickets.
#[derive(Debug, Clone)]
pub struct TlsClient(pub ClientConfig);

impl TlsClient {
    /// Offers these protocols by ALPN.
    pub fn offering(mut self, protocols: &[&str]) -> Self {
        self.0.alpn_protocols = protocols.iter().map(|&protocol| protocol.into()).collect();
        self
    }

    /// Connects to `address`, and makes the handshake for the host `name`.
    #[track_caller]
    pub fn connect(&self, address: &str, name: &str) -> TlsConn {
        self.secure(Conn::open(address), name).expect("the handshake failed")
    }

    /// Makes the handshake on a connection, where it may fail.
    pub fn secure(&self, conn: Conn, name: &str) -> io::Result<TlsConn> {
        conn.handshake(self.begin(name))
    }

    /// A handshake that has sent nothing yet, for a test that moves the bytes itself.
    pub fn begin(&self, name: &str) -> ClientConnection {
        ClientConnection::new(Arc::new(self.0.clone()), ServerName::try_from(name.to_owned()).unwrap()).unwrap()
    }
}

impl Conn {
    /// Makes the handshake from the app's side.
    pub fn accept_tls(self, config: &ServerConfig) -> io::Result<Conn<StreamOwned<ServerConnection, Socket>>> {
        self.handshake(ServerConnection::new(Arc::new(config.clone())).unwrap())
    }

    fn handshake<C, S>(self, mut tls: C) -> io::Result<Conn<StreamOwned<C, Socket>>>
    where
        C: DerefMut<Target = ConnectionCommon<S>>,
        S: SideData,
    {
        let mut socket = self.into_stream();
        while tls.is_handshaking() {
            tls.complete_io(&mut socket)?;
        }
        Ok(Conn::over(StreamOwned::new(tls, socket)))
    }
}

impl<C: DerefMut<Target = ConnectionCommon<S>>, S: SideData> Conn<StreamOwned<C, Socket>> {
    /// Sends a close_notify, and goes on reading.
    pub fn notify_close(&mut self) {
        self.stream_mut().conn.send_close_notify();
        self.send("");
    }
}

impl Setup {
    /// Writes `NAME.crt` and `NAME.key`.
    pub fn write_identity(&self, name: &str, identity: &Identity) {
        self.write(&format!("{name}.crt"), &identity.cert);
        self.write(&format!("{name}.key"), &identity.key);
    }

    /// [`Setup::write_identity`], in a chain.
    pub fn identity(self, name: &str, identity: &Identity) -> Self {
        self.write_identity(name, identity);
        self
    }
}
