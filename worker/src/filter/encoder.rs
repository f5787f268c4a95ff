//! One interface to zstd, Brotli and gzip, with settings for a stream or for a cached file.

use std::{
    io::{self, Write},
    mem,
};

use flate2::{Compression, write::GzEncoder};
use zstd::stream::raw::CParameter;

use crate::message::coding::Coding;

/// A window of 128 KiB, which keeps a stream encoder's memory to about a megabyte.
const STREAM_WINDOW_BITS: u32 = 17;
const FILE_WINDOW_BITS: u32 = 22;
const BROTLI_BUFFER: usize = 8 << 10;

/// A streaming compressor for one content coding.
pub enum Encoder {
    Zstd(zstd::Encoder<'static, Vec<u8>>),
    Brotli(Box<brotli::CompressorWriter<Vec<u8>>>),
    Gzip(Box<GzEncoder<Vec<u8>>>),
}

impl Encoder {
    /// Makes an encoder for one response, tuned for speed over size.
    pub fn for_stream(coding: Coding) -> io::Result<Self> {
        Ok(match coding {
            Coding::Zstd => {
                let mut encoder = zstd::Encoder::new(Vec::new(), 3)?;
                for limit in
                    [CParameter::WindowLog(STREAM_WINDOW_BITS), CParameter::HashLog(15), CParameter::ChainLog(14)]
                {
                    encoder.set_parameter(limit)?;
                }
                Self::Zstd(encoder)
            }
            Coding::Brotli => Self::brotli(3, STREAM_WINDOW_BITS),
            Coding::Gzip => Self::gzip(4),
        })
    }

    /// Returns about the most memory that an encoder from `for_stream` takes, with one batch of input and its output.
    pub fn stream_size(coding: Coding) -> usize {
        match coding {
            Coding::Zstd | Coding::Brotli => 1 << 20,
            Coding::Gzip => 512 << 10,
        }
    }

    /// Compresses `input`, and returns all the output that a decoder needs to get it back.
    pub fn flush(&mut self, input: &[u8]) -> io::Result<Vec<u8>> {
        self.writer().write_all(input)?;
        self.writer().flush()?;
        Ok(mem::take(match self {
            Self::Zstd(encoder) => encoder.get_mut(),
            Self::Brotli(encoder) => encoder.get_mut(),
            Self::Gzip(encoder) => encoder.get_mut(),
        }))
    }

    /// Compresses the last input, and ends the stream.
    pub fn finish(mut self, input: &[u8]) -> io::Result<Vec<u8>> {
        self.writer().write_all(input)?;
        match self {
            Self::Zstd(encoder) => encoder.finish(),
            Self::Brotli(encoder) => Ok(encoder.into_inner()),
            Self::Gzip(encoder) => encoder.finish(),
        }
    }

    fn brotli(quality: u32, window_bits: u32) -> Self {
        Self::Brotli(Box::new(brotli::CompressorWriter::new(Vec::new(), BROTLI_BUFFER, quality, window_bits)))
    }

    fn gzip(level: u32) -> Self {
        Self::Gzip(Box::new(GzEncoder::new(Vec::new(), Compression::new(level))))
    }

    fn writer(&mut self) -> &mut dyn Write {
        match self {
            Self::Zstd(encoder) => encoder,
            Self::Brotli(encoder) => encoder,
            Self::Gzip(encoder) => encoder,
        }
    }
}

/// Compresses a file that will be sent many times, at a higher level. It is slow, so call it in the offload pool.
pub fn whole(coding: Coding, input: &[u8]) -> io::Result<Vec<u8>> {
    match coding {
        Coding::Zstd => zstd::bulk::compress(input, 9),
        Coding::Brotli => Encoder::brotli(5, FILE_WINDOW_BITS).finish(input),
        Coding::Gzip => Encoder::gzip(7).finish(input),
    }
}
