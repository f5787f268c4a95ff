//! `compress`: decides which responses are compressed on the fly, and compresses them.

use std::io;

use super::{encoder::Encoder, headers};
use crate::{
    message::{
        Fault, Fields, Name, Request, Response, Status, TransferError, TransferResult,
        coding::{AcceptedCodings, Coding},
        etag,
    },
    mime,
    runtime::{
        self, Buffer, Charge, Lane,
        memory::{self, Pressure},
        offload,
    },
};

/// The shortest body to compress. A shorter one gains less than the extra fields cost.
const MIN_LENGTH: u64 = 256;
/// How much input is gathered for one compression job.
const BATCH: usize = 64 << 10;
/// The most input that is compressed on the event loop. That takes about as long as a trip to the offload pool.
const MAX_ON_LOOP: usize = 8 << 10;
/// The cost of compressing a byte in a task's budget, where sending a byte costs 1.
const COST_PER_BYTE: usize = 64;
/// A connection that holds more memory than this gets no further encoder.
const MAX_HELD: usize = 8 << 20;

/// Whether a body with these fields may be compressed, and is worth it.
pub fn is_worthwhile(fields: &Fields, length: Option<u64>) -> bool {
    length.is_none_or(|length| length >= MIN_LENGTH)
        && fields.get(Name::ContentType).is_some_and(mime::is_compressible)
        && !fields.has_any(&[Name::ContentEncoding, Name::ContentRange])
        && !fields.lists(Name::CacheControl, "no-transform")
}

/// Compresses one response. It holds input back until there is a batch or a flush. Each job flushes the encoder.
pub struct Compressor {
    coding: Coding,
    /// `None` before the first job, and while a job has the encoder.
    encoder: Option<Encoder>,
    has_started: bool,
    pub input: Buffer,
    _charge: Charge,
}

impl Compressor {
    /// Picks a coding and changes the head to match. Returns `None` if the body is not to be compressed.
    pub fn negotiate(request: &Request, response: &mut Response) -> Option<Self> {
        let fields = &mut response.fields;
        if response.status == Status::NOT_MODIFIED {
            confirm_weakened(request, fields);
        }
        let is_whole = response.status.allows_body() && response.status != Status::PARTIAL_CONTENT;
        if !is_whole || !is_worthwhile(fields, response.length) {
            return None;
        }
        vary(fields);
        if invites_breach(request) {
            return None;
        }
        let coding = AcceptedCodings::of(&request.fields).best(Coding::BY_SPEED)?;
        let is_events = mime::essence(fields.get(Name::ContentType)?).eq_ignore_ascii_case(b"text/event-stream");
        // When memory is short, responses go out uncompressed. Event streams stay open for hours, so they give way
        // first.
        if memory::pressure() >= if is_events { Pressure::OverQuarter } else { Pressure::OverHalf }
            || memory::held() > MAX_HELD
        {
            return None;
        }
        response.length = None;
        mark_encoded(fields, coding);
        let _charge = Charge::new(Encoder::stream_size(coding));
        Some(Self { coding, encoder: None, has_started: false, input: Buffer::default(), _charge })
    }

    /// Returns how much more input fills the batch.
    pub fn room(&self) -> usize {
        BATCH.saturating_sub(self.input.len())
    }

    /// Compresses the input. If the future is dropped, the stream is broken and later calls fail.
    pub async fn run(&mut self, is_last: bool) -> TransferResult<Vec<u8>> {
        if self.input.is_empty() && !is_last {
            return Ok(Vec::new());
        }
        let (coding, encoder, input) = (self.coding, self.encoder.take(), std::mem::take(&mut self.input));
        if std::mem::replace(&mut self.has_started, true) && encoder.is_none() {
            return Err(TransferError::new(Fault::Other, "the compression was interrupted"));
        }
        let job = move |input: &[u8]| -> io::Result<_> {
            let mut encoder = encoder.map_or_else(|| Encoder::for_stream(coding), Ok)?;
            Ok(if is_last { (encoder.finish(input)?, None) } else { (encoder.flush(input)?, Some(encoder)) })
        };
        let output;
        (output, self.encoder) = if input.len() <= MAX_ON_LOOP {
            runtime::spend(input.len() * COST_PER_BYTE);
            job(&input)?
        } else {
            // The job gets a copy, since a buffer belongs to this thread.
            let copy = input.to_vec();
            drop(input);
            offload(Lane::Cpu, move || job(&copy)).await??
        };
        Ok(output)
    }
}

/// Changes a head to describe its body in `coding`.
pub fn mark_encoded(fields: &mut Fields, coding: Coding) {
    vary(fields);
    fields.retain(|field| field.known != Name::AcceptRanges && !field.is("Content-Digest") && !field.is("Repr-Digest"));
    fields.push(Name::ContentEncoding, coding.token());
    if let Some(tag) = weakened(fields) {
        fields.set(Name::ETag, tag);
    }
}

/// Whether another site has made a logged-in browser ask an app. That site may choose text which the app reflects, and
/// learn a secret in the page from its compressed length (BREACH).
pub fn invites_breach(request: &Request) -> bool {
    request.fields.has_any(&[Name::Cookie, Name::Authorization])
        && (request.upstream.borrow().is_some() || request.cache.get().is_some())
        && request.fields.named("Sec-Fetch-Site").any(|site| site.eq_ignore_ascii_case(b"cross-site"))
}

fn vary(fields: &mut Fields) {
    headers::add_vary(fields, Name::AcceptEncoding.as_str().as_bytes());
}

fn weakened(fields: &Fields) -> Option<Vec<u8>> {
    etag::weaken(fields.get(Name::ETag)?)
}

/// Makes a 304 name the ETag that the client has stored, which we may have weakened.
fn confirm_weakened(request: &Request, fields: &mut Fields) {
    if let Some(tag) =
        weakened(fields).filter(|tag| etag::list(&request.fields, Name::IfNoneMatch).any(|theirs| theirs == tag))
    {
        fields.set(Name::ETag, tag);
        vary(fields);
    }
}
