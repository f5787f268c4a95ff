//! Sends a file that has been found, with content negotiation, conditional requests and ranges.

use std::{ops::Range, rc::Rc};

use super::{FileRequest, FileRole, is_get_or_head};
use crate::{
    file_cache::Entry,
    filter::{compress, headers},
    fs::{Content, Extent},
    log::log,
    message::{
        Fault, Fields, Method, Name, Piece, Reply, RequestError, Response, Status, TransferError, TransferResult,
        coding::{AcceptedCodings, Coding},
        conditional::CONDITIONS,
        range::{self, RangeSelection},
    },
    mime,
};

/// The fields that come from the file, even if an app's `X-Accel-Redirect` response has them.
const SET_FROM_FILE: [Name; 6] =
    [Name::XAccelRedirect, Name::ContentLength, Name::ContentRange, Name::AcceptRanges, Name::ETag, Name::LastModified];

impl FileRequest<'_> {
    pub(super) async fn send(&self, mut entry: Rc<Entry>, reply: &mut impl Reply) -> Result<(), RequestError> {
        let (request_fields, settings) = (&self.request.fields, self.root.settings);
        if request_fields.has(Name::AcceptEncoding)
            && (settings.compress || settings.precompressed && !entry.has_no_siblings())
            && let Some(encoded) = Box::pin(self.encoded(&entry)).await
        {
            entry = encoded;
        }
        let content = &entry.version.content;
        let response = Response::of(Status::OK, self.fields(&entry), Some(content.len()));
        let sent = if request_fields.has_any(&CONDITIONS) && is_get_or_head(self.request) {
            Box::pin(self.send_on_conditions(&entry, response, reply)).await?
        } else if let Content::InMemory(bytes) = content {
            reply.send_whole(response, bytes).await
        } else {
            self.send_one(response, &entry, 0..content.len(), reply).await
        };
        sent.map_err(|error| self.cut_off(error))
    }

    /// Returns a compressed form of the file, if one is to be sent. A range request never gets one, since clients that
    /// resume or seek count the bytes of the file itself.
    async fn encoded(&self, plain: &Rc<Entry>) -> Option<Rc<Entry>> {
        let (files, settings) = (&self.worker.files, self.root.settings);
        let is_apps_choice = matches!(self.role, FileRole::Delegated(fields) if fields.has(Name::ContentEncoding));
        let is_coded = || plain.head(self.path, settings).has(Name::ContentEncoding);
        if is_apps_choice || self.request.fields.has(Name::Range) || is_coded() {
            return None;
        }
        let accepted = AcceptedCodings::of(&self.request.fields);
        // An app has authorized one file. Its neighbour with `.gz` in the name may be another user's.
        if settings.precompressed
            && !matches!(self.role, FileRole::Delegated(_))
            && let Some(sibling) = files.sibling(self.root, self.path, plain, accepted).await
        {
            return Some(sibling);
        }
        let coding = accepted.best(Coding::BY_SIZE).filter(|_| settings.compress && self.is_compressible(plain))?;
        files.compressed(self.root, self.path, plain, coding).await
    }

    /// Whether the file may be compressed, judged after `response_headers`, which may set a coding, a type or
    /// `no-transform`.
    fn is_compressible(&self, plain: &Entry) -> bool {
        let mut fields = self.fields(plain);
        headers::apply(&self.root.settings.response_headers, self.request, &mut fields);
        compress::is_worthwhile(&fields, Some(plain.version.content.len()))
    }

    #[inline(always)]
    fn fields(&self, entry: &Entry) -> Fields {
        let mut fields = entry.head(self.path, self.root.settings).share();
        match self.role {
            FileRole::Named => {}
            FileRole::Fallback => {
                // The URL may get a file of its own with the next deploy, and the page names that deploy's assets.
                fields.set(Name::CacheControl, "no-cache");
                if mime::is_asset(self.request.target().decoded()) {
                    fields.push(Name::Vary, Name::Accept.as_str());
                }
            }
            FileRole::Delegated(from_app) => self.add_app_fields(entry, from_app, &mut fields),
        }
        fields
    }

    #[cold]
    fn add_app_fields(&self, entry: &Entry, from_app: &Fields, fields: &mut Fields) {
        fields.remove(Name::CacheControl);
        let app_type = from_app.get(Name::ContentType);
        if app_type.is_some() {
            fields.remove(Name::ContentType);
        }
        // A `Content-Encoding` that the file name implies, as for `.svgz`, holds only with the type that the name
        // implies.
        let has_other_type = app_type.is_some_and(|app_type| !mime::is_gzipped(self.path, app_type));
        if entry.coding.is_none() && (has_other_type || from_app.has(Name::ContentEncoding)) {
            fields.remove(Name::ContentEncoding);
        }
        from_app
            .iter()
            .filter(|field| !SET_FROM_FILE.contains(&field.known))
            .for_each(|field| fields.push_field(field));
    }

    /// Responds to a conditional or range request. The outer error is a 412 or 416, and the inner one a failure to
    /// send.
    async fn send_on_conditions(
        &self,
        entry: &Entry,
        mut response: Response,
        reply: &mut impl Reply,
    ) -> Result<TransferResult, RequestError> {
        let (request_fields, content, validators) = (&self.request.fields, &entry.version.content, &entry.validators);
        match validators.evaluate(request_fields) {
            Some(Status::NOT_MODIFIED) => {
                // A 304 leaves out the fields that describe the body (RFC 9110 section 15.4.5).
                let describes_body = [Name::ContentType, Name::ContentEncoding, Name::AcceptRanges, Name::LastModified];
                // Rules with `types` must treat the 304 like its 200. They drop the type once they have seen it.
                let has_typed_rules = headers::has_typed_rules(&self.root.settings.response_headers);
                let is_needed = |name| name == Name::ContentType && has_typed_rules;
                response.fields.retain(|field| !describes_body.contains(&field.known) || is_needed(field.known));
                return Ok(reply.send_whole(Response { status: Status::NOT_MODIFIED, ..response }, b"").await);
            }
            Some(status) => return Err(status.into()),
            None => {}
        }
        let length = content.len();
        let wanted = request_fields
            .get(Name::Range)
            .filter(|_| self.request.method == Method::Get && validators.allow_range(request_fields));
        Ok(match wanted.map_or(RangeSelection::Whole, |wanted| range::select(wanted, length)) {
            RangeSelection::Whole => self.send_one(response, entry, 0..length, reply).await,
            RangeSelection::Unsatisfiable => {
                let status = Status::RANGE_NOT_SATISFIABLE;
                return Err(RequestError::page_with(status, Name::ContentRange, format!("bytes */{length}")));
            }
            RangeSelection::Parts(parts) => self.send_parts(response, entry, &parts, reply).await,
        })
    }

    #[cold]
    fn cut_off(&self, error: TransferError) -> RequestError {
        if error.fault() != Fault::FileRead {
            return error.into();
        }
        log!(
            Warn,
            request = self.request,
            "cut off the response with {}: {error}",
            self.root.join(self.path).display()
        );
        Status::INTERNAL_SERVER_ERROR.into()
    }

    async fn send_one(
        &self,
        response: Response,
        entry: &Entry,
        part: Range<u64>,
        reply: &mut impl Reply,
    ) -> TransferResult {
        reply.start(response)?;
        if !part.is_empty() {
            let piece = self.piece(entry, part, reply);
            reply.send(piece).await?;
        }
        reply.finish(None).await
    }

    /// Sends a 206 with one range, or with several as `multipart/byteranges` (RFC 9110 section 15.3.7).
    async fn send_parts(
        &self,
        mut response: Response,
        entry: &Entry,
        parts: &[Range<u64>],
        reply: &mut impl Reply,
    ) -> TransferResult {
        let frames = range::frame(&mut response, parts, entry.version.content.len());
        reply.start(response)?;
        for (text, part) in frames {
            if !text.is_empty() {
                reply.send(Piece::Bytes(text.as_bytes())).await?;
            }
            if !part.is_empty() {
                let piece = self.piece(entry, part, reply);
                reply.send(piece).await?;
            }
        }
        reply.finish(None).await
    }

    fn piece<'c>(&self, entry: &'c Entry, part: Range<u64>, reply: &impl Reply) -> Piece<'c> {
        match &entry.version.content {
            Content::InMemory(bytes) => Piece::Bytes(&bytes[part.start as usize..part.end as usize]),
            Content::Open(whole) => {
                // Only `sendfile` needs a copied tail (see `fs::extent`), since other replies copy every byte anyway.
                let may_sendfile =
                    self.request.method != Method::Head && (reply.splices() || self.root.settings.max_rate.is_some());
                let tail = if may_sendfile { self.worker.files.claim_tail(entry, &part) } else { part.end..part.end };
                Piece::File(Extent {
                    file: whole.file.with_tail(tail),
                    offset: part.start,
                    length: part.end - part.start,
                })
            }
        }
    }
}
