//! Certificates generated at test time, and TLS from the client's side or the app's.

use std::{io, ops::DerefMut, sync::Arc};

use rcgen::{
    BasicConstraints, CertificateParams, CertificateRevocationList, CertificateRevocationListParams, CertifiedIssuer,
    DnType, IsCa, KeyIdMethod, KeyPair, RevokedCertParams, date_time_ymd,
};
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
    /// Creates a root CA with this common name.
    pub fn new(name: &str) -> Self {
        Self::with(name, |_| {})
    }

    /// Creates a root CA whose parameters `change` may edit first.
    pub fn with(name: &str, change: impl FnOnce(&mut CertificateParams)) -> Self {
        let mut params = authority_params(name);
        change(&mut params);
        Self(CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap())
    }

    /// Creates an intermediate CA that this authority signs.
    pub fn intermediate(&self, name: &str) -> Self {
        self.intermediate_with(name, |_| {})
    }

    /// Like [`Authority::intermediate`], but `change` may edit the parameters first.
    pub fn intermediate_with(&self, name: &str, change: impl FnOnce(&mut CertificateParams)) -> Self {
        let mut params = authority_params(name);
        change(&mut params);
        Self(CertifiedIssuer::signed_by(params, KeyPair::generate().unwrap(), &self.0).unwrap())
    }

    /// The authority's certificate, in PEM.
    pub fn pem(&self) -> String {
        self.0.pem()
    }

    /// Issues a certificate for these names or addresses. The first is also its common name.
    pub fn issue(&self, hosts: &[&str]) -> Identity {
        self.issue_with(hosts, |_| {})
    }

    /// Like [`Authority::issue`], but `change` may edit the parameters first.
    pub fn issue_with(&self, hosts: &[&str], change: impl FnOnce(&mut CertificateParams)) -> Identity {
        let mut params = CertificateParams::new(hosts.iter().map(|&host| host.into()).collect::<Vec<_>>()).unwrap();
        params.distinguished_name.push(DnType::CommonName, hosts[0]);
        change(&mut params);
        let key = KeyPair::generate().unwrap();
        Identity { cert: params.signed_by(&key, &self.0).unwrap().pem(), key: key.serialize_pem() }
    }

    /// Issues a list that revokes the certificates with these serial numbers.
    pub fn revoke(&self, serials: &[u64]) -> CertificateRevocationList {
        let this_update = date_time_ymd(2001, 1, 1);
        let entry = |&serial: &u64| RevokedCertParams {
            serial_number: serial.into(),
            revocation_time: this_update,
            reason_code: None,
            invalidity_date: None,
        };
        let params = CertificateRevocationListParams {
            this_update,
            next_update: date_time_ymd(4000, 1, 1),
            crl_number: 1.into(),
            issuing_distribution_point: None,
            revoked_certs: serials.iter().map(entry).collect(),
            key_identifier_method: KeyIdMethod::Sha256,
        };
        params.signed_by(&self.0).unwrap()
    }

    /// Returns a client that trusts this authority and has no client certificate.
    pub fn client(&self) -> TlsClient {
        self.client_with(None, rustls::ALL_VERSIONS, default_provider())
    }

    /// Returns a client that trusts this authority and presents `identity` on request.
    pub fn client_as(&self, identity: &Identity) -> TlsClient {
        self.client_with(Some(identity), rustls::ALL_VERSIONS, default_provider())
    }

    /// Returns a client that offers only these TLS versions, and the cipher suites of `provider` in their order.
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

    /// Builds the TLS config of an app that presents this certificate. With `client_ca`, the app requires a client
    /// certificate from that authority.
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

/// A client's TLS config. Its connections, and those of its clones, share one store of session tickets.
#[derive(Debug, Clone)]
pub struct TlsClient(pub ClientConfig);

impl TlsClient {
    /// Returns a client that trusts the roots in this PEM text.
    pub fn trusting(pem: &str) -> Self {
        let mut roots = RootCertStore::empty();
        CertificateDer::pem_slice_iter(pem.as_bytes()).for_each(|der| roots.add(der.unwrap()).unwrap());
        let builder = ClientConfig::builder_with_provider(default_provider().into());
        Self(builder.with_safe_default_protocol_versions().unwrap().with_root_certificates(roots).with_no_client_auth())
    }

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

    /// Performs the handshake on an open connection, and returns an error if it fails.
    pub fn secure(&self, conn: Conn, name: &str) -> io::Result<TlsConn> {
        conn.handshake(self.begin(name))
    }

    /// Creates a TLS session that has sent nothing yet, for a test that moves the bytes itself.
    pub fn begin(&self, name: &str) -> ClientConnection {
        ClientConnection::new(Arc::new(self.0.clone()), ServerName::try_from(name.to_owned()).unwrap()).unwrap()
    }
}

impl Conn {
    /// Performs the handshake as the TLS server.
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
    /// Sends a close_notify. The connection stays readable.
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

    /// The builder form of [`Setup::write_identity`].
    pub fn identity(self, name: &str, identity: &Identity) -> Self {
        self.write_identity(name, identity);
        self
    }
}
