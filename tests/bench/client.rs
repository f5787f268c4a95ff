//! A client that fetches the workload's file and checks it. It never resumes a TLS session.

use std::{
    fs,
    io::{Read, Write},
    sync::Arc,
};

use anyhow::{Result, bail, ensure};
use rustls::{
    ClientConfig, ClientConnection, RootCertStore, StreamOwned,
    client::Resumption,
    crypto::aws_lc_rs::{cipher_suite::TLS13_AES_128_GCM_SHA256, default_provider, kx_group::X25519},
};
use socket2::Socket;

use crate::{
    harness::{
        Conn, TlsClient, TlsConn,
        h2::{code::*, frame},
        request,
    },
    rig::Rig,
    workload::{Protocol, Workload},
};

pub struct Client {
    protocol: Protocol,
    tls: Arc<ClientConfig>,
    target: String,
    request: Vec<u8>,
    expected: Vec<u8>,
}

impl Client {
    pub fn new(rig: &Rig, workload: &Workload) -> Result<Self> {
        // Offering one cipher suite and one key exchange group makes every server do the same work.
        let mut provider = default_provider();
        (provider.cipher_suites, provider.kx_groups) = (vec![TLS13_AES_128_GCM_SHA256], vec![X25519]);
        let mut roots = RootCertStore::empty();
        roots.add(rig.certificate.clone())?;
        let builder = ClientConfig::builder_with_provider(provider.into()).with_safe_default_protocol_versions()?;
        let mut tls = builder.with_root_certificates(roots).with_no_client_auth();
        tls.resumption = Resumption::disabled();
        tls.alpn_protocols = vec![if workload.protocol == Protocol::Http2 { "h2" } else { "http/1.1" }.into()];

        let target = format!("/{}", workload.file);
        let expected = fs::read(rig.files.path(&format!("www{target}")))?;
        let request = request(&format!("GET {target}"), &[], "");
        Ok(Self { protocol: workload.protocol, tls: tls.into(), target, request, expected })
    }

    pub fn target(&self) -> &str {
        &self.target
    }

    pub fn expected_length(&self) -> usize {
        self.expected.len()
    }

    pub fn quic_config(&self) -> quinn_proto::ClientConfig {
        TlsClient(ClientConfig::clone(&self.tls)).quic(|_| {})
    }

    /// Connects and fetches once over TCP. Returns the connection, still open.
    pub fn visit(&self, address: &str) -> Result<Socket> {
        if self.protocol == Protocol::Plain {
            let mut conn = Conn::try_open(address)?;
            self.fetch(&mut conn)?;
            Ok(conn.into_stream())
        } else {
            Ok(self.visit_over_tls(address)?.into_stream().sock)
        }
    }

    /// Like [`Client::visit`], but returns the TLS connection with its session.
    pub fn visit_over_tls(&self, address: &str) -> Result<TlsConn> {
        let session = ClientConnection::new(self.tls.clone(), "localhost".try_into()?)?;
        let mut conn = Conn::over(StreamOwned::new(session, Conn::try_open(address)?.into_stream()));
        self.fetch(&mut conn)?;
        Ok(conn)
    }

    fn fetch(&self, conn: &mut Conn<impl Read + Write>) -> Result<()> {
        if self.protocol == Protocol::Http2 {
            return self.check(&get_by_http2(conn, &self.target)?);
        }
        self.send_request(conn)?;
        self.read_response(conn)
    }

    /// Sends the HTTP/1 request.
    pub fn send_request(&self, conn: &mut Conn<impl Read + Write>) -> Result<()> {
        Ok(conn.try_send(&self.request)?)
    }

    /// Reads and checks the response to the HTTP/1 request.
    pub fn read_response(&self, conn: &mut Conn<impl Read + Write>) -> Result<()> {
        self.check(&conn.read_response().body)
    }

    pub fn check(&self, body: &[u8]) -> Result<()> {
        ensure!(body == self.expected, "a server did not answer with {}", self.target);
        Ok(())
    }
}

/// A minimal HTTP/2 client that fetches one body of up to 16 MiB.
fn get_by_http2(conn: &mut Conn<impl Read + Write>, target: &str) -> Result<Vec<u8>> {
    // RFC 7541, appendix A: GET, https, then :authority and :path with literal values.
    let fields = [b"\x82\x87\x01\x09localhost\x04", &[target.len() as u8][..], target.as_bytes()].concat();
    let preface = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n".to_vec();
    let window = (16_u32 << 20).to_be_bytes();
    let settings = frame(SETTINGS, 0, 0, &[&INITIAL_WINDOW_SIZE.to_be_bytes()[..], &window].concat());
    let head = frame(HEADERS, END_STREAM | END_HEADERS, 1, &fields);
    conn.try_send([preface, settings, frame(WINDOW_UPDATE, 0, 0, &window), head].concat())?;
    let mut body = Vec::new();
    loop {
        let head = conn.read_bytes(9);
        let (kind, flags) = (head[3], head[4]);
        let payload = conn.read_bytes(u32::from_be_bytes([0, head[0], head[1], head[2]]) as usize);
        match kind {
            SETTINGS if flags & ACK == 0 => conn.try_send(frame(SETTINGS, ACK, 0, &[]))?,
            DATA => body.extend(payload),
            RST_STREAM | GOAWAY => bail!("the server ended the stream"),
            _ => {}
        }
        if matches!(kind, DATA | HEADERS) && flags & END_STREAM != 0 {
            return Ok(body);
        }
    }
}
