//! Certificate compression (RFC 8879), which helps a QUIC server's first flight fit the amplification limit.
//!
//! rustls's own compressors are not used: they link a second copy of each library, and their best level would hold up
//! the loop for milliseconds with each chain that is not in the cache.

use std::{io::Read, sync::Arc};

use rustls::{
    CertificateCompressionAlgorithm, ServerConfig,
    compress::{CertCompressor, CompressionCache, CompressionFailed, CompressionLevel},
};

/// How many compressed chains a worker keeps for all its sites. rustls searches them linearly.
const CACHED_CHAINS: usize = 256;
/// A chain is mostly keys and signatures, so a higher quality or a larger window gains few bytes.
const BROTLI_QUALITY: u32 = 4;
const BROTLI_WINDOW_BITS: u32 = 16;

/// The compressed chains that all sites of a worker share.
pub struct CertificateCompression(Arc<CompressionCache>);

impl CertificateCompression {
    /// Makes `config` compress its certificates for TLS 1.3 clients that offer Brotli or zlib.
    pub fn enable(&self, config: &mut ServerConfig) {
        config.cert_compressors = vec![&Compressor::Brotli, &Compressor::Zlib];
        config.cert_compression_cache = Arc::clone(&self.0);
    }
}

impl Default for CertificateCompression {
    fn default() -> Self {
        Self(Arc::new(CompressionCache::new(CACHED_CHAINS)))
    }
}

/// The algorithms that browsers offer: Chromium has only Brotli, and Safari only zlib.
#[derive(Debug)]
enum Compressor {
    Brotli,
    Zlib,
}

impl CertCompressor for Compressor {
    fn compress(&self, input: Vec<u8>, _: CompressionLevel) -> Result<Vec<u8>, CompressionFailed> {
        let mut output = Vec::new();
        match self {
            Self::Brotli => brotli::CompressorReader::new(&input[..], input.len(), BROTLI_QUALITY, BROTLI_WINDOW_BITS)
                .read_to_end(&mut output),
            Self::Zlib => flate2::bufread::ZlibEncoder::new(&input[..], Default::default()).read_to_end(&mut output),
        }
        .map_err(|_| CompressionFailed)?;
        Ok(output)
    }

    fn algorithm(&self) -> CertificateCompressionAlgorithm {
        match self {
            Self::Brotli => CertificateCompressionAlgorithm::Brotli,
            Self::Zlib => CertificateCompressionAlgorithm::Zlib,
        }
    }
}
