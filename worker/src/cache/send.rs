//! Sends a cached response: whole, as a 304, in ranges, or in a compressed form that is made once.

use std::{ops::Range, sync::Arc};

use conf::Level;

use super::{
    CacheRequest, Outcome,
    entry::{self, Entry},
    fill::Cursor,
    policy::conditions::{self, EVALUATED},
};
use crate::{
    filter::{compress, encoder, headers},
    fs::{Content, Extent},
    message::{
        CacheOutcome, CacheStatus, Fault, Fields, Forward, Method, Name, Piece, Reply, RequestError, Response, Status,
        TransferError, TransferResult, Uncached,
        coding::{AcceptedCodings, Coding},
        range::{self, RangeSelection},
    },
    runtime::{self, Lane, offload},
};

/// A longer body is compressed as it is sent, since its first client would wait too long.
const MAX_COMPRESSED: u64 = 8 << 20;
/// While this many bodies wait to be compressed, every further one is compressed as it is sent.
const MAX_COMPRESSING: usize = 4;
/// A range that starts further than this ahead of a fill is asked of the app, so that seeking in a video is quick.
const MAX_SKIPPED: u64 = 16 << 20;

/// How much of a response a request gets.
enum Selected {
    NotModified,
    Whole,
    Parts(Vec<Range<u64>>),
}

impl CacheRequest<'_> {
    /// Sends a complete response. `own` are further fields that only this client may get.
    pub(super) async fn send_entry(
        self,
        entry: &Entry,
        status: CacheStatus,
        own: Option<&Fields>,
        reply: &mut impl Reply,
    ) -> Result<Outcome, RequestError> {
        if let Content::Open(extent) = &entry.content
            && entry.probe_at.get() <= runtime::now()
            && !Box::pin(self.cache.probe(entry, extent.clone())).await
        {
            return Ok(self.pass(CacheStatus::bypass(Uncached::Unavailable)));
        }
        let (now, fields) = (entry::now(), &self.request.fields);
        self.request.cache.set(Some(CacheStatus { ttl: Some(entry.head.freshness.ttl(now)), ..status }));
        let mut response = entry.head.response_at(now);
        own.into_iter().for_each(|own| response.fields.append(own));
        if fields.has_any(&EVALUATED) || self.route.settings.compress && fields.has(Name::AcceptEncoding) {
            return Box::pin(self.send_negotiated(entry, response, reply)).await;
        }
        send_content(response, &entry.content, reply).await.map(|()| Outcome::Served).map_err(cut_off)
    }

    async fn send_negotiated(
        self,
        entry: &Entry,
        mut response: Response,
        reply: &mut impl Reply,
    ) -> Result<Outcome, RequestError> {
        let sent = match self.select(&response)? {
            Selected::NotModified => reply.send_whole(self.not_modified(response), b"").await,
            Selected::Whole => {
                let encoded = self.encode(entry, &mut response).await.map(Content::InMemory);
                send_content(response, encoded.as_ref().unwrap_or(&entry.content), reply).await
            }
            Selected::Parts(parts) => {
                let frames = range::frame(&mut response, &parts, entry.content.len());
                let send = async {
                    reply.start(response)?;
                    for (text, part) in frames {
                        for piece in [Piece::Bytes(text.as_bytes()), piece(&entry.content, part)] {
                            if piece.len() > 0 {
                                reply.send(piece).await?;
                            }
                        }
                    }
                    reply.finish(None).await
                };
                send.await
            }
        };
        sent.map(|()| Outcome::Served).map_err(cut_off)
    }

    /// Sends a response whose body is still arriving. Several ranges get the whole body, since it is read in order.
    pub(super) async fn send_fill(
        self,
        mut response: Response,
        mut cursor: Cursor,
        reply: &mut impl Reply,
    ) -> Result<Outcome, RequestError> {
        response.length = response.length.or(cursor.final_length());
        let part = match (self.select(&response)?, response.length) {
            (Selected::NotModified, _) => {
                return Ok(reply.send_whole(self.not_modified(response), b"").await.map(|()| Outcome::Served)?);
            }
            (Selected::Parts(parts), Some(length)) if parts.len() == 1 => {
                if parts[0].start > cursor.arrived() + MAX_SKIPPED {
                    return Ok(self.pass(CacheStatus::new(CacheOutcome::Miss, Some(Forward::UriMiss))));
                }
                range::frame(&mut response, &parts, length);
                parts[0].clone()
            }
            _ if self.request.method == Method::Head => 0..0,
            _ => 0..u64::MAX,
        };
        reply.start(response)?;
        cursor.send(part, reply).await.map(|()| Outcome::Served).map_err(cut_off)
    }

    /// Turns a head into that of a 304, which leaves out the fields that describe the body (RFC 9110 section 15.4.5).
    fn not_modified(self, mut response: Response) -> Response {
        let describes_body = [Name::ContentEncoding, Name::ContentRange, Name::AcceptRanges];
        response.fields.retain(|field| !field.known.is_among(&describes_body));
        // Rules with `types` drop the type once they have seen it.
        if !headers::has_typed_rules(&self.route.settings.response_headers) {
            response.fields.remove(Name::ContentType);
        }
        Response { status: Status::NOT_MODIFIED, phrase: None, ..response }
    }

    /// Evaluates the request's conditions and `Range`. The error is a 416.
    fn select(self, response: &Response) -> Result<Selected, RequestError> {
        let fields = &self.request.fields;
        if conditions::is_not_modified(fields, response) {
            return Ok(Selected::NotModified);
        }
        let applies = self.request.method == Method::Get
            && response.status == Status::OK
            && conditions::allows_range(fields, &response.fields);
        let Some((wanted, length)) = fields.get(Name::Range).zip(response.length).filter(|_| applies) else {
            return Ok(Selected::Whole);
        };
        match range::select(wanted, length) {
            RangeSelection::Whole => Ok(Selected::Whole),
            RangeSelection::Parts(parts) => Ok(Selected::Parts(parts)),
            RangeSelection::Unsatisfiable => {
                let status = Status::RANGE_NOT_SATISFIABLE;
                Err(RequestError::page_with(status, Name::ContentRange, format!("bytes */{length}")))
            }
        }
    }

    /// Returns the compressed body that `compress` calls for, and changes the head to match.
    async fn encode(self, entry: &Entry, response: &mut Response) -> Option<Arc<[u8]>> {
        let settings = &self.route.settings;
        let coding = AcceptedCodings::of(&self.request.fields).best(Coding::BY_SIZE).filter(|_| settings.compress)?;
        // The key or `Vary` may have made the response one user's.
        if compress::invites_breach(self.request) {
            return None;
        }
        // `response_headers` may set a coding, a type or `no-transform`.
        let mut sent = Fields::default();
        sent.append(&response.fields);
        headers::apply(&settings.response_headers, self.request, &mut sent);
        if entry.sum.length > MAX_COMPRESSED || !compress::is_worthwhile(&sent, response.length) {
            return None;
        }
        let slot = &entry.encoded[coding as usize];
        if slot.get().is_none() {
            let (compressions, key) = (&self.cache.compressions, (entry.name, entry.sum.hash, coding));
            if compressions.count_others(&key) >= MAX_COMPRESSING {
                return None;
            }
            let content = entry.content.clone();
            let job = async move {
                let plain = match content {
                    Content::InMemory(bytes) => bytes,
                    Content::Open(extent) => offload(Lane::Cache, move || extent.read_whole()).await??.into(),
                };
                Ok(offload(Lane::Cpu, move || encoder::whole(coding, &plain)).await??.into())
            };
            let encoded = compressions.join(key, job).outcome().await.ok()?;
            if slot.set(Arc::clone(&encoded)).is_ok() {
                self.cache.memory.borrow_mut().charge(entry.name, encoded.len() as u64);
            }
        }
        compress::mark_encoded(&mut response.fields, coding);
        slot.get().cloned()
    }
}

#[inline]
async fn send_content(mut response: Response, content: &Content, reply: &mut impl Reply) -> TransferResult {
    if let Content::InMemory(bytes) = content {
        return reply.send_whole(response, bytes).await;
    }
    response.length = Some(content.len());
    reply.start(response)?;
    if content.len() > 0 {
        reply.send(piece(content, 0..content.len())).await?;
    }
    reply.finish(None).await
}

#[inline]
fn piece(content: &Content, part: Range<u64>) -> Piece<'_> {
    match content {
        Content::InMemory(bytes) => Piece::Bytes(&bytes[part.start as usize..part.end as usize]),
        Content::Open(whole) => {
            Piece::File(Extent { file: whole.file.clone(), offset: part.start, length: part.end - part.start })
        }
    }
}

#[cold]
fn cut_off(error: TransferError) -> RequestError {
    if error.fault() != Fault::FileRead {
        return error.into();
    }
    let cause = format!("cut off a response from server.cache_dir: {error}");
    RequestError::failed(Status::INTERNAL_SERVER_ERROR, Level::Warn, cause)
}
