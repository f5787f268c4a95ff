//! Looks at a server's automatic certificates, and at the helper that gets them.

use serde_json::Value;

use super::{Conn, Process, Server, Setup, TlsClient, wait_for};

impl Setup {
    /// The entry of `turnpike certs --json` with this name.
    #[track_caller]
    pub fn certificate(&self, name: &str) -> Value {
        let outcome = self.cli(&["certs", "--json"]);
        let all: Vec<Value> = serde_json::from_str(&outcome.stdout).unwrap_or_else(|_| panic!("{outcome:?}"));
        all.into_iter().find(|entry| entry["name"] == name).unwrap_or_default()
    }

    /// Waits until a name has a last error, and returns it.
    #[track_caller]
    pub fn certificate_error(&self, name: &str) -> String {
        wait_for("a last error", || self.certificate(name)["last_error"].as_str().map(String::from))
    }

    /// Waits until the local authority exists, and returns its root in PEM.
    #[track_caller]
    pub fn local_root(&self) -> String {
        wait_for("the local authority", || Some(self.cli(&["certs", "--root"]).stdout).filter(|pem| !pem.is_empty()))
    }
}

impl Server {
    /// Waits until the certificate helper runs, and returns it.
    #[track_caller]
    pub fn certificate_helper(&self) -> Process {
        wait_for("the certificate helper", || self.helper("certificate"))
    }
}

impl TlsClient {
    /// Makes a full handshake, and returns the server's own certificate if it is valid for `name`.
    pub fn certificate(&self, address: &str, name: &str) -> Option<Vec<u8>> {
        let mut client = self.clone();
        client.0.resumption = rustls::client::Resumption::disabled();
        let conn = client.secure(Conn::try_open(address).ok()?, name).ok()?;
        Some(conn.stream().conn.peer_certificates()?[0].to_vec())
    }

    /// Waits until [`TlsClient::certificate`] succeeds.
    #[track_caller]
    pub fn wait_certificate(&self, address: &str, name: &str) -> Vec<u8> {
        wait_for(&format!("a certificate for {name}"), || self.certificate(address, name))
    }
}
