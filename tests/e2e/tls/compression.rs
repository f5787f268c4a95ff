//! Certificate compression (RFC 8879).

use std::{
    io::Read,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
};

use rustls::{
    CertificateCompressionAlgorithm::{self, Brotli, Zlib},
    compress::{CertDecompressor, DecompressionFailed},
};

use super::{CA, OK, SITE, presents};
use crate::harness::Setup;

/// A client's decompressor, which remembers the size of its last input.
#[derive(Debug)]
struct Decompressor(CertificateCompressionAlgorithm, AtomicUsize);

impl CertDecompressor for Decompressor {
    fn decompress(&self, input: &[u8], output: &mut [u8]) -> Result<(), DecompressionFailed> {
        self.1.store(input.len(), Relaxed);
        match self.0 {
            Brotli => brotli::Decompressor::new(input, 4096).read_exact(output),
            _ => flate2::read::ZlibDecoder::new(input).read_exact(output),
        }
        .map_err(|_| DecompressionFailed)
    }

    fn algorithm(&self) -> CertificateCompressionAlgorithm {
        self.0
    }
}

#[test]
fn a_client_that_offers_brotli_or_zlib_gets_a_compressed_certificate() {
    let names: Vec<_> = (0..40).map(|n| format!("customer-{n}.shop.example.com")).collect();
    let identity = CA.issue(&names.iter().map(String::as_str).collect::<Vec<_>>());
    let server = Setup::new().identity("site", &identity).start(&format!("{SITE}{OK}"));
    for algorithm in [Brotli, Zlib] {
        let decompressor = &*Box::leak(Box::new(Decompressor(algorithm, AtomicUsize::new(0))));
        let mut client = CA.client();
        client.0.cert_decompressors = vec![decompressor];
        let mut conn = client.connect(&server.address(), &names[0]);
        assert!(presents(&conn, &identity) && conn.get("/").text() == "ok");
        let compressed = decompressor.1.load(Relaxed);
        assert!((1..identity.chain()[0].len() / 2).contains(&compressed), "{algorithm:?}: {compressed} bytes");
    }
}
